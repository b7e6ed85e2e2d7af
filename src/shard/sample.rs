//! What each shard publishes for the metrics endpoint, so that a scrape never stops one.

use std::sync::Arc;
use std::time::Duration;

use super::{Host, Shard, Shared};
use crate::access::ClientId;
use crate::base::time::Moment;
use crate::control::ServerState;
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

impl Shared {
    /// By shard. One that has not had its first tick has none.
    pub fn samples(&self) -> impl Iterator<Item = Option<Arc<Sample>>> {
        self.samples.iter().map(|sample| sample.load_full())
    }
}

impl<H: Host> Shard<H> {
    pub(super) fn publish_sample(&mut self) {
        if self.server.config.monitoring.metrics_port == 0 {
            return;
        }
        let published = &self.shared.samples[self.id];
        if let Some(slice) = self.exec.as_ref().and_then(|exec| exec.space.slices[self.id].as_ref()) {
            self.keys_last_seen = slice.key_count();
        }
        let links = self.feeds.iter().map(|feed| LinkSample {
            client: feed.replica.session.id,
            unsent: feed.unsent(),
            last_heard: feed.last_heard(),
        });
        published.store(Some(Arc::new(Sample {
            taken: self.now.moment,
            server: self.server.clone(),
            stats: self.stats,
            wait_latencies: self.wait_latencies.clone(),
            held: self.held_report(),
            connected: self.clients.len(),
            waiters: self.waiters.len(),
            keys: self.keys_last_seen,
            cpu_time: self.host.cpu_time(),
            links: links.collect(),
        })));
    }
}
