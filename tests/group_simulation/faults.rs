//! What can happen to a machine or the network, and what an operator does.

use quorate::group::{Order, Pledge};
use quorate::net::Endpoint;

use crate::disk::Disk;
use crate::network::{ETCD, Node};
use crate::planted::Planted;
use crate::process::Input;
use crate::world::{Machine, MachineId, Micros, World};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Clean,
    Kill,
    PowerLoss,
    Wipe,
}

impl World {
    fn new_address(&mut self, machine: MachineId) -> Endpoint {
        Endpoint { host: machine.to_string(), port: self.next_serial() as u16 }
    }

    pub fn add_machine(&mut self, pledge: Pledge) -> MachineId {
        let machine = self.machines.len();
        // The slowest runs at nine tenths of the rate of the fastest.
        let slowest = if self.planted == Some(Planted::DriftBeyondMargin) { 0.52 } else { 0.95 };
        let rate = if self.is_rough { [slowest, 1.0, 1.05][self.rng.usize(..3)] } else { 1.0 };
        let skew_ms = [0, 0, 40, -3000, 60_000][self.rng.usize(..5)];
        let priority =
            if machine > 0 && self.is_rough { [100, 100, 10, 0][self.rng.usize(..4)] } else { 100 };
        let (address, disk) = (self.new_address(machine), Disk::default());
        self.machines.push(Machine {
            address,
            process: None,
            runs: 0,
            disk,
            pledge,
            priority,
            rate,
            skew_ms,
            is_retired: false,
        });
        self.start(machine);
        machine
    }

    pub fn members(&self) -> Vec<MachineId> {
        (0..self.machines.len()).filter(|&machine| !self.machines[machine].is_retired).collect()
    }

    /// The one that serves the latest epoch.
    pub fn primary(&self) -> Option<MachineId> {
        let serving = self
            .machines
            .iter()
            .flat_map(|machine| &machine.process)
            .filter(|process| process.shards.terms().is_some());
        serving.max_by_key(|process| process.shards.history_id()).map(|process| process.id.machine)
    }

    pub fn stop(&mut self, machine: MachineId, ending: Ending) {
        self.tell(|| format!("{machine} ends: {ending:?}"));

        if let Some(mut process) = self.machines[machine].process.take() {
            if ending != Ending::PowerLoss {
                process.shards.drop_feeds(self);
                process.shards.hang_up(self);
            }
            if ending == Ending::Clean && self.machines[machine].pledge != Pledge::Memory {
                self.machines[machine].disk.written = Some(process.shards.files(true));
                self.machines[machine].disk.sync();
            }
        }
        let disk = &mut self.machines[machine].disk;
        match ending {
            Ending::Clean | Ending::Kill => {}
            Ending::PowerLoss => disk.lose_power(),
            Ending::Wipe => {
                let membership =
                    disk.membership.take().filter(|_| self.planted == Some(Planted::KeepIdentityWhenWiped));
                *disk = Disk { membership, ..Disk::default() };
            }
        }
        // A member that loses its files forgets its primary's time too.
        self.checker.expired.take_if(|_| self.machines[machine].disk.membership.is_none());
        let reign =
            self.etcd.backups.iter().map(|entry| &entry.record.reign).max_by_key(|reign| reign.version());
        let copies = self.machines.iter().filter_map(|machine| {
            let running = machine.process.as_ref().map(|process| &process.shards);
            let member = running.and_then(|shards| Some(shards.assignment.as_ref()?.member));
            reign?.seat(member.or(machine.disk.membership.as_ref().map(|stored| stored.member))?)?;
            running.map(|shards| shards.log.clone()).or(machine
                .disk
                .written
                .as_ref()
                .map(|files| files.log.clone()))
        });
        self.checker.limit_to(copies);
    }

    pub fn start_if_down(&mut self, machine: MachineId) {
        if self.machines[machine].process.is_none() && !self.machines[machine].is_retired {
            self.start(machine);
        }
    }

    pub fn relocate(&mut self, machine: MachineId) {
        self.stop(machine, Ending::Kill);
        self.checker.reach("member moved");
        self.machines[machine].address = self.new_address(machine);
        self.start(machine);
    }

    pub fn pause(&mut self, machine: MachineId, span: Micros) {
        self.tell(|| format!("{machine} is paused for {} ms", span / 1000));
        self.machines[machine].process.iter_mut().for_each(|process| process.paused_until = self.now + span);
    }

    pub fn keep_busy(&mut self, machine: MachineId, span: Micros) {
        self.tell(|| format!("{machine} is busy for {} ms", span / 1000));
        self.machines[machine].process.iter_mut().for_each(|process| process.busy_until = self.now + span);
    }

    pub fn stall_disk(&mut self, machine: MachineId, span: Micros) {
        self.tell(|| format!("the disk of {machine} stalls for {} ms", span / 1000));
        self.machines[machine].disk.stalled_until = self.now + span;
    }

    pub fn order(&mut self, machine: MachineId, order: Order) {
        self.tell(|| format!("{machine} is given {order:?}"));
        self.running_on(machine).into_iter().for_each(|id| self.hand_in(id, Input::Order(order)));
    }

    pub fn nodes(&self) -> Vec<Node> {
        (0..self.machines.len()).chain([ETCD]).collect()
    }

    /// Drops what `side` sends to the rest, what it is sent, or both.
    pub fn partition(&mut self, side: &[Node], is_mute: bool, is_deaf: bool) {
        self.tell(|| format!("{side:?} are cut off: mute {is_mute}, deaf {is_deaf}"));
        for other in self.nodes().into_iter().filter(|node| !side.contains(node)) {
            for &node in side {
                is_mute.then(|| self.network.block(node, other));
                is_deaf.then(|| self.network.block(other, node));
            }
        }
    }

    /// Stops for good those that the record has as forgotten.
    pub fn retire_the_forgotten(&mut self) {
        for machine in self.members() {
            let member = self.machines[machine].disk.membership.as_ref().map(|stored| stored.member);
            let forgotten = self.etcd.value.iter().flat_map(|entry| &entry.record.reign.forgotten);
            if forgotten.into_iter().any(|&forgotten| Some(forgotten) == member) {
                self.checker.reach("member forgotten");
                self.stop(machine, Ending::Wipe);
                self.machines[machine].is_retired = true;
                self.sync_replicas = self.sync_replicas.min(self.members().len() - 1);
            }
        }
    }
}
