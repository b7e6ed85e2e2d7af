//! Quorate as the replica of Redis or Valkey.

use std::io::Write;
use std::net::TcpListener;

use super::*;

#[test]
fn every_kind_of_write_arrives_as_on_a_replica_of_its_own_kind() {
    for (index, (primary, twin)) in Server::peers(AT_ONCE).zip(Server::peers("")).enumerate() {
        primary.check(&format!("CONFIG SET repl-diskless-sync {}", ["no", "yes", "yes"][index]), "OK");
        populate(&primary, 300);
        primary.client().check(["FUNCTION", "LOAD", LIBRARY], "lib");
        let replica = while_writing(&primary, || follower_of(primary.port, [4, 1, 2][index], ""));
        let below = follower_of(replica.port, 3, "");
        // No replica learns that a consumer has read its pending entries again, so the primary is no guide.
        join(&twin, primary.port);
        for round in 0..6 {
            write_at_random(&primary, 10 * index as u64 + round, 100);
            settle(&primary, 2);
            assert_alike(&twin, &replica);
        }
        eventually("the chain catches up", || below.info("batch_offset") == replica.info("batch_offset"));
        assert_alike(&replica, &below);
        assert_eq!(primary.syncs(), (2, 0));
        assert_eq!(replica.info("master_replid"), primary.info("master_replid"));
        eventually("offsets are in bytes", || {
            let offset = primary.number("master_repl_offset");
            replica.number("slave_repl_offset") == offset
                && replica.client().call("ROLE").items()[4].integer() == offset
        });
    }
}

#[test]
fn newer_forms_of_commands_are_applied() {
    for primary in Server::peers(AT_ONCE).skip(1) {
        let replica = follower_of(primary.port, 2, "");
        let mut client = primary.client();
        let requests = [
            "SET a 1",
            "SET a 2 IFEQ 1",
            "MSETEX 2 b 1 c 2 EX 1000",
            "MSETEX 2 b 3 c 4 XX KEEPTTL",
            "HINCRBYFLOAT hash float 1.5",
            "HSETEX hash FNX FIELDS 2 x 1 y 2",
            "HGETDEL hash FIELDS 1 x",
            "XADD stream MAXLEN ~ 5 LIMIT 10 * a b",
            "XADD stream 99999999999999-1 limit 5",
        ];
        assert!(!client.pipeline(requests).iter().any(|reply| matches!(reply, Reply::Error(_))));
        // Only Redis has these.
        client.pipeline(["SET a 3 IFNE 9 KEEPTTL", "XADD stream KEEPREF MAXLEN 2 * c d", "INCREX n EX 1000"]);
        settle(&primary, 1);
        assert_alike(&primary, &replica);
    }
}

/// Plays a primary that holds nothing, and gives the link once the replica is ready for commands.
fn scripted_primary(replica: &Server) -> Client {
    let (listener, empty) = (TcpListener::bind("127.0.0.1:0").unwrap(), b"REDIS0010\xff\0\0\0\0\0\0\0\0");
    replica.follow(listener.local_addr().unwrap().port());
    let mut links = listener.incoming().map(|socket| Client::over(socket.unwrap()));
    let mut probe = links.next().unwrap();
    probe.read();
    probe.send_bytes("-ERR unknown command\r\n");
    let mut link = links.next().unwrap();
    while link.read().items()[0].to_string() != "PSYNC" {
        link.send_bytes("+OK\r\n");
    }
    write!(link.socket(), "\n+FULLRESYNC {} 100\r\n\n${}\r\n", "a".repeat(40), empty.len()).unwrap();
    link.send_bytes(empty);
    replica.await_info("master_link_status", "up");
    link
}

#[test]
fn only_the_primary_expires_keys_and_no_limit_of_the_replica_applies() {
    let replica = Server::start_with(2, "--maxmemory 1 --proto-max-bulk-len 1mb --min-replicas-to-write 1");
    replica.check("ACL SETUSER default -@write", "OK");
    let mut link = scripted_primary(&replica);
    link.send_all(["SET n 5 PXAT 1000", "INCR n", "RPUSH list a", "PEXPIREAT list 1000", "RPUSH list b"]);
    link.send_all(["SET hidden 1 PXAT 1000", "SETRANGE long 2000000 x", "PERSIST n", "PERSIST list"]);
    replica.client().check_eventually("LRANGE list 0 -1", "[a, b]");
    replica.check("MGET n hidden", "[6, (nil)]");
    replica.check("STRLEN long", "2000001");
}

