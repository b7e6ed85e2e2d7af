//! What Redis or Valkey can do and Quorate cannot. To ignore these would put data or access at risk.

use super::{Setting, row};

const NO_SENTINEL: &str = "Quorate is not a Sentinel. Run redis-sentinel with that file.";

#[rustfmt::skip]
pub const ROWS: &[Setting] = &[
    row("sentinel", "WORD...", "", NO_SENTINEL).verbatim(|_, _| Err(NO_SENTINEL.into())),
    row("import-mode", "no", "no", "Import mode is not supported. Move in with REPLICAOF."),
    row("client-default-resp", "2", "2", "A connection always starts in RESP2."),
];
