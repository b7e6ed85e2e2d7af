//! Redis's own Sentinel watches and fails over our servers. `tests/faults` has the harder cases.

use std::process::Command;
use std::thread::scope;

use crate::applications::start_script;
use crate::failover::count_until_refused;
use crate::support::*;

fn server(lines: &str) -> Configured {
    Configured::start(|| quorate(""), &[], &format!("shards 2\n{lines}"))
}

fn replica_of(primary: &Server, lines: &str) -> Configured {
    let replica = server(&format!("replicaof 127.0.0.1 {}\n{lines}", primary.port));
    replica.await_info("master_link_status", "up");
    replica
}

fn redis() -> Command {
    redis_program("redis-server", "")
}

fn watch(primary_port: u16, replicas: usize, lines: &str) -> [Sentinel; 3] {
    let sentinels = Sentinel::trio(redis, primary_port, lines);
    sentinels.iter().for_each(Sentinel::hurry);
    await_primary(&sentinels, replicas, primary_port);
    sentinels
}

#[track_caller]
fn await_primary(sentinels: &[Sentinel], replicas: usize, port: u16) {
    await_agreement(sentinels, replicas, |named| named == port);
}

#[track_caller]
fn await_primary_in_file(server: &Configured, primary: Option<u16>) {
    let expected = primary.map(|port| format!("replicaof 127.0.0.1 {port}"));
    poll(|| {
        let file = server.config_file();
        let line = file.lines().find(|line| line.starts_with("replicaof"));
        if line == expected.as_deref() { Ok(()) } else { Err(file.clone()) }
    });
}

#[test]
fn it_finds_the_replicas_as_they_announce_themselves() {
    let primary = server("");
    let by_host = replica_of(&primary, "bind 127.0.0.1 127.0.0.2\nreplica-announce-ip 127.0.0.2");
    let _hidden = replica_of(&primary, "replica-announced no");
    let by_port = server("replica-priority 7");
    let proxy = Proxy::to(&by_port);
    by_port.check(&format!("CONFIG SET replica-announce-port {}", proxy.port), "OK");
    by_port.follow(primary.port);

    let mut expected = [
        [format!("127.0.0.1:{}", proxy.port), by_port.info("run_id"), "7".into()],
        [format!("127.0.0.2:{}", by_host.port), by_host.info("run_id"), "100".into()],
    ];
    expected.sort();
    for sentinel in watch(primary.port, 2, "") {
        assert_eq!(sentinel.primary()["runid"], primary.info("run_id"));
        poll(|| {
            let described = |view: View| ["name", "runid", "slave-priority"].map(|name| view[name].clone());
            let mut listed: Vec<_> = sentinel.replicas().into_iter().map(described).collect();
            listed.sort();
            if listed == expected && sentinel.primary()["num-slaves"] == "3" { Ok(()) } else { Err(listed) }
        });
    }
}

#[test]
fn after_a_kill_it_promotes_by_priority_and_the_roles_survive_restarts() {
    let mut old = server("");
    let mut barred = replica_of(&old, "replica-priority 0");
    let mut new = replica_of(&old, "replica-priority 200");
    // With its own periods, for once.
    let sentinels = Sentinel::trio(redis, old.port, "");
    await_primary(&sentinels, 2, old.port);
    assert_eq!(old.client().pipeline(["SET a 1", "WAIT 1 0"])[0].to_string(), "OK");
    old.kill();
    await_primary(&sentinels, 1, new.port);
    new.check("INCR a", "2");

    sentinels.iter().for_each(Sentinel::hurry);
    old.start_again();
    await_primary(&sentinels, 2, new.port);
    await_primary_in_file(&new, None);
    [&old, &barred].into_iter().for_each(|replica| await_primary_in_file(replica, Some(new.port)));

    drop(sentinels);
    [&mut old, &mut barred, &mut new].into_iter().for_each(Configured::kill);
    [&mut old, &mut barred, &mut new].into_iter().for_each(Configured::start_again);
    new.client().check_eventually("GET a", "2");
    [&old, &barred].into_iter().for_each(|replica| assert_same_data(&new, replica));
}

