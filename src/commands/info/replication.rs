//! The Replication section of `INFO`, which Sentinel reads.

use super::Fields;
use crate::commands::ServerCall;
use crate::config::Endpoint;
use crate::node::{FailoverKind, Id, LinkState, SyncKind};

pub(super) fn fill(fields: &mut Fields, call: &ServerCall) {
    let node = &*call.node;
    let seconds_since =
        |then: Option<_>| then.map_or(-1, |then| call.now.moment.since(then).as_secs() as i64);
    fields.add("role", if node.shown_primary().is_some() { "slave" } else { "master" });
    if let Some(primary) = node.shown_primary() {
        let link = node.shown_link(call.now.moment);
        let last_heard = call.reports.iter().find_map(|report| report.primary_last_heard);
        fields.add("master_host", &primary.host);
        fields.add("master_port", primary.port);
        fields.add("master_link_status", if link == LinkState::Up { "up" } else { "down" });
        fields.add("master_last_io_seconds_ago", seconds_since(last_heard));
        fields.add("master_sync_in_progress", u8::from(matches!(link, LinkState::Syncing { .. })));
        fields.add("slave_read_repl_offset", node.shown_offset(call.offset));
        fields.add("slave_repl_offset", node.ranked_offset(call.offset));
        if link != LinkState::Up {
            fields.add("master_link_down_since_seconds", seconds_since(link.down_since(call.now.moment)));
        }
        if let Some(why) = call.reports.iter().find_map(|report| report.link_failure.as_ref()) {
            fields.add("master_link_down_reason", why);
        }
        fields.add("slave_priority", node.config.failover.priority);
        fields.add("slave_read_only", 1);
        fields.add("replica_announced", u8::from(node.config.failover.is_announced));
        fields.add("known_siblings", listed(&node.siblings));
    }
    let replicas: Vec<_> = node.live_replicas().collect();
    fields.add("connected_slaves", replicas.len());
    for (index, replica) in replicas.into_iter().enumerate() {
        let (state, offset) = match (replica.acknowledged(), replica.sync) {
            (Some(offset), _) => ("online", offset.0),
            (None, SyncKind::Full) => ("send_bulk", 0),
            (None, SyncKind::Partial) => ("send_bulk", replica.start.0),
        };
        let (ip, port, lag) =
            (&replica.address.host, replica.address.port, seconds_since(Some(replica.last_heard())));
        fields.add(
            format_args!("slave{index}"),
            format_args!("ip={ip},port={port},state={state},offset={offset},lag={lag}"),
        );
    }
    let parent = node.history.ancestors.first();
    let floor = call.reports.iter().map(|report| report.backlog_floor).max().filter(|_| node.recording);
    fields.add(
        "master_failover_state",
        match node.failover.as_ref().map(|failover| failover.kind) {
            None => "no-failover",
            Some(FailoverKind::Switching) => "failover-in-progress",
            Some(_) => "waiting-for-sync",
        },
    );
    fields.add("catch_up_in_progress", u8::from(node.succession.is_some()));
    fields.add("catch_up_unreachable", listed(&node.unreachable));
    fields.add("stood_down", u8::from(node.has_stood_down));
    fields.add("sync_replicas", node.config.failover.sync_replicas);
    let stall = node.stall.load();
    fields.add("confirmation_stalled", u8::from(stall.is_some()));
    fields.add(
        "awaited_replicas",
        listed(stall.iter().flat_map(|stall| node.awaited_replicas(stall)).map(|known| known.address)),
    );
    if node.config.min_replicas > 0 && !node.config.min_replicas_max_lag.is_zero() {
        fields.add("min_slaves_good_slaves", node.good_replicas(call.now.moment));
    }
    fields.add("master_replid", node.position_under_redis().map_or(node.history.id, |at| at.id));
    fields.add("master_replid2", parent.map_or(Id::NONE, |parent| parent.id));
    fields.add("master_repl_offset", node.shown_offset(call.offset));
    fields.add("batch_offset", call.offset);
    fields.add("second_repl_offset", parent.map_or(-1, |parent| parent.end.next().0 as i64));
    fields.add("repl_backlog_active", u8::from(node.recording));
    fields.add("repl_backlog_size", node.config.backlog_size);
    fields.add("repl_backlog_first_byte_offset", floor.map_or(0, |floor| floor.next().0));
    fields.add("repl_backlog_histlen", call.reports.iter().map(|report| report.backlog_len).sum::<usize>());
}

fn listed<'a>(addresses: impl IntoIterator<Item = &'a Endpoint>) -> String {
    addresses.into_iter().map(Endpoint::to_string).collect::<Vec<_>>().join(" ")
}
