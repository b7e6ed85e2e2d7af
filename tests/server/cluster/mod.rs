//! Clusters of real groups under a real etcd. `tests/cluster_simulation` tries the schedules of a move.

mod clients;
mod commands;
mod faults;
mod import;
mod moves;
mod tripwire;

use quorate::store::slot_of;

use crate::support::server::field;
use crate::support::{Cluster, Dump, Server, dump};

/// In the lower and the upper half of the slots, which two balanced groups have in that order.
const LOW: &str = "{b}";
const HIGH: &str = "{a}";

fn moved(key: &str, to: &Server) -> String {
    format!("-MOVED {} 127.0.0.1:{}", slot_of(key.as_bytes()), to.port)
}

/// The keys of all groups together, none of which may have another's.
fn contents(cluster: &Cluster) -> Dump {
    let (mut all, counts) = (Dump::new(), cluster.key_counts());
    (0..cluster.groups.len()).for_each(|group| all.append(&mut dump(cluster.primary(group))));
    assert_eq!(all.len() as i64, counts.iter().sum::<i64>());
    all
}

fn cluster_info(server: &Server, name: &str) -> String {
    field(&server.client().call("CLUSTER INFO").to_string(), &format!("cluster_{name}"))
        .unwrap_or_default()
        .into()
}

/// A field of the newest move.
fn of_move(server: &Server, name: &str) -> String {
    let moves = server.client().call("CLUSTER GETSLOTMIGRATIONS");
    moves.items()[0]
        .items()
        .chunks(2)
        .find(|pair| pair[0].to_string() == name)
        .map_or_else(String::new, |pair| pair[1].to_string())
}
