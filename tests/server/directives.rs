//! Which of Redis's and Valkey's directives are honoured, accepted or refused.

use std::os::unix::fs::MetadataExt;

use quorate::config::{ConfigFile, Loader, SETTINGS, Setting};

use crate::config_file::{Site, check_settings};
use crate::support::*;

/// A peer's settings as a file, each line with its value quoted.
fn settings_of(peer: &Server) -> String {
    let url = format!("redis://127.0.0.1:{}", peer.port);
    let settings: Vec<(String, String)> =
        redis::cmd("CONFIG").arg("GET").arg("*").query(&mut redis::Client::open(url).unwrap()).unwrap();
    assert!(settings.len() > 150);
    settings.iter().map(|(name, value)| format!("{name} {value:?}\n")).collect()
}

#[test]
fn every_setting_of_redis_and_valkey_is_taken_with_its_default() {
    for peer in [Server::redis(), Server::redis_8(), Server::valkey()] {
        let text = settings_of(&peer);
        let refusals: Vec<_> = (text.lines())
            .filter_map(|line| {
                let file = ConfigFile::new("peer.conf".as_ref()).unwrap();
                Loader::default().read_text(file, line.as_bytes()).err()
            })
            .collect();
        assert!(refusals.is_empty(), "{refusals:#?}");
        let site = Site::new(&text);
        site.start("--port 0 --shards 1").check("CONFIG REWRITE", "OK");
        site.start("--port 0").check("PING", "PONG");
    }
}

#[test]
fn what_only_tunes_redis_is_accepted_with_one_log_line() {
    let site = Site::new(
        "port 0\nshards 1\nhz 50\nio-threads 4\noom-score-adj-values 0 1 2\nslave-lazy-flush yes\n",
    );
    let server = site.start("");
    check_settings(
        &server,
        &[("hz", "50"), ("oom-score-adj-values", "0 1 2"), ("replica-lazy-flush", "yes")],
    );
    let output = server.process.output();
    let lines: Vec<_> = output.lines().filter(|line| line.contains("no effect")).collect();
    let names = ": hz, io-threads, oom-score-adj-values, replica-lazy-flush";
    assert!(matches!(lines[..], [line] if line.ends_with(names)), "{output}");
}

#[test]
fn a_file_that_redis_or_valkey_has_rewritten_gives_the_same_settings_and_users() {
    let changes = "maxmemory-clients 10%|proto-max-bulk-len 4gb|client-query-buffer-limit 4gb|tcp-keepalive 99999|\
        replica-ignore-maxmemory no|replica-read-only no|shutdown-on-sigterm nosave now|shutdown-on-sigint safe failover|\
        maxmemory-policy volatile-lrm|notify-keyspace-events KEgocS|masterauth \"é\\'|save 1 2 3 4|slowlog-max-len 9999999999|\
        oom-score-adj-values 1 2 3|tracking-table-max-keys 5|bind-source-addr 127.0.0.1|aof-disable-auto-gc yes";
    for (variable, peer, program) in
        [("QUORATE_REDIS8_DIR", "redis8", "redis-server"), ("QUORATE_VALKEY_DIR", "valkey", "valkey-server")]
    {
        for (main, save) in [("", "CONFIG REWRITE"), ("aclfile $DIR/users.acl", "ACL SAVE")] {
            let site = Site::new(main).with("users.acl", "");
            let peer = Server::peer(|| {
                let mut command = server::peer_program(variable, peer, program);
                command.arg(site.path("main.conf"));
                command
            });
            let (mut c, ok) = (peer.client(), Reply::Status("OK".into()));
            // Each of the two lacks a few.
            let mut changes: Vec<_> =
                changes.split('|').map(|change| change.split_once(' ').unwrap()).collect();
            changes.retain(|&(name, value)| c.call(["CONFIG", "SET", name, value]) == ok);
            assert!(changes.len() >= 15, "{changes:?}");
            c.check("ACL SETUSER ann on >a ~a:* +@read +hexpire -debug +client|tracking (+set %W~b)", "OK");
            [save, "CONFIG REWRITE"].into_iter().for_each(|request| c.check(request, "OK"));
            let server = site.start("--port 0 --shards 1");
            let mut ours = server.client();
            for (name, _) in changes {
                assert_eq!(ours.call(["CONFIG", "GET", name]), c.call(["CONFIG", "GET", name]));
            }
            assert_eq!(
                ours.call("ACL LIST").to_string(),
                c.call("ACL LIST").to_string().replace(" alldbs", "")
            );
        }
    }
}

#[test]
fn a_value_that_is_not_honoured_in_full_is_logged() {
    for (line, logged) in [
        ("proto-max-bulk-len 3gb", "proto-max-bulk-len: more than 2gb has no effect"),
        ("client-query-buffer-limit 4gb", "client-query-buffer-limit: more than 3gb has no effect"),
        ("tcp-keepalive 86400", "tcp-keepalive: more than 32767 has no effect"),
        ("shutdown-on-sigterm safe", "shutdown-on-sigterm: safe and failover have no effect"),
        ("supervised upstart", "upstart has no effect"),
        ("dbfilename \"\"", "dbfilename: an empty name has no effect"),
        ("replica-ignore-maxmemory no", "no effect on Quorate: replica-ignore-maxmemory"),
        ("slave-read-only no", "no effect on Quorate: replica-read-only"),
        (
            "loadmodule /lib/rejson.so\nsearch-timeout 9",
            "no effect on Quorate: loadmodule rejson.so, search-timeout",
        ),
    ] {
        let mut server = Site::new(line).start("--port 0 --shards 1");
        server.check("SET a 1", "OK");
        server.terminate();
        assert!(server.process.output().contains(logged), "{line}");
    }
    let server = Server::start_with(1, "--proto-max-bulk-len 2gb");
    assert!(!server.process.output().contains("no effect"));
    server.check("CONFIG SET proto-max-bulk-len 8gb", "OK");
    assert!(server.process.output().contains("more than 2gb has no effect"));
    server.client().check_prefix("SETRANGE a 2147483648 x", "-ERR string exceeds maximum allowed size");
}

