//! The part of a run in which servers with disks are killed, lose power and change roles.
//!
//! The operator keeps to the conditions in `docs/guarantees.md`, so no confirmed write may be lost: all replicas
//! are direct, they are up when one of them is promoted, and they follow it before the old primary returns.

use quorate::control::{Role, ServerState};

use crate::checks::Connection;
use crate::cluster::{MachineId, endpoint_of};
use crate::report::Broken;
use crate::scenario::{PATIENCE, Scenario, is_answered, is_converged, is_in_step};
use crate::workload::audit;
use crate::world::{MS, World, advance};

impl Scenario {
    pub fn play_failovers(&mut self) {
        self.run_until("the first syncs", is_converged);
        self.world.borrow_mut().is_rough = true;
        let mut primary = 0;
        self.clients = (0..self.machines * 4).map(|client| (client % self.machines, None)).collect();
        for _ in 0..5 {
            let heir = (primary + self.rng.usize(1..self.machines)) % self.machines;
            self.lead_up_to_fault(primary, heir);
            let losses = self.power_losses();
            primary = match self.rng.u8(..11) {
                0..3 => self.switch_over(primary, heir),
                3..7 => self.lose_primary(primary, heir),
                7 | 8 => self.lose_all_power(primary, heir),
                _ => {
                    let loses_power = self.rng.u8(..3) == 0;
                    self.confirm_on_all(primary);
                    self.restart(&[heir], loses_power);
                    primary
                }
            };
            self.regroup(primary);
            self.world.borrow_mut().check_survivors(primary);
            if self.power_losses() > losses {
                // A copy that confirmed them may now have them in memory only.
                self.world.borrow_mut().checker.group.confirmed.clear();
            }
        }
        self.run_until("the replies", is_answered);
        self.world.borrow_mut().is_rough = false;
    }

    fn power_losses(&self) -> u64 {
        self.world.borrow().checker.report.tally.count("power loss")
    }

    /// The heir is often behind when the fault comes.
    fn lead_up_to_fault(&mut self, primary: MachineId, heir: MachineId) {
        for machine in 0..self.machines {
            self.world.borrow_mut().disk(machine).latency = [60, 60, 500, 3 * MS][self.rng.usize(..4)];
        }
        self.keep_busy(3 * MS);
        if self.rng.u8(..4) == 0 {
            let machine = self.rng.usize(..self.machines);
            self.tell(machine, &["BGREWRITEAOF".into()]);
        }
        if self.rng.u8(..3) > 0 {
            self.world.borrow_mut().stall_links_of(heir, self.rng.u64(..100 * MS));
        }
        [2 * MS, 2 * MS, 300].into_iter().for_each(|pace| self.keep_busy(pace));
        // No sync has covered a write that was confirmed only just now.
        if self.rng.bool() {
            let write = self.workload.write();
            self.tell(primary, &[write, "WAIT 1 20".into()]);
            advance(&self.world, self.rng.u64(..2 * MS));
        }
    }

    /// Then it is known which replicas have confirmed the write.
    fn confirm_on_all(&mut self, primary: MachineId) {
        self.run_until("the replies", is_answered);
        let write = self.workload.write();
        self.tell(primary, &[write, format!("WAIT {} 200", self.machines - 1)]);
        self.run_until("the WAIT for all", is_answered);
    }

    fn restart(&mut self, victims: &[MachineId], loses_power: bool) {
        victims.iter().for_each(|&victim| self.world.borrow_mut().bring_down(victim, loses_power));
        self.start_again(victims);
    }

    fn start_again(&mut self, machines: &[MachineId]) {
        // Longer than any clock lags.
        advance(&self.world, 10 * MS);
        machines.iter().for_each(|&machine| self.start(machine));
        self.run_until("the start", |world| machines.iter().all(|&machine| world.is_serving(machine)));
        machines.iter().for_each(|&machine| self.tell(machine, &audit()));
    }

    fn others(&self, machine: MachineId) -> Vec<MachineId> {
        (0..self.machines).filter(|&other| other != machine).collect()
    }

    fn reach(&self, event: &'static str) {
        self.world.borrow_mut().checker.report.reach(event);
    }

