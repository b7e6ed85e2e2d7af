//! The `quorate` program.

mod check;
mod cli;
mod demo;
mod process;

use std::process::ExitCode;
use std::sync::mpsc;

use quorate::config::Config;
use quorate::memory::CountingAllocator;
use quorate::runtime::{Server, StartError, StopRequests};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use crate::process::Process;

#[global_allocator]
static ALLOCATOR: CountingAllocator = CountingAllocator;

fn main() -> ExitCode {
    // A shard that panicked would leave the others waiting for it forever.
    let print_panic = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        print_panic(panic);
        std::process::abort();
    }));
    match run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("quorate: {error}");
            ExitCode::FAILURE
        }
    }
}

fn run() -> Result<(), StartError> {
    let options = cli::Options::parse()?;
    let config = options.config()?;
    if options.check() {
        return check::run(&config);
    }
    // This may fork, so it comes before any thread.
    let mut process = if options.demo() { Process::for_demo() } else { Process::set_up(&config)? };
    let (stop_requests, stop_requested) = mpsc::channel();
    watch_signals(stop_requests.clone()).map_err(|error| format!("cannot watch for signals: {error}"))?;

    let servers = if options.demo() {
        demo::start(&options, config, &stop_requests)?
    } else {
        vec![serve(config, &stop_requests)?]
    };
    process.announce_ready();
    stop_requested.recv().expect("a sender is still held here");
    process.announce_stopping();
    tracing::info!("Shutting down");
    servers.into_iter().for_each(Server::stop);
    Ok(())
}

fn serve(config: Config, stop_requests: &StopRequests) -> Result<Server, StartError> {
    let shards = config.shards;
    let server = Server::start(config, stop_requests)?;
    tracing::info!(
        "Quorate {}, shards: {shards}. Data is kept in memory only; dir is not written to",
        env!("CARGO_PKG_VERSION")
    );
    tracing::info!("Ready to accept connections on {}", server.listeners);
    Ok(server)
}

fn watch_signals(stop_requests: StopRequests) -> std::io::Result<()> {
    let mut signals = Signals::new([SIGINT, SIGTERM])?;
    let forward = move || signals.forever().try_for_each(|_| stop_requests.send(()));
    std::thread::Builder::new().name("signals".into()).spawn(forward).map(drop)
}
