//! Connects the disk's threads to the shards, and both to the thread that started the server.

use std::io;
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Instant;

use super::mailbox::{Mail, Mailbox};
use super::{Event, StartError, clock};
use crate::disk::{Keeper, Loader, Shards};
use crate::node::{DiskEvent, Node};
use crate::shard::Errand;
use crate::store::{KeyHasher, ShardId};

/// How a start ends.
pub enum Start {
    Serving,
    Failed(StartError),
    Stopped,
}

#[derive(Clone)]
pub struct Surroundings {
    pub keeper: Arc<Keeper>,
    post: Post,
    started: mpsc::Sender<Start>,
}

#[derive(Clone)]
struct Post {
    mailboxes: Arc<[Mailbox]>,
    events: mpsc::Sender<Event>,
}

impl Shards for Post {
    fn tell(&self, event: DiskEvent) {
        self.mailboxes[0].post(Mail::Shard(Errand::Disk(event).into()));
    }

    fn wake(&self, shard: ShardId) {
        self.mailboxes[shard].wake();
    }

    fn finish(&self) {
        // Nobody listens once the process is already on its way out.
        let _ = self.events.send(Event::Stopped);
    }
}

impl Surroundings {
    pub fn new(
        node: &Node,
        mailboxes: Arc<[Mailbox]>,
        events: mpsc::Sender<Event>,
        started: mpsc::Sender<Start>,
    ) -> Surroundings {
        let post = Post { mailboxes, events };
        Surroundings { keeper: Keeper::new(&node.config, Box::new(post.clone())), post, started }
    }

    pub fn announce_started(&self, outcome: Start) {
        let _ = self.started.send(outcome);
    }

    /// It may come while the server is still starting.
    pub fn announce_stopped(&self) {
        self.post.finish();
        self.announce_started(Start::Stopped);
    }

    /// The thread ends once it has loaded, which lets the shards take over the memory that it allocated.
    pub fn start_loading(self, node: Arc<Node>, hasher: KeyHasher) -> io::Result<()> {
        let config = &node.config;
        let storage = match (config.persistence.is_log_on, config.persistence.save_rules.is_empty()) {
            (true, _) => "Writes are logged in",
            (false, false) => "There is no log, only dumps in",
            (false, true) => "Nothing is stored unasked in",
        };
        tracing::info!(
            "Quorate {}, shards: {}. {storage} {}",
            env!("CARGO_PKG_VERSION"),
            config.shards,
            config.dir.display()
        );
        let load = move || {
            let (config, began) = (&node.config, Instant::now());
            let loader = Loader::new(config.shards, &hasher, config.rules.thresholds, clock::now().unix_ms());
            let loading = node.storage.loading.as_ref().expect("the node starts out loading");
            let recovered = self.keeper.recover(config, loader, node.history.clone(), loading);
            let recovered = match recovered {
                Ok(recovered) => recovered,
                Err(error) => return self.announce_started(Start::Failed(error)),
            };
            let keys: usize = recovered.slices.iter().flatten().map(|slice| slice.key_count()).sum();
            let offset = recovered.standing.position.offset;
            if keys > 0 || offset.0 > 0 {
                tracing::info!(
                    "Loaded {keys} keys, up to offset {offset}, in {:.3} s",
                    began.elapsed().as_secs_f64()
                );
            }
            self.post.tell(DiskEvent::Recovered(Box::new(recovered)));
            if let Err(error) = self.keeper.keep_opening() {
                tracing::error!("Cannot start a thread, so writes are refused until a restart: {error}");
            }
        };
        thread::Builder::new().name("load".into()).spawn(load).map(drop)
    }
}
