//! Commands on string values.

use super::compare::{Comparison, Test};
use super::expiry::TimeForm;
use super::extended_float;
use crate::base::time::UnixMs;
use crate::commands::call::{count, integer, keyword, reply_value};
use crate::commands::repeats::{HARMLESS_KEYS, limit_repeats};
use crate::commands::{DataCall, Error, Outcome};
use crate::store::{Effect, Entry, EventClass, Keyspace, Taken};

pub fn get(call: &mut DataCall) -> Outcome {
    reply_value(&mut call.reply, call.keys.text(call.args.word())?);
    Ok(())
}

pub fn mget(call: &mut DataCall) -> Outcome {
    if call.args.len() >= HARMLESS_KEYS {
        let size_of = |key| call.keys.peek(key).map_or(0, |entry| entry.value().len());
        limit_repeats(call.args.map(|key| (key, key)), size_of)?;
    }
    call.reply.array(call.args.len());
    for key in call.args {
        reply_value(&mut call.reply, call.keys.text(key).unwrap_or(None));
    }
    Ok(())
}

/// What `SET` or `GETEX` was told to do about the deadline.
#[derive(Clone, Copy)]
enum Lifetime<'a> {
    Unstated,
    /// `KEEPTTL` or `PERSIST`, whichever is the opposite of the command's default.
    Opposite,
    Until(TimeForm, &'a [u8]),
}

impl<'a> Lifetime<'a> {
    /// Takes `option` in. An option may be repeated, but not mixed with another.
    fn amend(
        &mut self,
        option: &[u8],
        opposite: &[u8],
        args: &mut impl Iterator<Item = &'a [u8]>,
    ) -> Outcome {
        *self = match (*self, TimeForm::from_option(option)) {
            (Lifetime::Unstated | Lifetime::Opposite, None) if option == opposite => Lifetime::Opposite,
            (Lifetime::Unstated, Some(form)) => Lifetime::Until(form, args.next().ok_or(Error::SYNTAX)?),
            (Lifetime::Until(earlier, _), Some(form)) if earlier == form => {
                Lifetime::Until(form, args.next().ok_or(Error::SYNTAX)?)
            }
            _ => return Err(Error::SYNTAX),
        };
        Ok(())
    }

    fn deadline(self, call: &DataCall) -> Outcome<Option<UnixMs>> {
        let Lifetime::Until(form, amount) = self else { return Ok(None) };
        form.positive_deadline(amount, call).map(Some)
    }
}

pub fn set(call: &mut DataCall) -> Outcome {
    let (key, value) = (call.args.word(), call.args.word());
    let (mut must_exist, mut wants_old, mut lifetime) = (None, false, Lifetime::Unstated);
    let mut comparison: Option<Comparison> = None;
    while let Some(option) = call.args.next() {
        match &keyword(option)[..] {
            b"nx" if must_exist != Some(true) => must_exist = Some(false),
            b"xx" if must_exist != Some(false) => must_exist = Some(true),
            b"get" => wants_old = true,
            other => match Test::named(other) {
                Some(test)
                    if must_exist.is_none() && comparison.is_none_or(|earlier| earlier.test == test) =>
                {
                    comparison = Some(Comparison { test, operand: call.args.next().ok_or(Error::SYNTAX)? })
                }
                _ => lifetime.amend(other, b"keepttl", &mut call.args)?,
            },
        }
    }
    let mut deadline = lifetime.deadline(call)?;
    let keeps_deadline = matches!(lifetime, Lifetime::Opposite);
    let mut allowed = true;
    if must_exist.is_some() || comparison.is_some() || wants_old || keeps_deadline {
        let old = call.keys.read_for_write(key);
        allowed = must_exist.is_none_or(|must_exist| must_exist == old.is_some());
        if let Some(comparison) = comparison.filter(|_| allowed) {
            allowed = comparison.holds_for(old.map(Entry::as_text).transpose()?)?;
        }
        if keeps_deadline {
            deadline = old.and_then(Entry::deadline);
        }
        if wants_old {
            reply_value(&mut call.reply, old.map(Entry::as_text).transpose()?);
        }
    }
    if allowed
        && matches!(lifetime, Lifetime::Until(..))
        && deadline.is_some_and(|at| at <= call.keys.expiry_clock)
    {
        call.keys.remove(key);
    } else if allowed {
        store(call.keys, key, value, deadline);
        if matches!(lifetime, Lifetime::Until(..)) {
            call.keys.notify(EventClass::GENERIC, "expire", key);
        }
    }
    match (wants_old, allowed) {
        (true, _) => {}
        (false, true) => call.reply.ok(),
        (false, false) => call.reply.null(),
    }
    Ok(())
}

