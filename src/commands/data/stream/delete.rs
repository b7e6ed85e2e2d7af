//! Deleting entries with regard to the groups that refer to them: `XDELEX` and `XACKDEL`.

use super::{edit_quietly, ids};
use crate::commands::call::{count, keyword};
use crate::commands::{DataCall, Error, Outcome};
use crate::protocol::Args;
use crate::store::Editor;
use crate::store::types::stream::{Name, Stream, StreamEdit, StreamId};

const NOT_FOUND: i64 = -1;
const DELETED: i64 = 1;
const STILL_AWAITED: i64 = 2;

/// What becomes of a deleted entry that is pending.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum References {
    #[default]
    Keep,
    Delete,
    /// An entry that some group awaits is not deleted.
    Respect,
}

impl References {
    pub fn named(option: &[u8]) -> Option<References> {
        match &keyword(option)[..] {
            b"keepref" => Some(References::Keep),
            b"delref" => Some(References::Delete),
            b"acked" => Some(References::Respect),
            _ => None,
        }
    }

    /// Returns whether the entry may go.
    pub fn clear(self, stream: &mut Editor<Stream>, id: StreamId) -> bool {
        if self == References::Delete {
            let holders = stream.groups.iter().filter(|(_, group)| group.pending.contains_key(&id));
            let names: Vec<Name> = holders.map(|(name, _)| name.clone()).collect();
            names.iter().for_each(|group| _ = stream.apply(StreamEdit::RemovePending { group, id }));
        }
        self != References::Respect || !stream.is_awaited(id)
    }
}

fn parse(mut args: Args) -> Outcome<(References, Args)> {
    let (mut references, mut ids) = (None, None);
    while let Some(option) = args.next() {
        if option.eq_ignore_ascii_case(b"ids") && !Args::is_empty(&args) {
            let count = count(args.word(), 1, "Number of IDs must be a positive integer")?;
            if count > args.len() {
                return Err(Error::new("The `numids` parameter must match the number of arguments"));
            }
            (ids, args) = (Some(args.window(0, count)), args.after(count));
        } else {
            references =
                Some(References::named(option).filter(|_| references.is_none()).ok_or(Error::SYNTAX)?);
        }
    }
    Ok((references.unwrap_or_default(), ids.ok_or_else(|| Error::new("IDS option is required"))?))
}

pub fn xdelex(call: &mut DataCall) -> Outcome {
    let key = call.args.word();
    delete(call, key, None)
}

pub fn xackdel(call: &mut DataCall) -> Outcome {
    let (key, group) = (call.args.word(), call.args.word());
    delete(call, key, Some(group))
}

fn delete(call: &mut DataCall, key: &[u8], group: Option<&[u8]>) -> Outcome {
    let mut stream = edit_quietly(call.keys, key, "")?;
    let (references, words) = parse(call.args)?;
    if !stream.exists() || group.is_some_and(|group| !stream.groups.contains_key(group)) {
        call.reply.array(words.len());
        words.for_each(|_| call.reply.integer(NOT_FOUND));
        return Ok(());
    }
    let ids: Vec<_> = words.map(ids::exact).collect::<Outcome<_>>()?;
    call.reply.array(ids.len());
    for id in ids {
        call.reply.integer(
            if group.is_some_and(|group| !stream.apply(StreamEdit::RemovePending { group, id })) {
                NOT_FOUND
            } else if !references.clear(&mut stream, id) {
                STILL_AWAITED
            } else if stream.apply(StreamEdit::Remove(id)) {
                (stream.event, stream.breaks_watches) = ("xdel", true);
                DELETED
            } else {
                group.map_or(NOT_FOUND, |_| DELETED)
            },
        );
    }
    Ok(())
}
