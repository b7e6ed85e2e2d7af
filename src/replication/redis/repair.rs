//! Gets past a command whose result only the primary knows, by copying the keys that it has written.
//!
//! A copy shows the key at a later place in the stream. So the commands up to there are read but not applied, and
//! traced for what they taint. Between two steps where every tainted key has been copied as it is there, the data is
//! known exactly: all up to there is applied as one step, with the copies put in at its end.
//!
//! Clients that keep tainted keys of ever new names in flight leave no such place. Then the primary is asked to
//! hold writes for a moment, which makes one.

use std::time::Duration;

use super::batch::{Cutter, RedisBatch};
use super::fetcher::{FetchError, Fetched, Fetcher};
use super::link::Buffer;
use super::taint::{Taint, Tracer};
use crate::base::RedisPosition;
use crate::base::time::Moment;
use crate::config::Config;
use crate::net::{Endpoint, Network};

/// How much of the stream may wait.
const MAX_UNAPPLIED: usize = 1 << 30;
/// After these, rounds come in pairs at intervals, the first of each with a pause.
const QUICK_ROUNDS: u32 = 4;
const INTERVAL: Duration = Duration::from_millis(500);
const FIRST_PAUSE: Duration = Duration::from_millis(25);
const LONGEST_PAUSE: Duration = Duration::from_millis(400);

pub(super) struct Repair {
    /// Where the input starts.
    start: RedisPosition,
    tracer: Tracer,
    cutter: Cutter,
    taint: Taint,
    /// Until the stream has come that far.
    fetched: Option<Fetched>,
    rounds: u32,
    next_round: Moment,
}

impl Repair {
    pub fn new(start: RedisPosition, tracer: Tracer) -> Repair {
        let taint = Taint::new(start.db);
        Repair {
            start,
            tracer,
            cutter: Cutter::default(),
            taint,
            fetched: None,
            rounds: 0,
            next_round: Moment(0),
        }
    }

    /// Goes through the steps that have arrived, as far as `len` bytes. Returns how far that is.
    fn trace(&mut self, input: &Buffer, len: usize, config: &Config) -> Result<usize, FetchError> {
        while self.cutter.parsed() < len && self.cutter.read_command(input).map_err(FetchError::Permanent)? {}
        let draft = &self.cutter.draft;
        for step in self.taint.steps..draft.steps() {
            self.taint.steps += 1;
            for words in draft.commands_in(input, step) {
                self.taint.trace((self.tracer)(words, self.taint.db, config));
            }
        }
        Ok(draft.len_of(draft.steps()))
    }

    /// Returns how many steps can be applied, once some can.
    pub fn poll(
        &mut self,
        input: &Buffer,
        fetcher: &mut Fetcher,
        (primary, config): (&Endpoint, &Config),
        network: &mut impl Network,
        now: Moment,
    ) -> Result<Option<usize>, FetchError> {
        if input.len() > MAX_UNAPPLIED {
            return Err(FetchError::Permanent("the writes behind it have grown beyond 1 GiB".into()));
        }
        self.fetched = self.fetched.take().or(fetcher.poll(config.repl_timeout, now)?);
        if let Some(at) = self.fetched.as_ref().map(|fetched| fetched.at) {
            let other_stream =
                || FetchError::Transient("the keys that it sent belong to another stream".into());
            let len = at
                .bytes
                .checked_sub(self.start.bytes)
                .filter(|_| at.id == self.start.id)
                .ok_or_else(other_stream)?;
            if (input.len() as u64) < len {
                return Ok(None);
            } else if self.trace(input, len as usize, config)? != len as usize {
                return Err(other_stream());
            }
            self.fetched
                .take()
                .into_iter()
                .flat_map(|fetched| fetched.patches)
                .for_each(|copy| self.taint.settle(copy));
            if let Some(steps) = self.taint.last_known() {
                return Ok(Some(steps));
            }
        }
        if fetcher.is_asking() {
            return Ok(None);
        }
        self.trace(input, usize::MAX, config)?;
        if now < self.next_round {
            return Ok(None);
        }
        let keys = self.taint.unsettled();
        if keys.is_empty() {
            return Ok(self.taint.last_known());
        }
        let late_rounds = self.rounds.checked_sub(QUICK_ROUNDS);
        let pause = late_rounds.filter(|late| late.is_multiple_of(2));
        let pause = pause.map(|late| LONGEST_PAUSE.min(FIRST_PAUSE * (1 << (late / 2).min(8))));
        self.rounds += 1;
        if self.rounds >= QUICK_ROUNDS && pause.is_none() {
            self.next_round = now + INTERVAL;
        }
        fetcher.ask(keys, pause, (primary, config), network, now);
        Ok(None)
    }

    pub fn has_paused_primary(&self) -> bool {
        self.rounds > QUICK_ROUNDS
    }

    pub fn conclude(self, steps: usize, input: &mut Buffer) -> RedisBatch {
        self.cutter.cut_corrected(steps, self.taint.into_corrections(steps), input)
    }
}
