//! Commands that add and delete entries.

use super::delete::References;
use super::idempotency::{Sender, count_duplicate};
use super::ids::{self, NewId};
use super::{edit_quietly, reply_id};
use crate::commands::call::{integer, keyword};
use crate::commands::{DataCall, Error, Outcome};
use crate::protocol::Args;
use crate::store::types::stream::{Keep, Run, Stream, StreamEdit, StreamId};
use crate::store::{Editor, Thresholds};

/// Redis's bound, so that any entry can be dumped for it.
const MAX_ENTRY_LEN: usize = 1 << 30;

/// The options of `XTRIM`, which `XADD` takes too.
#[derive(Default)]
struct Trim {
    keep: Option<Keep>,
    is_approximate: bool,
    limit: Option<usize>,
    references: Option<References>,
}

impl Trim {
    /// Returns whether `option` was one of these.
    fn accept(&mut self, option: &[u8], args: &mut Args) -> Outcome<bool> {
        let size = |word, name| {
            usize::try_from(integer(word)?)
                .map_err(|_| Error::new(format_args!("The {name} argument must be >= 0.")))
        };
        if let Some(references) = References::named(option).filter(|_| self.references.is_none()) {
            self.references = Some(references);
            return Ok(true);
        }
        match &keyword(option)[..] {
            _ if Args::is_empty(args) => return Ok(false),
            b"limit" => self.limit = Some(size(args.word(), "LIMIT")?),
            b"maxlen" | b"minid" if self.keep.is_some() => {
                return Err(Error::new(
                    "syntax error, MAXLEN and MINID options at the same time are not compatible",
                ));
            }
            strategy @ (b"maxlen" | b"minid") => {
                if args.len() > 1 && matches!(args.at(0), b"~" | b"=") {
                    self.is_approximate = args.word() == b"~";
                }
                self.keep = Some(match strategy {
                    b"maxlen" => Keep::Newest(size(args.word(), "MAXLEN")?),
                    _ => Keep::From(ids::exact(args.word())?),
                });
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    /// A primary makes a trim exact, and may leave its `LIMIT` in.
    fn check(&self, is_required: bool, is_decided: bool) -> Outcome {
        let fault = match (self.keep, self.limit) {
            (None, Some(1..)) => "LIMIT cannot be used without specifying a trimming strategy",
            (None, _) if is_required => "XTRIM must be called with a trimming strategy",
            (Some(_), _) if is_decided && self.is_approximate => "what an inexact trim removes is not known",
            (_, Some(_)) if !self.is_approximate && !is_decided => {
                "LIMIT cannot be used without the special ~ option"
            }
            _ => return Ok(()),
        };
        Err(Error::new(format_args!("syntax error, {fault}")))
    }

    /// Returns how many entries went.
    fn apply(&self, stream: &mut Editor<Stream>, thresholds: &Thresholds) -> usize {
        let Some(keep) = self.keep else { return 0 };
        let limit = match (self.limit, thresholds.stream_node_entries) {
            (Some(0), _) => usize::MAX,
            (Some(limit), _) => limit,
            (None, 0) => 10_000,
            (None, per_chunk) => 100 * per_chunk.min(10_000),
        };
        let references = self.references.unwrap_or_default();
        if references != References::Keep {
            let reach = self.is_approximate.then(|| stream.entries.excess_in_chunks(Keep::Newest(0), limit));
            return trim_one_by_one(stream, keep, references, reach.unwrap_or(usize::MAX));
        }
        let entries = &stream.entries;
        let excess =
            if self.is_approximate { entries.excess_in_chunks(keep, limit) } else { entries.excess(keep) };
        if excess > 0 {
            stream.apply(StreamEdit::KeepNewest(stream.entries.len() - excess));
        }
        excess
    }
}

/// Looks at no more than `reach` entries.
fn trim_one_by_one(stream: &mut Editor<Stream>, keep: Keep, references: References, reach: usize) -> usize {
    let respects = references == References::Respect;
    let last_given = stream.groups.values().map(|group| group.last_delivered).min().filter(|_| respects);
    let (most, first_kept) = match keep {
        Keep::Newest(_) => (stream.entries.excess(keep), None),
        Keep::From(id) => (usize::MAX, Some(id)),
    };
    let oldest = || stream.entries.starting_at(StreamId::ZERO).map(|entry| entry.id);
    let is_in_range = |id: &StreamId| {
        first_kept.is_none_or(|kept| *id < kept) && last_given.is_none_or(|given| *id <= given)
    };
    let may_go = |id: &StreamId| !respects || !stream.is_awaited(*id);
    let going: Vec<_> = oldest().take(reach).take_while(is_in_range).filter(may_go).take(most).collect();
    let leading = oldest().zip(&going).take_while(|(id, going)| id == *going).count();
    going.iter().for_each(|&id| _ = references.clear(stream, id));
    if leading > 0 {
        stream.apply(StreamEdit::KeepNewest(stream.entries.len() - leading));
    }
    going[leading..].iter().for_each(|&id| _ = stream.apply(StreamEdit::Discard(id)));
    going.len()
}

pub fn xadd(call: &mut DataCall) -> Outcome {
    let (key, mut trim, mut may_create, mut id) = (call.args.word(), Trim::default(), true, NewId::Automatic);
    let (mut sender, is_decided) = (None, call.keys.is_following());
    while let Some(word) = call.args.next() {
        if word.eq_ignore_ascii_case(b"nomkstream") {
            may_create = false;
        } else if !trim.accept(word, &mut call.args)? && !Sender::accept(&mut sender, word, &mut call.args)? {
            id = NewId::parse(word)?;
            break;
        }
    }
    if sender.is_some() && id != NewId::Automatic && !is_decided {
        return Err(Error::new("syntax error, IDMP/IDMPAUTO can be used only with auto-generated IDs"));
    }
    // A primary passes on a duplicate as it came, and any other with its id.
    let is_known_duplicate = is_decided && sender.is_some() && id == NewId::Automatic;
    trim.check(false, is_decided && !is_known_duplicate)?;
    if call.args.is_empty() || !call.args.len().is_multiple_of(2) {
        return Err(Error::arity(call.command.name));
    }
    if id == NewId::Exact(StreamId::ZERO) {
        return Err(Error::new("The ID specified in XADD must be greater than 0-0"));
    }
    let (now, thresholds) = (call.keys.now.0 as u64, call.keys.thresholds());
    let mut stream = call.keys.edit::<Stream>(key, "xadd")?;
    if !may_create && !stream.exists() {
        call.reply.null();
        return Ok(());
    }
    let message = sender.map(|sender| sender.message(call.args));
    let known = message.as_ref().and_then(|message| message.known_entry(&stream)).filter(|_| !is_decided);
    if known.is_some() || is_known_duplicate {
        count_duplicate(&mut stream);
        reply_id(&mut call.reply, known.unwrap_or_default());
        return Ok(());
    }
    let (id, len) = (id.resolve(stream.last_id, now)?, call.args.map(<[u8]>::len).sum::<usize>());
    if len > MAX_ENTRY_LEN {
        return Err(Error::new("Elements are too large to be stored"));
    }
    let mut buffer = Vec::with_capacity(len + 2 * call.args.len());
    stream.apply(StreamEdit::Add { id, fields: Run::pack(call.args, &mut buffer) });
    message.inspect(|message| message.remember(&mut stream, id, now as i64, call.config.stream_retention));
    if trim.apply(&mut stream, thresholds) > 0 {
        stream.notify("xadd");
        stream.event = "xtrim";
    }
    reply_id(&mut call.reply, id);
    Ok(())
}

pub fn xtrim(call: &mut DataCall) -> Outcome {
    let (key, mut trim, thresholds) = (call.args.word(), Trim::default(), call.keys.thresholds());
    while let Some(option) = call.args.next() {
        if !trim.accept(option, &mut call.args)? {
            return Err(Error::SYNTAX);
        }
    }
    trim.check(true, call.keys.is_following())?;
    call.reply.count(trim.apply(&mut call.keys.edit(key, "xtrim")?, thresholds));
    Ok(())
}

pub fn xdel(call: &mut DataCall) -> Outcome {
    let mut stream = call.keys.edit::<Stream>(call.args.word(), "xdel")?;
    let ids = if stream.exists() { call.args.map(ids::exact).collect::<Outcome<_>>()? } else { Vec::new() };
    call.reply.count(ids.into_iter().filter(|&id| stream.apply(StreamEdit::Remove(id))).count());
    Ok(())
}

pub fn xsetid(call: &mut DataCall) -> Outcome {
    let too_small =
        |what, bound| Err(Error::new(format_args!("The {what} specified in XSETID is smaller than {bound}")));
    let (key, last_id) = (call.args.word(), ids::exact(call.args.word())?);
    let (mut entries_added, mut max_deleted) = (None, StreamId::ZERO);
    while let Some(option) = call.args.next() {
        match (&keyword(option)[..], call.args.next()) {
            (b"entriesadded", Some(count)) => {
                let count = u64::try_from(integer(count)?);
                entries_added = Some(count.map_err(|_| Error::new("entries_added must be positive"))?);
            }
            (b"maxdeletedid", Some(id)) => max_deleted = ids::exact(id)?,
            _ => return Err(Error::SYNTAX),
        }
        if last_id < max_deleted {
            return too_small("ID", "the provided max_deleted_entry_id");
        }
    }
    let mut stream = edit_quietly(call.keys, key, "xsetid")?;
    if !stream.exists() {
        return Err(Error::NO_SUCH_KEY);
    } else if last_id < stream.max_deleted {
        return too_small("ID", "current max_deleted_entry_id");
    } else if stream.entries.after(last_id).next().is_some() {
        return too_small("ID", "the target stream top item");
    } else if entries_added.is_some_and(|added| added < stream.entries.len() as u64) {
        return too_small("entries_added", "the target stream length");
    }
    let entries_added = entries_added.unwrap_or(stream.entries_added);
    let max_deleted = if max_deleted == StreamId::ZERO { stream.max_deleted } else { max_deleted };
    stream.apply(StreamEdit::SetCounters { last_id, entries_added, max_deleted });
    call.reply.ok();
    Ok(())
}
