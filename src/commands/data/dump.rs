//! `DUMP` and `RESTORE`: one value in RDB's format, which Redis and Valkey read and write too.

use crate::base::time::UnixMs;
use crate::commands::call::{integer, keyword};
use crate::commands::row::*;
use crate::commands::{DataCall, Error, Outcome};
use crate::protocol::Args;
use crate::rdb::{self, Loaded};
use crate::store::{EventClass, Thresholds, Use};

/// An entry records no longer an idle time.
const MAX_IDLE_SECONDS: i64 = 24 * 24 * 60 * 60;

#[rustfmt::skip]
pub const COMMANDS: &[Command] = &[
    data("dump", 2, dump, flags!(READONLY KEYSPACE), READS, "Gives a value in the form that RESTORE takes."),
    data("restore", -4, restore, flags!(WRITE DENYOOM KEYSPACE DANGEROUS), REPLACES, "Creates a key from what DUMP gave."),
    data("restore-asking", -4, restore, flags!(WRITE DENYOOM ASKING KEYSPACE DANGEROUS), REPLACES, "The same as RESTORE."),
];

fn dump(call: &mut DataCall) -> Outcome {
    let Some(entry) = call.keys.read(call.args.word()) else {
        call.reply.null();
        return Ok(());
    };
    call.reply.bulk(rdb::dump_for(call.config.persistence.audience, entry));
    Ok(())
}

#[derive(Default)]
struct Options {
    replaces: bool,
    is_absolute: bool,
    idle_seconds: Option<i64>,
    frequency: Option<u8>,
}

impl Options {
    fn parse(mut args: Args) -> Outcome<Options> {
        let mut options = Options::default();
        while let Some(option) = args.next() {
            match (&keyword(option)[..], args.len()) {
                (b"replace", _) => options.replaces = true,
                (b"absttl", _) => options.is_absolute = true,
                (b"idletime", 1..) if options.frequency.is_none() => match integer(args.word())? {
                    ..0 => return Err(Error::new("Invalid IDLETIME value, must be >= 0")),
                    seconds => options.idle_seconds = Some(seconds.min(MAX_IDLE_SECONDS)),
                },
                (b"freq", 1..) if options.idle_seconds.is_none() => match integer(args.word())? {
                    count @ 0..=255 => options.frequency = Some(count as u8),
                    _ => return Err(Error::new("Invalid FREQ value, must be >= 0 and <= 255")),
                },
                _ => return Err(Error::SYNTAX),
            }
        }
        Ok(options)
    }
}

fn restore(call: &mut DataCall) -> Outcome {
    let (key, ttl, payload, now) = (call.args.word(), call.args.word(), call.args.word(), call.keys.now);
    let (options, keys) = (Options::parse(call.args)?, &mut *call.keys);
    if !options.replaces && keys.peek(key).is_some() {
        return Err(Error::coded("BUSYKEY Target key name already exists."));
    }
    let deadline = match integer(ttl)? {
        ..0 => return Err(Error::new("Invalid TTL value, must be >= 0")),
        0 => None,
        millis => Some(UnixMs(if options.is_absolute { millis } else { now.0.saturating_add(millis) })),
    };
    let value = load(payload, keys.thresholds())?;
    call.reply.ok();
    if deadline.is_some_and(|deadline| deadline <= keys.expiry_clock) {
        keys.remove(key);
        return Ok(());
    }
    let old_type = keys.overwritten_type(keys.db, key);
    if keys.read_for_write(key).is_some() {
        keys.delete(key);
    }
    match value {
        Loaded::Text(text) => keys.put(key, &text, deadline),
        Loaded::Collection(value) => keys.put_collection(key, value, deadline),
    }
    // As in Redis, each has an effect only under a policy that keeps it.
    match (keys.peek(key), keys.usage().lfu, options.idle_seconds, options.frequency) {
        (Some(entry), None, Some(seconds), _) => {
            entry.touch(Use { now: UnixMs(now.0 - 1000 * seconds), lfu: None })
        }
        (Some(entry), Some(_), _, Some(count)) => entry.set_frequency(count, now),
        _ => {}
    }
    keys.notify(EventClass::GENERIC, "restore", key);
    keys.notify_overwritten(keys.db, key, old_type);
    Ok(())
}

pub(in crate::commands) fn load<'a>(payload: &'a [u8], thresholds: &Thresholds) -> Outcome<Loaded<'a>> {
    match rdb::read_payload(payload, thresholds)
        .ok_or_else(|| Error::new("DUMP payload version or checksum are wrong"))?
    {
        Ok(value) => Ok(value),
        Err(rdb::Error::Unsupported(what)) => {
            Err(Error::new(format_args!("DUMP payload holds {what}, which is not supported")))
        }
        _ => Err(Error::new("Bad data format")),
    }
}
