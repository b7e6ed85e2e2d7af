//! Each limit on clients is hit by a server under a memory cap, while another client is served.

use std::io::Write;
use std::process::Command;

use rustix::process::{Pid, Resource, Rlimit, getrlimit, prlimit, setrlimit};

use crate::lifecycle::assert_fails_in_one_line;
use crate::support::*;

const MIB: usize = 1 << 20;
const REFUSAL: &str = "-ERR max number of clients reached";

/// A server that dies if it maps more than 2 GiB, and a client that must not notice what others do.
struct Capped {
    server: Server,
    bystander: Client,
}

impl Capped {
    fn start(shards: usize, options: &str) -> Capped {
        let server = Server::start_with(shards, options);
        let mut bystander = server.client();
        let (pid, cap) = (Pid::from_raw(number(&mut bystander, "process_id") as i32), Some(2 << 30));
        prlimit(pid, Resource::Data, Rlimit { current: cap, maximum: cap }).unwrap();
        Capped { server, bystander }
    }

    /// Waits for a figure of `INFO`, and writes meanwhile.
    #[track_caller]
    fn serve_until(&mut self, name: &str, expected: usize) {
        poll(|| {
            self.bystander.check("SET bystander served", "OK");
            let found = number(&mut self.bystander, name);
            if found == expected { Ok(()) } else { Err(format!("{name} is {found}")) }
        });
    }
}

fn number(client: &mut Client, name: &str) -> usize {
    let info = client.call("INFO").to_string();
    info.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':')?.parse().ok()).unwrap()
}

fn with_open_files(limit: usize, options: &str) -> Command {
    let mut command = Command::new("sh");
    command.args(["-c", &format!("ulimit -n {limit} && exec \"$0\" --port 0 {options}")]);
    command.arg(quorate("").get_program());
    command
}

#[test]
fn ten_thousand_clients_are_served_by_default() {
    let files = getrlimit(Resource::Nofile);
    assert!(
        files.maximum.is_none_or(|limit| limit > 12_000),
        "raise the hard limit on open files (ulimit -Hn)"
    );
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files }).unwrap();
    let mut capped = Capped::start(4, "");
    let replica = capped.server.replica(1);
    let mut clients: Vec<_> = (0..10_000).map(|_| capped.server.client()).collect();
    clients.iter_mut().for_each(|client| _ = client.send_all(["INCR hits", "WAIT 1 0"]));
    clients
        .iter_mut()
        .for_each(|client| assert!(client.read().integer() > 0 && client.read().integer() == 1));
    capped.serve_until("connected_clients", 10_001);
    replica.check("GET hits", "10000");
    drop(clients);
    capped.serve_until("connected_clients", 1);
}

#[test]
fn a_client_past_maxclients_is_refused_and_replica_links_take_no_place() {
    let mut capped = Capped::start(4, "");
    let _replica = capped.server.replica(1);
    capped.serve_until("connected_clients", 1);
    capped.bystander.check("CONFIG SET maxclients 2", "OK");
    let admit = |server: &Server| {
        poll(|| {
            let mut client = server.client();
            (client.call("PING").to_string() == "PONG").then_some(client).ok_or("refused")
        })
    };
    let second = admit(&capped.server);
    let before = number(&mut capped.bystander, "rejected_connections");
    for _ in 0..100 {
        let mut surplus = capped.server.client();
        surplus.expect(REFUSAL);
        surplus.expect_closed();
    }
    capped.serve_until("rejected_connections", before + 100);
    drop(second);
    admit(&capped.server).check("WAIT 1 0", "1");
}

#[test]
fn maxclients_is_fitted_to_the_open_file_limit() {
    assert_fails_in_one_line(with_open_files(100, "--shards 2"), "100 open files", "ulimit -n");
    let (server, primary) = (Server::run(with_open_files(400, "--shards 2")), Server::start(4));
    let mut first = server.client();
    let room = number(&mut first, "maxclients");
    assert!(server.process.output().contains(&format!("maxclients is lowered to {room} ")));
    let refusal = first.call(format!("CONFIG SET maxclients {}", room + 1)).to_string();
    assert!(refusal.ends_with(&format!("try with {room}")), "{refusal}");

    let mut others: Vec<_> = (1..room).map(|_| server.client()).collect();
    others.iter_mut().for_each(|client| client.check("PING", "PONG"));
    let mut surplus: Vec<_> = (0..400).map(|_| server.client()).collect();
    surplus.iter_mut().for_each(|client| client.expect(REFUSAL));
    first.check("BGREWRITEAOF", "Background append only file rewriting started");
    first.check("SAVE", "OK");
    first.check(format!("REPLICAOF 127.0.0.1 {}", primary.port), "OK");
    primary.check("WAIT 1 0", "1");
    assert!(!server.process.output().contains("Too many open files"));
}

