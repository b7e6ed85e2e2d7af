//! Streams: nodes of entries, the counters, then the groups.
//!
//! A node is an id and a listpack. That starts with the counts of live and deleted entries, some field names
//! and a zero. Each entry is then its flags, its id less the node's, its fields, and how many items those were.

use std::collections::BTreeMap;

use super::item::Items;
use super::primitives::StringWriter;
use super::{Audience, Error, Reader, Result, ensure, listpack, tags, write_length, write_string};
use crate::store::types::stream::{
    Group, MAX_NAME_LEN, Producers, Retention, Run, Stream, StreamEdit, StreamEntry, StreamId,
};
use crate::store::{Collection, Entry, Thresholds};

const DELETED: i64 = 1;
/// The entry has the node's field names, and lists only values.
const SAME_NAMES: i64 = 2;
/// Stands for an unknown count of entries read, or a consumer that was never active.
const NONE: i64 = -1;
/// How much a node may grow when its names are repeated for each entry. Redis's defaults stay under 100.
const MAX_EXPANSION: usize = 128;
/// Keeps the nodes that we write within `MAX_EXPANSION`, whatever the thresholds.
const NODE_ENTRIES: usize = 100;
pub(super) const EXPANDS_TOO_MUCH: &str = "a stream node that expands more than 128 times";
/// Takes the released entries, for a server that has no such thing.
pub const NOBODY: &[u8] = b"";

/// A stream of which the snapshot holds only the entries up to an id, and no producers or released entries.
pub struct Withheld {
    pub db: usize,
    pub entry: Entry,
    pub sent_up_to: StreamId,
}

fn raw(id: StreamId) -> [u8; 16] {
    u128::from(id).to_be_bytes()
}

fn write_id(out: &mut Vec<u8>, id: StreamId) {
    write_length(out, id.ms);
    write_length(out, id.seq);
}

fn is_portable(entry: &StreamEntry) -> bool {
    !entry.words().any(listpack::has_two_forms)
}

pub fn depends_on_audience(entry: &Entry) -> bool {
    !entry.novelties().is_empty() || entry.collection().is_ok_and(has_unportable_words)
}

fn has_unportable_words(stream: &Stream) -> bool {
    !stream.entries.starting_at(StreamId::ZERO).all(|entry| is_portable(&entry))
}

/// If the stream depends on its audience: its groups, and the entries ahead of the first that does. Adding the
/// rest, setting the counters and `Stream::novel_edits` make it whole.
pub fn portable_head(stream: &Stream) -> Option<Stream> {
    if !has_unportable_words(stream) {
        return stream.is_novel().then(|| stream.without_novelties());
    }
    let mut head = Stream::default();
    let (thresholds, mut buffer) = (
        &Thresholds { stream_node_entries: NODE_ENTRIES, stream_node_bytes: 4096, ..Thresholds::default() },
        Vec::new(),
    );
    for entry in stream.entries.starting_at(StreamId::ZERO).take_while(is_portable) {
        head.apply(
            &StreamEdit::Add { id: entry.id, fields: Run::pack(entry.words(), &mut buffer) },
            thresholds,
        );
    }
    (head.groups, head.entries_added) = (stream.without_novelties().groups, stream.entries_added);
    Some(head)
}

pub fn write(
    out: &mut Vec<u8>,
    stream: &Stream,
    tag: u8,
    audience: Audience,
    strings: &mut StringWriter,
    step: &mut impl FnMut(&mut Vec<u8>),
) {
    write_length(out, stream.entries.chunks().map(|chunk| chunk.len().div_ceil(NODE_ENTRIES) as u64).sum());
    for chunk in stream.entries.chunks() {
        chunk.chunks(NODE_ENTRIES).for_each(|entries| write_node(out, entries, audience, strings));
        step(out);
    }
    write_length(out, stream.len() as u64);
    [stream.last_id, stream.first_id(), stream.max_deleted].into_iter().for_each(|id| write_id(out, id));
    write_length(out, stream.entries_added);
    write_length(out, stream.groups.len() as u64);
    for (name, group) in &stream.groups {
        write_string(out, name);
        write_group(out, group, tag);
        step(out);
    }
    if tag >= tags::STREAM_4 {
        write_producers(out, stream.producers.as_deref(), step);
    }
}

fn write_producers(out: &mut Vec<u8>, producers: Option<&Producers>, step: &mut impl FnMut(&mut Vec<u8>)) {
    let Retention { seconds, messages } = producers.map_or(Retention::USUAL, |all| all.retention);
    let count = producers.map_or(0, |all| all.all().len());
    [seconds.into(), messages.into(), count as u64].into_iter().for_each(|number| write_length(out, number));
    for (name, producer) in producers.into_iter().flat_map(Producers::all) {
        write_string(out, name);
        write_length(out, producer.by_age.len() as u64);
        for (id, message) in &producer.by_age {
            write_string(out, message);
            write_id(out, *id);
        }
        step(out);
    }
    producers
        .map_or([0, 0], |all| [all.added, all.duplicates])
        .into_iter()
        .for_each(|count| write_length(out, count));
}

