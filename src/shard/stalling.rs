//! Finds a stall of confirmation, and tells the operator of it.
//!
//! A client whose reply is held for long gives up and sends its write again. So during a stall new writes wait
//! before they run, and a client that leaves has changed nothing.

use std::mem;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::{Host, Shard, TICK};
use crate::base::Offset;
use crate::base::time::Moment;
use crate::control::{ReplicaStatus, ServerState, Stall};
use crate::stats::{HeldReport, Report};

const TICKS_TO_STALL: usize = (Stall::AFTER.as_millis() / TICK.as_millis()) as usize;
const LOGGED_AFTER: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Stalling {
    /// The highest offset that was held at each of the last ticks, oldest first. Ticks are counted, and not
    /// time, so that a shard which stood still does not blame the replicas.
    held_at_ticks: [Offset; TICKS_TO_STALL],
    /// Since when there has been a stall, if writes are to wait for its end. They are not if they would be refused.
    pub holds_writes_since: Option<Moment>,
    /// The offset that ends it.
    pub until: Offset,
}

impl<H: Host> Shard<H> {
    pub(super) fn begin_stall(&mut self, since: Moment) {
        if self.server.stall.load().is_none() && !self.server.is_replica() {
            let stall = Stall { until: self.held.highest, since, is_logged: false.into() };
            self.server.stall.compare_and_swap(&None::<Arc<Stall>>, Some(Arc::new(stall)));
            self.mind_stall();
        }
    }

    /// Once in each turn.
    #[inline]
    pub(super) fn mind_stall(&mut self) {
        self.stalling.holds_writes_since = None;
        if let Some(stall) = &*self.server.stall.load() {
            self.follow_stall(stall);
        }
    }

    #[cold]
    fn follow_stall(&mut self, stall: &Arc<Stall>) {
        let (gates, server, lasted) = (self.gates(), &*self.server, self.now.moment.since(stall.since));
        if gates.replicas.min(gates.log) >= stall.until {
            let ended = server.stall.compare_and_swap(stall, None);
            if ended.as_ref().is_some_and(|ended| Arc::ptr_eq(ended, stall)) && stall.is_logged.load(Relaxed)
            {
                tracing::info!("Writes are confirmed again, after {:.1} s", lasted.as_secs_f64());
            }
            return;
        }
        if lasted >= LOGGED_AFTER && !stall.is_logged.swap(true, Relaxed) {
            log_stall(server, stall, self.now.moment);
        }
        let admission = server.admission(self.now.moment);
        let refuses_writes = admission.too_few_replicas || admission.storage_fault.is_some();
        (self.stalling.holds_writes_since, self.stalling.until) =
            ((!refuses_writes).then_some(stall.since), stall.until);
    }

    pub(super) fn tick_stall(&mut self) {
        let highest = self.held.span().map_or(Offset(0), |(_, highest)| highest);
        let oldest = mem::replace(&mut self.stalling.held_at_ticks[0], highest);
        self.stalling.held_at_ticks.rotate_left(1);
        if let Some(since) = self.oldest_hold().filter(|_| oldest > self.held.released) {
            self.begin_stall(since);
        }
    }

    /// After a barrier.
    pub(super) fn review_stall(&mut self, before: &ServerState) {
        if !Arc::ptr_eq(&before.stall, &self.server.stall) {
            self.stalling = Stalling::default();
        }
        self.mind_stall();
    }

    pub(super) fn held_report(&self) -> HeldReport {
        let waiting =
            self.stalled_clients().filter(|&socket| self.clients[socket].holds.first_since().is_none());
        HeldReport {
            clients: self.held.sockets().chain(waiting).count(),
            oldest: self.oldest_hold(),
            latencies: self.held.latencies.clone(),
        }
    }
}

fn log_stall(server: &ServerState, stall: &Stall, now: Moment) {
    let describe = |known: ReplicaStatus| {
        let (address, silence) = (known.address, now.since(known.last_heard).as_secs_f64());
        match (known.is_online, known.is_connected) {
            (true, _) => {
                format!("replica {address} (at offset {}, last heard {silence:.1} s ago)", known.acknowledged)
            }
            (false, true) => format!("replica {address} (not in step yet)"),
            (false, false) => format!("replica {address} (down)"),
        }
    };
    let awaited = match server.awaited_replicas(stall).map(describe).collect::<Vec<_>>().join(", ") {
        _ if server.confirmed_offset() >= stall.until => "the disk, which has not taken the log".into(),
        listed if listed.is_empty() => "a replica, of which too few are known".into(),
        listed => listed,
    };
    tracing::warn!(
        "Confirmation has stalled: offset {} has been held for {:.1} s, and new writes do not run. Waiting for {awaited}",
        stall.until,
        now.since(stall.since).as_secs_f64()
    );
}

/// Call at the end of a barrier.
pub(super) fn log_lowered_sync_replicas(before: &ServerState, server: &ServerState, reports: &[Report]) {
    let (old, new) = (before.config.failover.sync_replicas, server.config.failover.sync_replicas);
    if new < old && !server.is_replica() {
        let held: usize = reports.iter().map(|report| report.held.clients).sum();
        tracing::warn!(
            "sync-replicas is lowered from {old} to {new}, which also holds for the writes that {held} clients are waiting for"
        );
    }
}
