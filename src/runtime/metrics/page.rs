//! The metrics, in Prometheus's text format.

use std::fmt::{Display, Write};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use crate::base::time::Moment;
use crate::base::{ClientId, Offset, memory};
use crate::control::{LinkState, ReplicaStatus, ServerState};
use crate::group::{MemberOutlook, Outlook};
use crate::net::Endpoint;
use crate::shard::{LinkSample, Sample, Shared};
use crate::stats::{HeldReport, Latencies, new_latencies};

const WAIT_BOUNDS_MICROS: [u64; 16] = [
    25, 50, 100, 250, 500, 1000, 2500, 5000, 10_000, 25_000, 50_000, 100_000, 250_000, 1_000_000, 2_500_000,
    10_000_000,
];

type Labels = Vec<(&'static str, String)>;

/// Its name, its help, and how its value is found.
type Metric<T> = (&'static str, &'static str, fn(&T, Moment) -> f64);

#[rustfmt::skip]
const OF_SHARDS: &[Metric<Sample>] = &[
    ("shard_cpu_seconds_total", "CPU time of the shard's thread.", |shard, _| shard.cpu_time.as_secs_f64()),
    ("shard_commands_total", "Commands from the shard's connections.", |shard, _| shard.stats.commands as f64),
    ("shard_received_bytes_total", "Bytes from the shard's clients.", |shard, _| shard.stats.bytes_in as f64),
    ("shard_sent_bytes_total", "Bytes to the shard's clients.", |shard, _| shard.stats.bytes_out as f64),
    ("shard_connections", "Clients that the shard serves.", |shard, _| shard.connected as f64),
    ("shard_waiters", "Clients that wait for replicas.", |shard, _| shard.waiters as f64),
    ("shard_keys", "Keys in the shard's slice.", |shard, _| shard.keys as f64),
    ("shard_sample_age_seconds", "Time since the shard last gave its figures.", |shard, now| now.since(shard.taken).as_secs_f64()),
];

#[rustfmt::skip]
const OF_LINKS: &[Metric<LinkSample>] = &[
    ("link_unsent_bytes", "Bytes that the shard has yet to send to the replica.", |link, _| link.unsent as f64),
    ("link_silence_seconds", "Time since the shard heard from the replica.", |link, now| now.since(link.last_heard).as_secs_f64()),
];

#[derive(Default)]
struct Page(String);

impl Page {
    fn heading(&mut self, name: &str, help: &str, kind: &str) {
        write!(self.0, "# HELP quorate_{name} {help}\n# TYPE quorate_{name} {kind}\n")
            .expect("it takes any text");
    }

    fn line(&mut self, name: &str, labels: &Labels, value: impl Display) {
        let escaped = |text: &str| text.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
        let pairs: Vec<_> =
            labels.iter().map(|(label, text)| format!("{label}=\"{}\"", escaped(text))).collect();
        let labels = if pairs.is_empty() { String::new() } else { format!("{{{}}}", pairs.join(",")) };
        writeln!(self.0, "quorate_{name}{labels} {value}").expect("it takes any text");
    }

    fn family(&mut self, name: &str, help: &str, series: impl IntoIterator<Item = (Labels, impl Display)>) {
        self.heading(name, help, if name.ends_with("_total") { "counter" } else { "gauge" });
        series.into_iter().for_each(|(labels, value)| self.line(name, &labels, value));
    }

    fn single(&mut self, name: &str, help: &str, value: impl Display) {
        self.family(name, help, [(Labels::new(), value)]);
    }
}

/// Two replicas can share an address behind NAT, and a repeated series would fail the whole scrape.
fn labels_of(address: &Endpoint, client: Option<ClientId>) -> Labels {
    vec![("replica", address.to_string()), ("client", client.map_or_else(String::new, |id| id.to_string()))]
}

fn of_shard(shard: usize, mut labels: Labels) -> Labels {
    labels.push(("shard", shard.to_string()));
    labels
}

pub fn render(shared: &Shared, now: Moment) -> String {
    let shards: Vec<(usize, Arc<Sample>)> =
        shared.samples().enumerate().filter_map(|(shard, sample)| Some((shard, sample?))).collect();
    let mut page = Page::default();
    let Some((_, latest)) = shards.iter().max_by_key(|(_, sample)| sample.taken) else { return page.0 };
    server(&mut page, &latest.server, shared.offset(), now);
    waits(&mut page, &latest.server, &shards, now);
    storage(&mut page, &latest.server);
    if latest.server.config.is_cluster() {
        cluster(&mut page, &latest.server);
    }
    if latest.server.config.group.is_on() {
        group(&mut page, &latest.server.config.group.name, &latest.server.group.board.outlook());
    }
    for (name, help, value) in OF_SHARDS {
        page.family(
            name,
            help,
            shards.iter().map(|(id, shard)| (of_shard(*id, Vec::new()), value(shard, now))),
        );
    }
    links(&mut page, &latest.server, &shards, now);
    page.0
}

/// A replica that is down keeps its series.
fn links(page: &mut Page, server: &ServerState, shards: &[(usize, Arc<Sample>)], now: Moment) {
    let mut links = Vec::new();
    for known in server.replicas.statuses() {
        for (id, shard) in shards {
            let link =
                shard.links.iter().find(|link| known.is_connected && Some(link.client) == known.client);
            let down = LinkSample { client: ClientId::default(), unsent: 0, last_heard: known.last_heard };
            links.push((of_shard(*id, labels_of(known.address, known.client)), *link.unwrap_or(&down)));
        }
    }
    for (name, help, value) in OF_LINKS {
        page.family(name, help, links.iter().map(|(labels, link)| (labels.clone(), value(link, now))));
    }
}

fn server(page: &mut Page, server: &ServerState, offset: Offset, now: Moment) {
    let role = if server.is_replica() { "replica" } else { "primary" };
    let identity = vec![("version", env!("CARGO_PKG_VERSION").into()), ("role", role.into())];
    page.family("info", "The server's version and role.", [(identity, 1)]);
    page.single("uptime_seconds", "Time since the start.", now.since(server.started).as_secs());
    page.single("memory_used_bytes", "Memory that is allocated.", memory::allocated());
    page.single("memory_limit_bytes", "maxmemory, or 0.", server.config.maxmemory);
    page.single("offset", "Batches of writes that have taken effect.", offset.0);
    let link = (server.config.replicaof.as_ref()).map(|primary| {
        (vec![("primary", primary.to_string())], u8::from(server.role().link() == LinkState::Up))
    });
    page.family("primary_link_up", "Whether this replica is in step with its primary.", link);
    let mut of_replicas = |name, help, value: &dyn Fn(&ReplicaStatus) -> f64| {
        page.family(
            name,
            help,
            server.replicas.statuses().map(|known| (labels_of(known.address, known.client), value(&known))),
        );
    };
    of_replicas("replica_online", "Whether the replica counts in WAIT.", &|known| {
        u8::from(known.is_online).into()
    });
    of_replicas("replica_lag_batches", "Batches that the replica has not acknowledged.", &|known| {
        offset.0.saturating_sub(known.acknowledged.0) as f64
    });
    of_replicas("replica_silence_seconds", "Time since any link heard from the replica.", &|known| {
        now.since(known.last_heard).as_secs_f64()
    });
}

fn storage(page: &mut Page, server: &ServerState) {
    let (storage, archive) = (&server.storage, &server.storage.archive);
    page.single(
        "disk_failing",
        "Whether the log or the dump cannot be written.",
        u8::from(server.storage_fault().is_some()),
    );
    let free = crate::disk::free_bytes(&server.config.dir).map(|bytes| (Labels::new(), bytes));
    page.family("disk_free_bytes", "Room on the file system of dir.", free);
    page.single("log_bytes", "Size of the log with its base.", storage.size());
    page.single(
        "last_save_timestamp_seconds",
        "When the last dump was saved, or the server started.",
        storage.last_saved.0 / 1000,
    );
    if server.config.archive().is_some() {
        let lag = archive.lag(crate::runtime::clock::now().unix_ms());
        page.single(
            "archive_lag_seconds",
            "Time since the archive last had all of the log.",
            lag.as_secs_f64(),
        );
        page.single(
            "archive_failing",
            "Whether the last try to add to the archive has failed.",
            u8::from(archive.fault().is_some()),
        );
        page.single(
            "archive_backlog_bytes",
            "What dir keeps only for the archive.",
            archive.backlog_bytes.load(Relaxed),
        );
        page.single(
            "archive_dropped_volumes_total",
            "Volumes that the archive will never get.",
            archive.dropped_volumes.load(Relaxed),
        );
    }
}

fn cluster(page: &mut Page, server: &ServerState) {
    let board = &server.cluster.board;
    page.single(
        "cluster_slots_owned",
        "Slots of this server's group.",
        server.own_holdings().map_or(0, |holdings| holdings.owned.len()),
    );
    let frozen = server.cluster.handover().map_or(0, |handover| handover.slots.len());
    page.single("cluster_slots_frozen", "Slots that are not served while they are handed over.", frozen);
    page.single(
        "cluster_moves_pending",
        "Moves in the whole cluster that have not ended.",
        server.pending_moves(),
    );
    page.single("cluster_moves_total", "Moves that this server has made.", board.moves_made.load(Relaxed));
    page.single(
        "cluster_move_keys",
        "Keys that its present move has copied.",
        board.progress.load().as_ref().map_or(0, |shown| shown.keys),
    );
}

fn group(page: &mut Page, name: &str, outlook: &Outlook) {
    let labels = |more: Labels| [vec![("group", name.into())], more].concat();
    let able_voters = outlook.voters().filter(|voter| voter.is_in_reach && voter.is_in_step).count();
    for (metric, help, value) in [
        ("group_epoch", "Counts the group's changes of primary.", outlook.epoch),
        (
            "group_primary_up",
            "Whether the primary is heard from, and has its lease.",
            outlook.is_primary_up.into(),
        ),
        ("group_writable", "Whether the group takes writes.", outlook.is_writable().into()),
        ("group_need", "How many voters confirm a write.", outlook.need as u64),
        ("group_voters", "Voters that are in reach and in step.", able_voters as u64),
        (
            "group_etcd_up",
            "Whether the last request to etcd has succeeded.",
            outlook.etcd_fault.is_none().into(),
        ),
    ] {
        page.family(metric, help, [(labels(Vec::new()), value)]);
    }
    let obstacles = outlook
        .obstacles()
        .map(|(topic, obstacle)| (labels(vec![("topic", topic.into()), ("kind", obstacle.kind.clone())]), 1));
    page.family("group_obstacle", "What GROUP STATUS explains, if anything is wrong.", obstacles);
    let mut of_members = |metric, help, value: fn(&MemberOutlook) -> Option<u64>| {
        let series = outlook.members.iter().filter_map(|member| {
            let identity =
                vec![("member", member.seat.address.to_string()), ("id", member.seat.member.to_string())];
            Some((labels(identity), value(member)?))
        });
        page.family(metric, help, series);
    };
    of_members("group_member_primary", "Whether the record has it as the primary.", |member| {
        Some(member.is_primary.into())
    });
    of_members("group_member_voter", "Whether the record has it as a voter.", |member| {
        Some(member.is_voter.into())
    });
    of_members("group_member_up", "Whether it answers this server.", |member| {
        Some(member.is_in_reach.into())
    });
    of_members("group_member_offset", "Its offset, as last heard.", |member| Some(member.heard?.offset.0));
}

fn waits(page: &mut Page, server: &ServerState, shards: &[(usize, Arc<Sample>)], now: Moment) {
    let samples = || shards.iter().map(|(_, sample)| &**sample);
    let total = |count: fn(&Sample) -> u64| samples().map(count).sum::<u64>();
    page.single(
        "wait_timeouts_total",
        "Waits for replicas that timed out.",
        total(|shard| shard.stats.wait_timeouts),
    );
    page.single(
        "held_clients",
        "Clients that wait for a write to be confirmed.",
        total(|shard| shard.held.clients as u64),
    );
    let oldest = HeldReport::oldest_age(samples().map(|shard| &shard.held), server.stalled_since(), now);
    page.single("oldest_held_write_seconds", "Age of the oldest held write.", oldest.as_secs_f64());
    page.single(
        "confirmation_stalled",
        "Whether new writes wait for earlier ones.",
        u8::from(server.stall.load().is_some()),
    );
    page.single(
        "pops_put_back_total",
        "Pops that were undone, as their replies were never sent.",
        total(|shard| shard.stats.pops_put_back),
    );
    histogram(
        page,
        "wait_seconds",
        "How long clients waited for replicas.",
        samples().map(|shard| &shard.wait_latencies),
    );
    histogram(
        page,
        "held_seconds",
        "How long replies were held.",
        samples().map(|shard| &shard.held.latencies),
    );
}

fn histogram<'a>(page: &mut Page, name: &str, help: &str, parts: impl Iterator<Item = &'a Latencies>) {
    let mut waits = new_latencies();
    parts.for_each(|part| waits += part);
    page.heading(name, help, "histogram");
    let counts =
        WAIT_BOUNDS_MICROS.map(|micros| ((micros as f64 / 1e6).to_string(), waits.count_between(0, micros)));
    for (bound, count) in counts.into_iter().chain([("+Inf".into(), waits.len())]) {
        page.line(&format!("{name}_bucket"), &vec![("le", bound)], count);
    }
    // In whole numbers, as a rounding error could make the sum fall, which reads as a restart.
    let micros = waits
        .iter_recorded()
        .map(|step| waits.median_equivalent(step.value_iterated_to()) * step.count_at_value());
    page.line(&format!("{name}_sum"), &Labels::new(), micros.sum::<u64>() as f64 / 1e6);
    page.line(&format!("{name}_count"), &Labels::new(), waits.len());
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_label_cannot_break_out_of_its_quotes() {
        let mut page = Page::default();
        page.line("up", &vec![("primary", "a\"} 1\nb\\".into())], 0);
        assert_eq!(page.0, "quorate_up{primary=\"a\\\"} 1\\nb\\\\\"} 0\n");
    }
}
