//! A replica makes itself known to its siblings. One that is cut off from the primary would not hear of it
//! otherwise, and if promoted would not ask it for the writes that it has confirmed.
//!
//! After a planned switch the new primary goes on calling them, until each has heard that it is to follow.

use std::time::Duration;

use super::peer_query::PeerQuery;
use crate::base::time::Moment;
use crate::net::{Endpoint, Network};
use crate::replication::Redirection;
use crate::replication::exchange::Login;
use crate::replication::handshake::{Ask, Caller, Purpose};
use crate::replication::local::LocalServer;

const RETRY_AFTER: Duration = Duration::from_secs(5);
/// Without a primary a promotion may be near, and a sibling may have restarted and forgotten.
const REPEAT_WHILE_DOWN: Duration = Duration::from_secs(1);
const REDIRECT_EVERY: Duration = Duration::from_secs(1);

pub enum Announcement {
    Greet { primary: Endpoint, siblings: Vec<Endpoint>, is_link_up: bool },
    Redirect(Redirection),
}

#[derive(Default)]
pub struct SiblingAnnouncer {
    pub query: Option<PeerQuery>,
    /// Each sibling that it has called, with when, and whether it answered.
    calls: Vec<(Endpoint, Moment, bool)>,
}

impl SiblingAnnouncer {
    pub fn poll(
        &mut self,
        announcement: Announcement,
        server: &LocalServer,
        network: &mut impl Network,
        now: Moment,
    ) {
        if let Some(query) = self.query.take_if(|query| query.poll(network, now)) {
            self.calls
                .extend(query.finish(network).into_iter().map(|(peer, answer)| (peer, now, answer.is_ok())));
        }
        let timeout = server.config.failover.catch_up_timeout;
        // The last two are how long after a call that failed, and after one that was answered, it calls again.
        let (purpose, peers, former, timeout, retry, repeat) = match announcement {
            Announcement::Redirect(Redirection { former, peers }) => {
                (Purpose::Redirect, peers, former, REDIRECT_EVERY, REDIRECT_EVERY, None)
            }
            Announcement::Greet { is_link_up, .. }
                if timeout.is_zero() || !(is_link_up || server.holds_data) =>
            {
                return;
            }
            Announcement::Greet { primary, siblings, is_link_up } => {
                let repeat = (!is_link_up).then_some(REPEAT_WHILE_DOWN);
                (Purpose::Greet, siblings, Some(primary), timeout, repeat.unwrap_or(RETRY_AFTER), repeat)
            }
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
            let caller = Caller::new(server, server.position());
            let request = Ask { caller, purpose, former, compares_primaries: false }.encode();
            let requests = due.map(|peer| (peer.clone(), request.clone()));
            self.query
                .insert(PeerQuery::new(requests, Login::new(server.config), timeout, false, now))
                .poll(network, now);
        }
    }

    pub fn disconnect(self, network: &mut impl Network) {
        self.query.map(|query| query.finish(network));
    }
}
