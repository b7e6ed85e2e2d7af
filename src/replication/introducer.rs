//! A replica makes itself known to its siblings. One that is cut off from the primary would not hear of it
//! otherwise, and if promoted would not ask it for the writes that it has confirmed.

use std::time::Duration;

use super::Network;
use super::canvass::Canvass;
use super::greeting::Login;
use super::handshake::{Ask, Caller, Purpose};
use crate::config::Endpoint;
use crate::node::{LinkState, Node, Offset};
use crate::time::Moment;

const RETRY_AFTER: Duration = Duration::from_secs(5);
/// Without a primary a promotion may be near, and a sibling may have restarted and forgotten.
const REPEAT_WHILE_DOWN: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Introducer {
    pub canvass: Option<Canvass>,
    /// Each sibling that it has called, with when, and whether it answered.
    calls: Vec<(Endpoint, Moment, bool)>,
}

impl Introducer {
    pub fn poll(&mut self, node: &Node, offset: Offset, network: &mut impl Network, now: Moment) {
        if let Some(canvass) = self.canvass.take_if(|canvass| canvass.poll(network, now)) {
            self.calls.extend(
                canvass.finish(network).into_iter().map(|(peer, answer)| (peer, now, answer.is_ok())),
            );
        }
        let (patience, is_up) = (node.config.failover.catch_up_timeout, node.link == LinkState::Up);
        if self.canvass.is_some() || patience.is_zero() || !(is_up || node.holds_data) {
            return;
        }
        self.calls.retain(|&(ref peer, at, has_answered)| {
            let is_due =
                if is_up { !has_answered && now >= at + RETRY_AFTER } else { now >= at + REPEAT_WHILE_DOWN };
            !is_due && node.siblings.contains(peer)
        });
        let mut due = node
            .siblings
            .iter()
            .filter(|&peer| self.calls.iter().all(|(called, ..)| called != peer))
            .peekable();
        if due.peek().is_some() {
            let (caller, former) = (Caller::new(node, node.position(offset)), node.config.replicaof.clone());
            let request = Ask { caller, purpose: Purpose::Greet, former }.encode();
            let requests = due.map(|peer| (peer.clone(), request.clone()));
            self.canvass
                .insert(Canvass::new(requests, Login::new(&node.config), patience, false, now))
                .poll(network, now);
        }
    }

    pub fn disconnect(self, network: &mut impl Network) {
        self.canvass.map(|canvass| canvass.finish(network));
    }
}
