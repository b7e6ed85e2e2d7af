//! One run: build a cluster, let clients and faults loose on it, then mend it and see that it converges.

use std::cell::RefCell;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::rc::Rc;
use std::time::Duration;

use fastrand::Rng;
use quorate::config::{Config, Fsync};
use quorate::control::LinkState;

use crate::checks::Connection;
use crate::cluster::{self, Machine, MachineId, endpoint_of};
use crate::disk::Disk;
use crate::hindsight::Hindsight;
use crate::long_scripts::BUSY_THRESHOLD;
use crate::network::EndId;
use crate::planted::{Planted, Saboteur};
use crate::report::{Broken, Tally, Violation};
use crate::workload::{Workload, audit, feed_lists};
use crate::world::{MS, Micros, SharedWorld, World, advance};

/// Room for a silent link to time out, and for a chain to reconnect one hop at a time.
pub const PATIENCE: Micros = 20_000 * MS;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Weather {
    /// No faults, and so little traffic that a shard which misses a wake-up stays asleep.
    Calm,
    /// The same with logs, and with replies that are held for them or for replicas.
    CalmDisks,
    Stormy,
    /// Values large enough to fill a stalled link's siblings and to make snapshots take many steps.
    Heavy,
    /// Slow and failing disks, kills and power losses.
    Outages,
    /// Kills and power losses together with promotions and `FAILOVER`.
    Failovers,
}

impl Weather {
    fn is_calm(self) -> bool {
        matches!(self, Weather::Calm | Weather::CalmDisks)
    }

    fn has_disks(self) -> bool {
        matches!(self, Weather::CalmDisks | Weather::Outages | Weather::Failovers)
    }
}

pub struct Scenario {
    pub world: SharedWorld,
    weather: Weather,
    pub rng: Rng,
    pub workload: Workload,
    pub machines: usize,
    /// Whether all servers of a run with failovers have `sync-replicas 1`.
    holds_replies: bool,
    /// Each stays with one machine, whatever role that comes to have.
    pub clients: Vec<(MachineId, Option<EndId>)>,
}

/// Names the seed when the server itself panics.
struct SeedNotice(u64, Weather);

impl Drop for SeedNotice {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("SIM_SEED={} ({:?}) panicked", self.0, self.1);
        }
    }
}

pub fn simulate(seed: u64, weather: Weather, fault: Option<Planted>) -> Result<Tally, Violation> {
    let _notice = SeedNotice(seed, weather);
    let mut hindsight = Hindsight::default();
    loop {
        let outcome = play(seed, weather, fault, &mut hindsight);
        if !hindsight.learn() {
            return outcome.unwrap_or_else(|panic| resume_unwind(panic));
        }
    }
}

fn play(
    seed: u64,
    weather: Weather,
    fault: Option<Planted>,
    hindsight: &mut Hindsight,
) -> std::thread::Result<Result<Tally, Violation>> {
    let mut rng = Rng::with_seed(seed);
    let (large_value, machines) = match weather {
        Weather::Heavy => (400_000, 2..=3),
        Weather::Outages => (if seed % 16 == 15 { 300_000 } else { 2000 }, 1..=2),
        Weather::CalmDisks => (300, 1..=3),
        Weather::Failovers => (300, 2..=4),
        Weather::Calm | Weather::Stormy => (300, 2..=5),
    };
    let mut scenario = Scenario {
        world: Rc::new(RefCell::new(World::new(rng.fork(), Saboteur::new(fault)))),
        weather,
        workload: Workload { rng: rng.fork(), large_value, values_made: 0, has_disks: weather.has_disks() },
        machines: rng.usize(machines),
        holds_replies: seed % 3 == 2,
        clients: Vec::new(),
        rng,
    };
    scenario.world.borrow_mut().hindsight = std::mem::take(hindsight);
    scenario.world.borrow_mut().moves_connections = seed % 4 == 1 && !matches!(weather, Weather::Failovers);
    // After a cut that it did not know of, the model may meet commands where it cannot make sense of them.
    let played = catch_unwind(AssertUnwindSafe(|| {
        scenario.build();
        match weather {
            Weather::Calm | Weather::CalmDisks => scenario.play_calmly(),
            Weather::Outages => scenario.play_outages(),
            Weather::Failovers => scenario.play_failovers(),
            Weather::Stormy | Weather::Heavy => scenario.play_roughly(),
        }
        scenario.mend();
    }));
    *hindsight = std::mem::take(&mut scenario.world.borrow_mut().hindsight);
    let report = std::mem::take(&mut scenario.world.borrow_mut().checker.report);
    played.map(|()| report.violation.map_or(Ok(report.tally), Err))
}

