//! Turns effects into commands that do the same on Redis 7.0 or later, and that never fail there. Field expiry needs a later one.
//!
//! No command leaves anything to the replica's clock or to chance.

use std::mem;

use super::ReplicaKind;
use crate::access::Renames;
use crate::base::time::UnixMs;
use crate::protocol::{Output, Protocol, Reply, format_double};
use crate::rdb::{self, Withheld};
use crate::store::types::hash::{Hash, HashEdit};
use crate::store::types::list::{End, List, ListEdit};
use crate::store::types::set::{Set, SetEdit};
use crate::store::types::stream::{Stream, StreamEdit, StreamId};
use crate::store::types::zset::{Zset, ZsetEdit};
use crate::store::{Collection, Effect, Entry, Kind, Stored, Thresholds, decode_edits};

/// A run of like edits becomes one command of at most this many arguments.
const MAX_GATHERED: usize = 1024;

/// A replica does not say whether it has these commands, and an unknown one would fail its whole transaction.
const TRY: &str = "redis.pcall(ARGV[1], KEYS[1], unpack(ARGV, 2))";
const RELEASE: &str = "local key, group, id, count = KEYS[1], unpack(ARGV) \
    if type(redis.pcall('XNACK', key, group, 'FAIL', 'IDS', 1, id, 'RETRYCOUNT', count, 'FORCE')) == 'table' then \
    redis.call('XCLAIM', key, group, '', 0, id, 'TIME', 0, 'RETRYCOUNT', count, 'FORCE', 'JUSTID') end";

/// Each argument is either bytes or, in braces, something to be formatted.
macro_rules! command {
    (@word {$value:expr}) => { $value.to_string().as_bytes() };
    (@word $bytes:expr) => { AsRef::<[u8]>::as_ref(&$bytes) };
    ($translator:expr, $($word:tt),*) => { $translator.command([$(command!(@word $word)),*]) };
}

#[derive(Default)]
pub(super) struct Translator {
    /// The replica is taken to have the same, as the servers of a group share their configuration.
    renames: Renames,
    kind: ReplicaKind,
    db: Option<usize>,
    body: Output,
    commands: usize,
    /// The command that is being gathered: its name, how many words it has, and those words.
    gathering: (&'static str, usize, Output),
}

/// Redis takes only positive ones, and any other has passed just as well.
fn millis(deadline: UnixMs) -> i64 {
    deadline.0.max(1)
}

fn field_millis(deadline: i64) -> i64 {
    deadline.clamp(1, (1 << 46) - 1)
}

fn entries_read(count: Option<u64>) -> i64 {
    count.and_then(|count| count.try_into().ok()).unwrap_or(-1)
}

fn count(items: usize) -> i64 {
    items.min(i64::MAX as usize / 2) as i64
}

impl Translator {
    pub fn new(renames: Renames, kind: ReplicaKind) -> Translator {
        Translator { renames, kind, ..Translator::default() }
    }

    pub fn renames(&self) -> &Renames {
        &self.renames
    }

    pub fn can_translate<'e>(&self, mut effects: impl Iterator<Item = Effect<'e>>) -> bool {
        let is_timed = |edit| matches!(edit, HashEdit::SetExpiring { .. } | HashEdit::SetDeadline { .. });
        self.kind != ReplicaKind::Old
            || !effects.any(|effect| matches!(effect, Effect::Edit { kind: Kind::Hash, edits, .. } if decode_edits::<Hash>(edits).flatten().any(is_timed)))
    }

