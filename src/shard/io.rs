//! The half of a shard that needs no keys: its sockets, its log and its timers.
//!
//! It is all that a host can reach when it hands over events, and all that a long script's callback borrows. So
//! nothing that runs in the middle of a script can touch a slice.

use std::fmt::Display;
use std::mem;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::batch::Batch;
use super::clients::Clients;
use super::confirmations::Confirmations;
use super::connections::Connections;
use super::control::ControlQueue;
use super::downstream::Downstream;
use super::env::TICK;
use super::message::{Change, Inbox, Urgent};
use super::metrics::Metrics;
use super::moves::Moves;
use super::notices::Notices;
use super::persistence::Persistence;
use super::upstream::Upstream;
use super::{Env, Host, Message};
use crate::base::Offset;
use crate::base::memory::Exempt;
use crate::base::time::{Moment, Now};
use crate::commands::Error;
use crate::commands::Flags;
use crate::control::storage_schedule::is_storage_work_due;
use crate::control::{Directive, LinkState, ServerState};
use crate::log::LogIo;
use crate::net::{Peer, SocketId};
use crate::order::Ticket;
use crate::replication::Replica;
use crate::stats::{ClientKind, ClientRow, CommandStats, Report};
use crate::store::{Notice, Slice};

pub struct ShardIo<H> {
    pub env: Env<H>,
    pub(super) inbox: Inbox,
    pub(super) clients: Clients,
    pub(super) connections: Connections,
    pub(super) moves: Moves,
    pub(super) notices: Notices,
    pub(super) confirmations: Confirmations,
    pub(super) downstream: Downstream,
    pub(super) upstream: Upstream,
    pub(super) persistence: Persistence,
    pub(super) control: ControlQueue,
    pub(super) metrics: Metrics,
    /// Evictions fill the backlog, the feeds and the log, so counting those would call for ever more evictions.
    buffers: Exempt,
    next_tick: Moment,
    has_announced_busy: bool,
}

/// What its host calls.
impl<H: Host> ShardIo<H> {
    pub fn server(&self) -> &ServerState {
        &self.env.server
    }

    pub fn now(&self) -> Now {
        self.env.now
    }

    /// Call before handing over events, with a time no earlier than their arrival.
    pub fn set_now(&mut self, now: Now) {
        self.env.now = now;
    }

    pub fn count_sleep(&mut self, was_called: bool) {
        self.env.stats.shard_sleeps += 1;
        self.env.stats.shard_wakeups += u64::from(was_called);
    }

    /// `has_seat` is whether `maxclients` leaves room for it.
    pub fn handle_accepted(&mut self, socket: SocketId, peer: Peer, has_seat: bool) {
        self.connections.accept(socket, peer, has_seat, &mut self.clients, &mut self.env);
    }

    /// A replica's connection has finished its handshake, here or on another shard.
    pub fn handle_link(&mut self, socket: SocketId, replica: Arc<Replica>) {
        self.downstream.handle_link(socket, replica, &mut self.env);
    }

    pub fn handle_connected(&mut self, socket: SocketId, peer: Peer) {
        self.upstream.handle_connected(socket, peer, &mut self.env);
    }

    #[inline]
    pub fn handle_bytes(&mut self, socket: SocketId, bytes: &[u8]) {
        let owner = self.owner_of(socket);
        self.env.stats.replication_bytes_in += if owner == Owner::Client { 0 } else { bytes.len() as u64 };
        match owner {
            Owner::Client => {
                if !self.clients.handle_bytes(socket, bytes, &mut self.env) {
                    self.connections.disconnect(socket, &mut self.clients, &mut self.confirmations);
                }
            }
            Owner::Downstream => self.downstream.handle_bytes(socket, bytes, self.env.now.moment),
            Owner::Upstream => self.upstream.handle_bytes(socket, bytes, &mut self.env),
        }
    }

    #[inline]
    pub fn handle_sent(&mut self, socket: SocketId) {
        match self.owner_of(socket) {
            Owner::Client => {
                self.clients.handle_sent(socket);
                self.moves.consider(socket, &mut self.clients, &mut self.env);
            }
            Owner::Downstream => self.downstream.handle_sent(socket, self.env.now.moment),
            Owner::Upstream => self.upstream.handle_sent(socket),
        }
    }

