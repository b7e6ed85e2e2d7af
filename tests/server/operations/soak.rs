//! A group under job queues and a mixed load, with a fault in every round. `SOAK_SECONDS` says for how long.
//! The first member is never restarted, so that whatever it leaks adds up.

use std::fs;
use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use tempfile::TempDir;

use crate::archive::await_archived;
use crate::group_clients::{Application, await_progress};
use crate::support::*;

const MEMBERS: [usize; 3] = [0, 1, 2];
const FAULTS: [&str; 6] = ["switch", "kill", "freeze", "etcd", "wipe", "stop"];
/// The job queues are started afresh, and their keys deleted, after this many.
const ROUNDS_PER_LAP: usize = FAULTS.len();
const GAUGES: [&str; 6] = ["allocated KiB", "resident KiB", "descriptors", "threads", "files", "KiB on disk"];

/// Writes a bounded set of keys of every kind, wherever the primary is. Gives the count that was last confirmed, and how
/// many commands were answered.
fn mixed_load(ports: [u16; 3], is_over: &AtomicBool) -> (i64, usize) {
    let (mut rng, mut confirmed, mut answered) = (fastrand::Rng::with_seed(1), 0, 0);
    for port in ports.into_iter().cycle().take_while(|_| !is_over.load(SeqCst)) {
        let mut connection = Client::try_connect(port).ok();
        while let Some(client) = connection.as_mut().filter(|_| !is_over.load(SeqCst)) {
            let write = |_| {
                let (key, field, text) = (rng.u32(..2000), rng.u32(..20), "x".repeat(rng.usize(1..600)));
                match rng.u8(..10) {
                    0 => format!("MSET text:{key} {text} text:{field} {key}"),
                    1 => format!("HSET hash:{key} {field} {text}"),
                    2 => format!("ZADD ranks:{field} {} {key}", rng.u16(..)),
                    3 => format!("XADD events:{field} MAXLEN 100 * text {text}"),
                    4 => format!("SET session:{key} {text} PX 500"),
                    5 => format!("HSETEX fleeting:{field} PX 500 FIELDS 1 {key} {text}"),
                    6 => format!(
                        "EVAL redis.call('lpush',KEYS[1],ARGV[1])redis.call('ltrim',KEYS[1],0,99) 1 list:{field} {text}"
                    ),
                    7 => format!("DEL hash:{key}"),
                    8 => format!("PUBLISH news {text}"),
                    _ => format!("HGETALL hash:{key}"),
                }
            };
            match client.try_pipeline(["INCR count".into()].into_iter().chain((0..100).map(write))).as_deref()
            {
                Some([Reply::Integer(count), rest @ ..]) => {
                    assert!(*count > confirmed, "a confirmed write has been lost");
                    (confirmed, answered) = (*count, answered + 1 + rest.len());
                }
                _ => connection = None,
            }
            sleep(Duration::from_millis(20));
        }
        sleep(Duration::from_millis(20));
    }
    (confirmed, answered)
}

fn strike(group: &mut Group, fault: &str, round: usize) {
    let primary = group.await_primary(&MEMBERS);
    let victim = if primary == 0 { 1 + round / FAULTS.len() % 2 } else { primary };
    let others: Vec<_> = MEMBERS.into_iter().filter(|&member| member != primary).collect();
    match fault {
        "switch" => drop(group[primary].client().call("FAILOVER")),
        "kill" => group.restart(victim),
        "wipe" => group.restart_empty(victim),
        "etcd" => group.etcd.restart(),
        "stop" => {
            group[victim].terminate();
            group.restart(victim);
        }
        _ => {
            group[primary].process.pause();
            group.await_primary(&others);
            group[primary].process.resume();
        }
    }
    sleep(Duration::from_millis(300));
    MEMBERS.into_iter().for_each(|member| group.await_stored_voters(member, 2));
}

