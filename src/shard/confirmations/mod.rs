//! All that waits for writes to be confirmed: `WAIT`, held replies, and during a stall new writes.

mod reply_gate;
mod stall_watch;
#[cfg(test)]
mod tests;
mod wait_command;

use std::mem;
use std::ops::RangeInclusive;
use std::time::Duration;

use self::reply_gate::{Gates, ReplyGate};
use self::stall_watch::StallWatch;
use super::batch::Dependent;
use super::clients::{Client, Clients, GIVING_UP};
use super::env::TICK;
use super::{Env, Host};
use crate::base::Offset;
use crate::base::time::Moment;
use crate::commands::Error;
use crate::config::Fsync;
use crate::control::{DiskJob, ServerState, Stopping, UnsentPops};
use crate::net::SocketId;
use crate::replication::Need;
use crate::stats::HeldReport;
use crate::store::slots::SlotSet;
use crate::store::{Pop, slot_of};

pub use wait_command::WaitCommands;

pub struct Confirmations {
    waits: WaitCommands,
    gate: ReplyGate,
    stall: StallWatch,
    /// The positions that the other shards wake this one for.
    announced: Option<RangeInclusive<Offset>>,
    next_put_back: Moment,
}

/// How far the logs must come for something here to go on.
#[derive(Clone, Copy, Default)]
pub struct LogNeeds {
    pub written: Option<Offset>,
    pub synced: Option<Offset>,
}

impl Confirmations {
    pub fn new() -> Confirmations {
        Confirmations {
            waits: WaitCommands::new(),
            gate: ReplyGate::new(),
            stall: StallWatch::default(),
            announced: None,
            next_put_back: Moment(0),
        }
    }

    #[inline]
    pub fn waits(&self) -> &WaitCommands {
        &self.waits
    }

    /// Nothing up to here needs to be held.
    #[inline]
    pub fn released(&self) -> Offset {
        self.gate.released()
    }

    /// The beginning of a stall that new writes are to wait out.
    #[inline]
    pub fn stalled_since(&self) -> Option<Moment> {
        self.stall.holds_writes_since()
    }

    /// Returns whether the connection can go straight on.
    #[inline]
    pub fn wait(
        &mut self,
        socket: SocketId,
        client: &mut Client,
        need: Need,
        timeout: Option<Duration>,
        muted: bool,
        env: &Env<impl Host>,
    ) -> bool {
        self.waits.wait(socket, client, need, timeout, muted, env)
    }

    pub fn unblock(
        &mut self,
        socket: SocketId,
        error: Option<Error>,
        clients: &mut Clients,
        env: &Env<impl Host>,
    ) {
        self.waits.end(socket, error, clients, env);
    }

    /// For a connection that is leaving.
    pub fn forget_waiter(&mut self, client: &mut Client) {
        self.waits.forget(client);
    }

    #[inline]
    pub fn hold(
        &mut self,
        socket: SocketId,
        clients: &mut Clients,
        output: impl Iterator<Item = Dependent>,
        is_push: bool,
        env: &Env<impl Host>,
    ) {
        self.gate.hold(socket, &mut clients[socket].holds, output, is_push, env);
    }

    #[inline]
    pub fn has_holds(&self) -> bool {
        self.gate.has_holds()
    }

    /// For a connection to which nothing more is sent.
    pub fn drop_holds(&mut self, socket: SocketId, client: &mut Client, env: &Env<impl Host>) {
        self.gate.drop_holds(socket, mem::take(&mut client.holds), env);
    }

    /// A write has waited out a stall or a slow disk.
    pub fn note_time_paused(&mut self, since: Moment, env: &Env<impl Host>) {
        self.gate.note_time_held(since, 1, env);
    }

    /// A client that gives up on a reply is about to send its write again.
    pub fn note_hang_up(&mut self, socket: SocketId, clients: &mut Clients, env: &Env<impl Host>) {
        let (client, now) = (&clients[socket], env.now.moment);
        if let Some(since) =
            client.holds.first_since().filter(|&since| client.has_given_up() && now.since(since) >= GIVING_UP)
        {
            self.stall.begin(since, &self.gate, env);
        }
        self.recall_overdue_pops(socket, clients, now);
    }

