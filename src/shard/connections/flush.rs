//! Sends the connections' output at the end of a turn.
//!
//! A write costs far more than a command. So the replies ahead of a `WAIT` or of a held reply that is likely to end soon
//! are corked, and go out with that; and a pipeline that keeps getting past its `WAIT`s is answered in one go.

use std::mem;
use std::time::Duration;

use crate::base::time::Moment;
use crate::net::SocketId;
use crate::replication::Need;
use crate::shard::clients::{Client, Clients, State};
use crate::shard::env::Env;
use crate::shard::host::Host;

/// Corks are looked at this often, and come out once a `WAIT` has been blocked for as long.
const CORK_STEP: Duration = Duration::from_micros(500);
/// A round of many waiters takes longer, and so would writing to each. The step grows by this much for every one.
const PER_WAITER: Duration = Duration::from_micros(5);
const LONGEST_STEP: Duration = Duration::from_millis(5);
const MOST_STEPS: u32 = 10;
const LARGEST_CORK: usize = 16 * 1024;

#[derive(Default)]
pub struct Flusher {
    /// It may name some that have gone.
    corked: Vec<SocketId>,
    uncork_at: Option<Moment>,
    /// The most waiters since the corks were last looked at.
    crowd: usize,
}

impl Flusher {
    #[inline]
    pub fn next_deadline(&self) -> Option<Moment> {
        self.uncork_at
    }

    /// Has the corked connections looked at again, if it is time or nobody waits any more.
    #[inline]
    pub fn review_corks(&mut self, waiters: usize, has_holds: bool, clients: &mut Clients, now: Moment) {
        self.crowd = self.crowd.max(waiters);
        if self.uncork_at.take_if(|at| *at <= now || waiters == 0 && !has_holds).is_none() {
            return;
        }
        self.crowd = self.corked.len().max(waiters);
        while let Some(socket) = self.corked.pop() {
            if let Some(client) = clients.get_mut(socket) {
                client.outflow.is_listed_corked = false;
                clients.mark_dirty(socket);
            }
        }
    }

    /// Sends what may be sent. Returns false if it has been corked instead. `replicas` is how many there are.
    #[inline]
    pub fn send(
        &mut self,
        socket: SocketId,
        client: &mut Client,
        replicas: usize,
        env: &mut Env<impl Host>,
    ) -> bool {
        let now = env.now.moment;
        let step = (CORK_STEP + PER_WAITER * self.crowd as u32).min(LONGEST_STEP);
        let is_moving = is_worth_corking(client, replicas, step, now);
        if is_moving || awaits_hold(client, now) {
            client.outflow.corked_since = client.outflow.corked_since.or(is_moving.then_some(now));
            if !mem::replace(&mut client.outflow.is_listed_corked, true) {
                self.corked.push(socket);
                self.uncork_at.get_or_insert(now + step);
            }
            return false;
        }
        client.outflow.corked_since = None;
        let sent = client.sender.flush_up_to(client.holds.sendable(), socket, &mut env.host);
        client.outflow.note_flush(&client.sender, sent, now);
        client.holds.note_sent(sent);
        env.stats.bytes_out += sent as u64;
        client.bytes_out += sent as u64;
        true
    }
}

#[inline]
fn is_worth_corking(client: &Client, replicas: usize, step: Duration, now: Moment) -> bool {
    let corked_since = client.outflow.corked_since;
    let is_moving = match client.state {
        State::OnCopies { waiter, .. } => {
            waiter.need <= Need::Applied(replicas) && now.since(waiter.since) < step
        }
        State::Runnable | State::Running => corked_since.is_some() && !client.is_leaving(),

        _ => false,
    };
    is_moving
        && (1..LARGEST_CORK).contains(&client.sender.queued.len())
        && corked_since.is_none_or(|since| now.since(since) < step * MOST_STEPS)
}

#[inline]
fn awaits_hold(client: &Client, now: Moment) -> bool {
    let is_young = client.holds.first_wait_since().is_some_and(|since| now.since(since) < CORK_STEP);
    is_young && client.holds.sendable() < LARGEST_CORK && !client.is_leaving()
}
