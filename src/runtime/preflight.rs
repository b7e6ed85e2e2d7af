//! The steps of a start that can be tried and undone.

use super::limiter::ConnectionLimiter;
use super::listener::Listeners;
use super::{StartError, group, metrics, ring};
use crate::config::Config;

/// Whether it would run on epoll, and why if it was not told to.
pub fn try_io_backend(config: &Config) -> Result<(bool, Option<String>), StartError> {
    ring::choose(config.process.io_backend)
}

pub fn try_group_settings(config: &Config) -> Result<(), StartError> {
    group::check_settings(config)
}

pub fn try_listening(config: &Config) -> Result<(), StartError> {
    let _held = Listeners::open(&mut config.clone())?;
    metrics::listen(config).map(drop)
}

/// Gives the warning that a start would log, if any.
pub fn try_open_files(config: &Config) -> Result<Option<String>, StartError> {
    ConnectionLimiter::fitted(&mut config.clone()).map(|(_, shortage)| shortage)
}
