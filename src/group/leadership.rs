//! A primary's part: publishing itself, its lease, and changing who counts.
//!
//! The record is always the more pessimistic. A change that lets more be confirmed is acted on only once etcd and
//! enough members have it. One that asks for more is acted on first. It is true once all earlier writes meet it, so
//! it is then stored here, and goes to etcd like any record that etcd lacks.

use super::quorum::is_anchored;
use super::scene::Scene;
use super::{Duty, Epoch, LinkView, MAX_MEMBERS, Reign, Status, Terms};
use crate::base::time::{Moment, UnixMs};
use crate::base::{Fork, Id, MemberId};

const MAX_FORGOTTEN: usize = 64;
const FOR_EVER: Moment = Moment(u64::MAX);

pub struct Leadership {
    pub epoch: Epoch,
    history: Id,
    fork: Fork,
    not_before: UnixMs,
    is_forced: bool,
    /// When it began, or began its last change.
    since: Moment,
    progressed_at: Moment,
    /// The last that has been acted on, which at first is its predecessor's.
    settled: Reign,
    step: Step,
    /// Since when a change has been wanted. None is begun until etcd has answered after that.
    wished_since: Option<Moment>,
    forgetting: Vec<MemberId>,
    /// Those that were gone when the step began. The next reign has no seats by which to tell.
    departed: Vec<MemberId>,
}

/// Each holds the next reign.
enum Step {
    Idle,
    /// Its terms are in force, and its voters have yet to hold what was confirmed without them.
    Narrowing(Reign),
    /// It is sent until it is in etcd, or a claim is. A swap that got no answer may still happen.
    Swapping(Reign),
    Anchoring {
        next: Reign,
        is_in_force: bool,
    },
}

impl Leadership {
    pub fn new(epoch: Epoch, is_forced: bool, not_before: UnixMs, scene: &Scene) -> Leadership {
        // A founder that has crashed may have less than its replicas, and nobody has chosen to give that up.
        let is_founding = scene.record.id.rank(&scene.view.position).is_none();
        Leadership {
            epoch,
            history: scene.record.id.history_of(epoch),
            fork: if is_founding { Fork::Restart } else { Fork::Promotion },
            not_before,
            is_forced,
            since: scene.now,
            progressed_at: scene.now,
            settled: scene.record.reign.clone(),
            step: Step::Idle,
            wished_since: None,
            forgetting: Vec::new(),
            departed: Vec::new(),
        }
    }

    pub fn history(&self) -> Id {
        self.history
    }

    pub fn is_published(&self) -> bool {
        self.settled.epoch == self.epoch
    }

    /// Those that the shards go by.
    pub fn terms(&self) -> Option<&Terms> {
        match &self.step {
            Step::Narrowing(next) | Step::Anchoring { next, is_in_force: true } => Some(&next.terms),
            _ => self.is_published().then_some(&self.settled.terms),
        }
    }

    pub fn duty(&self) -> Duty {
        let Leadership { history, fork, not_before, .. } = *self;
        Duty::Lead { history, fork, not_before, terms: self.terms().cloned() }
    }

    /// The time that its successor must not run behind.
    pub fn time(&self, own: UnixMs) -> UnixMs {
        if self.is_published() { own } else { own.max(self.not_before) }
    }

    pub fn lease(&self, scene: &Scene) -> Moment {
        let Some(terms) = self.terms() else { return Moment(0) };
        let leased_until =
            |&voter: &MemberId| scene.peers.get(voter).map_or(Moment(0), |peer| peer.leased_until);
        let mut promises: Vec<_> = terms.voters.iter().map(leased_until).collect();
        promises.sort_unstable();
        promises.get(promises.len() - terms.need).copied().unwrap_or(FOR_EVER)
    }

    /// What is to be swapped into etcd.
    pub fn proposal(&self, scene: &Scene) -> Option<Reign> {
        let Step::Swapping(next) = &self.step else { return None };
        // Only voters can show that no other primary has gone on alone.
        let is_sure = match self.is_published() {
            true => self.lease(scene) > scene.now,
            false => self.is_forced || !next.terms.is_alone() || self.settled.terms.is_alone(),
        };
        let is_doubted = scene.record.reign.is_doubted && !is_sure;
        (!(is_doubted && next.terms.is_alone())).then(|| Reign { is_doubted, ..next.clone() })
    }

    /// What its own record is to have from now on.
    pub fn narrowed(&self) -> Option<&Reign> {
        if let Step::Anchoring { next, is_in_force: true } = &self.step { Some(next) } else { None }
    }

    pub fn awaits_etcd_since(&self) -> Option<Moment> {
        self.wished_since
    }

    pub fn awaits_shards(&self) -> bool {
        matches!(self.step, Step::Narrowing(_)) || !self.is_published()
    }

