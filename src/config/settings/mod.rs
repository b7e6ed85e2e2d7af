//! The table of settings. Adding one means a row in its group and a field in `Config`.

mod access;
pub(super) mod cluster;
mod encodings;
pub(super) mod failover;
mod general;
pub(super) mod group;
mod inert;
mod limits;
pub(super) mod modules;
pub(super) mod monitoring;
mod network;
pub(super) mod persistence;
mod process;
mod replication;
mod tls;
mod unsupported;

use std::sync::LazyLock;

use super::setting::{Setting, row};

const MIB: usize = 1 << 20;
const MAX_INT: usize = i32::MAX as usize;

const GROUPS: &[&[Setting]] = &[
    general::ROWS,
    network::ROWS,
    access::ROWS,
    monitoring::ROWS,
    tls::ROWS,
    limits::ROWS,
    persistence::ROWS,
    replication::ROWS,
    failover::ROWS,
    group::ROWS,
    cluster::ROWS,
    encodings::ROWS,
    process::ROWS,
    modules::ROWS,
    unsupported::ROWS,
    inert::ROWS,
];

pub static SETTINGS: LazyLock<Vec<&Setting>> = LazyLock::new(|| GROUPS.iter().copied().flatten().collect());
