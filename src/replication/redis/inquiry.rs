//! Gets past a command whose result only the primary knows, by copying the keys that it has written.
//!
//! A copy shows the key at a later place in the stream. So the commands up to there are read but not applied, and
//! a key that any of them derives from a doubted one is doubted too. Each write to such a key begins a version of
//! it, and a copy settles the version that was current at its place. Between two steps where every current version
//! is settled, the data is known exactly: all up to there is applied as one step, with the copies put in at its end.
//!
//! Clients that keep doubted keys of ever new names in flight leave no such place. Then the primary is asked to
//! hold writes for a moment, which makes one.

use std::time::Duration;

use ahash::AHashMap;

use super::Trouble;
use super::batch::{Cutter, Mending, Patch, RedisBatch};
use super::fetcher::{Fetched, Fetcher};
use super::follower::Buffer;
use crate::base::RedisPosition;
use crate::base::time::Moment;
use crate::config::Config;
use crate::net::{Endpoint, Network};
use crate::protocol::Args;

/// How much of the stream may wait.
const MAX_UNAPPLIED: usize = 1 << 30;
/// After these, rounds come in pairs at intervals, the first of each with a pause.
const QUICK_ROUNDS: u32 = 4;
const INTERVAL: Duration = Duration::from_millis(500);
const FIRST_PAUSE: Duration = Duration::from_millis(25);
const LONGEST_PAUSE: Duration = Duration::from_millis(400);

/// A database and a key.
pub type Place = (usize, Box<[u8]>);

/// What a command does, as far as its words say.
pub enum Footprint {
    Select(usize),
    Keys(Touched),
    Delete(Vec<Place>),
    /// `None` is every database.
    Flush(Option<usize>),
    Swap(usize, usize),
}

#[derive(Default)]
pub struct Touched {
    pub read: Vec<Place>,
    pub written: Vec<Place>,
    /// Whether the result may be unsure whatever it reads.
    pub is_search: bool,
}

/// Takes the selected database too.
pub type Tracer = fn(Args, usize, &Config) -> Footprint;

/// The value of a doubted key once `from` steps have run, and until `until` have.
struct Version {
    from: usize,
    until: usize,
    copy: Option<Patch>,
}

#[derive(Default)]
struct Doubts {
    /// In order of `from`.
    versions: Vec<Version>,
    current: AHashMap<Place, usize>,
    /// By command.
    is_doubted: Vec<bool>,
    /// How many steps they cover.
    steps: usize,
    db: usize,
}

impl Doubts {
    fn end(&mut self, place: &Place) {
        self.current.remove(place).inspect(|&index| self.versions[index].until = self.steps);
    }

    fn begin(&mut self, place: Place) {
        self.end(&place);
        self.current.insert(place, self.versions.len());
        self.versions.push(Version { from: self.steps, until: usize::MAX, copy: None });
    }

    fn end_all_in(&mut self, is_meant: impl Fn(usize) -> bool) -> Vec<Place> {
        let places: Vec<_> = self.current.keys().filter(|(db, _)| is_meant(*db)).cloned().collect();
        places.iter().for_each(|place| self.end(place));
        places
    }

    fn trace(&mut self, footprint: Footprint) {
        let mut is_doubted = false;
        match footprint {
            Footprint::Select(db) => self.db = db,
            Footprint::Keys(Touched { read, written, is_search }) => {
                is_doubted =
                    is_search || read.iter().chain(&written).any(|place| self.current.contains_key(place));
                written.into_iter().filter(|_| is_doubted).for_each(|place| self.begin(place));
            }
            Footprint::Delete(places) => places.iter().for_each(|place| self.end(place)),
            Footprint::Flush(only) => drop(self.end_all_in(|db| only.is_none_or(|only| only == db))),
            Footprint::Swap(one, other) => {
                for (db, key) in self.end_all_in(|db| db == one || db == other) {
                    self.begin((one + other - db, key));
                }
            }
        }
        self.is_doubted.push(is_doubted);
    }

    fn unsettled(&self) -> Vec<Place> {
        let open = self.current.iter().filter(|&(_, &index)| self.versions[index].copy.is_none());
        open.map(|(place, _)| place.clone()).collect()
    }