#[test]
fn a_failover_by_command_under_load_loses_no_answered_write() {
    let (old, keys) = (server(""), ["a", "b"]);
    let (new, other) = (replica_of(&old, "replica-priority 1"), replica_of(&old, ""));
    let sentinels = watch(old.port, 2, "");
    let told = scope(|scope| {
        let writers = keys.map(|key| (key, old.client()));
        let writers = writers.map(|(key, client)| scope.spawn(move || count_until_refused(client, key)));
        old.client().check_eventually("EXISTS a b", "2");
        sentinels[0].fail_over();
        writers.map(|writer| writer.join().unwrap().to_string())
    });
    await_primary(&sentinels, 2, new.port);
    new.check("MGET a b", &format!("[{}]", told.join(", ")));
    for replica in [&old, &other] {
        assert_same_data(&new, replica);
        await_primary_in_file(replica, Some(new.port));
    }
}

#[test]
fn a_primary_that_restarts_empty_is_replaced_and_gets_its_data_back() {
    let mut old = server("");
    let new = replica_of(&old, "");
    // So that it is the stand-down that they act on, and not the restart.
    let sentinels = watch(old.port, 1, "sentinel down-after-milliseconds main 3000");
    fill(&old, "key", 100, 10);
    old.await_replica(&new);
    old.kill_and_erase_data();
    old.start_again();
    await_primary(&sentinels, 1, new.port);
    assert!(old.process.output().contains("Standing down"));
    assert_same_data(&new, &old);
    old.check("DBSIZE", "100");
}

#[test]
fn a_replica_with_sync_replicas_is_promoted_and_serves_reads_before_it_has_a_replica() {
    let mut old = server("sync-replicas 1");
    let new = replica_of(&old, "sync-replicas 1");
    let sentinels = watch(old.port, 1, "");
    old.check("SET a 1", "OK");
    old.kill();
    await_primary(&sentinels, 0, new.port);
    await_primary_in_file(&new, None);
    new.check("GET a", "1");
    new.client().check_prefix("INCR a", "-NOREPLICAS");
    old.start_again();
    await_primary(&sentinels, 1, new.port);
    new.await_replica(&old);
    new.check("INCR a", "2");
    old.check("GET a", "2");
}

#[test]
fn it_fails_over_servers_that_need_a_password() {
    let least_for_sentinel = "&__sentinel__:hello +multi +exec +slaveof +ping +subscribe +publish +info +role \
                              +config|rewrite +client|setname +client|kill +script|kill";
    let users = format!(
        "masteruser copy\nmasterauth one\nuser copy on >one +psync +replconf +ping\nuser watcher on >two {least_for_sentinel}"
    );
    let logins = [
        ("masterauth secret", "sentinel auth-pass main secret"),
        (&users, "sentinel auth-user main watcher\nsentinel auth-pass main two"),
    ];
    for (lines, login) in logins {
        let lines = format!("requirepass secret\n{lines}");
        let first = server(&lines);
        let follower =
            |priority| format!("{lines}\nreplicaof 127.0.0.1 {}\nreplica-priority {priority}", first.port);
        let (second, third) = (server(&follower(1)), server(&follower(2)));
        let sentinels = watch(first.port, 2, login);
        let increment = |server: &Server| {
            Reply::Array(server.client().pipeline(["AUTH secret", "INCR a", "WAIT 2 0"])).to_string()
        };
        assert_eq!(increment(&first), "[OK, 1, 2]");
        sentinels[0].fail_over();
        await_primary(&sentinels, 2, second.port);
        assert_eq!(increment(&second), "[OK, 2, 2]");
        assert!(first.process.output().contains("Handed over"));
        await_primary_in_file(&second, None);
        await_primary_in_file(&third, Some(second.port));
    }
}

