//! Turns a stream back into edits, a few at a time: entries, counters, each group in turn, released entries, then producers.

use std::ops::Bound::{self, Excluded, Included, Unbounded};

use super::{Group, Name, Pending, Run, Stream, StreamEdit, StreamId};

const STEP: usize = 100;

pub enum Cursor {
    EntriesAfter(StreamId),
    ConsumersOf(Name, Bound<Name>),
    PendingOf(Name, Bound<StreamId>),
    /// The first group within the bound, from this place in its line.
    ReleasedOf(Bound<Name>, u64),
    MessagesOf(Bound<Name>, Bound<(StreamId, Name)>),
}

impl Default for Cursor {
    fn default() -> Cursor {
        Cursor::EntriesAfter(StreamId::ZERO)
    }
}

pub(super) fn step(stream: &Stream, cursor: Cursor, emit: &mut impl FnMut(StreamEdit)) -> Option<Cursor> {
    let finished_group = match cursor {
        Cursor::EntriesAfter(previous) => {
            let (mut buffer, mut last) = (Vec::new(), None);
            for entry in stream.entries.after(previous).take(STEP) {
                emit(StreamEdit::Add { id: entry.id, fields: Run::pack(entry.words(), &mut buffer) });
                last = Some(Cursor::EntriesAfter(entry.id));
            }
            if last.is_some() {
                return last;
            }
            let &Stream { last_id, entries_added, max_deleted, .. } = stream;
            emit(StreamEdit::SetCounters { last_id, entries_added, max_deleted });
            Unbounded
        }
        Cursor::ConsumersOf(ref group, from) => {
            let mut next = Cursor::PendingOf(group.clone(), Unbounded);
            for (name, consumer) in
                stream.groups[group].consumers.range::<_, Name>((from, Unbounded)).take(STEP)
            {
                let (seen_at, active_at) = (consumer.seen_at, consumer.active_at);
                emit(StreamEdit::SetConsumer { group, consumer: name, seen_at, active_at });
                next = Cursor::ConsumersOf(group.clone(), Excluded(name.clone()));
            }
            return Some(next);
        }
        Cursor::PendingOf(ref group, from) => {
            let mut last = None;
            for (&id, pending) in stream.groups[group].pending.range((from, Unbounded)).take(STEP) {
                if let &Pending { consumer: Some(ref consumer), delivered_at, deliveries } = pending {
                    emit(StreamEdit::SetPending { group, id, consumer, delivered_at, deliveries });
                }
                last = Some(id);
            }
            if let Some(last) = last {
                return Some(Cursor::PendingOf(group.clone(), Excluded(last)));
            }
            Excluded(group.clone())
        }
        Cursor::ReleasedOf(groups, place) => return released(stream, groups, place, emit),
        Cursor::MessagesOf(producers, from) => return messages(stream, producers, from, emit),
    };
    let Some((group, &Group { last_delivered, entries_read, .. })) =
        stream.groups.range::<_, Name>((finished_group, Unbounded)).next()
    else {
        return stream.may_be_novel().then_some(Cursor::ReleasedOf(Unbounded, 0));
    };
    emit(StreamEdit::SetGroup { group, last_delivered, entries_read });
    Some(Cursor::ConsumersOf(group.clone(), Unbounded))
}

fn released(
    stream: &Stream,
    groups: Bound<Name>,
    from: u64,
    emit: &mut impl FnMut(StreamEdit),
) -> Option<Cursor> {
    let Some((name, group)) = stream.groups.range::<_, Name>((groups, Unbounded)).next() else {
        emit(StreamEdit::SetRetention(stream.producers.as_ref()?.retention));
        return Some(Cursor::MessagesOf(Unbounded, Unbounded));
    };
    let mut next = Cursor::ReleasedOf(Excluded(name.clone()), 0);
    for (&place, &id) in group.released().range(from..).take(STEP) {
        emit(StreamEdit::Release { group: name, id, deliveries: group.pending[&id].deliveries });
        next = Cursor::ReleasedOf(Included(name.clone()), place + 1);
    }
    Some(next)
}

fn messages(
    stream: &Stream,
    producers: Bound<Name>,
    from: Bound<(StreamId, Name)>,
    emit: &mut impl FnMut(StreamEdit),
) -> Option<Cursor> {
    let all = stream.producers.as_ref()?;
    let Some((name, producer)) = all.all().range::<_, Name>((producers, Unbounded)).next() else {
        emit(StreamEdit::SetProducerCounts { added: all.added, duplicates: all.duplicates });
        return None;
    };
    let mut next = Cursor::MessagesOf(Excluded(name.clone()), Unbounded);
    for (id, message) in producer.by_age.range((from, Unbounded)).take(STEP) {
        emit(StreamEdit::Remember { producer: name, message, id: *id });
        next = Cursor::MessagesOf(Included(name.clone()), Excluded((*id, message.clone())));
    }
    Some(next)
}
