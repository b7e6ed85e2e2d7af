//! `--check`, and the files under tuning/. Host settings are changed only under a fake root.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use libc::{SECCOMP_RET_ALLOW, SECCOMP_RET_ERRNO, SECCOMP_RET_KILL_PROCESS};
use rustix::process::Signal;
use syscalls::Sysno;

use crate::config_file::Site;
use crate::support::*;

fn tuning(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tuning").join(name)
}

/// Whether it succeeded, and its output.
fn run(command: Command) -> (bool, String) {
    let mut process = Process::spawn(command);
    (process.await_exit().success(), process.output())
}

fn failures(report: &str) -> Vec<&str> {
    report.lines().filter_map(|line| line.strip_prefix("FAIL")?.split_whitespace().next()).collect()
}

#[test]
fn the_check_passes_where_a_start_would_and_leaves_nothing_behind() {
    let site = Site::new("port 0\ndir $DIR\nlogfile log\npidfile pid\ndaemonize yes\n");
    let (passed, report) = run(site.command("--check"));
    assert!(
        passed
            && report.starts_with(if seccomp::is_io_uring_blocked() {
                "WARN  io_uring"
            } else {
                "ok    io_uring"
            }),
        "{report}"
    );
    assert_eq!(site.0.path().read_dir().unwrap().count(), 1);
}

#[test]
fn the_check_names_everything_that_would_stop_the_start() {
    let other = Server::start(1);
    let mut command =
        quorate(&format!("--check --port {} --logfile missing/log --io-backend io_uring", other.port));
    seccomp::block_io_uring(&mut command);
    let (passed, report) = run(command);
    assert_eq!((passed, failures(&report)), (false, vec!["io_uring", "listening", "logfile"]), "{report}");
    assert!(report.contains("seccomp profile") && report.contains("choose another with --port"), "{report}");
    let (_, report) = run(quorate(&format!("--check --port 0 --metrics-port {}", other.port)));
    assert_eq!(failures(&report), ["listening"], "{report}");
}

#[test]
fn the_check_refuses_the_directories_that_a_start_does() {
    let mut server = Server::start(2);
    let options = format!("--port 0 --dir {}", server.path("").display());
    let expect = |fault: &str| {
        let (_, report) = run(quorate(&format!("--check {options}")));
        assert!(failures(&report) == ["dir"] && report.contains(fault), "{report}");
        assert!(!run(quorate(&options)).0);
    };
    expect("another server holds it");
    server.terminate();
    let before = files_in(&server.path(""));
    assert!(run(quorate(&format!("--check {options}"))).0 && files_in(&server.path("")) == before);
    fs::remove_file(server.path("dump.rdb")).unwrap();
    fs::remove_file(server.path("quorate-log/1-1.log")).unwrap();
    expect("1-1.log");
    fs::write(server.path("dump.rdb"), "from elsewhere").unwrap();
    expect("was put beside the log");
    fs::remove_dir_all(server.path("quorate-log")).unwrap();
    fs::remove_file(server.path("dump.rdb")).unwrap();
    fs::write(server.path("appendonly.aof"), "damaged\r\n").unwrap();
    expect("appendonly.aof");
}

/// Here a call that the profile lacks kills the server, where in a container it might fail unnoticed.
fn confine(command: &mut Command) {
    let profile: serde_json::Value =
        serde_json::from_slice(&fs::read(tuning("seccomp.json")).unwrap()).unwrap();
    let names =
        profile["syscalls"].as_array().unwrap().iter().flat_map(|rule| rule["names"].as_array().unwrap());
    // Each architecture lacks some of the names.
    let allowed = names.filter_map(|name| name.as_str().unwrap().parse::<Sysno>().ok());
    let verdicts = allowed
        .map(|call| (call, SECCOMP_RET_ALLOW))
        .chain([(Sysno::clone3, SECCOMP_RET_ERRNO | profile["defaultErrnoRet"].as_u64().unwrap() as u32)]);
    seccomp::filter(command, verdicts, SECCOMP_RET_KILL_PROCESS);
}

#[test]
fn an_entry_script_runs_under_the_seccomp_profile() {
    let script = r#"set -e
        mkdir -p data/old && echo 'port 1' >data/base.conf && touch data/base.conf && ln -s base.conf data/link
        cp -a data copy && install -m 600 copy/link my.conf && sed -i 's/1/0/' my.conf && rm -r copy
        find . -user "$(id -u)" -exec chown -h "$(id -u):$(id -g)" {} + && chmod -R go= data && ls -l data
        mkfifo "$(mktemp -u -p .)" && timeout 60 nice true && setpriv -d | grep uid
        exec setpriv --reuid "$(id -u)" --regid "$(id -g)" --keep-groups --no-new-privs "$0" my.conf --shards 1"#;
    for shell in ["sh", "bash"] {
        let mut command = Command::new(shell);
        command.args(["-c", &script.replace(" && ", "\n"), env!("CARGO_BIN_EXE_quorate")]);
        confine(&mut command);
        Server::run(command).terminate();
    }
}

