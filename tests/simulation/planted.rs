//! Faults that make a sound server act like a broken one, to show that the checks would notice.

use std::collections::HashMap;

use bytes::Bytes;
use quorate::base::Offset;
use quorate::replication::wire::{Ack, Header, Kind};

use crate::cluster::{ProcessId, WorkerId};
use crate::network::{EndId, other};
use crate::world::World;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Planted {
    /// A replica acknowledges the newest offset that it has read from any one link.
    AcknowledgeOneLink,
    /// The first part of a batch passes for all of it, and the others vanish.
    HalfBatch,
    /// `Host::wake` does nothing.
    LoseWakeUps,
    /// A sync succeeds, and takes nothing to the disk.
    SyncNothing,
    /// A sync that has failed is reported as done.
    HideFailedSync,
    /// A shard hears of nothing while its script runs.
    DeafDuringScripts,
    /// Replicas get one channel's messages on another.
    MisdirectMessages,
    /// A replica confirms writes that are not in its log yet.
    ConfirmUnwritten,
    /// A promoted replica asks its siblings for nothing.
    SkipCatchUp,
}

#[derive(Default)]
pub struct Saboteur {
    pub fault: Option<Planted>,
    newest_sent: HashMap<EndId, Offset>,
    /// By sender, receiver and batch.
    parts_to_drop: HashMap<(ProcessId, Option<WorkerId>, Offset), u8>,
}

impl Saboteur {
    pub fn new(fault: Option<Planted>) -> Saboteur {
        Saboteur { fault, ..Saboteur::default() }
    }
}

impl World {
    /// A feed sends whole messages, as long as they are small.
    pub fn tamper(&mut self, from: EndId, mut bytes: Bytes) -> Bytes {
        if self.saboteur.fault == Some(Planted::MisdirectMessages) && self.ends[from].is_feed {
            let mut changed = bytes.to_vec();
            memchr::memmem::find_iter(&bytes, "channel0").for_each(|at| changed[at + "channel".len()] = b'9');
            return changed.into();
        }
        let (Some(fault @ (Planted::AcknowledgeOneLink | Planted::HalfBatch)), true, Some(worker)) =
            (self.saboteur.fault, self.ends[from].is_feed, self.ends[from].worker)
        else {
            return bytes;
        };
        let mut passed = Vec::new();
        while let Some(mut header) = bytes.first_chunk().and_then(Header::decode) {
            let effects = bytes.split_to(header.message_len()).split_off(Header::LEN);
            if header.kind == Kind::Frame {
                self.saboteur.newest_sent.insert(from, header.offset);
            }
            if fault == Planted::HalfBatch && header.parts > 1 {
                let batch = (self.workers[worker].process, self.ends[other(from)].worker, header.offset);
                let to_drop = self.saboteur.parts_to_drop.entry(batch).or_default();
                if *to_drop > 0 {
                    *to_drop -= 1;
                    continue;
                }
                (*to_drop, header.parts) = (header.parts - 1, 1);
            }
            passed.extend([&header.encode()[..], &effects].concat());
        }
        passed.into()
    }

    /// Called when a shard has read from `end`.
    pub fn forge_acknowledgement(&mut self, end: EndId) {
        if self.saboteur.fault == Some(Planted::AcknowledgeOneLink)
            && self.ends[end].incoming.is_empty()
            && let Some(offset) = self.saboteur.newest_sent.remove(&other(end))
        {
            self.transmit(end, &Ack { applied: Some(offset), synced: None }.encode());
        }
    }
}
