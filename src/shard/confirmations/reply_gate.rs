//! Holds replies and pushes until the write that they depend on is safe: in the log, and under `sync-replicas` on
//! that many replicas. What a pop has taken is set aside if its reply is never sent.

use std::collections::BTreeSet;
use std::mem;
use std::time::Duration;

use crate::base::Offset;
use crate::base::time::Moment;
use crate::commands::Error;
use crate::config::Fsync;
use crate::control::ServerState;
use crate::net::SocketId;
use crate::shard::batch::Dependent;
use crate::shard::clients::{Client, Clients, Hold, Holds, Verdict};
use crate::shard::env::Env;
use crate::shard::host::Host;
use crate::stats::{Latencies, SpikeEvent, new_latencies, record_latency};
use crate::store::Pop;

const TIMED_OUT: Error = Error::coded(
    "UNCONFIRMED the replicas did not confirm the write within sync-timeout; it may or may not survive",
);
const NOT_LOGGED: Error =
    Error::coded("UNCONFIRMED the write could not be stored in the log; it may or may not survive");
const DEMOTED: Error =
    Error::coded("UNCONFIRMED this server is no longer the primary; the write may or may not survive");
const RECALLED: Error = Error::coded("UNCONFIRMED the pop could not be confirmed, so what it took goes back");
/// A client that has half-closed is sent what it has popped only if that is confirmed within this time.
const POP_GRACE: Duration = Duration::from_millis(100);

/// How far each condition for a reply is met.
#[derive(Clone, Copy)]
pub struct Gates {
    pub replicas: Offset,
    pub log: Offset,
}

impl Gates {
    #[inline]
    pub fn of(server: &ServerState) -> Gates {
        let persistence = &server.config.persistence;
        let log = match (server.storage.usable_log(), persistence.fsync) {
            (Some(log), Fsync::Always) => log.synced(),
            (Some(log), _) => log.written(),
            (None, Fsync::Always) if persistence.is_log_on => Offset(0),
            // Until its first base is on disk the log is no use, so waiting for it would only stall.
            (None, _) => Offset::MAX,
        };
        Gates { replicas: server.confirmed_offset(), log: log.min(server.pledged_offset()) }
    }

    #[inline]
    pub fn both(self) -> Offset {
        self.replicas.min(self.log)
    }
}

pub struct ReplyGate {
    /// The connections that have holds.
    by_first_offset: BTreeSet<(Offset, SocketId)>,
    highest: Offset,
    released: Offset,
    next_timeout: Option<Moment>,
    unsent_pops: Vec<Pop>,
    latencies: Latencies,
}

impl ReplyGate {
    pub fn new() -> ReplyGate {
        ReplyGate {
            by_first_offset: BTreeSet::new(),
            highest: Offset(0),
            released: Offset(0),
            next_timeout: None,
            unsent_pops: Vec::new(),
            latencies: new_latencies(),
        }
    }

    #[inline]
    pub fn has_holds(&self) -> bool {
        !self.by_first_offset.is_empty()
    }

    /// Nothing up to here needs to be held.
    #[inline]
    pub fn released(&self) -> Offset {
        self.released
    }

    /// The lowest and highest offset that anything waits for.
    #[inline]
    pub fn span(&self) -> Option<(Offset, Offset)> {
        self.by_first_offset.first().map(|&(lowest, _)| (lowest, self.highest))
    }

    pub fn sockets(&self) -> impl Iterator<Item = SocketId> {
        self.by_first_offset.iter().map(|&(_, socket)| socket)
    }

    pub fn oldest(&self, clients: &Clients) -> Option<Moment> {
        self.sockets().filter_map(|socket| clients[socket].holds.first_since()).min()
    }

    #[inline]
    pub fn next_deadline(&self) -> Option<Moment> {
        self.next_timeout
    }

    pub fn latencies(&self) -> &Latencies {
        &self.latencies
    }

    pub fn reset_latencies(&mut self) {
        self.latencies.reset();
    }

