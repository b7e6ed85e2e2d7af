//! One client connection.

use std::sync::Arc;
use std::time::Duration;

use super::Holds;
use crate::access::Session;
use crate::base::ClientId;
use crate::base::time::Moment;
use crate::commands::{Awaited, ClientState, Error, Lookup, Next};
use crate::net::{Peer, Sender};
use crate::order::BlockedSlotsGuard;
use crate::protocol::{Input, Parser, Reply};
use crate::replication::{Replica, Waiter};

use crate::store::{Blocked, Invalidation, ShardId};

/// A connection's commands stop running while this much of its output is queued.
pub const OUTPUT_HIGH_WATER: usize = 256 * 1024;
/// One whose command is paused is read up to here, as only the end of its input shows that it has left.
const PAUSED_HIGH_WATER: usize = 64 << 20;
/// A client that has left looks just like one that has only finished sending and still reads. The second closes right
/// after its last request, and the first after a timeout. This gap tells them apart.
pub const GIVING_UP: Duration = Duration::from_millis(10);

pub struct Client {
    /// Out while its commands are being run, here or on the shard of their keys.
    pub client_state: Option<Box<ClientState>>,
    pub id: ClientId,
    pub peer: Peer,
    pub state: State,
    pub input: Input<{ 64 * 1024 }>,
    pub parser: Parser,
    pub sender: Sender,
    pub outflow: Outflow,
    pub holds: Holds,
    /// Held from before a blocking command is run until it has its reply.
    pub slots_guard: Option<BlockedSlotsGuard>,
    /// When its next command began to wait.
    pub paused_since: Option<Moment>,
    /// It has hung up and one of its writes has been refused, so the later ones are too.
    pub refusal: Option<Error>,
    /// How many shards were serving connections when it was given to this one.
    pub placed_among: usize,
    pub is_moving: bool,
    pub bytes_in: u64,
    pub bytes_out: u64,
    pub(super) last_read: Moment,
    pub(super) is_reading: bool,
    pub(super) is_listed_dirty: bool,
    hung_up: bool,
    has_given_up: bool,
    is_deaf: bool,
    /// Set once no more of its commands may run: what happens when its output has gone.
    leaving: Option<Next>,
}

pub enum State {
    /// Has no whole command.
    Idle,
    Runnable,
    /// Has commands in the shard's job, so it must not be removed.
    Running,
    /// In `WAIT` or `WAITAOF`.
    OnCopies {
        waiter: Waiter,
        muted: bool,
    },
    OnKeys(KeyWait),
    OnDisk {
        awaited: Awaited,
        muted: bool,
    },
    OnPrimary {
        lookup: Lookup,
        muted: bool,
    },
    /// Its next command may not run yet.
    Paused,
    /// Waits for its output to drain.
    Congested,
}

pub struct KeyWait {
    pub blocked: Arc<Blocked>,
    pub since: Moment,
    pub deadline: Moment,
    pub muted: bool,
}

/// What its output has been doing.
#[derive(Default)]
pub struct Outflow {
    left_queued: usize,
    largest_burst: usize,
    last_sent: Moment,
    pub over_soft_limit_since: Option<Moment>,
    pub corked_since: Option<Moment>,
    pub is_listed_corked: bool,
}

impl Outflow {
    /// The most that was queued between two flushes. The client could not have read it sooner, so it does
    /// not count toward the hard limit. `ReplyMeter` bounds what one batch may add.
    ///
    /// Where output comes only from the client's commands, neither does what they may run behind.
    #[inline]
    pub fn forgiven(&mut self, sender: &Sender, is_asked_for: bool) -> usize {
        let burst = sender.queued.len().saturating_sub(self.left_queued);
        self.largest_burst = self.largest_burst.max(burst).min(sender.unsent());
        let ahead = sender.unsent() - sender.queued.len() + OUTPUT_HIGH_WATER;
        self.largest_burst + if is_asked_for { ahead } else { 0 }
    }

    #[inline]
    pub fn note_flush(&mut self, sender: &Sender, sent: usize, now: Moment) {
        self.left_queued = sender.queued.len();
        if sent > 0 {
            self.last_sent = now;
        }
    }
}

impl Client {
    pub fn new(client_state: ClientState) -> Client {
        Client {
            id: client_state.session.id,
            peer: client_state.session.peer,
            last_read: client_state.session.created,
            client_state: Some(Box::new(client_state)),
            state: State::Idle,
            input: Input::default(),
            parser: Parser::default(),
            sender: Sender::default(),
            outflow: Outflow::default(),
            holds: Holds::default(),
            slots_guard: None,
            paused_since: None,
            refusal: None,
            placed_among: 0,
            is_moving: false,
            bytes_in: 0,
            bytes_out: 0,
            is_reading: true,
            is_listed_dirty: false,
            hung_up: false,
            has_given_up: false,
            is_deaf: false,
            leaving: None,
        }
    }

    #[inline]
    pub fn client_state(&self) -> &ClientState {
        self.client_state.as_ref().expect("its commands are not being run")
    }

    #[inline]
    pub fn client_state_mut(&mut self) -> &mut ClientState {
        self.client_state.as_mut().expect("its commands are not being run")
    }

