//! Passwords, users and their rules.

use std::fs;

use crate::config_file::Site;
use crate::support::*;

const NO_AUTH: &str = "-NOAUTH Authentication required.";
const NO_KEY: &str = "-NOPERM No permissions to access a key";
const WRONG_PASSWORD: &str = "-WRONGPASS invalid username-password pair or user is disabled.";

/// A new connection of a user that is made with these rules.
fn user(server: &Server, name: &str, rules: &str) -> Client {
    server.check(&format!("ACL SETUSER {name} on >sesame {rules}"), "OK");
    let mut client = server.client();
    client.check(format!("AUTH {name} sesame"), "OK");
    client
}

/// Runs each command on both servers. `;` or a line break ends one, `^` is a space within a word, and one
/// that starts with `2` goes to a second connection.
#[track_caller]
fn compare_with_redis(script: &str) {
    let servers = [Server::redis(), Server::start(3)];
    let mut clients = servers.each_ref().map(|server| [server.client(), server.client()]);
    let mut differences = String::new();
    for line in script.split([';', '\n']).map(str::trim).filter(|line| !line.is_empty()) {
        let (which, words) = line.strip_prefix("2 ").map_or((0, line), |words| (1, words));
        let request = Request(words.split(' ').map(|word| word.replace('^', " ").into()).collect());
        let [theirs, ours] = clients.each_mut().map(|pair| match pair[which].call(request.clone()) {
            // Up to the entry's age.
            Reply::Array(entries) if words.starts_with("ACL LOG") => {
                Reply::Array(entries.iter().map(|entry| Reply::Array(entry.items()[..10].into())).collect())
            }
            reply => reply,
        });
        if theirs != ours {
            differences += &format!("{line}\n  Redis:   {theirs}\n  Quorate: {ours}\n");
        }
    }
    assert!(differences.is_empty(), "\n{differences}");
}

