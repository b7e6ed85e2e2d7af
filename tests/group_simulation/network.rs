//! A network that drops in silence, in either direction. As with TCP, what was sent arrives once the way is open again.

use quorate::group::{EtcdRequest, Status};
use quorate::net::Endpoint;

use crate::planted::Planted;
use crate::process::Input;
use crate::shards::Opening;
use crate::world::{Event, MachineId, Micros, ProcessId, World};

/// A machine, or etcd.
pub type Node = usize;
pub const ETCD: Node = 15;
const LATENCY: u64 = 600;

#[derive(Default)]
pub struct Network {
    /// A bit for each node that this one's packets do not reach.
    blocked: [u16; ETCD + 1],
    held_up: Vec<Packet>,
}

pub struct Packet {
    from: Node,
    to: Node,
    body: Body,
}

pub enum Body {
    /// On a connection that is open.
    For(ProcessId, Input),
    /// For whoever listens there, once both directions work.
    Dial(ProcessId, Endpoint, Dialled),
    Etcd(ProcessId, u64, EtcdRequest),
}

pub enum Dialled {
    Call(u64, Box<Status>),
    Open(Opening),
}

impl Network {
    pub fn is_open(&self, from: Node, to: Node) -> bool {
        self.blocked[from] & 1 << to == 0
    }

    pub fn block(&mut self, from: Node, to: Node) {
        self.blocked[from] |= u16::from(from != to) << to;
    }

    pub fn cut(&mut self, one: Node, other: Node) {
        self.block(one, other);
        self.block(other, one);
    }
}

impl World {
    pub fn send(&mut self, from: Node, to: Node, body: Body) {
        self.soon(LATENCY, Event::Arrive(Packet { from, to, body }));
    }

    pub fn send_to(&mut self, from: MachineId, to: ProcessId, input: Input) {
        self.send(from, to.machine, Body::For(to, input));
    }

    pub fn send_later(&mut self, after: Micros, from: MachineId, to: ProcessId, input: Input) {
        let at = self.now + after + self.delay(LATENCY);
        self.schedule(at, Event::Arrive(Packet { from, to: to.machine, body: Body::For(to, input) }));
    }

    /// Nothing answers at an address that no machine has.
    pub fn dial(&mut self, from: ProcessId, address: &Endpoint, dialled: Dialled) {
        if let Some(machine) = self.machine_at(address) {
            self.send(from.machine, machine, Body::Dial(from, address.clone(), dialled));
        }
    }

    pub fn arrive(&mut self, packet: Packet) {
        let Packet { from, to, .. } = packet;
        let needs_both =
            !matches!(packet.body, Body::For(..)) && self.planted != Some(Planted::HeartbeatUnanswered);
        if !self.network.is_open(from, to) || needs_both && !self.network.is_open(to, from) {
            return self.network.held_up.push(packet);
        }
        match packet.body {
            Body::For(id, input) => self.hand_in(id, input),
            Body::Etcd(id, number, request) => self.serve_etcd(id, number, request),
            Body::Dial(caller, address, dialled) => {
                match (self.running_on(to).filter(|_| self.machines[to].address == address), dialled) {
                    (Some(id), Dialled::Call(number, status)) => {
                        self.hand_in(id, Input::Call { caller, address, number, status })
                    }
                    (Some(id), Dialled::Open(opening)) => self.hand_in(id, Input::Open(caller, opening)),
                    (None, Dialled::Call(number, _)) => {
                        self.send_to(to, caller, Input::Answer { by: None, address, number, status: None })
                    }
                    (None, Dialled::Open(opening)) => self.send_to(to, caller, Input::Closed(opening.link)),
                }
            }
        }
    }

    pub fn heal(&mut self) {
        self.tell(|| "the network heals".into());
        self.network.blocked = Default::default();
        for packet in std::mem::take(&mut self.network.held_up) {
            let delay = self.rng.u64(1..200_000);
            self.schedule(self.now + delay, Event::Arrive(packet));
        }
    }
}
