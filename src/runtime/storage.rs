//! Connects the disk's threads to the shards, and both to the thread that started the server.

use std::sync::{Arc, mpsc};
use std::time::Instant;
use std::{io, thread};

use super::mailbox::{Mail, Mailbox};
use super::{Event, StartError, clock};
use crate::control::{DiskEvent, ServerState};
use crate::disk::{DiskWorker, Loader, Shards};
use crate::shard::ControlEvent;
use crate::store::{KeyHasher, ShardId};

/// How a start ends.
pub enum StartOutcome {
    Serving,
    Failed(StartError),
    Stopped,
}

#[derive(Clone)]
pub struct DiskHandle {
    pub disk_worker: Arc<DiskWorker>,
    post: MailboxNotifier,
    started: mpsc::Sender<StartOutcome>,
}

#[derive(Clone)]
struct MailboxNotifier {
    mailboxes: Arc<[Mailbox]>,
    events: mpsc::Sender<Event>,
}

impl Shards for MailboxNotifier {
    fn tell(&self, event: DiskEvent) {
        self.mailboxes[0].post(Mail::Shard(ControlEvent::Disk(event).into()));
    }

    fn wake(&self, shard: ShardId) {
        self.mailboxes[shard].wake();
    }

    fn finish(&self) {
        // Nobody listens once the process is already on its way out.
        let _ = self.events.send(Event::Stopped);
    }
}

impl DiskHandle {
    pub fn new(
        server: &ServerState,
        mailboxes: Arc<[Mailbox]>,
        events: mpsc::Sender<Event>,
        started: mpsc::Sender<StartOutcome>,
    ) -> DiskHandle {
        let post = MailboxNotifier { mailboxes, events };
        DiskHandle { disk_worker: DiskWorker::new(&server.config, Box::new(post.clone())), post, started }
    }

    pub fn announce_started(&self, outcome: StartOutcome) {
        let _ = self.started.send(outcome);
    }

    /// It may come while the server is still starting.
    pub fn announce_stopped(&self) {
        self.post.finish();
        self.announce_started(StartOutcome::Stopped);
    }

    /// The thread ends once it has loaded, which lets the shards take over the memory that it allocated.
    pub fn start_loading(self, server: Arc<ServerState>, hasher: KeyHasher) -> io::Result<()> {
        let config = &server.config;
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
            let (config, began) = (&server.config, Instant::now());
            let loader = Loader::new(config.shards, &hasher, config.rules.thresholds, clock::now().unix_ms());
            let loading = server.storage.loading.as_ref().expect("the server starts out loading");
            let recovered = self.disk_worker.recover(config, loader, server.history.clone(), loading);
            let recovered = match recovered {
                Ok(recovered) => recovered,
                Err(error) => return self.announce_started(StartOutcome::Failed(error)),
            };
            let keys: usize = recovered.slices.iter().flatten().map(|slice| slice.key_count()).sum();
            let offset = recovered.repl_state.position.offset;
            if keys > 0 || offset.0 > 0 {
                tracing::info!(
                    "Loaded {keys} keys, up to offset {offset}, in {:.3} s",
                    began.elapsed().as_secs_f64()
                );
            }
            self.post.tell(DiskEvent::Recovered(Box::new(recovered)));
            if let Err(error) = self.disk_worker.keep_opening() {
                tracing::error!("Cannot start a thread, so writes are refused until a restart: {error}");
            }
        };
        thread::Builder::new().name("load".into()).spawn(load).map(drop)
    }
}
