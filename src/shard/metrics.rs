//! What each shard publishes for the metrics endpoint, so that a scrape never stops one.

use std::sync::Arc;
use std::time::Duration;

use super::clients::Clients;
use super::confirmations::Confirmations;
use super::connections::Connections;
use super::downstream::Downstream;
use super::{Env, Host};
use crate::base::ClientId;
use crate::base::time::Moment;
use crate::control::ServerState;
use crate::replication::Feed;
use crate::stats::{HeldReport, Latencies, Stats};

pub struct Sample {
    pub taken: Moment,
    pub server: Arc<ServerState>,
    pub stats: Stats,
    pub wait_latencies: Latencies,
    pub held: HeldReport,
    pub connected: usize,
    pub waiters: usize,
    pub keys: usize,
    pub cpu_time: Duration,
    pub links: Vec<LinkSample>,
}

#[derive(Clone, Copy)]
pub struct LinkSample {
    pub client: ClientId,
    pub unsent: usize,
    pub last_heard: Moment,
}

pub struct Metrics {
    /// The counts at the start of this second.
    rate_sample: (Moment, Stats),
    /// For when the slice is away.
    keys_last_seen: usize,
}

impl Metrics {
    pub fn new(now: Moment) -> Metrics {
        Metrics { rate_sample: (now, Stats::default()), keys_last_seen: 0 }
    }

    pub fn note_keys(&mut self, keys: usize) {
        self.keys_last_seen = keys;
    }

    pub fn tick(
        &mut self,
        clients: &Clients,
        connections: &Connections,
        confirmations: &Confirmations,
        downstream: &Downstream,
        env: &mut Env<impl Host>,
    ) {
        let ((sampled_at, then), now, stats) = (self.rate_sample, env.now.moment, &mut env.stats);
        if now.since(sampled_at) >= Duration::from_secs(1) {
            let rate = |count: u64, before| {
                (count.saturating_sub(before) as f64 / now.since(sampled_at).as_secs_f64()) as u64
            };
            let [to_us, from_us] = [
                rate(stats.replication_bytes_in, then.replication_bytes_in),
                rate(stats.replication_bytes_out, then.replication_bytes_out),
            ];
            stats.commands_per_second = rate(stats.commands, then.commands);
            stats.bytes_per_second = [
                rate(stats.bytes_in, then.bytes_in) + to_us,
                rate(stats.bytes_out, then.bytes_out) + from_us,
                to_us,
                from_us,
            ];
            self.rate_sample = (now, *stats);
        }
        // The archive reads the server's state from these, and a move the load.
        let config = &env.server.config;
        if config.monitoring.metrics_port == 0 && !config.is_cluster() && config.archive().is_none() {
            return;
        }
        let link = |feed: &Feed| LinkSample {
            client: feed.replica.session.id,
            unsent: feed.unsent(),
            last_heard: feed.last_heard(),
        };
        env.shared.samples[env.id].store(Some(Arc::new(Sample {
            taken: now,
            server: env.server.clone(),
            stats: env.stats,
            wait_latencies: confirmations.waits().latencies().clone(),
            held: confirmations.report(connections.paused().sockets(clients), clients),
            connected: clients.len(),
            waiters: confirmations.waits().waiters().len(),
            keys: self.keys_last_seen,
            cpu_time: env.host.cpu_time(),
            links: downstream.feeds().iter().map(link).collect(),
        })));
    }
}
