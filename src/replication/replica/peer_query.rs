//! Asks several servers at once what they hold, for a bounded time.

use std::fmt::Display;
use std::time::Duration;

use bytes::Bytes;

use crate::base::time::Moment;
use crate::net::{Endpoint, Network, Sender, SocketId};
use crate::replication::greeting::{Greeting, Login};
use crate::replication::handshake::Answer;

const RETRY_AFTER: Duration = Duration::from_millis(50);
/// Polls come with each tick, so in a longer gap it was this server that stood still.
const LONGEST_GAP: Duration = Duration::from_millis(250);

pub struct PeerQuery {
    inquiries: Vec<Inquiry>,
    login: Login,
    patience: Duration,
    last_poll: Moment,
    /// Whether a peer that turns the connection away is tried again. One that is only busy always is.
    retries: bool,
}

struct Inquiry {
    peer: Endpoint,
    request: Bytes,
    call: Option<Call>,
    dial_at: Option<Moment>,
    outcome: Result<Answer, String>,
}

struct Call {
    socket: SocketId,
    sender: Sender,
    greeting: Greeting,
}

impl Inquiry {
    fn is_on(&self, socket: SocketId) -> bool {
        self.call.as_ref().is_some_and(|call| call.socket == socket)
    }

    fn end_call(
        &mut self,
        outcome: Result<Answer, String>,
        retry_at: Option<Moment>,
        network: &mut impl Network,
    ) {
        self.call.take().into_iter().for_each(|call| network.close(call.socket));
        (self.outcome, self.dial_at) = (outcome, retry_at);
    }
}

impl PeerQuery {
    pub fn new(
        requests: impl Iterator<Item = (Endpoint, Bytes)>,
        login: Login,
        patience: Duration,
        retries: bool,
        now: Moment,
    ) -> PeerQuery {
        let inquiry = |(peer, request)| Inquiry {
            peer,
            request,
            call: None,
            dial_at: Some(Moment(0)),
            outcome: Err("it did not answer within catch-up-timeout".into()),
        };
        PeerQuery { inquiries: requests.map(inquiry).collect(), login, patience, last_poll: now, retries }
    }

    pub fn has(&self, socket: SocketId) -> bool {
        self.inquiries.iter().any(|inquiry| inquiry.is_on(socket))
    }

    fn inquiry_on(&mut self, socket: SocketId) -> Option<&mut Inquiry> {
        self.inquiries.iter_mut().find(|inquiry| inquiry.is_on(socket))
    }

    pub fn handle_connected(&mut self, socket: SocketId, network: &mut impl Network) {
        if let Some(Inquiry { call: Some(call), .. }) = self.inquiry_on(socket) {
            call.sender.flush(socket, network);
        }
    }

    pub fn handle_bytes(
        &mut self,
        socket: SocketId,
        mut bytes: &[u8],
        network: &mut impl Network,
        now: Moment,
    ) {
        let Some(inquiry) = self.inquiry_on(socket) else { return };
        match inquiry.call.as_mut().expect("it has the socket").greeting.receive(&mut bytes) {
            Ok(None) => {}
            Ok(Some(status)) => inquiry.end_call(Answer::parse(&status), None, network),
            Err(refusal) => {
                let is_busy = refusal.has_code("LOADING") || refusal.has_code("BUSY");
                inquiry.end_call(Err(refusal.reason()), is_busy.then(|| now + RETRY_AFTER), network);
            }
        }
    }

    pub fn handle_closed(
        &mut self,
        socket: SocketId,
        why: impl Display,
        network: &mut impl Network,
        now: Moment,
    ) {
        let retry_at = self.retries.then(|| now + RETRY_AFTER);
        if let Some(inquiry) = self.inquiry_on(socket) {
            inquiry.end_call(Err(why.to_string()), retry_at, network);
        }
    }

    /// Dials what is due. Returns whether there is nothing more to wait for.
    pub fn poll(&mut self, network: &mut impl Network, now: Moment) -> bool {
        for inquiry in &mut self.inquiries {
            if inquiry.dial_at.take_if(|at| *at <= now).is_some() {
                let mut sender = Sender::default();
                let greeting = Greeting::send(&self.login, &inquiry.request, &mut sender);
                inquiry.call = Some(Call { socket: network.dial(&inquiry.peer), sender, greeting });
            }
        }
        // A slow rewrite of the config file, which Sentinel asks for as it promotes, is not held against the peers.
        let gap = now.since(std::mem::replace(&mut self.last_poll, now));
        self.patience = self.patience.saturating_sub(gap.min(LONGEST_GAP));
        self.patience.is_zero()
            || self.inquiries.iter().all(|inquiry| inquiry.call.is_none() && inquiry.dial_at.is_none())
    }

    pub fn finish(self, network: &mut impl Network) -> Vec<(Endpoint, Result<Answer, String>)> {
        let outcome = |inquiry: Inquiry| {
            inquiry.call.into_iter().for_each(|call| network.close(call.socket));
            (inquiry.peer, inquiry.outcome)
        };
        self.inquiries.into_iter().map(outcome).collect()
    }
}
