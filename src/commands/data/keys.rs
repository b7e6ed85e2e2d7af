//! Commands on keys of any type, and on whole databases.

use crate::commands::call::{db_index, keyword};
use crate::commands::cluster::forbid_in_cluster;
use crate::commands::{DataCall, Error, Outcome};
use crate::protocol::parse_integer;
use crate::store::{Effect, Entry, EventClass};

const SAME_OBJECT: Error = Error::coded("ERR source and destination objects are the same");

pub fn del(call: &mut DataCall) -> Outcome {
    call.reply.count(call.args.filter(|key| call.keys.remove(key)).count());
    Ok(())
}

pub fn exists(call: &mut DataCall) -> Outcome {
    call.reply.count(call.args.filter(|key| call.keys.inspect(key).is_some()).count());
    Ok(())
}

pub fn touch(call: &mut DataCall) -> Outcome {
    let found = call.args.filter_map(|key| call.keys.inspect(key));
    call.reply.count(
        found.inspect(|entry| _ = call.keys.counts_reads().then(|| entry.touch(call.keys.usage()))).count(),
    );
    Ok(())
}

pub fn type_of(call: &mut DataCall) -> Outcome {
    call.reply.status(call.keys.inspect(call.args.word()).map_or("none", Entry::type_name));
    Ok(())
}

pub fn rename(call: &mut DataCall) -> Outcome {
    rename_key(call, true)?;
    call.reply.ok();
    Ok(())
}

pub fn renamenx(call: &mut DataCall) -> Outcome {
    let renamed = rename_key(call, false)?;
    call.reply.integer(renamed.into());
    Ok(())
}

fn rename_key(call: &mut DataCall, replace: bool) -> Outcome<bool> {
    let (key, to_key) = (call.args.word(), call.args.word());
    call.keys.read_for_write(key).ok_or(Error::NO_SUCH_KEY)?;
    let old_type = call.keys.overwritten_type(call.keys.db, to_key);
    let renamed = key != to_key && copy_key(call, key, call.keys.db, to_key, replace);
    if renamed {
        call.keys.delete(key);
        call.keys.notify(EventClass::GENERIC, "rename_from", key);
        call.keys.notify(EventClass::GENERIC, "rename_to", to_key);
        call.keys.notify_overwritten(call.keys.db, to_key, old_type);
    }
    Ok(renamed)
}

pub fn copy(call: &mut DataCall) -> Outcome {
    let (key, to_key) = (call.args.word(), call.args.word());
    let (mut to_db, mut replace) = (call.keys.db, false);
    while let Some(option) = call.args.next() {
        match &keyword(option)[..] {
            b"replace" => replace = true,
            b"db" => to_db = db_index(call.args.next().ok_or(Error::SYNTAX)?, call.config)?,
            _ => return Err(Error::SYNTAX),
        }
    }

    if (to_db, to_key) == (call.keys.db, key) {
        return Err(SAME_OBJECT);
    }
    let old_type = call.keys.overwritten_type(to_db, to_key);
    let copied = copy_key(call, key, to_db, to_key, replace);
    if copied {
        call.keys.notify_in(to_db, EventClass::GENERIC, "copy_to", to_key);
        call.keys.notify_overwritten(to_db, to_key, old_type);
    }
    call.reply.integer(copied.into());
    Ok(())
}

pub fn move_to_db(call: &mut DataCall) -> Outcome {
    forbid_in_cluster("MOVE", call.config)?;
    let (key, to_db) = (call.args.word(), db_index(call.args.word(), call.config)?);
    if to_db == call.keys.db {
        return Err(SAME_OBJECT);
    }
    let moved = copy_key(call, key, to_db, key, false);
    if moved {
        call.keys.delete(key);
        call.keys.notify(EventClass::GENERIC, "move_from", key);
        call.keys.notify_in(to_db, EventClass::GENERIC, "move_to", key);
    }
    call.reply.integer(moved.into());
    Ok(())
}

fn copy_key(call: &mut DataCall, key: &[u8], to_db: usize, to_key: &[u8], replace: bool) -> bool {
    let db = std::mem::replace(&mut call.keys.db, to_db);
    let is_taken = call.keys.read_for_write(to_key).is_some();
    call.keys.db = db;
    let possible = (replace || !is_taken) && call.keys.read_for_write(key).is_some();
    if possible {
        if is_taken {
            // Redis deletes the old key first, so there this one is new as well.
            call.keys.notify_in(to_db, EventClass::NEW, "new", to_key);
        }
        call.keys.write(Effect::Copy { db, key, to_db, to_key });
    }
    possible
}

pub fn dbsize(call: &mut DataCall) -> Outcome {
    call.reply.count(call.keys.count_shown(call.keys.db));
    Ok(())
}

pub fn swapdb(call: &mut DataCall) -> Outcome {
    forbid_in_cluster("SWAPDB", call.config)?;
    for (word, which) in call.args.zip(["first", "second"]) {
        parse_integer(word)
            .and_then(|index| i32::try_from(index).ok())
            .ok_or_else(|| Error::new(format_args!("invalid {which} DB index")))?;
    }
    let (db, other) = (db_index(call.args.at(0), call.config)?, db_index(call.args.at(1), call.config)?);
    call.keys.write(Effect::Swap { db, other });
    call.reply.ok();
    Ok(())
}

pub fn flushdb(call: &mut DataCall) -> Outcome {
    flush(call, [call.keys.db])
}

pub fn flushall(call: &mut DataCall) -> Outcome {
    let mut dbs = call.keys.databases();
    // It is a write even if there is nothing to flush.
    dbs.insert(call.keys.db);
    flush(call, dbs)
}

/// `SYNC` and `ASYNC` are alike: the keys go at once, and their memory follows in steps.
fn flush(call: &mut DataCall, dbs: impl IntoIterator<Item = usize>) -> Outcome {
    if call.args.len() > 1 || !call.args.all(|mode| matches!(&keyword(mode)[..], b"sync" | b"async")) {
        return Err(Error::SYNTAX);
    }
    dbs.into_iter().for_each(|db| call.keys.write(Effect::Flush { db }));
    call.reply.ok();
    Ok(())
}
