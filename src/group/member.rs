//! One server's part in its group, as a state machine: `handle_*` takes in what has come, and `poll` acts on all that
//! it knows.

use std::sync::Arc;
use std::time::Duration;

use super::candidacy::Candidacy;
use super::leadership::Leadership;
use super::membership::Keeper;
use super::obstacle::Aside;
use super::outlook::Standing;
use super::peers::{Dial, Peer, Peers};
use super::register::Register;
use super::scene::Scene;

use super::succession::Succession;
use super::takeover::{Outcome, Takeover};
use super::timing::Timing;
use super::watch::Watch;
use super::{
    Assignment, Duty, Entry, Epoch, EtcdAnswer, EtcdRequest, Evidence, Gist, Instruction, MAX_MEMBERS,
    Membership, Obstacle, Order, Outlook, Record, Seat, ServerView, Stance, Status,
};
use crate::base::time::{Moment, UnixMs};
use crate::base::{Id, MemberId};
use crate::net::{Contact, Endpoint};

/// All that a member can do to the world.
pub trait Outside {
    /// `Member::handle_etcd` follows.
    fn ask_etcd(&mut self, request: EtcdRequest);
    /// `Member::handle_stored` follows, once it is on disk.
    fn store(&mut self, membership: Membership);
    /// `Member::handle_answer` follows, unless it hangs up first.
    fn call(&mut self, to: &Endpoint, status: Status);
    fn hang_up(&mut self, to: &Endpoint);
    /// The shards take them up in order.
    fn instruct(&mut self, instruction: Instruction);
    /// It holds for every request that arrives from now on.
    fn set_lease(&mut self, until: Moment);
}

/// What a start knows of itself.
pub struct Identity {
    /// The group's key in etcd.
    pub key: String,
    pub run: Id,
    pub boot: String,
    pub host: String,
    pub sentinel_port: u16,
    pub contact: Contact,
    pub evidence: Evidence,
    pub seed: u64,
}

enum Part {
    /// With the address of the leader that it follows.
    Watching(Option<Endpoint>),
    Claiming(Takeover),
    Leading(Box<Leadership>, Succession),
}

pub struct Member {
    keeper: Keeper,
    register: Register,
    peers: Peers,
    watch: Watch,
    candidacy: Candidacy,
    part: Part,
    /// As of the last poll, as are the next three.
    status: Status,
    timing: Timing,
    owns_data: bool,
    aside: Option<Aside>,
    /// Counts the changes of status that the others are told at once.
    edition: u64,
    assignment: Option<Assignment>,
    /// When the shards last had no duty left to take up.
    taken_up_at: Moment,
    last_primary: Option<Endpoint>,
    gives_up_data: bool,
    /// The epoch that an operator wants ended, and until when that is asked for.
    switch_order: Option<(Epoch, Moment)>,
    last_poll: Moment,
    time_at_last_poll: UnixMs,
    awake_since: Moment,
    rng: fastrand::Rng,
}

impl Member {
    /// `stored` is what the last run has left.
    pub fn new(identity: Identity, stored: Option<Membership>, view: &ServerView, now: Moment) -> Member {
        let Identity { key, run, boot, host, sentinel_port, contact, evidence, seed } = identity;
        let (mut rng, stored) = (fastrand::Rng::with_seed(seed), stored.filter(|stored| stored.key == key));
        let member = stored.as_ref().map_or_else(|| MemberId::random(&mut rng), |stored| stored.member);
        // One that never got in is bound by nothing.
        let is_binding =
            |record: &Arc<Record>| record.id.owns(&view.position) || record.reign.seat(member).is_some();
        let membership = Membership {
            member,
            incarnation: stored.as_ref().map_or(0, |stored| stored.incarnation) + 1,
            run,
            pledge: view.pledge,
            timeout: stored.as_ref().map_or(view.timeout, |stored| stored.timeout.max(view.timeout)),
            primary_lead: stored.as_ref().and_then(|stored| stored.primary_lead),
            has_amnesia: stored.as_ref().is_some_and(|stored| !stored.is_whole(evidence, &boot)),
            record: stored.and_then(|stored| stored.record).filter(is_binding),
            key,
            boot,
        };
        let status = Status {
            key: membership.key.as_str().into(),
            seat: Seat { member, address: view.address.clone(), host },
            sentinel_port,
            contact,
            run,
            serial: (membership.incarnation, 0),
            record: None,
            position: view.position.clone(),
            priority: view.priority,
            time: UnixMs(0),
            grants: None,
            gist: Gist::default(),
        };
        Member {
            register: Register::default(),
            peers: Peers::default(),
            watch: Watch::new(&membership, view.time, now),
            candidacy: Candidacy::new(evidence),
            part: Part::Watching(None),
            status,
            timing: Timing { timeout: view.timeout },
            owns_data: membership.record.as_ref().is_some_and(|record| record.id.owns(&view.position)),
            aside: None,
            edition: 1,
            assignment: None,
            taken_up_at: now,
            last_primary: None,
            gives_up_data: false,
            switch_order: None,
            last_poll: now,
            time_at_last_poll: view.time,
            awake_since: Moment(0),
            keeper: Keeper::new(membership, now),
            rng,
        }
    }

