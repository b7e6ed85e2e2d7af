//! Commands that take members from either end.

use super::{End, reply_scored};
use crate::commands::blocking::timeout_in_seconds;
use crate::commands::call::{count, keyword, multiple_pop};
use crate::commands::{DataCall, Error, Outcome};
use crate::protocol::{Args, Reply};
use crate::store::types::zset::{Zset, ZsetEdit};
use crate::store::{Collection, Kind, Taken, WakeOn};

/// How a reply lays out what was taken.
#[derive(Clone, Copy)]
enum Layout {
    /// The member and its score.
    One,
    /// The key, the member and its score.
    KeyAndOne,
    /// Up to that many pairs, which are flat in RESP2.
    Pairs(usize),
    /// The key, and an array of up to that many arrays.
    KeyAndArrays(usize),
}

impl Layout {
    fn begin(self, reply: &mut Reply, key: &[u8], taken: usize) {
        match self {
            Layout::One => reply.array(2),
            Layout::KeyAndOne => {
                reply.array(3);
                reply.bulk(key);
            }
            Layout::Pairs(_) => reply.pairs(taken),
            Layout::KeyAndArrays(_) => {
                reply.array(2);
                reply.bulk(key);
                reply.array(taken);
            }
        }
    }
}

/// Takes from the first of `keys` that exists. If none does, it returns false and has not replied.
fn take(call: &mut DataCall, keys: Args, from: End, layout: Layout) -> Outcome<bool> {
    for key in keys {
        let mut editor = call.keys.edit::<Zset>(key, if from == End::Low { "zpopmin" } else { "zpopmax" })?;
        let zset = &*editor;
        if zset.is_empty() {
            continue;
        }
        let taken = match layout {
            Layout::One | Layout::KeyAndOne => 1,
            Layout::Pairs(most) | Layout::KeyAndArrays(most) => most.min(zset.len()),
        };
        let start = if from == End::Low { 0 } else { zset.len() - taken };
        layout.begin(&mut call.reply, key, taken);
        let mut write = |scored| {
            match layout {
                Layout::One | Layout::KeyAndOne => {}
                Layout::Pairs(_) => call.reply.pair(),
                Layout::KeyAndArrays(_) => call.reply.array(2),
            }
            reply_scored(&mut call.reply, scored);
        };
        if taken == 1 {
            write(zset.at(start));
        } else {
            from.walk(zset.range(start..start + taken)).for_each(write);
        }
        if taken > 0 {
            editor.note_pop(|zset| {
                Taken::Scored(
                    zset.range(start..start + taken)
                        .map(|(member, score)| (member.to_vec(), score))
                        .collect(),
                )
            });
        }
        editor.apply(ZsetEdit::RemoveRanks { start, end: start + taken });
        return Ok(true);
    }
    Ok(false)
}

pub(super) fn pop(call: &mut DataCall, from: End) -> Outcome {
    let layout = match call.args.len() {
        1 => Layout::One,
        2 => Layout::Pairs(count(call.args.at(1), 0, "value is out of range, must be positive")?),
        _ => return Err(Error::SYNTAX),
    };
    if !take(call, call.args.window(0, 1), from, layout)? {
        call.reply.array(0);
    }
    Ok(())
}

pub(super) fn pop_or_block(call: &mut DataCall, from: End) -> Outcome {
    let keys = call.args.window(0, call.args.len() - 1);
    take_or_block(call, call.args.at(keys.len()), keys, from, Layout::KeyAndOne)
}

fn take_or_block(call: &mut DataCall, timeout: &[u8], keys: Args, from: End, layout: Layout) -> Outcome {
    let timeout = timeout_in_seconds(timeout, call.keys.now)?;
    if !take(call, keys, from, layout)? {
        call.block(keys, call.args, WakeOn::Type(Kind::Zset), timeout);
    }
    Ok(())
}

fn end_named(word: &[u8]) -> Outcome<End> {
    match &keyword(word)[..] {
        b"min" => Ok(End::Low),
        b"max" => Ok(End::High),
        _ => Err(Error::SYNTAX),
    }
}

pub fn zmpop(call: &mut DataCall) -> Outcome {
    let (keys, from, most) = multiple_pop(call.args, end_named)?;
    if !take(call, keys, from, Layout::KeyAndArrays(most))? {
        call.reply.null_array();
    }
    Ok(())
}

pub fn bzmpop(call: &mut DataCall) -> Outcome {
    let (keys, from, most) = multiple_pop(call.args.after(1), end_named)?;
    take_or_block(call, call.args.at(0), keys, from, Layout::KeyAndArrays(most))
}
