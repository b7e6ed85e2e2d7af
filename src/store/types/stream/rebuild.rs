//! Turns a stream back into edits, a few at a time: entries, counters, then each group in turn.

use std::ops::Bound::{self, Excluded, Unbounded};

use super::{Group, Name, Run, Stream, StreamEdit, StreamId};

const STEP: usize = 100;

pub enum Cursor {
    EntriesAfter(StreamId),
    ConsumersOf(Name, Bound<Name>),
    PendingOf(Name, Bound<StreamId>),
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
                let (consumer, delivered_at, deliveries) =
                    (&pending.consumer, pending.delivered_at, pending.deliveries);
                emit(StreamEdit::SetPending { group, id, consumer, delivered_at, deliveries });
                last = Some(id);
            }
            if let Some(last) = last {
                return Some(Cursor::PendingOf(group.clone(), Excluded(last)));
            }
            Excluded(group.clone())
        }
    };
    let (group, &Group { last_delivered, entries_read, .. }) =
        stream.groups.range::<_, Name>((finished_group, Unbounded)).next()?;
    emit(StreamEdit::SetGroup { group, last_delivered, entries_read });
    Some(Cursor::ConsumersOf(group.clone(), Unbounded))
}
