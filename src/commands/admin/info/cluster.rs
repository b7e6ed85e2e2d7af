//! The `Cluster` section.

use std::sync::atomic::Ordering::Relaxed;

use super::Fields;
use crate::commands::ServerCall;
use crate::store::Table;

pub(super) fn fill(fields: &mut Fields, call: &ServerCall) {
    let (server, board) = (&*call.server, &call.server.cluster.board);
    fields.add("cluster_enabled", u8::from(server.config.is_cluster()));
    if server.config.is_cluster() {
        fields.add("cluster_slots_owned", server.own_holdings().map_or(0, |holdings| holdings.owned.len()));
        fields.add(
            "cluster_slots_frozen",
            server.cluster.handover().map_or(0, |handover| handover.slots.len()),
        );
        fields.add(
            "cluster_hidden_keys",
            call.keys.tables(0).map(Table::len).sum::<usize>() - call.keys.count_shown(0),
        );
        fields.add("cluster_moves_made", board.moves_made.load(Relaxed));
        fields.add("cluster_last_move_pause_usec", board.last_pause.load(Relaxed));
    }
}
