//! A connection's state across commands, and what that state lets it do next.

use std::collections::HashSet;

use bytes::Bytes;

use super::admin::psync::ReplconfOptions;
use super::admin::sentinel;
use super::connection::tracking::{Redirections, Tracking};
use super::connection::transaction::{Transaction, WatchedKeys};
use super::scripting::ScriptHabits;
use super::{Aim, Command, Error, Flags, Handler, Origin, Outcome, Reach, Refusal};
use crate::access::Session;
use crate::base::time::Now;
use crate::control::ServerState;
use crate::protocol::{Args, Output, Protocol, Reply};
use crate::stats::{ClientKind, ClientRow, ClientTotals, MonitorLease};
use crate::store::{Placement, Recipient, ShardSet, Topic};

pub struct ClientState {
    pub session: Session,
    pub modes: ClientModes,
}

/// What a connection is in the middle of.
#[derive(Default)]
pub struct ClientModes {
    pub recipient: Recipient,
    pub(super) transaction: Option<Transaction>,
    pub(super) watching: Option<WatchedKeys>,
    /// By `Topic`.
    pub(super) subscriptions: [HashSet<Bytes>; 3],
    pub monitor: Option<MonitorLease>,
    pub(super) replconf_options: Option<Box<ReplconfOptions>>,
    /// What monitors are to hear of its command, once that has ended.
    pub(super) monitor_lines: Vec<u8>,
    /// Whether a command of the running transaction has entered the slow log.
    pub(super) has_slow_part: bool,
    /// `maxclients` leaves no room for it, so it may only show itself to be another server's link.
    pub has_no_seat: bool,
    /// Whether it passes this server's messages on to the rest of its cluster.
    pub(super) is_relay: bool,
    pub scripts: ScriptHabits,
    pub tracking: Option<Box<Tracking>>,
    pub redirections: Redirections,
}

/// What a command, or all those of a transaction, need from their batch.
#[derive(Clone, Copy, Default)]
pub struct Demand {
    pub shards: ShardSet,
    pub flags: Flags,
    pub barrier: bool,
    /// Whether its replies have to fit in among messages, as a subscriber's do.
    pub hears_notices: bool,
    /// Whether it is likely to compute for long.
    pub is_heavy: bool,
    /// Whether its reads are tracked, so that they must run beside their connection.
    pub is_tracked: bool,
    pub aim: Aim,
    /// On a replica, the slots may change before it runs.
    pub checks_slot_again: bool,
}

impl Demand {
    /// Whether it takes an offset on a primary.
    #[inline]
    pub fn writes(&self) -> bool {
        self.flags.intersects(Flags::WRITE | Flags::MAY_REPLICATE)
    }

    pub(super) fn add(&mut self, command: &Command, args: Args, placement: Placement) {
        // A transaction cannot be undone, so a script in it must not stray.
        if command.reach == Reach::AllShards || command.runs_script() {
            self.shards = placement.all();
        } else {
            command.keys_in(args).for_each(|key| self.shards |= ShardSet::of(placement.shard_of(key)));
        }
        self.join(Demand::of(command));
    }

    #[inline]
    fn of(command: &Command) -> Demand {
        Demand {
            flags: command.flags,
            barrier: matches!(command.handler, Some(Handler::Server(_))) || command.has(Flags::BARRIER),
            hears_notices: command.flags.contains(Flags::PUBSUB | Flags::WHILE_SUBSCRIBED),
            ..Demand::default()
        }
    }

    #[inline]
    pub fn join(&mut self, other: Demand) {
        self.shards |= other.shards;
        self.flags |= other.flags;
        self.barrier |= other.barrier;
        self.hears_notices |= other.hears_notices;
        self.is_heavy |= other.is_heavy;
    }
}

impl ClientModes {
    #[inline]
    pub fn is_subscribed(&self) -> bool {
        self.subscriptions.iter().any(|names| !names.is_empty()) || self.is_relay
    }

    /// Whether notices may come for it at any time, so that other shards know where it is.
    #[inline]
    pub fn is_listening(&self) -> bool {
        self.is_subscribed() || self.tracking.is_some() || self.redirections.has_been_asked()
    }

    pub(super) fn subscriptions(&self) -> impl Iterator<Item = &Bytes> {
        self.subscriptions.iter().flatten()
    }

    pub fn queued_bytes(&self) -> usize {
        self.transaction.as_ref().map_or(0, Transaction::memory_usage)
    }

    /// For a connection whose buffers hold this much.
    pub fn totals(&self, input: usize, input_room: usize, output: usize) -> ClientTotals {
        ClientTotals {
            subscribers: self.is_subscribed().into(),
            watchers: self.watching.is_some().into(),
            trackers: self.tracking.is_some().into(),
            watched_keys: self.watching.as_ref().map_or(0, WatchedKeys::len),
            buffered: input + input_room + output + self.queued_bytes(),
            longest_input: input,
            longest_output: output,
        }
    }

