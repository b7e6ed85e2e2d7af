//! `INFO`. Clients parse it by section and field name, so those are Redis's.

mod cluster;
mod fields;
pub mod group;
mod persistence;
mod replication;

use std::path::Path;
use std::time::Duration;

use super::memory::{Hundredths, buffers, human};
use crate::base::{machine, memory};
use crate::commands::{Command, Outcome, ServerCall};
use crate::control::REDIS_VERSION;
use crate::stats::{CallCounts, ClientTotals, CommandStats, HeldReport, Reason, Stats, new_latencies};
use crate::store::Topic;

pub use fields::Fields;

type Section = (&'static str, fn(&mut Fields, &ServerCall));

const SECTIONS: &[Section] = &[
    ("Server", server),
    ("Clients", clients),
    ("Memory", memory),
    ("Persistence", persistence::fill),
    ("Stats", stats),
    ("Replication", replication::fill),
    ("Group", group::fill),
    ("CPU", cpu),
    ("Modules", |_, _| ()),
    ("Commandstats", command_stats),
    ("Errorstats", error_stats),
    ("Latencystats", latencies),
    ("Cluster", cluster::fill),
    ("Keyspace", keyspace),
];

/// These add up what the shards report, so they are missing inside a script.
const NEED_REPORTS: [&str; 6] =
    ["Clients", "Persistence", "Stats", "Commandstats", "Errorstats", "Latencystats"];

/// It never forks, defragments, keeps a connection for `MIGRATE`, or lets a replica expire keys.
const NEVER_DONE: &str = "latest_fork_usec:0\r\ntotal_forks:0\r\nmigrate_cached_sockets:0\r\nslave_expires_tracked_keys:0\r\n\
    active_defrag_hits:0\r\nactive_defrag_misses:0\r\nactive_defrag_key_hits:0\r\nactive_defrag_key_misses:0\r\n";

pub fn info(call: &mut ServerCall) -> Outcome {
    let asks_for = |title: &str| call.args.clone().any(|word| word.eq_ignore_ascii_case(title.as_bytes()));
    let (everything, usual) =
        (asks_for("all") || asks_for("everything"), call.args.is_empty() || asks_for("default"));
    let is_wanted = |title: &str| {
        everything || asks_for(title) || usual && !["Commandstats", "Latencystats"].contains(&title)
    };
    let is_known = |title: &str| !call.reports.is_empty() || !NEED_REPORTS.contains(&title);
    let mut fields = Fields::with_room(8 * 1024);
    for (title, fill) in SECTIONS.iter().filter(|(title, _)| is_wanted(title) && is_known(title)) {
        fields.begin_section(title);
        fill(&mut fields, call);
    }
    call.reply.verbatim(fields.text());
    Ok(())
}

fn server(fields: &mut Fields, call: &ServerCall) {
    let uptime = call.now.moment.since(call.server.started).as_secs();
    fields.add("redis_version", REDIS_VERSION);
    fields.add("quorate_version", env!("CARGO_PKG_VERSION"));
    fields.add("redis_mode", if call.server.config.is_cluster() { "cluster" } else { "standalone" });
    fields.add("os", &*machine::KERNEL);
    fields.add("arch_bits", usize::BITS);
    fields.add("multiplexing_api", if call.server.config.process.uses_epoll { "epoll" } else { "io_uring" });
    fields.add("process_id", *machine::PROCESS_ID);
    fields.add("run_id", call.server.run_id);
    fields.add("tcp_port", call.server.config.plain_port().or(call.server.config.tls.port).unwrap_or(0));
    fields.add("server_time_usec", call.now.since_epoch.as_micros());
    fields.add("uptime_in_seconds", uptime);
    fields.add("uptime_in_days", uptime / 86_400);
    // Each shard looks at its timers ten times a second.
    fields.add_text("hz:10\r\nconfigured_hz:10\r\nio_threads_active:0\r\n");
    fields.add("lru_clock", call.now.since_epoch.as_secs() % (1 << 24));
    let path = |path: Option<&Path>| {
        path.map_or(String::new(), |path| path.to_string_lossy().replace(char::is_control, " "))
    };
    fields.add("executable", path(machine::EXECUTABLE.as_deref()));
    fields.add("config_file", path(call.server.config.file.as_ref().map(|file| file.path.as_path())));
    fields.add("shards", call.server.config.shards);
}

fn clients(fields: &mut Fields, call: &ServerCall) {
    fields.add("connected_clients", call.reports.iter().map(|report| report.connected).sum::<usize>());
    fields.add("maxclients", call.server.config.max_clients);
    fields.add("blocked_clients", call.reports.iter().map(|report| report.blocked).sum::<usize>());
    let held = || call.reports.iter().map(|report| &report.held);
    fields.add("held_clients", held().map(|held| held.clients).sum::<usize>());
    fields.add(
        "oldest_held_write_ms",
        HeldReport::oldest_age(held(), call.server.stalled_since(), call.now.moment).as_millis(),
    );
    let awaited_keys = || call.keys.awaited_keys();
    fields.add("total_blocking_keys", awaited_keys().count());
    fields
        .add("total_blocking_keys_on_nokey", awaited_keys().filter(|&minds_deletion| minds_deletion).count());
    let totals = ClientTotals::total(call.reports);
    fields.add("pubsub_clients", totals.subscribers);
    fields.add("watching_clients", totals.watchers);
    fields.add("total_watched_keys", totals.watched_keys);
    fields.add("tracking_clients", totals.trackers);
    fields.add("cluster_connections", 0);
    fields.add("client_recent_max_input_buffer", totals.longest_input);
    fields.add("client_recent_max_output_buffer", totals.longest_output);
}

fn memory(fields: &mut Fields, call: &ServerCall) {
    let (used, peak, resident) = (memory::allocated(), memory::peak(), machine::resident_memory());

    for (name, bytes) in [
        ("used_memory", Some(used)),
        ("used_memory_rss", resident),
        ("used_memory_peak", Some(peak)),
        ("total_system_memory", Some(machine::installed_memory())),
    ] {
        let Some(bytes) = bytes else { continue };
        fields.add(name, bytes);
        fields.add(format_args!("{name}_human"), human(bytes));
    }
    fields.add("used_memory_peak_perc", format_args!("{}%", Hundredths::of(used * 100, peak)));
    if let Some(resident) = resident {
        fields.add("mem_fragmentation_ratio", format_args!("{}", Hundredths::of(resident, used)));
        fields.add("mem_fragmentation_bytes", resident as i64 - used as i64);
    }
    let names = ["mem_replication_backlog", "mem_clients_slaves", "mem_clients_normal"];
    names
        .into_iter()
        .zip(buffers(call).into_iter().flatten())
        .for_each(|(name, bytes)| fields.add(name, bytes));
    if !call.reports.is_empty() {
        let buffered: usize = buffers(call).into_iter().flatten().sum();
        let lua: usize = call.reports.iter().map(|report| report.lua_memory).sum();
        let unwritten: usize = call.reports.iter().map(|report| report.unwritten).sum();
        let scripts = call.keys.registry().scripts.source_bytes();
        let functions: usize = call.keys.libraries().values().map(|source| source.len()).sum();
        let overhead =
            (call.server.startup_memory + buffered + lua + unwritten + scripts + functions).min(used);
        for (name, bytes) in [
            ("used_memory_startup", call.server.startup_memory),
            ("used_memory_overhead", overhead),
            ("used_memory_dataset", used - overhead),
            // Scripts and functions share one Lua state on each shard.
            ("used_memory_lua", lua),
            ("used_memory_vm_eval", lua),
            ("used_memory_vm_total", lua),
            ("used_memory_scripts_eval", scripts),
            ("used_memory_functions", functions),
            ("used_memory_scripts", scripts + functions),
            (
                "mem_total_replication_buffers",
                buffers(call).map_or(0, |[backlog, replicas, _]| backlog + replicas),
            ),
            ("mem_aof_buffer", unwritten),
        ] {
            fields.add(name, bytes);
        }
        fields.add("used_memory_lua_human", human(lua));
    }
    fields.add("active_defrag_running", 0);
    fields.add("maxmemory_human", human(call.server.config.maxmemory));
    let (libraries, functions) = call.server.script.library_counts();
    fields.add("number_of_cached_scripts", call.keys.registry().scripts.len());
    fields.add("number_of_functions", functions);
    fields.add("number_of_libraries", libraries);
    fields.add("maxmemory", call.server.config.maxmemory);
    fields.add("maxmemory_policy", format_args!("{}", call.server.config.rules.eviction.policy));
    fields.add("mem_not_counted_for_evict", memory::exempt());
    fields.add("lazyfree_pending_objects", memory::PENDING_FREES.load(std::sync::atomic::Ordering::Relaxed));
    fields.add("mem_allocator", "mimalloc");
}

fn stats(fields: &mut Fields, call: &ServerCall) {
    let mut total = Stats::default();
    call.reports.iter().for_each(|report| total += report.stats);
    fields.add("total_connections_received", total.connections);
    fields.add("total_commands_processed", total.commands);
    fields.add("instantaneous_ops_per_sec", total.commands_per_second);
    fields.add("total_net_input_bytes", total.bytes_in + total.replication_bytes_in);
    fields.add("total_net_output_bytes", total.bytes_out + total.replication_bytes_out);
    fields.add("total_net_repl_input_bytes", total.replication_bytes_in);
    fields.add("total_net_repl_output_bytes", total.replication_bytes_out);
    let names = [
        "instantaneous_input_kbps",
        "instantaneous_output_kbps",
        "instantaneous_input_repl_kbps",
        "instantaneous_output_repl_kbps",
    ];
    for (name, bytes) in names.into_iter().zip(total.bytes_per_second) {
        fields.add(name, format_args!("{}", Hundredths::of(bytes as usize, 1024)));
    }
    fields.add("rejected_connections", total.rejected_connections);
    fields.add("sync_full", call.server.syncs.full);
    fields.add("sync_partial_ok", call.server.syncs.partial_ok);
    fields.add("sync_partial_err", call.server.syncs.partial_err);
    fields.add("expired_keys", total.keys.expired);
    fields.add("expired_subkeys", total.keys.expired_fields);
    fields.add("evicted_keys", total.keys.evicted);
    fields.add(
        "evicted_scripts",
        call.reports.iter().map(|report| report.commands.evicted_scripts).sum::<u64>(),
    );
    for (name, topic) in [
        ("pubsub_channels", Topic::Channel),
        ("pubsub_patterns", Topic::Pattern),
        ("pubsubshard_channels", Topic::ShardChannel),
    ] {
        fields.add(name, call.keys.registry().channels.names(topic).len());
    }
    let tracking = call.keys.tracking_counts();
    fields.add("tracking_total_keys", tracking.keys);
    fields.add("tracking_total_items", tracking.items);
    fields.add("tracking_total_prefixes", tracking.prefixes);
    fields.add_text(NEVER_DONE);
    fields.add("keyspace_hits", total.keys.hits);
    fields.add("keyspace_misses", total.keys.misses);
    fields.add("total_error_replies", call.reports.iter().map(|report| report.commands.errors).sum::<u64>());
    fields.add("evicted_clients", total.evicted_clients);
    fields.add("client_query_buffer_limit_disconnections", total.query_limit_disconnections);
    fields.add("client_output_buffer_limit_disconnections", total.output_limit_disconnections);
    for (name, reason) in ["auth", "cmd", "key", "channel", "db"].into_iter().zip(Reason::ALL) {
        fields.add(format_args!("acl_access_denied_{name}"), call.server.incidents.refusals_for(reason));
    }
    fields.add("wait_calls", call.reports.iter().map(|report| report.wait_latencies.len()).sum::<u64>());
    fields.add("wait_timeouts", total.wait_timeouts);
    fields.add("pops_put_back", total.pops_put_back);
    fields.add("batches_alone", total.batches_alone);
    fields.add("batches_divided", total.batches_divided);
    fields.add("batches_joint", total.batches_joint);
    fields.add("scripts_run_again", total.scripts_run_again);
    fields.add("serving_shards", call.reports[0].serving_shards);
    fields.add("connections_moved", total.connections_moved);
    fields.add("shard_messages", total.shard_messages);
    fields.add("shard_sleeps", total.shard_sleeps);
    fields.add("shard_wakeups", total.shard_wakeups);
}

fn cpu(fields: &mut Fields, _: &ServerCall) {
    let ([user, system], none) = (machine::cpu_times(), Duration::ZERO);
    // It never starts another process.
    for (name, time) in [
        ("total", user + system),
        ("user", user),
        ("sys", system),
        ("user_children", none),
        ("sys_children", none),
    ] {
        fields.add(
            format_args!("used_cpu_{name}"),
            format_args!("{}.{:06}", time.as_secs(), time.subsec_micros()),
        );
    }
}

fn command_stats(fields: &mut Fields, call: &ServerCall) {
    for (command, counts) in Command::all().zip(CommandStats::total(call.reports).commands) {
        let (CallCounts { calls, rejected, failed, .. }, micros) = (&counts, counts.nanos / 1000);
        if calls + rejected + failed > 0 {
            let time = format!(
                "usec={micros},usec_per_call={:.2}",
                counts.nanos as f64 / 1e3 / *calls.max(&1) as f64
            );
            fields.add(
                format_args!("cmdstat_{}", command.name),
                format_args!("calls={calls},{time},rejected_calls={rejected},failed_calls={failed}"),
            );
        }
    }
}

fn error_stats(fields: &mut Fields, call: &ServerCall) {
    let mut total = CommandStats::default();
    call.reports.iter().for_each(|report| total.add_totals_of(&report.commands));
    for (code, count) in total.errors_by_code {
        fields.add(format_args!("errorstat_{code}"), format_args!("count={count}"));
    }
}

/// For `WAIT` it gives the time that clients waited, as its own work is next to none. `held` is the same for replies.
fn latencies(fields: &mut Fields, call: &ServerCall) {
    let monitoring = &call.server.config.monitoring;
    if !monitoring.tracks_latency || monitoring.percentiles.is_empty() {
        return;
    }
    let mut add = |name: &str, micros_at: &dyn Fn(f64) -> f64| {
        let points = monitoring.percentiles.iter().map(|&point| format!("p{point}={:.3}", micros_at(point)));
        fields.add(format_args!("latency_percentiles_usec_{name}"), points.collect::<Vec<_>>().join(","));
    };
    for (command, counts) in Command::all().zip(CommandStats::total(call.reports).commands) {
        if let Some(timings) = counts.timings.filter(|_| command.name != "wait") {
            add(command.name, &|point| timings.at_percentile(point) as f64 / 1e3);
        }
    }
    let (mut waits, mut held) = (new_latencies(), new_latencies());
    for report in call.reports {
        waits += &report.wait_latencies;
        held += &report.held.latencies;
    }
    for (name, latencies) in
        [("wait", waits), ("held", held)].into_iter().filter(|(_, latencies)| !latencies.is_empty())
    {
        add(name, &|point| latencies.value_at_percentile(point) as f64);
    }
}

fn keyspace(fields: &mut Fields, call: &ServerCall) {
    for db in call.keys.databases() {
        let (keys, mut volatile, mut deadline_sum) = (call.keys.count_shown(db), 0, 0);
        for table in call.keys.tables(db) {
            let (count, sum) = table.deadlines();
            (volatile, deadline_sum) = (volatile + count, deadline_sum + sum);
        }
        if keys > 0 {
            let hashes: u32 = call.keys.tables(db).map(|table| table.novelties().hashes).sum();
            let mean_deadline = deadline_sum.checked_div(volatile as i128).unwrap_or(0);
            let mean_ttl = (mean_deadline - i128::from(call.now.unix_ms().0)).max(0);
            fields.add(
                format_args!("db{db}"),
                format_args!("keys={keys},expires={volatile},avg_ttl={mean_ttl},subexpiry={hashes}"),
            );
        }
    }
}