fn write_node(out: &mut Vec<u8>, entries: &[StreamEntry], audience: Audience, strings: &mut StringWriter) {
    let (mut node, base) = (listpack::Writer::new(audience), entries[0].id);
    let names: Vec<_> = entries[0].words().step_by(2).collect();
    [entries.len(), 0, names.len()].into_iter().for_each(|count| node.integer(count as i64));
    names.iter().for_each(|name| node.text(name));
    node.integer(0);
    for entry in entries {
        let has_same_names = entry.words().step_by(2).eq(names.iter().copied());
        node.integer(if has_same_names { SAME_NAMES } else { 0 });
        node.integer(entry.id.ms.wrapping_sub(base.ms) as i64);
        node.integer(entry.id.seq.wrapping_sub(base.seq) as i64);
        let pairs = entry.words().count() as i64 / 2;
        if has_same_names {
            entry.words().skip(1).step_by(2).for_each(|value| node.text(value));
            node.integer(3 + pairs);
        } else {
            node.integer(pairs);
            entry.words().for_each(|word| node.text(word));
            node.integer(4 + 2 * pairs);
        }
    }
    write_string(out, &raw(base));
    strings.write(out, &node.finish());
}

fn write_group(out: &mut Vec<u8>, group: &Group, tag: u8) {
    write_id(out, group.last_delivered);
    write_length(out, group.entries_read.unwrap_or(NONE as u64));
    write_length(out, group.pending.len() as u64);
    for (&id, pending) in &group.pending {
        out.extend(raw(id));
        out.extend(pending.delivered_at.to_le_bytes());
        write_length(out, pending.deliveries);
    }
    let mut consumers = group.consumers.clone();
    if tag < tags::STREAM_5 && !group.released().is_empty() {
        consumers.entry(NOBODY.into()).or_default().pending.extend(group.released().values().copied());
    }
    write_length(out, consumers.len() as u64);
    for (name, consumer) in &consumers {
        write_string(out, name);
        out.extend(consumer.seen_at.to_le_bytes());
        if tag >= tags::STREAM_3 {
            out.extend(consumer.active_at.unwrap_or(NONE).to_le_bytes());
        }
        write_length(out, consumer.pending.len() as u64);
        out.extend(consumer.pending.iter().flat_map(|&id| raw(id)));
    }
    if tag >= tags::STREAM_5 {
        write_length(out, group.released().len() as u64);
        out.extend(group.released().values().flat_map(|&id| raw(id)));
    }
}

pub fn read(input: &mut Reader, tag: u8, thresholds: &Thresholds) -> Result<Stream> {
    let mut loader = Loader { stream: Stream::default(), tag, thresholds, has_long_name: false };
    (0..input.length()?).try_for_each(|_| loader.node(input))?;
    loader.counters(input)?;
    (0..input.length()?).try_for_each(|_| loader.group(input))?;
    if tag >= tags::STREAM_4 {
        loader.producers(input)?;
    }
    if loader.has_long_name {
        return Err(Error::Unsupported("a group or consumer name longer than 1024 bytes"));
    }
    Ok(loader.stream)
}

fn read_id(input: &mut Reader) -> Result<StreamId> {
    Ok(StreamId { ms: input.length()?, seq: input.length()? })
}

fn read_raw_id(input: &mut Reader) -> Result<StreamId> {
    input.array().map(|bytes| u128::from_be_bytes(bytes).into())
}

struct Loader<'t> {
    stream: Stream,
    tag: u8,
    thresholds: &'t Thresholds,
    has_long_name: bool,
}

