//! Builds all the slices from RDB files and frames, away from the shards.

use std::io::Read;
use std::time::SystemTime;

use super::dump::{LABEL_FIELD, Label};
use crate::base::Offset;
use crate::base::time::UnixMs;
use crate::commands::library_name;
use crate::log::format::VERSION;
use crate::protocol::parse_integer;
use crate::rdb::{self, FileError, Loaded, Record};
use crate::store::{
    Effect, KeyHasher, Keyspace, MAX_DATABASES, Placement, Rules, Slice, Thresholds, Workspace,
};

/// Effects are applied this many bytes at a time, so that their keys can be fetched ahead.
const WINDOW: usize = 64 * 1024;

pub struct Loader {
    space: Workspace,
    rules: Rules,
    now: UnixMs,
    effects: Vec<u8>,
    pub(super) label: Option<Label>,
    /// The database that a Redis primary's stream has selected where its file ends.
    pub(super) stream_db: usize,
    /// Redis 6 and earlier keep these for the commands that follow the RDB part of an append-only file.
    pub(super) scripts: Vec<Vec<u8>>,
    hasher: KeyHasher,
}

impl Loader {
    pub fn new(shards: usize, hasher: &KeyHasher, thresholds: Thresholds, now: UnixMs) -> Loader {
        let slices = (0..shards).map(|_| Some(Box::new(Slice::new(hasher.clone())))).collect();
        let (space, rules) =
            (Workspace::new(slices), Rules { thresholds, is_cluster: hasher.is_cluster, ..Rules::default() });
        Loader {
            space,
            rules,
            now,
            effects: Vec::new(),
            label: None,
            stream_db: 0,
            scripts: Vec::new(),
            hasher: hasher.clone(),
        }
    }

    /// For reading files without a server.
    pub(super) fn offline(thresholds: Thresholds) -> Loader {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis();
        Loader::new(
            1,
            &KeyHasher::new(std::array::from_fn(|_| fastrand::u64(..))),
            thresholds,
            UnixMs(now as i64),
        )
    }

    pub(super) fn clear(&mut self) {
        *self = Loader::new(self.space.slices.len(), &self.hasher, self.rules.thresholds, self.now);
    }

    /// Keys whose deadline has passed are kept, as later effects may build on them. A sweep removes them.
    pub fn read_rdb(&mut self, input: impl Read) -> Result<(), FileError> {
        self.read_preamble(input).map(drop)
    }

    /// The same for a file in which more may follow. Returns where that starts.
    pub(super) fn read_preamble(&mut self, input: impl Read) -> Result<u64, FileError> {
        let thresholds = self.rules.thresholds;
        rdb::read_file(input, &thresholds, |record| {
            match record {
                Record::Key { db, key, value: Loaded::Text(value), deadline } => {
                    self.add(Effect::Put { db, key: &key, value: &value, deadline });
                }
                Record::Key { db, key, value: Loaded::Collection(value), deadline } => {
                    let mut keys = self.keyspace();
                    keys.db = db;
                    keys.put_collection(&key, value, deadline);
                }
                Record::Library(code) => {
                    let name = library_name(&code);
                    let name = name.ok_or_else(|| {
                        FileError::Unsupported("a function library that is not in Lua".into())
                    })?;
                    self.add(Effect::Library { name: &name, code: &code });
                }
                Record::Field { name, value } if *name == *LABEL_FIELD.as_bytes() => {
                    // The data is plain RDB either way, so a label from a later version only costs a full sync.
                    self.label = serde_json::from_slice(&value).ok().filter(|label: &Label| {
                        label.version <= VERSION && label.repl_state.position.offset <= Offset::MAX
                    });
                    let repl_state = self.label.as_ref().map(|label| &label.repl_state);
                    let bookmark =
                        repl_state.and_then(|at| Some(at.redis_position?.bookmark(at.position.offset)));
                    let holdings = repl_state.and_then(|at| Some(at.holdings.as_ref()?.encode()));
                    bookmark.inspect(|bookmark| self.add(Effect::Bookmark(bookmark)));
                    holdings.inspect(|holdings| self.add(Effect::Holdings(holdings)));
                }
                Record::Field { name, value } if *name == *b"repl-stream-db" => {
                    self.stream_db = parse_integer(&value).unwrap_or(0).max(0) as usize;
                    if self.stream_db >= MAX_DATABASES {
                        return Err(FileError::Unsupported(format!("more than {MAX_DATABASES} databases")));
                    }
                }
                Record::Field { name, value } if *name == *b"lua" => self.scripts.push(value.into()),
                Record::Field { .. } => {}
            }
            Ok(())
        })
    }

    #[inline]
    fn add(&mut self, effect: Effect) {
        effect.encode(&mut self.effects);
        self.replay(&[]);
    }

    #[inline]
    pub(super) fn replay(&mut self, effects: &[u8]) {
        self.effects.extend_from_slice(effects);
        if self.effects.len() >= WINDOW {
            self.apply_window();
        }
    }

    fn apply_window(&mut self) {
        let (mut effects, placement) = (std::mem::take(&mut self.effects), self.placement());
        self.keyspace().replay(&effects, placement.slots_of(placement.all()));
        self.space.slices.iter_mut().flatten().for_each(|slice| slice.garbage.clear());
        effects.clear();
        self.effects = effects;
    }

    fn placement(&self) -> Placement {
        Placement::of(self.space.slices.len(), self.rules.is_cluster)
    }

    pub(super) fn keyspace(&mut self) -> Keyspace<'_> {
        let all = self.placement().all();
        Keyspace::new(&mut self.space, all, self.now, &self.rules)
    }

    /// With all that has been read so far.
    pub(super) fn space(&mut self) -> &mut Workspace {
        if !self.effects.is_empty() {
            self.apply_window();
        }
        &mut self.space
    }

    /// By shard.
    pub fn into_slices(mut self) -> Vec<Option<Box<Slice>>> {
        self.apply_window();
        self.space.slices
    }
}
