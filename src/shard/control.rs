//! Changes to the whole server that no client's command makes. Each runs at a barrier of its own.

use std::collections::VecDeque;
use std::mem;
use std::time::Duration;

use super::work::Work;
use super::{Env, Host};
use crate::base::time::Moment;
use crate::config::StopRequest;
use crate::control::{DiskEvent, ServerState};
use crate::group::Instruction;

/// A failover or a shutdown waits on several things, and is short, so it is simply looked at this often.
const REVIEW_EVERY: Duration = Duration::from_millis(2);

pub enum ControlEvent {
    /// Nothing but what follows every barrier.
    Review,
    Disk(DiskEvent),
    Stop(StopRequest),
    Signal(Signal),
    AbortStop,
    Group(Box<Instruction>),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Signal {
    Interrupt,
    Terminate,
}

impl ControlEvent {
    /// What it asks for, if it is to shut the server down.
    pub fn stop_request(&self, server: &ServerState) -> Option<StopRequest> {
        match self {
            ControlEvent::Stop(request) => Some(*request),
            ControlEvent::Signal(Signal::Interrupt) => Some(server.config.persistence.on_sigint),
            ControlEvent::Signal(Signal::Terminate) => Some(server.config.persistence.on_sigterm),
            _ => None,
        }
    }
}

#[derive(Default)]
pub struct ControlQueue {
    events: VecDeque<ControlEvent>,
    next_review: Option<Moment>,
}

impl ControlQueue {
    pub fn push(&mut self, event: ControlEvent) {
        self.events.push_back(event);
    }

    #[inline]
    pub fn work(&self) -> Option<Work> {
        self.events.front().map(|_| Work::ControlEvent)
    }

    /// For the barrier of that work.
    pub fn take(&mut self) -> ControlEvent {
        self.events.pop_front().unwrap_or(ControlEvent::Review)
    }

    pub fn ask_for_review(&mut self) {
        if !self.events.iter().any(|event| matches!(event, ControlEvent::Review)) {
            self.push(ControlEvent::Review);
        }
    }

    #[inline]
    pub fn poll(&mut self, env: &mut Env<impl Host>) {
        if env.server.script.busy_with().is_some()
            && self.events.iter().any(|event| may_stop_at_once(event, &env.server))
        {
            // The script may never end. The log holds whole batches only, so none of it is kept.
            tracing::warn!("Stopping at once, as a script is busy");
            self.events.clear();
            env.host.stop_server();
        }
        if self.next_review.take_if(|at| *at <= env.now.moment).is_some() {
            self.ask_for_review();
        }
    }

    #[inline]
    pub fn next_deadline(&self) -> Option<Moment> {
        self.next_review
    }

    pub fn adopt(&mut self, env: &Env<impl Host>) {
        let is_in_transition = env.server.role().is_handing_over() || env.server.stopping.is_some();
        let next = mem::take(&mut self.next_review).unwrap_or(env.now.moment + REVIEW_EVERY);
        self.next_review = (is_in_transition && env.is_first_shard()).then_some(next);
    }
}

/// Not if that would lose what only the dump of a shutdown would hold.
fn may_stop_at_once(event: &ControlEvent, server: &ServerState) -> bool {
    event.stop_request(server).is_some_and(|request| {
        let saves = server.config.persistence.saves_on(request);
        !saves || request.ignores_errors || server.storage.usable_log().is_some()
    })
}
