//! One run of a server: a real `Member`, and its way to everything else.

use std::collections::VecDeque;

use quorate::base::time::Moment;
use quorate::base::{History, Id, Offset};
use quorate::group::{
    Entry, EtcdRequest, Evidence, Identity, Instruction, Member, Membership, Obstacle, Order, Outside,
    Pledge, ServerView, Status,
};
use quorate::net::Endpoint;

use crate::disk::Files;
use crate::log::Log;
use crate::network::Dialled;
use crate::planted::Planted;
use crate::shards::{LinkId, Opening, Shards};
use crate::world::{Event, MS, MachineId, Micros, ProcessId, World};

pub struct Process {
    pub id: ProcessId,
    member: Member,
    pub shards: Shards,
    pub paused_until: Micros,
    /// Until then its shards are busy, while its member goes on.
    pub busy_until: Micros,
    pub etcd_request: Option<u64>,
    instructions: VecDeque<Instruction>,
    lines: Vec<Line>,
    poll_at: Option<Micros>,
}

struct Line {
    address: Endpoint,
    call: u64,
    /// Set while the connection is open.
    peer: Option<ProcessId>,
}

pub enum Input {
    Poll,
    Order(Order),
    Call {
        caller: ProcessId,
        address: Endpoint,
        number: u64,
        status: Box<Status>,
    },
    /// Without a status, the connection has failed.
    Answer {
        by: Option<ProcessId>,
        address: Endpoint,
        number: u64,
        status: Option<Box<Status>>,
    },
    /// Without a value, the request has failed.
    Etcd(u64, Option<Option<Entry>>),
    Stored(Box<Membership>),

    // The rest are for the shards.
    Barrier,
    Redial(LinkId),
    Open(ProcessId, Opening),
    Stream {
        from: ProcessId,
        link: LinkId,
        history: History,
        log: Log,
        is_full: bool,
    },
    Ack(LinkId, Offset),
    Closed(LinkId),
    Written(Box<Files>, u64),
    Write {
        sent: Micros,
    },
    Read,
}

/// The member's side of the world, for one poll.
struct Surroundings<'a> {
    world: &'a mut World,
    id: ProcessId,
    lease: &'a mut Moment,
    etcd_request: &'a mut Option<u64>,
    instructions: &'a mut VecDeque<Instruction>,
    lines: &'a mut Vec<Line>,
}

impl Outside for Surroundings<'_> {
    fn ask_etcd(&mut self, request: EtcdRequest) {
        assert!(self.etcd_request.is_none(), "two requests to etcd at once");
        let number = *self.etcd_request.insert(self.world.next_serial());
        self.world.ask_etcd(self.id, number, request);
    }

    fn store(&mut self, membership: Membership) {
        self.world.soon(4 * MS, Event::Input(self.id, Input::Stored(Box::new(membership))));
    }

    fn call(&mut self, to: &Endpoint, mut status: Status) {
        let (number, caller) = (self.world.next_serial(), self.id);
        self.world.tamper_with_status(&mut status);
        let known = self.lines.extract_if(.., |line| line.address == *to).next();
        let peer = known
            .and_then(|line| line.peer)
            .filter(|&peer| peer == caller || self.world.running_on(peer.machine) == Some(peer));
        self.lines.push(Line { address: to.clone(), call: number, peer });
        let status = Box::new(status);
        match peer {
            Some(peer) => self.world.send_to(
                caller.machine,
                peer,
                Input::Call { caller, address: to.clone(), number, status },
            ),
            None => self.world.dial(caller, to, Dialled::Call(number, status)),
        }
    }

    fn hang_up(&mut self, to: &Endpoint) {
        self.lines.retain(|line| line.address != *to);
    }

    fn instruct(&mut self, instruction: Instruction) {
        self.instructions.push_back(instruction);
        self.world.soon(MS, Event::Input(self.id, Input::Barrier));
    }

    fn set_lease(&mut self, until: Moment) {
        *self.lease = until;
    }
}

impl World {
    pub fn start(&mut self, machine: MachineId) {
        self.tell(|| format!("{machine} starts"));
        let (mut run, fresh, seed) = (Id::random(&mut self.rng), Id::random(&mut self.rng), self.rng.u64(..));
        let host = &mut self.machines[machine];
        host.runs += 1;
        let (id, files, mut stored) =
            (ProcessId { machine, run: host.runs }, host.disk.written.clone(), host.disk.membership.clone());
        let mut evidence = Evidence {
            run: files.as_ref().and_then(|files| files.member_run),
            is_clean: files.as_ref().is_some_and(|files| files.is_clean),
            has_log: files.is_some(),
            was_replica: false,
        };
        host.disk.written.iter_mut().for_each(|files| files.is_clean = false);
        host.disk.sync();
        let boot = host.disk.boots.to_string();
        self.tamper_with_start(&mut run, &mut stored, &mut evidence);
        let shards = Shards::new(id, run, files, History::new(fresh));
        let identity = Identity {
            key: "key".into(),
            run,
            boot,
            host: String::new(),
            sentinel_port: 0,
            contact: <_>::default(),
            evidence,
            seed,
        };
        let member =
            Member::new(identity, stored, &self.view_of(&shards), self.machines[machine].moment(self.now));
        self.machines[machine].process = Some(Process {
            id,
            member,
            shards,
            paused_until: 0,
            busy_until: 0,
            etcd_request: None,
            instructions: VecDeque::new(),
            lines: Vec::new(),
            poll_at: Some(self.now),
        });
        self.hand_in(id, Input::Poll);
    }