    #[inline]
    pub fn hold(
        &mut self,
        socket: SocketId,
        holds: &mut Holds,
        output: impl Iterator<Item = Dependent>,
        is_push: bool,
        env: &Env<impl Host>,
    ) {
        let (since, was_empty, released) = (env.now.moment, holds.len() == 0, self.released);
        for part in output.filter(|part| part.offset > released && part.len > 0) {
            self.highest = self.highest.max(part.offset);
            holds.push(part, is_push, since);
        }
        if let Some(first) = holds.first_offset().filter(|_| was_empty) {
            self.by_first_offset.insert((first, socket));
            let timeout = env.server.config.failover.sync_timeout;
            if self.next_timeout.is_none() && !timeout.is_zero() {
                self.next_timeout = Some(since + timeout);
            }
        }
    }

    /// Lets go of what is confirmed. Returns the gates if some of the rest may have to `fail`.
    #[inline]
    pub fn release(&mut self, clients: &mut Clients, env: &Env<impl Host>) -> Option<Gates> {
        if self.by_first_offset.is_empty() && !env.server.tracks_reads() {
            return None;
        }
        let (gates, now) = (Gates::of(&env.server), env.now.moment);
        self.released = gates.both();
        while let Some(&(_, socket)) =
            self.by_first_offset.first().filter(|(first, _)| *first <= self.released)
        {
            if clients[socket].has_hung_up() && self.recall_overdue_pops(socket, clients, now) {
                continue;
            }
            self.by_first_offset.pop_first();
            let holds = &mut clients[socket].holds;
            let (since, before) = (holds.first_since().unwrap_or(now), holds.len());
            holds.release_up_to(self.released);
            self.by_first_offset.extend(holds.first_offset().map(|first| (first, socket)));
            self.note_time_held(since, before - holds.len(), env);
            clients.mark_dirty(socket);
        }
        let is_late = self.next_timeout.is_some_and(|at| at <= now);
        (is_late || gates.log < self.highest && env.server.storage.is_log_failing()).then_some(gates)
    }

    /// Ends the holds that can wait no longer. `lost_after` is given when this server's writes beyond that
    /// offset will never be confirmed.
    #[cold]
    pub fn fail(
        &mut self,
        gates: Gates,
        lost_after: Option<Offset>,
        clients: &mut Clients,
        env: &Env<impl Host>,
    ) {
        let (timeout, now) = (env.server.config.failover.sync_timeout, env.now.moment);
        let is_log_failing = env.server.storage.is_log_failing();
        let is_lost = |hold: &Hold| lost_after.is_some_and(|last| hold.offset > last);
        let judge = |hold: &Hold| {
            let (is_confirmed, is_logged) = (hold.offset <= gates.replicas, hold.offset <= gates.log);
            let is_late = !timeout.is_zero() && now >= hold.since + timeout;
            match hold.is_push {
                _ if is_confirmed && is_logged => Some(Verdict::Release),
                _ if is_lost(hold) => Some(Verdict::Fail(DEMOTED)),
                true => (is_confirmed && is_log_failing).then_some(Verdict::Release),
                false if !is_logged && is_log_failing => Some(Verdict::Fail(NOT_LOGGED)),
                false => (!is_confirmed && is_late).then_some(Verdict::Fail(TIMED_OUT)),
            }
        };
        let mut next_timeout = None;
        for (_, socket) in mem::take(&mut self.by_first_offset) {
            let Client { holds, sender, client_state, .. } = &mut clients[socket];
            let (since, before) = (holds.first_since().unwrap_or(now), holds.len());
            // In the middle of a script, the output of its connection is with the script.
            if client_state.is_some() {
                holds.end_with(&mut sender.queued, &mut self.unsent_pops, judge);
                // What is left behind an earlier hold must not be judged by the next role's rules.
                if holds.iter().any(is_lost) {
                    holds.end_with(&mut sender.queued, &mut self.unsent_pops, |_| {
                        Some(Verdict::Fail(DEMOTED))
                    });
                }
            }
            if holds.len() < before {
                self.note_time_held(since, before - holds.len(), env);
            }
            let deadline = holds.iter().find(|hold| !hold.is_push).map(|hold| hold.since + timeout);
            next_timeout = next_timeout.into_iter().chain(deadline).min();
            self.by_first_offset.extend(holds.first_offset().map(|first| (first, socket)));
            clients.mark_dirty(socket);
        }
        // One that is overdue but stands behind a push, or waits only for the log, is looked at again.
        let soonest = |at: Moment| if at <= now { now + timeout.max(Duration::from_millis(10)) } else { at };
        let is_timed = !timeout.is_zero() && !self.by_first_offset.is_empty();
        self.next_timeout = is_timed.then(|| next_timeout.map_or(now + timeout, soonest));
        if self.by_first_offset.is_empty() {
            self.highest = Offset(0);
        }
    }

