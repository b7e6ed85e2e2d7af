//! How a server that is about to be a primary takes what it lacks: it asks the other copies what they
//! hold, and follows the one that has the most until it has as much.
//!
//! It takes only data that continues its own or that its own primary wrote later, so a mistaken peer can cost
//! time but no write.

use std::{iter, mem};

use bytes::Bytes;

use super::peer_query::PeerQuery;
use crate::base::time::Moment;
use crate::base::{Offset, Position, RedisPosition};
use crate::net::{Endpoint, Network};
use crate::replication::exchange::Login;
use crate::replication::handshake::{Answer, Ask, Caller, PeerRole, Purpose};
use crate::replication::local::LocalServer;
use crate::replication::{Follower, PromotionPlan, Transition};

pub struct CatchUp {
    plan: PromotionPlan,
    pub query: Option<PeerQuery>,
    answers: Vec<(Endpoint, Answer)>,
    source: Option<Source>,
    unreachable: Vec<Endpoint>,
}

struct Source {
    peer: Endpoint,
    answer: Answer,
    /// Set once all of its data has come.
    leave_at: Option<Moment>,
    /// This server's offset, and since when it has stood there.
    progress: Option<(Offset, Moment)>,
    /// Asked again, it no longer has what it had named.
    has_gone_back: bool,
}

impl Source {
    fn new(peer: Endpoint, answer: Answer) -> Source {
        Source { peer, answer, leave_at: None, progress: None, has_gone_back: false }
    }
}

impl CatchUp {
    pub fn new(server: &LocalServer, plan: &PromotionPlan, now: Moment) -> CatchUp {
        let request = |peer: &Endpoint, purpose| ask(server, plan, peer.clone(), purpose);
        let former = plan.former.as_ref().filter(|_| plan.deposes);
        let others = plan.peers.iter().filter(|&peer| Some(peer) != former);
        let others =
            others.map(|peer| request(peer, if plan.deposes { Purpose::Recruit } else { Purpose::Look }));
        let requests = others.chain(former.map(|former| request(former, Purpose::Depose)));
        let query = PeerQuery::new(requests, Login::new(server.config), plan.timeout, plan.retries, now);
        CatchUp {
            plan: plan.clone(),
            query: Some(query),
            answers: Vec::new(),
            source: None,
            unreachable: Vec::new(),
        }
    }

    /// Sets `follower` to whichever copy is to be read next. Once there is none, it returns how the
    /// catch-up ends. Call only when the follower's last task is over.
    pub fn poll(
        &mut self,
        server: &LocalServer,
        follower: &mut Option<Follower>,
        network: &mut impl Network,
        now: Moment,
    ) -> Option<Transition> {
        let PromotionPlan { timeout, deposes, defers, .. } = self.plan;
        let own = server.position();
        if let Some(query) = self.query.take_if(|query| query.poll(network, now)) {
            for (peer, outcome) in query.finish(network) {
                match (outcome, &mut self.source) {
                    (Ok(answer), None) => self.answers.push((peer, answer)),
                    (Err(why), None) => self.give_up_on(peer, &why),
                    (Ok(answer), Some(source)) => {
                        source.has_gone_back = !answer.position.continues(&source.answer.position)
                    }
                    // Its link fails too, if it is gone.
                    (Err(_), Some(_)) => {}
                }
            }
        }
        if self.query.is_some() {
            return None;
        }
        let has_succeeded = |answer: &Answer| {
            let may_lose_data = !server.config.failover.guards_data || !server.holds_data;
            answer.role == PeerRole::Primary && (answer.position.supersedes(&own) || may_lose_data)
        };
        if let Some((peer, _)) = self.answers.iter().find(|(_, answer)| defers && has_succeeded(answer)) {
            return Some(Transition::Deferred(peer.clone()));
        }
        if let (Some(source), Some(link)) = (&mut self.source, &mut *follower) {
            let has_all = link.is_following() && own.continues(&source.answer.position);
            if has_all {
                // A primary that yields closes the link once it has answered those who waited for this server.
                let lingers = source.answer.role == PeerRole::Yielding;
                source.leave_at.get_or_insert(if lingers { now + timeout } else { now });
            }
            // The link has given this server the source's present history, which may lack what it had named.
            let named = &source.answer.position;
            let is_replaced = source.has_gone_back
                || link.is_following()
                    && own.history.kinship(&named.history).is_none_or(|kin| kin.shared < named.offset);
            if source.leave_at.is_none_or(|at| now < at) && link.last_failure().is_none() && !is_replaced {
                // A full sync may also have taken it back within the same history, which only asking shows.
                source.progress.take_if(|(offset, _)| *offset != own.offset);
                let (_, since) = *source.progress.get_or_insert((own.offset, now));
                if !has_all && link.is_following() && now.since(since) >= timeout {
                    let request = ask(server, &self.plan, source.peer.clone(), Purpose::Look);
                    self.query = Some(PeerQuery::new(
                        iter::once(request),
                        Login::new(server.config),
                        timeout,
                        false,
                        now,
                    ));
                    source.progress = None;
                }
                return None;
            }
            link.disconnect(network);
            let failure = link.last_failure().or(is_replaced.then_some("a full sync has replaced its data"));
            if let Some(why) = failure.filter(|_| !own.continues(named)) {
                let peer = source.peer.clone();
                self.give_up_on(peer, why);
            }
        }
        let copied = server
            .redis_position
            .filter(|_| !server.follows_quorate)
            .and_then(|&own| self.choose_under_redis(own));
        let copies = copied.as_ref().map(|source| source.answer.position.clone());
        self.source = copied.or_else(|| self.choose(&own, deposes, !server.holds_data));
        *follower = self.source.as_ref().map(|source| Follower::for_catching_up(source.peer.clone()));
        follower.iter_mut().for_each(|follower| follower.copies.clone_from(&copies));
        self.source.is_none().then(|| Transition::CaughtUp { unreachable: mem::take(&mut self.unreachable) })
    }