    fn view_of(&self, shards: &Shards) -> ServerView {
        let mut view = shards.view(self);
        self.tamper_with_view(shards, &mut view);
        view
    }

    pub fn hand_in(&mut self, id: ProcessId, input: Input) {
        let Some(mut process) = self.machines[id.machine].process.take_if(|process| process.id == id) else {
            return;
        };
        let is_for_member = matches!(
            input,
            Input::Poll
                | Input::Order(_)
                | Input::Call { .. }
                | Input::Answer { .. }
                | Input::Etcd(..)
                | Input::Stored(_)
        );
        let free_at = process.paused_until.max(if is_for_member { 0 } else { process.busy_until });
        let is_from_disk = matches!(input, Input::Stored(_) | Input::Written(..));
        let free_at =
            free_at.max(if is_from_disk { self.machines[id.machine].disk.stalled_until } else { 0 });
        if self.now < free_at {
            self.soon_after(free_at, Event::Input(id, input));
        } else if is_for_member {
            self.hand_to_member(&mut process, input);
        } else if let Input::Barrier = input {
            let instruction = process.instructions.pop_front().expect("each has its barrier");
            process.shards.obey(instruction, self);
            self.poll(&mut process);
        } else {
            process.shards.handle(input, self);
        }
        self.machines[id.machine].process = Some(process);
    }

    fn soon_after(&mut self, moment: Micros, event: Event) {
        let delay = self.rng.u64(..MS);
        self.schedule(moment + delay, event);
    }

    fn hand_to_member(&mut self, process: &mut Process, input: Input) {
        let (machine, member) = (process.id.machine, &mut process.member);
        let now = self.machines[machine].moment(self.now);
        match input {
            Input::Poll if process.poll_at.take_if(|at| *at <= self.now).is_none() => return,
            Input::Order(order) => member.handle_order(order, now),
            Input::Call { caller, address, number, status } => {
                let caller_record = status.record.clone();
                let mut status = member.handle_call(*status, now).map(Box::new);
                status.iter_mut().for_each(|status| self.tamper_with_answer(status, caller_record.clone()));
                self.send_to(
                    machine,
                    caller,
                    Input::Answer { by: Some(process.id), address, number, status },
                );
            }
            Input::Answer { by, address, number, status } => {
                let Some(line) = process.lines.iter_mut().find(|line| line.call == number) else { return };
                line.peer = by.filter(|_| status.is_some());
                member.handle_answer(&address, status.map(|status| *status).ok_or_else(String::new), now);
            }
            Input::Etcd(number, _) if process.etcd_request.take_if(|asked| *asked == number).is_none() => {
                return;
            }
            Input::Etcd(_, value) => {
                member.handle_etcd(value.ok_or_else(|| Obstacle::new("etcd", "", "")), now)
            }
            Input::Stored(mut membership) => {
                membership.record.take_if(|_| self.planted == Some(Planted::StoreNoRecord));
                if self.machines[machine].pledge != Pledge::Memory {
                    self.machines[machine].disk.membership = Some(*membership);
                }
                member.handle_stored(Ok(()), now);
            }
            _ => {}
        }
        self.poll(process);
    }

    fn poll(&mut self, process: &mut Process) {
        let Process { id, member, shards, etcd_request, instructions, lines, .. } = process;
        let (view, now) = (self.view_of(shards), self.machines[id.machine].moment(self.now));
        let lease = &mut shards.lease;
        let until = member.poll(
            &view,
            now,
            &mut Surroundings { world: self, id: *id, lease, etcd_request, instructions, lines },
        );
        let at = self.machines[id.machine].when(until).max(self.now + 1);
        if process.poll_at.is_none_or(|due| at < due) {
            process.poll_at = Some(at);
            self.schedule(at, Event::Input(process.id, Input::Poll));
        }
    }

    /// What each member makes of it, for the message of a failure.
    pub fn stoppages(&self) -> String {
        let outlooks = self.machines.iter().flat_map(|machine| &machine.process).map(|process| {
            let outlook = process.member.outlook(&self.view_of(&process.shards));
            (
                process.id.machine,
                outlook.epoch,
                outlook.stoppage.or(outlook.exclusion).map(|obstacle| obstacle.cause),
            )
        });
        format!("{:?}", Vec::from_iter(outlooks))
    }
}