#[test]
fn links_come_from_the_source_address() {
    let primary = Server::start(2);
    let replica = Server::start_with(
        1,
        &format!("--bind-source-addr 127.0.0.2 --replicaof 127.0.0.1 {}", primary.port),
    );
    primary.await_replica(&replica);
    assert!(primary.info("slave0").starts_with("ip=127.0.0.2,"));
}

#[test]
fn the_unix_socket_gets_its_group() {
    let groups = rustix::process::getgroups().unwrap();
    let other =
        if rustix::process::geteuid().is_root() { Some(1) } else { groups.last().map(|id| id.as_raw()) };
    let group = other.unwrap_or(rustix::process::getegid().as_raw());
    let name =
        uzers::get_group_by_gid(group).map_or(group.to_string(), |found| found.name().display().to_string());
    let server = Server::start_with(1, &format!("--port any --unixsocket s --unixsocketgroup {name}"));
    assert_eq!(server.path("s").metadata().unwrap().gid(), group);
    let refusal = Site::new("unixsocket s\nunixsocketgroup no-such-group").refusal();
    assert!(refusal.contains("there is no group \"no-such-group\""), "{refusal}");
}

#[test]
fn past_maxmemory_clients_those_that_hold_most_are_disconnected() {
    let half_a_request = |server: &Server, mib: usize, first: &str| {
        let mut client = server.client();
        client.call(first);
        client.send_bytes(format!("*2\r\n$6\r\nSTRLEN\r\n$90000000\r\n{}", "x".repeat(mib << 20)));
        client
    };
    for shards in SHARD_COUNTS {
        let server = Server::start_with(shards, "--maxmemory-clients 10%");
        let mut idle = server.client();
        let mut clients = [(20, "CLIENT NO-EVICT on"), (16, "PING"), (1, "PING"), (1, "PING")]
            .map(|(mib, first)| half_a_request(&server, mib, first));
        eventually("it has all been read", || server.number("total_net_input_bytes") > 38 << 20);
        assert_eq!(server.number("evicted_clients"), 0);
        // No one client is over the limit by itself.
        server.check("CONFIG SET maxmemory 300mb", "OK");
        clients[1].expect_closed();
        idle.check("PING", "PONG");
        [0, 2, 3].into_iter().for_each(|index| clients[index].expect_silence());
        assert_eq!(server.number("evicted_clients"), 1);
    }
}

#[test]
fn maxmemory_clients_counts_unread_messages_and_queued_commands() {
    let server = Server::start_with(2, "--maxmemory-clients 4mb --client-output-buffer-limit pubsub 0 0 0");
    let (mut subscriber, mut c, text) = (server.client(), server.client(), "x".repeat(100_000));
    subscriber.call("SUBSCRIBE news");
    eventually("the subscriber is gone", || c.call(["PUBLISH", "news", &text]).integer() == 0);
    c.check("MULTI", "OK");
    eventually("the transaction is ended", || c.try_pipeline([["SET", "a", &text]]).is_none());
    server.await_info("evicted_clients", "2");
}

#[test]
fn what_would_not_be_honoured_is_refused_by_name() {
    Server::start(1).check("MODULE LOAD /lib/search.so", "-ERR Modules are not supported");
    for (line, expected) in [
        ("loadmodule /lib/search.so MAXDOCS 5", "loadmodule: Modules are not supported"),
        ("databases 0", "databases: argument must be between 1 and 2147483647"),
        ("hz often", "hz: argument couldn't be parsed"),
    ] {
        let refusal = Site::new(&format!("cluster-enabled no\n{line}")).refusal();
        assert!(refusal.contains(&format!("main.conf:2: {expected}")), "{refusal}");
    }
}

#[test]
fn only_the_stated_databases_can_be_used() {
    let server = Server::start_with(1, "--databases 2");
    let mut c = server.client();
    c.check("SELECT 1", "OK");
    c.check("SET a 1", "OK");
    for request in ["SELECT 2", "MOVE a 2", "COPY a b DB 2", "SWAPDB 0 2"] {
        c.check(request, "-ERR DB index is out of range");
    }
}

#[test]
fn no_path_can_be_changed_over_the_network() {
    let server = Server::start_with(1, "--enable-protected-configs yes");
    let is_path = |setting: &&&Setting| {
        setting.value_name == "PATH"
            || ["file", "filename", "dir", "dirname"].iter().any(|end| setting.name.ends_with(end))
    };
    let paths: Vec<_> = SETTINGS.iter().filter(is_path).filter(|setting| !setting.is_inert()).collect();
    assert!(paths.len() >= 3);
    for setting in paths {
        let reply = server.client().call(format!("CONFIG SET {} other", setting.name)).to_string();
        assert!(reply.ends_with("can't set immutable config"), "{}: {reply}", setting.name);
    }
}
