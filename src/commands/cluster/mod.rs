//! `CLUSTER`, and the other commands that Redis Cluster's clients send.

pub mod orders;
pub mod peers;
mod route;
pub mod tips;
mod topology;

pub use self::route::{Aim, Errand, is_tls};
use super::call::count;
use super::row::*;
use super::{DataCall, Error, Outcome, SessionCall};
use crate::config::Config;
use crate::control::ServerState;
use crate::protocol::parse_integer;
use crate::store::slots::SlotSet;
use crate::store::{SLOTS, slot_of};

const DISABLED: Error = Error::coded("ERR This instance has cluster support disabled");
const ASKING: Flags = flags!(LOADING STALE);
const ORDERING: Flags = flags!(ADMIN STALE NOSCRIPT NO_MULTI NEVER_PAUSED);
const BY_HAND: Flags = flags!(ADMIN STALE);
const NO_EDITS: &str =
    "Fails: servers join by their settings, and REBALANCE, DRAIN and MIGRATESLOTS move slots.";

#[rustfmt::skip]
pub const COMMANDS: &[Command] = &[
    family("cluster", &[
        session("cluster|info", 2, topology::info, ASKING, "Says whether every slot is served."),
        session("cluster|slots", 2, topology::slots, ASKING, "Lists the ranges of slots, each with its servers."),
        session("cluster|shards", 2, topology::shards, ASKING, "Lists the groups, each with its slots and servers."),
        session("cluster|nodes", 2, topology::nodes, ASKING, "Lists the servers, one on each line."),
        session("cluster|replicas", 3, topology::replicas, BY_HAND.union(ASKING), "Gives the lines of a primary's replicas."),
        session("cluster|slaves", 3, topology::replicas, BY_HAND.union(ASKING), "An older name for REPLICAS."),
        session("cluster|myid", 2, topology::myid, ASKING, "Gives this server's id."),
        session("cluster|myshardid", 2, topology::myshardid, ASKING, "Gives this group's id."),
        session("cluster|links", 2, links, ASKING, "Gives an empty list: there is no bus."),
        session("cluster|keyslot", 3, keyslot, ASKING, "Gives a key's slot."),
        data("cluster|countkeysinslot", 3, count_keys, flags!(STALE), &[], "Counts this group's keys of a slot."),
        data("cluster|getkeysinslot", 4, get_keys, flags!(STALE), &[], "Lists some of them."),
        server("cluster|rebalance", 2, orders::rebalance, ORDERING, "Evens the slots out over all groups, with the fewest moves."),
        server("cluster|drain", 3, orders::drain, ORDERING, "Moves a group's slots to the others."),
        server("cluster|migrateslots", -4, orders::migrate, ORDERING, "Moves each SLOTSRANGE first last to a NODE, or to a group."),
        session("cluster|getslotmigrations", 2, orders::migrations, BY_HAND, "Lists the moves, and says how far each is."),
        server("cluster|cancelslotmigrations", 2, orders::cancel, ORDERING, "Gives up the moves that have not ended."),
        server("cluster|import", -3, orders::import, ORDERING, "Copies a running Redis Cluster: FROM host port, then STATUS, and FINISH or CANCEL."),
        server("cluster|failover", -2, orders::failover, ORDERING, "Makes this replica its group's primary, and loses no write."),
        server("cluster|takeslots", -4, orders::take_slots, ORDERING, "With FORCE, gives this group slots without their keys."),
        server("cluster|forget", 3, orders::forget, ORDERING, "Stops listing a group that is gone and has no slots."),
        session("cluster|meet", -4, by_hand, BY_HAND, NO_EDITS),
        session("cluster|replicate", 3, by_hand, BY_HAND, NO_EDITS),
        session("cluster|reset", -2, by_hand, BY_HAND.union(flags!(NOSCRIPT)), NO_EDITS),
        session("cluster|setslot", -4, by_hand, BY_HAND, NO_EDITS),
        session("cluster|addslots", -3, by_hand, BY_HAND, NO_EDITS),
        session("cluster|addslotsrange", -4, by_hand, BY_HAND, NO_EDITS),
        session("cluster|delslots", -3, by_hand, BY_HAND, NO_EDITS),
        session("cluster|delslotsrange", -4, by_hand, BY_HAND, NO_EDITS),
        session("cluster|flushslots", 2, by_hand, BY_HAND, NO_EDITS),
        session("cluster|bumpepoch", 2, by_hand, BY_HAND, NO_EDITS),
        session("cluster|set-config-epoch", 3, by_hand, BY_HAND, NO_EDITS),
        help("cluster|help"),
    ], "Describes and steers the cluster."),
    session("readonly", 1, read_mode, flags!(LOADING STALE FAST CONNECTION), "Lets a replica answer reads that it would redirect."),
    session("readwrite", 1, read_mode, flags!(LOADING STALE FAST CONNECTION), "Undoes READONLY."),
    session("asking", 1, asking, flags!(FAST CONNECTION), "Has no effect: a move is atomic, so there is no ASK."),
    session("clusterscan", -2, cluster_scan, flags!(READONLY KEYSPACE), "Fails: SCAN each primary instead."),
    session("trimslots", -5, by_hand, flags!(WRITE KEYSPACE DANGEROUS), "Fails: a move clears the keys that it leaves behind."),
];

