//! What the server says about commands, connections and settings, against what Redis says.

use crate::support::*;

#[test]
fn command_info_has_the_arity_flags_keys_and_categories_of_redis() {
    let (redis, server) = (Server::redis_8(), Server::start(1));
    let (mut theirs, mut ours) = (redis.client(), server.client());
    let names = ours.call("COMMAND LIST");
    assert!(names.items().len() > 80);
    let mut differences = String::new();
    let is_our_own = |name: &str| ["replsync", "group", "sentinel"].iter().any(|own| name.starts_with(own));
    let is_newer = |name: &str| {
        [
            "cluster|rebalance",
            "cluster|drain",
            "cluster|import",
            "cluster|takeslots",
            "cluster|migrateslots",
            "cluster|getslotmigrations",
            "cluster|cancelslotmigrations",
            "script|show",
            "delifeq",
            "clusterscan",
            "commandlog",
            "client|capa",
            "client|import",
        ]
        .iter()
        .any(|own| name.starts_with(own))
    };
    let is_in_redis = |name: &String| !is_our_own(name) && !is_newer(name);
    for name in names.items().iter().map(Reply::to_string).filter(is_in_redis) {
        let [theirs, ours] = [&mut theirs, &mut ours].map(|client| {
            let info = client.call(["COMMAND", "INFO", &name]);
            let mut fields = info.items()[0].items()[..7].to_vec();
            // These are about things that we lack, and WATCH takes a ticket, so it cannot run beside a script.
            let is_moot = |flag: &str| {
                ["no_async_loading", "skip_slowlog", "skip_monitor"].contains(&flag)
                    || (&name[..], flag) == ("watch", "allow_busy")
                    // They wait for etcd.
                    || ["cluster|failover", "cluster|forget"].contains(&&name[..]) && ["no_multi", "noscript"].contains(&flag)
                    // It follows the rules of WAIT.
                    || (&name[..], flag) == ("waitaof", "noscript")
                    // No released rule or limit comes to refuse them.
                    || name.starts_with("wait") && ["blocking", "@blocking"].contains(&flag)
                    || name.ends_with("subscribe") && flag == "denyoom"
            };
            if let Reply::Array(flags) = &mut fields[2] {
                flags.retain(|flag| !is_moot(&flag.to_string()));
                flags.sort();
            }
            if let Reply::Array(categories) = &mut fields[6] {
                categories.retain(|category| !is_moot(&category.to_string()));
            }
            Reply::Array(fields)
        });
        if theirs != ours {
            differences += &format!("Redis:   {theirs}\nQuorate: {ours}\n");
        }
    }
    assert!(differences.is_empty(), "\n{differences}");
}