#[test]
fn a_transaction_that_fails_or_is_cut_short_leaves_no_trace() {
    for shards in SHARD_COUNTS {
        let mut replica = Server::start(shards);
        let (mut link, mut subscriber) = (scripted_primary(&replica), replica.client());
        let below = follower_of(replica.port, 2, "");
        subscriber.call("SUBSCRIBE news");
        link.send_all(["SET text old", "RPUSH list a", "SELECT 1", "SET other 1", "SELECT 0", "SET last 1"]);
        replica.client().check_eventually("GET last", "1");
        let mut expected = dump(&replica);
        let writes = "DEL last; MULTI; APPEND text new; RPUSH list b; SET new 1; PUBLISH news x; SWAPDB 0 1; DEL other; \
            FLUSHALL; SET text after; SWAPDB 1 2; SELECT 3";
        let library = Request::from(["FUNCTION", "LOAD", LIBRARY]);
        let rest = ["SET text 1", "LPUSH text fails", "EXEC", "SET later 1"].map(Request::from);
        link.send_all(writes.split("; ").map(Request::from).chain([library]).chain(rest));
        assert!(replica.process.await_output("its command LPUSH cannot be applied: WRONGTYPE").is_some());
        expected.remove(&(0, b"last".into()));
        assert_holds(&replica, &expected);
        replica.check("FUNCTION LIST", "[]");
        subscriber.expect_silence();
        eventually("the chain catches up", || below.info("batch_offset") == replica.info("batch_offset"));
        assert_holds(&below, &expected);
        replica.terminate();
        replica.restart(shards, "");
        assert_holds(&replica, &expected);

        let replica = Server::start(shards);
        scripted_primary(&replica).send_all(["SET whole 1", "MULTI", "SET part 1"]);
        replica.await_info("master_link_status", "down");
        replica.check("MGET whole part", "[1, (nil)]");
    }
}

#[test]
fn what_cannot_be_applied_stops_the_link_until_replicaof_is_repeated() {
    for primary in Server::peers(AT_ONCE).skip(1).take(1) {
        let (replica, mut client) = (follower_of(primary.port, 2, ""), primary.client());
        client.pipeline(["HSET hash a 1", "MULTI", "SET part 1", "ARSET array 0 a", "EXEC"]);
        replica.await_info("master_link_status", "down");
        assert!(replica.info("master_link_down_reason").contains("ARSET"));
        client.check("WAIT 1 200", "0");
        replica.check("KEYS *", "[hash]");
        assert_eq!(primary.syncs(), (1, 0));

        let repeat = || replica.client().check_prefix(format!("REPLICAOF 127.0.0.1 {}", primary.port), "OK");
        repeat();
        eventually("the snapshot is refused", || {
            replica.info("master_link_down_reason").contains("an array (key \"array\"")
        });
        replica.check("KEYS *", "[hash]");
        client.pipeline(["DEL array", "HSET hash a 2"]);
        repeat();
        settle(&primary, 1);
        assert_alike(&primary, &replica);
    }
}

#[test]
fn it_resumes_after_a_cut_a_crash_and_a_compaction() {
    for primary in Server::peers(&format!("{AT_ONCE} --repl-backlog-size 200mb")) {
        let options = format!("--replicaof 127.0.0.1 {}", primary.port);
        let (mut replica, mut client) = (follower_of(primary.port, 2, ""), primary.client());
        client.check("SELECT 7", "OK");
        eventually("the log has a base", || replica.number("aof_synced_offset") >= 0);
        while_writing(&primary, || {
            primary.client().check_eventually("CLIENT KILL TYPE replica", "1");
            primary.await_info("sync_partial_ok", "1");
            replica.restart(3, &options);
            replica.await_info("master_link_status", "up");
        });
        // The stream does not say again which database it is in.
        client.pipeline(["INCR n", "WAIT 1 0"]);
        replica.compact();
        replica.restart(1, &options);
        client.check("INCR n", "2");
        settle(&primary, 1);
        assert_alike(&primary, &replica);
        assert_eq!(primary.syncs(), (1, 3));
    }
}

#[test]
fn a_replica_of_redis_can_be_followed_in_the_middle_of_its_database() {
    let [primary, middle] = [(); 2].map(|()| Server::peers(AT_ONCE).next().unwrap());
    join(&middle, primary.port);
    let mut client = primary.client();
    client.pipeline(["SELECT 4", "INCR n", "WAIT 1 0"]);
    let (replica, _) = (follower_of(middle.port, 2, ""), client.call("INCR n"));
    let mut reader = replica.client();
    reader.check("SELECT 4", "OK");
    reader.check_eventually("GET n", "2");
}

