//! Directives of Redis 7.0 to 8.8 and Valkey 9.1 that are accepted and have no effect, with Redis's defaults.

use super::{Setting, row};
use crate::config::values::{self, Parsed};

const MAX_TEXT_LEN: usize = 1024;

const THREADS: &str = "It has no effect: each shard runs its own sockets and timers.";
const MEMORY: &str = "It has no effect: Quorate allocates and frees memory in its own way.";
const HOST: &str = "It has no effect: set this in the service manager or on the host.";
const MESSAGES: &str = "It has no effect: messages have one form, and go to logfile or standard output.";
const REPLICATION: &str = "It has no effect: Quorate replicates in its own way.";
const CLUSTER: &str = "It has no effect: a cluster here has no bus, and its groups fail over by themselves.";
const UNLOCKING: &str = "It has no effect: what it would unlock stays closed.";
const ABSENT: &str = "It has no effect: Quorate lacks what it tunes.";

const fn switch(name: &'static str, default: &'static str, why: &'static str) -> Setting {
    row(name, "yes|no", default, why).inert(|text| values::switch(text).map(drop))
}

const fn number(name: &'static str, default: &'static str, why: &'static str) -> Setting {
    row(name, "N", default, why).inert(check_number)
}

const fn text(name: &'static str, default: &'static str, why: &'static str) -> Setting {
    row(name, "WORD...", default, why).inert(check_text)
}

fn check_number(text: &str) -> Parsed<()> {
    check_text(text)?;
    let magnitude = text.strip_prefix('-').unwrap_or(text);
    values::size(magnitude, 0..=usize::MAX).map(drop).map_err(|_| values::NOT_AN_INTEGER.into())
}

fn check_text(text: &str) -> Parsed<()> {
    if text.len() > MAX_TEXT_LEN {
        Err(format!("argument is longer than {MAX_TEXT_LEN} bytes"))
    } else {
        Ok(())
    }
}

