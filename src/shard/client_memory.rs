//! `maxmemory-clients`: keeps the buffers of all clients together under a limit, by disconnecting the largest.
//!
//! Each shard weighs its own clients once in a tick and publishes the result, so none waits for another.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use super::clients::Client;
use super::{Host, Shard};

/// A lower limit would leave no room for the request that raises it.
const LOWEST_LIMIT: usize = 128 * 1024;

/// What one shard's clients held at its last tick.
#[derive(Default)]
pub(super) struct ClientMemory {
    total: AtomicUsize,
    /// Of those that may be disconnected.
    largest: AtomicUsize,
}

impl Client {
    /// Requests that have not run, and replies that have not been sent.
    fn memory(&self) -> usize {
        let queued = self.client_state.as_ref().map_or(0, |client_state| client_state.modes.queued_bytes());
        if self.deaf { 0 } else { self.input.len() + self.sender.unsent() + queued }
    }

    /// One whose commands are being run is left for the next tick.
    fn may_be_evicted(&self) -> bool {
        self.client_state.as_ref().is_some_and(|client_state| !client_state.session.no_evict)
    }
}

impl<H: Host> Shard<H> {
    pub(super) fn evict_clients(&mut self) {
        let (config, shared) = (&self.server.config, self.shared.clone());
        let limit = config.maxmemory_clients.of(config.maxmemory);
        let holders =
            if limit == 0 { Vec::new() } else { self.clients.sockets_where(|client| client.memory() > 0) };
        let mut total: usize = holders.iter().map(|&socket| self.clients[socket].memory()).sum();
        let mut candidates: Vec<_> = (holders.into_iter())
            .filter(|&socket| self.clients[socket].may_be_evicted())
            .map(|socket| (self.clients[socket].memory(), socket))
            .collect();
        candidates.sort_unstable();

        let own = &shared.client_memory[self.id];
        let others = shared.client_memory.iter().filter(|other| !std::ptr::eq(*other, own));
        let elsewhere: usize = others.clone().map(|other| other.total.load(Relaxed)).sum();
        // Sizes within a factor of two count as equal, or the shards would take turns, a tick for each client.
        let least = others.map(|other| other.largest.load(Relaxed) / 2).max().unwrap_or(0);
        while total + elsewhere > limit.max(LOWEST_LIMIT)
            && let Some((bytes, socket)) = candidates.pop_if(|(bytes, _)| *bytes >= least)
        {
            let address = self.clients[socket].peer.remote;
            tracing::warn!(
                "Client {address} is disconnected: it held {bytes} bytes, and maxmemory-clients is passed"
            );
            self.stats.evicted_clients += 1;
            self.disconnect(socket);
            total -= bytes;
        }
        own.total.store(total, Relaxed);
        own.largest.store(candidates.last().map_or(0, |(bytes, _)| *bytes), Relaxed);
    }
}
