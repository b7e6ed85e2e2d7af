//! What each shard tells a server-wide command about itself, and what it can be told to do in return.

use std::collections::BTreeMap;
use std::ops::AddAssign;
use std::time::Duration;

use bytes::Bytes;
use hdrhistogram::Histogram;

use super::{Stopwatch, Timings};
use crate::access::Session;
use crate::base::time::Moment;
use crate::base::{ClientId, Offset};
use crate::store::{KeyStats, Recipient};

/// In microseconds.
pub type Latencies = Histogram<u64>;

/// It grows only as far as its longest time, as every barrier copies it.
pub fn new_latencies() -> Latencies {
    Histogram::new(2).expect("two digits are within its range")
}

#[inline]
pub fn record_latency(latencies: &mut Latencies, micros: u64, count: u64) {
    const LONGEST: u64 = 3_600_000_000;
    latencies.record_n(micros.min(LONGEST), count).expect("it grows as needed");
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Stats {
    pub connections: u64,
    pub rejected_connections: u64,
    pub commands: u64,
    /// Those of them that a cluster has routed, which its own threads' are not.
    pub commands_on_slots: u64,
    pub commands_per_second: u64,
    /// In, out, and the same for replication alone.
    pub bytes_per_second: [u64; 4],
    pub bytes_in: u64,
    pub bytes_out: u64,
    pub replication_bytes_in: u64,
    pub replication_bytes_out: u64,
    pub query_limit_disconnections: u64,
    pub output_limit_disconnections: u64,
    pub evicted_clients: u64,
    pub wait_timeouts: u64,
    pub pops_put_back: u64,
    pub batches_alone: u64,
    pub batches_divided: u64,
    pub batches_joint: u64,
    pub scripts_run_again: u64,
    pub connections_moved: u64,
    pub shard_messages: u64,
    pub shard_sleeps: u64,
    /// The sleeps that another thread cut short.
    pub shard_wakeups: u64,
    pub keys: KeyStats,
}

impl AddAssign for Stats {
    fn add_assign(&mut self, other: Stats) {
        self.connections += other.connections;
        self.rejected_connections += other.rejected_connections;
        self.commands += other.commands;
        self.commands_per_second += other.commands_per_second;
        self.bytes_per_second.iter_mut().zip(other.bytes_per_second).for_each(|(rate, more)| *rate += more);
        self.bytes_in += other.bytes_in;
        self.bytes_out += other.bytes_out;
        self.replication_bytes_in += other.replication_bytes_in;
        self.replication_bytes_out += other.replication_bytes_out;
        self.query_limit_disconnections += other.query_limit_disconnections;
        self.output_limit_disconnections += other.output_limit_disconnections;
        self.evicted_clients += other.evicted_clients;
        self.wait_timeouts += other.wait_timeouts;
        self.pops_put_back += other.pops_put_back;
        self.batches_alone += other.batches_alone;
        self.batches_divided += other.batches_divided;
        self.batches_joint += other.batches_joint;
        self.scripts_run_again += other.scripts_run_again;
        self.connections_moved += other.connections_moved;
        self.shard_messages += other.shard_messages;
        self.shard_sleeps += other.shard_sleeps;
        self.shard_wakeups += other.shard_wakeups;
        self.keys.hits += other.keys.hits;
        self.keys.misses += other.keys.misses;
        self.keys.expired += other.keys.expired;
        self.keys.evicted += other.keys.evicted;
        self.keys.expired_fields += other.keys.expired_fields;
        self.keys.changes += other.keys.changes;
    }
}

#[derive(Clone, Debug, Default)]
pub struct CallCounts {
    pub calls: u64,
    pub rejected: u64,
    pub failed: u64,
    pub nanos: u64,
    pub timings: Option<Timings>,
}

#[derive(Clone, Debug, Default)]
pub struct CommandStats {
    /// By the command's id.
    pub commands: Vec<CallCounts>,
    pub errors: u64,
    pub errors_by_code: BTreeMap<String, u64>,
    pub evicted_scripts: u64,
    pub stopwatch: Stopwatch,
}

impl CommandStats {
    /// Scripts can make up codes without end.
    const MAX_CODES: usize = 128;

    #[inline]
    pub fn of(&mut self, command: usize) -> &mut CallCounts {
        if command >= self.commands.len() {
            self.make_room(command);
        }
        &mut self.commands[command]
    }

    #[cold]
    fn make_room(&mut self, command: usize) {
        self.commands.resize_with(command + 1, CallCounts::default);
    }

    pub fn count_error(&mut self, error: &[u8]) {
        self.errors += 1;
        let code = error.split(|&byte| byte == b' ').next().and_then(|code| str::from_utf8(code).ok());
        let code = code.filter(|code| {
            code.len() <= 32 && code.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
        });
        self.add_errors(code.unwrap_or("ERR"), 1);
    }

    fn add_errors(&mut self, code: &str, count: u64) {
        if let Some(known) = self.errors_by_code.get_mut(code) {
            *known += count;
        } else if self.errors_by_code.len() < Self::MAX_CODES {
            self.errors_by_code.insert(code.into(), count);
        }
    }

    pub fn total(reports: &[Report]) -> CommandStats {
        let mut total = CommandStats::default();
        reports.iter().for_each(|report| total.add(&report.commands));
        total
    }

    pub fn add(&mut self, other: &CommandStats) {
        let is_used = |(_, counts): &(usize, &CallCounts)| {
            counts.calls | counts.rejected | counts.failed | counts.nanos != 0 || counts.timings.is_some()
        };
        // From the last, so that room is made once.
        for (command, counts) in other.commands.iter().enumerate().rev().filter(is_used) {
            let total = self.of(command);
            total.calls += counts.calls;
            total.rejected += counts.rejected;
            total.failed += counts.failed;
            total.nanos += counts.nanos;
            if let Some(timings) = &counts.timings {
                total.timings.get_or_insert_default().add(timings);
            }
        }
        self.add_totals_of(other);
    }

    /// Those that are not by command.
    pub fn add_totals_of(&mut self, other: &CommandStats) {
        self.evicted_scripts += other.evicted_scripts;
        self.errors += other.errors;
        other.errors_by_code.iter().for_each(|(code, &count)| self.add_errors(code, count));
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClientKind {
    Normal,
    Subscriber,
    Replica,
    Primary,
}

#[derive(Clone, Debug)]
pub struct ClientRow {
    pub session: Session,
    pub kind: ClientKind,
    pub blocked: bool,
    pub is_held: bool,
    /// By `Topic`.
    pub subscriptions: [usize; 3],
    /// How many commands it has queued, if it is in a transaction.
    pub queued: Option<usize>,
    pub input_len: usize,
    pub input_room: usize,
    pub output_len: usize,
    pub queued_bytes: usize,
    /// Whether a key that it watches has changed.
    pub is_watch_broken: bool,
    pub is_monitor: bool,
    pub watched_keys: usize,
    pub tracking: Option<TrackingRow>,
    pub recipient: Recipient,
}

#[derive(Clone, Copy, Debug)]
pub struct TrackingRow {
    /// Zero if it takes its invalidations itself.
    pub redirect: ClientId,
    pub is_broken: bool,
    pub broadcasts: bool,
}

impl ClientRow {
    pub fn new(session: &Session, kind: ClientKind) -> ClientRow {
        ClientRow {
            session: session.clone(),
            kind,
            blocked: false,
            is_held: false,
            subscriptions: [0; 3],
            queued: None,
            input_len: 0,
            input_room: 0,
            output_len: 0,
            queued_bytes: 0,
            is_watch_broken: false,
            is_monitor: false,
            watched_keys: 0,
            tracking: None,
            recipient: Recipient::default(),
        }
    }
}

/// Figures over many connections.
#[derive(Clone, Copy, Default)]
pub struct ClientTotals {
    pub subscribers: usize,
    pub watchers: usize,
    pub watched_keys: usize,
    pub trackers: usize,
    pub buffered: usize,
    pub longest_input: usize,
    pub longest_output: usize,
}

impl ClientTotals {
    pub fn join(self, other: ClientTotals) -> ClientTotals {
        ClientTotals {
            subscribers: self.subscribers + other.subscribers,
            watchers: self.watchers + other.watchers,
            watched_keys: self.watched_keys + other.watched_keys,
            trackers: self.trackers + other.trackers,
            buffered: self.buffered + other.buffered,
            longest_input: self.longest_input.max(other.longest_input),
            longest_output: self.longest_output.max(other.longest_output),
        }
    }

    pub fn total(reports: &[Report]) -> ClientTotals {
        reports.iter().map(|report| report.totals).fold(ClientTotals::default(), ClientTotals::join)
    }
}

/// Of the clients that wait for a write to be confirmed: with a held reply, or with a write that a stall keeps from running.
#[derive(Clone)]
pub struct HeldReport {
    pub clients: usize,
    pub oldest: Option<Moment>,
    pub latencies: Latencies,
}

impl HeldReport {
    /// The age of the oldest write that is not confirmed. Its client may have left.
    pub fn oldest_age<'r>(
        reports: impl Iterator<Item = &'r HeldReport>,
        stalled_since: Option<Moment>,
        now: Moment,
    ) -> Duration {
        now.since(reports.filter_map(|report| report.oldest).chain(stalled_since).min().unwrap_or(now))
    }
}

pub struct Report {
    pub serving_shards: usize,
    pub totals: ClientTotals,
    pub stats: Stats,
    pub commands: CommandStats,
    pub wait_latencies: Latencies,
    pub connected: usize,
    pub blocked: usize,
    pub held: HeldReport,
    /// Whether something that was popped has yet to reach its client or to go back.
    pub has_unsent_pops: bool,
    /// Whether any of those is from a slot that is being handed over.
    pub has_frozen_pops: bool,
    /// Its backlog has every frame of its own after this offset.
    pub backlog_floor: Offset,
    pub backlog_len: usize,
    pub lua_memory: usize,
    /// What its log has yet to write.
    pub unwritten: usize,
    /// Those frames, while a full sync is under way and for the commands that ask for them.
    pub backlog: Vec<Bytes>,
    /// From the shard that follows the primary, while it is connected.
    pub primary_last_heard: Option<Moment>,
    /// From the same shard, while it is not.
    pub link_failure: Option<String>,
    /// Filled only for the commands that ask for it.
    pub clients: Vec<ClientRow>,
}
