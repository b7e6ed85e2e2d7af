//! The commands on hashes that name their fields after `FIELDS`, most of them to set or show deadlines.
//!
//! Valkey takes and replicates some forms that Redis refuses, so a primary's stream is read leniently.

use super::{edit, read, reply_values};
use crate::base::time::UnixMs;
use crate::commands::call::{count, integer, keyword};
use crate::commands::data::expiry::{Conditions, TimeForm};
use crate::commands::repeats::limit_repeated_sizes;
use crate::commands::{DataCall, Error, Outcome};
use crate::protocol::Args;
use crate::store::types::hash::{Hash, HashEdit};
use crate::store::{Editor, Keyspace};

/// The last that Redis can load.
const LAST_DEADLINE: UnixMs = UnixMs((1 << 46) - 1);

const NO_FIELD: i64 = -2;
const NO_DEADLINE: i64 = -1;
const DELETED: i64 = 2;

const FIELDS_TWICE: Error = Error::coded("ERR FIELDS keyword specified multiple times");

fn deadline_of(form: TimeForm, amount: &[u8], call: &DataCall) -> Outcome<UnixMs> {
    let amount = Some(integer(amount)?).filter(|&amount| amount >= 0);
    let deadline =
        form.deadline(Some(amount.ok_or_else(|| Error::new("invalid expire time, must be >= 0"))?), call)?;
    if deadline > LAST_DEADLINE && !call.keys.is_following() {
        form.deadline(None, call)
    } else {
        Ok(deadline)
    }
}

/// Reads what follows `FIELDS`, where each field takes `width` words.
fn counted_fields<'a>(args: &mut Args<'a>, width: usize, complaint: &str) -> Outcome<Args<'a>> {
    let words = count(args.word(), 1, complaint)?.saturating_mul(width);
    if words > args.len() {
        return Err(Error::new("wrong number of arguments"));
    }
    let fields = args.window(0, words);
    *args = args.after(words);
    Ok(fields)
}

/// For a command that has nothing but `key FIELDS count field...`.
fn key_and_fields<'a>(call: &mut DataCall<'a, '_>) -> Outcome<(&'a [u8], Args<'a>)> {
    let key = call.args.word();
    call.keys.get_quietly::<Hash>(key)?;
    if !call.args.word().eq_ignore_ascii_case(b"fields") && !call.keys.is_following() {
        return Err(Error::new("Mandatory argument FIELDS is missing or not at the right position"));
    }
    if count(call.args.word(), 1, "Number of fields must be a positive integer")? != call.args.len() {
        return Err(Error::new("The `numfields` parameter must match the number of arguments"));
    }
    Ok((key, call.args))
}

/// What gives a field that deadline, with its event. One that has come deletes the field.
fn timing(
    deadline: Option<UnixMs>,
    keys: &Keyspace,
) -> (impl Fn(&mut Editor<Hash>, &[u8]) -> bool + use<>, &'static str) {
    let has_come = deadline.is_some_and(|deadline| deadline <= keys.expiry_clock);
    let apply = move |hash: &mut Editor<Hash>, field: &[u8]| match has_come {
        true => hash.apply(HashEdit::Remove(field)),
        false => hash.apply(HashEdit::SetDeadline { field, deadline: deadline.map(|at| at.0) }),
    };
    (apply, if has_come { "hdel" } else { deadline.map_or("hpersist", |_| "hexpire") })
}

pub fn expire(call: &mut DataCall, form: TimeForm) -> Outcome {
    let key = call.args.word();
    call.keys.get_quietly::<Hash>(key)?;
    let deadline = deadline_of(form, call.args.word(), call)?;
    let (mut conditions, mut fields) = (Conditions::default(), None);
    while let Some(option) = call.args.next() {
        match &keyword(option)[..] {
            b"fields" if fields.is_some() => return Err(FIELDS_TWICE),
            b"fields" if call.args.len() < 2 => {
                return Err(Error::new("FIELDS requires at least numfields and one field argument"));
            }
            b"fields" => {
                fields =
                    Some(counted_fields(&mut call.args, 1, "Parameter `numFields` should be greater than 0")?)
            }
            other if conditions.accept(other) => {}
            _ => return Err(Error::quoting("unknown argument: ", option, "")),
        }
    }
    let fields = fields.ok_or_else(|| Error::new("missing FIELDS argument"))?;
    if conditions.count() > 1 && !call.keys.is_following() {
        return Err(Error::new("Multiple condition flags specified"));
    }
    let (apply, event) = timing(Some(deadline), call.keys);
    let mut hash = edit(call.keys, key, fields, event)?;
    call.reply.array(fields.len());
    for field in fields {
        call.reply.integer(match hash.get(field).map(drop) {
            None => NO_FIELD,
            Some(_) if !conditions.allow(hash.deadline(field), deadline) => 0,
            Some(_) if apply(&mut hash, field) && event == "hdel" => DELETED,
            Some(_) => 1,
        });
    }
    Ok(())
}

pub fn hpersist(call: &mut DataCall) -> Outcome {
    let (key, fields) = key_and_fields(call)?;
    let mut hash = edit(call.keys, key, fields, "hpersist")?;
    call.reply.array(fields.len());
    for field in fields {
        call.reply.integer(match hash.apply(HashEdit::SetDeadline { field, deadline: None }) {
            true => 1,
            false => hash.get(field).map_or(NO_FIELD, |_| NO_DEADLINE),
        });
    }
    Ok(())
}

