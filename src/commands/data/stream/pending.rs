//! Commands on the entries that a group has delivered and not had acknowledged.

use super::{
    edit_quietly, elapsed, ids, new_name, no_key_or_group, once_more, reply_entries, reply_id, reply_len,
    see_consumer,
};
use crate::commands::call::{count, integer, keyword};
use crate::commands::repeats::limit_repeats;
use crate::commands::{DataCall, Error, Outcome};
use crate::protocol::{Reply, parse_integer};
use crate::store::types::stream::{Group, Pending, Stream, StreamEdit, StreamId};
use crate::store::{Audience, Editor, EventClass, Keyspace};

/// `XAUTOCLAIM` looks at this many pending entries for each that it may claim.
const ATTEMPTS_PER_CLAIM: usize = 10;

fn find_group<'k>(keys: &'k Keyspace, key: &[u8], group: &[u8]) -> Outcome<&'k Group> {
    let found = keys.get::<Stream>(key)?.and_then(|stream| stream.groups.get(group));
    found.ok_or_else(|| no_key_or_group(key, group, ""))
}

pub fn xack(call: &mut DataCall) -> Outcome {
    let (mut stream, group) = (edit_quietly(call.keys, call.args.word(), "")?, call.args.word());
    let has_group = stream.groups.contains_key(group);
    let ids = if has_group { call.args.map(ids::exact).collect::<Outcome<_>>()? } else { Vec::new() };
    call.reply
        .count(ids.into_iter().filter(|&id| stream.apply(StreamEdit::RemovePending { group, id })).count());
    Ok(())
}

pub fn xnack(call: &mut DataCall) -> Outcome {
    let (key, group, args) = (call.args.word(), call.args.word(), &mut call.args);
    find_group(call.keys, key, group)?;
    let recount: fn(u64) -> u64 = match &keyword(args.word())[..] {
        b"silent" => |deliveries| deliveries.saturating_sub(1),
        b"fail" => |deliveries| deliveries,
        b"fatal" => |_| i64::MAX as u64,
        _ => return Err(Error::new("mode must be SILENT, FAIL, or FATAL")),
    };
    let (mut words, mut is_forced, mut stated) = (None, false, None);
    while let Some(option) = args.next() {
        match (&keyword(option)[..], args.len()) {
            (b"ids", 1..) => {
                let count = count(args.word(), 1, "numids must be a positive integer")?;
                if count > args.len() {
                    return Err(Error::new("number of IDs doesn't match numids"));
                }
                (words, *args) = (Some(args.window(0, count)), args.after(count));
            }
            (b"force", _) => is_forced = true,
            (b"retrycount", 1..) => {
                let count = u64::try_from(integer(args.word())?);
                stated = Some(count.map_err(|_| Error::new("Invalid RETRYCOUNT value, must be >= 0"))?);
            }
            _ => return Err(Error::quoting("Unrecognized XNACK option '", option, "'")),
        }
    }
    let words = words.ok_or_else(|| Error::new("syntax error, expected IDS keyword"))?;
    let ids: Vec<_> = words.map(ids::exact).collect::<Outcome<_>>()?;
    let mut stream = edit_quietly(call.keys, key, "")?;
    stream.wakes_blocked = true;
    let release = |&id: &StreamId| {
        let before = stream.groups[group].pending.get(&id).map(|pending| pending.deliveries);
        let before = before.or_else(|| stream.entries.get(id).filter(|_| is_forced).map(|_| 0));
        before.is_some_and(|before| {
            stream.apply(StreamEdit::Release { group, id, deliveries: stated.unwrap_or(recount(before)) })
        })
    };
    call.reply.count(ids.into_iter().filter(release).count());
    Ok(())
}

/// One that has been released has, however long is asked for.
fn has_idled(pending: &Pending, min_idle: i64, now: i64) -> bool {
    pending.consumer.is_none() || elapsed(pending.delivered_at, now) >= min_idle
}

