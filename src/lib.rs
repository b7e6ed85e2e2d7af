//! Quorate, a Redis-compatible server where a confirmed write is nearly free and stays confirmed.
//!
//! The modules are listed from the bottom up, and imports point only downward. Nothing below
//! `runtime` touches a socket or acts on a clock. `docs/architecture.md` explains how they work together.

pub mod fsync;
pub mod glob;
pub mod memory;
pub mod time;

pub mod protocol;

pub mod store;

pub mod rdb;

pub mod access;

pub mod config;

pub mod node;

pub mod log;
pub mod replication;

pub mod commands;

pub mod order;

pub mod shard;

pub mod disk;

pub mod runtime;