impl Scenario {
    fn build(&mut self) {
        let has_failovers = self.weather == Weather::Failovers;
        self.world.borrow_mut().checker.has_failovers = has_failovers;
        for machine in 0..self.machines {
            let follows = (machine > 0)
                .then(|| if has_failovers || self.rng.bool() { 0 } else { self.rng.usize(..machine) });
            let disk = self.weather.has_disks().then(Disk::new);
            self.world.borrow_mut().machines.push(Machine { process: None, follows, disk });
            self.start(machine);
        }
    }

    pub fn start(&mut self, machine: MachineId) {
        let mut config = Config::new();
        config.port = endpoint_of(machine).port;
        config.shards = self.rng.usize(1..=5);
        (config.repl_timeout, config.busy_threshold) = (Duration::from_secs(1), BUSY_THRESHOLD);
        if self.rng.u8(..3) == 0 {
            config.backlog_size = 1 << self.rng.usize(4..13);
        }
        if self.rng.u8(..6) == 0 {
            config.rules.events = "KEA".parse().unwrap();
        }
        config.persistence.fsync = [Fsync::Always, Fsync::EverySecond, Fsync::WhenAsked][self.rng.usize(..3)];
        match self.weather {
            Weather::CalmDisks if machine == 0 => {
                config.failover.own_sync_replicas = Some(self.rng.usize(..self.machines.min(2)));
                config.failover.inherit(None);
            }
            // A primary that ran without its log comes back with less than its replica has.
            Weather::Outages => {
                (config.persistence.is_log_on, config.failover.guards_data) = (self.rng.u8(..8) > 0, false);
                config.persistence.on_sigterm.saves = self.rng.bool().then_some(true);
            }
            Weather::Failovers => {
                config.persistence.is_log_on = true;
                config.failover.own_sync_replicas = Some(self.holds_replies.into());
                config.failover.inherit(None);
            }
            _ => {}
        }
        if self.world.borrow().saboteur.fault == Some(Planted::SkipCatchUp) {
            config.failover.catch_up_timeout = Duration::ZERO;
        }
        cluster::start(&self.world, machine, config);
    }

    fn play_calmly(&mut self) {
        self.run_until("the first syncs", is_converged);
        advance(&self.world, 10 * MS);
        self.set_steady(true);
        self.clients = [0, 0, 0, 0, self.rng.usize(..self.machines)].map(|machine| (machine, None)).into();
        for _ in 0..60 {
            (0..self.rng.usize(1..6)).for_each(|_| self.use_a_client());
            if self.weather.has_disks() && self.rng.u8(..6) == 0 {
                let chores = self.workload.chores();
                self.tell(0, &chores);
            }
            advance(&self.world, self.rng.u64(..30 * MS));
        }
        advance(&self.world, 1000 * MS);
        (0..self.clients.len()).for_each(|_| self.tell(0, &feed_lists()));
        self.run_until("the replies", is_answered);
        self.play_busy_script();
        self.set_steady(false);
    }

    fn set_steady(&mut self, is_steady: bool) {
        let world = &mut *self.world.borrow_mut();
        for server in &mut world.checker.servers {
            server.steady_replicas = is_steady.then(|| direct_replicas(&world.machines, server.machine));
        }
    }

    fn play_roughly(&mut self) {
        self.world.borrow_mut().is_rough = true;
        self.clients = (0..self.machines * 5).map(|client| (client % self.machines, None)).collect();
        if self.weather == Weather::Heavy {
            self.run_until("the first syncs", is_converged);
            self.flood_past_a_stalled_link();
        }
        for _ in 0..if self.weather == Weather::Heavy { 10 } else { 30 } {
            self.inject_fault();
            // Bursts make batches meet, and lulls let timeouts and retries come due.
            let pace = [100, 1000, 8000][self.rng.usize(..3)];
            for _ in 0..self.rng.usize(..30) {
                self.use_a_client();
                advance(&self.world, self.rng.u64(..pace));
            }
            if self.rng.u8(..5) == 0 {
                advance(&self.world, self.rng.u64(..400 * MS));
            }
        }
        self.run_until("the replies", is_answered);
        self.world.borrow_mut().is_rough = false;
    }

    fn flood_past_a_stalled_link(&mut self) {
        let Some(link) = self.world.borrow_mut().any_link() else { return };
        self.world.borrow_mut().stall_link(link, 300 * MS);
        let value = "x".repeat(500_000);
        for _ in 0..2 {
            let sets = (0..12).map(|key| format!("SET key{key} {value}"));
            self.tell(0, &sets.collect::<Vec<_>>());
            self.tell(0, &["MSET key0 a key1 b key2 c key3 d key4 e key5 f".into()]);
        }
        advance(&self.world, 100 * MS);
    }

