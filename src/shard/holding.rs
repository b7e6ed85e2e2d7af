//! Replies and pushes that are held until the write that they depend on is safe: in the log, and under
//! `sync-replicas` on that many replicas.
//!
//! They stay in the connection's output, which is sent only up to the first of them. So later commands run
//! meanwhile, and the order of replies needs no care.

use std::collections::{BTreeSet, VecDeque};
use std::mem;
use std::time::Duration;

use bytes::Buf;

use super::batch::Dependent;
use super::{Host, Shard};
use crate::base::Offset;
use crate::base::time::Moment;
use crate::commands::Error;
use crate::config::Fsync;
use crate::net::SocketId;
use crate::protocol::{Output, Protocol, Reply};
use crate::stats::{Latencies, SpikeEvent, new_latencies};
use crate::store::Pop;

const TIMED_OUT: Error = Error::coded(
    "UNCONFIRMED the replicas did not confirm the write within sync-timeout; it may or may not survive",
);
const NOT_LOGGED: Error =
    Error::coded("UNCONFIRMED the write could not be stored in the log; it may or may not survive");
const DEMOTED: Error =
    Error::coded("UNCONFIRMED this server is no longer the primary; the write may or may not survive");

const RECALLED: Error = Error::coded("UNCONFIRMED the pop could not be confirmed, so what it took goes back");

/// One connection's held output, in order.
#[derive(Default)]
pub(super) struct Holds {
    queue: VecDeque<Hold>,
    /// What the first byte of the output counts as, which keeps `start` right as bytes are sent.
    origin: usize,
    /// How many of them are of pops.
    pops: usize,
}

struct Hold {
    start: usize,
    len: usize,
    offset: Offset,
    since: Moment,
    is_push: bool,
    pop: Option<Box<Pop>>,
}

impl Holds {
    /// How much of the output may be sent.
    #[inline]
    pub fn sendable(&self) -> usize {
        self.queue.front().map_or(usize::MAX, |first| first.start.wrapping_sub(self.origin))
    }

    #[inline]
    pub fn note_sent(&mut self, len: usize) {
        self.origin = self.origin.wrapping_add(len);
    }

    pub fn first_since(&self) -> Option<Moment> {
        self.queue.front().map(|first| first.since)
    }

    #[inline]
    fn first_offset(&self) -> Option<Offset> {
        self.queue.front().map(|first| first.offset)
    }

    /// When the oldest reply of a pop was held.
    pub fn first_pop_since(&self) -> Option<Moment> {
        self.queue.iter().take_while(|_| self.pops > 0).find(|hold| hold.pop.is_some()).map(|hold| hold.since)
    }

    fn pop_first_if(&mut self, is_over: impl FnOnce(&Hold) -> bool) -> Option<Hold> {
        self.queue
            .pop_front_if(|hold| is_over(hold))
            .inspect(|hold| self.pops -= usize::from(hold.pop.is_some()))
    }

    /// Puts an error in place of each pop's reply, wherever in the output that is.
    fn recall_pops(&mut self, output: &mut Output, unsent: &mut Vec<Pop>) {
        let (mut rest, mut rest_starts) = (mem::take(output), self.origin);
        for mut hold in mem::take(&mut self.queue) {
            rest.move_to(output, hold.start.wrapping_sub(rest_starts));
            rest_starts = hold.start;
            if let Some(pop) = hold.pop.take() {
                rest.advance(hold.len);
                rest_starts = rest_starts.wrapping_add(hold.len);
                Reply::new(output, Protocol::Resp2).error(RECALLED);
                unsent.push(*pop);
            } else {
                self.queue.push_back(Hold { start: self.origin.wrapping_add(output.len()), ..hold });
            }
        }
        rest.move_to(output, rest.len());
        self.pops = 0;
    }

    /// Goes through the first holds for as long as `judge` ends them, and puts errors in place of replies.
    fn end_with(
        &mut self,
        output: &mut Output,
        unsent: &mut Vec<Pop>,
        judge: impl Fn(&Hold) -> Option<Verdict>,
    ) {
        let mut rest = mem::take(output);
        while let Some(verdict) = self.queue.front().and_then(&judge) {
            let Hold { start, len, is_push, pop, .. } = self.pop_first_if(|_| true).expect("it was judged");
            let Verdict::Fail(error) = verdict else { continue };
            unsent.extend(pop.map(|pop| *pop));
            rest.move_to(output, start.wrapping_sub(self.origin));
            rest.advance(len);
            self.origin = start.wrapping_add(len);
            if !is_push {
                Reply::new(output, Protocol::Resp2).error(error);
            }
        }
        self.origin = self.origin.wrapping_sub(output.len());
        rest.move_to(output, rest.len());
    }
}

enum Verdict {
    Release,
    /// A push is dropped instead.
    Fail(Error),
}