    #[inline]
    pub fn note_activity(&mut self, now: Moment) {
        let traffic = (self.bytes_in, self.bytes_out);
        let session = &mut self.client_state_mut().session;
        (session.last_active, (session.bytes_in, session.bytes_out)) = (now, traffic);
    }

    /// Writes nothing unless it may still be sent.
    pub fn invalidate(&mut self, invalidation: Invalidation) {
        if let Some(client_state) = self.client_state.as_ref().filter(|_| self.leaving.is_none()) {
            let reply = &mut Reply::new(&mut self.sender.queued, client_state.session.protocol);
            client_state.write_invalidation(reply, invalidation);
        }
    }

    #[inline]
    pub fn session(&self) -> &Session {
        &self.client_state().session
    }

    #[inline]
    pub fn reply(&mut self) -> Reply<'_> {
        let protocol = self.session().protocol;
        Reply::new(&mut self.sender.queued, protocol)
    }

    /// The commands of one that is run on no other shard, and nothing is delivered to it in the middle of one.
    pub fn is_subscribed(&self) -> bool {
        self.client_state.as_ref().is_some_and(|client_state| client_state.modes.is_subscribed())
    }

    /// Whether it has yet to log in as one of the server's users.
    #[inline]
    pub fn is_stranger(&self) -> bool {
        self.client_state.as_ref().is_some_and(|client_state| client_state.session.login.is_untrusted())
    }

    /// On `sentinel-port` there must be room for the channels that Lettuce subscribes to in one request.
    #[cold]
    pub fn max_stranger_words(&self) -> i64 {
        if self.session().login.must_authenticate() { 10 } else { 64 }
    }

    /// Whether it is how a client hears of a new primary, so that it must outlast a change of primary.
    pub fn is_for_discovery(&self) -> bool {
        self.client_state.as_deref().is_some_and(ClientState::is_for_discovery)
    }

    /// Whether it is about to be at rest, and nothing outside its shard's tables knows where it is.
    pub fn may_move(&self) -> bool {
        let is_named_elsewhere = |client_state: &ClientState| {
            let modes = &client_state.modes;
            modes.is_listening() || modes.monitor.is_some() || modes.has_no_seat
        };
        matches!(self.state, State::Idle | State::Runnable | State::Running | State::OnCopies { .. })
            && !(self.is_leaving()
                || self.hung_up
                || self.client_state.as_deref().is_some_and(is_named_elsewhere))
    }

    /// It has no whole command, and all its replies have gone.
    pub fn is_at_rest(&self) -> bool {
        matches!(self.state, State::Idle)
            && self.is_reading
            && self.sender.unsent() == 0
            && self.holds.len() == 0
    }

    pub fn is_reading(&self) -> bool {
        self.is_reading
    }

    pub fn is_paused(&self) -> bool {
        matches!(self.state, State::Paused)
    }

    pub fn blocked_since(&self) -> Option<Moment> {
        match &self.state {
            State::OnCopies { waiter, .. } => Some(waiter.since),
            State::OnKeys(wait) => Some(wait.since),
            _ => None,
        }
    }

    /// `None` while it is the one that waits: for its turn, for a reply or for messages.
    pub fn idle_since(&self) -> Option<Moment> {
        if !matches!(self.state, State::Idle | State::Congested) || self.holds.first_since().is_some() {
            return None;
        }
        let modes = &self.client_state().modes;
        let listens = (modes.is_subscribed() || modes.monitor.is_some()) && !self.is_leaving();
        (!listens).then(|| self.session().last_active.max(self.outflow.last_sent))
    }

    pub(super) fn has_read_ahead_enough(&self, query_buffer_limit: usize) -> bool {
        self.is_paused() && self.input.len() > PAUSED_HIGH_WATER.min(query_buffer_limit / 2)
    }

    /// After an error it takes no more either.
    pub fn hang_up(&mut self, is_broken: bool, now: Moment) {
        (self.hung_up, self.is_deaf) = (true, self.is_deaf || is_broken);
        self.has_given_up = self.is_deaf || now.since(self.last_read) >= GIVING_UP;
    }

    /// The peer sends no more. What it has sent still runs.
    #[inline]
    pub fn has_hung_up(&self) -> bool {
        self.hung_up
    }

    /// It has hung up, and most likely does not read either.
    pub fn has_given_up(&self) -> bool {
        self.has_given_up
    }

    /// Nothing more is sent to it.
    #[inline]
    pub fn is_deaf(&self) -> bool {
        self.is_deaf
    }

    pub(super) fn deafen(&mut self) {
        self.is_deaf = true;
    }

    #[inline]
    pub fn leave_after(&mut self, next: Next) {
        if !matches!(next, Next::Continue) {
            self.leaving.get_or_insert(next);
        }
    }

    #[inline]
    pub fn is_leaving(&self) -> bool {
        self.leaving.is_some()
    }

    pub(super) fn is_member_link(&self) -> bool {
        matches!(self.leaving, Some(Next::MemberLink)) && !self.is_deaf && !self.hung_up
    }

    /// The replica whose link it is to become, and the shard that feeds that.
    pub(super) fn into_link(self) -> Option<(Arc<Replica>, ShardId)> {
        let Some(Next::Link { replica, shard }) = self.leaving else { return None };
        if self.is_deaf || self.hung_up {
            replica.drop_links("a link closed during the handshake");
            return None;
        }
        Some((replica, shard))
    }
}
