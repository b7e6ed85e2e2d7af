//! What goes on while a script runs: each time that it lets its shard look after its sockets, the rest of the
//! world moves on a little.

use std::cell::Cell;
use std::time::{Duration, Instant};

use quorate::base::time::replace_script_clock;
use quorate::control::ServerState;

use crate::cluster::{Input, WorkerId};
use crate::scenario::{Scenario, is_answered};
use crate::scripts::{self, UNTIL_KILLED};
use crate::world::{MS, SharedWorld, World, advance};

/// A script reads the clock for each command that it calls, so ten of those make it call back.
const PER_READING: Duration = Duration::from_micros(100);
/// Longer than any script of the workload takes.
pub const BUSY_THRESHOLD: Duration = Duration::from_millis(20);

/// Replies to `WAIT`, and what they show if they are sent in the middle of a script.
const WAIT_ENDINGS: [(&str, &str); 2] = [
    ("wait confirmed", "wait confirmed during a script"),
    ("wait timed out", "wait timed out during a script"),
];

thread_local! {
    static CLOCK: Cell<Instant> = Cell::new(Instant::now());
}

pub fn control_script_clock() {
    replace_script_clock(|| {
        CLOCK.set(CLOCK.get() + PER_READING);
        CLOCK.get()
    });
}

/// One shard's callbacks within one turn.
#[derive(Default)]
pub struct Callbacks {
    waits_ended: Option<[u64; 2]>,
}

impl Callbacks {
    /// Lets everything but this shard run for a while.
    pub fn let_time_pass(&mut self, shared: &SharedWorld, worker: WorkerId, state: &ServerState) {
        let span = {
            let world = &mut *shared.borrow_mut();
            // Since the last callback only this shard has run, and its turn has not ended.
            let ended = waits_ended(world);
            for (kind, (_, event)) in WAIT_ENDINGS.into_iter().enumerate() {
                let has_ended = self.waits_ended.is_some_and(|before| before[kind] < ended[kind]);
                world.checker.report.reach_if(has_ended, event);
            }
            if state.script.busy_with().is_some() {
                world.interrupt_script(worker);
            }
            let span = world.rng.u64(100..400);
            world.checker.scripts_run_until = world.now + span;
            span
        };
        // Another server's script may run meanwhile, and must not make this one busy.
        let reading = CLOCK.get();
        advance(shared, span);
        CLOCK.set(reading);
        self.waits_ended = Some(waits_ended(&shared.borrow()));
    }
}

fn waits_ended(world: &World) -> [u64; 2] {
    WAIT_ENDINGS.map(|(ending, _)| world.checker.report.tally.count(ending))
}

impl World {
    pub fn note_input_during_script(&mut self, input: &Input) {
        self.checker.report.reach(match *input {
            Input::Readable(end) if self.ends[end].is_feed => "acknowledgement during a script",
            Input::Readable(_) => "bytes during a script",
            Input::Message(_) => "shard's message during a script",
            Input::Log(..) => "log write during a script",
            _ => "socket event during a script",
        });
    }

    /// Sends a command that must be refused, and then tries to kill the script.
    fn interrupt_script(&mut self, worker: WorkerId) {
        let Some(outcome) = self.reply_to_kill.take() else { return };
        let machine = self.checker.servers[self.workers[worker].process].machine;
        let client = self.connect_client(machine).expect("it is running a script");
        self.issue_outside_the_order(client, "SET key0 refused", "-BUSY");
        self.issue_outside_the_order(client, "SCRIPT KILL", outcome);
    }
}

impl Scenario {
    /// Needs a quiet cluster. Nothing but the script itself may be late then.
    pub fn play_busy_script(&mut self) {
        let (write, has_written) = ("MSET key1 a key2 b key3 c".to_owned(), self.rng.bool());
        let (machine, steps, reply, event) = match has_written {
            true => (0, [write, "SPIN 600".into()], "-UNKILLABLE", "busy script that has written"),
            false => {
                let machine = self.rng.usize(..self.machines);
                (machine, [format!("SPIN {UNTIL_KILLED}"), write], "+OK", "busy script killed")
            }
        };
        advance(&self.world, 20 * MS);
        self.world.borrow_mut().reply_to_kill = Some(reply);
        self.world.borrow_mut().checker.is_script_alone = true;
        (0..3).for_each(|_| self.tell(0, &["WAIT 9 4".into()]));
        advance(&self.world, 2 * MS);
        self.tell(machine, &[scripts::line("EVAL", &[], &steps)]);
        self.run_until("the busy script", |world| world.reply_to_kill.is_none() && is_answered(world));
        let checker = &mut self.world.borrow_mut().checker;
        checker.is_script_alone = false;
        checker.report.reach(event);
    }
}
