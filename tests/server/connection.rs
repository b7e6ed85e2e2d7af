//! Commands about connections and settings, where a reply alone does not show the effect.

use crate::support::*;

#[test]
fn hello_switches_the_protocol_and_reset_undoes_everything() {
    let server = Server::start(2);
    let mut c = server.client();
    let id = c.call("CLIENT ID");
    c.check(
        "HELLO 3 AUTH default any SETNAME me",
        &format!("{{server: redis, version: 8.8.0, proto: 3, id: {id}, mode: standalone, role: master, modules: []}}"),
    );
    assert_eq!(c.call("GET a"), Reply::Null('_'));
    assert!(matches!(c.call("INFO"), Reply::Verbatim(_)));
    c.check("CONFIG GET shards", "{shards: 2}");
    c.check("CLIENT GETNAME", "me");
    c.pipeline(["SELECT 1", "SET a 1"]);
    c.send("CLIENT REPLY OFF");
    c.check("RESET", "RESET");
    assert_eq!(c.pipeline(["GET a", "CLIENT GETNAME"]), [Reply::Null('$'), Reply::Null('$')]);
}

#[test]
fn client_reply_mutes_replies_but_not_effects() {
    for shards in SHARD_COUNTS {
        let server = Server::start(shards);
        let mut c = server.client();
        c.send_all([
            "CLIENT REPLY OFF",
            "INCR a",
            "MSET b 1 c 1",
            "NOPE",
            "INFO",
            "WAIT 1 1",
            "CLIENT REPLY ON",
        ]);
        c.expect("OK");
        c.send_all(["CLIENT REPLY SKIP", "INCR a", "MGET a b c", "QUIT", "INCR a"]);
        c.expect("[2, 1, 1]");
        c.expect("OK");
        c.expect_closed();
        server.check("GET a", "2");
    }
}

#[test]
fn client_list_and_kill_reach_every_shard() {
    let server = Server::start(4);
    let mut clients = [(); 6].map(|()| server.client());
    clients.iter_mut().enumerate().for_each(|(n, c)| c.check(format!("CLIENT SETNAME client{n}"), "OK"));
    let [admin, by_id, by_address, rest @ ..] = &mut clients;
    let list = admin.call("CLIENT LIST").to_string();
    assert_eq!(list.lines().count(), 6);
    assert!((0..6).all(|n| list.contains(&format!(" name=client{n} "))), "{list}");
    admin.check(format!("CLIENT KILL ID {}", by_id.call("CLIENT ID")), "1");
    by_id.expect_closed();
    admin.check(format!("CLIENT KILL {}", by_address.socket().local_addr().unwrap()), "OK");
    by_address.expect_closed();
    admin.check("CLIENT KILL TYPE normal", "3");
    rest.iter_mut().for_each(Client::expect_closed);
    admin.check("CLIENT KILL TYPE normal SKIPME no", "1");
    admin.expect_closed();
}

#[test]
fn a_setting_holds_on_every_shard_once_config_set_returns() {
    let server = Server::start_with(4, "--proto-max-bulk-len 2mb");
    server.check("CONFIG GET proto-max-bulk-len", "[proto-max-bulk-len, 2097152]");
    server.check("CONFIG SET proto-max-bulk-len 1mb", "OK");
    for shard in 0..4 {
        let request = format!("SETRANGE {} 1048576 x", key_on("key", shard, 4));
        server.check(&request, "-ERR string exceeds maximum allowed size (proto-max-bulk-len)");
    }
}

#[test]
fn counters_add_up_over_shards_and_can_be_reset() {
    let server = Server::start(4);
    server.client().pipeline(["MSET a 1 b 2 c 3", "MGET a b c d", "NOPE"]);
    let counters =
        || ["keyspace_hits", "keyspace_misses", "total_error_replies"].map(|name| server.number(name));
    assert_eq!(counters(), [3, 1, 1]);
    server.check("CONFIG RESETSTAT", "OK");
    assert_eq!(counters(), [0, 0, 0]);
}

#[test]
fn command_describes_every_command() {
    let server = Server::start(1);
    let mut c = server.client();
    let count = c.call("COMMAND COUNT").integer() as usize;
    assert_eq!(c.call("COMMAND").items().len(), count);
    assert_eq!(c.call("COMMAND DOCS").items().len(), 2 * count);
    assert!(c.call("CLIENT HELP").items().contains(&Reply::Status("UNBLOCK".into())));
}

#[test]
fn a_repeated_filter_of_clients_replaces_itself_and_ids_add_up() {
    let server = Server::start(2);
    let (mut admin, mut others) = (server.client(), [server.client(), server.client(), server.client()]);
    let [first, second, _] = others.each_mut().map(|client| client.call("CLIENT ID"));
    others[2].check("CLIENT SETNAME last", "OK");
    admin.check("CLIENT KILL NAME nobody NAME last", "1");
    admin.check(format!("CLIENT KILL NOT-ID {first} NOT-ID {second}"), "0");
    admin.check(format!("CLIENT KILL ID {first} ID {second}"), "2");
}
