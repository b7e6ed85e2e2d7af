//! Commands on HyperLogLogs, which are strings.

mod debug;
mod estimate;
mod sketch;
mod sparse;

use self::sketch::{Corrupt, Observation, REGISTERS, STALE, STALE_AT, Sketch, count_registers};
use crate::commands::row::*;
use crate::commands::{DataCall, Error, Outcome};
use crate::store::{Effect, Entry, EventClass, Keyspace};

/// Beyond this many changes to a dense value, the stream carries the whole of it.
const MAX_PATCHES: usize = 256;

#[rustfmt::skip]
pub const COMMANDS: &[Command] = &[
    data("pfadd", -2, pfadd, flags!(WRITE DENYOOM FAST HYPERLOGLOG), INSERTS, "Adds elements to a HyperLogLog."),
    data("pfcount", -2, pfcount, flags!(READONLY HYPERLOGLOG), &[every(1, "RO access")], "Estimates how many distinct elements were added."),
    data("pfmerge", -2, pfmerge, flags!(WRITE DENYOOM HYPERLOGLOG), &[key(1, "RW access insert"), keys_between(2, -1, 1, "RO access")], "Adds HyperLogLogs to another."),
    data("pfdebug", 3, debug::pfdebug, flags!(WRITE DENYOOM ADMIN HYPERLOGLOG), &[key(2, "RW access")], "Shows or changes a HyperLogLog's form."),
    session("pfselftest", 1, debug::pfselftest, flags!(ADMIN HYPERLOGLOG), "Checks both forms of HyperLogLog against known counts."),
];

impl From<Corrupt> for Error {
    fn from(Corrupt: Corrupt) -> Error {
        Error::coded("INVALIDOBJ Corrupted HLL object detected")
    }
}

fn sketch_in(entry: Option<&Entry>) -> Outcome<Option<Sketch<&[u8]>>> {
    let invalid = Error::coded("WRONGTYPE Key is not a valid HyperLogLog string value.");
    entry.map(|entry| Sketch::new(entry.as_text()?.value()).ok_or(invalid)).transpose()
}

/// Keeps the key's deadline.
fn save(keys: &mut Keyspace, key: &[u8], sketch: &Sketch<Vec<u8>>) {
    let deadline = keys.read_for_write(key).and_then(Entry::deadline);
    keys.put(key, sketch.bytes(), deadline);
}

/// Changes a dense value in place.
fn patch(keys: &mut Keyspace, key: &[u8], news: &[Observation]) -> Outcome {
    for (index, &seen) in news.iter().enumerate() {
        let Some(sketch) = sketch_in(keys.peek(key))? else { break };
        let (db, patch) = (keys.db, sketch.dense_patch(seen));
        // Even if it is marked here: a Redis replica clears the mark whenever it is asked for the count.
        if index == 0 {
            let marked = sketch.bytes()[STALE_AT] | STALE;
            keys.write(Effect::Splice { db, key, at: STALE_AT, bytes: &[marked] });
        }
        if let Some((at, group)) = patch {
            keys.write(Effect::Splice { db, key, at, bytes: &group });
        }
    }
    Ok(())
}

fn pfadd(call: &mut DataCall) -> Outcome {
    let (key, sparse_limit) = (call.args.word(), call.keys.thresholds().hll_sparse_bytes);
    let stored = sketch_in(call.keys.read_for_write(key))?;
    let dense = stored.filter(Sketch::is_dense);
    let is_news = |seen: &Observation| dense.is_none_or(|dense| dense.dense_patch(*seen).is_some());
    let news: Vec<_> = call.args.map(Observation::of).filter(is_news).collect();
    let mut changed = stored.is_none();
    if dense.is_some() && news.len() <= MAX_PATCHES {
        changed = !news.is_empty();
        patch(call.keys, key, &news)?;
    } else {
        let mut draft = stored.map_or_else(Sketch::empty, |sketch| sketch.draft());
        for seen in news {
            changed |= draft.observe(seen, sparse_limit)?;
        }
        changed.then(|| save(call.keys, key, &draft));
    }
    changed.then(|| call.keys.notify(EventClass::STRING, "pfadd", key));
    call.reply.integer(changed.into());
    Ok(())
}

/// The registers of the union of the command's keys, and whether any of them is dense.
fn union(call: &DataCall) -> Outcome<(sketch::Registers, bool)> {
    let (mut registers, mut any_dense) = ([0; REGISTERS], false);
    for key in call.args {
        if let Some(sketch) = sketch_in(call.keys.read(key))? {
            sketch.merge_into(&mut registers)?;
            any_dense |= sketch.is_dense();
        }
    }
    Ok((registers, any_dense))
}

/// Unlike Redis, it caches the count beside the value and not in it: a read has no place in the stream.
fn count_of(keys: &mut Keyspace, key: &[u8]) -> Outcome<i64> {
    let Some(sketch) = sketch_in(keys.read(key))? else { return Ok(0) };
    if let Some(count) = keys.recall(key) {
        return Ok(count);
    }
    let count = sketch.count()?;
    keys.remember(key, count);
    Ok(count)
}

fn pfcount(call: &mut DataCall) -> Outcome {
    let count = match call.args.len() {
        1 => count_of(call.keys, call.args.word())?,
        _ => count_registers(&union(call)?.0),
    };
    call.reply.integer(count);
    Ok(())
}

/// What Redis's `PFCOUNT` of one key does to the value, for which it passes that command on.
pub(in crate::commands) fn cache_count(call: &mut DataCall) -> Outcome {
    let (db, key) = (call.keys.db, call.args.word());
    if let Some(sketch) = sketch_in(call.keys.peek(key))?.filter(Sketch::is_stale) {
        let bytes = sketch.count()?.to_le_bytes();
        call.keys.write(Effect::Splice { db, key, at: sketch::HEADER_LEN - bytes.len(), bytes: &bytes });
    }
    Ok(())
}

fn pfmerge(call: &mut DataCall) -> Outcome {
    let ((registers, any_dense), key) = (union(call)?, call.args.word());
    let mut draft = sketch_in(call.keys.peek(key))?.map_or_else(Sketch::empty, |sketch| sketch.draft());
    if any_dense {
        draft.make_dense()?;
    }
    draft.set_registers(&registers, call.keys.thresholds().hll_sparse_bytes);
    save(call.keys, key, &draft);
    call.keys.notify(EventClass::STRING, "pfadd", key);
    call.reply.ok();
    Ok(())
}
