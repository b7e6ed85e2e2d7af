//! Replication from and to real Redis 7.2, Redis 8.8 and Valkey.

mod folders;
mod generated;
mod inbound;
mod long_words;
mod newer;
mod outbound;
mod results;
mod switching;

use std::process::Command;

use crate::differential;
use crate::support::*;

const AT_ONCE: &str = "--repl-diskless-sync-delay 0";
const LIBRARY: &str = "#!lua name=lib\nredis.register_function('bump', function(keys) \
    redis.call('RPUSH', keys[1], redis.call('TIME')[2]) return redis.call('INCR', keys[2]) end)";
const SCRIPT: &str = "redis.call('SADD', 'drawn', 1, 2, 3, 4) redis.call('SELECT', 5) \
    redis.call('XADD', 'log', 'MAXLEN', '~', 3, 'LIMIT', 10, '*', 'n', math.random(100)) \
    redis.call('SELECT', 0) return redis.call('SPOP', 'drawn')";

/// What `XINFO STREAM FULL` shows alike on every version, and what every version replicates.
const STREAM_FIELDS: [&str; 10] = [
    "length",
    "last-generated-id",
    "max-deleted-entry-id",
    "entries-added",
    "entries",
    "groups",
    "name",
    "last-delivered-id",
    "pending",
    "consumers",
];

fn portable_stream(info: &Reply) -> Reply {
    let field = |pair: &[Reply]| match &pair[0].to_string()[..] {
        "groups" | "consumers" => Some(Reply::Array(pair[1].items().iter().map(portable_stream).collect())),
        name => STREAM_FIELDS.contains(&name).then(|| pair[1].clone()),
    };
    Reply::Array(info.items().chunks(2).filter_map(field).collect())
}

fn portable_dump(server: &Server) -> Dump {
    let mut held = dump(server);
    for stored in held.values_mut() {
        match &mut stored.value {
            info if stored.kind == "stream" => *info = portable_stream(info),
            // The cached count, which a read may fill in.
            Reply::Bulk(bytes) if bytes.len() >= 16 && bytes.starts_with(b"HYLL") => bytes[8..16].fill(0),
            _ => {}
        }
    }
    held
}

#[track_caller]
fn assert_alike(one: &Server, other: &Server) {
    let (ones, others) = (portable_dump(one), portable_dump(other));
    for place @ (db, key) in ones.keys().chain(others.keys()) {
        let [one, other] = [&ones, &others].map(|held| held.get(place));
        let show = |stored: Option<&_>| {
            stored.map(|Stored { value, deadline, field_deadlines, .. }| {
                format!("{deadline} {field_deadlines} {value}")
            })
        };
        assert!(one == other, "{} in database {db}:\n{:?}\n{:?}", key.escape_ascii(), show(one), show(other));
    }
    let [ones, others] = [one, other].map(|server| {
        let libraries = server.client().call("FUNCTION LIST WITHCODE");
        Reply::Array(libraries.items().iter().map(|library| library.items()[7].clone()).collect()).sorted()
    });
    assert_eq!(ones, others);
}

/// Returns once `replicas` replicas have acknowledged everything.
#[track_caller]
fn settle(primary: &Server, replicas: usize) {
    let mut client = primary.client();
    client.check("SET settled 1", "OK");
    client.check(format!("WAIT {replicas} 25000"), &replicas.to_string());
}

/// The program of Redis 7.2, Redis 8.8 or Valkey.
fn peer_command(index: usize, options: &str) -> Command {
    let (variable, peer, name) = [
        ("QUORATE_REDIS_DIR", "redis", "redis-server"),
        ("QUORATE_REDIS8_DIR", "redis8", "redis-server"),
        ("QUORATE_VALKEY_DIR", "valkey", "valkey-server"),
    ][index];
    let mut command = server::peer_program(variable, peer, name);
    command.args(options.split_whitespace());
    command
}

fn peer(index: usize, options: &str) -> Server {
    Server::peer(|| peer_command(index, options))
}

fn follower_of(port: u16, shards: usize, options: &str) -> Server {
    let replica = Server::start_with(shards, &format!("--replicaof 127.0.0.1 {port} {options}"));
    replica.await_info("master_link_status", "up");
    replica
}

fn join(replica: &Server, primary_port: u16) {
    replica.follow(primary_port);
    replica.await_info("master_link_status", "up");
}

/// Random commands of every family, some in transactions, with scripts and functions among them.
fn write_at_random(server: &Server, seed: u64, pipelines: usize) {
    write_from(differential::generator(differential::seed() * 1000 + seed), server, pipelines);
}

fn write_from(mut generator: differential::Generator, server: &Server, pipelines: usize) {
    let mut client = server.client();
    client.check(["FUNCTION", "LOAD", "REPLACE", LIBRARY], "lib");
    for _ in 0..pipelines {
        let mut requests: Vec<Request> =
            (0..generator.rng.usize(1..60)).map(|_| generator.request()).collect();
        match generator.rng.u8(..6) {
            0 => requests = [vec!["MULTI".into()], requests, vec!["EXEC".into()]].concat(),
            1 => requests.extend([["EVAL", SCRIPT, "0"].into(), "FCALL bump 2 times bumps".into()]),
            _ => {}
        }
        client.pipeline(requests);
    }
}
