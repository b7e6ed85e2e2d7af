//! Effects and `RESTORE` payloads. Whatever they make is dumped, which walks all of it.

use quorate::base::time::UnixMs;
use quorate::rdb::{self, Loaded, Reader};
use quorate::store::{Effect, Effects, KeyHasher, Keyspace, Placement, Rules, Slice, Thresholds, Workspace};

pub fn hasher() -> KeyHasher {
    KeyHasher::new([1, 2, 3, 4])
}

/// A few bytes can rightly make a huge string, as with `SETRANGE`.
pub fn are_modest(effects: &[u8]) -> bool {
    Effects(effects).all(|effect| !matches!(effect, Effect::Splice { at: 100_000.., .. }))
}

pub fn check_dumps(slice: &Slice) {
    for table in slice.tables().map(|(_, table)| table).filter(|table| !table.is_empty()) {
        table.walk(0, usize::MAX, |entry| _ = rdb::dump(entry));
    }
}

fn load<'a>(body: &'a [u8], thresholds: &Thresholds) -> rdb::Result<Loaded<'a>> {
    let mut input = Reader(body);
    input.byte().and_then(|tag| rdb::read_value(&mut input, tag, 14, thresholds))
}

pub struct Store {
    space: Workspace,
    rules: Rules,
}

impl Store {
    pub fn new() -> Store {
        thread_local!(static RULES: Rules = quorate::config::Config::new().rules);
        let slices = (0..2).map(|_| Some(Box::new(Slice::new(hasher())))).collect();
        Store { space: Workspace::new(slices), rules: RULES.with(|rules| *rules) }
    }

    fn keys(&mut self) -> Keyspace<'_> {
        Keyspace::new(&mut self.space, Placement::new(2).all(), UnixMs(1000), &self.rules)
    }

    /// As a replica does, once it has checked them.
    pub fn apply(&mut self, effects: &[u8], is_snapshot: bool) {
        let slots = Placement::new(2).slots_of(Placement::new(2).all());
        match is_snapshot {
            _ if !are_modest(effects) => {}
            true => self.keys().stage(effects, slots),
            false => self.keys().replay(effects, slots),
        }
    }

    pub fn check(&self) {
        self.space.slices.iter().flatten().for_each(|slice| check_dumps(slice));
    }
}

pub fn effects(input: &[u8]) {
    if Effects(input).validate().is_ok() {
        let mut store = Store::new();
        store.apply(input, false);
        store.check();
    }
}

/// The input is a payload without its footer. The key must also reach a replica, and load again from its dump.
pub fn restore(body: &[u8]) {
    let (mut primary, mut replica) = (Store::new(), Store::new());
    let thresholds = primary.rules.thresholds;
    let Ok(Loaded::Collection(value)) = load(body, &thresholds) else { return };
    primary.space.journal.recording = true;
    primary.keys().put_collection(b"key", value, None);
    let effects = &primary.space.journal.effects;
    assert!(Effects(effects).validate().is_ok());
    replica.apply(effects, false);
    // A hash whose fields have all expired is hidden.
    let [original, copy] = [primary, replica].map(|mut store| store.keys().peek(b"key").map(rdb::dump));
    assert_eq!(original.as_ref().map(Vec::len), copy.as_ref().map(Vec::len));
    let Some(original) = original else { return };
    assert!(load(rdb::unseal(&original).unwrap(), &thresholds).is_ok());
}