/// Seconds are rounded up.
pub fn show(call: &mut DataCall, form: TimeForm) -> Outcome {
    let (key, fields) = key_and_fields(call)?;
    let (hash, (unit, origin)) = (read(call.keys, key)?, form.scale(call.keys.now));
    call.reply.array(fields.len());
    for field in fields {
        call.reply.integer(match hash.and_then(|hash| hash.deadline(field)) {
            None => NO_FIELD,
            Some(None) => NO_DEADLINE,
            Some(Some(deadline)) => (deadline.0 - origin + unit - 1) / unit,
        });
    }
    Ok(())
}

/// The arguments of `HSETEX` and `HGETEX` after the key.
struct Options<'a> {
    fields: Args<'a>,
    /// `Some(None)` is for `KEEPTTL` or `PERSIST`.
    lifetime: Option<Option<UnixMs>>,
    fields_must_exist: Option<bool>,
    key_must_exist: Option<bool>,
}

impl<'a> Options<'a> {
    fn parse(call: &DataCall<'a, '_>, is_setting: bool) -> Outcome<Options<'a>> {
        let (mut args, opposite) = (call.args, if is_setting { "KEEPTTL" } else { "PERSIST" });
        let (mut fields, mut lifetime, mut fields_must_exist, mut key_must_exist) = (None, None, None, None);
        let only_one =
            |choices| Err(Error::new(format_args!("Only one of {choices} arguments can be specified")));
        while let Some(option) = args.next() {
            let name = keyword(option);
            let form = TimeForm::from_option(&name);
            match &name[..] {
                b"fields" if fields.is_some() => return Err(FIELDS_TWICE),
                b"fields" if args.is_empty() => return Err(Error::arity(call.command.name)),
                b"fields" => {
                    fields = Some(counted_fields(
                        &mut args,
                        1 + usize::from(is_setting),
                        "invalid number of fields",
                    )?)
                }
                _ if form.is_some() || option.eq_ignore_ascii_case(opposite.as_bytes()) => {
                    if lifetime.is_some() && !call.keys.is_following() {
                        return only_one(format!("EX, PX, EXAT, PXAT or {opposite}"));
                    }
                    let mut amount = || args.next().ok_or_else(|| Error::new("missing expire time"));
                    lifetime = Some(form.map(|form| deadline_of(form, amount()?, call)).transpose()?);
                }
                b"fnx" | b"fxx" if is_setting => {
                    if fields_must_exist.replace(&name[..] == b"fxx").is_some() && !call.keys.is_following() {
                        return only_one("FXX or FNX".into());
                    }
                }
                b"nx" if is_setting && key_must_exist != Some(true) => key_must_exist = Some(false),
                b"xx" if is_setting && key_must_exist != Some(false) => key_must_exist = Some(true),
                _ => return Err(Error::quoting("unknown argument: ", option, "")),
            }
        }
        let fields = fields.ok_or_else(|| Error::new("missing FIELDS argument"))?;
        Ok(Options { fields, lifetime, fields_must_exist, key_must_exist })
    }
}

pub fn hsetex(call: &mut DataCall) -> Outcome {
    let (key, now, is_decided) = (call.args.word(), call.keys.expiry_clock, call.keys.is_following());
    let Options { fields: pairs, lifetime, fields_must_exist, key_must_exist } = Options::parse(call, true)?;
    let (fields, names_subkeys) = (|| pairs.step_by(2), call.keys.names_subkeys());
    let (apply, event) = timing(lifetime.flatten(), call.keys);
    let mut hash = edit(call.keys, key, fields(), event)?;
    let is_allowed = is_decided
        || key_must_exist.is_none_or(|must| must == hash.exists())
            && fields_must_exist.is_none_or(|must| fields().all(|field| must == hash.get(field).is_some()));
    call.reply.integer(is_allowed.into());
    if !is_allowed {
        return Ok(());
    }
    // Only an event that names the fields needs the deadlines to be edits of their own.
    let at_once = lifetime.flatten().filter(|&deadline| deadline > now && !names_subkeys);
    for (field, value) in fields().zip(pairs.after(1).step_by(2)) {
        let deadline = if lifetime == Some(None) { hash.deadline(field) } else { at_once };
        hash.apply(HashEdit::put(field, value, deadline));
    }
    if at_once.is_some() {
        hash.notify("hset");
    } else {
        hash.announce("hset");
        fields().filter(|_| lifetime.flatten().is_some()).for_each(|field| _ = apply(&mut hash, field));
    }
    Ok(())
}

pub fn hgetex(call: &mut DataCall) -> Outcome {
    let key = call.args.word();
    call.keys.get_quietly::<Hash>(key)?;
    let Options { fields, lifetime, .. } = Options::parse(call, false)?;
    match lifetime {
        None => reply_values(call, key, fields),
        Some(deadline) => give_and_time(call, key, fields, deadline),
    }
}

pub fn hgetdel(call: &mut DataCall) -> Outcome {
    let (key, fields) = key_and_fields(call)?;
    give_and_time(call, key, fields, Some(UnixMs(i64::MIN)))
}

fn give_and_time(call: &mut DataCall, key: &[u8], fields: Args, deadline: Option<UnixMs>) -> Outcome {
    let (apply, event) = timing(deadline, call.keys);
    if let Some(hash) = read(call.keys, key)?.filter(|_| event != "hdel") {
        limit_repeated_sizes(
            fields,
            fields.map(|field| hash.get(field).map_or(0, <[u8]>::len)).collect::<Vec<_>>().into_iter(),
        )?;
    }
    let mut hash = edit(call.keys, key, fields, event)?;
    call.reply.array(fields.len());
    for field in fields {
        call.reply.optional_bulk(hash.get(field));
        apply(&mut hash, field);
    }
    Ok(())
}
