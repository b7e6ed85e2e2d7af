//! `rename-command`.

use crate::config_file::Site;
use crate::support::server::peer_program;
use crate::support::*;

const RENAMES: &str = "rename-command FLUSHALL \"\"\nrename-command config Cfg-1\nrename-command set put\n\
    rename-command get set\nrename-command keys a\nrename-command a b\nrename-command debug \"\"\n\
    rename-command blpop await\nrename-command flushdb wipe\nrename-command del drop\n";

fn redis(site: &Site) -> Server {
    Server::peer(|| {
        let mut command = peer_program("QUORATE_VALKEY_DIR", "valkey", "valkey-server");
        command.arg(site.path("main.conf")).args(["--repl-diskless-sync-delay", "0"]);
        command
    })
}

#[test]
fn renamed_and_disabled_commands_behave_as_in_valkey() {
    let site = Site::new(&format!("{RENAMES}user ann on nopass ~* +set +keys +acl -flushall"));
    let servers = [redis(&site), site.start("--port 0 --shards 3")];
    let mut clients = servers.each_ref().map(Server::client);
    let script = "FLUSHALL x; CONFIG GET timeout; CFG-1 GET timeout; cfg-1 nope; cfg-1; PUT k 1; PUT k 2; SET k; SET k; GET k
        put k; SET k 3; KEYS *; a *; B *; RPUSH l 1; AWAIT l 0; COMMAND GETKEYS put k 1; COMMAND GETKEYS get k
        COMMAND INFO flushall config get; COMMAND LIST FILTERBY PATTERN flush*; COMMAND LIST FILTERBY PATTERN wipe
        MULTI; PUT k 4; SET k; EXEC; MULTI; PUT k 5; FLUSHALL x; EXEC; SET k
        EVAL return^redis.call('put','k',6) 0; EVAL return^redis.call('set','k') 0; EVAL return^{pcall(redis.call,'get','k')^or^7} 0
        EVAL return^redis.pcall('flushall').err~=nil 0; DBSIZE; ACL SETUSER bob +put; ACL SETUSER bob +flushall +config|get
        ACL DRYRUN ann put k 1; ACL DRYRUN ann set k; ACL DRYRUN ann flushall; AUTH ann x; PUT k 7; SET k; B k";
    for line in script.split([';', '\n']).map(str::trim) {
        let request = Request(line.split(' ').map(|word| word.replace('^', " ").into()).collect());
        let [theirs, ours] = clients.each_mut().map(|client| client.call(request.clone()));
        assert_eq!(ours, theirs, "{line}");
    }
    let mut c = servers[1].client();
    c.send("AWAIT l 0");
    servers[1].await_info("blocked_clients", "1");
    servers[1].check("RPUSH l 2", "1");
    c.expect("[l, 2]");
    for request in ["COMMAND", "COMMAND DOCS", "COMMAND LIST", "ACL CAT dangerous"] {
        let shown = c.call(request).to_string().to_lowercase();
        assert!(
            !shown.contains("cfg-1") && !shown.contains("flushall") && shown.contains("config|set"),
            "{request}"
        );
    }
}

#[test]
fn a_rewrite_keeps_the_lines_even_if_one_is_wrong() {
    let site = Site::new(&format!("port 0\nshards 1\n{RENAMES}"));
    let server = site.start("--rename-command lolwut x");
    let site = site.with("main.conf", &format!("port 0\nshards 1\n{RENAMES}rename-command nothing x\n"));
    let before = site.read("main.conf");
    server.check("cfg-1 REWRITE", "OK");
    assert_eq!(site.read("main.conf"), before);
}

#[test]
fn a_bad_rename_stops_the_start_and_shows_no_new_name() {
    for (lines, expected) in [
        ("\nrename-command nothing sesame", "No such command"),
        ("\nrename-command config|get sesame", "No such command"),
        ("rename-command keys \"\"\nrename-command keys sesame", "No such command"),
        ("rename-command keys sesame\nrename-command get SESAME", "Target command name already exists"),
        ("\nrename-command keys get", "Target command name already exists"),
        ("\nrename-command keys", "give a command and its new name"),
    ] {
        let refusal = Site::new(lines).refusal().to_lowercase();
        let expected = format!("main.conf:2: rename-command: {expected}").to_lowercase();
        assert!(refusal.contains(&expected) && !refusal.contains("sesame"), "{refusal}");
    }
}

/// Writes that reach a replica under a new name, and under an old one that the primary chose.
fn write_and_compare(primary: &Server, replica: &Server) {
    replica.follow(primary.port);
    replica.await_info("master_link_status", "up");
    let mut c = primary.client();
    c.pipeline([
        "PUT old 1",
        "WIPE",
        "PUT a 1",
        "PUT b 2",
        "DROP b",
        "MULTI",
        "PUT c 3",
        "INCR c",
        "EXEC",
        "PUT end 1",
    ]);
    replica.client().check_eventually("SET end", "1");
    replica.check("MGET old a b c", "[(nil), 1, (nil), 4]");
}

#[test]
fn a_primary_of_valkey_may_send_either_name() {
    let site = Site::new(&RENAMES.replace("get set", "get read"));
    let (primary, replica) = (redis(&site), site.start("--port 0 --shards 2"));
    replica.follow(primary.port);
    replica.await_info("master_link_status", "up");
    let mut c = primary.client();
    c.pipeline([
        "PUT old 1",
        "WIPE",
        "PUT a 1",
        "PUT b 2",
        "DROP b",
        "PUT c 3",
        "GETDEL c",
        "INCRBYFLOAT end 1.5",
    ]);
    replica.client().check_eventually("READ end", "1.5");
    replica.check("MGET old a b c", "[(nil), 1, (nil), (nil)]");
    replica.client().check_prefix("DEL a", "-ERR unknown command");
}

#[test]
fn a_replica_of_valkey_is_sent_the_new_names() {
    let site = Site::new(RENAMES);
    write_and_compare(&site.start("--port 0 --shards 2"), &redis(&site));
}

#[test]
fn our_own_replicas_depend_on_no_name() {
    let site = Site::new(&format!("{RENAMES}rename-command psync \"\"\nrename-command replconf \"\""));
    write_and_compare(&site.start("--port 0 --shards 2"), &site.start("--port 0 --shards 1"));
}

#[test]
fn without_sync_and_psync_no_server_can_copy_the_data() {
    let server = Site::new("rename-command sync \"\"\nrename-command psync secret").start("--port 0");
    server.client().check_prefix("REPLSYNC", "-ERR unknown command");
}