/// The connections that have holds.
pub(super) struct Held {
    by_first_offset: BTreeSet<(Offset, SocketId)>,
    pub highest: Offset,
    /// Nothing up to here needs to be held.
    pub released: Offset,
    pub next_timeout: Option<Moment>,
    /// The pops whose replies will never be sent, until they have gone back.
    pub unsent_pops: Vec<Pop>,
    pub next_put_back: Moment,
    pub latencies: Latencies,
}

impl Held {
    pub fn new() -> Held {
        Held {
            by_first_offset: BTreeSet::new(),
            highest: Offset(0),
            released: Offset(0),
            next_timeout: None,
            unsent_pops: Vec::new(),
            next_put_back: Moment(0),
            latencies: new_latencies(),
        }
    }

    pub fn sockets(&self) -> impl Iterator<Item = SocketId> {
        self.by_first_offset.iter().map(|&(_, socket)| socket)
    }

    /// The lowest and highest offset that anything waits for.
    pub fn span(&self) -> Option<(Offset, Offset)> {
        self.by_first_offset.first().map(|&(lowest, _)| (lowest, self.highest))
    }
}

/// How far each condition for a reply is met.
#[derive(Clone, Copy)]
pub(super) struct Gates {
    pub replicas: Offset,
    pub log: Offset,
}

impl<H: Host> Shard<H> {
    pub(super) fn gates(&self) -> Gates {
        let (server, persistence) = (&*self.server, &self.server.config.persistence);
        let log = match (server.storage.usable_log(), persistence.fsync) {
            (Some(log), Fsync::Always) => log.synced(),
            (Some(log), _) => log.written(),
            (None, Fsync::Always) if persistence.is_log_on => Offset(0),
            // Until its first base is on disk the log is no use, so waiting for it would only stall.
            (None, _) => Offset::MAX,
        };
        Gates { replicas: server.confirmed_offset(), log }
    }

    /// Holds the replies that the executor has just listed.
    #[inline]
    pub(super) fn hold_replies(&mut self, socket: SocketId) {
        if self.dependents.is_empty() {
            return;
        }
        let mut dependents = mem::take(&mut self.dependents);
        self.hold(socket, dependents.drain(..), false);
        self.dependents = dependents;
    }

    #[inline]
    pub(super) fn hold(&mut self, socket: SocketId, output: impl Iterator<Item = Dependent>, is_push: bool) {
        let (holds, held, since) = (&mut self.clients[socket].holds, &mut self.held, self.now.moment);
        let was_empty = holds.queue.is_empty();
        for Dependent { start, len, offset, pop } in
            output.filter(|part| part.offset > held.released && part.len > 0)
        {
            holds.pops += usize::from(pop.is_some());
            holds.queue.push_back(Hold {
                start: holds.origin.wrapping_add(start),
                len,
                offset,
                since,
                is_push,
                pop,
            });
            held.highest = held.highest.max(offset);
        }
        if let Some(first) = holds.first_offset().filter(|_| was_empty) {
            held.by_first_offset.insert((first, socket));
            let timeout = self.server.config.failover.sync_timeout;
            if held.next_timeout.is_none() && !timeout.is_zero() {
                held.next_timeout = Some(since + timeout);
            }
        }
    }

    #[inline]
    pub(super) fn release_holds(&mut self) {
        if self.held.by_first_offset.is_empty() && !self.server.tracks_reads() {
            return;
        }
        let gates = self.gates();
        let released = gates.replicas.min(gates.log);
        self.held.released = released;
        while let Some(&(_, socket)) =
            self.held.by_first_offset.first().filter(|(first, _)| *first <= released)
        {
            if self.clients[socket].hung_up && self.recall_overdue_pops(socket) {
                continue;
            }
            self.held.by_first_offset.pop_first();
            let (holds, now) = (&mut self.clients[socket].holds, self.now.moment);
            let (since, before) = (holds.first_since().unwrap_or(now), holds.queue.len());
            while holds.pop_first_if(|hold| hold.offset <= released).is_some() {}
            let replies = before - holds.queue.len();
            self.held.by_first_offset.extend(holds.first_offset().map(|first| (first, socket)));
            self.note_time_held(since, replies);
            self.clients.mark_dirty(socket);
        }
        let is_late = self.held.next_timeout.is_some_and(|at| at <= self.now.moment);
        if is_late || gates.log < self.held.highest && self.server.storage.is_log_failing() {
            self.fail_holds(gates, None);
        }
    }

