//! What each shard publishes for the metrics endpoint, so that a scrape never stops one.

use std::sync::Arc;
use std::time::Duration;

use super::{Common, Host, Shard};
use crate::node::{ClientId, HeldReport, Latencies, Node, Stats};
use crate::time::Moment;

pub struct Sample {
    pub taken: Moment,
    pub node: Arc<Node>,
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

impl Common {
    /// By shard. One that has not had its first tick has none.
    pub fn samples(&self) -> impl Iterator<Item = Option<Arc<Sample>>> {
        self.samples.iter().map(|sample| sample.load_full())
    }
}

impl<H: Host> Shard<H> {
    pub(super) fn publish_sample(&mut self) {
        if self.node.config.monitoring.metrics_port == 0 {
            return;
        }
        let published = &self.common.samples[self.id];
        if let Some(slice) = self.kit.as_ref().and_then(|kit| kit.space.slices[self.id].as_ref()) {
            self.keys_last_seen = slice.key_count();
        }
        let links = self.feeds.iter().map(|feed| LinkSample {
            client: feed.replica.session.id,
            unsent: feed.unsent(),
            last_heard: feed.last_heard(),
        });
        published.store(Some(Arc::new(Sample {
            taken: self.now.moment,
            node: self.node.clone(),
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