    pub fn row(&self, session: &Session) -> ClientRow {
        ClientRow {
            subscriptions: self.subscriptions.each_ref().map(HashSet::len),
            queued: self.transaction.as_ref().map(Transaction::len),
            queued_bytes: self.queued_bytes(),
            is_watch_broken: self.watching.as_ref().is_some_and(WatchedKeys::is_broken),
            is_monitor: self.monitor.is_some(),
            watched_keys: self.watching.as_ref().map_or(0, WatchedKeys::len),
            tracking: self.tracking.as_deref().map(Tracking::row),
            recipient: self.recipient,
            ..ClientRow::new(
                session,
                if self.is_subscribed() { ClientKind::Subscriber } else { ClientKind::Normal },
            )
        }
    }

    pub fn end_all(&mut self, server: &ServerState) {
        self.is_relay = false;
        (self.transaction, self.watching, self.monitor, self.tracking) = (None, None, None, None);
        for topic in [Topic::Channel, Topic::Pattern, Topic::ShardChannel] {
            for name in std::mem::take(&mut self.subscriptions[topic as usize]) {
                server.departures.push((self.recipient, topic, name));
            }
        }
    }
}

impl ClientState {
    pub fn new(session: Session, recipient: Recipient) -> ClientState {
        ClientState { session, modes: ClientModes { recipient, ..ClientModes::default() } }
    }

    /// Turns away what may not be sent in this state. `busy` is the error for a script that is busy.
    /// A refusal that is not `is_final` will be made again, and is not logged.
    #[inline]
    pub fn screen(
        &self,
        command: &'static Command,
        words: Args,
        (server, now): (&ServerState, &Now),
        busy: Option<&Error>,
        is_final: bool,
    ) -> Result<&'static Command, Refusal> {
        let command =
            match self.session.login.is_checked() | self.modes.has_no_seat | self.session.follows_redirects {
                false => command,
                true => (self.admit(command, words.after(command.name_words), (server, *now), is_final))
                    .map_err(|error| Refusal { command: Some(command), error })?,
            };
        let error = if let Some(busy) = busy.filter(|_| !command.has(Flags::ALLOW_BUSY | Flags::NEVER_BUSY)) {
            busy.clone()
        } else if self.modes.is_subscribed()
            && self.session.protocol == Protocol::Resp2
            && !command.has(Flags::WHILE_SUBSCRIBED)
        {
            let allowed =
                "only (P|S)SUBSCRIBE / (P|S)UNSUBSCRIBE / PING / QUIT / RESET are allowed in this context";
            Error::new(format_args!("Can't execute '{}': {allowed}", command.name))
        } else {
            return Ok(command);
        };
        Err(Refusal { command: Some(command), error })
    }

    /// Gives the command as this connection may run it.
    #[inline(never)]
    fn admit(
        &self,
        command: &'static Command,
        args: Args,
        (server, now): (&ServerState, Now),
        is_final: bool,
    ) -> Outcome<&'static Command> {
        if self.modes.has_no_seat && command.name != "auth" && !command.name.starts_with("replsync|") {
            return Err(Error::TOO_MANY_CLIENTS);
        }
        match self.session.login.is_on_sentinel_port() {
            true => sentinel::port::admit(self, command, args, server),
            false => {
                if self.session.login.is_checked() {
                    self.authorize(command, args, Origin::Client, (server, now), is_final)?;
                }
                self.redirection(command, server).map_or(Ok(command), Err)
            }
        }
    }

    /// For a client that has asked to be sent from a replica to its primary.
    fn redirection(&self, command: &Command, server: &ServerState) -> Option<Error> {
        let flags = self.demand(command).flags;
        let is_for_primary = flags.contains(Flags::WRITE)
            || flags.contains(Flags::READONLY) && !self.session.reads_from_replica;
        let primary = (self.session.follows_redirects && is_for_primary && !server.cluster.checks_slots)
            .then(|| server.shown_primary())??;
        Some(Error::from_bytes(format!("REDIRECT {}:{}", primary.host, primary.port)))
    }

    /// The channel's slot has gone to another group.
    pub fn lose_shard_channel(&mut self, channel: &Bytes, output: &mut Output) {
        let (channels, mut reply) = (
            &mut self.modes.subscriptions[Topic::ShardChannel as usize],
            Reply::new(output, self.session.protocol),
        );
        if channels.remove(channel) {
            reply.push(3);
            reply.field("sunsubscribe").bulk(channel);
            reply.count(channels.len());
        }
    }

    pub fn is_for_discovery(&self) -> bool {
        sentinel::is_for_discovery(&self.session, self.modes.subscriptions())
    }

    #[inline]
    pub fn queues(&self, command: &Command) -> bool {
        self.modes.transaction.is_some() && !command.has(Flags::NOT_QUEUED)
    }

    /// What the command needs besides the shards that its row names.
    #[inline]
    pub fn demand(&self, command: &Command) -> Demand {
        match &self.modes.transaction {
            Some(transaction) if command.name == "exec" => {
                let watched =
                    self.modes.watching.as_ref().map_or_else(ShardSet::default, |watching| watching.shards);
                Demand { shards: transaction.demand.shards | watched, ..transaction.demand }
            }
            _ => Demand::of(command),
        }
    }
}