    /// `FAILOVER` under writes, which a crash may interrupt. Returns the primary.
    fn switch_over(&mut self, old: MachineId, heir: MachineId) -> MachineId {
        let (to, terms) = (endpoint_of(heir), ["TIMEOUT 500", "TIMEOUT 500", "FORCE TIMEOUT 2"]);
        let (terms, is_interrupted) = (terms[self.rng.usize(..3)], self.rng.bool());
        self.tell(old, &[format!("FAILOVER TO {} {} {terms}", to.host, to.port)]);
        if self.rng.u8(..3) == 0 {
            self.leave_while_writes_wait(old);
        }
        let pace = [100, 1000, 5000][self.rng.usize(..3)];
        self.keep_busy(pace);
        // A forced one leaves its last writes on the old primary, from which the heir has yet to fetch them.
        if is_interrupted && !terms.contains("FORCE") {
            let is_under_way = |machine| self.world.borrow().state_on(machine).is_some_and(is_changing);
            let is_under_way = is_under_way(old) || is_under_way(heir);
            self.reach(if is_under_way { "crash during a FAILOVER" } else { "crash after a FAILOVER" });
            let (victim, loses_power) = (if self.rng.bool() { old } else { heir }, self.rng.bool());
            self.restart(&[victim], loses_power);
        }
        self.run_until("the end of the FAILOVER", |world| {
            let is_asking = |connection: &Connection| {
                connection.first_unanswered().is_some_and(|command| command.name() == "FAILOVER")
            };
            !world.checker.connections.values().any(is_asking) && is_settled(world)
        });
        self.run_until_or(3000 * MS, |world| is_settled(world) && (leads(world, old) || leads(world, heir)));
        if leads(&self.world.borrow(), heir) {
            self.reach("FAILOVER");
            heir
        } else if leads(&self.world.borrow(), old) {
            old
        } else {
            self.promote(heir);
            heir
        }
    }

    fn leave_while_writes_wait(&mut self, machine: MachineId) {
        let Some(client) = self.world.borrow_mut().connect_client(machine) else { return };
        advance(&self.world, 200);
        let pipeline = ["APPEND key0 first", "GET key0", "APPEND key0 second", "MGET key0 key1"];
        self.world.borrow_mut().issue(client, &pipeline.map(String::from));
        advance(&self.world, 200);
        self.world.borrow_mut().cut(client, [false, true]);
    }

    /// Its replicas may be killed with it, as they have logs.
    fn lose_primary(&mut self, old: MachineId, heir: MachineId) -> MachineId {
        let loses_power = self.rng.bool();
        self.world.borrow_mut().bring_down(old, loses_power);
        self.reach(if loses_power { "promotion after a power loss" } else { "promotion after a kill" });
        if self.rng.bool() {
            self.reach("replicas killed with their primary");
            self.restart(&self.others(old), false);
        }
        self.replace(old, heir)
    }

    /// `WAIT` counts memory, so only what `WAITAOF` has confirmed is sure to survive this.
    fn lose_all_power(&mut self, old: MachineId, heir: MachineId) -> MachineId {
        (0..self.machines).for_each(|machine| self.world.borrow_mut().bring_down(machine, true));
        self.world.borrow_mut().checker.group.confirmed.clear();
        if self.rng.u8(..3) == 0 {
            self.start_again(&Vec::from_iter(0..self.machines));
            return old;
        }
        self.reach("promotion after all have lost power");
        self.start_again(&self.others(old));
        self.replace(old, heir)
    }

    fn replace(&mut self, old: MachineId, heir: MachineId) -> MachineId {
        let replicas: Vec<_> = self.others(heir).into_iter().filter(|&machine| machine != old).collect();
        // A crash may have taken what it knew of its siblings. They greet it before a Sentinel would act.
        self.run_until_or(2000 * MS, |world| {
            let knows = |state: &ServerState| {
                replicas.iter().all(|&replica| state.siblings.contains(&endpoint_of(replica)))
            };
            world.state_on(heir).is_some_and(knows)
        });
        self.promote(heir);
        replicas.iter().for_each(|&replica| self.point(replica, Some(heir)));
        self.keep_busy(MS);
        self.run_until("the replicas to turn", |world| {
            replicas.iter().all(|&replica| follows(world, replica, heir))
        });
        // Or it comes back as a primary, and has to be told.
        if self.rng.bool() {
            self.world.borrow_mut().machines[old].follows = Some(heir);
        }
        self.start_again(&[old]);
        heir
    }