    fn record(&self) -> Option<&Arc<Record>> {
        self.keeper.current.record.as_ref()
    }

    /// `None` until its disk has this run, as a count that a crash could repeat would hide the next run's messages.
    pub fn handle_call(&mut self, caller: Status, now: Moment) -> Option<Status> {
        self.keeper.stored().filter(|_| self.unprobed_seat().is_none())?;
        self.peers.call_back(&caller.seat.address);
        let is_unreachable = self.peers.occupant(&caller.seat.address).is_some_and(|found| found.is_err());
        self.learn_from(&caller, now);
        let claim = self.record().map(|record| record.claim).filter(|claim| {
            caller.run == claim.run
                && caller.claimed() == Some(claim.epoch)
                && caller.member() != self.status.member()
                && !self.is_long_overtaken(&caller)
        });
        let (member, stance) = (caller.member(), caller.gist.stance);
        self.hear(caller, now);
        let mut grants = None;
        if let Some(claim) = claim.filter(|_| stance.holds_claim())
            && self.watch.heeds_call(is_unreachable, self.timing, now)
        {
            self.watch.be_patient(now + self.timing.timeout);
            // The call may have been overtaken.
            if let Some(time) = self.peers.get(member).map(|peer| peer.status.time).filter(|_| stance.leads())
            {
                let promised = self.keeper.stored()?.timeout.min(self.timing.timeout);
                self.watch.hear_heartbeat(claim.epoch, time, promised, now);
                let own_time = self.time_at_last_poll.0 + now.since(self.last_poll).as_millis() as i64;
                grants = self.keeper.note_primary_lead(time.0 - own_time).then_some(promised);
            }
        }
        Some(Status { grants, ..self.status.next() })
    }

    /// A kernel goes on sending what a partition has held up, even for a process that has died since.
    fn is_long_overtaken(&self, caller: &Status) -> bool {
        self.peers.get(caller.member()).is_some_and(|Peer { status: known, .. }| {
            known.serial > caller.serial
                && known.time.0 - caller.time.0 >= self.timing.round().as_millis() as i64
        })
    }

    pub fn handle_answer(&mut self, from: &Endpoint, answer: Result<Status, String>, now: Moment) {
        let answer = answer.and_then(|status| {
            match status.key == self.status.key || *from == self.status.seat.address {
                true => Ok(status),
                false => Err("a server of another group answers there".into()),
            }
        });
        let called_at =
            self.peers.end_call(from, answer.as_ref().map(Status::member).map_err(String::clone), now);
        let Ok(status) = answer else { return };
        if status.member() == self.status.member()
            && status.run != self.status.run
            && self.seat_elsewhere() == Some(from)
        {
            tracing::warn!("Joining as a new member: this server's disk is a copy of that of {from}");
            return self.become_new_member();
        }
        self.learn_from(&status, now);
        let (member, grants) = (status.member(), status.grants);
        self.hear(status, now);
        if let Some((called_at, promised)) = called_at.zip(grants) {
            self.peers.extend_lease(member, called_at + Timing::lease(promised));
            self.peers.limit_pause(from, Timing { timeout: promised }.heartbeat());
        }
    }

    /// Where the record has this member, if that is not where it is. It has moved, or else its disk is a copy.
    fn seat_elsewhere(&self) -> Option<&Endpoint> {
        let own = &self.status.seat;
        Some(&self.record()?.reign.seat(own.member)?.address).filter(|address| **address != own.address)
    }

