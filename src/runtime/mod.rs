//! Wires shards to threads, sockets and clocks.

mod blocking_connection;

mod busy_poll;
mod clock;
mod cluster;
mod driver;
mod etcd;
mod event_loop;
mod events;
mod executor;
mod governor;
mod group;
mod limiter;
mod listener;
mod log_io;
mod mailbox;
mod metrics;
pub mod preflight;
mod ring;
mod sleep_state;
mod source;
mod storage;
mod tls;
mod unix_socket;

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

pub use self::blocking_connection::dial;
use self::driver::{Driver, Wiring};
use self::governor::LoadReporter;
use self::group::GroupThread;
use self::listener::Listeners;
use self::mailbox::{Mail, Mailbox};
use self::source::Source;
use self::storage::{DiskHandle, StartOutcome};
use crate::base::memory;
use crate::config::Config;
use crate::control::ServerState;
use crate::shard::{ControlEvent, Shard, Shared, Signal};
use crate::store::Garbage;

/// One line that names the cause and the cure.
pub type StartError = String;

/// A start that takes longer than this lets clients in, to be told `LOADING`.
const QUICK_START: Duration = Duration::from_millis(200);

/// What the thread that started the server waits for.
pub enum Event {
    Signal(Signal),
    /// The server has shut down, and the process may end.
    Stopped,
}

pub struct Server {
    pub listeners: Listeners,
    mailboxes: Arc<[Mailbox]>,
    threads: Vec<JoinHandle<()>>,
}

impl Server {
    /// Returns once the data is loaded and clients are served.
    pub fn start(mut config: Config, events: &mpsc::Sender<Event>) -> Result<Server, StartError> {
        config.load_users()?;
        group::check_settings(&config)?;
        let (uses_epoll, obstacle) = ring::choose(config.process.io_backend)?;
        config.process.uses_epoll = uses_epoll;
        let (listeners, source) = (Listeners::open(&mut config)?, Source::find(&config)?);

        obstacle.inspect(|obstacle| {
            tracing::info!("Running on epoll, with every feature. For more speed: {obstacle}")
        });
        let shards = config.shards;
        let shared = Arc::new(Shared::new(config.placement(), std::array::from_fn(|_| random_seed())));
        metrics::serve(&config, &shared)?;
        let loads =
            governor::start(shared.clone(), shards, config.always_spreads).map_err(cannot_start_shard)?;
        let mut server =
            ServerState::new(config, clock::now().moment, &mut fastrand::Rng::with_seed(random_seed()));
        server.storage.loading = Some(Arc::default());
        let server = Arc::new(server);
        // The last is that of the group's thread.
        let mailboxes: Result<Arc<[Mailbox]>, _> = (0..=shards).map(|_| Mailbox::new()).collect();
        let mailboxes = mailboxes.map_err(cannot_start_shard)?;
        let (started, outcome) = mpsc::channel();
        let disk = DiskHandle::new(&server, mailboxes.clone(), events.clone(), started);
        let (garbage, to_free) = mpsc::channel();
        thread::Builder::new()
            .name("free".into())
            .spawn(move || free_forever(&to_free))
            .map_err(cannot_start_shard)?;
        let group = Arc::new(GroupThread::new(shared.clone()));
        let wiring = Wiring {
            mailboxes: mailboxes.clone(),
            uses_epoll,
            disk: disk.clone(),
            source,
            garbage,
            group,
            own_address: listeners.own_address(server.config.announced_port()),
        };
        let start_shard = |id| {
            let (shared, server, wiring) = (shared.clone(), server.clone(), wiring.clone());
            let load = LoadReporter::new(loads.clone(), id);
            executor::spawn(format!("shard-{id}"), uses_epoll, move || {
                let driver = Driver::new(id, wiring)?;
                Ok(event_loop::run(Shard::new(id, shared, server, driver, random_seed()), load))
            })
        };
        let threads = (0..shards).map(start_shard).collect::<Result<_, _>>().map_err(cannot_start_shard)?;
        let sampled = shared.clone();
        let latest = move || sampled.latest_server();
        disk.disk_worker.start_archive(&server, Arc::new(latest)).map_err(cannot_start_shard)?;
        disk.start_loading(server.clone(), shared.hasher().clone()).map_err(cannot_start_shard)?;
        let early = outcome.recv_timeout(QUICK_START).ok();
        if matches!(early, None | Some(StartOutcome::Serving)) {
            listeners.accept_all(&mailboxes, &shared).map_err(cannot_start_shard)?;
        }
        let await_outcome = || {
            tracing::info!("Answering LOADING on {listeners}");
            outcome.recv().expect("the shards hold senders")
        };
        match early.unwrap_or_else(await_outcome) {
            StartOutcome::Serving => Ok(Server { listeners, mailboxes, threads }),
            StartOutcome::Failed(error) => Err(error),
            // By `SHUTDOWN`, before anything was served.
            StartOutcome::Stopped => std::process::exit(0),
        }
    }

    /// `Event::Stopped` follows, unless the data cannot be saved.
    pub fn shut_down(&self, signal: Signal) {
        self.mailboxes[0].post(Mail::Shard(ControlEvent::Signal(signal).into()));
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

fn free_forever(garbage: &mpsc::Receiver<Garbage>) {
    loop {
        match garbage.recv_timeout(Duration::from_millis(500)) {
            Ok(garbage) => {
                drop(garbage);
                memory::PENDING_FREES.fetch_sub(1, std::sync::atomic::Ordering::Relaxed);
            }
            Err(RecvTimeoutError::Timeout) => memory::release_unused(),
            Err(RecvTimeoutError::Disconnected) => return,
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