#[test]
fn an_argument_or_a_request_that_is_too_long_is_refused() {
    let mut capped = Capped::start(2, "--client-query-buffer-limit 8mb");
    let mut claimant = capped.server.client();
    claimant.send_bytes(format!("*2\r\n$4\r\nECHO\r\n${}\r\n", 512 * MIB + 1));
    claimant.expect("-ERR Protocol error: invalid bulk length");
    claimant.expect_closed();

    let (mut endless, word) = (capped.server.client(), format!("${MIB}\r\n{}\r\n", "x".repeat(MIB)));
    endless.send_bytes("*1000000\r\n");
    assert!((0..4096).any(|_| endless.socket().write_all(word.as_bytes()).is_err()));
    capped.serve_until("client_query_buffer_limit_disconnections", 1);
}

/// Long keys make a batch too large to run on borrowed slices.
fn long_keys(name: &str, shards: usize) -> [String; 2] {
    [0, 1].map(|side| key_on(&format!("{name}{side}").repeat(400), side * (shards - 1), shards))
}

fn size_of(reply: &Reply) -> usize {
    reply.leaves().iter().map(|leaf| if let Reply::Bulk(bytes) = leaf { bytes.len() } else { 0 }).sum()
}

#[test]
fn a_client_that_reads_is_served_a_pipeline_of_large_replies() {
    for (shards, limit) in [(1, "256mb"), (4, "256mb"), (2, "1mb")] {
        let capped = Capped::start(shards, &format!("--client-output-buffer-limit normal {limit} 0 0"));
        let (mut client, item) = (capped.server.client(), "x".repeat(MIB));
        let [texts, lists, hashes] = ["text", "list", "hash"].map(|name| long_keys(name, shards));
        for side in 0..2 {
            client.call(["SET", &texts[side], &item.repeat(3)]);
            client.call(["RPUSH", &lists[side], &item, &item, &item]);
            client.call(["HSET", &hashes[side], "", &item.repeat(3)]);
        }
        let reads = |side: usize| {
            [
                format!("GET {}", texts[side]),
                format!("LRANGE {} 0 -1", lists[side]),
                format!("HGETALL {}", hashes[side]),
                format!("MGET missing {}", texts[side]),
            ]
        };
        for (kind, writes_every) in [(0, 1000), (0, 1), (1, 1000), (1, 1), (2, 30), (3, 7)] {
            let counter = format!("count:{kind}:{writes_every}");
            let pair = |n: usize| {
                let verb = if n % writes_every == writes_every - 1 { "INCR" } else { "GET" };
                [reads(n % 2)[kind].clone(), format!("{verb} {counter}")]
            };
            client.check(format!("SET {counter} 0"), "OK");
            client.send_all((0..100).flat_map(pair));
            for n in 1..=100 {
                assert_eq!(size_of(&client.read()), 3 * MIB);
                client.expect(&(n / writes_every).to_string());
            }
        }
        client.send_all((0..100).flat_map(|_| ["MULTI".into(), reads(0)[1].clone(), "EXEC".into()]));
        assert_eq!((0..300).map(|_| size_of(&client.read())).sum::<usize>(), 300 * MIB);
    }
}