/// Run in turn on one connection. `;` or a line break ends a command, and `_` is a space within a word.
const SCRIPT: &str = "
    CLIENT; CLIENT NOPE; CLIENT ID x; CLIENT GETNAME; CLIENT SETNAME a_b; CLIENT SETNAME me; CLIENT GETNAME
    CLIENT SETINFO lib-name x; CLIENT SETINFO LIB-VER 1_2; CLIENT SETINFO nope x; CLIENT REPLY x; CLIENT REPLY ON
    CLIENT NO-EVICT on; CLIENT NO-EVICT x; CLIENT NO-TOUCH off; CLIENT NO-TOUCH x; CLIENT GETREDIR
    CLIENT TRACKINGINFO; CLIENT CACHING yes; CLIENT TRACKING on x; CLIENT TRACKING on REDIRECT 99999; CLIENT TRACKING on REDIRECT x
    CLIENT TRACKING on PREFIX a; CLIENT TRACKING on BCAST OPTIN; CLIENT TRACKING on OPTIN OPTOUT; CLIENT TRACKING on OPTIN NOLOOP
    CLIENT GETREDIR; CLIENT CACHING no; CLIENT CACHING x; CLIENT CACHING yes; CLIENT TRACKINGINFO; CLIENT TRACKING on OPTOUT
    CLIENT TRACKING on BCAST; CLIENT TRACKING off; CLIENT TRACKING on BCAST PREFIX a PREFIX ab; CLIENT TRACKING on BCAST PREFIX b PREFIX a
    CLIENT TRACKING on BCAST PREFIX ab; CLIENT TRACKINGINFO; CLIENT KILL MAXAGE x; CLIENT KILL MAXAGE 0; CLIENT KILL MAXAGE 1000
    CONFIG SET notify-keyspace-events gnKocaSm; CONFIG GET notify-keyspace-events; CONFIG SET maxmemory-policy x; NOPE; NOPE x
    CLIENT TRACKING off; CLIENT TRACKING x; CLIENT LIST x; CLIENT LIST TYPE x; CLIENT LIST TYPE pubsub
    CLIENT LIST ID x; CLIENT LIST ID 99999; CLIENT LIST ID; CLIENT KILL nowhere; CLIENT KILL ID 0; CLIENT KILL ID x
    CLIENT KILL ID 99999; CLIENT KILL TYPE x; CLIENT KILL TYPE master; CLIENT KILL USER x; CLIENT KILL SKIPME x
    CLIENT KILL ID 99999 TYPE; CLIENT KILL x y; CLIENT UNBLOCK x; CLIENT UNBLOCK 99999; CLIENT UNBLOCK 99999 x
    CLIENT UNBLOCK 99999 ERROR x; HELLO 1; HELLO 4; HELLO x; HELLO 3 x; HELLO 3 AUTH a; HELLO 3 AUTH a b
    HELLO 3 SETNAME a_b; AUTH x; AUTH default x; AUTH a b; AUTH a b c; RESET x; RESET; CLIENT GETNAME
    CONFIG; CONFIG NOPE; CONFIG GET; CONFIG GET nope; CONFIG GET repl-timeout; CONFIG GET REPL-TIMEOUT
    CONFIG GET repl-timeou?; CONFIG GET databases databases; CONFIG GET slave-read-only; CONFIG GET save
    CONFIG SET nope 1; CONFIG SET repl-timeout; CONFIG SET repl-timeout 5 x; CONFIG SET repl-timeout x
    CONFIG SET repl-timeout 0; CONFIG SET repl-timeout 5 repl-timeout 6; CONFIG SET databases 4
    CONFIG SET repl-timeout 7 repl-backlog-size x; CONFIG GET repl-timeout; CONFIG SET repl-backlog-size 2mb
    CONFIG GET repl-backlog-size; CONFIG SET replica-serve-stale-data x; CONFIG SET proto-max-bulk-len 2m
    CONFIG GET proto-max-bulk-len; CONFIG SET client-output-buffer-limit x; CONFIG SET client-output-buffer-limit x_1_1_1
    CONFIG SET client-output-buffer-limit normal_x_1_1; CONFIG SET client-output-buffer-limit normal_0_0_0_replica_1mb_2kb_3
    CONFIG GET client-output-buffer-limit; CONFIG REWRITE; CONFIG RESETSTAT; CONFIG RESETSTAT x
    COMMAND NOPE; COMMAND INFO nope; COMMAND DOCS nope; COMMAND COUNT x; COMMAND LIST x; COMMAND LIST FILTERBY x y
    COMMAND LIST FILTERBY PATTERN getdel; COMMAND LIST FILTERBY ACLCAT nope; COMMAND LIST FILTERBY MODULE x
    COMMAND GETKEYS nope x; COMMAND GETKEYS PING x; COMMAND GETKEYS GET; COMMAND GETKEYS GET a b
    COMMAND GETKEYS MSET a 1 b 2; COMMAND GETKEYS LCS a b LEN; COMMAND GETKEYSANDFLAGS RENAME a b
    COMMAND GETKEYSANDFLAGS GETEX a; COMMAND GETKEYSANDFLAGS MSETNX a b; COMMAND GETKEYSANDFLAGS MOVE a 1
    COMMAND GETKEYSANDFLAGS SET a get; COMMAND GETKEYSANDFLAGS SET a b NX GET; COMMAND GETKEYSANDFLAGS SET a b IFEQ c
    COMMAND GETKEYSANDFLAGS BITFIELD set GET u8 0; COMMAND GETKEYSANDFLAGS BITFIELD a GET u8 0 INCRBY u8 0 1
    COMMAND GETKEYSANDFLAGS DELEX a; COMMAND GETKEYSANDFLAGS DELEX a IFEQ b; COMMAND GETKEYS SPUBLISH a b
    COMMAND GETKEYSANDFLAGS MIGRATE h 1 a 0 1; COMMAND GETKEYSANDFLAGS MIGRATE h 1  0 1 KEYS a b
    COMMAND GETKEYS EVAL x 2147483647 a; COMMAND GETKEYS EVAL x 1 a b; COMMAND GETKEYS ZUNIONSTORE a 3 b c
    WAIT 0 0; WAIT -1 0; WAIT x 0; WAIT 0 x; WAIT 0 -1; WAIT 1 1; WAIT 0 9223372036854775807; WAIT 0
    REPLICAOF NO ONE; REPLICAOF 127.0.0.1 x; REPLICAOF 127.0.0.1 65536; REPLICAOF 127.0.0.1 -1; ROLE x; TIME x
    CLUSTER INFO; CLUSTER SLOTS; CLUSTER; READONLY; READWRITE;  ASKING
    SHUTDOWN x; SHUTDOWN SAVE NOSAVE; SHUTDOWN ABORT; SHUTDOWN ABORT NOW; INFO nope; INFO cluster; client|id; QUIT x
";

#[test]
fn connection_and_server_commands_answer_as_in_redis() {
    let (redis, server) = (Server::redis_8(), Server::start_with(2, "--save="));
    let (mut theirs, mut ours) = (redis.client(), server.client());
    let mut differences = String::new();
    for line in SCRIPT.split([';', '\n']).map(str::trim).filter(|line| !line.is_empty()) {
        let request = Request(line.split(' ').map(|word| word.replace('_', " ").into()).collect());
        let (theirs, ours) = (theirs.call(request.clone()), ours.call(request));
        if theirs != ours {
            differences += &format!("{line}\n  Redis:   {theirs}\n  Quorate: {ours}\n");
        }
    }
    assert!(differences.is_empty(), "\n{differences}");
}

#[test]
fn every_command_of_either_peer_is_there_or_refused_by_name() {
    let server = Server::start(1);
    let mut client = server.client();
    let is_left_out =
        |name: &str| ["cluster|", "module|", "script|debug"].iter().any(|start| name.starts_with(start));
    for peer in Server::peers("").skip(1) {
        for name in peer.client().call("COMMAND LIST").items().iter().map(Reply::to_string) {
            if !is_left_out(&name) && client.call(["COMMAND", "INFO", &name]).to_string() == "[(nil)]" {
                let refusal = client.call(name.replace('|', " ")).to_string();
                assert!(refusal.contains("(Quorate does not have"), "{name}: {refusal}");
            }
        }
    }
}
