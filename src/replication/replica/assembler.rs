//! Puts the frames of all of a primary's links back together into whole batches, in order.
//!
//! Offsets never go down along one link, and each frame says how many parts its batch has. A batch is
//! handed on only when all of them have come, so the replica always holds a prefix of its primary.

use std::collections::VecDeque;

use crate::base::Offset;
use crate::net::Endpoint;
use crate::protocol::Input;
use crate::replication::SyncKind;
use crate::replication::wire::{Frame, Header, Kind};
use crate::store::{Effects, Scope};

/// A link that is this far ahead of the others is not read until they catch up.
const LINK_BUFFER: usize = 4 << 20;
/// One delivery holds about this much, which bounds the time that applying it takes.
const DELIVERY: usize = 256 * 1024;

/// Whole batches in order, or pieces of a snapshot.
#[derive(Default)]
pub struct Delivery {
    pub frames: Vec<Frame>,
    pub len: usize,
    /// The offset that it brings the replica to. Snapshot pieces have none.
    pub reaches: Option<Offset>,
}

pub struct Assembler {
    links: Vec<Inbound>,
    delivered: Offset,
    pub sync_wanted: Offset,
    /// Whether the primary can be asked for keyspace events.
    pub takes_events_requests: bool,
    /// The newest list, until it is taken.
    pub siblings: Option<Vec<Endpoint>>,
    /// Whether the newest list said that one of them is Redis.
    pub has_redis_sibling: bool,
    siblings_serial: Option<Offset>,
    /// The primary's newest `sync-replicas`, until it is taken.
    pub sync_replicas: Option<usize>,
    settings_serial: Option<Offset>,
}

#[derive(Default)]
struct Inbound {
    input: Input<LINK_BUFFER>,
    frames: VecDeque<Frame>,
    frames_len: usize,
    in_snapshot: bool,
    newest: Offset,
}

impl Inbound {
    fn deliver_first(&mut self, delivery: &mut Delivery) {
        let frame = self.frames.pop_front().expect("the frame was counted");
        self.frames_len -= frame.bytes.len();
        delivery.len += frame.bytes.len();
        delivery.frames.push(frame);
    }

    fn starts_with_chunk(&self) -> bool {
        self.frames
            .front()
            .is_some_and(|frame| matches!(frame.header.kind, Kind::SnapshotChunk | Kind::CompressedChunk))
    }

    fn parts_of(&self, offset: Offset) -> impl Iterator<Item = &Frame> {
        self.frames.iter().take_while(move |frame| frame.header.offset == offset)
    }
}

fn parse_siblings(lines: &[u8]) -> Option<Vec<Endpoint>> {
    str::from_utf8(lines).ok()?.lines().map(|line| Endpoint::parse_optional(line).ok().flatten()).collect()
}

/// Other lines are left for later versions.
fn parse_sync_replicas(lines: &[u8]) -> Option<usize> {
    str::from_utf8(lines).ok()?.lines().find_map(|line| line.strip_prefix("sync-replicas ")?.parse().ok())
}

impl Assembler {
    pub fn new(links: usize, sync: SyncKind, start: Offset) -> Assembler {
        let inbound = |_| Inbound { in_snapshot: sync == SyncKind::Full, ..Inbound::default() };
        Assembler {
            links: (0..links).map(inbound).collect(),
            delivered: start,
            sync_wanted: Offset(0),
            takes_events_requests: false,
            siblings: None,
            has_redis_sibling: false,
            siblings_serial: None,
            sync_replicas: None,
            settings_serial: None,
        }
    }

    pub fn delivered(&self) -> Offset {
        self.delivered
    }

