//! Moves under writes, in each of which the source's primary, the target's or etcd fails at one step.
//! `CLUSTER_MOVES` says how many to make; 45 take every combination once.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::thread;
use std::time::Duration;

use super::tripwire::{Step, Wires};
use crate::support::*;

const TIMEOUT: Duration = Duration::from_millis(600);
const BALLAST: usize = 5000;
const WRITERS: usize = 4;
const LISTS_PER_WRITER: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Victim {
    Source,
    Target,
    Etcd,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Fault {
    Kill,
    /// etcd is wiped instead.
    CutOff,
    Freeze,
}

/// What one list's only writer has been told.
#[derive(Default)]
struct Ledger {
    confirmed: Vec<i64>,
    sent: i64,
}

struct Load {
    is_over: AtomicBool,
    confirmed: AtomicUsize,
    reads: AtomicUsize,
}

impl Load {
    /// Appends rising numbers, and reads each list through another connection, which may lead to an old owner.
    fn run(&self, ports: Vec<u16>, writer: usize) -> BTreeMap<String, Ledger> {
        let mut routers = [(); 2].map(|()| Router::new(ports.clone()));
        routers.iter_mut().for_each(|router| router.patience = TIMEOUT / 2);
        let mut ledgers: BTreeMap<_, Ledger> =
            (0..LISTS_PER_WRITER).map(|list| (format!("list:{writer}:{list}"), Ledger::default())).collect();
        while !self.is_over.load(SeqCst) {
            for (key, ledger) in &mut ledgers {
                ledger.sent += 1;
                if let Some(Reply::Integer(_)) =
                    routers[0].attempt(&format!("RPUSH {key} {}", ledger.sent).into())
                {
                    ledger.confirmed.push(ledger.sent);
                    self.confirmed.fetch_add(1, SeqCst);
                }
                if let Some(Reply::Integer(len)) = routers[1].attempt(&format!("LLEN {key}").into()) {
                    assert!(len as usize >= ledger.confirmed.len(), "a read of {key} is stale");
                    self.reads.fetch_add(1, SeqCst);
                }
                thread::sleep(Duration::from_millis(2));
            }
        }
        ledgers
    }
}

fn disturb(
    cluster: &mut Cluster,
    wires: &Wires,
    [source, target]: [usize; 2],
    step: Step,
    victim: Victim,
    fault: Fault,
) {
    let group = if victim == Victim::Source { source } else { target };
    let member = cluster.primary_of(group);
    wires.arm(step);
    cluster.primary(target).check(&format!("CLUSTER DRAIN g{source}"), "OK");
    wires.await_trip();
    match (victim, fault) {
        (Victim::Etcd, Fault::Freeze) => cluster.etcd.freeze(),
        (Victim::Etcd, _) => cluster.etcd.kill(),
        (_, Fault::Kill) => cluster[(group, member)].process.kill(),
        (_, Fault::CutOff) => wires.cut_off(Some(cluster[(group, member)].port)),
        (_, Fault::Freeze) => cluster[(group, member)].process.pause(),
    }
    wires.release();
    thread::sleep(if victim == Victim::Etcd { TIMEOUT / 2 } else { TIMEOUT * 2 });
    match (victim, fault) {
        (Victim::Etcd, Fault::Kill) => cluster.etcd.restart(),
        (Victim::Etcd, Fault::CutOff) => cluster.etcd.wipe(),
        (Victim::Etcd, Fault::Freeze) => cluster.etcd.thaw(),
        (_, Fault::Kill) => cluster.restart(group, member, 1 + member),
        (_, Fault::CutOff) => wires.cut_off(None),
        (_, Fault::Freeze) => cluster[(group, member)].process.resume(),
    }
    cluster.await_whole();
    // The plan has gone with etcd.
    if (victim, fault) == (Victim::Etcd, Fault::CutOff) {
        eventually("the groups are listed", || {
            [0, 1]
                .iter()
                .all(|group| cluster.etcd.get(&format!("/quorate/cluster/groups/g{group}")).is_some())
        });
        cluster.primary(target).client().check_eventually(format!("CLUSTER DRAIN g{source}"), "OK");
    }
    cluster.primary(target).await_info("cluster_slots_owned", "16384");
    cluster.await_moves();
}

#[test]
fn a_move_survives_a_fault_at_any_step() {
    let moves = std::env::var("CLUSTER_MOVES").map_or(9, |count| count.parse().expect("a number"));
    let (mut cluster, wires) = (
        Cluster::empty(&format!("--group-timeout {} --cluster-move-share 60", TIMEOUT.as_millis())),
        Wires::default(),
    );
    (0..2).for_each(|_| cluster.add_group(3, |port| wires.lay(port)));
    fill(cluster.primary(0), "ballast", BALLAST, 50);
    let ports: Vec<_> = cluster.servers().map(|server| server.port).collect();
    let load = &Load { is_over: false.into(), confirmed: 0.into(), reads: 0.into() };
    let ledgers = thread::scope(|scope| {
        let writers: Vec<_> = (0..WRITERS)
            .map(|writer| (writer, ports.clone()))
            .map(|(writer, ports)| scope.spawn(move || load.run(ports, writer)))
            .collect();
        let play = || {
            for round in 0..moves {
                let step =
                    [Step::BeforeCommit, Step::AfterCommit, Step::Put, Step::Sync, Step::Begin][round % 5];
                let victim = [Victim::Source, Victim::Target, Victim::Etcd][round % 3];
                let fault = [Fault::Kill, Fault::CutOff, Fault::Freeze][round / 3 % 3];
                println!("move {round}: {victim:?}, {fault:?}, at {step:?}");
                let (before, target) = (load.confirmed.load(SeqCst), 1 - round % 2);
                disturb(&mut cluster, &wires, [round % 2, target], step, victim, fault);
                eventually("writes go on", || {
                    load.confirmed.load(SeqCst) > before + 3 * WRITERS * LISTS_PER_WRITER
                });
                assert_eq!(cluster.key_counts()[target] as usize, BALLAST + WRITERS * LISTS_PER_WRITER);
            }
        };
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(play));
        load.is_over.store(true, SeqCst);
        outcome.unwrap();
        Vec::from_iter(writers.into_iter().flat_map(|writer| writer.join().unwrap()))
    });
    let mut router = cluster.router();
    for (key, Ledger { confirmed, .. }) in ledgers {
        let stored: Vec<_> =
            router.call(format!("LRANGE {key} 0 -1")).items().iter().map(Reply::integer).collect();
        let mut distinct = stored.clone();
        distinct.sort_unstable();
        distinct.dedup();
        assert_eq!(distinct.len(), stored.len(), "{key} has an item twice");
        let kept: Vec<_> =
            stored.into_iter().filter(|number| confirmed.binary_search(number).is_ok()).collect();
        assert!(kept == confirmed, "{key} has lost an item, or has them out of order");
    }
    println!(
        "{moves} moves, {:?} confirmed writes and {:?} reads: none lost, doubled or stale",
        load.confirmed, load.reads
    );
}