    /// For a client that has hung up.
    pub fn recall_overdue_pops(&mut self, socket: SocketId, clients: &mut Clients, now: Moment) {
        self.gate.recall_overdue_pops(socket, clients, now);
    }

    /// Once in each turn.
    #[inline]
    pub fn poll(&mut self, clients: &mut Clients, env: &mut Env<impl Host>) {
        self.waits.release_satisfied(clients, env);
        self.waits.time_out(clients, env);
        self.release_replies(clients, env);
        self.stall.poll(env);
    }

    #[inline]
    fn release_replies(&mut self, clients: &mut Clients, env: &Env<impl Host>) {
        let Some(gates) = self.gate.release(clients, env) else { return };
        let timeout = env.server.config.failover.sync_timeout;
        // A client that is told of a timeout tries again too.
        if let Some(since) =
            self.gate.oldest(clients).filter(|&since| !timeout.is_zero() && env.now.moment >= since + timeout)
        {
            self.stall.begin(since, &self.gate, env);
        }
        self.gate.fail(gates, None, clients, env);
    }

    pub fn tick(&mut self, clients: &Clients, env: &Env<impl Host>) {
        self.stall.tick(&self.gate, clients, env);
    }

    #[inline]
    pub fn next_deadline(&self) -> Option<Moment> {
        let first_waiter = self.waits.waiters().first_deadline().map(|(deadline, _)| deadline);
        first_waiter.into_iter().chain(self.gate.next_deadline()).min()
    }

    /// Tells the other shards which acknowledgements to wake this one for, and returns the same for the logs.
    /// Call `look_again` once that is known too, in case one has just come.
    pub fn announce(&mut self, has_paused_clients: bool, env: &Env<impl Host>) -> LogNeeds {
        let (server, sequencer, waiters) = (&*env.server, &env.shared.sequencer, self.waits.waiters());
        let until = self.stall.holds_writes_until().filter(|_| has_paused_clients);
        let span = cover(self.gate.span(), until.zip(until));
        let positions = waiters.positions(server.replicas.attached().len()).map(RangeInclusive::into_inner);
        // In a group, a wait needs this server's log too.
        let logged = cover(span, positions.filter(|_| server.group.terms().is_some()));
        let positions = cover(positions, span.filter(|_| server.replicas_awaited() > 0));
        let positions = positions.map(|(lowest, highest)| lowest..=highest);
        if positions != self.announced {
            sequencer.announce_waiters(env.id, positions.as_ref());
            self.announced = positions;
        }
        sequencer.announce_sync_waiters(env.id, waiters.has_any_for_sync());
        let Some(log) = server.storage.usable_log() else { return LogNeeds::default() };
        let beyond = |mark: Offset| {
            logged.filter(|&(_, highest)| highest > mark).map(|(lowest, _)| lowest.max(mark.next()))
        };
        let for_replies = match server.config.persistence.fsync {
            Fsync::Always => LogNeeds { written: None, synced: beyond(log.synced()) },
            _ => LogNeeds { written: beyond(log.written()), synced: None },
        };
        for_replies.and(LogNeeds { written: None, synced: waiters.first_for_local_sync() })
    }

    pub fn look_again(&mut self, clients: &mut Clients, env: &Env<impl Host>) {
        self.waits.release_satisfied(clients, env);
        self.release_replies(clients, env);
        if self.stalled_since().is_some() {
            self.stall.poll(env);
        }
    }

    /// Settles, under the old server state, what depends on its role or its offsets. Returns the offset up to which
    /// no read needs to be held under the next.
    pub fn leave_role(&mut self, next: &ServerState, clients: &mut Clients, env: &Env<impl Host>) -> Offset {
        let (server, gates) = (&*env.server, Gates::of(&env.server));
        if next.dataset_id != server.dataset_id {
            self.gate.fail(gates, Some(gates.both()), clients, env);
            self.waits.forget_syncs();
        } else if next.is_replica() && !server.is_replica() {
            self.gate.fail(gates, Some(gates.replicas), clients, env);
            self.waits.evict_all(next, clients, env);
        } else if next.storage.is_broken && !server.storage.is_broken {
            // With no log they would be let through, although they never reached one.
            self.gate.fail(gates, None, clients, env);
        }
        // What has been confirmed stays so, even if the next state asks for more.
        if next.tracks_reads() { gates.both() } else { Offset::MAX }
    }

