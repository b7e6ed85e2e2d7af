//! A replica makes itself known to its siblings. One that is cut off from the primary would not hear of it
//! otherwise, and if promoted would not ask it for the writes that it has confirmed.
//!
//! After a planned switch the new primary goes on calling them, until each has heard that it is to follow.

use std::time::Duration;

use super::peer_query::PeerQuery;
use crate::base::Offset;
use crate::base::time::Moment;
use crate::control::{LinkState, ServerState};
use crate::net::{Endpoint, Network};
use crate::replication::Redirection;
use crate::replication::greeting::Login;
use crate::replication::handshake::{Ask, Caller, Purpose};

const RETRY_AFTER: Duration = Duration::from_secs(5);
/// Without a primary a promotion may be near, and a sibling may have restarted and forgotten.
const REPEAT_WHILE_DOWN: Duration = Duration::from_secs(1);
const REDIRECT_EVERY: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct SiblingAnnouncer {
    pub query: Option<PeerQuery>,
    /// Each sibling that it has called, with when, and whether it answered.
    calls: Vec<(Endpoint, Moment, bool)>,
}

impl SiblingAnnouncer {
    pub fn poll(&mut self, server: &ServerState, offset: Offset, network: &mut impl Network, now: Moment) {
        if let Some(query) = self.query.take_if(|query| query.poll(network, now)) {
            self.calls
                .extend(query.finish(network).into_iter().map(|(peer, answer)| (peer, now, answer.is_ok())));
        }
        let (patience, is_up) = (server.config.failover.catch_up_timeout, server.link == LinkState::Up);
        // How long after a call that failed, and after one that was answered, it calls again.
        let (purpose, peers, former, patience, retry, repeat) = match &server.redirection {
            Some(Redirection { former, peers }) if !server.is_replica() => {
                (Purpose::Redirect, peers, former, REDIRECT_EVERY, REDIRECT_EVERY, None)
            }
            _ if server.config.replicaof.is_none() || patience.is_zero() || !(is_up || server.holds_data) => {
                return;
            }
            _ if is_up => {
                (Purpose::Greet, &server.siblings, &server.config.replicaof, patience, RETRY_AFTER, None)
            }
            _ => (
                Purpose::Greet,
                &server.siblings,
                &server.config.replicaof,
                patience,
                REPEAT_WHILE_DOWN,
                Some(REPEAT_WHILE_DOWN),
            ),
        };
        if self.query.is_some() {
            return;
        }
        self.calls.retain(|&(ref peer, at, has_answered)| {
            let pause = if has_answered { repeat } else { Some(retry) };
            pause.is_none_or(|pause| now < at + pause) && peers.contains(peer)
        });
        let mut due =
            peers.iter().filter(|&peer| self.calls.iter().all(|(called, ..)| called != peer)).peekable();
        if due.peek().is_some() {
            let (caller, former) = (Caller::new(server, server.position(offset)), former.clone());
            let request = Ask { caller, purpose, former }.encode();
            let requests = due.map(|peer| (peer.clone(), request.clone()));
            self.query
                .insert(PeerQuery::new(requests, Login::new(&server.config), patience, false, now))
                .poll(network, now);
        }
    }

    pub fn disconnect(self, network: &mut impl Network) {
        self.query.map(|query| query.finish(network));
    }
}
