use super::super::sandbox::Sandbox;
use super::{Lua, Value, upvalue};

fn with_lua(body: impl FnOnce(&mut Lua)) {
    body(&mut Sandbox::create().0.lua());
}

/// Pushes what `source` returns. It must be too short for the hook, which needs a `Run`.
fn evaluate(lua: &mut Lua, source: &str) {
    lua.compile(source.as_bytes(), b"test").and_then(|()| lua.call(0, 1)).unwrap();
}

/// Each misuse meets a stack with the table `{ [1.5] = {} }` and then the string `text`.
macro_rules! refused {
    ($($name:ident, $complaint:literal: $misuse:expr;)*) => {$(
        #[test]
        #[should_panic = $complaint]
        fn $name() {
            with_lua(|lua| {
                evaluate(lua, "return { [1.5] = {} }");
                lua.push(Value::Text(b"text"));
                let misuse: fn(&mut Lua) = $misuse;
                misuse(lua);
            });
        }
    )*};
}

refused! {
    pinned_text_cannot_be_popped, "pinned": |lua| { lua.pin_text(2); lua.pop(1) };
    pinned_text_cannot_be_cut_off, "pinned": |lua| { lua.pin_text(2); lua.set_top(0) };
    pinned_text_cannot_be_replaced, "pinned": |lua| { lua.pin_text(2); lua.push(Value::Nil); lua.replace(2) };
    pinned_text_cannot_be_used_up_as_a_key, "pinned": |lua| { lua.pin_text(2); lua.get(1) };
    pinned_text_cannot_be_used_up_as_an_argument, "pinned": |lua| { lua.pin_text(2); _ = lua.call(1, 0) };
    a_pop_cannot_pass_the_bottom, "below the stack": |lua| lua.pop(3);
    a_call_needs_its_function, "below the stack": |lua| _ = lua.call(2, 0);
    an_index_cannot_pass_the_bottom, "no value has this index": |lua| _ = lua.value(-3);
    zero_is_no_index, "no value has this index": |lua| lua.push_copy(0);
    a_write_cannot_pass_the_top, "no value has this index": |lua| lua.insert(3);
    the_registry_is_out_of_reach, "no value has this index": |lua| lua.push_copy(mlua::ffi::LUA_REGISTRYINDEX);
    a_natives_code_is_out_of_reach, "no value has this index": |lua| lua.replace(upvalue(0));
    upvalues_need_a_native_function, "only a native function": |lua| _ = lua.value(upvalue(1));
    a_string_is_no_table, "not a table": |lua| lua.get_item(2, 1);
    a_table_that_was_replaced_is_forgotten, "not a table": |lua| {
        lua.get_item(1, 1);
        lua.replace(1);
        lua.get_item(1, 1);
    };
    a_table_that_was_popped_is_forgotten, "not a table": |lua| {
        lua.push_table(0, 0);
        lua.pop(1);
        lua.push(Value::Nil);
        lua.get_item(-1, 1);
    };
    the_stack_cannot_overflow, "stack is full": |lua| (0..9000).for_each(|_| lua.push(Value::Nil));
    a_traversal_keeps_its_key, "pinned": |lua| _ = lua.for_each_entry(1, |lua| { lua.pop(2); Ok(()) });
    a_traversals_key_stays_a_number, "under a traversal": |lua| {
        _ = lua.all_entries(1, |lua| Ok(lua.as_text(-2).is_some()));
    };
    a_traversal_writes_to_no_table, "being traversed": |lua| {
        _ = lua.for_each_entry(1, |lua| { lua.set_item(1, 1); Ok(()) });
    };
    a_traversal_calls_no_function, "being traversed": |lua| _ = lua.for_each_entry(1, |lua| lua.call(0, 0));
}

#[test]
fn pinned_text_outlasts_pops_and_collections() {
    with_lua(|lua| {
        lua.push(Value::Number(12.5));
        let text = lua.pin_text(1).unwrap();
        for _ in 0..10 {
            lua.push(Value::Text(b"99.9"));
            lua.pop(1);
            lua.collect_garbage();
        }
        assert_eq!(text, b"12.5");
    });
}

#[test]
fn a_push_makes_its_own_room_and_a_reservation_fails_gently() {
    with_lua(|lua| {
        (1..=7000).for_each(|number| lua.push(Value::Number(number.into())));
        assert_eq!([1, 7000, 7001].map(|index| lua.as_number(index)), [Some(1.0), Some(7000.0), None]);
        assert!(lua.reserve(900).is_ok() && lua.reserve(1000).is_err() && lua.reserve(i32::MAX).is_err());
    });
}

#[test]
fn a_key_that_lua_would_raise_an_error_for_is_a_fault() {
    with_lua(|lua| {
        lua.push(Value::Table);
        for key in [Value::Nil, Value::Number(f64::NAN)] {
            lua.push(key);
            lua.push(Value::Boolean(true));
            assert!(lua.set(1).is_err());
        }
    });
}

#[test]
fn a_traversal_leaves_the_stack_as_it_was() {
    with_lua(|lua| {
        evaluate(lua, "return { 1, 2, 3 }");
        for (limit, is_whole) in [(2.0, false), (4.0, true)] {
            let outcome = lua.all_entries(1, |lua| Ok(lua.as_number(-1) < Some(limit)));
            assert_eq!((outcome.unwrap(), lua.top()), (is_whole, 1));
        }
    });
}
