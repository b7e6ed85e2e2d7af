//! Runs the commands of docs/setup.md and docs/runbooks.md. `hosts/` stands in for ssh, sudo and systemctl.

use std::fs;
use std::path::Path;
use std::process::Command;

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use super::{project_file, read, subnet};
use crate::support::server::peer_program;
use crate::support::*;

struct Site {
    root: TempDir,
    subnet: String,
}

impl Drop for Site {
    fn drop(&mut self) {
        for pidfile in glob::glob(self.root.path().join("*/*.pid").to_str().unwrap()).unwrap().flatten() {
            let pid =
                fs::read_to_string(&pidfile).unwrap_or_default().trim().parse().ok().and_then(Pid::from_raw);
            pid.inspect(|&pid| _ = kill_process(pid, Signal::KILL));
            if std::thread::panicking() && pidfile.ends_with("quorate.pid") {
                println!(
                    "--- {}\n{}",
                    pidfile.display(),
                    fs::read_to_string(pidfile.with_extension("log")).unwrap_or_default()
                );
            }
        }
    }
}

fn commands_in(text: &str) -> String {
    text.split("```sh\n").skip(1).map(|block| block.split_once("```").unwrap().0).collect()
}

impl Site {
    fn set_up() -> Site {
        let site = Site { root: TempDir::new().unwrap(), subnet: subnet() };
        fs::create_dir(site.root.path().join("backups")).unwrap();
        site.run(&commands_in(&read("docs/setup.md")));
        site.check_greeting("10.0.0.1");
        site
    }

    #[track_caller]
    fn run(&self, script: &str) -> String {
        let root = self.root.path().display();
        let script =
            script.replace("10.0.0.", &self.subnet).replace("/mnt/backups", &format!("{root}/backups"));
        let programs =
            [quorate(""), redis_program("redis-cli", ""), peer_program("QUORATE_ETCD_DIR", "etcd", "etcd")];
        let folders =
            programs.iter().map(|program| Path::new(program.get_program()).parent().unwrap().into());
        let system = std::env::var_os("PATH").unwrap();
        let path = [project_file("tests/server/operations/hosts")]
            .into_iter()
            .chain(folders)
            .chain(std::env::split_paths(&system));
        let mut bash = Command::new("bash");
        bash.args(["-ec", &format!("cd {root}\n[ ! -e site.sh ] || . ./site.sh\n{script}")]);
        bash.env("SITE", self.root.path()).env("PATH", std::env::join_paths(path).unwrap());
        let mut process = Process::spawn(bash);
        let is_done = process.await_exit().success();
        assert!(is_done && !process.output().contains("ERR"), "{}", process.output());
        process.output()
    }

    #[track_caller]
    fn follow(&self, heading: &str) -> String {
        let runbooks = read("docs/runbooks.md");
        let section = runbooks.split("\n## ").find(|section| section.starts_with(heading)).unwrap();
        self.run(&commands_in(section))
    }

    #[track_caller]
    fn check_greeting(&self, host: &str) {
        assert_eq!(self.run(&format!("q $(primary {host}) -c GET greeting")), "hello\n");
    }

    fn crash(&self, host: &str) {
        self.run(&format!("kill -9 $(cat {host}/quorate.pid); rm {host}/quorate.pid"));
    }
}

#[test]
fn a_group_is_set_up_upgraded_mended_and_grown_by_the_book() {
    let site = Site::set_up();
    let as_app = |request| site.run(&format!("ADMIN_PASSWORD=$APP_PASSWORD q 10.0.0.1 --user app {request}"));
    assert!(
        as_app("SENTINEL GET-MASTER-ADDR-BY-NAME orders").contains(&site.subnet)
            && as_app("FLUSHALL").contains("NOPERM")
    );
    site.follow("A rolling upgrade");
    site.crash("10.0.0.3");
    site.follow("Replacing a server");
    assert!(!site.run("q $(primary 10.0.0.1) GROUP STATUS").contains(&format!("{}3:", site.subnet)));
    site.follow("Growing a cluster");
    site.check_greeting("10.0.0.5");
}

#[test]
fn a_group_comes_back_from_outages_and_a_wrong_flush_by_the_book() {
    let site = Site::set_up();
    ["10.0.0.2", "10.0.0.3"].into_iter().for_each(|host| site.crash(host));
    site.run("await 10.0.0.1 group_writable:0");
    assert!(site.follow("Stopped writes").contains("Writes are stopped"));
    site.follow("A lost etcd");
    site.run("q $(primary 10.0.0.1) FLUSHALL");
    site.run("until ssh 10.0.0.1 quorate /etc/quorate/quorate.conf --search 2>&1 | grep flushed; do sleep 0.2; done");
    site.follow("Restoring to a point in time");
    site.check_greeting("10.0.0.1");
}

#[test]
fn servers_move_from_sentinel_to_a_group_by_the_book() {
    let site = Site::set_up();
    site.run(
        "for host in 10.0.0.11 10.0.0.12 10.0.0.13; do
            configure $host none
            sed -i '/^group/d; /^etcd/d' $host/etc/quorate/quorate.conf
            [ $host = 10.0.0.11 ] || echo replicaof 10.0.0.11 6379 >>$host/etc/quorate/quorate.conf
            ssh $host systemctl start quorate
        done
        q 10.0.0.11 SET greeting hello",
    );
    site.follow("From Sentinel to a group");
    site.check_greeting("10.0.0.12");
}
