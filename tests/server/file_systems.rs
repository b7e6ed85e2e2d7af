//! Data directories that are full at the start, or that cannot be synced or locked.

use std::fs;
use std::process::Command;

use crate::support::*;

/// Starts it again where no file can grow beyond 2 KiB, which is less than the head of a log.
fn restart_without_room(server: &mut Server, options: &str) {
    let mut command = Command::new("sh");
    command.args(["-c", "ulimit -S -f 4 && exec \"$0\" \"$@\"", env!("CARGO_BIN_EXE_quorate")]);
    command.args(format!("--port 0 --save= {options}").split_whitespace());
    server.process.respawn(command);
    let address =
        server.process.await_output("Ready to accept connections on 127.0.0.1:").expect("it starts");
    server.port = address.split(' ').next().unwrap().parse().unwrap();
}

#[test]
fn a_start_on_a_full_disk_serves_reads_and_takes_writes_once_there_is_room() {
    for shards in SHARD_COUNTS {
        let mut server = Server::start_with(2, "--appendfsync no");
        fill(&server, "key", 200, 1000);
        server.check("SET brief 1 PX 1", "OK");
        for _ in 0..2 {
            restart_without_room(&mut server, &format!("--shards {shards}"));
            server.check("STRLEN key:199", "1000");
            server.client().check_prefix("SET refused 1", "-MISCONF");
            assert_eq!(server.info("aof_last_write_status"), "err");
        }
        server.client().call("BGREWRITEAOF");
        server.await_info("aof_last_bgrewrite_status", "err");

        server.process.limit_file_size(None);
        let mut c = server.client();
        c.check_eventually("SET after 1", "OK");
        c.check("WAITAOF 1 0 0", "[1, 0]");
        assert!(!server.process.output().contains("has been rewritten"));
        let history = server.info("master_replid");
        server.restart(3, "");
        server.check("EXISTS key:0 key:199 after refused brief", "3");
        assert_eq!(server.info("master_replid2"), history);
    }
}

#[test]
fn a_first_start_on_a_full_disk_begins_the_log_once_there_is_room() {
    for has_dump in [false, true] {
        let mut server = Server::start_with(1, "--appendonly no --save=");
        if has_dump {
            server.client().pipeline(["SET saved 1", "SAVE"]);
        }
        restart_without_room(&mut server, "--shards 2");
        server.check("EXISTS saved", &u8::from(has_dump).to_string());
        server.client().check_prefix("SET refused 1", "-MISCONF");
        server.process.limit_file_size(None);
        server.client().check_eventually("SET after 1", "OK");
        server.restart(2, "");
        server.check("EXISTS saved after refused", &(1 + u8::from(has_dump)).to_string());
    }
}

#[test]
fn a_replica_that_starts_on_a_full_disk_logs_what_it_has_applied_meanwhile() {
    let primary = Server::start(2);
    let (mut replica, mut c) = (primary.replica(2), primary.client());
    c.check("SET before 1", "OK");
    c.check("WAITAOF 1 1 0", "[1, 1]");
    restart_without_room(&mut replica, &format!("--shards 3 --replicaof 127.0.0.1 {}", primary.port));
    c.check("SET meanwhile 1", "OK");
    replica.client().check_eventually("EXISTS before meanwhile", "2");
    assert_eq!(c.call("WAITAOF 0 1 100").items()[1].integer(), 0);
    replica.process.limit_file_size(None);
    assert_eq!(c.call("WAITAOF 0 1 0").items()[1].integer(), 1);
    drop(primary);
    replica.restart(1, "--catch-up-timeout 1");
    replica.client().check_eventually("EXISTS before meanwhile", "2");
}

const NO_DIRECTORY_SYNC: &str = "
#include <errno.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

int fsync(int fd) {
    struct stat file;
    if (fstat(fd, &file) == 0 && S_ISDIR(file.st_mode)) { errno = CODE; return -1; }
    return syscall(SYS_fsync, fd);
}

int flock(int fd, int operation) { errno = ENOLCK; return -1; }
";

#[test]
fn directories_that_cannot_be_synced_or_locked_are_used() {
    for code in ["EINVAL", "EOPNOTSUPP"] {
        let tools = tempfile::tempdir().unwrap();
        let [source, library, config] =
            ["shim.c", "shim.so", "quorate.conf"].map(|name| tools.path().join(name));
        fs::write(&source, NO_DIRECTORY_SYNC).unwrap();
        fs::write(&config, "port 0\nshards 2\n").unwrap();
        let mut compiler = Command::new("cc");
        compiler.args(["-shared", "-fPIC", &format!("-DCODE={code}"), "-o"]).args([&library, &source]);
        assert!(compiler.status().unwrap().success());
        let mut command = quorate("");
        command.arg(&config).env("LD_PRELOAD", &library);

        let mut server = Server::run(command);
        assert!(server.process.output().contains("Cannot lock"));
        server.check("SET a 1", "OK");
        server.compact();
        for request in [
            "CONFIG REWRITE",
            "SAVE",
            "CONFIG SET appendonly no",
            "SAVE",
            "CONFIG SET appendonly yes",
            "SET b 2",
        ] {
            server.check(request, "OK");
        }
        server.terminate();
        assert!(!server.process.output().contains("cannot"), "{}", server.process.output());
        server.restart(1, "");
        server.check("MGET a b", "[1, 2]");
    }
}