    /// After a barrier, whose new settings or role may have moved the gates either way.
    pub fn adopt(&mut self, env: &Env<impl Host>) {
        self.released = Gates::of(&env.server).both();
        if self.by_first_offset.is_empty() {
            self.highest = Offset(0);
        } else if !env.server.config.failover.sync_timeout.is_zero() {
            self.next_timeout.get_or_insert(env.now.moment);
        }
    }

    /// For a connection to which nothing more is sent.
    pub fn drop_holds(&mut self, socket: SocketId, holds: Holds, env: &Env<impl Host>) {
        let Some((first, since)) = holds.first_offset().zip(holds.first_since()) else { return };
        self.by_first_offset.remove(&(first, socket));
        self.note_time_held(since, holds.len(), env);
        self.unsent_pops.extend(holds.into_pops());
    }

    /// For a client that has hung up. Returns whether it had any.
    #[cold]
    pub fn recall_overdue_pops(&mut self, socket: SocketId, clients: &mut Clients, now: Moment) -> bool {
        let client = &clients[socket];
        let is_overdue = |since| client.has_given_up() || now.since(since) >= POP_GRACE;
        client.holds.first_pop_since().is_some_and(is_overdue) && self.recall_pops(socket, clients)
    }

    pub fn recall_all_pops(&mut self, clients: &mut Clients) {
        self.sockets()
            .collect::<Vec<_>>()
            .into_iter()
            .for_each(|socket| _ = self.recall_pops(socket, clients));
    }

    fn recall_pops(&mut self, socket: SocketId, clients: &mut Clients) -> bool {
        let Client { holds, sender, client_state, .. } = &mut clients[socket];
        // In the middle of a script, the output of its connection is with the script.
        let may_recall = holds.first_pop_since().is_some() && client_state.is_some();
        let Some(first) = holds.first_offset().filter(|_| may_recall) else { return false };
        self.by_first_offset.remove(&(first, socket));
        holds.recall_pops(&mut sender.queued, &RECALLED, &mut self.unsent_pops);
        self.by_first_offset.extend(holds.first_offset().map(|first| (first, socket)));
        clients.mark_dirty(socket);
        true
    }

    /// The pops whose replies will never be sent, until they have gone back.
    #[inline]
    pub fn unsent_pops(&self) -> &[Pop] {
        &self.unsent_pops
    }

    pub fn add_unsent_pop(&mut self, pop: Pop) {
        self.unsent_pops.push(pop);
    }

    pub fn take_unsent_pops(&mut self) -> Vec<Pop> {
        mem::take(&mut self.unsent_pops)
    }

    #[inline]
    pub fn note_time_held(&mut self, since: Moment, replies: usize, env: &Env<impl Host>) {
        let micros = env.now.moment.since(since).as_micros() as u64;
        record_latency(&mut self.latencies, micros, replies as u64);
        if micros.saturating_mul(1000) >= env.server.config.monitoring.spike_nanos() {
            env.server.incidents.add_spike(
                SpikeEvent::HeldReply,
                env.now.since_epoch.as_secs() as i64,
                micros / 1000,
            );
        }
    }
}