#[test]
fn slots_that_are_taken_by_force_in_a_hand_over_start_empty_and_their_keys_are_kept() {
    let (mut cluster, wires) = (Cluster::empty(""), Wires::default());
    (0..2).for_each(|_| cluster.add_group(1, |port| wires.lay(port)));
    fill(cluster.primary(0), "ballast", BALLAST, 50);
    wires.arm(Step::BeforeCommit);
    cluster.primary(1).check("CLUSTER DRAIN g0", "OK");
    wires.await_trip();
    (0..2).for_each(|group| cluster[(group, 0)].process.kill());
    wires.release();
    cluster.restart(1, 0, 2);
    cluster.primary(1).client().check_eventually("CLUSTER TAKESLOTS 0 8191 FORCE", "OK");
    cluster[(1, 0)].check("DBSIZE", "0");
    eventually("it is listed", || cluster.etcd.get("/quorate/cluster/groups/g1").unwrap().contains("8191"));
    cluster.restart(0, 0, 2);
    let source = &cluster[(0, 0)];
    [("cluster_slots_owned", "8192"), ("cluster_slots_frozen", "0")]
        .iter()
        .for_each(|(name, count)| source.await_info(name, count));
    assert!(source.client().call("CLUSTER INFO").to_string().contains("cluster_slots_stranded:8192"));
    assert_eq!(source.number("cluster_hidden_keys") + cluster.key_counts()[0], BALLAST as i64);
}