pub fn xpending(call: &mut DataCall) -> Outcome {
    let (key, group, args, now) = (call.args.word(), call.args.word(), &mut call.args, call.keys.now.0);
    match args.len() {
        0 => return find_group(call.keys, key, group).map(|group| summarize(&mut call.reply, group)),
        3..=6 => {}
        _ => return Err(Error::SYNTAX),
    }
    let mut min_idle = 0;
    if args.at(0).eq_ignore_ascii_case(b"idle") {
        (min_idle, *args) = (integer(args.at(1))?, args.after(2));
        if args.len() < 3 {
            return Err(Error::SYNTAX);
        }
    }
    let count = integer(args.at(2))?.max(0) as usize;
    let (start, end) = (ids::range_start(args.at(0))?, ids::range_end(args.at(1))?);
    let group = find_group(call.keys, key, group)?;
    let candidates: Box<dyn Iterator<Item = _>> = match args.nth(3) {
        None => Box::new(group.pending.range(start..)),
        Some(consumer) => {
            let own =
                group.consumers.get(consumer).into_iter().flat_map(|known| known.pending.range(start..));
            Box::new(own.map(|id| (id, &group.pending[id])))
        }
    };
    let in_range = candidates.take_while(|(id, _)| **id <= end);
    let listed: Vec<_> =
        in_range.filter(|(_, pending)| has_idled(pending, min_idle, now)).take(count).collect();
    call.reply.array(listed.len());
    for (&id, pending) in listed {
        call.reply.array(4);
        reply_id(&mut call.reply, id);
        call.reply.bulk(pending.consumer.as_deref().unwrap_or_default());
        call.reply.integer(pending.consumer.as_ref().map_or(-1, |_| elapsed(pending.delivered_at, now)));
        call.reply.integer(pending.deliveries as i64);
    }
    Ok(())
}

fn summarize(reply: &mut Reply, group: &Group) {
    reply.array(4);
    reply.count(group.pending.len());
    for end in [group.pending.get_min(), group.pending.get_max()] {
        reply.optional_bulk(end.map(|(id, _)| id.to_string()));
    }
    let owners: Vec<_> =
        group.consumers.iter().filter(|(_, consumer)| !consumer.pending.is_empty()).collect();
    if group.pending.is_empty() {
        reply.null_array()
    } else {
        reply.array(owners.len())
    }
    for (name, consumer) in owners {
        reply.bulks([&name[..], consumer.pending.len().to_string().as_bytes()]);
    }
}

/// The terms on which a consumer takes over entries, and what has come of it.
#[derive(Default)]
struct Claim<'a> {
    group: &'a [u8],
    consumer: &'a [u8],
    now: i64,
    min_idle: i64,
    delivered_at: i64,
    deliveries: Option<u64>,
    /// Also takes entries that are not pending.
    is_forced: bool,
    is_just_ids: bool,
    claimed: Vec<StreamId>,
    /// Those that were pending, but are no longer in the stream.
    dropped: Vec<StreamId>,
}

impl<'a> Claim<'a> {
    fn parse(call: &mut DataCall<'a, '_>) -> Outcome<Claim<'a>> {
        let (group, consumer, now) = (call.args.word(), new_name(call.args.word())?, call.keys.now.0);
        let min_idle = parse_integer(call.args.word()).ok_or_else(|| {
            Error::new(format_args!(
                "Invalid min-idle-time argument for {}",
                call.command.name.to_uppercase()
            ))
        })?;
        Ok(Claim { group, consumer, now, min_idle, delivered_at: now, ..Claim::default() })
    }

    /// Stops once `count` entries have been claimed or dropped. Returns how many of `ids` it looked at.
    fn take(&mut self, stream: &mut Editor<Stream>, ids: &[StreamId], count: usize) -> usize {
        let (group, consumer, delivered_at) = (self.group, self.consumer, self.delivered_at);
        see_consumer(stream, group, consumer, self.now, false);
        let mut examined = 0;
        while examined < ids.len() && self.claimed.len() + self.dropped.len() < count {
            let id = ids[examined];
            examined += 1;
            let before = match stream.groups[group].pending.get(&id) {
                _ if stream.entries.get(id).is_none() => {
                    self.dropped.extend(stream.apply(StreamEdit::RemovePending { group, id }).then_some(id));
                    continue;
                }
                Some(pending) if has_idled(pending, self.min_idle, self.now) => pending.deliveries,
                None if self.is_forced => 1,
                _ => continue,
            };
            let deliveries =
                self.deliveries.unwrap_or(if self.is_just_ids { before } else { once_more(before) });
            stream.apply(StreamEdit::SetPending { group, id, consumer, delivered_at, deliveries });
            self.claimed.push(id);
        }
        see_consumer(stream, group, consumer, self.now, !self.claimed.is_empty());
        examined
    }

    fn reply_claimed(&self, reply: &mut Reply, stream: &Stream) {
        if self.is_just_ids {
            reply.bulks(self.claimed.iter().map(StreamId::to_string));
        } else {
            reply_entries(reply, self.claimed.iter().filter_map(|&id| stream.entries.get(id)));
        }
    }
}

