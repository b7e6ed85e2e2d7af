//! `maxmemory-clients`: keeps the buffers of all clients together under a limit, by disconnecting the largest.
//!
//! Each shard weighs its own clients once in a tick and publishes the result, so none waits for another.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use crate::net::SocketId;
use crate::shard::clients::{Client, Clients};
use crate::shard::env::Env;
use crate::shard::host::Host;

/// A lower limit would leave no room for the request that raises it.
const LOWEST_LIMIT: usize = 128 * 1024;

/// What one shard's clients held at its last tick.
#[derive(Default)]
pub struct ClientMemory {
    total: AtomicUsize,
    /// Of those that may be disconnected.
    largest: AtomicUsize,
}

/// Requests that have not run, and replies that have not been sent.
fn memory_of(client: &Client) -> usize {
    let queued = client.client_state.as_ref().map_or(0, |client_state| client_state.modes.queued_bytes());
    if client.is_deaf() { 0 } else { client.input.len() + client.sender.unsent() + queued }
}

/// One whose commands are being run is left for the next tick.
fn may_be_evicted(client: &Client) -> bool {
    client.client_state.as_ref().is_some_and(|client_state| !client_state.session.no_evict)
}

pub fn clients_to_evict(clients: &Clients, env: &mut Env<impl Host>) -> Vec<SocketId> {
    let (config, shared) = (&env.server.config, env.shared.clone());
    let limit = config.maxmemory_clients.of(config.maxmemory);
    let holders = if limit == 0 { Vec::new() } else { clients.sockets_where(|client| memory_of(client) > 0) };
    let mut total: usize = holders.iter().map(|&socket| memory_of(&clients[socket])).sum();
    let mut candidates: Vec<_> = (holders.into_iter())
        .filter(|&socket| may_be_evicted(&clients[socket]))
        .map(|socket| (memory_of(&clients[socket]), socket))
        .collect();
    candidates.sort_unstable();

    let own = &shared.client_memory[env.id];
    let others = shared.client_memory.iter().filter(|other| !std::ptr::eq(*other, own));
    let elsewhere: usize = others.clone().map(|other| other.total.load(Relaxed)).sum();
    // Sizes within a factor of two count as equal, or the shards would take turns, a tick for each client.
    let least = others.map(|other| other.largest.load(Relaxed) / 2).max().unwrap_or(0);
    let mut evicted = Vec::new();
    while total + elsewhere > limit.max(LOWEST_LIMIT)
        && let Some((bytes, socket)) = candidates.pop_if(|(bytes, _)| *bytes >= least)
    {
        let address = clients[socket].peer.remote;
        tracing::warn!(
            "Client {address} is disconnected: it held {bytes} bytes, and maxmemory-clients is passed"
        );
        env.stats.evicted_clients += 1;
        evicted.push(socket);
        total -= bytes;
    }
    own.total.store(total, Relaxed);
    own.largest.store(candidates.last().map_or(0, |(bytes, _)| *bytes), Relaxed);
    evicted
}
