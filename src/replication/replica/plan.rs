//! Whom a server asks on its way to being a primary, and whom it calls once it is one.

use std::time::Duration;

use crate::base::Fork;
use crate::net::Endpoint;

/// A server that is to be a primary first takes what it lacks from the other copies.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PromotionPlan {
    pub fork: Fork,
    /// The primary that it had, which `INFO` goes on showing.
    pub former: Option<Endpoint>,
    pub peers: Vec<Endpoint>,
    /// Whether the others are to leave the former primary, and that is to hand over.
    pub deposes: bool,
    /// Whether a peer that turns the connection away is tried again.
    pub retries: bool,
    pub timeout: Duration,
    /// Whether it follows a peer instead that turns out to be a primary which has succeeded it.
    pub defers: bool,
    pub redirection: Option<Redirection>,
}

impl PromotionPlan {
    pub fn new(
        fork: Fork,
        former: Option<Endpoint>,
        peers: Vec<Endpoint>,
        timeout: Duration,
    ) -> PromotionPlan {
        PromotionPlan {
            fork,
            former,
            peers,
            deposes: false,
            retries: false,
            timeout,
            defers: false,
            redirection: None,
        }
    }
}

/// After a planned switch, the new primary has the old one's other replicas follow it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Redirection {
    pub former: Option<Endpoint>,

    pub peers: Vec<Endpoint>,
}
