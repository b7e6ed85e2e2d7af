//! Forms that only a primary's stream may hold, or that are newer than Redis 7.2, in words that Quorate has.
//!
//! A primary passes on only what took effect, so a condition is known to have held and is left out.

use crate::commands::call::{count, keyword};
use crate::commands::{Error, Outcome};
use crate::protocol::{Args, Words};

/// `None` if the command is to run as it is. `name` is in lower case.
pub(super) fn in_older_words(name: &[u8], args: Args) -> Outcome<Option<Vec<Words>>> {
    Ok(Some(match name {
        b"set" if args.len() > 3 => return Ok(set(args).map(|form| vec![form])),
        b"xadd" | b"xtrim" if args.len() > 1 => return Ok(trimming(name, args)?.map(|form| vec![form])),
        b"msetex" if !args.is_empty() => msetex(args)?,
        b"hsetex" if !args.is_empty() => vec![on_fields(b"hset", args, 2)?],
        b"hgetdel" if !args.is_empty() => vec![on_fields(b"hdel", args, 1)?],
        _ => return Ok(None),
    }))
}

/// The command without `len` of its arguments from `at` on.
fn without<'a>(name: &'a [u8], args: Args<'a>, left_out: &[(usize, usize)]) -> Words {
    let is_kept = |index| !left_out.iter().any(|&(at, len)| (at..at + len).contains(&index));
    let kept = args.enumerate().filter(|&(index, _)| is_kept(index)).map(|(_, word)| word);
    [name].into_iter().chain(kept).collect()
}

fn set(args: Args) -> Option<Words> {
    let is_condition = |word| matches!(&keyword(word)[..], b"ifeq" | b"ifne" | b"ifdeq" | b"ifdne");
    let at = 2 + args.after(2).position(is_condition)?;
    Some(without(b"set", args, &[(at, 2)]))
}

/// The primary has made the trim exact, which its `LIMIT` no longer bounds. `KEEPREF` is what trims do anyway.
fn trimming(name: &[u8], args: Args) -> Outcome<Option<Words>> {
    let (mut at, mut left_out, mut is_exact) = (1, Vec::new(), true);
    while at < args.len() {
        let sign = args.after(at + 1).next().filter(|next| matches!(*next, b"=" | b"~"));
        let (len, is_left_out) = match &keyword(args.at(at))[..] {
            b"nomkstream" => (1, false),
            b"maxlen" | b"minid" => (2 + usize::from(sign.is_some()), false),
            b"limit" => (2, true),
            b"keepref" => (1, true),
            b"delref" | b"acked" | b"idmp" | b"idmpauto" => {
                return Err(Error::quoting("Quorate has no option ", args.at(at), ""));
            }
            _ => break,
        };
        is_exact &= sign != Some(b"~");
        left_out.extend(is_left_out.then_some((at, len)));
        at += len;
    }
    if !is_exact {
        return Err(Error::new("what an inexact trim removes is not known"));
    }
    Ok((!left_out.is_empty()).then(|| without(name, args, &left_out)))
}

fn msetex(mut args: Args) -> Outcome<Vec<Words>> {
    let pairs = count(args.word(), 1, "invalid numkeys value")?;
    if pairs > args.len() / 2 {
        return Err(Error::SYNTAX);
    }
    let lifetime = args.after(2 * pairs).filter(|option| !matches!(&keyword(option)[..], b"nx" | b"xx"));
    let lifetime: Vec<_> = lifetime.collect();
    let set = |pair| {
        [&b"set"[..]].into_iter().chain(args.window(2 * pair, 2)).chain(lifetime.iter().copied()).collect()
    };
    Ok((0..pairs).map(set).collect())
}

/// Reads `key [options] FIELDS count ...`, where each field takes `width` words.
fn on_fields(name: &'static [u8], mut args: Args, width: usize) -> Outcome<Words> {
    let (key, mut fields) = (args.word(), None);
    while let Some(option) = args.next() {
        match &keyword(option)[..] {
            b"keepttl" | b"nx" | b"xx" | b"fnx" | b"fxx" => {}
            b"ex" | b"px" | b"exat" | b"pxat" => return Err(Error::new("Quorate has no hash field expiry")),
            b"fields" if !Args::is_empty(&args) => {
                let len = count(args.word(), 1, "invalid number of fields")?.saturating_mul(width);
                (fields, args) = (Some(args.window(0, len.min(args.len()))), args.after(len.min(args.len())));
            }
            _ => return Err(Error::SYNTAX),
        }
    }
    Ok([name, key].into_iter().chain(fields.ok_or(Error::SYNTAX)?).collect())
}