    /// Sends a pipeline on some connection that has no reply outstanding.
    pub fn use_a_client(&mut self) {
        if self.rng.u8(..24) == 0 {
            let (machine, subscribe) = (self.rng.usize(..self.machines), self.workload.subscribe());
            self.tell(machine, &[subscribe]);
        }
        let world = &mut *self.world.borrow_mut();
        let is_primary = |machine: MachineId| world.machines[machine].follows.is_none();
        let picks = [(); 2].map(|()| self.rng.usize(..self.clients.len()));
        let pick = picks.into_iter().find(|&pick| is_primary(self.clients[pick].0)).unwrap_or(picks[0]);
        let (machine, client) = &mut self.clients[pick];
        let is_for_primary = is_primary(*machine);
        if self.rng.u8(..25) == 0
            && let Some(end) = client.take()
            && !self.weather.is_calm()
        {
            world.cut(end, [false, true]);
        }
        if client.is_none_or(|end| !world.checker.connections.contains_key(&end)) {
            *client = world.connect_client(*machine);
        }
        let Some(end) = *client else { return };
        let connection = &world.checker.connections[&end];
        if connection.is_idle() {
            let steady_replicas = world.checker.servers[connection.process].steady_replicas;
            world.issue(end, &self.workload.pipeline(is_for_primary, steady_replicas));
        }
    }

    /// Sends a pipeline on a new connection.
    pub fn tell(&mut self, machine: MachineId, pipeline: &[String]) {
        let mut world = self.world.borrow_mut();
        if let Some(client) = world.connect_client(machine) {
            world.issue(client, pipeline);
        }
    }

    /// Then reads all that it holds, which for a promoted replica must be the model's at its offset.
    pub fn point(&mut self, machine: MachineId, primary: Option<MachineId>) {
        self.world.borrow_mut().machines[machine].follows = primary;
        let target =
            primary.map(endpoint_of).map_or("NO ONE".into(), |to| format!("{} {}", to.host, to.port));
        self.tell(machine, &[vec![format!("REPLICAOF {target}")], audit()].concat());
    }

    fn inject_fault(&mut self) {
        let (machine, link) = (self.rng.usize(..self.machines), self.world.borrow_mut().any_link());
        let process = self.world.borrow().machines[machine].process;
        let Some(process) = process else { return self.start(machine) };
        match (self.rng.u8(..20), link) {
            (0..6, Some(link)) => {
                let end = link + usize::from(self.rng.u8(..4) == 0);
                self.world.borrow_mut().stall_link(end, self.rng.u64(..200 * MS));
            }
            (6..9, Some(link)) => {
                let (is_noticed, mut world) =
                    ([self.rng.u8(..4) > 0, self.rng.bool()], self.world.borrow_mut());
                world.checker.report.reach(if is_noticed == [false; 2] {
                    "link cut unnoticed"
                } else {
                    "link cut"
                });
                world.cut(link, is_noticed);
            }
            (9, _) => {
                self.world.borrow_mut().crash(machine);
                if self.rng.bool() {
                    self.start(machine);
                    self.interrupt_sync(machine);
                }
            }
            (10..12, _) => self.fail_over(machine),
            (12, _) => {
                let primary = (machine + self.rng.usize(1..self.machines)) % self.machines;
                self.point(machine, Some(primary));
                self.interrupt_sync(machine);
            }
            (13..16, _) => self.tell(machine, &audit()),
            _ => {
                let mut world = self.world.borrow_mut();
                let worker = world.any_worker_of(process);
                world.stall_shard(worker, self.rng.u64(..30 * MS));
            }
        }
    }

    /// If the machine soon starts to load a snapshot, does something to it in the middle.
    fn interrupt_sync(&mut self, machine: MachineId) {
        let is_loading = |world: &World| {
            world
                .state_on(machine)
                .is_some_and(|state| matches!(state.role().link(), LinkState::Syncing { .. }))
        };
        for _ in 0..100 {
            advance(&self.world, 20);
            if is_loading(&self.world.borrow()) {
                let link = self.world.borrow_mut().any_link();
                return match (self.rng.u8(..3), link) {
                    (0, _) => self.fail_over(machine),
                    (1, Some(link)) => self.world.borrow_mut().cut(link, [true; 2]),
                    _ => self.tell(machine, &audit()),
                };
            }
        }
    }

