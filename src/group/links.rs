//! The connections between members. Each starts on the client port, with a login and `REPLSYNC GROUP`, and then has a
//! line of JSON for each call and each answer.

use std::fmt::Display;
use std::time::Duration;

use super::{MAX_MEMBERS, Status};
use crate::base::time::Moment;
use crate::net::{Endpoint, Network, Sender, SocketId};
use crate::protocol::encode_request;
use crate::replication::{Exchange, Login, Refusal};

const MAX_LINE: usize = 64 * 1024;
const MAX_ACCEPTED: usize = MAX_MEMBERS * 4;
/// The caller keeps quiet until it hears this, so nothing is lost while the socket changes threads.
const GREETING: &[u8] = b"\n";

pub enum LinkEvent {
    /// It is to be answered on that socket.
    Call(SocketId, Status),
    Answer(Endpoint, Result<Status, String>),
}

#[derive(Default)]
pub struct Links(Vec<Link>);

struct Link {
    socket: SocketId,
    sender: Sender,
    input: Vec<u8>,
    side: Side,
}

enum Side {
    Accepted { last_heard: Moment },
    Dialled { address: Endpoint, stage: Stage, call: Option<Box<Status>> },
}

enum Stage {
    Connecting(Exchange),
    LoggingIn(Exchange),
    AwaitingGreeting,
    Open,
}

impl Link {
    fn is_to(&self, wanted: &Endpoint) -> bool {
        matches!(&self.side, Side::Dialled { address, .. } if address == wanted)
    }

    fn put(&mut self, status: &Status) {
        self.sender.queued.put(&serde_json::to_vec(status).expect("it is plain data"));
        self.sender.queued.put(b"\n");
    }

    /// Only one message is ever on its way.
    fn receive(&mut self, mut bytes: &[u8], now: Moment) -> Result<Option<Status>, String> {
        match &mut self.side {
            Side::Accepted { last_heard } => *last_heard = now,
            Side::Dialled { stage, .. } => {
                if let Stage::LoggingIn(exchange) = stage
                    && exchange.receive(&mut bytes).map_err(explain)?.is_some()
                {
                    *stage = Stage::AwaitingGreeting;
                }
                if let (Stage::AwaitingGreeting, Some(rest)) = (&stage, bytes.strip_prefix(GREETING)) {
                    (*stage, bytes) = (Stage::Open, rest);
                }
            }
        }
        self.input.extend_from_slice(bytes);
        if self.input.len() > MAX_LINE || self.sender.queued.len() > MAX_LINE {
            return Err("it sent too much".into());
        }
        if !self.input.ends_with(b"\n") {
            return Ok(None);
        }
        let status = serde_json::from_slice(&std::mem::take(&mut self.input)).ok().filter(Status::is_sound);
        status.map(Some).ok_or_else(|| "it sent a malformed message".into())
    }
}

fn explain(refusal: Refusal) -> String {
    let is_of_login = ["NOAUTH", "WRONGPASS", "NOPERM"].iter().any(|code| refusal.has_code(code));
    let cure = if is_of_login { "; set masteruser and masterauth to a user that may replicate" } else { "" };
    refusal.reason() + cure
}

impl Links {
    fn on(&mut self, socket: SocketId) -> Option<&mut Link> {
        self.0.iter_mut().find(|link| link.socket == socket)
    }

    fn close_where(&mut self, is_over: impl Fn(&Link) -> bool, network: &mut impl Network) {
        self.0.extract_if(.., |link| is_over(link)).for_each(|link| network.close(link.socket));
    }

    /// For a connection whose `REPLSYNC GROUP` has been granted.
    pub fn accept(&mut self, socket: SocketId, network: &mut impl Network, now: Moment) {
        if self.0.iter().filter(|link| matches!(link.side, Side::Accepted { .. })).count() >= MAX_ACCEPTED {
            return network.close(socket);
        }
        let mut sender = Sender::default();
        sender.queued.put(GREETING);
        self.0.push(Link { socket, sender, input: Vec::new(), side: Side::Accepted { last_heard: now } });
    }

    /// A `LinkEvent::Answer` follows, unless it is hung up on first.
    pub fn call(&mut self, to: &Endpoint, status: Status, login: &Login, network: &mut impl Network) {
        if !self.0.iter().any(|link| link.is_to(to)) {
            let mut sender = Sender::default();
            let stage = Stage::Connecting(Exchange::send(
                login,
                &encode_request(&["REPLSYNC", "GROUP"]),
                &mut sender,
            ));
            let side = Side::Dialled { address: to.clone(), stage, call: None };
            self.0.push(Link { socket: network.dial(to), sender, input: Vec::new(), side });
        }
        if let Some(Link { side: Side::Dialled { call, .. }, .. }) =
            self.0.iter_mut().find(|link| link.is_to(to))
        {
            *call = Some(Box::new(status));
        }
    }

    pub fn answer(&mut self, socket: SocketId, status: &Status) {
        self.on(socket).into_iter().for_each(|link| link.put(status));
    }

    pub fn hang_up(&mut self, to: &Endpoint, network: &mut impl Network) {
        self.close_where(|link| link.is_to(to), network);
    }

    /// Those that others have opened, and have not used for so long.
    pub fn close_accepted(&mut self, idle: Duration, network: &mut impl Network, now: Moment) {
        let is_idle =
            |link: &Link| matches!(link.side, Side::Accepted { last_heard } if now.since(last_heard) >= idle);
        self.close_where(is_idle, network);
    }

    pub fn handle_connected(&mut self, socket: SocketId) {
        if let Some(Link { side: Side::Dialled { stage, .. }, .. }) = self.on(socket) {
            *stage = match std::mem::replace(stage, Stage::Open) {
                Stage::Connecting(exchange) => Stage::LoggingIn(exchange),
                later => later,
            };
        }
    }

    pub fn handle_sent(&mut self, socket: SocketId) {
        self.on(socket).into_iter().for_each(|link| link.sender.handle_sent());
    }

    pub fn handle_bytes(
        &mut self,
        socket: SocketId,
        bytes: &[u8],
        network: &mut impl Network,
        now: Moment,
    ) -> Option<LinkEvent> {
        let link = self.on(socket)?;
        match (link.receive(bytes, now).transpose()?, &link.side) {
            (Ok(status), Side::Accepted { .. }) => Some(LinkEvent::Call(socket, status)),
            (Ok(status), Side::Dialled { address, .. }) => {
                Some(LinkEvent::Answer(address.clone(), Ok(status)))
            }
            (Err(why), _) => self.handle_closed(socket, why, network),
        }
    }

    pub fn handle_closed(
        &mut self,
        socket: SocketId,
        why: impl Display,
        network: &mut impl Network,
    ) -> Option<LinkEvent> {
        let link = self.0.extract_if(.., |link| link.socket == socket).next()?;
        network.close(socket);
        let Side::Dialled { address, .. } = link.side else { return None };
        Some(LinkEvent::Answer(address, Err(why.to_string())))
    }

    pub fn flush(&mut self, network: &mut impl Network) {
        for link in &mut self.0 {
            let call = match &mut link.side {
                Side::Dialled { stage: Stage::Connecting(_), .. } => continue,
                Side::Dialled { stage: Stage::Open, call, .. } => call.take(),
                _ => None,
            };
            call.inspect(|status| link.put(status));
            link.sender.flush(link.socket, network);
        }
    }
}