pub fn xclaim(call: &mut DataCall) -> Outcome {
    let key = call.args.word();
    let &Group { mut last_delivered, entries_read, .. } = find_group(call.keys, key, call.args.at(0))?;
    let (mut claim, mut last_id) = (Claim::parse(call)?, StreamId::ZERO);
    let ids: Vec<_> = call.args.map_while(|word| ids::exact(word).ok()).collect();
    let mut options = call.args.after(ids.len());
    let number = |word, name| {
        parse_integer(word)
            .ok_or_else(|| Error::new(format_args!("Invalid {name} option argument for XCLAIM")))
    };
    while let Some(option) = options.next() {
        match (&keyword(option)[..], options.len()) {
            (b"force", _) => claim.is_forced = true,
            (b"justid", _) => claim.is_just_ids = true,
            (b"idle", 1..) => claim.delivered_at = claim.now.saturating_sub(number(options.word(), "IDLE")?),
            (b"time", 1..) => claim.delivered_at = number(options.word(), "TIME")?,
            (b"retrycount", 1..) => claim.deliveries = number(options.word(), "RETRYCOUNT")?.try_into().ok(),
            (b"lastid", 1..) => last_id = ids::exact(options.word())?,
            _ => return Err(Error::quoting("Unrecognized XCLAIM option '", option, "'")),
        }
    }
    // The client's clock may differ from ours, so an impossible time is no error.
    if !(0..claim.now).contains(&claim.delivered_at) {
        claim.delivered_at = claim.now;
    }
    let mut stream = edit_quietly(call.keys, key, "")?;
    if !claim.is_just_ids {
        limit_repeats(ids.iter().map(|&id| ((id.ms, id.seq), id)), |id| reply_len(stream.entries.get(id)))?;
    }
    let moves_group = last_id > last_delivered;
    if moves_group {
        last_delivered = last_id;
        stream.apply(StreamEdit::SetGroup { group: claim.group, last_delivered, entries_read });
    }
    claim.take(&mut stream, &ids, usize::MAX);
    claim.reply_claimed(&mut call.reply, &stream);
    drop(stream);
    if moves_group && claim.claimed.is_empty() && claim.dropped.is_empty() {
        call.keys.notify_only(Audience::Replicas, EventClass::STREAM, "xgroup-setid", key);
    }
    Ok(())
}

pub fn xautoclaim(call: &mut DataCall) -> Outcome {
    const BAD_COUNT: &str = "COUNT must be > 0";
    let (key, mut claim) = (call.args.word(), Claim::parse(call)?);
    let (start, mut most) = (ids::range_start(call.args.word())?, 100);
    while let Some(option) = call.args.next() {
        match (&keyword(option)[..], call.args.len()) {
            (b"count", 1..) => most = count(call.args.word(), 1, BAD_COUNT)?,
            (b"justid", _) => claim.is_just_ids = true,
            _ => return Err(Error::SYNTAX),
        }
        if most > i64::MAX as usize / 16 {
            return Err(Error::new(BAD_COUNT));
        }
    }
    let (pending, attempts) = (&find_group(call.keys, key, claim.group)?.pending, most * ATTEMPTS_PER_CLAIM);
    // One more than it may look at, as the place to go on from.
    let ids: Vec<_> = pending.range(start..).take(attempts + 1).map(|(&id, _)| id).collect();
    let mut stream = edit_quietly(call.keys, key, "")?;
    let examined = claim.take(&mut stream, &ids[..ids.len().min(attempts)], most);
    call.reply.array(3);
    reply_id(&mut call.reply, ids.get(examined).copied().unwrap_or(StreamId::ZERO));
    claim.reply_claimed(&mut call.reply, &stream);
    call.reply.bulks(claim.dropped.iter().map(StreamId::to_string));
    Ok(())
}
