//! One slice passes through its batches in ticket order, whether they wait in its owner's queue or borrow it.
//!
//! `Slice::run` checks the order, and that the slice has one holder at a time. If a wake-up is lost or a step
//! never comes due, the owner sleeps for good, which loom reports as a deadlock.

use std::rc::Rc;

use loom::sync::mpsc::{Sender, channel};
use quorate_loom::base::time::UnixMs;
use quorate_loom::order::{Advance, Claim, Sequencer, Stamp, TicketQueue};
use quorate_loom::store::{ShardId, Slice};

use crate::{model_with_preemptions, spawn, ticket};

const OWNER: ShardId = 0;

enum Mail {
    Turn(Claim, Option<Stamp>),
    Wake,
}

/// Another shard, which has one batch for the owner's slice.
#[derive(Clone, Copy, PartialEq)]
enum Other {
    Queues,
    /// Its plan turns out not to hold, after it has made its claim.
    Withdraws,
    Borrows,
}

impl Other {
    fn run(self, sequencer: &Sequencer, owner: &Sender<Mail>) {
        if self != Other::Borrows {
            let claim = sequencer.claim(OWNER);
            let stamp = sequencer.take_ticket(UnixMs(0), Advance::Next, || self == Other::Queues);
            owner.send(Mail::Turn(claim, stamp)).unwrap();
        } else if let Some(mut slice) = sequencer.borrow(OWNER) {
            run_alone(sequencer, &mut slice);
            if sequencer.park(OWNER, slice) {
                owner.send(Mail::Wake).unwrap();
            }
        }
    }
}

fn run_alone(sequencer: &Sequencer, slice: &mut Slice) {
    let is_current = || slice.claims_served == sequencer.claims_made(OWNER);
    if let Some(stamp) = sequencer.take_ticket(UnixMs(0), Advance::Next, is_current) {
        slice.run(stamp.ticket);
    }
}

/// The owner starts asleep. It goes on until every claim is served and it has its slice back.
fn check(others: [Other; 2], has_own_batches: bool) {
    model_with_preemptions(3, move || {
        let (sequencer, (sender, mailbox)) = (Rc::new(Sequencer::new(1)), channel());
        sequencer.park(OWNER, Box::default());
        let threads = others.map(|other| {
            let owner = sender.clone();
            spawn(&sequencer, move |sequencer| other.run(sequencer, &owner))
        });

        let claims = others.iter().filter(|&&other| other != Other::Borrows).count() as u64;
        let (mut queue, mut at_home) = (TicketQueue::default(), None);
        let mut slice = loop {
            at_home = at_home.or_else(|| sequencer.reclaim(OWNER));
            if let Some(slice) = &mut at_home {
                while let Some((stamp, ())) = queue.pop_ready(|_, _| true) {
                    slice.run(stamp.ticket);
                }
            }
            if let Some(served) = queue.settled()
                && let Some(mut slice) = at_home.take()
            {
                slice.claims_served = served;
                if has_own_batches {
                    run_alone(&sequencer, &mut slice);
                }
                if served == claims {
                    break slice;
                }
                sequencer.park(OWNER, slice);
            }
            if let Mail::Turn(claim, stamp) = mailbox.recv().unwrap() {
                queue.receive(claim, stamp.map(|stamp| (stamp, ())), sequencer.claims_made(OWNER));
            }
        };

        threads.into_iter().for_each(|thread| thread.join().unwrap());
        slice.run(ticket(&sequencer, Advance::Stay).unwrap().ticket);
        assert!(sequencer.borrow(OWNER).is_none(), "the slice is in two places");
        sequencer.park(OWNER, slice);
        assert!(sequencer.borrow(OWNER).is_some(), "the owner still counts as waiting");
        while mailbox.try_recv().is_ok() {}
    });
}

#[test]
fn steps_run_in_ticket_order_however_they_arrive() {
    check([Other::Queues, Other::Queues], false);
}

#[test]
fn a_withdrawn_claim_holds_nothing_up() {
    check([Other::Queues, Other::Withdraws], false);
}

#[test]
fn a_borrower_overtakes_no_step_on_its_way() {
    check([Other::Queues, Other::Borrows], false);
}

#[test]
fn the_owner_overtakes_no_step_on_its_way() {
    check([Other::Queues, Other::Withdraws], true);
}

#[test]
fn the_owner_gets_its_slice_back_from_two_borrowers() {
    check([Other::Borrows, Other::Borrows], true);
}
