//! The part of a run in which disks fail and machines lose power. The roles stay as they are.

use quorate::shard::{ControlEvent, Signal};

use crate::cluster::{Input, MachineId};
use crate::scenario::{Scenario, is_answered};
use crate::workload::audit;
use crate::world::{MS, Micros, advance};

impl Scenario {
    pub fn play_outages(&mut self) {
        self.world.borrow_mut().is_rough = true;
        self.clients = [0, 0, 0, 0, self.machines - 1].map(|machine| (machine, None)).into();
        for _ in 0..8 {
            let machine = if self.rng.u8(..4) > 0 { 0 } else { self.rng.usize(..self.machines) };
            self.world.borrow_mut().disk(machine).latency = [60, 500, 3 * MS][self.rng.usize(..3)];
            for _ in 0..self.rng.usize(1..5) {
                self.trouble_disk(machine);
                let pace = [100, 1000, 10_000][self.rng.usize(..3)];
                self.keep_busy(pace);
            }
            self.black_out(machine);
        }
        self.run_until("the replies", is_answered);
        self.world.borrow_mut().is_rough = false;
    }

    pub fn keep_busy(&mut self, pace: Micros) {
        for _ in 0..self.rng.usize(..12) {
            self.use_a_client();
            advance(&self.world, self.rng.u64(..pace));
        }
    }

    fn trouble_disk(&mut self, machine: MachineId) {
        let now = self.world.borrow().now;
        match self.rng.u8(..12) {
            0 => self.world.borrow_mut().disk(machine).full_until = now + self.rng.u64(..20 * MS),
            1 | 2 => self.world.borrow_mut().disk(machine).fails_next_sync = true,
            // Time for retries, marks and the sync of each second.
            3 => advance(&self.world, self.rng.u64(..1200 * MS)),
            4 => {
                let mut world = self.world.borrow_mut();
                let process = world.machines[machine].process.expect("it is restarted at once");
                let worker = world.any_worker_of(process);
                world.stall_shard(worker, self.rng.u64(..10 * MS));
            }
            5..10 => {
                let chores = self.workload.chores();
                self.tell(machine, &chores);
            }
            _ => {}
        }
    }

    fn black_out(&mut self, machine: MachineId) {
        let has_stopped = self.rng.u8(..5) == 0 && self.shut_down(machine);
        let victims = if self.rng.u8(..4) == 0 { 0..self.machines } else { machine..machine + 1 };
        loop {
            let loses_power = has_stopped || self.rng.u8(..3) > 0;
            victims.clone().for_each(|victim| self.world.borrow_mut().bring_down(victim, loses_power));
            // Longer than any clock lags.
            advance(&self.world, 10 * MS);
            victims.clone().for_each(|victim| self.start(victim));
            if self.rng.u8(..3) > 0 {
                break;
            }
            let longest = [100, 1000, 5000][self.rng.usize(..3)];
            advance(&self.world, self.rng.u64(..longest));
        }
        self.run_until("the start", |world| {
            (0..world.machines.len()).all(|machine| world.is_serving(machine))
        });
        victims.for_each(|victim| self.tell(victim, &audit()));
    }

    /// Returns whether it has exited in time. If so, it must have synced all that it had answered.
    fn shut_down(&mut self, machine: MachineId) -> bool {
        let process = self.world.borrow().machines[machine].process.expect("it is restarted at once");
        let first = self.world.borrow().processes[process].workers.start;
        self.world.borrow_mut().disk(machine).fails_next_sync |= self.rng.u8(..4) == 0;
        self.world
            .borrow_mut()
            .deliver(first, Input::Message(ControlEvent::Signal(Signal::Terminate).into()));
        for _ in 0..300 {
            advance(&self.world, 200);
            let world = &mut *self.world.borrow_mut();
            if world.processes[process].has_stopped {
                world.checker.report.reach("clean stop");
                if world.state_on(machine).is_some_and(|state| state.config.persistence.is_log_on) {
                    world.checker.promises[machine].note_clean_stop();
                }
                return true;
            }
        }
        false
    }
}