#[test]
fn bullmq_loses_no_accepted_job_when_the_primary_is_killed() {
    let lines = "sync-replicas 1\nuser copy on >secret +psync";
    let mut old = server(lines);
    let new = replica_of(&old, &format!("{lines}\nreplica-priority 1\nmasteruser copy\nmasterauth secret"));
    let _ahead = replica_of(&old, lines);
    // Sentinel passes over a replica whose link has been down for ten times as long.
    let sentinels = watch(old.port, 2, "sentinel down-after-milliseconds main 3000");
    // The replica that will be promoted misses every job, as it may no longer sync.
    old.check("ACL SETUSER copy -psync", "OK");
    new.check("CLIENT KILL TYPE master", "1");
    let ports = sentinels.each_ref().map(|sentinel| sentinel.0.port.to_string()).join(" ");
    let mut script = start_script("bullmq_sentinel.js", &[("SENTINELS", ports)]);
    script.await_output("under way").expect("it adds jobs");
    new.check("DBSIZE", "0");
    old.kill();
    await_primary(&sentinels, 1, new.port);
    assert!(script.await_exit().success() && script.output().ends_with("done\n"));
}

#[test]
fn it_is_known_by_its_hellos_and_can_name_itself_beside_a_busy_script() {
    // Its user may not name the connection, and gets no second try.
    let nameless = "user default on nopass ~* &* +@all -client|setname";
    let old = server(nameless);
    let new = replica_of(&old, nameless);
    let sentinels = watch(old.port, 1, "");
    let told = scope(|scope| {
        let writer = old.client();
        let writer = scope.spawn(move || count_until_refused(writer, "a"));
        old.client().check_eventually("EXISTS a", "1");
        sentinels[0].fail_over();
        writer.join().unwrap()
    });
    await_primary(&sentinels, 1, new.port);
    new.check("GET a", &told.to_string());
    assert!(new.process.output().contains("as asked by Sentinel"));

    let busy = server("busy-reply-threshold 10");
    let (mut script, mut sentinel) = (busy.client(), busy.client());
    script.send(["EVAL", "while true do end", "0"]);
    eventually("it is busy", || sentinel.call("PING").to_string().starts_with("-BUSY"));
    sentinel.check("CLIENT SETNAME sentinel-1234abcd-cmd", "OK");
}

/// The steps of docs/failover.md.
#[test]
fn a_group_can_be_restored_from_a_backup() {
    let mut first = server("sync-replicas 1");
    let [mut primary, mut third] = ["replica-priority 1", ""].map(|lines| replica_of(&first, lines));
    let mut sentinels = watch(first.port, 2, "");
    first.client().pipeline(["SET a 1", "SAVE"]);
    let backup = std::fs::read(first.data_file("dump.rdb")).unwrap();
    sentinels[0].fail_over();
    await_primary(&sentinels, 2, primary.port);
    [&first, &third].into_iter().for_each(|replica| await_primary_in_file(replica, Some(primary.port)));
    primary.client().pipeline(["FLUSHALL", "SET mistake 1"]);

    sentinels.iter_mut().for_each(|sentinel| sentinel.0.kill());
    for server in [&mut first, &mut third, &mut primary] {
        server.client().send("SHUTDOWN");
        eventually("it has stopped", || Client::try_connect(server.port).is_err());
        server.kill();
        for name in ["quorate-log", "dump.rdb"] {
            std::fs::rename(server.data_file(name), server.data_file(&format!("{name}.old"))).unwrap();
        }
    }
    std::fs::write(primary.data_file("dump.rdb"), backup).unwrap();
    [&mut primary, &mut first, &mut third].into_iter().for_each(Configured::start_again);
    sentinels.iter_mut().for_each(|sentinel| sentinel.0.start_again());
    sentinels.iter().for_each(Sentinel::hurry);

    await_primary(&sentinels, 2, primary.port);
    primary.check("SET b 2", "OK");
    [&first, &third].into_iter().for_each(|replica| assert_same_data(&primary, replica));
    primary.check("MGET a b mistake", "[1, 2, (nil)]");
}
