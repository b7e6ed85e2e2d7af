//! Random numbers from POSIX's `rand48` sequence, so that a seed gives the same ones as on Redis.

use super::{Fallible, Fault, Functions, Index, Lua, Value};

pub const FUNCTIONS: Functions = &[("random", random), ("randomseed", randomseed)];

fn random(lua: &mut Lua) -> Fallible<Index> {
    let drawn = lua.with_run(|run| {
        let state = &mut run.scratch.random;
        *state = state.wrapping_mul(0x5_deec_e66d).wrapping_add(11) & ((1 << 48) - 1);
        *state >> 17
    });
    let fraction = (drawn % i32::MAX as u64) as f64 / f64::from(i32::MAX);
    let (least, most) = match lua.top() {
        0 => return lua.give(Value::Number(fraction)),
        1 => (1.0, lua.number_argument(1)?.trunc()),
        2 => (lua.number_argument(1)?.trunc(), lua.number_argument(2)?.trunc()),
        _ => return Err(Fault::message("wrong number of arguments")),
    };
    if least > most {
        return Err(Fault::argument(lua.top(), "interval is empty"));
    }
    lua.give(Value::Number((fraction * (most - least + 1.0)).floor() + least))
}

fn randomseed(lua: &mut Lua) -> Fallible<Index> {
    let seed = lua.integer_argument(1)? as u32;
    lua.with_run(|run| run.scratch.random = u64::from(seed) << 16 | 0x330e);
    Ok(0)
}