    pub fn adopt(&mut self, before: &ServerState, clients: &mut Clients, env: &Env<impl Host>) {
        self.gate.adopt(env);
        self.release_replies(clients, env);
        self.stall.adopt(before, env);
        if env.server.recalls_pops {
            self.gate.recall_all_pops(clients);
        }
        self.waits.adopt(before, clients, env);
    }

    /// For a woken pop whose client has gone.
    pub fn add_unsent_pop(&mut self, pop: Pop) {
        self.gate.add_unsent_pop(pop);
    }

    /// Whether something that was popped has yet to reach its client or to go back.
    pub fn has_unsent_pops(&self, clients: &Clients, server: &ServerState) -> bool {
        let is_held = |socket| clients[socket].holds.first_pop_since().is_some();
        !server.is_replica() && (!self.gate.unsent_pops().is_empty() || self.gate.sockets().any(is_held))
    }

    pub fn has_unsent_pops_in(&self, slots: &SlotSet, clients: &Clients) -> bool {
        let held = self.gate.sockets().flat_map(|socket| clients[socket].holds.pops());
        held.chain(self.gate.unsent_pops()).any(|pop| slots.has(slot_of(pop.key())))
    }

    /// No stall or limit keeps pops from going back. Only a promise that the data will not change does.
    #[inline]
    pub fn may_put_back(&self, env: &Env<impl Host>) -> bool {
        let (server, now) = (&*env.server, env.now.moment);
        if self.gate.unsent_pops().is_empty() || server.is_replica() {
            return false;
        }
        let is_sealed = server.stopping.is_some_and(Stopping::is_final);
        let is_paused = server.client_pause.is_some_and(|pause| now < pause.until);
        // Each job may lift all that earlier ones have put back, and in a stall nobody can see the result anyway.
        let is_early = self.stalled_since().is_some() && now < self.next_put_back;
        !is_sealed && (server.recalls_pops || !is_paused && !is_early)
    }

    /// For the job that puts them back.
    pub fn take_unsent_pops(&mut self, now: Moment) -> Vec<Pop> {
        self.next_put_back = now + TICK;
        self.gate.take_unsent_pops()
    }

    /// On a replica they cannot go back, and so go to a file.
    #[inline]
    pub fn keep_stranded_pops(&mut self, env: &mut Env<impl Host>) {
        if self.gate.unsent_pops().is_empty()
            || !env.server.is_replica()
            || env.server.role().is_handing_over()
        {
            return;
        }
        let (commands, kept_for) =
            (Pop::as_commands(self.gate.take_unsent_pops()), env.server.config.failover.discarded_kept_for);
        if !kept_for.is_zero() {
            env.host.start_disk_job(DiskJob::KeepPops(UnsentPops {
                commands,
                at: env.now.unix_ms(),
                kept_for,
            }));
        }
    }

    /// `paused` are the clients whose next command waits.
    pub fn report(&self, paused: impl Iterator<Item = SocketId>, clients: &Clients) -> HeldReport {
        let stalled = paused
            .take_while(|_| self.stalled_since().is_some())
            .filter(|&socket| clients[socket].holds.len() == 0);
        HeldReport {
            clients: self.gate.sockets().chain(stalled).count(),
            oldest: self.gate.oldest(clients),
            latencies: self.gate.latencies().clone(),
        }
    }

    pub fn reset_latencies(&mut self) {
        self.waits.reset_latencies();
        self.gate.reset_latencies();
    }
}

impl LogNeeds {
    pub fn and(self, other: LogNeeds) -> LogNeeds {
        let first = |one: Option<Offset>, other| one.into_iter().chain(other).min();
        LogNeeds { written: first(self.written, other.written), synced: first(self.synced, other.synced) }
    }
}

/// Of two spans, each from its lowest to its highest offset.
#[inline]
fn cover(one: Option<(Offset, Offset)>, other: Option<(Offset, Offset)>) -> Option<(Offset, Offset)> {
    match (one, other) {
        (Some(one), Some(other)) => Some((one.0.min(other.0), one.1.max(other.1))),
        _ => one.or(other),
    }
}