    /// Promotes it whether or not it is the furthest ahead. The others follow it one by one.
    fn fail_over(&mut self, promoted: MachineId) {
        self.point(promoted, None);
        for machine in (0..self.machines).filter(|&machine| machine != promoted) {
            self.use_a_client();
            advance(&self.world, self.rng.u64(..2 * MS));
            if self.rng.u8(..8) > 0 {
                self.point(machine, Some(promoted));
            }
        }
        self.wait_for_old_writes(promoted);
    }

    /// Its clients may have written when it was last a primary, and a resync may have discarded that.
    fn wait_for_old_writes(&mut self, machine: MachineId) {
        let world = &mut *self.world.borrow_mut();
        for end in self.clients.iter().filter(|client| client.0 == machine).filter_map(|client| client.1) {
            if world.checker.connections.get(&end).is_some_and(|connection| connection.last_write.is_some()) {
                world.issue(end, &["WAIT 1 60".into()]);
            }
        }
    }

    fn mend(&mut self) {
        if matches!(self.weather, Weather::Stormy | Weather::Heavy) {
            let mut order: Vec<_> = (0..self.machines).collect();
            self.rng.shuffle(&mut order);
            for (place, &machine) in order.iter().enumerate() {
                if self.world.borrow().machines[machine].process.is_none() {
                    self.start(machine);
                }
                let primary = self.rng.choice(&order[..place]).copied();
                self.point(machine, primary);
            }
            self.run_until("the changes of role", is_answered);
            // A replica that guards its data must be told again, once its own primary is settled.
            for &machine in &order {
                let primary = self.world.borrow().machines[machine].follows;
                self.run_until_or(3000 * MS, |world| is_in_step(world, machine));
                self.point(machine, primary);
                self.run_until_or(3000 * MS, |world| is_answered(world) && is_in_step(world, machine));
            }
        }
        self.run_until("convergence", is_converged);

        let primary = self.world.borrow().machines.iter().position(|machine| machine.follows.is_none());
        let primary = primary.expect("the chains end somewhere");
        let replicas = direct_replicas(&self.world.borrow().machines, primary);
        self.tell(primary, &["SET key0 last".into(), format!("WAIT {replicas} 0")]);
        self.run_until("the last WAIT", is_answered);
        self.run_until("convergence on the last write", is_converged);
        (0..self.machines).for_each(|machine| self.tell(machine, &audit()));
        self.run_until("the audit", is_answered);

        self.run_until_or(100 * MS, |world| world.checker.owes_messages().is_none());
        let world = &mut *self.world.borrow_mut();
        let owing = world.checker.owes_messages().map(|process| world.checker.servers[process].machine);
        world.checker.report.require(owing.is_none(), Broken::Messages, world.now, || {
            format!("a subscriber on machine {owing:?} has not heard the last messages")
        });
    }

    pub fn run_until_or(&mut self, patience: Micros, is_done: impl Fn(&World) -> bool) {
        let deadline = self.world.borrow().now + patience;
        while !is_done(&self.world.borrow()) && self.world.borrow().now < deadline {
            let is_crashing = matches!(self.weather, Weather::Outages | Weather::Failovers);
            advance(&self.world, if is_crashing { MS } else { 20 * MS });
        }
    }

    pub fn run_until(&mut self, what: &str, is_done: impl Fn(&World) -> bool) {
        self.run_until_or(PATIENCE, &is_done);
        let world = &mut *self.world.borrow_mut();
        let stuck = world
            .checker
            .connections
            .values()
            .find_map(Connection::first_unanswered)
            .map(ToString::to_string);
        let is_done = is_done(world);
        world.checker.report.require(is_done, Broken::Progress, world.now, || {
            format!("waited in vain for {what}; unanswered: {stuck:?}")
        });
    }
}

fn direct_replicas(machines: &[Machine], primary: MachineId) -> usize {
    machines.iter().filter(|machine| machine.follows == Some(primary)).count()
}

pub fn is_answered(world: &World) -> bool {
    world.checker.connections.values().all(Connection::is_idle)
}

pub fn is_in_step(world: &World, machine: MachineId) -> bool {
    let position = |machine: MachineId| {
        let state = world
            .state_on(machine)
            .filter(|state| state.role().promotion().is_none() && world.is_serving(machine))?;
        let offset = world.processes[world.machines[machine].process?].shared.offset();
        (!state.is_replica() || state.role().link() == LinkState::Up).then_some((state.history.id, offset))
    };
    position(machine).is_some()
        && world.machines[machine].follows.is_none_or(|primary| position(primary) == position(machine))
}

pub fn is_converged(world: &World) -> bool {
    (0..world.machines.len()).all(|machine| is_in_step(world, machine))
}