fn gauges(server: &Server) -> [u64; 6] {
    let (process, info) = (server.info("process_id"), |name| server.number(name) as u64 / 1024);
    let count = |name| Path::new("/proc").join(&process).join(name).read_dir().unwrap().count() as u64;
    let files = glob::glob(server.path("**/*").to_str().unwrap()).unwrap().flatten();
    // What failovers have dropped is kept for a month.
    let sizes: Vec<_> = files
        .filter(|path| !path.to_str().unwrap().contains("discarded"))
        .flat_map(fs::metadata)
        .map(|file| file.len())
        .collect();
    [
        info("used_memory"),
        info("used_memory_rss"),
        count("fd"),
        count("task"),
        sizes.len() as u64,
        sizes.iter().sum::<u64>() / 1024,
    ]
}

/// Keys that are about to expire would go between two readings.
fn keep_only_lasting_keys(server: &Server, patterns: &[&str]) {
    let mut client = server.client();
    for pattern in patterns {
        let keys = client.call(["KEYS", pattern]);
        keys.items()
            .chunks(1000)
            .for_each(|keys| drop(client.pipeline(keys.iter().map(|key| [b"DEL", key.bytes()]))));
    }
}

#[test]
fn a_group_under_mixed_load_and_faults_ends_with_equal_copies() {
    let length =
        Duration::from_secs(std::env::var("SOAK_SECONDS").map_or(0, |text| text.parse().expect("a number")));
    let archive = TempDir::new().unwrap();
    let mut group = Group::start(
        3,
        &format!("--auto-aof-rewrite-min-size 32mb --archive-dir {}", archive.path().display()),
    );
    let (ports, is_over, began) =
        (MEMBERS.map(|member| group[member].port), &AtomicBool::new(false), Instant::now());
    let mut laps = Vec::<[u64; 6]>::new();
    let (confirmed, answered) = thread::scope(|scope| {
        let load = scope.spawn(move || mixed_load(ports, is_over));
        let play = || {
            while laps.is_empty() || began.elapsed() < length {
                let scripts = ["group_bullmq.js", "group_sidekiq.rb", "group_redis_py.py"];
                let applications =
                    scripts.map(|script| Application::start(script, &ports, &[("MAY_LOSE", "50")]));
                let mut peaks = [0; 6];
                for (step, fault) in FAULTS.into_iter().enumerate() {
                    await_progress(&applications);
                    sleep(length / 200);
                    peaks.iter_mut().zip(gauges(&group[0])).for_each(|(peak, now)| *peak = now.max(*peak));
                    strike(&mut group, fault, laps.len() * ROUNDS_PER_LAP + step);
                }
                applications.into_iter().for_each(Application::finish);
                keep_only_lasting_keys(&group[group.await_primary(&MEMBERS)], &["bull:*", "*:*:*"]);
                println!(
                    "at {} s: {:?}",
                    began.elapsed().as_secs(),
                    Vec::from_iter(GAUGES.iter().zip(peaks))
                );
                laps.push(peaks);
            }
        };
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(play));
        is_over.store(true, SeqCst);
        outcome.map(|()| load.join().unwrap()).unwrap()
    });

    let primary = &group[group.await_primary(&MEMBERS)];
    keep_only_lasting_keys(primary, &["session:*", "fleeting:*", "*:*:*"]);
    assert!(primary.client().call("INCR count").integer() > confirmed);
    primary.check("WAIT 2 0", "2");
    let data = dump(primary);
    group.members.iter().for_each(|member| assert_holds(member, &data));
    group.members.iter().for_each(await_archived);
    let mut restored = Server {
        port: 0,
        process: Process::spawn(quorate(&format!(
            "--archive-dir {} --restore {}",
            archive.path().display(),
            primary.info("master_repl_offset")
        ))),
    };
    assert!(restored.process.await_exit().success());
    restored.restart(1, "");
    assert_holds(&restored, &data);
    println!(
        "{} faults and {answered} commands of the mixed load; the copies and the archive are equal",
        laps.len() * ROUNDS_PER_LAP
    );
}
