//! The logfile, the pidfile, the background and systemd.

use std::fs;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

use rustix::process::{Pid, Signal, getsid, kill_process};

use crate::config_file::Site;
use crate::support::*;

const HEAD: &str = "port 0\nshards 1\ndir $DIR\n";

fn await_port_in(site: &Site, logfile: &str) -> u16 {
    poll(|| {
        let log = fs::read_to_string(site.path(logfile)).unwrap_or_default();
        let rest = log.split_once("connections on 127.0.0.1:").and_then(|(_, rest)| rest.split_once('\n'));
        rest.map(|(rest, _)| rest.split(' ').next().unwrap().parse().unwrap()).ok_or(log.clone())
    })
}

#[test]
fn the_logfile_follows_rotation_and_the_level() {
    let site = Site::new(&format!("{HEAD}logfile messages\n")).with("messages", "earlier\n");
    let process = Process::spawn(site.command(""));
    let mut c = Client::connect(await_port_in(&site, "messages"));
    fs::rename(site.path("messages"), site.path("messages.1")).unwrap();
    process.signal(Signal::HUP);
    for (level, setting) in [("warning", "hz"), ("nothing", "lookahead"), ("notice", "io-threads")] {
        c.check(format!("CONFIG SET loglevel {level}"), "OK");
        c.check(format!("CONFIG SET {setting} 2"), "OK");
    }
    let log = site.read("messages");
    assert!(
        log.contains("hz is set") && !log.contains("lookahead") && log.contains("io-threads is set"),
        "{log}"
    );
    assert!(site.read("messages.1").starts_with("earlier\n"));
    assert_eq!(process.output(), "");
}

#[test]
fn a_logfile_that_cannot_be_opened_stops_the_start() {
    assert!(
        Site::new("logfile $DIR/missing/log").refusal().contains("cannot open the logfile $DIR/missing/log")
    );
}

/// Ends a server that is not our child, if the test fails before it has.
struct Daemon(Pid);

impl Drop for Daemon {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let _ = kill_process(self.0, Signal::KILL);
        }
    }
}

#[test]
fn a_daemon_is_ready_when_its_launcher_ends() {
    let site = Site::new(&format!("{HEAD}daemonize yes\nlogfile messages\npidfile pid\n"));
    assert!(Process::spawn(site.command("")).await_exit().success());
    let pidfile = site.read("pid");
    let daemon = Daemon(Pid::from_raw(pidfile.trim_end().parse().unwrap()).unwrap());
    assert_eq!(getsid(Some(daemon.0)), Ok(daemon.0));
    let port = await_port_in(&site, "messages");
    Client::connect(port).check("PING", "PONG");

    let mut second = Process::spawn(site.command(&format!("--port {port}")));
    assert_eq!(second.await_exit().code(), Some(1));
    assert!(second.output().starts_with("quorate: "), "{}", second.output());
    assert_eq!(site.read("pid"), pidfile);

    kill_process(daemon.0, Signal::TERM).unwrap();
    eventually("the pidfile is removed", || !site.path("pid").exists());
}

#[test]
fn systemd_hears_of_readiness_and_of_stopping() {
    let site = Site::new(&format!("{HEAD}daemonize yes\n"));
    let path = site.path("notify").display().to_string();
    for (supervised, variable, address) in [
        ("systemd", path.clone(), SocketAddr::from_pathname(&path)),
        ("auto", format!("@{path}"), SocketAddr::from_abstract_name(&path)),
    ] {
        let socket = UnixDatagram::bind_addr(&address.unwrap()).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        let hear = || {
            let mut message = [0; 100];
            let len = socket.recv(&mut message).unwrap();
            String::from_utf8_lossy(&message[..len]).into_owned()
        };
        let mut command = site.command(&format!("--supervised {supervised}"));
        command.env("NOTIFY_SOCKET", variable);
        let mut server = Server::run(command);
        assert_eq!(hear(), "READY=1\n");
        server.check("PING", "PONG");
        server.process.signal(Signal::TERM);
        assert_eq!(hear(), "STOPPING=1\n");
        assert!(server.process.await_exit().success());
    }
}

#[test]
fn a_start_that_fails_in_the_background_says_why_in_the_logfile_too() {
    let site =
        Site::new(&format!("{HEAD}daemonize yes\nlogfile messages\npidfile pid\n")).with("dump.rdb", "junk");
    let refusal = site.refusal();
    let cause = refusal.strip_prefix("quorate: ").unwrap();
    assert!(cause.contains("dump.rdb") && site.read("messages").ends_with(cause), "{refusal}");
    assert!(!site.path("pid").exists());
}

#[test]
fn other_users_see_no_password_in_the_command_line() {
    let server =
        Server::start_with(1, "--requirepass sésame --primaryauth=sesame --user ann >sesame --timeout 0");
    let mut c = server.client();
    c.check("AUTH sésame", "OK");
    c.check("CONFIG GET masterauth", "[masterauth, sesame]");
    let info = c.call("INFO server").to_string();
    let pid = info.lines().find_map(|line| line.strip_prefix("process_id:")).unwrap();
    let shown = fs::read_to_string(format!("/proc/{pid}/cmdline")).unwrap().replace('\0', " ");
    assert!(
        shown.ends_with("--requirepass ******* --primaryauth=****** --user *** ******* --timeout 0 "),
        "{shown}"
    );
}

#[test]
fn strangers_cannot_fill_the_log_and_scripts_reach_it_at_every_level() {
    let server = Server::start_with(1, "--loglevel debug");
    for _ in 0..3 {
        let mut c = server.client();
        c.send("POST / HTTP/1.1");
        c.expect_closed();
    }
    server.client().call(["EVAL", "redis.log(redis.LOG_DEBUG, 'the least')", "0"]);
    eventually("the script's line is logged", || server.process.output().contains("the least"));
    assert_eq!(server.process.output().matches("HTTP request").count(), 1);
}

#[test]
fn huge_pages_are_refused_unless_asked_for() {
    let is_allowed = |options| {
        let server = Server::start_with(1, options);
        let status = std::fs::read_to_string(format!("/proc/{}/status", server.info("process_id"))).unwrap();
        status.contains("THP_enabled:\t1")
    };
    let host_allows = std::fs::read_to_string("/proc/self/status").unwrap().contains("THP_enabled:\t1");
    assert_eq!([is_allowed(""), is_allowed("--disable-thp no")], [false, host_allows]);
}
