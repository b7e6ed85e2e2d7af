//! What Redis 8 and Valkey 9 have added, where time or only one of them is involved.

use crate::support::*;

#[test]
fn valkeys_own_commands_answer_as_there() {
    let (valkey, server) = (Server::valkey(), Server::start(2));
    let (mut theirs, mut ours) = (valkey.client(), server.client());
    let script = "SET k a; DELIFEQ k b; DELIFEQ k a; RPUSH l a; DELIFEQ l a; HSETEX h XX FIELDS 1 a 1; HSETEX h NX FIELDS 1 a 1; \
        HSETEX h NX FIELDS 1 b 1; GEOADD g 1 1 a 2 2 b 5 5 c 2.9 0.1 d -170 60 e; GEOSEARCH g BYPOLYGON 4 0 0 3 0 3 3 0 3 WITHDIST ASC; \
        GEOSEARCH g BYPOLYGON 3 0 0 6 0 6 7 WITHDIST DESC COUNT 3; GEOSEARCH g BYPOLYGON 5 0 0 6 0 1.5 1 6 6 0 6 ASC; \
        GEOSEARCH g BYPOLYGON 2 0 0 3 0 ASC; GEOSEARCH g BYPOLYGON x 0 0 3 0 3 3; GEOSEARCH g FROMMEMBER a BYPOLYGON 3 0 0 3 0 3 3; \
        GEOSEARCH g BYPOLYGON 3 0 0 3 0 3 99; GEOSEARCHSTORE d g BYPOLYGON 4 0 0 3 0 3 3 0 3; ZRANGE d 0 -1; BGSAVE CANCEL; \
        CLIENT CAPA x; CLIENT IMPORT-SOURCE on; CLIENT LIST NAME x; CLIENT LIST IDLE 0; CLIENT LIST FLAGS Q; CLIENT LIST DB 99; \
        CLIENT LIST NOT-DB 0; CLIENT KILL NOT-TYPE normal; CLIENT KILL ID 98 99 NOT-FLAGS N; CLIENT LIST CAPA x; SHUTDOWN FAILOVER; \
        COMMANDLOG GET -2 slow; COMMANDLOG GET 1 x; CONFIG SET commandlog-request-larger-than 90 commandlog-reply-larger-than 25; \
        SET k aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa; COMMANDLOG RESET large-reply; GET k; \
        COMMANDLOG LEN large-reply; COMMANDLOG RESET large-request; COMMANDLOG LEN large-request";
    for request in script.split(';') {
        assert_eq!(ours.call(request), theirs.call(request), "{request}");
    }
}

#[test]
fn a_replica_redirects_a_client_that_asks_for_it() {
    let primary = Server::start(1);
    let replica = primary.replica(1);
    let (mut client, redirect) = (replica.client(), format!("-REDIRECT 127.0.0.1:{}", primary.port));
    let replies = client.pipeline(["CLIENT CAPA redirect", "GET k", "READONLY", "GET k", "SET k v", "PING"]);
    assert_eq!(Reply::Array(replies).to_string(), format!("[OK, {redirect}, OK, (nil), {redirect}, PONG]"));
}

#[test]
fn a_blocked_reader_claims_an_entry_once_it_has_been_idle_or_released() {
    let server = Server::start(3);
    let (mut worker, mut rescuer) = (server.client(), server.client());
    worker.pipeline(["XADD s 1 f v", "XGROUP CREATE s g 0", "XREADGROUP GROUP g worker STREAMS s >"]);
    let claimed = |reply: Reply| reply.items()[0].items()[1].items()[0].items().to_vec();
    let entry = claimed(rescuer.call("XREADGROUP GROUP g rescuer BLOCK 0 CLAIM 300 STREAMS s >"));
    assert!(entry[2].integer() >= 300 && entry[3].integer() == 1, "{entry:?}");
    worker.send("XREADGROUP GROUP g worker BLOCK 0 CLAIM 999999 STREAMS s >");
    server.await_info("blocked_clients", "1");
    rescuer.check("XNACK s g FAIL IDS 1 1", "1");
    assert_eq!(claimed(worker.read())[3].integer(), 2);
}

#[test]
fn a_stream_forgets_messages_by_count_and_by_age() {
    let primary = Server::start(2);
    let (replica, mut client) = (primary.replica(1), primary.client());
    let first = client.call("XADD s IDMP p 1 * f v");
    client.check("XADD s IDMP p 1 * other fields", &first.to_string());
    client.check("XCFGSET s IDMP-MAXSIZE 2 IDMP-DURATION 2", "OK");
    client.pipeline(["1", "2", "2", "3", "1"].map(|message| format!("XADD s IDMP p {message} * f v")));
    client.check("XLEN s", "5");
    eventually("it has forgotten", || {
        client
            .call("XINFO STREAM s")
            .to_string()
            .contains("iids-tracked, 0, iids-added, 5, iids-duplicates, 2")
    });
    assert_same_data(&primary, &replica);
}

#[test]
fn under_lrm_reads_do_not_keep_a_key() {
    let server = Server::start_with(1, "--maxmemory-policy allkeys-lrm");
    let mut client = server.client();
    client.check("SET k v", "OK");
    eventually("it has been idle", || {
        client.pipeline(["GET k", "TOUCH k", "OBJECT IDLETIME k"])[2].integer() >= 2
    });
    assert!(client.pipeline(["APPEND k v", "OBJECT IDLETIME k"])[1].integer() < 2);
}

#[test]
fn a_cancelled_save_is_no_failure_and_leaves_no_dump() {
    let server = Server::start(2);
    fill(&server, "key", 20_000, 3000);
    let mut client = server.client();
    assert_eq!(client.pipeline(["BGSAVE", "BGSAVE CANCEL"])[1].to_string(), "Background saving cancelled");
    server.await_info("rdb_bgsave_in_progress", "0");
    client.check("SET k v", "OK");
    assert!(server.info("rdb_last_bgsave_status") == "ok" && !server.path("dump.rdb").exists());
}

#[test]
fn info_has_what_agents_read() {
    let server = Server::start(2);
    assert_eq!(server.number("used_memory_lua"), 0);
    server.client().call(["EVAL", "return 1", "0"]);
    assert!(server.number("used_memory_lua") > 10_000 && server.number("used_memory_scripts") == 8);
    let before = server.number("used_memory_dataset");
    eventually("the rate shows", || {
        fill(&server, "key", 1000, 2000);
        server.info("instantaneous_input_kbps").parse::<f64>().unwrap() > 100.0
    });
    assert!(server.number("used_memory_dataset") > before + 1_500_000);
    assert_eq!(
        ["hz", "latest_fork_usec", "redis_version"].map(|name| server.info(name)),
        ["10", "0", "8.8.0"]
    );
}
