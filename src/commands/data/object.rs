//! `OBJECT` and `MEMORY USAGE`: how a value is stored.

use crate::commands::admin::memory;
use crate::commands::call::integer;
use crate::commands::row::*;
use crate::commands::{DataCall, Error, Outcome};
use crate::protocol::{Reply, parse_integer};
use crate::store::{Entry, Use};

const ABOUT_KEY: Flags = flags!(READONLY KEYSPACE);

#[rustfmt::skip]
pub const COMMANDS: &[Command] = &[
    family("object", &[
        data("object|encoding", 3, encoding, ABOUT_KEY, &[key(2, "RO")], "Names the nearest Redis encoding to the value's form."),
        data("object|idletime", 3, idletime, ABOUT_KEY, &[key(2, "RO")], "Gives the seconds since the key was last used."),
        data("object|refcount", 3, refcount, ABOUT_KEY, &[key(2, "RO")], "Gives 1 if the key exists."),
        data("object|freq", 3, freq, ABOUT_KEY, &[key(2, "RO")], "Gives the key's count of uses under an LFU policy."),
        Command { flags: flags!(LOADING STALE KEYSPACE), ..help("object|help") },
    ], "Inspects how a value is stored."),
    family("memory", &[
        data("memory|usage", -3, usage, flags!(READONLY), &[key(2, "RO")], "Estimates the bytes that a key takes, from some SAMPLES."),
        server("memory|stats", 2, memory::stats, flags!(), "Gives the figures for the whole server."),
        server("memory|doctor", 2, memory::doctor, flags!(), "Says in words what stands out."),
        session("memory|malloc-stats", 2, memory::malloc_stats, flags!(), "Gives the allocator's own statistics."),
        session("memory|purge", 2, memory::purge, flags!(), "Asks the allocator to return free memory to the system."),
        help("memory|help"),
    ], "Inspects the use of memory."),
];

fn describe(call: &mut DataCall, write: impl FnOnce(&mut Reply, &Entry) -> Outcome) -> Outcome {
    match call.keys.inspect(call.args.at(0)) {
        Some(entry) => write(&mut call.reply, entry)?,
        None => call.reply.null(),
    }
    Ok(())
}

fn encoding(call: &mut DataCall) -> Outcome {
    describe(call, |reply, entry| {
        reply.bulk(match (entry.any_collection(), entry.value()) {
            (Some(value), _) => value.encoding(),
            (None, text) if parse_integer(text).is_some() => "int",
            (None, text) if text.len() <= 44 => "embstr",
            (None, _) => "raw",
        });
        Ok(())
    })
}

fn idletime(call: &mut DataCall) -> Outcome {
    let Use { now, lfu } = call.keys.usage();
    describe(call, |reply, entry| {
        if lfu.is_some() {
            return Err(not_tracked("selected, idle time"));
        }
        reply.integer(entry.idle_seconds(now).into());
        Ok(())
    })
}

fn refcount(call: &mut DataCall) -> Outcome {
    describe(call, |reply, _| {
        reply.integer(1);
        Ok(())
    })
}

fn freq(call: &mut DataCall) -> Outcome {
    let Use { now, lfu } = call.keys.usage();
    describe(call, |reply, entry| {
        let lfu = lfu.ok_or_else(|| not_tracked("not selected, access frequency"))?;
        reply.integer(entry.frequency(now, lfu).into());
        Ok(())
    })
}

fn not_tracked(middle: &str) -> Error {
    Error::new(format_args!(
        "An LFU maxmemory policy is {middle} not tracked. Please note that when switching between policies at \
         runtime LRU and LFU data will take some time to adjust."
    ))
}

fn usage(call: &mut DataCall) -> Outcome {
    let (mut options, mut samples) = (call.args.after(1), 5);
    while let Some(option) = options.next() {
        let count =
            options.next().filter(|_| option.eq_ignore_ascii_case(b"samples")).ok_or(Error::SYNTAX)?;
        samples = usize::try_from(integer(count)?).map_err(|_| Error::SYNTAX)?;
    }
    describe(call, |reply, entry| {
        reply.count(entry.memory_usage(if samples == 0 { usize::MAX } else { samples }));
        Ok(())
    })
}