    fn settle(&mut self, copy: Patch) {
        if let Some(&index) = self.current.get(&(copy.db, copy.key.clone())) {
            self.versions[index].copy = Some(copy);
        }
    }

    /// The most steps after which no version is unsettled.
    fn last_known(&self) -> Option<usize> {
        let (mut known, mut free_from) = (None, 1);
        for version in
            self.versions.iter().filter(|version| version.copy.is_none() && version.from < version.until)
        {
            known = (version.from > free_from).then(|| version.from - 1).or(known);
            free_from = free_from.max(version.until);
        }
        (free_from <= self.steps).then_some(self.steps).or(known)
    }

    fn into_mending(self, steps: usize) -> Mending {
        let current =
            self.versions.into_iter().filter(|version| (version.from..version.until).contains(&steps));
        Mending { is_doubted: self.is_doubted, patches: current.filter_map(|version| version.copy).collect() }
    }
}

pub(super) struct Inquiry {
    /// Where the input starts.
    start: RedisPosition,
    tracer: Tracer,
    cutter: Cutter,
    doubts: Doubts,
    /// Until the stream has come that far.
    fetched: Option<Fetched>,
    rounds: u32,
    next_round: Moment,
}

impl Inquiry {
    pub fn new(start: RedisPosition, tracer: Tracer) -> Inquiry {
        let doubts = Doubts { db: start.db, ..Doubts::default() };
        Inquiry {
            start,
            tracer,
            cutter: Cutter::default(),
            doubts,
            fetched: None,
            rounds: 0,
            next_round: Moment(0),
        }
    }

    /// Goes through the steps that have arrived, as far as `len` bytes. Returns how far that is.
    fn trace(&mut self, input: &Buffer, len: usize, config: &Config) -> Result<usize, Trouble> {
        while self.cutter.parsed() < len && self.cutter.read_command(input).map_err(Trouble::Lasting)? {}
        let draft = &self.cutter.draft;
        for step in self.doubts.steps..draft.steps() {
            self.doubts.steps += 1;
            for words in draft.commands_in(input, step) {
                self.doubts.trace((self.tracer)(words, self.doubts.db, config));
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
    ) -> Result<Option<usize>, Trouble> {
        if input.len() > MAX_UNAPPLIED {
            return Err(Trouble::Lasting("the writes behind it have grown beyond 1 GiB".into()));
        }
        self.fetched = self.fetched.take().or(fetcher.poll(config.repl_timeout, now)?);
        if let Some(at) = self.fetched.as_ref().map(|fetched| fetched.at) {
            let astray = || Trouble::Passing("the keys that it sent belong to another stream".into());
            let len = at
                .bytes
                .checked_sub(self.start.bytes)
                .filter(|_| at.id == self.start.id)
                .ok_or_else(astray)?;
            if (input.len() as u64) < len {
                return Ok(None);
            } else if self.trace(input, len as usize, config)? != len as usize {
                return Err(astray());
            }
            self.fetched
                .take()
                .into_iter()
                .flat_map(|fetched| fetched.patches)
                .for_each(|copy| self.doubts.settle(copy));
            if let Some(steps) = self.doubts.last_known() {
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
        let places = self.doubts.unsettled();
        if places.is_empty() {
            return Ok(self.doubts.last_known());
        }
        let late_rounds = self.rounds.checked_sub(QUICK_ROUNDS);
        let pause = late_rounds.filter(|late| late.is_multiple_of(2));
        let pause = pause.map(|late| LONGEST_PAUSE.min(FIRST_PAUSE * (1 << (late / 2).min(8))));
        self.rounds += 1;
        if self.rounds >= QUICK_ROUNDS && pause.is_none() {
            self.next_round = now + INTERVAL;
        }
        fetcher.ask(places, pause, (primary, config), network, now);
        Ok(None)
    }

    pub fn has_paused_primary(&self) -> bool {
        self.rounds > QUICK_ROUNDS
    }

    pub fn conclude(self, steps: usize, input: &mut Buffer) -> RedisBatch {
        self.cutter.cut_mended(steps, self.doubts.into_mending(steps), input)
    }
}
