//! A model of a server's shards: they do their duty, replicate and log, and answer clients as far as the terms allow.

use std::collections::VecDeque;

use quorate::base::time::{Moment, UnixMs};
use quorate::base::{History, Id, MemberId, Offset, Position};
use quorate::group::{Assignment, Duty, Handover, Instruction, LinkView, Pledge, ServerView, Terms};

use crate::disk::Files;
use crate::log::{Log, Write};
use crate::network::Dialled;
use crate::planted::Planted;
use crate::process::Input;
use crate::world::{Event, MS, Micros, ProcessId, TIMEOUT, World};

pub type LinkId = u64;
/// A shorter step back of the clock is waited out.
const TOLERATED_LAG_MS: i64 = 100;

pub struct Opening {
    pub link: LinkId,
    member: Option<MemberId>,
    run: Id,
    position: Position,
    /// The data that it is to fetch.
    wanted: Option<Position>,
}

struct Feed {
    link: LinkId,
    to: ProcessId,
    view: Option<LinkView>,
    is_full: bool,
}

struct Upstream {
    link: LinkId,
    /// Set once the sync has begun.
    source: Option<ProcessId>,
    acknowledged: Option<Offset>,
}

pub struct Shards {
    id: ProcessId,
    run: Id,
    history: History,
    pub log: Log,
    pub assignment: Option<Assignment>,
    assigned_at: Offset,
    pub lease: Moment,
    not_before: UnixMs,
    has_been_member: bool,
    upstream: Option<Upstream>,
    feeds: Vec<Feed>,
    /// Counts full syncs. The log is of no use from one until its base is written.
    dataset: u64,
    logged: Option<Offset>,
    is_writing: bool,
    /// Each with when it was sent.
    held: VecDeque<(Offset, Micros)>,
    /// What reads show.
    shown: Offset,
    switch_until: Option<Micros>,
}

impl Shards {
    pub fn new(id: ProcessId, run: Id, files: Option<Files>, fresh: History) -> Shards {
        let files =
            files.unwrap_or(Files { history: fresh, log: Log::default(), member_run: None, is_clean: false });
        Shards {
            id,
            run,
            logged: Some(files.log.offset()),
            history: files.history,
            log: files.log,
            assignment: None,
            assigned_at: Offset(0),
            lease: Moment(0),
            not_before: UnixMs(0),
            has_been_member: files.member_run.is_some(),
            upstream: None,
            feeds: Vec::new(),
            dataset: 0,
            is_writing: false,
            held: VecDeque::new(),
            shown: Offset(0),
            switch_until: None,
        }
    }

    pub fn duty(&self) -> &Duty {
        self.assignment.as_ref().map_or(&Duty::Wait, |assignment| &assignment.duty)
    }

    pub fn terms(&self) -> Option<&Terms> {
        if let Duty::Lead { terms, .. } = self.duty() { terms.as_ref() } else { None }
    }

    pub fn history_id(&self) -> Id {
        self.history.id
    }

    fn position(&self) -> Position {
        Position { history: self.history.clone(), offset: self.log.offset() }
    }

    pub fn files(&self, is_clean: bool) -> Files {
        let member_run = self.has_been_member.then_some(self.run);
        Files { history: self.history.clone(), log: self.log.clone(), member_run, is_clean }
    }

    fn kept(&self, world: &World) -> Option<Offset> {
        let has_no_log = world.machines[self.id.machine].pledge == Pledge::Memory;
        if has_no_log || world.planted == Some(Planted::ConfirmUnlogged) {
            Some(Offset::MAX)
        } else {
            self.logged
        }
    }

    fn time(&self, world: &World) -> UnixMs {
        world.machines[self.id.machine].wall(world.now).max(self.not_before)
    }

    pub fn view(&self, world: &World) -> ServerView {
        let machine = &world.machines[self.id.machine];
        let is_settled = self.held.is_empty() || world.sync_replicas == 0;
        ServerView {
            serial: self.assignment.as_ref().map_or(0, |assignment| assignment.serial),
            assigned_at: self.assigned_at,
            position: self.position(),
            kept: self.kept(world),
            holds_data: self.log.writes().any(|(_, write)| matches!(write, Write::Key { .. })),
            time: self.time(world),
            is_receiving: self.upstream.as_ref().is_some_and(|upstream| upstream.source.is_some()),
            links: self.feeds.iter().filter_map(|feed| feed.view.clone()).collect(),
            handover: self.is_switching(world).then_some(Handover {
                target: None,
                deadline: self.switch_until.map(Moment),
                is_settled,
                is_forced: false,
            }),
            is_stopping: false,
            is_disk_failing: false,
            is_busy: false,
            address: machine.address.clone(),
            timeout: World::timeout(),
            sync_replicas: world.sync_replicas,
            may_degrade: world.may_degrade,
            priority: machine.priority,
            is_hidden: false,
            pledge: machine.pledge,
            guards_data: true,
        }
    }