#[test]
fn wait_and_waitaof_count_it_only_for_what_it_has() {
    for primary in Server::peers(&format!("{AT_ONCE} --appendonly yes")) {
        let (replica, mut client) = (follower_of(primary.port, 2, ""), primary.client());
        let _unlogged = follower_of(primary.port, 1, "--appendonly no");
        client.check("SET a 1", "OK");
        client.check("WAIT 2 0", "2");
        assert_eq!(client.call("WAITAOF 0 1 0").items()[1].integer(), 1);
        replica.process.pause();
        client.check("SET a 2", "OK");
        client.check("WAIT 2 100", "1");
        assert_eq!(client.call("WAITAOF 0 1 100").items()[1].integer(), 0);
    }
}

#[test]
fn it_logs_in_and_keeps_its_data_from_an_empty_primary() {
    for primary in Server::peers(AT_ONCE) {
        let mut client = primary.client();
        client.check("ACL SETUSER copier on >secret +psync +replconf", "OK");
        client.check("CONFIG SET requirepass other", "OK");
        let mut replica = Server::start_with(2, "--masteruser copier --masterauth wrong");
        replica.check("SET own 1", "OK");
        replica.terminate();
        replica.restart(
            2,
            &format!("--masteruser copier --masterauth wrong --replicaof 127.0.0.1 {}", primary.port),
        );
        assert!(replica.process.await_output("WRONGPASS").is_some());
        replica.check("CONFIG SET masterauth secret", "OK");
        assert!(replica.process.await_output("it is empty, so this replica keeps its data").is_some());
        replica.check("GET own", "1");
        client.check("SET theirs 1", "OK");
        replica.client().check_prefix(format!("REPLICAOF 127.0.0.1 {}", primary.port), "OK");
        replica.client().check_eventually("KEYS *", "[theirs]");
        assert!(replica.process.await_output("The primary refuses INFO").is_some());
        assert!(!replica.process.output().contains("secret"));
    }
}

#[test]
fn a_promoted_replica_first_copies_the_sibling_that_is_further_in_the_stream() {
    for is_sentinel in [false, true] {
        let mut primary = Server::peers(AT_ONCE).next().unwrap();
        let proxy = Proxy::to(&primary);
        let (behind, ahead) = (follower_of(proxy.port, 2, ""), follower_of(proxy.port, 3, ""));
        behind.await_info("known_siblings", &format!("127.0.0.1:{}", ahead.port));
        // The one that will be behind gets the larger count of batches.
        ahead.process.pause();
        (0..20).for_each(|_| settle(&primary, 1));
        ahead.process.resume();
        settle(&primary, 2);
        join(&ahead, primary.port);
        proxy.disconnect();
        fill(&primary, "confirmed", 100, 10);
        settle(&primary, 1);
        let expected = dump(&primary);
        primary.process.kill();
        let mut promoter = behind.client();
        promoter.check(["CLIENT", "SETNAME", if is_sentinel { "sentinel-1" } else { "person" }], "OK");
        promoter.check("REPLICAOF NO ONE", "OK");
        behind.await_info("role", "master");
        assert_holds(&behind, &expected);
        ahead.client().check_prefix(format!("REPLICAOF 127.0.0.1 {}", behind.port), "OK");
        settle(&behind, 1);
        assert_eq!(behind.syncs(), (0, 1));
        assert!(ahead.number("slave_repl_offset") > 1 << 59, "the old primary may come back as its sibling");
    }
}

#[test]
fn a_snapshot_and_a_transaction_may_be_larger_than_any_buffer() {
    for diskless in ["yes", "no"] {
        let options = format!("{AT_ONCE} --rdbcompression no --repl-diskless-sync {diskless}");
        let primary = Server::peers(&options).next().unwrap();
        fill(&primary, "key", 300, 100_000);
        let replica = follower_of(primary.port, 2, "");
        let script = "for n = 1, 100 do redis.call('APPEND', 'key:' .. n, string.rep('y', 100000)) end";
        primary.client().check(["EVAL", script, "0"], "(nil)");
        settle(&primary, 1);
        assert!(dump(&primary) == dump(&replica));
        assert_eq!(primary.syncs(), (1, 0));
    }
}
