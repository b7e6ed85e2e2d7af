//! Quorate, a Redis-compatible server where a confirmed write is nearly free and stays confirmed.
//!
//! The modules are listed from the bottom up, and imports point only downward. Nothing below
//! `runtime` touches a socket or acts on a clock. `docs/architecture.md` explains how they work together.

pub mod base;

pub mod protocol;

pub mod net;

pub mod store;

pub mod rdb;

pub mod access;

pub mod config;

pub mod log;
pub mod order;
pub mod stats;

pub mod replication;

pub mod group;

pub mod cluster;

pub mod control;

pub mod commands;

pub mod shard;

pub mod disk;

pub mod runtime;