    /// When it began to wait for them.
    pub fn changed_at(&self) -> Moment {
        self.since
    }

    pub fn awaits_members(&self) -> bool {
        matches!(self.step, Step::Anchoring { .. })
    }

    pub fn forget(&mut self, member: MemberId) {
        if !self.forgetting.contains(&member) {
            self.forgetting.push(member);
        }
    }

    /// The members that follow it, have caught up and answer its heartbeats.
    pub fn followers<'s>(&self, scene: &'s Scene) -> Vec<(&'s Status, &'s LinkView)> {
        let follower = |link: &'s LinkView| {
            let status = scene.fellow(link.member)?;
            let is_live = link.has_caught_up()
                && status.run == link.run
                && status.claimed() == Some(self.epoch)
                && scene.peers.get(link.member)?.leased_until > scene.now
                && !self.forgetting.contains(&link.member);
            is_live.then_some((status, link))
        };
        let links = scene.view.links.iter().filter(|_| scene.view.position.history.id == self.history);
        links.filter_map(follower).take(MAX_MEMBERS / 2).collect()
    }

    /// Gives the reason if it has to give up before it is published.
    pub fn poll(&mut self, scene: &Scene) -> Result<(), &'static str> {
        let reign = &scene.record.reign;
        if reign.epoch != self.epoch && reign.version() != self.settled.version() {
            return Err("it had started from a record that was out of date");
        }
        if matches!(self.step, Step::Idle) {
            self.departed.clone_from(&scene.gone);
        }
        let gone = [&scene.gone[..], &self.forgetting, &self.departed].concat();
        let followers = self.followers(scene);
        let has_all = |link: &LinkView| link.acknowledged >= Some(scene.view.assigned_at);
        self.step = match std::mem::replace(&mut self.step, Step::Idle) {
            Step::Idle if self.is_published() => self.plan(&followers, &gone, scene),
            Step::Idle => self.publish(&followers, &gone, scene),
            Step::Narrowing(next) => {
                let voters = || followers.iter().filter(|(_, link)| next.terms.has(link.member));
                if voters().count() < next.terms.voters.len() {
                    Step::Idle
                } else if scene.is_taken_up
                    && voters().filter(|(_, link)| has_all(link)).count() >= next.terms.need
                {
                    Step::Anchoring { next, is_in_force: true }
                } else {
                    Step::Narrowing(next)
                }
            }
            Step::Swapping(next) if scene.record.reign.version() == next.version() => {
                Step::Anchoring { next, is_in_force: false }
            }
            Step::Anchoring { next, .. } if self.is_anchored(&next, &gone, scene) => {
                return self.settle(next, scene);
            }
            step => step,
        };
        self.check_progress(scene)
    }

    fn settle(&mut self, next: Reign, scene: &Scene) -> Result<(), &'static str> {
        if !self.is_published() {
            tracing::info!(
                "Serving as the primary of epoch {}, at offset {}",
                self.epoch.number,
                scene.view.position.offset
            );
        }
        if next.terms != self.settled.terms {
            let voters = next.seats.iter().filter(|seat| next.terms.has(seat.member));
            match voters.map(|seat| seat.address.to_string()).collect::<Vec<_>>().join(", ") {
                _ if next.terms.is_alone() => {
                    tracing::warn!("There is no voter, so no other member may take over")
                }
                voters => {
                    tracing::info!("The voters are {voters}. A write needs {} of them", next.terms.need)
                }
            }
        }
        self.forgetting.retain(|member| !next.forgotten.contains(member));
        self.settled = next;
        self.poll(scene)
    }

    fn is_anchored(&self, next: &Reign, gone: &[MemberId], scene: &Scene) -> bool {
        let has_it = |record: &super::Record| {
            record.claim.epoch == self.epoch && record.reign.version() == next.version()
        };
        let others = scene
            .peers
            .all()
            .map(|peer| &peer.status)
            .filter(|status| status.record.as_deref().is_some_and(has_it));
        let informed = others.map(Status::member).chain([scene.own.member]);
        scene.stored.is_some_and(has_it)
            && (self.is_forced && !self.is_published() || is_anchored(&self.settled, informed, gone))
    }

    fn voters_required(&self, scene: &Scene) -> usize {
        if self.is_forced { 0 } else { scene.voters_required() }
    }

    fn check_progress(&mut self, scene: &Scene) -> Result<(), &'static str> {
        let syncing = scene.view.links.iter().filter(|link| scene.fellow(link.member).is_some());
        let is_syncing = matches!(self.step, Step::Idle) && syncing.count() >= self.voters_required(scene);
        if self.is_published() || is_syncing && !scene.view.is_disk_failing {
            self.progressed_at = scene.now;
        }
        match self.step {
            _ if scene.now.since(self.progressed_at) < scene.timing.attempt() => Ok(()),
            Step::Swapping(_) => Err("etcd has not taken the new record"),
            _ => Err("too few members have stored its data"),
        }
    }

    /// The first reign of the epoch, once its voters have all that it has inherited, and its first write.
    fn publish(&self, followers: &[(&Status, &LinkView)], gone: &[MemberId], scene: &Scene) -> Step {
        let Scene { view, timing, now, .. } = *scene;
        let is_hurried = now.since(self.since) >= timing.round();
        let hoped_for = if is_hurried { 0 } else { view.need().min(scene.fellows.len()) };
        let is_ready = scene.is_taken_up
            && view.kept >= Some(view.assigned_at)
            && followers.len() >= self.voters_required(scene).max(hoped_for);
        if !is_ready {
            return Step::Idle;
        }
        let terms = Terms::new(followers.iter().map(|(_, link)| link.member), view.need());
        Step::Swapping(Reign {
            epoch: self.epoch,
            serial: 0,
            ..self.next_reign(terms, followers, gone, scene)
        })
    }

    /// One step toward terms under which just the followers are voters.
    fn plan(&mut self, followers: &[(&Status, &LinkView)], gone: &[MemberId], scene: &Scene) -> Step {
        let (terms, view) = (&self.settled.terms, scene.view);
        let (voters, live) = (terms.voters.iter().copied(), followers.iter().map(|(_, link)| link.member));
        let may_judge = scene.awake_for >= scene.timing.silence();
        let is_forgotten =
            |voter: &MemberId| self.forgetting.contains(voter) || self.settled.forgotten.contains(voter);
        let available = match scene.may_degrade() && may_judge {
            true => followers.len(),
            false => voters.clone().filter(|voter| !is_forgotten(voter)).count(),
        };
        let (wider, ideal) =
            (Terms::new(voters.clone().chain(live.clone()), terms.need), Terms::new(live, view.need()));
        let drops_none = terms.voters.iter().all(|&voter| ideal.has(voter));
        let (wanted, narrows) = if wider != *terms && wider.voters.len() < MAX_MEMBERS {
            (wider, false)
        } else if view.need().min(available) < terms.need {
            (Terms::new(voters, view.need().min(available)), false)
        } else if ideal != *terms && ideal.need >= terms.need && (may_judge || drops_none) {
            (ideal, true)
        } else {
            (terms.clone(), false)
        };
        let next = self.next_reign(wanted, followers, gone, scene);
        let has_doubt = scene.record.reign.is_doubted && self.lease(scene) > scene.now;
        let gist = |reign: &Reign| {
            (reign.terms.clone(), reign.seats.clone(), reign.forgotten.clone(), reign.is_blank)
        };
        let is_news = gist(&next) != gist(&self.settled);
        if !is_news && !has_doubt {
            self.wished_since = None;
            return Step::Idle;
        }
        // A swap that cannot end would keep a voter that it drops from counting again.
        if !scene.register.has_answered_since(*self.wished_since.get_or_insert(scene.now)) {
            return Step::Idle;
        }
        (self.wished_since, self.since) = (None, scene.now);
        if narrows { Step::Narrowing(next) } else { Step::Swapping(next) }
    }

    fn next_reign(
        &self,
        terms: Terms,
        followers: &[(&Status, &LinkView)],
        gone: &[MemberId],
        scene: &Scene,
    ) -> Reign {
        let (mut seats, primary) = (self.settled.seats.clone(), scene.own.member);
        let voting = followers.iter().map(|(status, _)| &status.seat).filter(|seat| terms.has(seat.member));
        for seat in voting.chain([scene.own]) {
            match seats.iter_mut().find(|known| known.member == seat.member) {
                Some(known) => known.clone_from(seat),
                None => seats.push(seat.clone()),
            }
        }
        let mut excess = seats.len().saturating_sub(MAX_MEMBERS);
        seats.retain(|seat| {
            let stays = seat.member == primary
                || terms.has(seat.member)
                || excess == 0 && !gone.contains(&seat.member);
            excess = excess.saturating_sub(usize::from(!stays));
            stays
        });
        let mut forgotten = [&self.settled.forgotten[..], &self.forgetting].concat();
        forgotten.drain(..forgotten.len().saturating_sub(MAX_FORGOTTEN));

        Reign {
            epoch: self.settled.epoch,
            serial: self.settled.serial + 1,
            primary,
            is_blank: self.settled.is_blank && terms.is_alone() && !scene.view.holds_data,
            is_doubted: false,
            former_terms: self.settled.terms.clone(),
            terms,
            seats,
            forgotten,
        }
    }
}