#[test]
fn a_group_fails_over_under_the_seccomp_profile() {
    let mut group = Group::unfounded(Etcd::start(), "--replica-announce-ip localhost");
    for member in 0..3 {
        let mut command = quorate(&format!("--port {} --shards 1 {}", fixed_port(), group.options));
        confine(&mut command);
        group.members.push(Server::run(command));
        group[member].await_info("group_primary_up", "1");
    }
    group.await_voters(0, 2);
    group[0].check("SET key value", "OK");
    group[0].terminate();
    group[group.await_primary(&[1, 2])].check("GET key", "value");
}

#[test]
fn the_sample_config_runs_under_the_seccomp_profile() {
    let start = |options: &str| {
        let site = Site::new(
            &fs::read_to_string(tuning("quorate.conf")).unwrap().replace("/var/lib/quorate", "$DIR"),
        );
        let mut command = site.command(&format!("--port 0 --shards 2 --pidfile pid {options}"));
        confine(&mut command);
        (Server::run(command), site)
    };
    let primary = start("");
    primary.0.check("SET before 1", "OK");
    let replica = start(&format!("--replicaof localhost {}", primary.0.port));
    primary.0.await_replica(&replica.0);
    let mut c = primary.0.client();
    c.check(["EVAL", "return redis.call('INCR', 'before')", "0"], "2");
    c.check("WAIT 1 0", "1");
    for (mut server, _site) in [replica, primary] {
        server.check("CONFIG REWRITE", "OK");
        server.compact();
        server.process.signal(Signal::TERM);
        assert!(server.process.await_exit().success());
    }
}

/// Each file under a fake root, with its value before and after `apply`.
const HOST: &[(&str, &str, &str)] = &[
    ("proc/sys/net/core/somaxconn", "128", "4096"),
    ("proc/sys/net/ipv4/tcp_max_syn_backlog", "65536", "65536"),
    ("proc/sys/vm/swappiness", "60", "1"),
    ("proc/sys/net/core/busy_poll", "0", "50"),
    ("sys/devices/system/cpu/cpufreq/policy0/scaling_governor", "powersave", "performance"),
    ("sys/devices/system/cpu/cpufreq/policy1/scaling_governor", "ondemand", "performance"),
    ("sys/class/net/eth0/device/msi_irqs/31", "msix", "msix"),
    ("proc/irq/31/smp_affinity_list", "0-7", "0-1"),
    ("proc/irq/32/smp_affinity_list", "0-7", "0-7"),
];

fn fake_host() -> Site {
    HOST.iter().fold(Site::new(""), |site, (path, before, _)| site.with(path, &format!("{before}\n")))
}

fn tune(host: &Site, words: &str) -> (bool, String) {
    let mut command = Command::new(tuning("quorate-host"));
    command.arg("--root").arg(host.0.path()).args(words.split(' '));
    run(command)
}

fn files(host: &Site) -> BTreeMap<PathBuf, String> {
    let paths = glob::glob(host.path("**/*").to_str().unwrap()).unwrap().map(Result::unwrap);
    paths
        .filter(|path| path.is_file())
        .map(|path| (path.clone(), fs::read_to_string(path).unwrap()))
        .collect()
}

#[test]
fn host_settings_are_shown_applied_and_reverted() {
    let (host, options) = (fake_host(), "--server-cpus 2-7 --interface eth0 --busy-poll --other-cpus");
    let before = files(&host);
    let (_, shown) = tune(&host, &format!("show {options} 0-1"));
    assert!(shown.contains("/proc/sys/vm/swappiness: 60, wanted 1\n"), "{shown}");
    assert!(shown.contains("tcp_slow_start_after_idle: this host does not have it\n"), "{shown}");
    assert_eq!(files(&host), before);

    for other_cpus in ["0", "0-1"] {
        let (applied, output) = tune(&host, &format!("apply {options} {other_cpus}"));
        assert!(applied, "{output}");
    }
    HOST.iter().for_each(|(path, _, after)| assert_eq!(host.read(path).trim_end(), *after, "{path}"));
    assert_eq!(
        host.read("run/systemd/system/quorate.slice.d/quorate-host.conf"),
        "[Slice]\nAllowedCPUs=2-7\n"
    );

    for _ in 0..2 {
        let (reverted, output) = tune(&host, "revert");
        assert!(reverted, "{output}");
        assert_eq!(files(&host), before);
    }
}

#[test]
fn bad_arguments_change_no_host_setting() {
    let host = fake_host();
    let before = files(&host);
    for (words, expected) in [
        ("apply --server-cpus 2-7", "give both"),
        ("apply --server-cpus 2-7 --other-cpus all", "all is not a list of CPUs"),
        ("apply --server-cpus 2-7 --other-cpus 0 --interface eth9", "no interface eth9"),
        ("apply --quickly", "unknown argument --quickly"),
    ] {
        let (succeeded, output) = tune(&host, words);
        assert!(!succeeded && output.contains(expected), "{output}");
        assert_eq!(files(&host), before);
    }
}