#[inline]
pub(super) fn store(keys: &mut Keyspace, key: &[u8], value: &[u8], deadline: Option<UnixMs>) {
    let old_type = keys.overwritten_type(keys.db, key);
    keys.put(key, value, deadline);
    keys.notify_overwritten(keys.db, key, old_type);
    keys.notify(EventClass::STRING, "set", key);
}

pub fn setex(call: &mut DataCall) -> Outcome {
    set_for(call, TimeForm::Seconds)
}

pub fn psetex(call: &mut DataCall) -> Outcome {
    set_for(call, TimeForm::Millis)
}

fn set_for(call: &mut DataCall, form: TimeForm) -> Outcome {
    let deadline = form.positive_deadline(call.args.at(1), call)?;
    store(call.keys, call.args.at(0), call.args.at(2), Some(deadline));
    call.keys.notify(EventClass::GENERIC, "expire", call.args.at(0));
    call.reply.ok();
    Ok(())
}

pub fn getset(call: &mut DataCall) -> Outcome {
    let (key, value) = (call.args.word(), call.args.word());
    reply_value(&mut call.reply, call.keys.text(key)?);
    store(call.keys, key, value, None);
    Ok(())
}

pub fn getdel(call: &mut DataCall) -> Outcome {
    let key = call.args.word();
    let entry = call.keys.text(key)?;
    reply_value(&mut call.reply, entry);
    if let Some(entry) = entry {
        let taken = call.keys.notes_pops.then(|| Taken::Text(entry.clone()));
        call.keys.remove(key);
        taken.into_iter().for_each(|taken| call.keys.note_pop(key, taken));
    }
    Ok(())
}

pub fn getex(call: &mut DataCall) -> Outcome {
    let (key, mut lifetime) = (call.args.word(), Lifetime::Unstated);
    while let Some(option) = call.args.next() {
        lifetime.amend(&keyword(option), b"persist", &mut call.args)?;
    }
    let deadline = lifetime.deadline(call);
    let Some(entry) = call.keys.text(key)? else {
        call.reply.null();
        return Ok(());
    };
    let deadline = deadline?;
    reply_value(&mut call.reply, Some(entry));
    if !matches!(lifetime, Lifetime::Unstated) && deadline != entry.deadline() {
        call.keys.set_deadline(key, deadline);
    }
    Ok(())
}

pub fn mset(call: &mut DataCall) -> Outcome {
    require_pairs(call)?;
    put_pairs(call);
    call.reply.ok();
    Ok(())
}

pub fn msetnx(call: &mut DataCall) -> Outcome {
    require_pairs(call)?;
    let all_new = call.args.step_by(2).all(|key| call.keys.read_for_write(key).is_none());
    if all_new {
        put_pairs(call);
    }
    call.reply.integer(all_new.into());
    Ok(())
}

pub fn msetex(call: &mut DataCall) -> Outcome {
    const BAD_COUNT: &str = "invalid numkeys value";
    let words = match count(call.args.word(), 1, BAD_COUNT)? {
        keys if keys > i32::MAX as usize => return Err(Error::new(BAD_COUNT)),
        keys if 2 * keys > call.args.len() => return Err(Error::new("wrong number of key-value pairs")),
        keys => 2 * keys,
    };
    let (mut pairs, mut options) = (call.args.window(0, words), call.args.after(words));
    let (mut must_exist, mut lifetime) = (None, Lifetime::Unstated);
    while let Some(option) = options.next() {
        match &keyword(option)[..] {
            b"nx" if must_exist != Some(true) => must_exist = Some(false),
            b"xx" if must_exist != Some(false) => must_exist = Some(true),
            other => lifetime.amend(other, b"keepttl", &mut options)?,
        }
    }
    let deadline = lifetime.deadline(call)?;
    let is_allowed =
        must_exist.is_none_or(|must| pairs.step_by(2).all(|key| call.keys.peek(key).is_some() == must));
    while let Some(key) = pairs.next().filter(|_| is_allowed) {
        let kept = matches!(lifetime, Lifetime::Opposite).then(|| call.keys.peek(key)?.deadline()).flatten();
        deadline.inspect(|_| call.keys.notify(EventClass::GENERIC, "expire", key));
        store(call.keys, key, pairs.word(), deadline.or(kept));
    }
    call.reply.integer(is_allowed.into());
    Ok(())
}

