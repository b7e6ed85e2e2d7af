//! What Redis or Valkey can do and Quorate cannot. To ignore these would put data or access at risk.

use super::{Setting, row};

const NO_SENTINEL: &str = "Quorate is not a Sentinel. Run redis-sentinel with that file.";

#[rustfmt::skip]
pub const ROWS: &[Setting] = &[
    row("sentinel", "WORD...", "", NO_SENTINEL).verbatim(|_, _| Err(NO_SENTINEL.into())),
    row("cluster-enabled", "no", "no", "Cluster mode is not supported.").at_start(),
    row("tracking-table-max-keys", "1000000", "1000000", "Client tracking is not supported."),
    row("import-mode", "no", "no", "Import mode is not supported. Move in with REPLICAOF."),
    row("client-default-resp", "2", "2", "A connection always starts in RESP2."),
    row("bind-source-addr", "\"\"", "", "Outgoing connections cannot be given a source address."),
    row("socket-mark-id", "0", "0", "Sockets cannot be marked.").at_start(),
    row("unixsocketgroup", "\"\"", "", "The Unix socket has the server's group, or that of a setgid directory.").at_start(),
    row("tls-auto-reload-interval", "0", "0", "Certificates are not read again on a timer."),
    row("rdma-port", "0", "0", "RDMA is not supported.").at_start(),
];
