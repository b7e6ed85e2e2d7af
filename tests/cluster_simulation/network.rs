//! Carries requests to primaries, and their answers back: late, or not at all.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use quorate::base::time::{Moment, UnixMs};
use quorate::cluster::{Answer, Board, Durability, Facts, Failure, Link, Request, Surroundings, serve};
use quorate::net::Endpoint;
use quorate::store::slots::Arrival;

use crate::faults;
use crate::planted::{Planted, durability};
use crate::tasks::{MS, SECOND, Time};
use crate::world::{Place, World, name_of, place_of};

const PATIENCE: Time = SECOND;

fn failed<T>(why: &str) -> Result<T, Failure> {
    Err(Failure::Passing(why.into()))
}

/// One thread of one run of a member.
#[derive(Clone)]
pub struct Agent {
    pub world: Rc<World>,
    pub place: Place,
    pub board: Arc<Board>,
    run: u32,
    group: String,
}

impl Agent {
    pub fn new(world: Rc<World>, place: Place) -> Agent {
        let (board, run) = {
            let server = world.server(place);
            (server.board.clone(), server.run)
        };
        Agent { world, place, board, run, group: name_of(place.0) }
    }

    /// Waits out a pause of its process. False once that has ended.
    pub async fn goes_on(&self) -> bool {
        while self.world.server(self.place).is_paused {
            self.world.sleep(10 * MS..20 * MS).await;
        }
        let server = self.world.server(self.place);
        server.is_up && server.run == self.run
    }

    fn link(&self, to: Place) -> Connection {
        Connection { from: self.clone(), to: Some(Agent::new(self.world.clone(), to)) }
    }
}

impl Surroundings for Agent {
    type Link = Connection;

    fn group(&self) -> &str {
        &self.group
    }

    fn board(&self) -> &Board {
        &self.board
    }

    fn now(&self) -> (Moment, UnixMs) {
        let now = self.world.tasks.now();
        (Moment(now), UnixMs((now / MS) as i64))
    }

    fn random(&mut self) -> u64 {
        self.world.random(0..u64::MAX)
    }

    fn move_share(&self) -> u32 {
        50
    }

    async fn ask(&mut self, request: Request) -> Result<Answer, Failure> {
        self.link(self.place).call(request, &[]).await
    }

    async fn connect(&mut self, _: &str, to: &Endpoint) -> Result<Connection, Failure> {
        Ok(self.link(place_of(to)))
    }

    async fn rest(&mut self, time: Duration) {
        self.world.tasks.sleep(time.as_micros() as Time).await
    }
}

pub struct Connection {
    from: Agent,
    /// The process that it was made to, until it fails.
    to: Option<Agent>,
}

impl Link for Connection {
    async fn call(&mut self, request: Request, effects: &[u8]) -> Result<Answer, Failure> {
        let (world, mailbox) = (self.from.world.clone(), Rc::new(RefCell::new(None)));
        let (is_alive, began) = (self.from.goes_on().await, world.tasks.now());
        let Some(to) = self.to.take().filter(|_| is_alive) else {
            return failed("the connection has failed");
        };
        let is_excused = matches!(
            (world.planted, &request),
            (Some(Planted::ThawUnasked), Request::Settle { .. })
                | (Some(Planted::IgnoreFailedPiece), Request::Put { .. })
        );
        let (delivery, answered) =
            (deliver(self.from.place, to.clone(), request, effects.to_vec()), mailbox.clone());
        world.tasks.spawn(async move { *answered.borrow_mut() = delivery.await });
        while mailbox.borrow().is_none() && world.tasks.now() < began + PATIENCE {
            world.tasks.sleep((world.tasks.now() - began).clamp(200, 20 * MS)).await;
        }
        let outcome = mailbox
            .take()
            .filter(|outcome| outcome.is_ok() || !is_excused)
            .or(is_excused.then(|| Ok(Answer::default())));
        self.to = outcome.is_some().then_some(to);
        if self.from.goes_on().await {
            outcome.unwrap_or_else(|| failed("no answer"))
        } else {
            failed("it has died")
        }
    }
}

