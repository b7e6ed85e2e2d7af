//! The table of settings. Adding one means a row in its group and a field in `Config`.

mod encodings;
mod general;
mod limits;
mod network;
mod persistence;
mod replication;

use std::sync::LazyLock;

use super::setting::{Setting, row};

const MIB: usize = 1 << 20;
const MAX_INT: usize = i32::MAX as usize;

const GROUPS: &[&[Setting]] =
    &[general::ROWS, network::ROWS, limits::ROWS, persistence::ROWS, replication::ROWS, encodings::ROWS];

pub static SETTINGS: LazyLock<Vec<&Setting>> = LazyLock::new(|| GROUPS.iter().copied().flatten().collect());