    /// Until a call there has ended, it speaks to nobody else, as two servers must never pass for one.
    fn unprobed_seat(&self) -> Option<&Endpoint> {
        self.seat_elsewhere().filter(|address| self.peers.occupant(address).is_none())
    }

    fn become_new_member(&mut self) {
        self.stand_down();
        let member = MemberId::random(&mut self.rng);
        (self.keeper.current.member, self.status.seat.member) = (member, member);
        // Its own address has answered with the old id.
        self.peers.forget_occupant(&self.status.seat.address);
    }

    fn hear(&mut self, status: Status, now: Moment) {
        if status.key == self.status.key && status.member() != self.status.member() {
            self.peers.hear(status, now);
        }
    }

    fn learn_from(&mut self, other: &Status, now: Moment) {
        match other.record.as_ref().filter(|_| other.key == self.status.key) {
            Some(_) if self.record().is_none() => self.candidacy.put_off_founding(now + self.timing.timeout),
            Some(record) => self.learn(record, now),
            None => {}
        }
    }

    fn learn(&mut self, news: &Record, now: Moment) {
        let Some(own) = self.record().filter(|own| own.id == news.id) else { return };
        let Some(updated) = own.updated_by(news) else { return };
        if updated.claim != own.claim {
            self.stand_down();
            self.watch.be_patient(now + self.timing.timeout);
        }
        self.keeper.current.record = Some(Arc::new(updated));
    }

    fn stand_down(&mut self) {
        if let Part::Leading(leadership, _) = &self.part {
            tracing::info!("No longer the primary of epoch {}", leadership.epoch.number);
        }
        self.part = Part::Watching(None);
        self.peers.forget_leases();
    }

    pub fn handle_etcd(&mut self, mut answer: EtcdAnswer, now: Moment) {
        match (&answer, self.record()) {
            (Ok(Some(entry)), Some(own)) if own.id == entry.record.id => {
                self.learn(&entry.record.clone(), now)
            }
            (Ok(Some(entry)), Some(own)) if self.owns_data && !own.reign.is_blank => {
                if !entry.record.reign.is_blank {
                    answer = Err(Obstacle::name_taken(&self.status.key));
                }
            }
            (Ok(Some(entry)), _) => {
                self.stand_down();
                self.keeper.current.record = Some(entry.record.clone());
            }
            // It may be coming back wiped, and the members that know better are about to write the record again.
            (Err(_), _) => self.candidacy.put_off_founding(now + self.timing.timeout),
            (Ok(None), _) => {}
        }
        self.register.handle_answer(answer, now);
    }

    pub fn handle_stored(&mut self, outcome: Result<(), String>, now: Moment) {
        self.keeper.end(outcome, now + self.timing.round());
    }

    fn wants_switch(&self, now: Moment) -> bool {
        let claimed = self.record().map(|record| record.claim.epoch);
        self.switch_order.is_some_and(|(epoch, until)| Some(epoch) == claimed && now < until)
    }

    pub fn handle_order(&mut self, order: Order, now: Moment) {
        match (order, &mut self.part) {
            (Order::Forget(member), Part::Leading(leadership, _)) => leadership.forget(member),
            (Order::Forget(_), _) => {}
            (Order::Promote, _) => self.candidacy.force(now + self.timing.attempt()),
            (Order::Switch, _) => {
                self.switch_order = self.record().map(|record| (record.claim.epoch, now + self.timing.call()))
            }
            (Order::Join, _) => {
                self.gives_up_data = true;
                if self.aside == Some(Aside::Forgotten)
                    || self.register.fault().is_some_and(Obstacle::is_name_taken)
                {
                    self.become_new_member();
                    (self.keeper.current.record, self.register) = Default::default();
                }
            }
        }
    }

    /// Returns when to call it again, unless something comes first.
    pub fn poll(&mut self, view: &ServerView, now: Moment, outside: &mut impl Outside) -> Moment {
        self.take_in(view, now);
        let mut instructions = Vec::new();
        let (wanted, lease) = match self.record().cloned() {
            Some(record) => self.decide(&record, view, now, &mut instructions),
            None => (self.found(view, now), Moment(0)),
        };
        // Before any swap, which may count on a shorter one.
        outside.set_lease(lease);
        self.assign(view, &mut instructions);
        instructions.into_iter().for_each(|instruction| outside.instruct(instruction));
        self.keeper.begin(now).into_iter().for_each(|membership| outside.store(membership));
        self.update_status(view, now);
        let deadlines = [
            self.ask_etcd(wanted, now, outside),
            self.call_peers(now, outside),
            self.watch.next_deadline(now),
            self.candidacy.next_deadline(now),
        ];
        deadlines.into_iter().flatten().fold(now + self.pace(view), Moment::min)
    }