    /// Appends one command, or one transaction, for the effects of a batch.
    pub fn translate<'e>(
        &mut self,
        effects: impl Iterator<Item = Effect<'e>>,
        thresholds: &Thresholds,
        out: &mut Output,
    ) {
        let mut effects = effects.filter(|effect| !matches!(effect, Effect::Notify { .. })).peekable();
        while let Some(effect) = effects.next() {
            match (effect, effects.peek().copied()) {
                // Redis copies in time that grows with the value.
                (Effect::Copy { db, key, to_db, to_key }, Some(next))
                    if db == to_db && next == (Effect::Delete { db, key }) =>
                {
                    command!(self.select(db), "RENAME", key, to_key);
                    effects.next();
                }
                // No other command can make an entry pending that has been deleted.
                (Effect::Delete { db, key }, Some(next @ Effect::Edit { kind: Kind::Stream, edits, .. }))
                    if next.target() == Some((db, key)) =>
                {
                    let mut stream = Stream::default();
                    decode_edits::<Stream>(edits)
                        .flatten()
                        .for_each(|edit| _ = stream.apply(&edit, thresholds));
                    let head = rdb::portable_head(&stream);
                    let sent_up_to = head.as_ref().map(|head| head.last_id);
                    let sent = head.unwrap_or_else(|| stream.clone()).into_value();
                    let payload = rdb::dump(&Entry::of_collection(key, sent, None));
                    command!(self.select(db), "RESTORE", key, "0", payload, "REPLACE");
                    sent_up_to.inspect(|&id| self.rest_of_stream(key, &stream, id));
                    effects.next();
                }
                // Libraries that are replaced together may trade functions.
                (Effect::Library { name, code: code @ [_, ..] }, _) => {
                    let mut libraries = vec![(name, code)];
                    while let Some(Effect::Library { name, code }) =
                        effects.next_if(|next| matches!(next, Effect::Library { code: [_, ..], .. }))
                    {
                        libraries.retain(|(earlier, _)| *earlier != name);
                        libraries.push((name, code));
                    }
                    let payload = rdb::dump_libraries(libraries.iter().map(|(_, code)| code));
                    command!(self, "FUNCTION", "RESTORE", payload, "REPLACE");
                }
                _ => self.effect(effect),
            }
        }
        if self.commands == 0 {
            // It has yet to show that it is alive at this offset.
            command!(self, "PING");
        }
        self.finish(out);
    }

    /// Appends one transaction that adds what a snapshot has left out.
    pub fn complete(mut self, withheld: impl Iterator<Item = Withheld>, out: &mut Output) {
        for Withheld { db, entry, sent_up_to } in withheld {
            let stream = entry.collection().expect("only streams are sent in part");
            self.select(db).rest_of_stream(entry.key(), stream, sent_up_to);
        }
        self.finish(out);
    }

    /// The replica does not say which encoding it reads, so it is left to encode these entries itself.
    fn rest_of_stream(&mut self, key: &[u8], stream: &Stream, sent_up_to: StreamId) {
        for entry in stream.entries.after(sent_up_to) {
            let id = entry.id.to_string();
            self.command([b"XADD", key, id.as_bytes()].into_iter().chain(entry.words()).collect::<Vec<_>>());
        }
        let Stream { last_id, entries_added, max_deleted, .. } = *stream;
        self.stream(key, StreamEdit::SetCounters { last_id, entries_added, max_deleted });
        stream.novel_edits(&mut |edit| self.stream(key, edit));
    }

    fn finish(&mut self, out: &mut Output) {
        let is_transaction = mem::take(&mut self.commands) > 1;
        let mut out = Reply::new(out, Protocol::Resp2);
        is_transaction.then(|| out.bulks([self.renames.spell(b"MULTI")]));
        out.append(&mut self.body);
        is_transaction.then(|| out.bulks([self.renames.spell(b"EXEC")]));
    }

    fn command<'w>(&mut self, words: impl IntoIterator<Item = &'w [u8], IntoIter: ExactSizeIterator>) {
        self.end_gathering();
        self.commands += 1;
        let (mut body, mut words) = (Reply::new(&mut self.body, Protocol::Resp2), words.into_iter());
        body.array(words.len());
        body.bulk(self.renames.spell(words.next().expect("a command has a name")));
        words.for_each(|word| body.bulk(word));
    }

    fn gather(&mut self, name: &'static str, key: &[u8], args: &[&[u8]]) {
        if self.gathering.0 != name || self.gathering.1 >= MAX_GATHERED {
            self.end_gathering();
        }
        let (gathered, words, output) = &mut self.gathering;
        let head = [self.renames.spell(name.as_bytes()), key];
        for word in head.iter().filter(|_| gathered.is_empty()).chain(args) {
            Reply::new(output, Protocol::Resp2).bulk(word);
            *words += 1;
        }
        *gathered = name;
    }

    fn end_gathering(&mut self) {
        let (name, words, output) = &mut self.gathering;
        if !mem::take(name).is_empty() {
            let mut body = Reply::new(&mut self.body, Protocol::Resp2);
            body.array(mem::take(words));
            body.append(output);
            self.commands += 1;
        }
    }

    fn select(&mut self, db: usize) -> &mut Self {
        if self.db.replace(db) != Some(db) {
            command!(self, "SELECT", { db });
        }
        self
    }

    fn effect(&mut self, effect: Effect) {
        if let Effect::Copy { db, .. } | Effect::Flush { db } = effect {
            self.select(db);
        } else if let Some((db, _)) = effect.target() {
            self.select(db);
        }
        match effect {
            Effect::Put { key, value, deadline: None, .. } => command!(self, "SET", key, value),
            Effect::Put { key, value, deadline: Some(deadline), .. } => {
                command!(self, "SET", key, value, "PXAT", { millis(deadline) })
            }
            Effect::Delete { key, .. } => command!(self, "UNLINK", key),
            Effect::SetDeadline { key, deadline: None, .. } => command!(self, "PERSIST", key),
            Effect::SetDeadline { key, deadline: Some(deadline), .. } => {
                command!(self, "PEXPIREAT", key, { millis(deadline) })
            }
            // An empty SETRANGE neither creates a string nor lengthens one.
            Effect::Splice { key, at: 0, bytes: [], .. } => command!(self, "APPEND", key, ""),
            Effect::Splice { key, at, bytes: [], .. } => {
                command!(self, "BITFIELD", key, "INCRBY", "u8", { (at - 1) * 8 }, "0")
            }
            Effect::Splice { key, at, bytes, .. } => command!(self, "SETRANGE", key, { at }, bytes),
            Effect::Copy { key, to_db, to_key, .. } => {
                command!(self, "COPY", key, to_key, "DB", { to_db }, "REPLACE")
            }
            Effect::Flush { .. } => command!(self, "FLUSHDB", "ASYNC"),
            Effect::Swap { db, other } => command!(self, "SWAPDB", { db }, { other }),
            Effect::Publish { channel, message, sharded: false } => {
                command!(self, "PUBLISH", channel, message)
            }
            Effect::Publish { channel, message, sharded: true } => {
                command!(self, "SPUBLISH", channel, message)
            }
            Effect::Library { name, .. } => command!(self, "FUNCTION", "DELETE", name),
            Effect::FlushLibraries => command!(self, "FUNCTION", "FLUSH"),
            // Redis makes its own events.
            Effect::Notify { .. } | Effect::Bookmark(_) | Effect::Holdings(_) => {}
            Effect::Edit { key, kind, edits, .. } => {
                match kind {
                    Kind::Hash => decode_edits::<Hash>(edits).flatten().for_each(|edit| self.hash(key, edit)),
                    Kind::Set => decode_edits::<Set>(edits).flatten().for_each(|edit| self.set(key, edit)),
                    Kind::Zset => decode_edits::<Zset>(edits).flatten().for_each(|edit| self.zset(key, edit)),
                    Kind::List => decode_edits::<List>(edits).flatten().for_each(|edit| self.list(key, edit)),
                    Kind::Stream => {
                        decode_edits::<Stream>(edits).flatten().for_each(|edit| self.stream(key, edit))
                    }
                }
                self.end_gathering();
            }
        }
    }

    fn hash(&mut self, key: &[u8], edit: HashEdit) {
        match edit {
            HashEdit::Set { field, value } => self.gather("HSET", key, &[field, value]),
            HashEdit::Remove(field) => self.gather("HDEL", key, &[field]),
            HashEdit::SetExpiring { field, value, deadline } => {
                command!(self, "HSETEX", key, "PXAT", { field_millis(deadline) }, "FIELDS", "1", field, value)
            }
            HashEdit::SetDeadline { field, deadline: Some(deadline) } => {
                command!(self, "HPEXPIREAT", key, { field_millis(deadline) }, "FIELDS", "1", field)
            }
            HashEdit::SetDeadline { field, deadline: None } => {
                command!(self, "HPERSIST", key, "FIELDS", "1", field)
            }
        }
    }

    fn set(&mut self, key: &[u8], edit: SetEdit) {
        match edit {
            SetEdit::Add(member) => self.gather("SADD", key, &[member]),
            SetEdit::Remove(member) => self.gather("SREM", key, &[member]),
        }
    }

    fn zset(&mut self, key: &[u8], edit: ZsetEdit) {
        match edit {
            // Adding zero takes the sign off a negative zero, as storing it here does.
            ZsetEdit::Set { member, score } => {
                self.gather("ZADD", key, &[format_double(score + 0.0).as_bytes(), member])
            }
            ZsetEdit::Remove(member) => self.gather("ZREM", key, &[member]),
            ZsetEdit::RemoveRanks { start, end } if start < end => {
                command!(self, "ZREMRANGEBYRANK", key, { count(start) }, { count(end - 1) })
            }
            ZsetEdit::RemoveRanks { .. } => {}
        }
    }

    fn list(&mut self, key: &[u8], edit: ListEdit) {
        match edit {
            ListEdit::Push(End::Front, item) => self.gather("LPUSH", key, &[item]),
            ListEdit::Push(End::Back, item) => self.gather("RPUSH", key, &[item]),
            ListEdit::Trim(_, 0) | ListEdit::Remove { most: 0, .. } => {}
            ListEdit::Trim(End::Front, items) => command!(self, "LTRIM", key, { count(items) }, "-1"),
            ListEdit::Trim(End::Back, items) => command!(self, "LTRIM", key, "0", { -1 - count(items) }),
            ListEdit::Set { index, item } => command!(self, "LSET", key, { index }, item),
            ListEdit::Remove { from: End::Front, most, item } => {
                command!(self, "LREM", key, { count(most) }, item)
            }
            ListEdit::Remove { from: End::Back, most, item } => {
                command!(self, "LREM", key, { -count(most) }, item)
            }
            ListEdit::InsertBeside { pivot, side, item } => {
                command!(
                    self,
                    "LINSERT",
                    key,
                    (if side == End::Front { "BEFORE" } else { "AFTER" }),
                    pivot,
                    item
                )
            }
        }
    }

    #[rustfmt::skip]
    fn stream(&mut self, key: &[u8], edit: StreamEdit) {
        match edit {
            StreamEdit::Add { id, fields } => {
                let id = id.to_string();
                self.command([b"XADD", key, id.as_bytes()].into_iter().chain(fields).collect::<Vec<_>>())
            }
            StreamEdit::Remove(id) | StreamEdit::Discard(id) => self.gather("XDEL", key, &[id.to_string().as_bytes()]),
            StreamEdit::KeepNewest(entries) => command!(self, "XTRIM", key, "MAXLEN", {count(entries)}),
            StreamEdit::SetCounters { last_id, entries_added, max_deleted } => {
                command!(self, "XSETID", key, {last_id}, "ENTRIESADDED", {entries_added}, "MAXDELETEDID", {max_deleted})
            }
            StreamEdit::AddGroup { group, last_delivered, entries_read: read } => {
                command!(self, "XGROUP", "CREATE", key, group, {last_delivered}, "MKSTREAM", "ENTRIESREAD", {entries_read(read)})
            }
            StreamEdit::SetGroup { group, last_delivered, entries_read: read } => {
                command!(self, "XGROUP", "SETID", key, group, {last_delivered}, "ENTRIESREAD", {entries_read(read)})
            }
            StreamEdit::RemoveGroup(group) => command!(self, "XGROUP", "DESTROY", key, group),
            StreamEdit::SetConsumer { group, consumer, .. } => command!(self, "XGROUP", "CREATECONSUMER", key, group, consumer),
            StreamEdit::RemoveConsumer { group, consumer } => command!(self, "XGROUP", "DELCONSUMER", key, group, consumer),
            StreamEdit::SetPending { group, id, consumer, delivered_at, deliveries } => {
                command!(self, "XCLAIM", key, group, consumer, "0", {id}, "TIME", {delivered_at}, "RETRYCOUNT", {deliveries as i64}, "FORCE", "JUSTID")
            }
            StreamEdit::RemovePending { group, id } => command!(self, "XACK", key, group, {id}),
            StreamEdit::Release { group, id, deliveries } if self.kind == ReplicaKind::Redis8 => {
                command!(self, "EVAL", RELEASE, "1", key, group, {id}, {deliveries as i64})
            }
            StreamEdit::Release { group, id, deliveries } => {
                self.stream(key, StreamEdit::SetPending { group, id, consumer: rdb::NOBODY, delivered_at: 0, deliveries })
            }
            StreamEdit::SetRetention(retention) if self.kind == ReplicaKind::Redis8 => {
                command!(self, "EVAL", TRY, "1", key, "XCFGSET", "IDMP-DURATION", {retention.seconds}, "IDMP-MAXSIZE", {retention.messages})
            }
            StreamEdit::Remember { producer, message, id } if self.kind == ReplicaKind::Redis8 => {
                command!(self, "EVAL", TRY, "1", key, "XIDMPRECORD", producer, message, {id})
            }
            // Redis forgets by its own clock, and has no way to set the counts.
            StreamEdit::SetRetention(_) | StreamEdit::Remember { .. } | StreamEdit::Forget { .. } | StreamEdit::SetProducerCounts { .. } => {}
        }
    }
}
