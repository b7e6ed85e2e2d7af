//! A real Redis Sentinel that watches one primary under the name `main`.

use std::collections::BTreeMap;
use std::process::Command;

use super::{Configured, Reply, poll_slowly};

/// A failover has to fit in `failover-timeout`, with its wait of `catch-up-timeout` for a silent server.
const TIMERS: &str = "sentinel down-after-milliseconds main 2000\nsentinel failover-timeout main 6000";

pub struct Sentinel(pub Configured);

/// What a Sentinel knows of one server.
pub type View = BTreeMap<String, String>;

fn view(reply: &Reply) -> View {
    reply.items().chunks(2).map(|pair| (pair[0].to_string(), pair[1].to_string())).collect()
}

impl Sentinel {
    /// Three, of which two make a quorum. `program` is a `redis-server`.
    pub fn trio(program: fn() -> Command, primary_port: u16, lines: &str) -> [Sentinel; 3] {
        let lines = format!("sentinel monitor main 127.0.0.1 {primary_port} 2\n{TIMERS}\n{lines}");
        [(); 3].map(|()| Sentinel(Configured::start(program, &["--sentinel"], &lines)))
    }

    /// Shortens the periods that its config file cannot set.
    pub fn hurry(&self) {
        let periods = "info-period 800 ping-period 400 publish-period 500 ask-period 300 tilt-period 1000";
        self.0.check(&format!("SENTINEL DEBUG {periods}"), "OK");
    }

    pub fn primary(&self) -> View {
        view(&self.0.client().call("SENTINEL MASTER main"))
    }

    /// Those that it tells clients of.
    pub fn replicas(&self) -> Vec<View> {
        self.0.client().call("SENTINEL REPLICAS main").items().iter().map(view).collect()
    }

    /// The primary's port, if it sees two other Sentinels, no failover, and this many replicas in step.
    pub fn sees_calm(&self, replicas: usize) -> Result<u16, String> {
        let (primary, listed) = (self.primary(), self.replicas());
        let is_in_step = |replica: &&View| {
            [&replica["flags"], &replica["master-link-status"], &replica["master-port"]]
                == ["slave", "ok", &primary["port"]]
        };
        let is_calm = [&primary["flags"], &primary["role-reported"], &primary["num-other-sentinels"]]
            == ["master", "master", "2"]
            && listed.iter().filter(is_in_step).count() == replicas;
        if is_calm { Ok(primary["port"].parse().unwrap()) } else { Err(format!("{primary:?} {listed:?}")) }
    }

    /// Sends `SENTINEL FAILOVER` until it is accepted.
    pub fn fail_over(&self) {
        poll_slowly(|| match self.0.client().call("SENTINEL FAILOVER main") {
            Reply::Error(why) => Err(why),
            _ => Ok(()),
        });
    }
}

/// Waits until all see calm around one primary that `is_wanted`, and gives its port.
#[track_caller]
pub fn await_agreement(sentinels: &[Sentinel], replicas: usize, is_wanted: impl Fn(u16) -> bool) -> u16 {
    poll_slowly(|| {
        let ports = sentinels.iter().map(|one| one.sees_calm(replicas)).collect::<Result<Vec<_>, _>>()?;
        let agree = ports.iter().all(|&port| port == ports[0]) && is_wanted(ports[0]);
        if agree { Ok(ports[0]) } else { Err(format!("the Sentinels name {ports:?}")) }
    })
}