    fn is_switching(&self, world: &World) -> bool {
        self.switch_until.is_some_and(|until| world.now < until)
    }

    pub fn obey(&mut self, instruction: Instruction, world: &mut World) {
        match instruction {
            Instruction::HandOver => self.switch_until = self.terms().map(|_| world.now + TIMEOUT),
            Instruction::KeepLeading(_) => self.switch_until = None,
            Instruction::DropClients => self.held.clear(),
            Instruction::Assign(assignment) => {
                let (before, is_new) = (
                    self.duty().clone(),
                    self.assignment.as_ref().map(|old| old.serial) != Some(assignment.serial),
                );
                self.assignment = Some(assignment);
                if is_new {
                    self.take_up(&before, world);
                    self.assigned_at = self.log.offset();
                }
            }
        }
    }

    fn take_up(&mut self, before: &Duty, world: &mut World) {
        let duty = self.duty().clone();
        world.tell(|| {
            let shown = format!("{duty:?}");
            format!("{} at offset {}: {}", self.id.machine, self.log.offset(), &shown[..shown.len().min(70)])
                + &self.terms().map_or(String::new(), |terms| {
                    format!(" serves, {} of {}", terms.need, terms.voters.len())
                })
        });
        if let (Duty::Lead { terms: old, history: led, .. }, Duty::Lead { terms: Some(new), history, .. }) =
            (before, &duty)
            && led == history
        {
            let event = match old {
                None => "failover",
                Some(_) if new.is_alone() => "primary alone",
                Some(old) if old.need != new.need => "need changed",
                Some(old) if old.voters.len() > new.voters.len() => "voter dropped",
                Some(_) => "voter added",
            };
            world.checker.reach(event);
            return self.release(world);
        }
        if self.is_switching(world) {
            world.checker.reach("planned switch");
        }
        (self.switch_until, self.held) = Default::default();
        if matches!(before, Duty::Lead { .. }) {
            self.drop_feeds(world);
        }
        if duty != Duty::Wait || world.planted != Some(Planted::AcknowledgeAfterSeal) {
            self.dial(world);
        }
        if let Duty::Lead { history, fork, not_before, .. } = duty {
            self.drop_feeds(world);
            self.history = self.history.fork(history, self.log.offset(), fork);
            let not_before =
                if world.planted == Some(Planted::IgnorePrimaryTime) { UnixMs(0) } else { not_before };
            let is_far_behind = not_before.0 - self.time(world).0 > TOLERATED_LAG_MS;
            self.not_before = if is_far_behind { self.not_before } else { self.not_before.max(not_before) };
            self.has_been_member = true;
            self.append(
                Write::First { deletes_until: if is_far_behind { not_before } else { UnixMs(0) } },
                world,
            );
            self.shown = self.log.offset();
        }
    }

    pub fn drop_feeds(&mut self, world: &mut World) {
        self.feeds
            .drain(..)
            .for_each(|feed| world.send_to(self.id.machine, feed.to, Input::Closed(feed.link)));
    }

    pub fn hang_up(&mut self, world: &mut World) {
        if let Some(Upstream { link, source: Some(source), .. }) = self.upstream.take() {
            world.send_to(self.id.machine, source, Input::Closed(link));
        }
    }

    fn dial(&mut self, world: &mut World) {
        self.hang_up(world);
        let (address, member, wanted) = match self.duty() {
            Duty::Follow { primary, .. } => (primary, self.assignment.as_ref().map(|own| own.member), None),
            Duty::Fetch { source, position } => (source, None, Some(position.clone())),
            _ => return,
        };
        let opening =
            Opening { link: world.next_serial(), member, run: self.run, position: self.position(), wanted };
        let upstream = Upstream { link: opening.link, source: None, acknowledged: None };
        world.dial(self.id, address, Dialled::Open(opening));
        self.upstream = Some(upstream);
    }

    fn append(&mut self, write: Write, world: &mut World) {
        self.log.push(write);
        self.feeds.iter().for_each(|feed| self.feed(feed, self.log.offset(), 0, world));
        self.write_log(world);
    }