/// Each client asks for 2 GiB, with or without writes in between.
#[test]
fn a_client_that_does_not_read_is_slowed_and_its_writes_stay_whole() {
    for shards in SHARD_COUNTS {
        let mut capped = Capped::start(shards, "");
        let ([a, b], lists) = (long_keys("pair", shards), long_keys("list", shards));
        for list in &lists {
            capped.bystander.call(["RPUSH", list, &"x".repeat(8 * MIB)]);
        }
        let read = |n: usize| format!("LRANGE {} 0 -1", lists[n % 2]);
        let (mut reader, mut writer) = (capped.server.client(), capped.server.client());
        reader.send_all((0..256).map(read));
        writer.send_all((0..256).flat_map(|n| [read(n), format!("MSET {a} {n} {b} {n}")]));
        for client in [&mut reader, &mut writer] {
            assert_eq!(size_of(&client.read()), 8 * MIB);
        }
        writer.expect("OK");
        let pair = capped.bystander.call(format!("MGET {a} {b}"));
        assert!(pair.items()[0] == pair.items()[1] && pair.items()[0].to_string() != "255");
        assert!(number(&mut capped.bystander, "used_memory_peak") < 400 * MIB);
        capped.serve_until("connected_clients", 3);
    }
}

#[test]
fn one_reply_or_message_of_any_size_is_delivered() {
    for shards in SHARD_COUNTS {
        let server = Server::start_with(shards, "--client-output-buffer-limit normal 1mb 0 0 pubsub 1mb 0 0");
        fill(&server, "key", 8, 3 * MIB);
        let (mut client, mut subscriber) = (server.client(), server.client());
        let mget = format!("MGET {}", (0..8).map(|n| format!("key:{n} ")).collect::<String>());
        let replies = client.pipeline(["STRLEN key:0", &mget, "STRLEN key:0"]);
        assert!(
            replies[1].items().iter().all(|value| value.bytes().len() == 3 * MIB) && replies[0] == replies[2]
        );
        subscriber.call("SUBSCRIBE news");
        client.check(["PUBLISH", "news", &"m".repeat(20 * MIB)], "1");
        assert_eq!(subscriber.read().items()[2].bytes().len(), 20 * MIB);
    }
}

#[test]
fn a_subscriber_and_a_replica_that_do_not_read_are_dropped_at_the_default_limits() {
    let mut capped = Capped::start(2, "");
    let (replica, mut subscriber) = (capped.server.replica(1), capped.server.client());
    subscriber.call("SUBSCRIBE news");
    replica.process.pause();
    let (message, mut published) = ("m".repeat(MIB), 0);
    for (dropped, limit) in [(1, 32), (2, 256)] {
        while number(&mut capped.bystander, "client_output_buffer_limit_disconnections") < dropped {
            capped.bystander.call(["PUBLISH", "news", &message]);
            published += 1;
            // The sockets' own buffers hold some more.
            assert!(published < limit + 100);
        }
        assert!(published >= limit);
    }
    capped.serve_until("connected_slaves", 0);
    capped.serve_until("connected_clients", 1);
}

#[test]
fn timeout_drops_idle_and_stuck_clients_but_none_that_waits_for_the_server() {
    let mut capped = Capped::start(2, "");
    let _replica = capped.server.replica(1);
    fill(&capped.server, "key", 1, MIB);
    let [mut popper, mut waiter, mut subscriber, mut stuck, mut idle] =
        [(); 5].map(|()| capped.server.client());
    popper.send("BLPOP jobs 0");
    waiter.send("WAIT 2 0");
    subscriber.call("SUBSCRIBE news");
    capped.serve_until("blocked_clients", 2);
    stuck.send_all(std::iter::repeat_n("GET key:0", 1000));
    idle.check("CONFIG SET timeout 2", "OK");
    capped.serve_until("connected_clients", 4);
    idle.expect_closed();
    capped.bystander.check("RPUSH jobs one", "1");
    popper.expect("[jobs, one]");
    capped.bystander.check("PUBLISH news hello", "1");
    waiter.expect_silence();
    assert_eq!(capped.server.syncs(), (1, 0));
}

#[test]
fn a_lowered_maxclients_is_foretold_by_the_check_and_stays_out_of_the_file() {
    let report = output_of(with_open_files(400, "--shards 2 --check"));
    assert!(report.contains("WARN  open files      maxclients is lowered to 176 "), "{report}");
    let site = crate::config_file::Site::new("maxclients 1000\n");
    let path = site.path("main.conf");
    let server = Server::run(with_open_files(400, &format!("--shards 2 -- {}", path.display())));
    server.check("CONFIG REWRITE", "OK");
    assert!(site.read("main.conf").starts_with("maxclients 1000\n"));
    server.check("CONFIG SET maxclients 100", "OK");
    server.check("CONFIG REWRITE", "OK");
    assert!(site.read("main.conf").starts_with("maxclients 100\n"));
}