/// Returns whether it arrives. The messages that decide a hand-over have the worst luck.
async fn travel(world: &World, is_remote: bool, is_decisive: bool) -> bool {
    let is_unlucky = is_remote && world.is_stormy.get() && world.one_in(if is_decisive { 4 } else { 60 });
    world.sleep(if is_unlucky { 0..4 * SECOND } else { 20..500 }).await;
    !(is_unlucky && world.one_in(3))
}

async fn deliver(
    from: Place,
    to: Agent,
    request: Request,
    effects: Vec<u8>,
) -> Option<Result<Answer, Failure>> {
    let (world, place) = (&to.world, to.place);
    let is_decisive = matches!(
        request,
        Request::Freeze { .. } | Request::Commit { .. } | Request::Settle { .. } | Request::Close { .. }
    );
    (travel(world, from != place, is_decisive).await && to.goes_on().await).then_some(())?;
    if !world.server(place).serves() {
        return Some(failed("it is not the primary"));
    }
    let (durability, is_commit) =
        (durability(&request, world.planted), matches!(request, Request::Commit { .. }));
    let outcome = carry_out(&to, request, &effects);
    world.moves.update(|moves| moves + u64::from(is_commit && outcome.is_ok()));
    world.check_owners(place);
    let reached = await_durability(&to, durability);
    if is_decisive {
        faults::strike_at_a_bad_moment(world, [from.0, place.0]);
    }
    (reached.await && travel(world, from != place, is_decisive).await).then_some(outcome)
}

fn carry_out(to: &Agent, request: Request, effects: &[u8]) -> Result<Answer, Failure> {
    let (world, planted) = (&to.world, to.world.planted);
    let facts = Facts {
        group: &to.group,
        now: Moment(world.tasks.now()),
        room: usize::MAX,
        is_out_of_memory: false,
        has_unsent_pops: false,
    };
    let (is_begin, is_settle) =
        (matches!(request, Request::Begin { .. }), matches!(request, Request::Settle { .. }));
    if planted == Some(Planted::LeaveKeysBehind) && matches!(request, Request::Clear { .. }) {
        return Ok(Answer::default());
    }
    let answer = world.server(to.place).write(planted, |keys| {
        let before = keys.arrival().cloned();
        let outcome = serve(keys, request, effects, &facts);
        if let Some(before) = before.filter(|_| is_settle && planted == Some(Planted::RefusalIsNotFinal)) {
            keys.set_arrival(Some(Arrival {
                attempt: before.attempt,
                source: before.source.clone(),
                slots: before.slots.clone(),
            }));
        }
        outcome
    })?;
    is_begin.then(|| to.board.note_change());
    Ok(Answer { is_busy: true, ..answer })
}

/// For all that the server has written by the time of the call. False if it stops being the primary first.
pub fn await_durability(server: &Agent, durability: Durability) -> impl Future<Output = bool> {
    let (world, place) = (&server.world, server.place);
    let (len, reign) = {
        let server = world.server(place);
        (server.log.len(), server.reign)
    };
    async move {
        for step in [Durability::Confirmed, Durability::Synced].into_iter().filter(|&step| step <= durability)
        {
            while !world.server(place).has_reached(len, step) {
                let is_waiting = world.server(place).is_cut_off;
                world
                    .sleep(if is_waiting || world.is_stormy.get() && world.one_in(8) {
                        0..150 * MS
                    } else {
                        50..2 * MS
                    })
                    .await;
                let is_alive = server.goes_on().await;
                let mut state = world.server(place);
                match step {
                    _ if !is_alive || !state.leads || state.reign != reign => return false,
                    Durability::Confirmed if state.is_cut_off => {}
                    Durability::Confirmed => state.confirmed = state.confirmed.max(len),
                    _ => state.synced = state.synced.max(len),
                }
            }
        }
        true
    }
}