    fn feed(&self, feed: &Feed, offset: Offset, after: Micros, world: &mut World) {
        let (history, log) = (self.history.clone(), self.log.up_to(offset).clone());
        let stream = Input::Stream { from: self.id, link: feed.link, history, log, is_full: feed.is_full };
        world.send_later(after, self.id.machine, feed.to, stream);
    }

    fn write_log(&mut self, world: &mut World) {
        if world.machines[self.id.machine].pledge != Pledge::Memory
            && !std::mem::replace(&mut self.is_writing, true)
        {
            let usual = if self.logged.is_some() { 2 * MS } else { 100 * MS };
            world.soon(
                usual,
                Event::Input(self.id, Input::Written(Box::new(self.files(false)), self.dataset)),
            );
        }
    }

    pub fn handle(&mut self, input: Input, world: &mut World) {
        let is_upstream =
            |shards: &Shards, link| shards.upstream.as_ref().is_some_and(|upstream| upstream.link == link);
        match input {
            Input::Open(caller, opening) => self.open(caller, opening, world),
            // What a process had yet to send has gone with it.
            Input::Stream { from, .. } if world.running_on(from.machine) != Some(from) => {}
            Input::Stream { from, link, history, log, is_full } if is_upstream(self, link) => {
                self.receive(from, history, log, is_full, world)
            }
            Input::Stream { from, link, .. } => world.send_to(self.id.machine, from, Input::Closed(link)),
            Input::Ack(link, offset) => {
                for view in
                    self.feeds.iter_mut().filter(|feed| feed.link == link).flat_map(|feed| &mut feed.view)
                {
                    view.acknowledged = view.acknowledged.max(Some(offset));
                }
            }
            Input::Closed(link) if is_upstream(self, link) => self.redial_later(world),
            Input::Closed(link) => self.feeds.retain(|feed| feed.link != link),
            Input::Redial(link) if is_upstream(self, link) => self.dial(world),
            Input::Written(files, dataset) => self.handle_written(*files, dataset, world),
            Input::Write { sent } => self.write(sent, world),
            Input::Read => self.read(world),
            _ => {}
        }
        self.acknowledge(world);
        self.release(world);
    }

    fn redial_later(&mut self, world: &mut World) {
        self.hang_up(world);
        let link = world.next_serial();
        self.upstream = Some(Upstream { link, source: None, acknowledged: None });
        world.schedule(world.now + 200 * MS, Event::Input(self.id, Input::Redial(link)));
    }

    fn handle_written(&mut self, files: Files, dataset: u64, world: &mut World) {
        let is_behind = (dataset, files.log.offset(), files.history.id)
            != (self.dataset, self.log.offset(), self.history.id);
        let (is_base, is_due) = (self.logged.is_none(), world.one_in(30));
        let machine = &mut world.machines[self.id.machine];
        if dataset == self.dataset {
            (self.logged, machine.disk.written) = (Some(files.log.offset()), Some(files));
            if machine.pledge == Pledge::Synced || is_base || is_due {
                machine.disk.sync();
            }
        }
        self.is_writing = false;
        if is_behind {
            self.write_log(world);
        }
    }

    fn open(
        &mut self,
        caller: ProcessId,
        Opening { link, member, run, position, wanted }: Opening,
        world: &mut World,
    ) {
        let own = self.position();
        let is_granted = match &wanted {
            Some(wanted) => {
                own.continues(if wanted.continues(&position) { &position } else { wanted })
                    || position.offset == Offset(0)
            }
            None => matches!(self.duty(), Duty::Lead { .. }),
        };
        if !is_granted {
            return world.send_to(self.id.machine, caller, Input::Closed(link));
        }
        let is_in_backlog = !world.is_rough || !world.one_in(10);
        let is_full =
            !(own.continues(&position) && own.history.writer_of(position.offset).is_some() && is_in_backlog);
        let is_replaced =
            |feed: &mut Feed| feed.view.as_ref().is_some_and(|view| Some(view.member) == member);
        self.feeds
            .extract_if(.., is_replaced)
            .for_each(|feed| world.send_to(self.id.machine, feed.to, Input::Closed(feed.link)));
        let view = member.map(|member| LinkView { member, run, acknowledged: None, opened_at: own.offset });
        let feed = Feed { link, to: caller, view, is_full };
        if !is_full {
            self.feed(&feed, Offset(world.rng.u64(position.offset.0..=own.offset.0)), 0, world);
        }
        let takes = world.delay(if world.is_rough { 100 * MS } else { 5 * MS });
        self.feed(&feed, own.offset, takes, world);
        self.feeds.push(feed);
    }

