//! Asks several servers at once what they hold, for a bounded time.

use std::fmt::Display;
use std::time::Duration;

use bytes::Bytes;

use crate::base::time::Moment;
use crate::net::{Endpoint, Network, SocketId};
use crate::replication::connection::Connection;
use crate::replication::exchange::{Exchange, Login};
use crate::replication::handshake::Answer;

const RETRY_AFTER: Duration = Duration::from_millis(50);
/// Polls come with each tick, so in a longer gap it was this server that stood still.
const LONGEST_GAP: Duration = Duration::from_millis(250);

pub struct PeerQuery {
    probes: Vec<Probe>,
    login: Login,
    time_left: Duration,
    last_poll: Moment,
    /// Whether a peer that turns the connection away is tried again. One that is only busy always is.
    retries: bool,
}

struct Probe {
    peer: Endpoint,
    request: Bytes,
    call: Option<Call>,
    dial_at: Option<Moment>,
    outcome: Result<Answer, String>,
}

struct Call {
    connection: Connection,
    exchange: Exchange,
}

impl Probe {
    fn is_on(&self, socket: SocketId) -> bool {
        self.call.as_ref().is_some_and(|call| call.connection.socket == socket)
    }

    fn end_call(
        &mut self,
        outcome: Result<Answer, String>,
        retry_at: Option<Moment>,
        network: &mut impl Network,
    ) {
        self.call.take().into_iter().for_each(|call| call.connection.close(network));
        (self.outcome, self.dial_at) = (outcome, retry_at);
    }
}

impl PeerQuery {
    pub fn new(
        requests: impl Iterator<Item = (Endpoint, Bytes)>,
        login: Login,
        time_left: Duration,
        retries: bool,
        now: Moment,
    ) -> PeerQuery {
        let probe = |(peer, request)| Probe {
            peer,
            request,
            call: None,
            dial_at: Some(Moment(0)),
            outcome: Err("it did not answer within catch-up-timeout".into()),
        };
        PeerQuery { probes: requests.map(probe).collect(), login, time_left, last_poll: now, retries }
    }

    pub fn has(&self, socket: SocketId) -> bool {
        self.probes.iter().any(|probe| probe.is_on(socket))
    }

    fn probe_on(&mut self, socket: SocketId) -> Option<&mut Probe> {
        self.probes.iter_mut().find(|probe| probe.is_on(socket))
    }

    pub fn handle_connected(&mut self, socket: SocketId, network: &mut impl Network) {
        let now = self.last_poll;
        if let Some(Probe { call: Some(call), .. }) = self.probe_on(socket) {
            call.connection.handle_connected();
            call.connection.flush(network, now);
        }
    }

    pub fn handle_bytes(
        &mut self,
        socket: SocketId,
        mut bytes: &[u8],
        network: &mut impl Network,
        now: Moment,
    ) {
        let Some(probe) = self.probe_on(socket) else { return };
        match probe.call.as_mut().expect("it has the socket").exchange.receive(&mut bytes) {
            Ok(None) => {}
            Ok(Some(status)) => probe.end_call(Answer::parse(&status), None, network),
            Err(refusal) => {
                let is_busy = refusal.has_code("LOADING") || refusal.has_code("BUSY");
                probe.end_call(Err(refusal.reason()), is_busy.then(|| now + RETRY_AFTER), network);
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
        if let Some(probe) = self.probe_on(socket) {
            probe.end_call(Err(why.to_string()), retry_at, network);
        }
    }

    /// Dials what is due. Returns whether there is nothing more to wait for.
    pub fn poll(&mut self, network: &mut impl Network, now: Moment) -> bool {
        for probe in &mut self.probes {
            if probe.dial_at.take_if(|at| *at <= now).is_some() {
                let mut connection = Connection::dial(&probe.peer, network, now);
                let exchange = Exchange::send(&self.login, &probe.request, &mut connection.sender);
                probe.call = Some(Call { connection, exchange });
            }
        }
        // A slow rewrite of the config file, which Sentinel asks for as it promotes, is not held against the peers.
        let gap = now.since(std::mem::replace(&mut self.last_poll, now));
        self.time_left = self.time_left.saturating_sub(gap.min(LONGEST_GAP));
        self.time_left.is_zero()
            || self.probes.iter().all(|probe| probe.call.is_none() && probe.dial_at.is_none())
    }

    pub fn finish(self, network: &mut impl Network) -> Vec<(Endpoint, Result<Answer, String>)> {
        let outcome = |probe: Probe| {
            probe.call.into_iter().for_each(|call| call.connection.close(network));
            (probe.peer, probe.outcome)
        };
        self.probes.into_iter().map(outcome).collect()
    }
}
