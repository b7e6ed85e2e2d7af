//! Wires shards to threads, sockets and clocks.

mod buffers;
mod clock;
mod conduit;
mod door;
mod driver;
mod event_loop;
mod executor;
mod linger;
mod listener;
mod mailbox;
mod metrics;
pub mod preflight;
mod ring;
mod tls;
mod unix_socket;

use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use self::driver::Driver;
use self::listener::Listeners;
use self::mailbox::{Mail, Mailbox};
use crate::config::Config;
use crate::node::Node;
use crate::shard::{Common, Shard};

/// One line that names the cause and the cure.
pub type StartError = String;

/// Through which a signal or a client's `SHUTDOWN` asks the process to end.
pub type StopRequests = mpsc::Sender<()>;

pub struct Server {
    pub listeners: Listeners,
    mailboxes: Arc<[Mailbox]>,
    threads: Vec<JoinHandle<()>>,
}

impl Server {
    /// Returns once every shard is ready for connections.
    pub fn start(mut config: Config, stop_requests: &StopRequests) -> Result<Server, StartError> {
        config.load_users()?;
        ring::probe()?;
        let listeners = Listeners::open(&mut config)?;

        let shards = config.shards;
        let common = Arc::new(Common::new(shards, std::array::from_fn(|_| random_seed())));
        metrics::serve(&config, &common)?;
        let node =
            Arc::new(Node::new(config, clock::now().moment, &mut fastrand::Rng::with_seed(random_seed())));
        let mailboxes: Result<Arc<[Mailbox]>, _> = (0..shards).map(|_| Mailbox::new()).collect();
        let mailboxes = mailboxes.map_err(cannot_start_shard)?;
        let (garbage, to_free) = mpsc::channel();
        thread::Builder::new()
            .name("free".into())
            .spawn(move || to_free.iter().for_each(drop))
            .map_err(cannot_start_shard)?;
        let start_shard = |id| {
            let garbage = garbage.clone();
            let (common, node, mailboxes, stop_requests) =
                (common.clone(), node.clone(), mailboxes.clone(), stop_requests.clone());
            executor::spawn(format!("shard-{id}"), move || {
                let driver = Driver::new(id, mailboxes, stop_requests, garbage)?;
                Ok(event_loop::run(Shard::new(id, common, node, driver, random_seed())))
            })
        };
        let threads = (0..shards).map(start_shard).collect::<Result<_, _>>().map_err(cannot_start_shard)?;
        listeners.accept_all(&mailboxes).map_err(cannot_start_shard)?;
        Ok(Server { listeners, mailboxes, threads })
    }

    /// Lets each shard send what it has ready. Sockets and memory go when the process exits.
    pub fn stop(self) {
        self.mailboxes.iter().for_each(|mailbox| mailbox.post(Mail::Stop));
        // A shard in an endless script never gets there.
        let asked = Instant::now();
        while !self.threads.iter().all(JoinHandle::is_finished) && asked.elapsed() < Duration::from_secs(1) {
            thread::sleep(Duration::from_millis(1));
        }
    }
}

fn random_seed() -> u64 {
    RandomState::new().hash_one(())
}

fn cannot_start_shard(error: std::io::Error) -> StartError {
    format!(
        "cannot start a shard: {error}; lower --shards, or raise the limits on open files and locked memory (ulimit -n, -l)"
    )
}