#[rustfmt::skip]
pub const ROWS: &[Setting] = &[
    number("hz", "10", THREADS),
    switch("dynamic-hz", "yes", THREADS),
    number("io-threads", "1", THREADS),
    switch("io-threads-do-reads", "no", THREADS),
    switch("io-threads-always-active", "no", THREADS),
    number("events-per-io-thread", "2", THREADS),
    number("lookahead", "16", THREADS),
    number("prefetch-batch-max-size", "16", THREADS),
    number("max-new-connections-per-cycle", "10", THREADS),
    number("max-new-tls-connections-per-cycle", "1", THREADS),
    number("active-expire-effort", "1", THREADS),
    switch("activerehashing", "yes", THREADS),
    number("loading-process-events-interval-bytes", "2097152", THREADS),
    number("min-io-threads-avoid-copy-reply", "7", THREADS),
    number("min-string-size-avoid-copy-reply", "16384", THREADS),
    number("min-string-size-avoid-copy-reply-threaded", "65536", THREADS),
    switch("reply-copy-avoidance-enabled", "yes", THREADS),
    switch("mptcp", "no", THREADS),

    switch("activedefrag", "no", MEMORY),
    number("active-defrag-cycle-max", "25", MEMORY),
    number("active-defrag-cycle-min", "1", MEMORY),
    number("active-defrag-cycle-us", "500", MEMORY),
    number("active-defrag-ignore-bytes", "104857600", MEMORY),
    number("active-defrag-max-scan-fields", "1000", MEMORY),
    number("active-defrag-threshold-lower", "10", MEMORY),
    number("active-defrag-threshold-upper", "100", MEMORY),
    switch("jemalloc-bg-thread", "yes", MEMORY),
    switch("key-memory-histograms", "no", MEMORY),
    text("hash-seed", "", MEMORY),
    number("list-max-ziplist-entries", "512", MEMORY),
    number("list-max-ziplist-value", "64", MEMORY),
    switch("lazyexpire-nested-arbitrary-keys", "yes", MEMORY),
    switch("replica-lazy-flush", "no", MEMORY).alias("slave-lazy-flush"),
    switch("lazyfree-lazy-eviction", "no", MEMORY),
    switch("lazyfree-lazy-expire", "no", MEMORY),
    switch("lazyfree-lazy-user-del", "no", MEMORY),
    switch("lazyfree-lazy-user-flush", "no", MEMORY),

    text("server-cpulist", "", HOST).alias("server_cpulist"),
    text("bio-cpulist", "", HOST).alias("bio_cpulist"),
    text("aof-rewrite-cpulist", "", HOST).alias("aof_rewrite_cpulist"),
    text("bgsave-cpulist", "", HOST).alias("bgsave_cpulist"),
    text("oom-score-adj", "no", HOST),
    text("oom-score-adj-values", "0 200 800", HOST),
    
    switch("set-proc-title", "yes", HOST),
    text("proc-title-template", "{title} {listen-addr} {server-mode}", HOST),

    switch("always-show-logo", "no", MESSAGES),
    switch("syslog-enabled", "no", MESSAGES),
    text("syslog-ident", "redis", MESSAGES),
    text("syslog-facility", "local0", MESSAGES),
    text("log-format", "legacy", MESSAGES),
    text("log-timestamp-format", "legacy", MESSAGES),
    switch("hide-user-data-from-log", "no", MESSAGES),
    text("ignore-warnings", "", MESSAGES),
    switch("crash-log-enabled", "yes", MESSAGES),
    switch("crash-memcheck-enabled", "yes", MESSAGES),

    number("repl-backlog-ttl", "3600", REPLICATION),
    switch("repl-disable-tcp-nodelay", "no", REPLICATION),
    text("repl-diskless-load", "disabled", REPLICATION),
    number("repl-diskless-sync-max-replicas", "0", REPLICATION),
    switch("repl-mptcp", "no", REPLICATION),
    switch("repl-rdb-channel", "yes", REPLICATION),
    switch("dual-channel-replication-enabled", "no", REPLICATION),
    number("replica-full-sync-buffer-limit", "0", REPLICATION),
    text("propagation-error-behavior", "ignore", REPLICATION),
    switch("replica-ignore-disk-write-errors", "no", REPLICATION),
    switch("lua-replicate-commands", "yes", REPLICATION),

    switch("cluster-allow-pubsubshard-when-down", "yes", CLUSTER),
    switch("cluster-allow-reads-when-down", "no", CLUSTER),
    switch("cluster-allow-replica-migration", "yes", CLUSTER),
    number("cluster-announce-bus-port", "0", CLUSTER),
    text("cluster-announce-client-ipv4", "", CLUSTER),
    text("cluster-announce-client-ipv6", "", CLUSTER),
    number("cluster-announce-client-port", "0", CLUSTER),
    number("cluster-announce-client-tls-port", "0", CLUSTER),
    text("cluster-announce-human-nodename", "", CLUSTER),
    number("cluster-blacklist-ttl", "60", CLUSTER),
    number("cluster-compatibility-sample-ratio", "0", CLUSTER),
    text("cluster-config-file", "nodes.conf", CLUSTER),
    text("cluster-config-save-behavior", "sync", CLUSTER),
    number("cluster-databases", "1", CLUSTER),
    number("cluster-link-sendbuf-limit", "0", CLUSTER),
    number("cluster-manual-failover-timeout", "5000", CLUSTER),
    number("cluster-message-gossip-perc", "10", CLUSTER),
    number("cluster-migration-barrier", "1", CLUSTER),
    number("cluster-node-timeout", "15000", CLUSTER),
    number("cluster-ping-interval", "0", CLUSTER),
    number("cluster-port", "0", CLUSTER),
    switch("cluster-replica-no-failover", "no", CLUSTER).alias("cluster-slave-no-failover"),
    number("cluster-replica-validity-factor", "10", CLUSTER).alias("cluster-slave-validity-factor"),
    switch("cluster-require-full-coverage", "yes", CLUSTER),
    number("cluster-slot-migration-handoff-max-lag-bytes", "1048576", CLUSTER),
    number("cluster-slot-migration-log-max-len", "1000", CLUSTER),
    number("cluster-slot-migration-max-archived-tasks", "32", CLUSTER),
    number("cluster-slot-migration-sync-buffer-drain-timeout", "60000", CLUSTER),
    number("cluster-slot-migration-write-pause-timeout", "10000", CLUSTER),
    text("cluster-slot-stats-enabled", "no", CLUSTER),
    number("slot-migration-max-failover-repl-bytes", "0", CLUSTER),

    number("tls-auto-reload-interval", "0", "It has no effect: CONFIG SET of the same tls-cert-file reads the files again."),

    text("enable-debug-command", "no", UNLOCKING).at_start(),
    text("enable-module-command", "no", UNLOCKING).at_start(),
    text("enable-protected-configs", "no", UNLOCKING).at_start(),
    switch("lua-enable-insecure-api", "no", UNLOCKING).alias("lua-enable-deprecated-api").at_start(),

    number("array-slice-size", "4096", ABSENT),
    number("array-sparse-kmax", "10", ABSENT),
    number("array-sparse-kmin", "5", ABSENT),
    switch("vset-force-single-threaded-execution", "no", ABSENT),
    number("slowlog-entry-max-argc", "32", ABSENT),
    number("slowlog-entry-max-string-len", "128", ABSENT),
    number("rdma-port", "0", ABSENT),
    text("rdma-bind", "", ABSENT),
    number("rdma-completion-vector", "-1", ABSENT),
    number("rdma-rx-size", "1048576", ABSENT),
    text("availability-zone", "", ABSENT),
    switch("extended-redis-compatibility", "no", ABSENT),
    text("locale-collate", "", ABSENT),
    switch("use-exit-on-panic", "no", ABSENT),
    switch("enable-debug-assert", "no", ABSENT),
    text("debug-context", "", ABSENT),
    switch("aof-disable-auto-gc", "no", ABSENT),
    number("rdb-key-save-delay", "0", ABSENT),
    number("key-load-delay", "0", ABSENT),
    number("watchdog-period", "0", ABSENT),
];