#[test]
fn rules_are_read_and_described_as_in_redis() {
    compare_with_redis(
        "ACL WHOAMI; ACL LIST; ACL GETUSER default; ACL GETUSER nobody; ACL SETUSER a; ACL GETUSER a; ACL USERS
        ACL SETUSER a on >x >y >x <y ~k* %R~r* %W~w* %RW~b* %R~w* &c* &c* +@string -SET +config|GET; ACL LIST
        ACL SETUSER a (~s* +get) (%R~t &u +@hash -hdel) (^+ping^); ACL GETUSER a; ACL LIST
        ACL SETUSER a clearselectors +set -config +select|0 +select|1 -@string +@string; ACL GETUSER a
        ACL SETUSER a allkeys allchannels allcommands -client +client|id skip-sanitize-payload; ACL LIST
        ACL SETUSER a ~more; ACL SETUSER a &more; ACL SETUSER a nopass resetkeys nocommands off; ACL LIST
        ACL SETUSER a +psync +replconf +failover +cluster|slots +debug|sleep -save +module|list; ACL LIST
        ACL SETUSER a on +nope; ACL SETUSER a +@nope; ACL SETUSER a -select|0; ACL SETUSER a +config|nope
        ACL SETUSER a +config|get|x; ACL SETUSER a +get|; ACL SETUSER a %X~k; ACL SETUSER a %~k; ACL SETUSER a ~a^b
        ACL SETUSER a (+get; ACL SETUSER a (on); ACL SETUSER a ((+get)); ACL SETUSER a^b; ACL LIST
        ACL SETUSER a reset; ACL LIST; CONFIG SET acl-pubsub-default allchannels; ACL SETUSER b (+get); ACL LIST
        CONFIG SET acl-pubsub-default x; ACL DELUSER a default; ACL DELUSER a b b c; ACL USERS; ACL CAT; ACL CAT x
        ACL cat a b; ACL GENPASS 0; ACL GENPASS 4097; ACL GENPASS x; ACL LOAD; ACL SAVE; ACL LOG x; ACL NOPE
        ACL DRYRUN nobody GET k; ACL DRYRUN default NOPE; ACL DRYRUN default GET; CLIENT KILL USER nobody",
    );
}

#[test]
fn rules_are_enforced_as_in_redis() {
    compare_with_redis(
        "ACL SETUSER u on >p +@all -flushall -config +config|get -select +select|1 ~k* %R~r* %W~w* &c* (+get ~g*)
        2 AUTH u x; 2 AUTH u p; 2 ACL WHOAMI; 2 SET k 1; 2 SET x 1; 2 GET r; 2 SET r 1; 2 SET w 1; 2 GET w
        2 SET w 1 GET; 2 STRLEN w; 2 GET g; 2 MGET g k; 2 MSET k 1 r 2; 2 GET k; 2 COPY r w2; 2 RENAME r w; 2 DEL w
        2 BITFIELD r GET u8 0; 2 BITFIELD r GET u8 0 SET u8 0 1; 2 BITFIELD w SET u8 0 1; 2 FLUSHALL; 2 SELECT 0
        2 CONFIG GET port0; 2 CONFIG RESETSTAT; 2 WATCH x; 2 XREAD STREAMS r x 0 0; 2 BLPOP k9 r 0; 2 OBJECT ENCODING x
        2 ZUNIONSTORE w3 2 r x; 2 ZUNIONSTORE r 1 k9; 2 GEORADIUS r 0 0 1 m STORE x; 2 PFCOUNT w; 2 LMPOP 1 r LEFT
        2 PUBLISH c 1; 2 PUBLISH d 1; 2 SPUBLISH d 1; 2 SUBSCRIBE c d; 2 PSUBSCRIBE c?; 2 SSUBSCRIBE d; 2 PUBSUB NUMSUB d
        ACL LOG 100; ACL LOG RESET; 2 RPUSH kl 2 1; 2 SORT kl; 2 SORT kl STORE x; 2 SORT kl BY nosort
        2 MULTI; 2 SET x 1; 2 SET k 2; 2 EXEC; 2 MULTI; 2 INCR k; 2 INCR k2; 2 PUBLISH c 1; 2 ECHO e
        ACL SETUSER u resetkeys ~k2 resetchannels -echo; 2 EXEC; ACL LOG 100; ACL LOG RESET
        2 EVAL return^1 1 x; 2 EVAL return^redis.pcall('get','x') 0; 2 EVAL return^redis.pcall('flushall') 0
        2 EVAL return^redis.pcall('publish','d',1) 0; 2 EVAL return^redis.call('get','k2') 0; ACL LOG 100
        2 EVAL return^{redis.acl_check_cmd('get','k2'),redis.acl_check_cmd('get','x')^or^0} 0
        2 SORT k2 BY x*; 2 SORT k2 GET x*; ACL SETUSER u (+sort %R~*); 2 SORT none BY x* GET y*; 2 SORT_RO k2 GET x*
        ACL DRYRUN u GET k2; ACL DRYRUN u GET x; ACL DRYRUN u FLUSHALL; ACL DRYRUN u PUBLISH d 1; ACL DRYRUN u MSET k2 1 y 2
        ACL DRYRUN u MIGRATE h 1 x 0 0; ACL DRYRUN u CONFIG SET a b
        2 MULTI; ACL SETUSER u -exec; 2 EXEC; 2 SELECT 1; ACL SETUSER u off -@all; 2 PING; 2 AUTH u p; 2 RESET; 2 ACL WHOAMI",
    );
}

#[test]
fn requirepass_works_as_in_redis() {
    compare_with_redis(
        "2 PING; CONFIG SET requirepass p; CONFIG GET requirepass; ACL LIST; 2 PING; 2 RESET; 2 PING; 2 NOPE x; 2 GET; 2 MULTI
        2 HELLO 3; 2 HELLO 3 AUTH default x; 2 HELLO 2 SETNAME a; 2 AUTH x; 2 AUTH default x; 2 AUTH p; 2 PING; 2 AUTH x
        2 PING; 2 RESET; 2 GET k; ACL SETUSER default nopass; 2 GET k; 2 AUTH p; ACL SETUSER default off; 2 GET k
        2 AUTH default p; ACL LOG; CONFIG SET acllog-max-len 1; 2 AUTH other p; ACL LOG",
    );
}

#[test]
fn a_rule_can_name_every_command_of_redis_and_ours() {
    let server = Server::start(1);
    let mut client = server.client();
    for other in Server::peers("").chain([Server::start(1)]) {
        let [commands, categories] = ["COMMAND LIST", "ACL CAT"].map(|request| other.client().call(request));
        let categories = categories.items().iter().map(|name| format!("@{name}"));
        let names = commands.items().iter().map(Reply::to_string).chain(categories);
        for name in names.filter(|name| !name.starts_with("replsync")) {
            let reply = client.call(format!("ACL SETUSER a +{name} -{name}")).to_string();
            assert_eq!(reply, "OK", "{name} is missing from src/access/catalog.rs");
        }
    }
}

#[test]
fn a_rule_for_what_we_lack_is_kept_and_grants_nothing() {
    let server = Server::start(1);
    let rules = "+@json +@array +json.get -ft.search +hexpire +commandlog|get +module|load";
    let mut ann = user(&server, "ann", &format!("~* {rules}"));
    assert!(server.client().call("ACL LIST").items()[0].to_string().ends_with(&format!("-@all {rules}")));
    ["GET k", "HGET k f", "SLOWLOG GET", "MODULE LIST"]
        .into_iter()
        .for_each(|request| ann.check_prefix(request, "-NOPERM"));
    user(&server, "bob", "+@all -module|list").check_prefix("MODULE LIST", "-NOPERM");
}

#[test]
fn rules_for_databases_are_enforced_as_in_valkey() {
    let servers = [Server::valkey(), Server::start(3)];
    let script = "GET k; PING; DBSIZE; KEYS *; WATCH k; FLUSHDB; PUBLISH c 1; MULTI; SET k 0; EXEC; SELECT 3; SELECT x
        MULTI; SELECT 1; SET k 1; EXEC; GET k; MOVE k 3; COPY k c DB 3; COPY k 3; COPY k c DB 2; MOVE k 2; SWAPDB 1 3; SWAPDB 1 2
        FLUSHALL; FLUSHDB; MULTI; SELECT 0; EXEC; SELECT 4; GET k; SET k 1; SELECT 2
        EVAL return^{pcall(redis.call,'select',3)^or^7} 0; EVAL redis.call('select',4)return^{pcall(redis.call,'set','k',1)^or^7} 0";
    let mut clients =
        servers.each_ref().map(|server| user(server, "ann", "~* &* +@all db=2,1 (db=4 +select +get ~*)"));
    for line in script.split([';', '\n']).map(str::trim) {
        let request = Request(line.split(' ').map(|word| word.replace('^', " ").into()).collect());
        // Of two selectors that refuse, they may name different ones.
        let [theirs, ours] = clients.each_mut().map(|client| match client.call(request.clone()) {
            Reply::Error(error) => Reply::Error(error.split(' ').next().unwrap().into()),
            reply => reply,
        });
        assert_eq!(ours, theirs, "{line}");
    }
    for rules in ["db=1 db=7,2", "resetdbs", "db=", "db=1,", "db=-1", "db=1 (resetdbs)", "db=1 alldbs"] {
        let [theirs, ours] = servers.each_ref().map(|server| {
            let replies =
                server.client().pipeline([&format!("ACL SETUSER bob reset {rules}")[..], "ACL LIST"]);
            Reply::Array(replies).to_string().replace(" alldbs", "")
        });
        assert_eq!(ours, theirs);
    }
    clients[1].send("BLPOP list 0");
    servers[1].await_info("blocked_clients", "1");
    servers[1].client().pipeline(["ACL SETUSER ann db=1 clearselectors", "SELECT 2", "RPUSH list 1"]);
    clients[1].expect("-NOPERM No permissions to access database");
}

#[test]
fn a_stranger_may_send_only_small_requests() {
    let server = Server::start_with(2, "--requirepass sesame");
    for (request, what) in [("*11\r\n", "multibulk"), ("*2\r\n$4\r\nAUTH\r\n$16385\r\n", "bulk")] {
        let mut client = server.client();
        client.send_bytes(request);
        client.expect(&format!("-ERR Protocol error: unauthenticated {what} length"));
        client.expect_closed();
    }
    let (mut client, value) = (server.client(), "v".repeat(4 << 20));
    let replies = client.pipeline(["AUTH sesame".into(), format!("SET k {value}"), "STRLEN k".into()]);
    assert_eq!(replies[2].integer(), 4 << 20);

    // One that reads no replies is dropped, where a known client's input would be buffered.
    let stranger = server.client();
    let flood = "GET k\r\n".repeat(10_000);
    let is_cut =
        (0..3000).any(|_| std::io::Write::write_all(&mut stranger.socket(), flood.as_bytes()).is_err());
    assert!(is_cut);
    client.check("PING", "PONG");
}

#[test]
fn a_change_reaches_connections_on_every_shard_at_once() {
    let server = Server::start(4);
    let mut clients: Vec<_> = (0..4).map(|_| user(&server, "ann", "+@all allkeys")).collect();
    clients.extend([0; 3].map(|_| server.client()));
    clients.iter_mut().for_each(|client| client.check("AUTH ann sesame", "OK"));
    let mut admin = server.client();
    for round in 0..20 {
        let (rule, expected) = if round % 2 == 0 { ("resetkeys", NO_KEY) } else { ("allkeys", "(nil)") };
        admin.check(format!("ACL SETUSER ann {rule}"), "OK");
        clients.iter_mut().for_each(|client| client.check("GET k", expected));
    }
    assert_eq!(admin.call("CLIENT LIST").to_string().matches(" user=ann ").count(), 7);
    admin.check("CLIENT KILL USER ann", "7");
    clients.iter_mut().for_each(Client::expect_closed);
}

#[test]
fn a_listener_that_loses_its_right_is_disconnected_and_hears_no_more() {
    for shards in SHARD_COUNTS {
        let server = Server::start(shards);
        let [mut kept, mut cut, mut monitor] = [0; 3].map(|_| user(&server, "ann", "+@all &a &b*"));
        kept.check("SUBSCRIBE a", "[subscribe, a, 1]");
        cut.check("PSUBSCRIBE b*", "[psubscribe, b*, 1]");
        let mut admin = server.client();
        monitor.check("MONITOR", "OK");
        let change = "ACL SETUSER ann resetchannels &a -monitor";
        admin.pipeline(["MULTI", change, "PUBLISH b secret", "PUBLISH a news", "EXEC"]);
        kept.expect("[message, a, news]");
        cut.expect_closed();
        let mut heard = String::new();
        std::io::Read::read_to_string(&mut monitor.socket(), &mut heard).unwrap();
        assert!(!heard.contains("secret"), "{heard}");
    }
}

#[test]
fn a_blocked_connection_gets_nothing_that_it_may_no_longer_take() {
    for shards in SHARD_COUNTS {
        let server = Server::start(shards);
        let [mut ann, mut bob, mut waiter] =
            ["ann", "bob", "bob"].map(|name| user(&server, name, "+@all ~q"));
        ann.send("BLPOP q 0");
        bob.send("BLPOP q 0");
        waiter.send("WAIT 1 0");
        server.await_info("blocked_clients", "3");
        let changes = ["ACL SETUSER ann resetkeys", "ACL DELUSER bob", "ACL SETUSER bob on +@all ~q"];
        server.client().pipeline([&["MULTI"], &changes[..], &["RPUSH q job", "EXEC"]].concat());
        ann.expect(NO_KEY);
        bob.expect_closed();
        waiter.expect_closed();
        server.check("LRANGE q 0 -1", "[job]");
    }
}

#[test]
fn a_user_that_deletes_itself_gets_the_reply_and_runs_nothing_more() {
    let server = Server::start(2);
    let mut ann = user(&server, "ann", "+@all allkeys");
    let replies = ann.pipeline(["MULTI", "ACL DELUSER ann", "SET a 1", "EXEC"]);
    assert_eq!(replies[3].to_string(), format!("[1, {NO_AUTH}]"));
    ann.expect_closed();
    server.check("EXISTS a", "0");
}

#[test]
fn a_function_runs_with_its_callers_rights() {
    let server = Server::start(2);
    let code = "#!lua name=l\nredis.register_function('f', function() return redis.pcall('get', 'k') end)";
    server.client().check(["FUNCTION", "LOAD", code], "l");
    let refusal = "-ERR ACL failure in script: No permissions to access a key";
    user(&server, "ann", "+@all").check("FCALL f 0", refusal);
    server.check("FCALL f 0", "(nil)");
}

#[test]
fn migrate_needs_the_keys_that_it_lists_and_not_the_empty_one() {
    let server = Server::start(1);
    let mut ann = user(&server, "ann", "+@all ~a");
    ann.check(["MIGRATE", "127.0.0.1", "1", "", "0", "1", "KEYS", "a"], "NOKEY");
    ann.check(["MIGRATE", "127.0.0.1", "1", "", "0", "1", "KEYS", "a", "b"], NO_KEY);
    ann.check(["MIGRATE", "127.0.0.1", "1", "", "0", "1"], NO_KEY);
}

#[test]
fn syncing_takes_the_right_to_psync() {
    let server = Server::start(2);
    let mut replica = user(&server, "replica", "+psync +replconf +ping");
    let mut app = user(&server, "app", "+@all -@dangerous allkeys");
    server.check("CONFIG SET requirepass sesame", "OK");
    for request in ["REPLSYNC OPEN 0", "REPLSYNC JOIN x x"] {
        server.check(request, NO_AUTH);
        app.check(request, "-NOPERM User app has no permissions to run the 'psync' command");
        assert!(replica.call(request).to_string().starts_with("-ERR"));
    }
}

#[test]
fn deleting_a_user_ends_its_syncs() {
    let server = Server::start(2);
    let mut link = user(&server, "replica", "+psync");
    let id = "1".repeat(40);
    assert!(
        link.call(["REPLSYNC", "OPEN", "2", &id, "", "7000", &format!("0 {id}"), "unguarded"])
            .to_string()
            .contains("full")
    );
    server.await_info("connected_slaves", "1");
    server.check("ACL DELUSER replica", "1");
    assert_eq!(server.info("connected_slaves"), "0");
}

#[test]
fn a_password_shows_up_nowhere() {
    let server = Server::start_with(2, "--slowlog-log-slower-than 0");
    let (mut monitor, mut client) = (server.client(), server.client());
    monitor.check("MONITOR", "OK");
    let mut seen = String::new();
    for request in [
        "AUTH sesame",
        "AUTH ann sesame",
        "HELLO 2 AUTH ann sesame SETNAME me",
        "HELLO 2 AUTH ann",
        "ACL SETUSER ann on >sesame",
        "ACL SETUSER ann <sesame2",
        "ACL SETUSER ann #sesame",
        "ACL SETUSER ann sesame",
        "ACL SETUSER ann (+get >sesame)",
        "ACL SETUSER ann (>sesame",
        "ACL DRYRUN ann AUTH sesame",
        "MIGRATE 127.0.0.1 1 missing 0 1 AUTH sesame",
        "MIGRATE 127.0.0.1 1 missing 0 1 COPY AUTH2 ann sesame",
        "CONFIG SET requirepas sesame",
        "CONFIG SET maxmemory 0 requirepass sesame",
        "ACL LIST",
        "ACL LOG",
        "SLOWLOG GET -1",
        "ECHO end",
    ] {
        seen += &client.call(request).to_string();
    }
    while !seen.ends_with("\"end\"") {
        seen += &monitor.read().to_string();
    }
    seen += &server.process.output();
    assert!(!seen.contains("sesame"), "{seen}");
    assert!(seen.contains(r#""hello" "2" "AUTH" "(redacted)" "(redacted)" "SETNAME" "me""#), "{seen}");
    assert!(seen.contains("[config, set, maxmemory, 0, requirepass, (redacted)]"), "{seen}");
}

#[test]
fn generated_passwords_have_the_length_asked_for_and_differ() {
    let server = Server::start(1);
    let [one, other, short] = ["", "", "5"].map(|bits| server.client().call(format!("ACL GENPASS {bits}")));
    assert_eq!([one.bytes().len(), short.bytes().len()], [64, 2]);
    assert_ne!(one, other);
}

#[test]
fn users_in_the_config_file_survive_a_rewrite() {
    let site = Site::new(
        "port 0\nshards 1\nuser default on nopass sanitize-payload ~* &* +@all\n\
         user ann on \">open sesame\" ~a:* +get (~b:* +set)\nacl-pubsub-default allchannels\n",
    );
    let server = site.start("--port 0");
    let mut admin = server.client();
    admin.check("ACL DRYRUN ann SET b:1 1", "OK");
    assert!(admin.call("ACL GETUSER ann").to_string().contains("channels, &*"));
    admin.check(r#"ACL SETUSER bob on >x %R~* %W~* ~"it's\ (+get %R~é resetchannels &c) +@hash"#, "OK");
    admin.check("CONFIG SET requirepass sesame acl-pubsub-default resetchannels", "OK");
    admin.check("CONFIG REWRITE", "OK");

    let restarted = site.start("--port 0");
    let mut client = restarted.client();
    client.check("PING", NO_AUTH);
    client.check("AUTH sesame", "OK");
    assert_eq!(client.call("ACL LIST"), admin.call("ACL LIST"));
    client.check(["AUTH", "ann", "open sesame"], "OK");

    admin.check("ACL SETUSER default nopass", "OK");
    admin.check("CONFIG REWRITE", "OK");
    site.start("--port 0").check("PING", "PONG");
    admin.check([&b"ACL"[..], b"SETUSER", b"bob", b"~\xff"], "OK");
    assert!(admin.call("CONFIG REWRITE").to_string().starts_with("-ERR"));
}

#[test]
fn requirepass_is_not_undone_by_a_default_user_without_a_password() {
    for lines in
        ["requirepass sesame\nuser default on nopass ~* +@all", "aclfile $DIR/users.acl\nrequirepass sesame"]
    {
        let site =
            Site::new(&format!("port 0\nshards 1\n{lines}\n")).with("users.acl", "user ann on nopass\n");
        let server = site.start("");
        server.check("PING", NO_AUTH);
        server.check("AUTH sesame", "OK");
    }
}

#[test]
fn a_bad_user_stops_the_start_with_its_line() {
    for (config, file, expected) in [
        ("user ann on +nope", "", "main.conf:1: user: Error in ACL SETUSER modifier '+nope'"),
        ("user ann on nopass ~* everything", "", "modifier 'everything': Syntax error"),
        ("user ann on >sesame allkey", "", "modifier 'allkey': Syntax error"),
        ("user ann on >sesame ~* @read", "", "modifier '@read': Syntax error"),
        ("user ann on db=one", "", "modifier 'db=one': Syntax error"),
        ("user ann on sesame ~* +@all", "", "modifier '(rule 2)': Syntax error"),
        ("user ann on\nuser ann off", "", "main.conf:2: user: Duplicate user 'ann' found"),
        ("user ann on\naclfile $DIR/users.acl", "", "both aclfile and user lines"),
        ("aclfile $DIR/missing.acl", "", "cannot read the ACL file $DIR/missing.acl"),
        (
            "aclfile $DIR/users.acl",
            "\nuser ann on >open sesame",
            "users.acl:2: Error in ACL SETUSER modifier '(rule 3)'",
        ),
        ("aclfile $DIR/users.acl", "sesame", "users.acl:1: the line should start with the keyword user"),
        ("aclfile $DIR/users.acl", "user", "users.acl:1: the user has no name"),
    ] {
        let refusal = Site::new(config).with("users.acl", file).refusal();
        assert!(refusal.contains(expected) && !refusal.contains("sesame"), "{refusal}");
    }
}

#[test]
fn the_acl_file_is_loaded_whole_or_not_at_all_and_saved_for_redis_too() {
    let text = "\u{feff}# Staff\r\nuser ann on >a\"b +@all ~*\r\n\r\n  user\tbob on >b (+ping) ";
    let site = Site::new("port 0\nshards 2\naclfile $DIR/users.acl\n").with("users.acl", text);
    let server = site.start("");
    let [mut admin, mut ann, mut bob] = [0; 3].map(|_| server.client());
    ann.check("AUTH ann a\"b", "OK");
    bob.check("AUTH bob b", "OK");

    fs::write(site.path("users.acl"), "user ann off\nuser bob +nope\n").unwrap();
    assert!(admin.call("ACL LOAD").to_string().contains("users.acl:2: "));
    ann.check("GET k", "(nil)");
    bob.check("PING", "PONG");

    fs::write(site.path("users.acl"), "user ann on >new +get ~a* (+set %W~b &c)\n").unwrap();
    admin.check("ACL LOAD", "OK");
    ann.check("GET k", NO_KEY);
    ann.check("AUTH ann a\"b", WRONG_PASSWORD);
    bob.expect_closed();

    admin.check("ACL SETUSER cy on >c +@all -debug ~c", "OK");
    admin.check("ACL SAVE", "OK");
    let users = admin.call("ACL LIST");
    assert_eq!(site.start("").client().call("ACL LIST"), users);
    let redis = Server::peer(|| {
        redis_program("redis-server", &format!("--aclfile {}", site.path("users.acl").display()))
    });
    assert_eq!(redis.client().call("ACL LIST"), users);
}

#[test]
fn redis_cli_logs_in() {
    let server = Server::start_with(2, "--requirepass sesame --user ann on >open +get ~a");
    for (options, expected) in
        [("PING", "NOAUTH"), ("-a sesame PING", "PONG"), ("-3 --user ann --pass open GET b", "NOPERM")]
    {
        let options = format!("-p {} --no-auth-warning {options}", server.port);
        let output = redis_program("redis-cli", &options).output().unwrap();
        assert!(output.stdout.starts_with(expected.as_bytes()), "{output:?}");
    }
}

#[test]
fn setting_requirepass_to_what_it_is_keeps_the_passwords_of_the_acl() {
    for server in [Server::redis(), Server::start(1)] {
        let mut c = server.client();
        c.check("ACL SETUSER default >first", "OK");
        c.check(["CONFIG", "SET", "requirepass", ""], "OK");
        server.check("PING", "-NOAUTH Authentication required.");
        for request in ["CONFIG SET requirepass a", "ACL SETUSER default >b", "CONFIG SET requirepass a"] {
            c.check(request, "OK");
        }
        server.check("AUTH b", "OK");
    }
}

#[test]
fn a_connection_made_just_after_a_password_is_set_needs_it() {
    let server = Server::start_with(4, "--appendonly no");
    let mut admin = server.client();
    for _ in 0..1500 {
        admin.check("CONFIG SET requirepass sesame", "OK");
        Client::connect(server.port).check("GET k", NO_AUTH);
        admin.check(["CONFIG", "SET", "requirepass", ""], "OK");
        Client::connect(server.port).check("PING", "PONG");
    }
}