impl Loader<'_> {
    fn apply(&mut self, edit: StreamEdit) -> Result<()> {
        if let StreamEdit::SetGroup { group: name, .. } | StreamEdit::SetConsumer { consumer: name, .. } =
            edit
            && name.len() > MAX_NAME_LEN
        {
            self.has_long_name = true;
        }
        ensure(self.stream.apply(&edit, self.thresholds))
    }

    fn node(&mut self, input: &mut Reader) -> Result<()> {
        let base = input.string()?[..].try_into().map_err(|_| Error::Malformed)?;
        let (base, bytes) = (StreamId::from(u128::from_be_bytes(base)), input.string()?);
        let items = &mut listpack::items(&bytes)?;
        let (live, deleted, pairs) = (count(items)?, count(items)?, count(items)?);
        let names = (0..pairs).map(|_| items.text()).collect::<Result<Vec<_>>>()?;
        ensure(items.integer()? == 0)?;

        let (before, mut words, mut buffer, mut expanded) = (self.stream.len(), Vec::new(), Vec::new(), 0);
        for _ in 0..live + deleted {
            let (flags, ms, seq) = (items.integer()?, items.integer()?, items.integer()?);
            let id = StreamId { ms: base.ms.wrapping_add_signed(ms), seq: base.seq.wrapping_add_signed(seq) };
            words.clear();
            let item_count = if flags & SAME_NAMES != 0 {
                names
                    .iter()
                    .try_for_each(|name| items.text().map(|value| words.extend([name.clone(), value])))?;
                3 + names.len()
            } else {
                (0..2 * count(items)?).try_for_each(|_| items.text().map(|word| words.push(word)))?;
                4 + words.len()
            };
            ensure(count(items)? == item_count)?;
            if flags & DELETED == 0 {
                let fields = Run::pack(&words, &mut buffer);
                self.apply(StreamEdit::Add { id, fields })?;
                expanded += buffer.len();
                if expanded > MAX_EXPANSION * bytes.len() {
                    return Err(Error::Unsupported(EXPANDS_TOO_MUCH));
                }
            }
        }
        ensure(!items.has_more() && self.stream.len() - before == live)
    }

    fn counters(&mut self, input: &mut Reader) -> Result<()> {
        let (len, last_id) = (input.length()?, read_id(input)?);
        let (mut max_deleted, mut entries_added) = (StreamId::ZERO, len);
        if self.tag >= tags::STREAM_2 {
            let _first_id = read_id(input)?;
            (max_deleted, entries_added) = (read_id(input)?, input.length()?);
        }
        ensure(len == self.stream.len() as u64)?;
        self.apply(StreamEdit::SetCounters { last_id, entries_added, max_deleted })
    }

    fn group(&mut self, input: &mut Reader) -> Result<()> {
        let (group, last_delivered) = (&input.string()?[..], read_id(input)?);
        let entries_read = match self.tag {
            tags::STREAM_1 => self.stream.rank(last_delivered),
            _ => Some(input.length()?).filter(|&count| count != NONE as u64),
        };
        ensure(!self.stream.groups.contains_key(group))?;
        self.apply(StreamEdit::SetGroup { group, last_delivered, entries_read })?;

        let mut unowned = Unowned::new();
        for _ in 0..input.length()? {
            ensure(unowned.insert(read_raw_id(input)?, (input.signed(8)?, input.length()?)).is_none())?;
        }
        for _ in 0..input.length()? {
            let (consumer, seen_at) = (&input.string()?[..], input.signed(8)?);
            let active_at = if self.tag >= tags::STREAM_3 { input.signed(8)? } else { seen_at };
            ensure(!self.stream.groups[group].consumers.contains_key(consumer))?;
            let active_at = Some(active_at).filter(|&time| time != NONE);
            self.apply(StreamEdit::SetConsumer { group, consumer, seen_at, active_at })?;
            self.assign(input, group, Some(consumer), &mut unowned)?;
        }
        if self.tag >= tags::STREAM_5 {
            self.assign(input, group, None, &mut unowned)?;
        }
        ensure(unowned.is_empty())
    }

    fn producers(&mut self, input: &mut Reader) -> Result<()> {
        let mut setting =
            || input.length()?.try_into().ok().filter(|&number| number > 0).ok_or(Error::Malformed);
        let retention = Retention { seconds: setting()?, messages: setting()? };
        self.apply(StreamEdit::SetRetention(retention))?;
        let count = input.length()?;
        for _ in 0..count {
            let producer = &input.string()?[..];
            for _ in 0..input.length()? {
                let (message, id) = (&input.string()?[..], read_id(input)?);
                self.apply(StreamEdit::Remember { producer, message, id })?;
            }
        }
        let (added, duplicates) = (input.length()?, input.length()?);
        self.apply(StreamEdit::SetProducerCounts { added, duplicates })?;
        self.stream
            .producers
            .take_if(|_| (retention, count, added, duplicates) == (Retention::USUAL, 0, 0, 0));
        Ok(())
    }

    /// Reads a list of ids, and makes them pending for the consumer, or for none.
    fn assign(
        &mut self,
        input: &mut Reader,
        group: &[u8],
        consumer: Option<&[u8]>,
        unowned: &mut Unowned,
    ) -> Result<()> {
        (0..input.length()?).try_for_each(|_| {
            let id = read_raw_id(input)?;
            let (delivered_at, deliveries) = unowned.remove(&id).ok_or(Error::Malformed)?;
            self.apply(match consumer {
                Some(consumer) => StreamEdit::SetPending { group, id, consumer, delivered_at, deliveries },
                None => StreamEdit::Release { group, id, deliveries },
            })
        })
    }
}

/// The time and count of deliveries of each pending entry whose consumer is still to come.
type Unowned = BTreeMap<StreamId, (i64, u64)>;

fn count(items: &mut Items) -> Result<usize> {
    items.integer()?.try_into().map_err(|_| Error::Malformed)
}
