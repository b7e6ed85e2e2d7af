//! `XGROUP`: creating and deleting groups and consumers.

use super::{edit_quietly, ids, new_name, no_group, see_consumer};
use crate::commands::call::{integer, keyword};
use crate::commands::{DataCall, Error, Outcome};
use crate::store::types::stream::{Stream, StreamEdit};
use crate::store::{Editor, Keyspace};

const NO_KEY: Error = Error::coded(
    "ERR The XGROUP subcommand requires the key to exist. Note that for CREATE you may want to use the MKSTREAM \
     option to create an empty stream automatically.",
);

#[derive(Default)]
struct Options {
    makes_stream: bool,
    entries_read: Option<u64>,
}

impl Options {
    fn parse(call: &DataCall, may_make_stream: bool) -> Outcome<Options> {
        let (mut options, mut args) = (Options::default(), call.args);
        while let Some(option) = args.next() {
            match (&keyword(option)[..], args.len()) {
                (b"mkstream", _) if may_make_stream => options.makes_stream = true,
                (b"entriesread", 1..) => match integer(args.word())? {
                    ..-1 => return Err(Error::new("value for ENTRIESREAD must be positive or -1")),
                    count => options.entries_read = count.try_into().ok(),
                },
                _ => return Err(Error::subcommand_syntax(call.command)),
            }
        }
        Ok(options)
    }
}

fn edit_group<'e, 'k>(
    keys: &'e mut Keyspace<'k>,
    key: &'e [u8],
    group: &[u8],
    event: &'static str,
) -> Outcome<Editor<'e, 'k, Stream>> {
    match edit_quietly(keys, key, event)? {
        stream if stream.groups.contains_key(group) => Ok(stream),
        stream if stream.exists() => Err(no_group(key, group)),
        _ => Err(NO_KEY),
    }
}

pub fn create(call: &mut DataCall) -> Outcome {
    let (key, group, id) = (call.args.word(), new_name(call.args.word())?, call.args.word());
    let Options { makes_stream, entries_read } = Options::parse(call, true)?;
    let mut stream = edit_quietly(call.keys, key, "xgroup-create")?;
    let is_new = !stream.exists();
    if is_new && !makes_stream {
        return Err(NO_KEY);
    } else if call.args.len() > 3 {
        return Err(Error::subcommand_syntax(call.command));
    }
    let last_delivered = if id == b"$" { stream.last_id } else { ids::exact(id)? };
    if stream.groups.contains_key(group) {
        return Err(Error::coded("BUSYGROUP Consumer Group name already exists"));
    }
    stream.breaks_watches = is_new;
    let entries_read = entries_read.map(|read| read.min(stream.entries_added));
    stream.apply(StreamEdit::AddGroup { group, last_delivered, entries_read });
    call.reply.ok();
    Ok(())
}

pub fn setid(call: &mut DataCall) -> Outcome {
    let (key, group, id) = (call.args.word(), call.args.word(), call.args.word());
    let Options { entries_read, .. } = Options::parse(call, false)?;
    let mut stream = edit_group(call.keys, key, group, "xgroup-setid")?;
    if call.args.len() > 2 {
        return Err(Error::subcommand_syntax(call.command));
    }
    let last_delivered = if id == b"$" { stream.last_id } else { ids::bound(id, 0)? };
    let entries_read = entries_read.map(|read| read.min(stream.entries_added));
    stream.apply(StreamEdit::SetGroup { group, last_delivered, entries_read });
    call.reply.ok();
    Ok(())
}

pub fn destroy(call: &mut DataCall) -> Outcome {
    let mut stream = edit_quietly(call.keys, call.args.word(), "xgroup-destroy")?;
    if !stream.exists() {
        return Err(NO_KEY);
    }
    // The group's blocked readers must hear that it has gone.
    stream.wakes_blocked = true;
    call.reply.integer(stream.apply(StreamEdit::RemoveGroup(call.args.word())).into());
    Ok(())
}

pub fn createconsumer(call: &mut DataCall) -> Outcome {
    let (key, group, consumer, now) =
        (call.args.word(), call.args.word(), new_name(call.args.word())?, call.keys.now.0);
    let mut stream = edit_group(call.keys, key, group, "")?;
    let is_new = !stream.groups[group].consumers.contains_key(consumer);
    if is_new {
        see_consumer(&mut stream, group, consumer, now, false);
    }
    call.reply.integer(is_new.into());
    Ok(())
}

pub fn delconsumer(call: &mut DataCall) -> Outcome {
    let (key, group, consumer) = (call.args.word(), call.args.word(), call.args.word());
    let mut stream = edit_group(call.keys, key, group, "xgroup-delconsumer")?;
    call.reply.count(stream.groups[group].consumers.get(consumer).map_or(0, |known| known.pending.len()));
    stream.apply(StreamEdit::RemoveConsumer { group, consumer });
    Ok(())
}