    pub fn handle_bytes(&mut self, link: usize, bytes: &[u8]) -> Result<(), &'static str> {
        let link = &mut self.links[link];
        link.input.put(bytes);
        while let Some(header) = link.input.first_chunk() {
            let header = Header::decode(header).ok_or("it sent a malformed message")?;
            if link.input.len() < header.message_len() {
                break;
            }
            let bytes = link.input.take(header.message_len());
            match (header.kind, link.in_snapshot) {
                (Kind::Heartbeat, _) => {
                    self.takes_events_requests |= header.parts == 1;
                    if header.len > 0 && Some(header.offset) > self.settings_serial {
                        (self.sync_replicas, self.settings_serial) =
                            (parse_sync_replicas(&bytes[Header::LEN..]), Some(header.offset));
                    }
                    continue;
                }
                (Kind::SyncRequest, _) => {
                    self.sync_wanted = self.sync_wanted.max(header.offset);
                    continue;
                }
                (Kind::Siblings, _) => {
                    if Some(header.offset) > self.siblings_serial {
                        let siblings = parse_siblings(&bytes[Header::LEN..])
                            .ok_or("it sent a malformed list of replicas")?;
                        (self.siblings, self.siblings_serial) = (Some(siblings), Some(header.offset));
                        self.has_redis_sibling = header.parts == 1;
                    }
                    continue;
                }
                (Kind::SnapshotEnd, true) => {
                    link.in_snapshot = false;
                    continue;
                }
                (Kind::SnapshotChunk | Kind::CompressedChunk, true) => {}
                (Kind::Frame, false) if header.offset >= link.newest.max(self.delivered.next()) => {
                    link.newest = header.offset
                }
                _ => return Err("it sent a message out of order"),
            }
            let scope = match header.kind {
                // It waits as it came, which bounds the memory that it takes.
                Kind::CompressedChunk => Scope::default(),
                _ => Effects(&bytes[Header::LEN..]).validate().map_err(|_| "it sent a malformed effect")?,
            };
            link.frames_len += bytes.len();
            link.frames.push_back(Frame { header, bytes, scope });
        }
        Ok(())
    }

    /// A link that may still owe a part of the next batch is always read, or the others would wait forever.
    pub fn wants_more(&self, link: usize) -> bool {
        let link = &self.links[link];
        link.frames_len < LINK_BUFFER || !link.starts_with_chunk() && link.newest <= self.delivered.next()
    }

    pub fn poll_snapshot(&mut self) -> Result<Option<Delivery>, &'static str> {
        let mut delivery = Delivery::default();
        for link in self.links.iter_mut().filter(|link| link.starts_with_chunk()) {
            link.deliver_first(&mut delivery);
        }
        for chunk in delivery.frames.iter_mut().filter(|chunk| chunk.header.kind == Kind::CompressedChunk) {
            *chunk = chunk.expanded().ok_or("it sent a malformed piece of its snapshot")?;
        }
        delivery.len = delivery.frames.iter().map(|chunk| chunk.bytes.len()).sum();
        Ok((delivery.len > 0).then_some(delivery))
    }

    pub fn is_past_snapshot(&self) -> bool {
        self.links.iter().all(|link| !link.in_snapshot && !link.starts_with_chunk())
    }

    pub fn poll_batches(&mut self) -> Result<Option<Delivery>, &'static str> {
        let mut delivery = Delivery::default();
        while delivery.len < DELIVERY {
            let next = self.delivered.next();
            let mut parts = self.links.iter().flat_map(|link| link.parts_of(next));
            if parts.next().is_none_or(|first| usize::from(first.header.parts) != 1 + parts.count()) {
                if delivery.len == 0 && self.links.iter().all(|link| link.newest > next) {
                    return Err("it left out a part of a batch");
                }
                break;
            }
            let first = delivery.frames.len();
            for link in &mut self.links {
                (0..link.parts_of(next).count()).for_each(|_| link.deliver_first(&mut delivery));
            }
            // Messages are in the order of their frames' slots.
            delivery.frames[first..].sort_by_key(|frame| frame.header.slots.first);
            (self.delivered, delivery.reaches) = (next, Some(next));
        }
        Ok((delivery.len > 0).then_some(delivery))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::Effect;

    fn frame(offset: u64, parts: u8, value_len: usize) -> Vec<u8> {
        let mut effects = Vec::new();
        Effect::Put { db: 0, key: b"k", value: &vec![0; value_len], deadline: None }.encode(&mut effects);
        let header =
            Header { offset: Offset(offset), parts, len: effects.len(), ..Header::bare(Kind::Frame) };
        [&header.encode()[..], &effects].concat()
    }

    fn reached(assembler: &mut Assembler) -> Option<u64> {
        assembler.poll_batches().unwrap().map(|delivery| delivery.reaches.unwrap().0)
    }

    #[test]
    fn a_link_that_runs_ahead_is_paused_but_never_the_one_that_is_needed() {
        let mut assembler = Assembler::new(2, SyncKind::Partial, Offset(10));
        assembler.handle_bytes(0, &frame(11, 3, LINK_BUFFER)).unwrap();
        assert!(assembler.wants_more(0), "it may have another part of batch 11");
        assembler.handle_bytes(0, &[frame(11, 3, 0), frame(12, 1, 0)].concat()).unwrap();
        assert_eq!(
            (assembler.wants_more(0), assembler.wants_more(1), reached(&mut assembler)),
            (false, true, None)
        );
        assembler.handle_bytes(1, &frame(11, 3, 0)).unwrap();
        assert_eq!((reached(&mut assembler), reached(&mut assembler)), (Some(11), Some(12)));
        assert!(assembler.wants_more(0));
    }

    #[test]
    fn a_gap_or_a_repeat_is_an_error() {
        let mut assembler = Assembler::new(1, SyncKind::Partial, Offset(10));
        assert!(assembler.handle_bytes(0, &frame(10, 1, 0)).is_err());
        assembler.handle_bytes(0, &frame(12, 1, 0)).unwrap();
        assert!(assembler.poll_batches().is_err());
    }
}