fn require_pairs(call: &DataCall) -> Outcome {
    if call.args.len().is_multiple_of(2) { Ok(()) } else { Err(Error::arity(call.command.name)) }
}

fn put_pairs(call: &mut DataCall) {
    while let Some(key) = call.args.next() {
        store(call.keys, key, call.args.word(), None);
    }
}

pub fn strlen(call: &mut DataCall) -> Outcome {
    call.reply.count(call.keys.text(call.args.word())?.map_or(0, |entry| entry.value().len()));
    Ok(())
}

pub fn append(call: &mut DataCall) -> Outcome {
    let (key, bytes) = (call.args.word(), call.args.word());
    let len = call.keys.text_for_write(key)?.map_or(0, |entry| entry.value().len());
    splice(call, key, len, bytes)?;
    call.reply.count(len + bytes.len());
    Ok(())
}

pub fn setrange(call: &mut DataCall) -> Outcome {
    let (key, at, bytes) = (call.args.word(), call.args.word(), call.args.word());
    let at = usize::try_from(integer(at)?).map_err(|_| Error::new("offset is out of range"))?;
    let mut len = call.keys.text_for_write(key)?.map_or(0, |entry| entry.value().len());
    if !bytes.is_empty() {
        splice(call, key, at, bytes)?;
        len = len.max(at + bytes.len());
    }
    call.reply.count(len);
    Ok(())
}

fn splice(call: &mut DataCall, key: &[u8], at: usize, bytes: &[u8]) -> Outcome {
    if at + bytes.len() > call.config.max_bulk_len {
        return Err(Error::new("string exceeds maximum allowed size (proto-max-bulk-len)"));
    }
    call.keys.write(Effect::Splice { db: call.keys.db, key, at, bytes });
    call.keys.notify(EventClass::STRING, call.command.name, key);
    Ok(())
}

pub fn getrange(call: &mut DataCall) -> Outcome {
    let (key, start, end) = (call.args.word(), integer(call.args.word())?, integer(call.args.word())?);
    let entry = call.keys.text(key)?;
    let value = entry.map_or(&[][..], Entry::value);
    let resolve = |index: i64| (if index < 0 { index + value.len() as i64 } else { index }).max(0) as usize;
    let range = resolve(start)..(resolve(end) + 1).min(value.len());
    if range.is_empty() || end < start && start < 0 {
        call.reply.bulk("");
    } else if let Some(shared) = entry.filter(|_| range.len() > value.len() / 2).and_then(Entry::shared_value)
    {
        // A smaller part is copied: sharing it would keep the whole, and make the next write copy the whole.
        call.reply.shared_bulk(shared.slice(range));
    } else {
        call.reply.bulk(&value[range]);
    }
    Ok(())
}

pub fn incr(call: &mut DataCall) -> Outcome {
    add(call, 1)
}

pub fn decr(call: &mut DataCall) -> Outcome {
    add(call, -1)
}

pub fn incrby(call: &mut DataCall) -> Outcome {
    add(call, integer(call.args.at(1))?)
}

pub fn decrby(call: &mut DataCall) -> Outcome {
    add(call, integer(call.args.at(1))?.checked_neg().ok_or_else(|| Error::new("decrement would overflow"))?)
}

fn add(call: &mut DataCall, amount: i64) -> Outcome {
    let key = call.args.word();
    let (old, deadline) = number_at(call, key)?;
    let sum = integer(old)?
        .checked_add(amount)
        .ok_or_else(|| Error::new("increment or decrement would overflow"))?;
    call.keys.put(key, itoa::Buffer::new().format(sum).as_bytes(), deadline);
    call.keys.notify(EventClass::STRING, "incrby", key);
    call.reply.integer(sum);
    Ok(())
}

pub fn incrbyfloat(call: &mut DataCall) -> Outcome {
    let (key, amount) = (call.args.word(), call.args.word());
    let (old, deadline) = number_at(call, key)?;
    let sum = extended_float::add(old, amount)?;
    call.keys.put(key, sum.as_bytes(), deadline);
    call.keys.notify(EventClass::STRING, "incrbyfloat", key);
    call.reply.bulk(sum);
    Ok(())
}

/// A missing key counts as zero.
pub(super) fn number_at<'a>(call: &'a mut DataCall, key: &[u8]) -> Outcome<(&'a [u8], Option<UnixMs>)> {
    Ok(call.keys.text_for_write(key)?.map_or((b"0", None), |entry| (entry.value(), entry.deadline())))
}
