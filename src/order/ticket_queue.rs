//! The steps that wait for one shard's slice, in ticket order.

use std::collections::VecDeque;

use super::{Claim, Stamp};

pub struct TicketQueue<Step> {
    /// Every claim below this has arrived, with its step or withdrawn.
    arrived: u64,
    arrived_early: Vec<Claim>,
    waiting: VecDeque<Waiting<Step>>,
}

struct Waiting<Step> {
    stamp: Stamp,
    step: Step,
    /// Any earlier ticket made its claim before this one was taken, so its claim is below this.
    claims_before: u64,
}

impl<Step> Default for TicketQueue<Step> {
    fn default() -> Self {
        TicketQueue { arrived: 0, arrived_early: Vec::new(), waiting: VecDeque::new() }
    }
}

impl<Step> TicketQueue<Step> {
    /// `claims_made` must have been read after the step arrived. A withdrawn claim has no step.
    pub fn receive(&mut self, claim: Claim, turn: Option<(Stamp, Step)>, claims_made: u64) {
        self.arrived_early.push(claim);
        while let Some(index) = self.arrived_early.iter().position(|&claim| claim == Claim(self.arrived)) {
            self.arrived_early.swap_remove(index);
            self.arrived += 1;
        }
        if let Some((stamp, step)) = turn {
            let place = self.waiting.partition_point(|waiting| waiting.stamp.ticket < stamp.ticket);
            self.waiting.insert(place, Waiting { stamp, step, claims_before: claims_made });
        }
    }

    pub fn pop_ready(&mut self, may_take: impl FnOnce(Stamp, &Step) -> bool) -> Option<(Stamp, Step)> {
        self.waiting
            .pop_front_if(|first| first.claims_before <= self.arrived && may_take(first.stamp, &first.step))
            .map(|first| (first.stamp, first.step))
    }

    /// How many claims have been served, if that is all that have arrived.
    pub fn settled(&self) -> Option<u64> {
        (self.waiting.is_empty() && self.arrived_early.is_empty()).then_some(self.arrived)
    }
}