    fn promote(&mut self, heir: MachineId) {
        let lineage_of = |machine| {
            self.world
                .borrow()
                .state_on(machine)
                .map(|state| (state.history.id, state.config.replicaof.clone()))
        };
        let own = lineage_of(heir);
        let is_apart =
            |(history, primary)| own.as_ref().is_none_or(|own| own.0 != history && own.1 != primary);
        let has_missed_failover = (0..self.machines).filter_map(lineage_of).any(is_apart);
        // For a person, a replica takes nothing from a sibling that has another history and another primary.
        if self.rng.u8(..3) == 0 || has_missed_failover {
            self.reach("promotion by a Sentinel");
            self.world.borrow_mut().machines[heir].follows = None;
            let promote = vec!["CLIENT SETNAME sentinel-0-cmd".into(), "REPLICAOF NO ONE".into()];
            self.tell(heir, &[promote, audit()].concat());
        } else {
            self.reach("promotion by a person");
            self.point(heir, None);
        }
        self.keep_busy(300);
        self.run_until("the promotion", |world| leads(world, heir));
    }

    /// Has all others follow the primary, if they do not yet.
    fn regroup(&mut self, primary: MachineId) {
        self.world.borrow_mut().machines[primary].follows = None;
        for machine in self.others(primary) {
            self.world.borrow_mut().machines[machine].follows = Some(primary);
            self.run_until_or(PATIENCE, is_settled);
            if !follows(&self.world.borrow(), machine, primary) {
                self.point(machine, Some(primary));
            }
        }
        for machine in self.others(primary) {
            self.run_until_or(3000 * MS, |world| is_in_step(world, machine));
            // It guards data that the primary lacks.
            if !is_in_step(&self.world.borrow(), machine) {
                self.point(machine, Some(primary));
            }
        }
        self.run_until("the group", |world| is_converged(world) && is_answered(world));
        (0..self.machines).for_each(|machine| self.tell(machine, &audit()));
        self.run_until("the audit", is_answered);
        self.world.borrow_mut().checker.servers.iter_mut().for_each(|server| server.is_failing_over = false);
    }
}

fn is_changing(state: &ServerState) -> bool {
    state.role().is_handing_over() || state.role().promotion().is_some()
}

fn is_settled(world: &World) -> bool {
    (0..world.machines.len()).all(|machine| {
        world.is_serving(machine) && world.state_on(machine).is_some_and(|state| !is_changing(state))
    })
}

fn leads(world: &World, machine: MachineId) -> bool {
    world.state_on(machine).is_some_and(|state| matches!(state.role(), Role::Primary(_)))
}

fn follows(world: &World, machine: MachineId, primary: MachineId) -> bool {
    world.state_on(machine).is_some_and(|state| state.role().primary() == Some(&endpoint_of(primary)))
}

impl World {
    /// The audit has shown that every copy is the model at the primary's position.
    fn check_survivors(&mut self, primary: MachineId) {
        let Some(process) = self.machines[primary].process else { return };
        let (checker, now) = (&mut self.checker, self.now);
        let end = checker.servers[process].position;
        let promised = [
            (&checker.group.confirmed, "confirmed", "confirmed write outlived a fault"),
            (&checker.group.synced, "synced", "write synced on a replica outlived a fault"),
        ];
        for (marks, what, event) in promised {
            let lost = marks.iter().find(|&mark| !checker.histories.holds(end, mark));
            checker.report.reach_if(marks.iter().any(|mark| mark.history != end.history), event);
            checker.report.require(lost.is_none(), Broken::Survival, now, || {
                format!("machine {primary} leads at {end:?}, without the {what} write at {lost:?}")
            });
        }
    }
}
