//! Connections that deliver in random pieces, fill up, stall and get cut.

use bytes::{Bytes, BytesMut};
use quorate::net::SocketId;

use crate::cluster::{Input, MachineId, WorkerId};
use crate::report::Broken;
use crate::world::{Event, Micros, World};

/// The two ends of a connection are neighbours; the one that dialled is even.
pub type EndId = usize;

pub fn other(end: EndId) -> EndId {
    end ^ 1
}

#[derive(Default)]
pub struct End {
    /// The shard that has it or is about to. `None` for a client, and once closed.
    pub worker: Option<WorkerId>,
    pub socket: Option<SocketId>,
    pub is_client: bool,
    /// Whether a primary sends its stream from here.
    pub is_feed: bool,
    pub is_reading: bool,
    pub incoming: BytesMut,
    /// What follows the incoming bytes.
    ending: Option<Ending>,
    pub is_cut: bool,
    stalled_until: Micros,
    pub is_sending: bool,
    waits_for_room: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    Orderly,
    Reset,
}

impl World {
    fn new_connection(&mut self, dialler: End) -> EndId {
        self.ends.extend([dialler, End::default()]);
        self.ends.len() - 2
    }

    pub fn adopt(&mut self, worker: WorkerId, end: EndId) -> SocketId {
        *self.ends[end].socket.insert(self.workers[worker].sockets.insert(end))
    }

    pub fn dial(&mut self, worker: WorkerId, machine: MachineId) -> SocketId {
        let end = self.new_connection(End { worker: Some(worker), ..End::default() });
        self.schedule_soon(Event::Connect(end, machine));
        self.adopt(worker, end)
    }

    pub fn complete_dial(&mut self, end: EndId, machine: MachineId) {
        let Some(worker) = self.ends[end].worker else { return };
        if self.accept(other(end), machine) {
            self.deliver(worker, Input::Connected(end, machine));
        } else {
            self.cut(end, [true, false]);
            self.set_reading(end, true);
        }
    }

    fn accept(&mut self, end: EndId, machine: MachineId) -> bool {
        let Some(process) = self.machines[machine].process else { return false };
        let worker = self.any_worker_of(process);
        self.ends[end].worker = Some(worker);
        self.schedule_soon(Event::Deliver(worker, Input::Accepted(end)));
        true
    }

    pub fn connect_client(&mut self, machine: MachineId) -> Option<EndId> {
        let process = self.machines[machine].process.filter(|_| self.is_serving(machine))?;
        let end = self.new_connection(End { is_client: true, ..End::default() });
        self.accept(other(end), machine);
        self.checker.add_connection(end, process);
        Some(end)
    }

    pub fn set_reading(&mut self, end: EndId, reading: bool) {
        self.ends[end].is_reading = reading;
        self.schedule_soon(Event::Arrive(end));
    }

    pub fn transmit(&mut self, from: EndId, bytes: &[u8]) {
        let to = other(from);
        if self.ends[to].is_client {
            self.checker.note_received(to, bytes, self.now);
        } else if !self.ends[to].is_cut {
            self.ends[to].incoming.extend_from_slice(bytes);
            self.schedule_soon(Event::Arrive(to));
        }
    }

    pub fn send(&mut self, from: EndId, bytes: Bytes) {
        assert!(!self.ends[from].is_sending, "a send began before the last had completed");
        (self.ends[from].is_sending, self.ends[from].waits_for_room) = (true, true);
        let bytes = self.tamper(from, bytes);
        self.transmit(from, &bytes);
        self.complete_send(from);
    }

    fn complete_send(&mut self, end: EndId) {
        if self.ends[other(end)].incoming.len() <= self.window
            && std::mem::take(&mut self.ends[end].waits_for_room)
            && let Some(worker) = self.ends[end].worker
        {
            self.schedule_soon(Event::Deliver(worker, Input::Sent(end)));
        }
    }

    pub fn arrive(&mut self, id: EndId) {
        let end = &self.ends[id];
        let has_news = end.is_reading && (!end.incoming.is_empty() || end.ending.is_some());
        match end.worker.filter(|_| has_news) {
            Some(_) if end.stalled_until > self.now => self.schedule(end.stalled_until, Event::Arrive(id)),
            Some(worker) => self.deliver(worker, Input::Readable(id)),
            None => {}
        }
    }

    /// Takes a piece of what has arrived, or the news that no more will.
    pub fn receive(&mut self, id: EndId) -> Result<Bytes, Ending> {
        let len = self.ends[id].incoming.len();
        if len == 0 {
            return self.ends[id].ending.take().map_or(Ok(Bytes::new()), Err);
        }
        let piece = if self.one_in(3) { self.rng.usize(1..=len) } else { len };
        let bytes = self.ends[id].incoming.split_to(piece).freeze();
        if piece < len || self.ends[id].ending.is_some() {
            self.schedule_soon(Event::Arrive(id));
        }
        self.complete_send(other(id));
        self.forge_acknowledgement(id);
        Ok(bytes)
    }

    /// Takes the end away from its shard.
    pub fn release(&mut self, id: EndId) {
        let end = &mut self.ends[id];
        end.is_reading = false;
        if let (Some(worker), Some(socket)) = (end.worker.take(), end.socket.take()) {
            self.workers[worker].sockets.remove(socket);
        }
    }

    pub fn close(&mut self, id: EndId) {
        self.release(id);
        if let Some(connection) = self.checker.connections.remove(&other(id)) {
            let is_expected = connection.is_evicted || self.ends[id].is_cut;
            self.checker
                .report
                .require(is_expected, Broken::Reply, self.now, || "a client was cut off".into());
        }
        if self.ends[id].waits_for_room {
            self.ends[other(id)].incoming.truncate(self.window);
        }
        if !std::mem::replace(&mut self.ends[id].is_cut, true) {
            self.ends[other(id)].ending = Some(Ending::Orderly);
            self.schedule_soon(Event::Arrive(other(id)));
        }
        self.ends[id].incoming = BytesMut::new();
        self.complete_send(other(id));
    }

    /// Loses whatever is under way. `is_noticed` is for this end and the other.
    pub fn cut(&mut self, id: EndId, is_noticed: [bool; 2]) {
        for (id, is_noticed) in [id, other(id)].into_iter().zip(is_noticed) {
            (self.ends[id].is_cut, self.ends[id].incoming) = (true, BytesMut::new());
            if is_noticed {
                self.ends[id].ending = Some(Ending::Reset);
                self.schedule_soon(Event::Arrive(id));
            }
            self.complete_send(other(id));
        }
    }

    /// Holds up the bytes on their way to this end.
    pub fn stall_link(&mut self, end: EndId, span: Micros) {
        self.checker.report.reach("link stalled");
        self.ends[end].stalled_until = self.now + span;
    }

    /// Holds up most of what is on its way to a replica.
    pub fn stall_links_of(&mut self, machine: MachineId, span: Micros) {
        for id in (0..self.ends.len()).step_by(2) {
            let process = self.ends[id].worker.map(|worker| self.workers[worker].process);
            if process.is_some() && process == self.machines[machine].process && !self.one_in(4) {
                self.stall_link(id, span);
            }
        }
    }

    /// The replica's end of some link.
    pub fn any_link(&mut self) -> Option<EndId> {
        let is_open = |&id: &EndId| self.ends[id].worker.is_some() && !self.ends[id].is_cut;
        let links: Vec<_> = (0..self.ends.len()).step_by(2).filter(is_open).collect();
        self.rng.choice(links)
    }
}