fn require_cluster(server: &ServerState) -> Outcome {
    if server.config.is_cluster() { Ok(()) } else { Err(DISABLED) }
}

/// For what only a server with several databases can do.
pub fn forbid_in_cluster(what: &str, config: &Config) -> Outcome {
    if config.is_cluster() {
        Err(Error::new(format_args!("{what} is not allowed in cluster mode")))
    } else {
        Ok(())
    }
}

fn slot(word: &[u8]) -> Outcome<u16> {
    let slot = parse_integer(word).filter(|slot| (0..SLOTS as i64).contains(slot));
    slot.map(|slot| slot as u16).ok_or_else(|| Error::new("Invalid or out of range slot"))
}

fn by_hand(call: &mut SessionCall) -> Outcome {
    require_cluster(call.server)?;
    Err(Error::new(
        "the cluster is not edited by hand: a server joins by its group and etcd settings, and CLUSTER REBALANCE, DRAIN and \
         MIGRATESLOTS move slots",
    ))
}

fn cluster_scan(call: &mut SessionCall) -> Outcome {
    require_cluster(call.server)?;
    Err(Error::new("Quorate does not have CLUSTERSCAN; send SCAN to each primary"))
}

fn asking(call: &mut SessionCall) -> Outcome {
    require_cluster(call.server).map(|()| call.reply.ok())
}

fn links(call: &mut SessionCall) -> Outcome {
    require_cluster(call.server).map(|()| call.reply.array(0))
}

fn keyslot(call: &mut SessionCall) -> Outcome {
    require_cluster(call.server).map(|()| call.reply.count(slot_of(call.args.word()).into()))
}

fn read_mode(call: &mut SessionCall) -> Outcome {
    if !call.session.follows_redirects {
        require_cluster(call.server)?;
    }
    call.session.reads_from_replica = call.command.name == "readonly";
    call.reply.ok();
    Ok(())
}

/// Empty if it is not this group's.
fn own_slot(call: &mut DataCall) -> Outcome<SlotSet> {
    let slot = if call.config.is_cluster() { slot(call.args.word())? } else { return Err(DISABLED) };
    Ok(call.keys.holdings().filter(|holdings| holdings.owned.has(slot)).map(|_| slot).into_iter().collect())
}

fn count_keys(call: &mut DataCall) -> Outcome {
    own_slot(call).map(|slot| call.reply.count(call.keys.count_in(&slot)))
}

/// A table is in no order of slots, so it may have to look at every key of one shard.
fn get_keys(call: &mut DataCall) -> Outcome {
    let (slots, most, mut found) =
        (own_slot(call)?, count(call.args.word(), 0, "Invalid slot or number of keys")?, Vec::new());
    for table in call.keys.tables(0) {
        let (mut cursor, mut left) = (Some(0), table.count_in(&slots));
        while let Some(from) = cursor.filter(|_| left > 0 && found.len() < most) {
            cursor = table.walk(from, 256, |entry| {
                if slots.has(slot_of(entry.key())) {
                    left -= 1;
                    found.extend((!entry.is_expired(call.keys.now)).then(|| entry.key()));
                }
            });
        }
    }
    found.truncate(most);
    call.reply.bulks(found);
    Ok(())
}