    fn take_in(&mut self, view: &ServerView, now: Moment) {
        (self.timing, self.time_at_last_poll) = (Timing { timeout: view.timeout }, view.time);
        if now.since(std::mem::replace(&mut self.last_poll, now)) >= self.timing.call() {
            // The heartbeats that it has missed are about to come.
            self.awake_since = now;
            self.watch.be_patient(now + self.timing.round());
        }
        self.status.seat.address.clone_from(&view.address);
        self.keeper.follow_settings(view, now);
        self.owns_data = self.record().is_some_and(|record| record.id.owns(&view.position));
        self.gives_up_data &= !self.owns_data;
        self.aside = self.reason_to_stand_aside(view);
        let is_vouched_for =
            self.leader().is_some_and(|leader| leader.gist.caught_up.contains(&self.status.run));
        let is_serving = matches!(&self.part, Part::Leading(leadership, _) if leadership.is_published());
        self.keeper.current.has_amnesia &= !(is_vouched_for || is_serving);
    }

    /// The other member that holds the claim, once it has heard of that.
    fn holder(&self) -> Option<&Status> {
        let claim = self.record()?.claim;
        Some(&self.peers.get(claim.member)?.status).filter(|holder| holder.claimed() == Some(claim.epoch))
    }

    fn leader(&self) -> Option<&Status> {
        self.holder().filter(|holder| holder.gist.stance.leads())
    }

    fn reason_to_stand_aside(&self, view: &ServerView) -> Option<Aside> {
        let member = self.status.member();
        if self.peers.occupant(&view.address).is_some_and(|found| found.is_ok_and(|found| found != member)) {
            return Some(Aside::AddressTaken);
        }
        if self.unprobed_seat().is_some() {
            return Some(Aside::Moved);
        }
        let reign = &self.record()?.reign;
        let is_foreign = !self.owns_data
            && view.holds_data
            && view.guards_data
            && !self.gives_up_data
            && reign.primary != member
            && self.leader().is_none_or(|leader| !leader.position.supersedes(&view.position));
        if reign.forgotten.contains(&member) {
            Some(Aside::Forgotten)
        } else {
            is_foreign.then_some(Aside::Foreign)
        }
    }

    fn is_taken_up(&self, view: &ServerView) -> bool {
        self.assignment.as_ref().is_some_and(|assignment| assignment.serial == view.serial)
    }

    fn is_sealed(&self, view: &ServerView) -> bool {
        self.is_taken_up(view)
            && self.assignment.as_ref().is_some_and(|assignment| assignment.duty == Duty::Wait)
            && self.has_stored_claim()
    }

    fn has_stored_claim(&self) -> bool {
        self.keeper.stored_record().zip(self.record()).is_some_and(|(stored, own)| stored.claim == own.claim)
    }

    /// Whether the holder of the claim has said that it does not lead, as one does after a restart.
    fn has_resigned(&self) -> bool {
        self.record().is_some_and(|record| record.claim.member == self.status.member())
            || self.holder().is_some_and(|holder| holder.gist.stance == Stance::Sealed)
    }

    fn suspects(&self, now: Moment) -> bool {
        matches!(self.part, Part::Watching(_)) && (self.has_resigned() || self.watch.has_lost_patience(now))
    }

    fn may_lead(&self, view: &ServerView) -> bool {
        let is_primary = self.record().is_some_and(|record| record.reign.primary == self.status.member());
        (view.priority > 0 || is_primary)
            && self.register.value().is_some()
            && !(view.is_stopping
                || view.is_disk_failing
                || view.is_busy
                || !self.is_taken_up(view) && self.last_poll.since(self.taken_up_at) >= self.timing.call()
                || self.keeper.fault().is_some()
                || self.aside.is_some())
    }

    fn time(&self, view: &ServerView, now: Moment) -> UnixMs {
        let Some(record) = self.record() else { return UnixMs(0) };
        let heard = self.watch.time_of_leader(record.reign.epoch, self.timing, now);
        match &self.part {
            Part::Leading(leadership, _) => leadership.time(view.time),
            _ if record.reign.primary == self.status.member() => heard.max(view.time),
            _ => heard,
        }
    }

