//! The records of slow and refused commands, which any shard adds to or reads without a ticket.
//!
//! Each is an immutable list that is swapped for a changed copy, so no shard ever waits for another.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use arc_swap::ArcSwap;
use imbl::Vector;

use crate::base::time::UnixMs;

/// A repeated refusal joins an entry that is among this many newest ones, and this recent.
const GROUPING_DEPTH: usize = 10;
const GROUPING_MILLIS: i64 = 60_000;
const SPIKES_KEPT: usize = 160;

#[derive(Default)]
pub struct Incidents {
    /// By `LogKind`.
    pub commands: [Record<LoggedCommand>; 3],
    pub refusals: Record<Refused>,
    /// By `SpikeEvent`.
    pub spikes: [Record<Spike>; 3],
    /// By `Reason`.
    refusal_counts: [AtomicU64; Reason::ALL.len()],
}

#[derive(Clone, Copy)]
pub enum SpikeEvent {
    Command,
    FastCommand,
    HeldReply,
}

pub const SPIKE_EVENTS: [&str; 3] = ["command", "fast-command", "held-reply"];

#[derive(Clone, Copy)]
pub enum LogKind {
    Slow,
    LargeRequest,
    LargeReply,
}

pub struct LoggedCommand {
    pub at: UnixMs,
    /// Microseconds or bytes.
    pub amount: u64,
    pub words: Vec<Vec<u8>>,
    pub address: String,
    pub client_name: String,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reason {
    Auth,
    Command,
    Key,
    Channel,
    Database,
}

#[derive(Clone)]
pub struct Refused {
    pub reason: Reason,
    pub context: &'static str,
    pub object: Vec<u8>,
    pub user: Vec<u8>,
    pub client: String,
    pub count: u64,
    pub first_at: UnixMs,
    pub last_at: UnixMs,
}

/// The worst of one second.
pub struct Spike {
    pub second: i64,
    pub millis: u64,
    pub worst_ever: u64,
}

pub struct Record<T>(ArcSwap<Entries<T>>);

/// Newest first, each with its id.
struct Entries<T> {
    list: Vector<(u64, Arc<T>)>,
    next_id: u64,
}

impl<T> Default for Record<T> {
    fn default() -> Self {
        Record(ArcSwap::from_pointee(Entries { list: Vector::new(), next_id: 0 }))
    }
}

impl<T> Entries<T> {
    fn push(&mut self, entry: Arc<T>) {
        self.list.push_front((self.next_id, entry));
        self.next_id += 1;
    }
}

impl<T> Record<T> {
    /// Newest first, each with its id.
    pub fn entries(&self) -> Vector<(u64, Arc<T>)> {
        self.0.load().list.clone()
    }

    pub fn clear(&self) {
        self.change(0, |_| ());
    }

    /// `edit` runs again if another shard got in first.
    fn change(&self, kept: usize, edit: impl Fn(&mut Entries<T>)) {
        self.0.rcu(|old| {
            let mut new = Entries { list: old.list.clone(), next_id: old.next_id };
            edit(&mut new);
            while new.list.len() > kept {
                new.list.pop_back();
            }
            new
        });
    }
}

impl Incidents {
    pub fn log_command(&self, kind: LogKind, command: LoggedCommand, kept: usize) {
        let command = Arc::new(command);
        self.commands[kind as usize].change(kept, |entries| entries.push(command.clone()));
    }

    pub fn add_spike(&self, event: SpikeEvent, second: i64, millis: u64) {
        self.spikes[event as usize].change(SPIKES_KEPT, |entries| {
            let worst_ever = entries.list.front().map_or(0, |(_, last)| last.worst_ever).max(millis);
            let mut spike = Spike { second, millis, worst_ever };
            if let Some((_, last)) = entries.list.front().filter(|(_, last)| last.second >= second) {
                (spike.second, spike.millis) = (last.second, last.millis.max(millis));
                entries.list.pop_front();
            }
            entries.push(Arc::new(spike));
        });
    }

    pub fn add_refusal(&self, new: Refused, kept: usize) {
        self.refusal_counts[new.reason as usize].fetch_add(1, Relaxed);
        let is_repeated = |old: &Refused| {
            (old.reason, old.context, &old.object, &old.user)
                == (new.reason, new.context, &new.object, &new.user)
                && new.last_at.0 - old.last_at.0 <= GROUPING_MILLIS
        };
        self.refusals.change(kept, |entries| {
            let Some(index) = entries.list.iter().take(GROUPING_DEPTH).position(|(_, old)| is_repeated(old))
            else {
                return entries.push(Arc::new(new.clone()));
            };
            let (id, old) = entries.list.remove(index);
            let joined = Refused { count: old.count + 1, first_at: old.first_at, ..new.clone() };
            entries.list.push_front((id, Arc::new(joined)));
        });
    }

    pub fn refusals_for(&self, reason: Reason) -> u64 {
        self.refusal_counts[reason as usize].load(Relaxed)
    }

    pub fn reset_counts(&self) {
        self.refusal_counts.iter().for_each(|count| count.store(0, Relaxed));
    }
}

impl Reason {
    pub const ALL: [Reason; 5] =
        [Reason::Auth, Reason::Command, Reason::Key, Reason::Channel, Reason::Database];

    pub fn name(self) -> &'static str {
        ["auth", "command", "key", "channel", "database"][self as usize]
    }
}
