//! Changes to the whole server that no client's command makes. Each runs at a barrier of its own.

use std::mem;
use std::time::Duration;

use super::message::Body;
use super::work::Work;
use super::{FOLLOWER_SHARD, Host, Message, Shard};
use crate::config::StopRequest;
use crate::control::DiskEvent;

/// A failover or a shutdown waits on several things, and is short, so it is simply looked at this often.
const REVIEW_EVERY: Duration = Duration::from_millis(2);

pub enum ControlEvent {
    /// Nothing but what follows every barrier.
    Review,
    Disk(DiskEvent),
    Stop(StopRequest),
    Signal(Signal),
    AbortStop,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Signal {
    Interrupt,
    Terminate,
}

impl From<ControlEvent> for Message {
    fn from(event: ControlEvent) -> Message {
        Message(Body::ControlEvent(event))
    }
}

impl<H: Host> Shard<H> {
    pub(super) fn control_work(&mut self) -> Option<Work> {
        self.control_events.front().map(|_| Work::ControlEvent)
    }

    #[inline]
    pub(super) fn mind_control_events(&mut self) {
        if self.server.script.busy_with().is_some()
            && self.control_events.iter().any(|event| self.may_stop_at_once(event))
        {
            // The script may never end. The log holds whole batches only, so none of it is kept.
            tracing::warn!("Stopping at once, as a script is busy");
            self.control_events.clear();
            self.host.stop_server();
        }
        if self.next_review.take_if(|at| *at <= self.now.moment).is_some() {
            self.ask_for_review();
        }
    }

    /// Not if that would lose what only the dump of a shutdown would hold.
    fn may_stop_at_once(&self, event: &ControlEvent) -> bool {
        let persistence = &self.server.config.persistence;
        let request = match event {
            ControlEvent::Stop(request) => *request,
            ControlEvent::Signal(Signal::Interrupt) => persistence.on_sigint,
            ControlEvent::Signal(Signal::Terminate) => persistence.on_sigterm,
            _ => return false,
        };
        let saves = request.saves.unwrap_or(!persistence.save_rules.is_empty());
        !saves || request.ignores_errors || self.server.storage.usable_log().is_some()
    }

    pub(super) fn ask_for_review(&mut self) {
        if !self.control_events.iter().any(|event| matches!(event, ControlEvent::Review)) {
            self.control_events.push_back(ControlEvent::Review);
        }
    }

    pub(super) fn plan_review(&mut self) {
        let is_in_transition = self.server.role().is_handing_over() || self.server.stopping.is_some();
        let next = mem::take(&mut self.next_review).unwrap_or(self.now.moment + REVIEW_EVERY);
        self.next_review = (is_in_transition && self.id == FOLLOWER_SHARD).then_some(next);
    }
}
