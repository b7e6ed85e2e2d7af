//! The commands about the whole server: its users, settings, reports, files and role.

pub(super) mod access;
pub(super) mod config;
pub(super) mod getkeys;
pub(super) mod group;
pub(super) mod info;
pub(super) mod introspection;
mod key_options;
pub(super) mod memory;
pub(super) mod monitoring;
pub(super) mod persistence;
pub(super) mod psync;
pub(super) mod replsync;
pub(super) mod role;
pub(super) mod sentinel;
pub(super) mod server;