    fn scene<'a>(&'a self, record: &'a Record, view: &'a ServerView, now: Moment) -> Scene<'a> {
        let (since, reign) = (now.before(self.timing.silence()), &record.reign);

        Scene {
            own: &self.status.seat,
            is_whole: !self.keeper.current.has_amnesia,
            record,
            stored: self.keeper.stored_record().map(|stored| &**stored),
            peers: &self.peers,
            fellows: self.peers.in_reach(since).filter(|status| status.takes_part_in(record)).collect(),
            gone: [self.peers.replaced(record, &self.status.seat, since), reign.forgotten.clone()].concat(),
            register: &self.register,
            view,
            is_taken_up: self.is_taken_up(view),
            awake_for: now.since(self.awake_since),
            timing: self.timing,
            now,
        }
    }

    fn found(&mut self, view: &ServerView, now: Moment) -> Option<Entry> {
        let is_ready = self.register.value() == Some(None)
            && self.peers.occupant(&view.address).is_some()
            && self.aside.is_none()
            && !view.is_stopping;
        let (seat, run) = (&self.status.seat, self.status.run);
        (is_ready && self.candidacy.may_found(now)).then(|| {
            Entry::new(Arc::new(Record::found(seat, run, !view.holds_data, &mut self.rng)), Vec::new())
        })
    }

    /// Moves its part on. Gives what etcd should hold, if that is to change, and its lease.
    fn decide(
        &mut self,
        record: &Arc<Record>,
        view: &ServerView,
        now: Moment,
        instructions: &mut Vec<Instruction>,
    ) -> (Option<Entry>, Moment) {
        if record.claim.run == self.status.run
            && let Some(takeover) = self.candidacy.take_up(record.claim.epoch, now)
        {
            tracing::info!("Taking over in epoch {}", takeover.epoch.number);
            self.part = Part::Claiming(takeover);
        }
        let (suspects, may_lead, time) = (self.suspects(now), self.may_lead(view), self.time(view, now));
        let (nonce, own) = (self.rng.u32(..), (self.status.member(), self.status.run));
        // They are out of `self` while the scene borrows the rest.
        let (part, mut candidacy) = (std::mem::replace(&mut self.part, Part::Watching(None)), self.candidacy);
        let (scene, mut claimant) = (self.scene(record, view, now), None);
        let mut give_up = |why| {
            tracing::warn!("The takeover in epoch {} is given up: {why}", record.claim.epoch.number);
            candidacy.rest(now + scene.timing.round());
            Part::Watching(None)
        };
        let part = match part {
            Part::Watching(followed) => {
                let may_follow = self.aside.is_none() && (followed.is_some() || self.is_sealed(view));
                let address = self.leader().map(|leader| leader.seat.address.clone());
                let may_claim = self.aside.is_none() && candidacy.is_due(suspects && may_lead, &scene);
                claimant = may_claim.then_some(own);
                Part::Watching(address.or(followed).filter(|_| may_follow && !self.has_resigned()))
            }
            Part::Claiming(mut takeover) => {
                match takeover.poll(&scene, self.is_sealed(view), self.watch.is_free(now), time) {
                    None => Part::Claiming(takeover),
                    Some(Outcome::Lead(leadership)) => Part::Leading(leadership, Succession::default()),
                    Some(Outcome::GiveUp(why)) => give_up(why),
                }
            }
            Part::Leading(mut leadership, mut succession) => match leadership.poll(&scene) {
                Ok(()) if !leadership.is_published() => Part::Leading(leadership, succession),
                Ok(()) => {
                    claimant = succession.poll(&leadership, self.wants_switch(now), &scene, instructions);
                    Part::Leading(leadership, succession)
                }
                Err(why) => give_up(why),
            },
        };
        let leadership = if let Part::Leading(leadership, _) = &part { Some(leadership) } else { None };
        let lease = leadership.map_or(Moment(0), |leadership| leadership.lease(&scene));
        let change = match (claimant, leadership.and_then(|leadership| leadership.proposal(&scene))) {
            (Some((member, run)), _) => Some(record.claimed_by(member, run, nonce)),
            (_, Some(reign)) => Some(Record { reign, ..Record::clone(record) }),
            _ => None,
        };
        let narrowed = leadership.and_then(|leadership| leadership.narrowed());
        let narrowed = narrowed
            .and_then(|reign| record.updated_by(&Record { reign: reign.clone(), ..Record::clone(record) }));
        (self.part, self.candidacy) = (part, candidacy);
        let wanted = self.entry_wanted(record, change, lease > now, suspects);
        if let Some(narrowed) = narrowed {
            self.keeper.current.record = Some(Arc::new(narrowed));
        }
        (wanted, lease)
    }

    /// What the members hold wins over an etcd that is behind, and is written back before anything else. While
    /// there is a primary, that does it.
    fn entry_wanted(
        &self,
        record: &Arc<Record>,
        change: Option<Record>,
        has_lease: bool,
        suspects: bool,
    ) -> Option<Entry> {
        let is_current =
            |entry: &&Entry| entry.record.id == record.id && entry.record.updated_by(record).is_none();
        let Some(entry) = self.register.value()?.filter(is_current) else {
            let mut restored = Record::clone(record);
            restored.reign.is_doubted |= !has_lease;
            let is_entitled = (self.owns_data || record.reign.primary == self.status.member())
                && (suspects || !matches!(self.part, Part::Watching(Some(_))))
                && self.keeper.stored_record() == Some(record);
            return is_entitled.then(|| Entry::new(Arc::new(restored), Vec::new()));
        };
        if let Some(change) = change {
            let callers = if change.claim == record.claim { Vec::new() } else { entry.callers.clone() };
            return Some(Entry::new(Arc::new(change), callers));
        }
        let (seat, mut callers) = (&self.status.seat, entry.callers.clone());
        let is_listed = callers.contains(&seat.address)
            || record.reign.seats.iter().any(|known| known.address == seat.address);
        callers.drain(..callers.len().saturating_sub(MAX_MEMBERS - 1));
        callers.push(seat.address.clone());
        (suspects && !is_listed && self.aside.is_none()).then(|| Entry::new(record.clone(), callers))
    }

    /// A server that has never had a record is left as it was started.
    fn assign(&mut self, view: &ServerView, instructions: &mut Vec<Instruction>) {
        let duty = match (&self.part, self.record()) {
            (_, None) if self.assignment.is_none() => return,
            (Part::Watching(Some(primary)), Some(record)) => Duty::Follow {
                primary: primary.clone(),
                history: record.id.history_of(record.claim.epoch),
                attempt: self.watch.attempt,
            },
            (Part::Watching(_), _) => Duty::Wait,
            (Part::Claiming(takeover), _) => takeover.duty.clone(),
            (Part::Leading(leadership, _), _) => leadership.duty(),
        };
        let serving = match &duty {
            Duty::Lead { terms: Some(_), .. } => Some(&view.address),
            _ => self
                .leader()
                .filter(|leader| leader.gist.stance == Stance::Serving)
                .map(|leader| &leader.seat.address),
        };
        self.last_primary = serving.cloned().or(self.last_primary.take());
        if self.assignment.is_none() || self.is_taken_up(view) {
            self.taken_up_at = self.last_poll;
        }
        let last = self.assignment.as_ref();
        let assignment = Assignment {
            serial: last.map_or(1, |last| last.serial + u64::from(last.duty != duty)),
            duty,
            member: self.status.member(),
            address: view.address.clone(),
            pledge: self.keeper.pledge(),
            primary: self.last_primary.clone(),
        };
        if last != Some(&assignment) {
            instructions.insert(0, Instruction::Assign(self.assignment.insert(assignment).clone()));
        }
    }

    fn update_status(&mut self, view: &ServerView, now: Moment) {
        let stance = match &self.part {
            Part::Watching(Some(_)) => Stance::Following,
            Part::Watching(None) if self.is_sealed(view) => Stance::Sealed,
            Part::Watching(None) => Stance::Unsettled,
            Part::Leading(leadership, _) if view.position.history.id == leadership.history() => {
                let serves = leadership.is_published()
                    && (self.status.gist.stance == Stance::Serving || self.is_taken_up(view));
                if serves { Stance::Serving } else { Stance::Leading }
            }
            Part::Claiming(_) | Part::Leading(..) => Stance::Claiming,
        };
        let caught_up = view.links.iter().filter(|link| stance.leads() && link.has_caught_up());
        let gist = Gist {
            stance,
            is_whole: !self.keeper.current.has_amnesia,
            is_free: self.watch.is_free(now),
            suspects: self.suspects(now),
            stands_aside: self.aside.is_some(),
            may_lead: self.may_lead(view),
            wants_switch: self.wants_switch(now),
            is_hidden: view.is_hidden,
            caught_up: caught_up.map(|link| link.run).collect(),
            complaint: match (&self.part, self.record()) {
                (Part::Leading(leadership, _), Some(record)) => {
                    Obstacle::of_leader(leadership, &self.scene(record, view, now))
                }
                _ => None,
            },
        };
        let (record, time) = (self.keeper.stored_record().cloned(), self.time(view, now));
        self.edition += u64::from((&gist, &record) != (&self.status.gist, &self.status.record));
        let status = &mut self.status;
        (status.gist, status.record, status.time, status.priority) = (gist, record, time, view.priority);
        status.position.clone_from(&view.position);
    }

    fn ask_etcd(&mut self, wanted: Option<Entry>, now: Moment, outside: &mut impl Outside) -> Option<Moment> {
        let (timing, is_stored) = (self.timing, self.keeper.stored().is_some());
        let (pace, awaited_since) = match &self.part {
            Part::Leading(leadership, succession) => {
                (timing.round(), leadership.awaits_etcd_since().max(succession.awaits_etcd_since()))
            }
            _ if self.record().is_none() => (timing.heartbeat(), None),
            Part::Watching(Some(_)) if !self.watch.is_uneasy(timing, now) => (timing.timeout, None),
            _ => (timing.round(), None),
        };
        let pace = if awaited_since.is_some_and(|since| !self.register.has_answered_since(since)) {
            Duration::ZERO
        } else {
            pace
        };
        match self.register.poll(wanted.filter(|_| is_stored), [pace, timing.heartbeat()], now) {
            Ok(request) => outside.ask_etcd(request),
            Err(due) => return due,
        }
        None
    }

    fn call_peers(&mut self, now: Moment, outside: &mut impl Outside) -> Option<Moment> {
        self.keeper.stored()?;
        let unprobed = self.unprobed_seat().cloned();
        let Member { peers, status, register, timing, keeper, edition, .. } = self;
        let (own, holds_claim) = (status.seat.address.clone(), status.gist.stance.holds_claim());
        let seats =
            keeper.current.record.iter().flat_map(|record| &record.reign.seats).map(|seat| &seat.address);
        let callers = register.last_entry().into_iter().flat_map(|entry| &entry.callers);
        let mut dial = |dial| match dial {
            Dial::Call(address) => outside.call(&address, status.next()),
            Dial::HangUp(address) => outside.hang_up(&address),
        };
        // It calls its own address too, to find out whether another answers there.
        peers.keep_lines(seats.chain(callers).chain([&own]), *timing, now, &mut dial);
        let pace = |address: &Endpoint| {
            let is_due = unprobed.as_ref().is_none_or(|unprobed| unprobed == address);
            is_due.then(|| if holds_claim && *address != own { timing.heartbeat() } else { timing.round() })
        };
        Some(peers.call(*edition, pace, *timing, now, dial))
    }

    /// How soon to look at the shards again. They call only for a barrier.
    fn pace(&self, view: &ServerView) -> Duration {
        let (is_busy, since) = match &self.part {
            Part::Claiming(takeover) => (takeover.duty != Duty::Wait, takeover.since()),
            Part::Leading(leadership, _) => {
                (leadership.awaits_shards() || view.handover.is_some(), leadership.changed_at())
            }
            Part::Watching(_) => (false, Moment(0)),
        };
        let has_newcomer =
            self.status.gist.stance.leads() && !view.links.iter().all(|link| link.has_caught_up());
        match () {
            () if is_busy
                && (view.handover.is_some() || self.last_poll.since(since) < self.timing.timeout) =>
            {
                Timing::BUSY_POLL
            }
            () if is_busy || has_newcomer => Timing::WATCHFUL_POLL.min(self.timing.heartbeat()),
            () => self.timing.heartbeat(),
        }
    }

    /// As of the last poll, which was given the same view.
    pub fn outlook(&self, view: &ServerView) -> Outlook {
        let standing = Standing {
            own: &self.status,
            holder: self.holder(),
            aside: self.aside,
            store_fault: self.keeper.fault(),
            is_founder: self.candidacy.is_founder(),
            etcd_fault: self.register.fault(),
        };
        let scene = self.record().map(|record| self.scene(record, view, self.last_poll));
        Outlook::new(standing, scene.as_ref())
    }
}
