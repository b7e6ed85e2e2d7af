//! Redis tells a replica nothing of its siblings, so a second connection asks for them with `INFO`.

use std::mem;
use std::time::Duration;

use super::lines::take_line;
use crate::base::time::Moment;
use crate::net::{Endpoint, Network, SocketId};
use crate::protocol::{Input, encode_request};
use crate::replication::connection::Connection;
use crate::replication::exchange::Login;

const ASK_EVERY: Duration = Duration::from_secs(1);
/// A replica that has been gone for this long is no longer asked for writes.
const REMEMBERED_FOR: Duration = Duration::from_secs(3600);
const MAX_ABSENT: usize = 16;
const MAX_LISTED: usize = 1024;

#[derive(Default)]
pub(super) struct SiblingPoller {
    call: Option<Call>,
    ask_at: Moment,
    /// Each with when it was last listed, in order of address.
    known: Vec<(Endpoint, Moment)>,
    has_news: bool,
    has_warned: bool,
}

struct Call {
    connection: Connection,
    input: Input<4096>,
    listed: Vec<Endpoint>,
}

/// Reads a line like `slave0:ip=10.0.0.2,port=6379,state=online`.
fn replica_in(line: &str) -> Option<Endpoint> {
    let (host, rest) = line.strip_prefix("slave")?.split_once(":ip=")?.1.split_once(",port=")?;
    Endpoint::new(host, rest.split(',').next()?.parse().ok().filter(|&port| port != 0)?).ok()
}

impl SiblingPoller {
    pub fn knowing(siblings: &[Endpoint], now: Moment) -> SiblingPoller {
        SiblingPoller {
            known: siblings.iter().map(|sibling| (sibling.clone(), now)).collect(),
            ..SiblingPoller::default()
        }
    }

    fn call_on(&mut self, socket: SocketId) -> Option<&mut Call> {
        self.call.as_mut().filter(|call| call.connection.socket == socket)
    }

    pub fn has(&self, socket: SocketId) -> bool {
        self.call.as_ref().is_some_and(|call| call.connection.socket == socket)
    }

    pub fn handle_connected(&mut self, socket: SocketId) {
        self.call_on(socket).into_iter().for_each(|call| call.connection.handle_connected());
    }

    pub fn handle_sent(&mut self, socket: SocketId) {
        self.call_on(socket).into_iter().for_each(|call| call.connection.handle_sent());
    }

    /// `own` is the address under which the primary lists this server.
    pub fn handle_bytes(&mut self, bytes: &[u8], own: &Endpoint, network: &mut impl Network, now: Moment) {
        let Some(mut call) = self.call.take() else { return };
        call.input.put(bytes);
        loop {
            let line = match take_line(&mut call.input) {
                Ok(Some(line)) => line,
                Ok(None) => return self.call = Some(call),
                Err(_) => return call.connection.close(network),
            };
            let line = String::from_utf8_lossy(&line);
            if line.starts_with("master_replid:") {
                self.note(mem::take(&mut call.listed), now);
            } else if line.starts_with("-NOPERM") || line.starts_with("-ERR unknown command") {
                if !mem::replace(&mut self.has_warned, true) {
                    tracing::warn!(
                        "The primary refuses INFO, so its other replicas are unknown and a promotion cannot catch up from them"
                    );
                }
            } else if call.listed.len() < MAX_LISTED {
                call.listed.extend(replica_in(&line).filter(|replica| replica != own));
            }
        }
    }

    fn note(&mut self, listed: Vec<Endpoint>, now: Moment) {
        let (before, most) = (self.siblings(), listed.len() + MAX_ABSENT);
        self.known.retain(|(known, seen)| !listed.contains(known) && now.since(*seen) < REMEMBERED_FOR);
        self.known.extend(listed.into_iter().map(|sibling| (sibling, now)));
        self.known.sort_by_key(|&(_, seen)| std::cmp::Reverse(seen));
        self.known.truncate(most);
        self.known.sort_by_key(|(known, _)| (known.host.clone(), known.port));
        self.known.dedup();
        self.has_news |= self.siblings() != before;
    }

    fn siblings(&self) -> Vec<Endpoint> {
        self.known.iter().map(|(known, _)| known.clone()).collect()
    }

    pub fn take_news(&mut self) -> Option<Vec<Endpoint>> {
        mem::take(&mut self.has_news).then(|| self.siblings())
    }

    pub fn flush(&mut self, primary: &Endpoint, login: &Login, network: &mut impl Network, now: Moment) {
        if now >= self.ask_at {
            self.ask_at = now + ASK_EVERY;
            let call = self.call.get_or_insert_with(|| {
                let mut connection = Connection::dial(primary, network, now);
                connection.sender.queued.put(login.request());
                Call { connection, input: Input::default(), listed: Vec::new() }
            });
            if call.connection.sender.unsent() <= login.request().len() {
                call.connection.sender.queued.put(&encode_request(&["INFO", "replication"]));
            }
        }
        self.call.iter_mut().for_each(|call| call.connection.flush(network, now));
    }

    pub fn disconnect(&mut self, network: &mut impl Network) {
        self.call.take().into_iter().for_each(|call| call.connection.close(network));
    }
}
