//! Where messages go, and which of them.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;
use std::sync::Arc;

use quorate::config::{LogLevel, ProcessConfig};
use quorate::runtime::StartError;
use tracing::level_filters::LevelFilter;
use tracing::{Level, Metadata, Subscriber};
use tracing_subscriber::fmt::writer::BoxMakeWriter;
use tracing_subscriber::layer::{Context, SubscriberExt};
use tracing_subscriber::util::SubscriberInitExt;
use tracing_subscriber::{Layer, fmt};

pub fn start_for_demo() {
    fmt().with_max_level(Level::ERROR).with_target(false).log_internal_errors(false).init();
}

pub fn start(settings: &ProcessConfig) -> Result<(), StartError> {
    let path = settings.logfile.clone();
    let writer = if path.as_os_str().is_empty() {
        BoxMakeWriter::new(io::stdout)
    } else {
        let first = Arc::new(append_to(&path).map_err(|error| {
            format!(
                "cannot open the logfile {}: {error}; give logfile a place that this user can write to",
                path.display()
            )
        })?);
        let panics_to = path.clone();
        let print_and_abort = std::panic::take_hook();
        // In the background, standard error leads nowhere.
        std::panic::set_hook(Box::new(move |panic| {
            let _ = append_to(&panics_to).and_then(|mut file| writeln!(file, "{panic}"));
            print_and_abort(panic);
        }));
        // Opened for each message, so that it can be rotated without a signal. The first opening stands in
        // when descriptors have run out.
        BoxMakeWriter::new(move || append_to(&path).map_or_else(|_| first.clone(), Arc::new))
    };
    settings.log_level.enforce();
    let lines = fmt::layer().with_writer(writer).with_target(false).log_internal_errors(false);
    tracing_subscriber::registry().with(lines).with(LevelInForce).init();
    Ok(())
}

fn append_to(path: &Path) -> io::Result<File> {
    File::options().create(true).append(true).open(path)
}

/// Follows `CONFIG SET loglevel`.
struct LevelInForce;

impl<S: Subscriber> Layer<S> for LevelInForce {
    fn enabled(&self, metadata: &Metadata<'_>, _: Context<'_, S>) -> bool {
        *metadata.level() <= LogLevel::filter_in_force()
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        Some(LogLevel::filter_in_force())
    }
}
