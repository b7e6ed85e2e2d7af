//! The `quorate` program.

mod check;
mod cli;
mod client;
mod demo;
mod process;
mod restore;

use std::process::ExitCode;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};

use quorate::base::memory::CountingAllocator;
use quorate::config::Config;
use quorate::disk;
use quorate::runtime::{Event, Server, StartError};
use quorate::shard::Signal;
use signal_hook::consts::{SIGINT, SIGTERM, SIGXFSZ};
use signal_hook::iterator::Signals;

use crate::cli::Inspection;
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
    if let Some(source) = options.source_to_check() {
        return check::source::run(&config, source);
    }
    if let Some((point, into)) = options.restoration() {
        return restore::run(&config, point, into);
    }
    if let Some(pattern) = options.search() {
        return disk::archive::search(
            &config,
            pattern,
            &mut std::io::BufWriter::new(std::io::stdout().lock()),
        );
    }
    if let Some(inspection) = options.inspection() {
        return inspect(&config, inspection);
    }
    if let Some(target) = options.salvage_target() {
        return disk::salvage(&config, target).map(|report| println!("{report}"));
    }
    // This may fork, so it comes before any thread.
    let mut process = if options.demo() { Process::for_demo() } else { Process::set_up(&config)? };
    let ((events, happenings), is_starting) = (mpsc::channel(), Arc::new(AtomicBool::new(true)));
    watch_signals(events.clone(), &is_starting)
        .map_err(|error| format!("cannot watch for signals: {error}"))?;

    if let Some(which @ ("group" | "cluster")) = options.which_demo() {
        is_starting.store(false, Ordering::SeqCst);
        let play = if which == "group" { demo::group::play } else { demo::cluster::play };
        return demo::site::run(&options, &config, &happenings, play);
    }
    let (servers, _scratch) = if options.demo() {
        is_starting.store(false, Ordering::SeqCst);
        demo::pair::start(&options, config, &events).map(|(servers, scratch)| (servers, Some(scratch)))?
    } else {
        (vec![serve(config, &events, &is_starting).inspect_err(|error| process.log_failure(error))?], None)
    };
    process.announce_ready();
    while let Ok(Event::Signal(signal)) = happenings.recv()
        && !options.demo()
    {
        process.announce_stopping();
        servers.iter().for_each(|server| server.shut_down(signal));
    }
    tracing::info!("Stopped");
    servers.into_iter().for_each(Server::stop);
    Ok(())
}

fn inspect(config: &Config, Inspection { file, as_commands }: Inspection) -> Result<(), StartError> {
    if let Some(file) = file {
        let print = if as_commands { disk::print_commands } else { disk::list_keys };
        return print(config, &file, &mut std::io::BufWriter::new(std::io::stdout().lock()));
    }
    let (report, is_sound) = disk::inspect(config)?;
    println!("{report}");
    if is_sound {
        Ok(())
    } else {
        Err("the files are not sound; --salvage FILE writes what can be read".into())
    }
}

fn serve(
    config: Config,
    events: &mpsc::Sender<Event>,
    is_starting: &AtomicBool,
) -> Result<Server, StartError> {
    let server = Server::start(config, events)?;
    is_starting.store(false, Ordering::SeqCst);
    tracing::info!("Ready to accept connections on {}", server.listeners);
    Ok(server)
}

/// While the server starts, a signal ends it at once: it has taken no write, and loading is safe to cut short.
fn watch_signals(events: mpsc::Sender<Event>, is_starting: &Arc<AtomicBool>) -> std::io::Result<()> {
    // A file that is too large must fail its write, and not end the process.
    signal_hook::flag::register(SIGXFSZ, Arc::default())?;
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register_conditional_shutdown(signal, 0, is_starting.clone())?;
    }
    let mut signals = Signals::new([SIGINT, SIGTERM])?;
    let event = |number| Event::Signal(if number == SIGINT { Signal::Interrupt } else { Signal::Terminate });
    let forward = move || signals.forever().try_for_each(|number| events.send(event(number)));
    std::thread::Builder::new().name("signals".into()).spawn(forward).map(drop)
}
