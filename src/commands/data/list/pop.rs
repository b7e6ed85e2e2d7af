//! The commands that take items from the ends of lists, with their blocking forms.

use super::push_event;
use crate::commands::blocking::timeout_in_seconds;
use crate::commands::call::{count, keyword, multiple_pop};
use crate::commands::{DataCall, Error, Outcome};
use crate::protocol::{Args, Reply};
use crate::store::types::list::{End, List, ListEdit};
use crate::store::{Collection, Editor, Item, Kind, Taken, WakeOn};

const ON_ITEMS: WakeOn = WakeOn::Type(Kind::List);

fn pop_event(end: End) -> &'static str {
    if end == End::Front { "lpop" } else { "rpop" }
}

fn end_named(word: &[u8]) -> Outcome<End> {
    match &keyword(word)[..] {
        b"left" => Ok(End::Front),
        b"right" => Ok(End::Back),
        _ => Err(Error::SYNTAX),
    }
}

/// Replies with one item, or with an array if there is a count.
#[inline]
fn take(list: &mut Editor<List>, end: End, count: Option<usize>, reply: &mut Reply) {
    if count != Some(0) {
        list.note_pop(|list| {
            Taken::Items(end, list.inwards(end).take(count.unwrap_or(1)).map(Item::from).collect())
        });
    }
    let Some(count) = count.map(|count| count.min(list.len())) else {
        reply.optional_bulk(list.outermost(end));
        list.apply(ListEdit::Trim(end, 1));
        return;
    };
    reply.array(count);
    if count > 0 {
        list.inwards(end).take(count).for_each(|item| reply.bulk(item));
        list.apply(ListEdit::Trim(end, count));
    }
}

#[inline]
pub fn pop(call: &mut DataCall, end: End) -> Outcome {
    if call.args.len() > 2 {
        return Err(Error::arity(call.command.name));
    }
    let key = call.args.word();
    let wanted =
        call.args.next().map(|word| count(word, 0, "value is out of range, must be positive")).transpose()?;
    let mut list = call.keys.edit::<List>(key, pop_event(end))?;
    if wanted.is_some() && !list.exists() {
        call.reply.null_array();
    } else {
        take(&mut list, end, wanted, &mut call.reply);
    }
    Ok(())
}

/// A pop from the first of several lists that exists.
struct FirstPop<'a> {
    keys: Args<'a>,
    end: End,
    count: Option<usize>,
}

impl<'a> FirstPop<'a> {
    /// The arguments of `LMPOP`.
    fn parse(args: Args<'a>) -> Outcome<FirstPop<'a>> {
        multiple_pop(args, end_named).map(|(keys, end, most)| FirstPop { keys, end, count: Some(most) })
    }

    /// Returns whether it has replied.
    fn attempt(&self, call: &mut DataCall) -> Outcome<bool> {
        for key in self.keys {
            let mut list = call.keys.edit::<List>(key, pop_event(self.end))?;
            if list.exists() {
                call.reply.array(2);
                call.reply.bulk(key);
                take(&mut list, self.end, self.count, &mut call.reply);
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn attempt_or_block(&self, call: &mut DataCall, timeout: &[u8]) -> Outcome {
        let timeout = timeout_in_seconds(timeout, call.keys.now)?;
        if !self.attempt(call)? {
            call.block(self.keys, call.args, ON_ITEMS, timeout);
        }
        Ok(())
    }
}

pub fn lmpop(call: &mut DataCall) -> Outcome {
    if !FirstPop::parse(call.args)?.attempt(call)? {
        call.reply.null_array();
    }
    Ok(())
}

pub fn blmpop(call: &mut DataCall) -> Outcome {
    FirstPop::parse(call.args.after(1))?.attempt_or_block(call, call.args.at(0))
}

pub fn blocking_pop(call: &mut DataCall, end: End) -> Outcome {
    let last = call.args.len() - 1;
    FirstPop { keys: call.args.window(0, last), end, count: None }.attempt_or_block(call, call.args.at(last))
}

pub fn lmove(call: &mut DataCall) -> Outcome {
    let (from, to) = (end_named(call.args.at(2))?, end_named(call.args.at(3))?);
    move_item(call, from, to, call.args.after(4).next())
}

pub fn rpoplpush(call: &mut DataCall) -> Outcome {
    move_item(call, End::Back, End::Front, call.args.after(2).next())
}

/// Only the blocking forms have a `timeout`.
fn move_item(call: &mut DataCall, from: End, to: End, timeout: Option<&[u8]>) -> Outcome {
    let timeout = timeout.map(|word| timeout_in_seconds(word, call.keys.now)).transpose()?;
    let (source, target) = (call.args.at(0), call.args.at(1));
    let item = call.keys.get_quietly::<List>(source)?.and_then(|list| list.outermost(from)).map(Vec::from);
    match (item, timeout) {
        (Some(item), _) => {
            // With the push first, a list that turns on itself is never empty and so keeps its deadline.
            call.keys.edit::<List>(target, push_event(to))?.apply(ListEdit::Push(to, &item));
            let mut list = call.keys.edit::<List>(source, pop_event(from))?;
            list.counts_changes = false;
            list.apply(ListEdit::Trim(from, 1));
            call.reply.bulk(item);
        }
        (None, Some(timeout)) if call.can_block() => {
            call.block(call.args.window(0, 1), call.args, ON_ITEMS, timeout)
        }
        (None, _) => call.reply.null(),
    }
    Ok(())
}
