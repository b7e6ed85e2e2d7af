//! The settings of the process as a whole.

use std::path::PathBuf;
use std::sync::atomic::{AtomicU8, Ordering};

use tracing::level_filters::LevelFilter;

use super::values::Parsed;

/// An empty path is none.
#[derive(Clone, Debug, Default)]
pub struct ProcessConfig {
    pub log_level: LogLevel,
    pub logfile: PathBuf,
    pub pidfile: PathBuf,
    pub daemonize: bool,
    pub shuns_huge_pages: bool,
    pub supervision: Supervision,
    pub io_backend: IoBackend,
    /// What the start has made of `io_backend`.
    pub uses_epoll: bool,
}

pub fn path(text: &str) -> Parsed<PathBuf> {
    if text.ends_with('/') { Err("name a file, not a directory".into()) } else { Ok(text.into()) }
}

/// A value that is one of a few words.
pub trait Choice: Copy + PartialEq + 'static {
    const NAMES: &[(&str, Self)];

    fn parse(text: &str) -> Parsed<Self> {
        let found = Self::NAMES.iter().find(|(name, _)| name.eq_ignore_ascii_case(text));
        found.map(|&(_, choice)| choice).ok_or_else(|| {
            let names: Vec<_> = Self::NAMES.iter().map(|&(name, _)| name).collect();
            format!("argument(s) must be one of the following: {}", names.join(", "))
        })
    }

    fn name(self) -> &'static str {
        Self::NAMES.iter().find(|(_, choice)| *choice == self).expect("every choice has a name").0
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Supervision {
    #[default]
    No,
    Systemd,
    Auto,
    Upstart,
}

impl Choice for Supervision {
    const NAMES: &[(&str, Self)] =
        &[("no", Self::No), ("systemd", Self::Systemd), ("auto", Self::Auto), ("upstart", Self::Upstart)];
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum LogLevel {
    Debug,
    Verbose,
    #[default]
    Notice,
    Warning,
    Nothing,
}

impl Choice for LogLevel {
    const NAMES: &[(&str, Self)] = &[
        ("debug", Self::Debug),
        ("verbose", Self::Verbose),
        ("notice", Self::Notice),
        ("warning", Self::Warning),
        ("nothing", Self::Nothing),
    ];
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum IoBackend {
    #[default]
    Auto,
    IoUring,
    Epoll,
}

impl Choice for IoBackend {
    const NAMES: &[(&str, Self)] =
        &[("auto", Self::Auto), ("io_uring", Self::IoUring), ("epoll", Self::Epoll)];
}

static LEVEL_IN_FORCE: AtomicU8 = AtomicU8::new(LogLevel::Notice as u8);

impl LogLevel {
    pub fn enforce(self) {
        if LEVEL_IN_FORCE.swap(self as u8, Ordering::Relaxed) != self as u8 {
            // Each place that logs remembers whether it is wanted.
            tracing::callsite::rebuild_interest_cache();
        }
    }

    pub fn filter_in_force() -> LevelFilter {
        match Self::NAMES[usize::from(LEVEL_IN_FORCE.load(Ordering::Relaxed))].1 {
            Self::Debug | Self::Verbose => LevelFilter::DEBUG,
            Self::Notice => LevelFilter::INFO,
            Self::Warning => LevelFilter::WARN,
            Self::Nothing => LevelFilter::OFF,
        }
    }
}
