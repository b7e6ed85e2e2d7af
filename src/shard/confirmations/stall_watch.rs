//! Finds a stall of confirmation, and tells the operator of it.
//!
//! A client whose reply is held for long gives up and sends its write again. So during a stall new writes wait
//! before they run, and a client that leaves has changed nothing.

use std::mem;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::reply_gate::{Gates, ReplyGate};
use crate::base::Offset;
use crate::base::time::Moment;
use crate::control::{ReplicaStatus, ServerState, Stall};
use crate::shard::clients::Clients;
use crate::shard::env::{Env, TICK};
use crate::shard::host::Host;

const TICKS_TO_STALL: usize = (Stall::AFTER.as_millis() / TICK.as_millis()) as usize;

const LOGGED_AFTER: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct StallWatch {
    /// The highest offset that was held at each of the last ticks, oldest first. Ticks are counted, and not
    /// time, so that a shard which stood still does not blame the replicas.
    held_at_ticks: [Offset; TICKS_TO_STALL],
    /// Its beginning and the offset that ends it, if writes are to wait for that. They are not if they would be refused.
    holding: Option<(Moment, Offset)>,
}

impl StallWatch {
    #[inline]
    pub fn holds_writes_since(&self) -> Option<Moment> {
        self.holding.map(|(since, _)| since)
    }

    #[inline]
    pub fn holds_writes_until(&self) -> Option<Offset> {
        self.holding.map(|(_, until)| until)
    }

    /// Unless there is one already. It lasts until all that `gate` holds now is confirmed.
    pub fn begin(&mut self, since: Moment, gate: &ReplyGate, env: &Env<impl Host>) {
        let server = &env.server;
        if let Some((_, until)) =
            gate.span().filter(|_| server.stall.load().is_none() && !server.is_replica())
        {
            let stall = Stall { until, since, is_logged: false.into() };
            server.stall.compare_and_swap(&None::<Arc<Stall>>, Some(Arc::new(stall)));
            self.poll(env);
        }
    }

    /// Takes up what any shard has found.
    #[inline]
    pub fn poll(&mut self, env: &Env<impl Host>) {
        self.holding =
            env.server.stall.load().as_ref().and_then(|stall| follow(stall, &env.server, env.now.moment));
    }

    pub fn tick(&mut self, gate: &ReplyGate, clients: &Clients, env: &Env<impl Host>) {
        let highest = gate.span().map_or(Offset(0), |(_, highest)| highest);
        let oldest = mem::replace(&mut self.held_at_ticks[0], highest);
        self.held_at_ticks.rotate_left(1);
        if let Some(since) = gate.oldest(clients).filter(|_| oldest > gate.released()) {
            self.begin(since, gate, env);
        }
    }

    pub fn adopt(&mut self, before: &ServerState, env: &Env<impl Host>) {
        if !Arc::ptr_eq(&before.stall, &env.server.stall) {
            *self = StallWatch::default();
        }
        self.poll(env);
    }
}

/// Ends the stall or logs it, when that is due. Gives what `StallWatch::holding` is to be.
#[cold]
fn follow(stall: &Arc<Stall>, server: &ServerState, now: Moment) -> Option<(Moment, Offset)> {
    let lasted = now.since(stall.since);
    if Gates::of(server).both() >= stall.until {
        let ended = server.stall.compare_and_swap(stall, None);
        if ended.as_ref().is_some_and(|ended| Arc::ptr_eq(ended, stall)) && stall.is_logged.load(Relaxed) {
            tracing::info!("Writes are confirmed again, after {:.1} s", lasted.as_secs_f64());
        }
        return None;
    }
    if lasted >= LOGGED_AFTER && !stall.is_logged.swap(true, Relaxed) {
        log_stall(server, stall, now);
    }
    let admission = server.admission(now);
    (!admission.too_few_replicas && admission.storage_fault.is_none()).then_some((stall.since, stall.until))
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