    fn choose(&mut self, own: &Position, deposes: bool, is_empty: bool) -> Option<Source> {
        let is_blank = is_empty && own.offset == Offset(0);
        let has_more = |Answer { role, position, .. }: &Answer, is_trusted: bool| {
            // A copy that somebody has promoted apart has writes that were never meant for this history.
            let is_kin =
                is_trusted || position.history.kinship(&own.history).is_some_and(|kin| kin.is_same_primary);
            let is_ahead = position.offset > own.offset || *role == PeerRole::Yielding;
            // The primary crashed and went on without this server's last writes. Its log lacked them, so it had
            // not answered them, whereas the sibling may have confirmed what came after.
            let has_gone_on = deposes && *role == PeerRole::Replica && position.is_later_run_than(own);
            let continues = is_kin && is_ahead && position.continues(own);
            *role != PeerRole::Primary && (is_blank || continues || has_gone_on)
        };
        self.answers.sort_by_key(|(_, answer)| {
            (answer.under_redis.map(|at| at.bytes), answer.position.offset, answer.role)
        });
        let best = self.answers.iter().rposition(|(_, answer)| has_more(answer, deposes));
        // It may have been through a failover that this server has missed. It comes last, as it may also have been
        // promoted apart and only then pointed at that primary.
        let best = best.or_else(|| {
            self.answers.iter().rposition(|(_, answer)| answer.has_same_primary && has_more(answer, true))
        })?;
        let (peer, answer) = self.answers.remove(best);
        tracing::info!(
            "Catching up from {peer}: it is at offset {}, and this server at {}",
            answer.position.offset,
            own.offset
        );
        Some(Source::new(peer, answer))
    }

    /// Replicas of Redis each have a history of their own, so only its offsets compare.
    fn choose_under_redis(&mut self, own: RedisPosition) -> Option<Source> {
        let is_apart = |(_, answer): &mut (_, Answer)| answer.under_redis.is_some_and(|at| at.id != own.id);
        for (peer, _) in self.answers.extract_if(.., is_apart).collect::<Vec<_>>() {
            self.give_up_on(peer, "its offset is of another Redis primary's stream");
        }
        self.answers.sort_by_key(|(_, answer)| answer.under_redis.map(|at| at.bytes));
        let (peer, answer) =
            self.answers.pop_if(|(_, answer)| answer.under_redis.is_some_and(|at| at.bytes > own.bytes))?;
        tracing::info!(
            "Copying the data of {peer}, which is further than byte {} of Redis's stream",
            own.bytes
        );
        Some(Source::new(peer, answer))
    }

    fn give_up_on(&mut self, peer: Endpoint, why: &str) {
        tracing::warn!("Cannot catch up from {peer}, so any write that only it has is left out: {why}");
        self.unreachable.push(peer);
    }

    pub fn disconnect(self, network: &mut impl Network) {
        self.query.map(|query| query.finish(network));
    }
}

fn ask(server: &LocalServer, plan: &PromotionPlan, peer: Endpoint, purpose: Purpose) -> (Endpoint, Bytes) {
    let (caller, former) = (Caller::new(server, server.position()), plan.former.clone());
    (peer, Ask { caller, purpose, former, compares_primaries: true }.encode())
}
