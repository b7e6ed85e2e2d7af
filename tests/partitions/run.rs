//! Shares rounds among clusters that run side by side, as the environment says.

use std::env;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use fastrand::Rng;

use crate::cluster::{Cluster, Product};
use crate::fault::Fault;
use crate::network::Way;
use crate::report::table;
use crate::round::{Round, play};

fn setting(name: &str) -> Option<usize> {
    env::var(name).ok().map(|text| text.parse().unwrap_or_else(|_| panic!("{name} is no number")))
}

pub fn chosen_way() -> Way {
    if setting("PARTITION_PROXIES") == Some(1) { Way::Proxies } else { Way::best() }
}

/// Takes the faults in turn, and prints the table. A round that `judge` rejects ends its cluster, and fails the run.
pub fn run(product: Product, way: Way, default_rounds: usize, judge: impl Fn(&Round) -> bool + Sync) {
    let failovers = setting("PARTITION_FAILOVERS");
    // The bound ends a run whose faults bring no failovers.
    let most_rounds =
        setting("PARTITION_ROUNDS").or(failovers.map(|count| count * 3)).unwrap_or(default_rounds);
    let seed = setting("PARTITION_SEED").unwrap_or(0);
    let timeout = Duration::from_millis(setting("PARTITION_TIMEOUT_MS").unwrap_or(1000) as u64);
    let slow = setting("PARTITION_SLOW_MS").map(|ms| Duration::from_millis(ms as u64));
    let faults: Vec<_> = env::var("PARTITION_FAULTS")
        .map_or(Fault::ALL.into(), |names| names.split(',').map(Fault::named).collect());

    let (rounds, begun) = (Mutex::new(Vec::<Round>::new()), AtomicUsize::new(0));
    let next_number = || {
        let seen = rounds.lock().unwrap().iter().filter(|round| round.has_failed_over()).count();
        let number = begun.fetch_add(1, SeqCst);
        (number < most_rounds && failovers.is_none_or(|wanted| seen < wanted)).then_some(number)
    };
    let run_cluster = |index: usize| {
        // A group must be safe without logs too, which Redis does not claim.
        let has_logs = product == Product::Redis || (index + seed).is_multiple_of(2);
        let mut cluster = Cluster::start(product, way, timeout, has_logs);
        while let Some(number) = next_number() {
            let fault = faults[number % faults.len()];
            println!("{product:?}, {way:?}: cluster {index} plays round {number}, {fault:?}");
            let rng = Rng::with_seed(((seed as u64) << 32) + number as u64);
            let round = play(&mut cluster, fault, &format!("round:{number}"), rng);
            if slow.is_some_and(|slow| round.outage > Some(slow)) {
                println!("round {number} was slow: {round:?}\n{}", cluster.latest_output());
            }
            let complaint = (!judge(&round)).then(|| format!("{round:?}"));
            rounds.lock().unwrap().push(round);
            assert_eq!(complaint, None, "round {number} of seed {seed}");
        }
    };
    let failures = thread::scope(|scope| {
        let start = |index| {
            let thread = thread::Builder::new().name(format!("cluster {index}"));
            thread.spawn_scoped(scope, move || run_cluster(index)).unwrap()
        };
        let clusters: Vec<_> =
            (0..setting("PARTITION_GROUPS").unwrap_or(2).min(most_rounds)).map(start).collect();
        clusters.into_iter().filter_map(|cluster| cluster.join().err()).count()
    });
    println!("\n{product:?}, {way:?}, timeout {timeout:?}, seed {seed}\n{}", table(&rounds.lock().unwrap()));
    assert_eq!(failures, 0, "clusters have failed");
}