    fn receive(&mut self, from: ProcessId, history: History, log: Log, is_full: bool, world: &mut World) {
        let is_first = self.upstream.as_mut().unwrap().source.replace(from).is_none();
        if is_first {
            let expected = match self.duty() {
                Duty::Follow { history, .. } => *history,
                Duty::Fetch { position, .. } => position.history.id,
                _ => Id::NONE,
            };
            if history.id != expected {
                return self.redial_later(world);
            }
            if matches!(self.duty(), Duty::Fetch { .. }) {
                world.checker.reach("fetch before leading");
            }
            if is_full || history.id != self.history.id {
                self.drop_feeds(world);
            }
            (self.history, self.has_been_member) = (history, true);
        }
        if is_first && is_full {
            world.checker.reach(if log.continues(&self.log) {
                "full sync"
            } else {
                "unconfirmed writes discarded"
            });
            (self.log, self.logged, self.dataset) = (log, None, self.dataset + 1);
        } else if log.offset() > self.log.offset() {
            assert!(log.continues(&self.log) || world.planted.is_some(), "two logs of one history differ");
            self.log = log;
            self.feeds.iter().for_each(|feed| self.feed(feed, self.log.offset(), 0, world));
        }
        self.write_log(world);
    }

    fn acknowledge(&mut self, world: &mut World) {
        let offset = self.kept(world).min(Some(self.log.offset()));
        if let Some(Upstream { link, source: Some(source), acknowledged }) = &mut self.upstream
            && offset > *acknowledged
        {
            *acknowledged = offset;
            world.send_to(self.id.machine, *source, Input::Ack(*link, offset.unwrap()));
        }
    }

    /// What the voters have acknowledged, from the most down.
    fn ranked(&self, terms: &Terms, world: &World) -> Vec<Offset> {
        let counts =
            |view: &&LinkView| terms.has(view.member) || world.planted == Some(Planted::CountNonVoters);
        let mut offsets: Vec<_> = self
            .feeds
            .iter()
            .flat_map(|feed| &feed.view)
            .filter(counts)
            .flat_map(|view| view.acknowledged)
            .collect();
        offsets.sort_unstable_by(|one, other| other.cmp(one));
        offsets
    }

    /// With no replies held, the clients send `WAIT 1`.
    fn needed(terms: &Terms, world: &World) -> usize {
        terms
            .replicas_awaited(world.sync_replicas, world.may_degrade)
            .max(usize::from(world.sync_replicas == 0))
    }

    fn may_answer(&self, world: &World) -> bool {
        let has_lease = world.machines[self.id.machine].moment(world.now) < self.lease;
        self.terms().is_some() && (has_lease || world.planted == Some(Planted::AnswerWithoutLease))
    }

    fn write(&mut self, sent: Micros, world: &mut World) {
        let Some(terms) = self.terms().filter(|_| self.may_answer(world) && !self.is_switching(world)) else {
            return;
        };
        if world.sync_replicas == 0 || self.ranked(terms, world).len() >= Shards::needed(terms, world) {
            let deadline = UnixMs(self.time(world).0 + world.rng.i64(0..3000));
            self.append(Write::Key { deadline }, world);
            self.held.push_back((self.log.offset(), sent));
        }
    }

    fn read(&mut self, world: &mut World) {
        if self.may_answer(world) {
            let time = self.time(world);
            world.checker.read(self.log.up_to(self.shown), time, world.now);
        } else if self.terms().is_some() {
            world.checker.reach("read refused for want of a lease");
        }
    }

    fn release(&mut self, world: &mut World) {
        let Some(terms) = self.terms().filter(|_| !self.held.is_empty()) else { return };
        let replicated = match Shards::needed(terms, world) {
            0 => Some(Offset::MAX),
            needed => self.ranked(terms, world).get(needed - 1).copied(),
        };
        let confirmed = replicated.min(self.kept(world));
        while let Some((offset, sent)) = self.held.pop_front_if(|(offset, _)| Some(*offset) <= confirmed) {
            self.shown = offset;
            world.checker.confirm(self.log.up_to(offset), world.now);
            world.checker.last_confirmed = world.checker.last_confirmed.max((sent, self.id.machine));
        }
    }
}
