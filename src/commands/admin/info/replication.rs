//! The Replication section of `INFO`, which Sentinel reads.

use super::Fields;
use crate::base::Id;
use crate::commands::ServerCall;
use crate::control::{Fitness, LinkState, Role};
use crate::net::Endpoint;
use crate::replication::SyncKind;

pub(super) fn fill(fields: &mut Fields, call: &ServerCall) {
    let server = &*call.server;
    let seconds_since =
        |then: Option<_>| then.map_or(-1, |then| call.now.moment.since(then).as_secs() as i64);
    fields.add("role", if server.shown_primary().is_some() { "slave" } else { "master" });
    if let Some(primary) = server.shown_primary() {
        let link = server.shown_link(call.now.moment);
        let last_heard = call.reports.iter().find_map(|report| report.primary_last_heard);
        fields.add("master_host", &primary.host);
        fields.add("master_port", primary.port);
        fields.add("master_link_status", if link == LinkState::Up { "up" } else { "down" });
        fields.add("master_last_io_seconds_ago", seconds_since(last_heard));
        fields.add("master_sync_in_progress", u8::from(matches!(link, LinkState::Syncing { .. })));
        fields.add("slave_read_repl_offset", server.shown_offset(call.offset));
        fields.add("slave_repl_offset", server.ranked_offset(call.offset));
        if link != LinkState::Up {
            fields.add("master_link_down_since_seconds", seconds_since(link.down_since(call.now.moment)));
        }
        if let Some(why) = call.reports.iter().find_map(|report| report.link_failure.as_ref()) {
            fields.add("master_link_down_reason", why);
        }
        fields.add("slave_priority", server.config.failover.priority);
        fields.add("slave_read_only", 1);
        fields.add("replica_announced", u8::from(server.config.failover.is_announced));
        fields.add("known_siblings", listed(&server.siblings));
    }
    let replicas: Vec<_> = server.replicas.live().collect();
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
    let parent = server.history.ancestors.first();
    let floor = call.reports.iter().map(|report| report.backlog_floor).max().filter(|_| server.recording);
    fields.add(
        "master_failover_state",
        match server.role() {
            Role::Switching(_) => "failover-in-progress",
            Role::FailingOver { .. } | Role::Deposed { .. } => "waiting-for-sync",
            _ => "no-failover",
        },
    );
    fields.add("catch_up_in_progress", u8::from(server.role().promotion().is_some()));
    fields.add("catch_up_unreachable", listed(&server.unreachable));
    fields.add("stood_down", u8::from(server.role().fitness() == Fitness::StoodDown));
    fields.add("sync_replicas", server.config.failover.sync_replicas);
    let stall = server.stall.load();
    fields.add("confirmation_stalled", u8::from(stall.is_some()));
    fields.add(
        "awaited_replicas",
        listed(stall.iter().flat_map(|stall| server.awaited_replicas(stall)).map(|known| known.address)),
    );
    if server.config.min_replicas > 0 && !server.config.min_replicas_max_lag.is_zero() {
        fields.add(
            "min_slaves_good_slaves",
            server.replicas.heard_within(server.config.min_replicas_max_lag, call.now.moment),
        );
    }
    fields.add("master_replid", server.position_under_redis().map_or(server.history.id, |at| at.id));
    fields.add("master_replid2", parent.map_or(Id::NONE, |parent| parent.id));
    fields.add("master_repl_offset", server.shown_offset(call.offset));
    fields.add("batch_offset", call.offset);
    fields.add("second_repl_offset", parent.map_or(-1, |parent| parent.end.next().0 as i64));
    fields.add("repl_backlog_active", u8::from(server.recording));
    fields.add("repl_backlog_size", server.config.backlog_size);
    fields.add("repl_backlog_first_byte_offset", floor.map_or(0, |floor| floor.next().0));
    fields.add("repl_backlog_histlen", call.reports.iter().map(|report| report.backlog_len).sum::<usize>());
}

fn listed<'a>(addresses: impl IntoIterator<Item = &'a Endpoint>) -> String {
    addresses.into_iter().map(Endpoint::to_string).collect::<Vec<_>>().join(" ")
}
