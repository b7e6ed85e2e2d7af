//! Real clients, job queues and HAProxy follow a group's primary. Each script checks its own results.

use std::fs;
use std::path::Path;
use std::process::Command;

use crate::applications::start_script;
use crate::support::*;

const MEMBERS: [usize; 3] = [0, 1, 2];
/// More than a client can have had in hand when the primary changed.
const STEPS: usize = 30;

#[derive(Clone, Copy)]
enum Fault {
    Failover,
    SentinelFailover,
    Terminate,
    Kill,
}

/// A script that adds a line to `progress` for each step that it makes, until there is a file `stop`.
pub struct Application(Process);

impl Application {
    pub fn start(script: &str, ports: &[u16], variables: &[(&str, &str)]) -> Application {
        let members = ports.iter().map(u16::to_string).collect::<Vec<_>>().join(" ");
        let all =
            [("GROUP", Group::NAME), ("MEMBERS", &members)].into_iter().chain(variables.iter().copied());
        Application(start_script(script, &all.map(|(name, value)| (name, value.into())).collect::<Vec<_>>()))
    }

    fn steps(&self) -> usize {
        fs::read_to_string(self.0.dir.path().join("progress")).unwrap_or_default().lines().count()
    }

    #[track_caller]
    pub fn finish(mut self) {
        fs::write(self.0.dir.path().join("stop"), "").unwrap();
        assert!(self.0.await_exit().success() && self.0.output().lines().any(|line| line == "done"));
        println!("{}", self.0.output());
    }
}

/// Three members, each of which has a second port, of the kind that the setting names.
struct Site {
    group: Group,
    setting: &'static str,
    second_ports: [u16; 3],
    primary: usize,
}

impl Site {
    fn start(setting: &'static str, options: &str) -> Site {
        let (mut group, second_ports) =
            (Group::unfounded(Etcd::start(), options), MEMBERS.map(|_| fixed_port()));
        for port in second_ports {
            group.add(&format!("--{setting} {port}"));
            group[0].await_info("group_primary_up", "1");
        }
        group.await_voters(0, 2);
        Site { group, setting, second_ports, primary: 0 }
    }

    fn client_ports(&self) -> [u16; 3] {
        MEMBERS.map(|member| self.group[member].port)
    }

    #[track_caller]
    fn run(&mut self, applications: Vec<Application>, faults: &[Fault]) {
        await_progress(&applications);
        for &fault in faults {
            let old = self.primary;
            self.replace_primary(fault);
            await_progress(&applications);
            if matches!(fault, Fault::Terminate | Fault::Kill) {
                let options = format!("{} --{} {}", self.group.options, self.setting, self.second_ports[old]);
                self.group[old].restart(2, &options);
            }
            self.group.await_voters(self.primary, 2);
        }
        applications.into_iter().for_each(Application::finish);
    }

    #[track_caller]
    fn replace_primary(&mut self, fault: Fault) {
        let (group, old) = (&mut self.group, self.primary);
        let others: Vec<_> = MEMBERS.into_iter().filter(|&member| member != old).collect();
        match fault {
            Fault::Failover => group[old].check("FAILOVER", "OK"),
            Fault::SentinelFailover => {
                group[others[0]].client().check_eventually(["SENTINEL", "FAILOVER", Group::NAME], "OK")
            }
            Fault::Terminate => group[old].terminate(),
            Fault::Kill => group[old].process.kill(),
        }
        self.primary = group.await_primary(&others);
    }
}

#[track_caller]
pub fn await_progress(applications: &[Application]) {
    let goals: Vec<_> = applications.iter().map(|application| application.steps() + STEPS).collect();
    for (index, (application, goal)) in applications.iter().zip(goals).enumerate() {
        eventually(&format!("application {index} goes on"), || application.steps() >= goal);
    }
}

fn sentinel_clients(ports: &[u16], password: Option<&str>) -> Vec<Application> {
    let start = |(script, library)| {
        let login = password.map(|password| ("SENTINEL_PASSWORD", password));
        Application::start(script, ports, &Vec::from_iter(login.into_iter().chain([("LIBRARY", library)])))
    };
    [("group_redis_py.py", "redis-py"), ("group_node.js", "ioredis"), ("group_node.js", "node-redis")]
        .map(start)
        .into()
}

#[test]
fn sentinel_clients_follow_the_primary_through_the_members() {
    let mut site = Site::start("sentinel-port", "");
    let clients = sentinel_clients(&site.client_ports(), None);
    site.run(clients, &[Fault::Failover, Fault::Kill]);
}

#[test]
fn sentinel_clients_follow_the_primary_through_the_sentinel_ports() {
    let mut site = Site::start("sentinel-port", "--sentinel-password sesame");
    let clients = sentinel_clients(&site.second_ports, Some("sesame"));
    site.run(clients, &[Fault::SentinelFailover, Fault::Kill]);
}

#[test]
fn haproxy_follows_the_primary_through_the_metrics_ports() {
    let (mut site, port) = (Site::start("metrics-port", ""), fixed_port());
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let installed = root.join("target/clients/haproxy");
    let mut command = Command::new(installed.join("haproxy"));
    command.arg("-f").arg(root.join("tests/clients/haproxy.cfg")).env("LD_LIBRARY_PATH", installed);
    command.env("PORT", port.to_string());
    for (member, (client_port, metrics_port)) in site.client_ports().iter().zip(site.second_ports).enumerate()
    {
        command.env(format!("PORT_{member}"), client_port.to_string());
        command.env(format!("METRICS_{member}"), metrics_port.to_string());
    }
    let _haproxy = Process::spawn(command);
    poll(|| Client::try_connect(port));
    let client = Application::start("group_redis_py.py", &[], &[("PROXY", &port.to_string())]);
    site.run(vec![client], &[Fault::Failover, Fault::Kill]);
}

#[test]
fn bullmq_loses_no_job() {
    let mut site = Site::start("sentinel-port", "");
    let bullmq = Application::start("group_bullmq.js", &site.client_ports(), &[]);
    site.run(vec![bullmq], &[Fault::Failover, Fault::Kill, Fault::Terminate]);
}

#[test]
fn sidekiq_loses_no_job_in_a_planned_switch() {
    let mut site = Site::start("sentinel-port", "");
    let sidekiq = Application::start("group_sidekiq.rb", &site.client_ports(), &[("MAY_LOSE", "0")]);
    site.run(vec![sidekiq], &[Fault::Failover, Fault::Terminate, Fault::SentinelFailover]);
}

#[test]
fn sidekiq_loses_at_most_the_pop_of_each_thread_in_a_crash() {
    let mut site = Site::start("sentinel-port", "");
    let sidekiq = Application::start("group_sidekiq.rb", &site.client_ports(), &[("MAY_LOSE", "10")]);
    site.run(vec![sidekiq], &[Fault::Kill]);
}
