//! A replica that is too old for what this server has written.

use std::fmt;

use crate::base::{Id, ReplicaToken};
use crate::net::Endpoint;
use crate::replication::EffectsVersion;

#[derive(Clone, Debug)]
pub struct Outdated {
    /// An upgrade gives it another.
    pub run_id: Id,
    pub address: Endpoint,
    /// Of the sync that this has ended, if there was one.
    pub token: Option<ReplicaToken>,
    pub knows: EffectsVersion,
    pub needs: EffectsVersion,
}

impl Outdated {
    pub fn log(&self) {
        tracing::error!("Replica {} does not count, and is refused from now on: {self}", self.address);
    }
}

/// Both servers log this, the replica with its quotes escaped.
impl fmt::Display for Outdated {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Outdated { address, knows, needs, .. } = self;
        write!(
            f,
            "a write needs version {needs} of the replication effects, and {address} knows only version {knows}: \
             upgrade the replica"
        )
    }
}