    /// Ends the holds that can wait no longer. `lost_after` is given when this server's writes beyond that
    /// offset will never be confirmed.
    #[cold]
    pub(super) fn fail_holds(&mut self, gates: Gates, lost_after: Option<Offset>) {
        let (timeout, now) = (self.server.config.failover.sync_timeout, self.now.moment);
        let is_log_failing = self.server.storage.is_log_failing();
        let judge = |hold: &Hold| {
            let (is_confirmed, is_logged) = (hold.offset <= gates.replicas, hold.offset <= gates.log);
            let is_late = !timeout.is_zero() && now >= hold.since + timeout;
            match hold.is_push {
                _ if is_confirmed && is_logged => Some(Verdict::Release),
                _ if lost_after.is_some_and(|last| hold.offset > last) => Some(Verdict::Fail(DEMOTED)),
                true => (is_confirmed && is_log_failing).then_some(Verdict::Release),
                false if !is_logged && is_log_failing => Some(Verdict::Fail(NOT_LOGGED)),
                false => (!is_confirmed && is_late).then_some(Verdict::Fail(TIMED_OUT)),
            }
        };
        if let Some(since) = self.oldest_hold().filter(|&since| !timeout.is_zero() && now >= since + timeout)
        {
            // Its client is about to try again.
            self.begin_stall(since);
        }
        let mut next_timeout = None;
        for (_, socket) in mem::take(&mut self.held.by_first_offset) {
            let client = &mut self.clients[socket];
            // In the middle of a script, the output of its connection is with the script.
            if client.client_state.is_some() {
                let (since, before) = (client.holds.first_since().unwrap_or(now), client.holds.queue.len());
                let unsent = &mut self.held.unsent_pops;
                client.holds.end_with(&mut client.sender.queued, unsent, judge);
                // What is left behind an earlier hold must not be judged by the next role's rules.
                if client.holds.queue.iter().any(|hold| lost_after.is_some_and(|last| hold.offset > last)) {
                    client
                        .holds
                        .end_with(&mut client.sender.queued, unsent, |_| Some(Verdict::Fail(DEMOTED)));
                }
                let ended = before - client.holds.queue.len();
                if ended > 0 {
                    self.note_time_held(since, ended);
                }
            }
            let client = &self.clients[socket];
            let deadline =
                client.holds.queue.iter().find(|hold| !hold.is_push).map(|hold| hold.since + timeout);
            next_timeout = next_timeout.into_iter().chain(deadline).min();
            self.held.by_first_offset.extend(client.holds.first_offset().map(|first| (first, socket)));
            self.clients.mark_dirty(socket);
        }
        // One that is overdue but stands behind a push, or waits only for the log, is looked at again.
        let soonest = |at: Moment| if at <= now { now + timeout.max(Duration::from_millis(10)) } else { at };
        let is_timed = !timeout.is_zero() && !self.held.by_first_offset.is_empty();
        self.held.next_timeout = is_timed.then(|| next_timeout.map_or(now + timeout, soonest));
        if self.held.by_first_offset.is_empty() {
            self.held.highest = Offset(0);
        }
    }

    /// After a barrier, whose new settings or role may have moved the gates either way.
    pub(super) fn review_holds(&mut self) {
        let gates = self.gates();
        self.held.released = gates.replicas.min(gates.log);
        if self.held.by_first_offset.is_empty() {
            self.held.highest = Offset(0);
        } else if !self.server.config.failover.sync_timeout.is_zero() {
            self.held.next_timeout.get_or_insert(self.now.moment);
        }
        self.release_holds();
    }

    pub(super) fn drop_holds(&mut self, socket: SocketId) {
        let holds = mem::take(&mut self.clients[socket].holds);
        let Some((first, since)) = holds.first_offset().zip(holds.first_since()) else { return };
        self.held.by_first_offset.remove(&(first, socket));
        self.note_time_held(since, holds.queue.len());
        self.held.unsent_pops.extend(holds.queue.into_iter().filter_map(|hold| Some(*hold.pop?)));
    }

    /// Returns whether there were any.
    pub(super) fn recall_pops(&mut self, socket: SocketId) -> bool {
        let client = &mut self.clients[socket];
        // In the middle of a script, the output of its connection is with the script.
        let Some(first) =
            client.holds.first_offset().filter(|_| client.holds.pops > 0 && client.client_state.is_some())
        else {
            return false;
        };
        self.held.by_first_offset.remove(&(first, socket));
        client.holds.recall_pops(&mut client.sender.queued, &mut self.held.unsent_pops);
        self.held.by_first_offset.extend(client.holds.first_offset().map(|first| (first, socket)));
        self.clients.mark_dirty(socket);
        true
    }

    pub(super) fn oldest_hold(&self) -> Option<Moment> {
        self.held.sockets().filter_map(|socket| self.clients[socket].holds.first_since()).min()
    }

    #[inline]
    pub(super) fn note_time_held(&mut self, since: Moment, replies: usize) {
        let micros = self.now.moment.since(since).as_micros() as u64;
        self.held.latencies.saturating_record_n(micros, replies as u64);
        if micros.saturating_mul(1000) >= self.server.config.monitoring.spike_nanos() {
            self.server.incidents.add_spike(
                SpikeEvent::HeldReply,
                self.now.since_epoch.as_secs() as i64,
                micros / 1000,
            );
        }
    }
}
