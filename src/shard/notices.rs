//! Brings messages, and the replies of blocked commands, to their connections in the order of their tickets.
//!
//! A job's notices go to each shard as one parcel when the job ends. The shard keeps a parcel until every job with an
//! earlier ticket has ended, as one of those may still send another. So a batch needs no slice for whom it tells.

use std::collections::VecDeque;
use std::mem;

use crossbeam_queue::SegQueue;

use super::{Env, Host};
use crate::order::Ticket;
use crate::store::{Notice, ShardId};

/// A shard that finds more than this many waiting for another lets that catch up.
const BACKLOG: usize = 64;

pub type NoticeInbox = SegQueue<(Ticket, Vec<Notice>)>;

pub struct Notices {
    /// For this shard's connections, in ticket order.
    arrived: VecDeque<(Ticket, Vec<Notice>)>,
    /// Those of its own job, by shard.
    outgoing: Vec<Vec<Notice>>,
    has_outgoing: bool,
    ticket: Option<Ticket>,
    /// Whether all jobs before its own are known to have ended.
    is_first: bool,
}

impl Notices {
    pub fn new(shards: usize) -> Notices {
        let outgoing = (0..shards).map(|_| Vec::new()).collect();
        Notices { arrived: VecDeque::new(), outgoing, has_outgoing: false, ticket: None, is_first: false }
    }

    /// Comes before the shard tries for a ticket. `end_job` must follow, whether or not it gets one.
    #[inline]
    pub fn prepare_job(&mut self, env: &Env<impl Host>) {
        if env.placement.shards() > 1 {
            env.shared.open_tickets.prepare(env.id);
        }
    }

    #[inline]
    pub fn begin_job(&mut self, ticket: Ticket, is_first: bool, env: &mut Env<impl Host>) {
        (self.ticket, self.is_first) = (Some(ticket), is_first || env.placement.shards() == 1);
        if env.placement.shards() > 1 {
            env.wake_others(env.shared.open_tickets.set(env.id, self.ticket));
        }
    }

    pub fn add(&mut self, notice: Notice) {
        self.has_outgoing = true;
        self.outgoing[notice.recipient.shard].push(notice);
    }

    /// For a barrier, which sends them with the slices.
    pub fn take_outgoing(&mut self, shard: ShardId) -> Vec<Notice> {
        mem::take(&mut self.outgoing[shard])
    }

    /// Returns whether some shard has fallen behind.
    #[inline]
    pub fn end_job(&mut self, env: &mut Env<impl Host>) -> bool {
        let is_behind = mem::take(&mut self.has_outgoing) && self.post(env);
        self.ticket = None;
        if env.placement.shards() > 1 {
            env.wake_others(env.shared.open_tickets.set(env.id, None));
        }
        is_behind
    }

    fn post(&mut self, env: &mut Env<impl Host>) -> bool {
        let (ticket, mut is_behind) = (self.ticket.expect("only a ticket leaves notices"), false);
        for (shard, notices) in
            self.outgoing.iter_mut().enumerate().filter(|(_, notices)| !notices.is_empty())
        {
            let inbox = &env.shared.notice_inboxes[shard];
            inbox.push((ticket, mem::take(notices)));
            is_behind |= inbox.len() > BACKLOG;
            if shard != env.id {
                env.host.wake(shard);
            }
        }
        is_behind
    }

    /// Whether a connection of this shard has been told all that any client may know of.
    pub fn is_up_to_date(&self, env: &Env<impl Host>) -> bool {
        !env.shared.open_tickets.has_any_besides(env.id) && !self.has_waiting(env)
    }

    #[inline]
    pub fn has_waiting(&self, env: &Env<impl Host>) -> bool {
        !self.arrived.is_empty() || !env.shared.notice_inboxes[env.id].is_empty()
    }

    /// Whether all jobs before `ticket` have ended. If not, the shard is woken when they may have.
    pub fn have_come_up_to(&mut self, ticket: Ticket, env: &Env<impl Host>) -> bool {
        let is_own = self.ticket == Some(ticket);
        let are_done = is_own && self.is_first || env.shared.open_tickets.are_done_before(ticket, env.id);
        self.is_first |= is_own && are_done;
        self.collect(env);
        are_done
    }

    fn collect(&mut self, env: &Env<impl Host>) {
        while let Some(parcel) = env.shared.notice_inboxes[env.id].pop() {
            let place = self.arrived.partition_point(|(ticket, _)| *ticket < parcel.0);
            self.arrived.insert(place, parcel);
        }
    }

    /// The first parcel, if it is from before a ticket for which `have_come_up_to` has held.
    pub fn take_before(&mut self, ticket: Ticket) -> Option<Vec<Notice>> {
        self.arrived.pop_front_if(|(first, _)| *first < ticket).map(|(_, notices)| notices)
    }

    /// The first parcel, if no earlier one can come.
    pub fn take_due(&mut self, env: &Env<impl Host>) -> Option<Vec<Notice>> {
        self.collect(env);
        let ticket = self.arrived.front()?.0;
        self.have_come_up_to(ticket, env).then(|| self.arrived.pop_front().map(|(_, notices)| notices))?
    }

    /// What its own job has for this shard's connections so far, once every earlier parcel has been taken.
    pub fn take_own(&mut self, env: &Env<impl Host>) -> Option<Vec<Notice>> {
        let ticket = self.ticket.filter(|_| !self.outgoing[env.id].is_empty())?;
        self.have_come_up_to(ticket, env)
            .then(|| self.take_before(ticket).unwrap_or_else(|| self.take_outgoing(env.id)))
    }
}