    /// The peer will send no more, and after an error it takes no more either.
    pub fn handle_closed(&mut self, socket: SocketId, error: Option<&dyn Display>) {
        let why = error.unwrap_or(&"it closed the connection");
        match self.owner_of(socket) {
            Owner::Client => self.connections.handle_closed(
                socket,
                error.is_some(),
                &mut self.clients,
                &mut self.confirmations,
                &self.env,
            ),
            Owner::Downstream => self.downstream.handle_closed(socket, why),
            Owner::Upstream => self.upstream.handle_closed(socket, why, &mut self.env),
        }
    }

    pub fn handle_log_io(&mut self, io: LogIo, result: std::io::Result<usize>) {
        self.persistence.handle_log_io(io, result, self.env.now.moment);
    }

    #[inline]
    pub fn handle_message(&mut self, message: Message) {
        match self.inbox.put(message) {
            Some(Urgent::ControlEvent(event)) => self.control.push(event),
            Some(Urgent::Arrival(traveller)) => {
                self.moves.handle_arrival(traveller, &mut self.clients, &mut self.env)
            }
            None => {}
        }
    }

    /// Whether the last message has brought new settings. A turn must then come before the next new connection, whose
    /// client may have heard that they hold.
    #[inline]
    pub fn has_change_to_adopt(&self) -> bool {
        self.inbox.ends_with_change()
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Owner {
    Client,
    Downstream,
    Upstream,
}

impl<H: Host> ShardIo<H> {
    pub(super) fn new(env: Env<H>) -> Self {
        ShardIo {
            inbox: Inbox::default(),
            clients: Clients::default(),
            connections: Connections::default(),
            moves: Moves::default(),
            notices: Notices::new(env.placement.shards()),
            confirmations: Confirmations::new(),
            downstream: Downstream::new(&env),
            upstream: Upstream::new(&env),
            persistence: Persistence::default(),
            control: ControlQueue::default(),
            metrics: Metrics::new(env.now.moment),
            buffers: Exempt::default(),
            next_tick: env.now.moment,
            has_announced_busy: false,
            env,
        }
    }

    #[inline]
    fn owner_of(&self, socket: SocketId) -> Owner {
        if self.clients.contains(socket) {
            Owner::Client
        } else if self.downstream.has(socket) {
            Owner::Downstream
        } else {
            Owner::Upstream
        }
    }

    /// Begins a turn: acts on acknowledgements, the log's progress and the time.
    #[inline]
    pub(super) fn poll(&mut self) {
        let ShardIo { env, clients, connections, confirmations, .. } = self;
        self.downstream.take_acknowledgements(env);
        self.persistence.poll(env);
        confirmations.poll(clients, env);
        confirmations.keep_stranded_pops(env);
        connections.poll(clients, confirmations, env);

        if env.now.moment >= self.next_tick {
            self.tick();
        }
        self.deliver_due_notices();
        self.control.poll(&mut self.env);
        if let Some(kind) = self.env.server.script.busy_with() {
            let batch = self.gather(Some(&Error::busy(kind)));
            assert!(batch.is_none(), "a command that is allowed while busy needs a ticket");
        }
    }

    /// Those of later tickets wait for the outcome of a barrier.
    #[inline]
    pub(super) fn deliver_due_notices(&mut self) {
        while !self.env.is_at_barrier
            && self.notices.has_waiting(&self.env)
            && let Some(notices) = self.notices.take_due(&self.env)
        {
            self.deliver(notices);
        }
    }

    /// Returns whether that is all of them. If not, the shard is woken when it may be.
    pub(super) fn deliver_notices_before(&mut self, ticket: Ticket) -> bool {
        let have_all_come = self.notices.have_come_up_to(ticket, &self.env);
        while have_all_come && let Some(notices) = self.notices.take_before(ticket) {
            self.deliver(notices);
        }
        have_all_come
    }

    /// Takes what the shard's own job has left, and delivers what need not wait for its end.
    pub(super) fn send_notices(&mut self, notices: impl Iterator<Item = Notice>) {
        notices.for_each(|notice| self.notices.add(notice));
        while let Some(notices) = self.notices.take_own(&self.env) {
            self.deliver(notices);
        }
    }

    pub(super) fn deliver(&mut self, notices: Vec<Notice>) {
        self.connections.deliver(notices, &mut self.clients, &mut self.confirmations, &self.env);
    }

    fn tick(&mut self) {
        let ShardIo { env, clients, connections, confirmations, .. } = self;
        self.next_tick = env.now.moment + TICK;
        self.downstream.tick(env);
        self.upstream.tick(env);
        confirmations.tick(clients, env);
        connections.tick(clients, confirmations, env);
        self.metrics.tick(clients, connections, confirmations, &self.downstream, env);
        if env.is_first_shard() && is_storage_work_due(&env.server, env.now) {
            self.control.ask_for_review();
        }
    }

    #[inline]
    pub(super) fn next_deadline(&self) -> Moment {
        let deadlines = [
            self.connections.next_deadline(&self.confirmations, &self.env),
            self.confirmations.next_deadline(),
            self.downstream.next_deadline(),
            self.control.next_deadline(),
            self.moves.next_deadline(),
        ];
        deadlines.into_iter().flatten().fold(self.next_tick, Moment::min)
    }

    /// `busy` is the error for a script that is busy.
    #[inline]
    pub(super) fn gather(&mut self, busy: Option<&Error>) -> Option<Batch> {
        self.connections.gather(
            busy,
            &self.notices,
            &mut self.clients,
            &mut self.confirmations,
            &mut self.control,
            &mut self.env,
        )
    }

    /// Ends a turn.
    #[inline]
    pub(super) fn flush(&mut self) {
        let ShardIo { env, clients, connections, confirmations, upstream, .. } = self;
        self.persistence.flush(confirmations.waits().local_sync_wanted().max(upstream.sync_wanted()), env);
        if env.placement.shards() > 1 {
            let needs =
                confirmations.announce(connections.paused().has_clients(), env).and(upstream.log_needs());
            env.server.storage.usable_log().inspect(|log| log.announce(env.id, needs.written, needs.synced));
            let was_stalled = confirmations.stalled_since().is_some();
            confirmations.look_again(clients, env);
            if was_stalled {
                connections.paused_mut().poll(clients, confirmations, env);
            }
        }
        // Frames go first, so that replicas work while clients read their replies.
        self.downstream.flush(confirmations.waits(), env);
        upstream.flush(env);
        connections.flush(self.downstream.feeds().len(), clients, confirmations, env);
        if self.moves.has_departures() {
            self.moves.advance(clients, &mut self.inbox, env);
        }
        self.count_buffers();
    }

    #[inline]
    pub(super) fn count_buffers(&mut self) {
        self.buffers.set(self.downstream.bytes_held() + self.persistence.unwritten());
    }

    /// A turn in the middle of a script. Returns the time.
    pub(super) fn take_turn_in_script(&mut self) -> Moment {
        H::take_events(self);
        let is_busy = self.env.server.script.busy_with().is_some();
        if !mem::replace(&mut self.has_announced_busy, is_busy) && is_busy {
            self.env.wake_others(self.env.placement.all());
        }
        self.poll();
        self.flush();
        self.env.now.moment
    }

    /// What a barrier at `offset` is to know of this shard, but for what the executor counts.
    pub(super) fn report(&mut self, offset: Offset, asked: Flags) -> Report {
        let ShardIo { env, clients, connections, confirmations, upstream, .. } = self;
        let (totals, backlog, waits) =
            (clients.totals(env.now.moment), self.downstream.backlog(), confirmations.waits());
        let primary = upstream.session().map(|session| ClientRow::new(session, ClientKind::Primary));
        let rows = clients.rows(confirmations.stalled_since().is_some()).chain(primary);
        let is_syncing = matches!(env.server.role().link(), LinkState::Syncing { .. });
        Report {
            serving_shards: env.shared.serving_shards(),
            stats: env.stats,
            commands: CommandStats::default(),
            wait_latencies: waits.latencies().clone(),
            totals,
            connected: clients.len(),
            blocked: waits.waiters().len() + connections.blocked(clients),
            held: confirmations.report(connections.paused().sockets(clients), clients),
            has_unsent_pops: confirmations.has_unsent_pops(clients, &env.server),
            has_frozen_pops: env
                .server
                .cluster
                .handover()
                .is_some_and(|handover| confirmations.has_unsent_pops_in(&handover.slots, clients)),
            backlog_floor: if env.server.recording { backlog.floor() } else { offset },
            backlog_len: backlog.bytes_held(),
            lua_memory: 0,
            unwritten: self.persistence.unwritten(),
            backlog: if is_syncing || asked.contains(Flags::READS_BACKLOG) {
                backlog.blocks()
            } else {
                Vec::new()
            },
            primary_last_heard: upstream.session().map(|session| session.last_active),
            link_failure: upstream.last_failure().map(String::from),
            clients: if asked.contains(Flags::LISTS_CLIENTS) { rows.collect() } else { Vec::new() },
        }
    }

    /// Takes up what a barrier has decided, with the slice back from it. Returns the state from before.
    pub(super) fn adopt(&mut self, change: &Change, slice: &mut Slice) -> Arc<ServerState> {
        let ShardIo { env, clients, connections, confirmations, .. } = self;
        let next = &change.server;
        slice.unconfirmed.begin(None, confirmations.leave_role(next, clients, env));
        if next.is_replica() && !env.server.is_replica() && next.dataset_id == env.server.dataset_id {
            connections.evict_blocked(clients);
        }
        let before = mem::replace(&mut env.server, next.clone());
        self.persistence.adopt(&before, change.offset, slice, env);
        confirmations.adopt(&before, clients, env);
        self.control.adopt(env);
        self.downstream.adopt(&before, change, slice, env);
        self.upstream.adopt(&before, change.offset, env);
        if !next.config.access.users.is_same_as(&before.config.access.users) {
            connections.adopt_users(clients, confirmations, next);
        }
        if before.is_loading() && !next.is_loading() && env.is_first_shard() {
            env.host.begin_serving();
        }
        if next.group.assignment != before.group.assignment {
            self.metrics.tick(clients, connections, confirmations, &self.downstream, env);
        }
        // A change of role drops the invalidations that are held, and a full sync sends none.
        if (next.dataset_id, next.is_replica()) != (before.dataset_id, before.is_replica()) {
            clients.invalidate_caches();
        }
        change.directives.iter().for_each(|directive| self.obey(directive, slice));
        self.moves.admit_arrivals(&mut self.clients, &mut self.env);
        before
    }

    fn obey(&mut self, directive: &Directive, slice: &mut Slice) {
        let ShardIo { env, clients, connections, confirmations, upstream, .. } = self;
        match directive {
            Directive::Kill(ids) => {
                let is_named = |id| ids.binary_search(&id).is_ok();
                for socket in clients.sockets_of(is_named) {
                    connections.disconnect(socket, clients, confirmations);
                }
                if upstream.session().is_some_and(|session| is_named(session.id)) {
                    upstream.drop_link("CLIENT KILL");
                }
            }
            Directive::Unblock { client, with_error } => {
                for socket in clients.sockets_of(|id| id == *client) {
                    connections.unblock(
                        socket,
                        with_error.then_some(Error::UNBLOCKED),
                        clients,
                        confirmations,
                        env,
                    );
                }
            }
            Directive::Track { tracker, prefixes } => {
                slice.tracked.enrol(tracker, prefixes);
                let Some(target) = tracker.terms.load().redirect.filter(|target| target.shard == env.id)
                else {
                    return;
                };
                match clients.get_mut(target.socket).filter(|client| client.id == target.client) {
                    Some(client) => client.client_state_mut().modes.redirections.add(target.client, tracker),
                    None => tracker.is_redirect_broken.store(true, Relaxed),
                }
            }
            Directive::DisconnectClients => {
                for socket in clients.sockets_where(|client| !client.is_for_discovery()) {
                    connections.close_when_flushed(socket, clients, confirmations);
                }
            }
            Directive::DropClients => {
                for socket in clients.sockets_where(|client| !client.is_for_discovery()) {
                    connections.disconnect(socket, clients, confirmations);
                }
            }
            Directive::StopFailed => connections.fail_shutdowns(clients, env),
            Directive::ResetStats => {
                (env.stats, *connections.command_stats()) = Default::default();
                confirmations.reset_latencies();
            }
        }
    }
}
