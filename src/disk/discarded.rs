//! Keeps what a full sync has discarded: an RDB file of the keys that its lost writes changed, as they left them.

use std::collections::{BTreeSet, HashSet};
use std::fs::{self, DirBuilder};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{iter, mem, ptr};

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::dump::{self, PacedFile};
use super::{Naming, Result};
use crate::base::fsync::sync_directory;
use crate::base::time::UnixMs;
use crate::control::{Discard, ExportReceiver, Extent, Replaced, Tables, UnsentPops};
use crate::rdb::{self, Dialect, FileWriter};
use crate::replication::wire::Header;
use crate::store::{Effect, Effects, Entry, Libraries, Novelties, Value};

const DIRECTORY: &str = "quorate-discarded";
pub const SUMMARY_FIELD: &str = "quorate-discarded";
/// One for each key that the writes deleted: its database, a space, and the key in hexadecimal.
pub const DELETED_FIELD: &str = "quorate-deleted";

/// One for each pop that could not go back: its database, and the words of a command that puts it back, in hexadecimal.
pub const POPPED_FIELD: &str = "quorate-popped";

#[derive(Serialize, Deserialize)]
pub struct Summary {
    pub source: String,
    /// If not, the writes were unknown, and the file has every key that the new data did not have just so.
    pub is_exact: bool,
    /// Databases that the writes emptied or swapped.
    pub cleared: BTreeSet<usize>,
}

/// Writes the file, unless that has been done. Returns its path if it has now. After an error it can be called again.
pub fn keep(discard: &Discard, root: &Path, wake_shards: impl Fn()) -> Result<Option<PathBuf>> {
    let mut state = discard.replaced.lock().expect("a panic ends the process");
    let Some(replaced) = &mut *state else { return Ok(None) };
    if let Extent::Unknown(receiver) = &mut replaced.extent {
        let unchanged = find_unchanged(receiver, &replaced.tables, &mut replaced.libraries, wake_shards);
        replaced.extent = Extent::Compared(unchanged);
    }
    let outcome = write(replaced, &root.join(DIRECTORY));
    if outcome.is_ok() || !replaced.guards_files {
        discard.is_settled.store(true, SeqCst);
        *state = None;
    }
    outcome.map_err(|error| format!("the discarded writes cannot be kept: {error}"))
}

fn stored<'t>(tables: &'t Tables, db: usize, key: &[u8]) -> Option<&'t Entry> {
    let placement = tables.iter().find_map(|tables| tables.get(&db))?.placement(tables.len());
    tables[placement.shard_of(key)].get(&db)?.get(key)
}

/// Nothing moves in the tables any more.
fn address(entry: &Entry) -> usize {
    ptr::from_ref(entry).addr()
}

/// The old entries that the new data has too. Takes such libraries out of `libraries`.
fn find_unchanged(
    receiver: &mut ExportReceiver,
    tables: &Tables,
    libraries: &mut Libraries,
    wake_shards: impl Fn(),
) -> HashSet<usize> {
    let mut unchanged = HashSet::new();
    while let Some(piece) = receiver.next_piece(&wake_shards) {
        if !piece.libraries.is_empty() {
            Arc::make_mut(libraries).retain(|name, code| piece.libraries.get(name) != Some(code));
        }
        for (db, new) in &piece.entries {
            unchanged.extend(stored(tables, *db, new.key()).filter(|old| is_same(old, new)).map(address));
        }
    }
    unchanged
}

/// Whatever the order in which they keep their items.
fn is_same(old: &Entry, new: &Entry) -> bool {
    old.deadline() == new.deadline()
        && old.any_collection().map(Value::items) == new.any_collection().map(Value::items)
        && match (old.any_collection(), new.any_collection()) {
            (Some(Value::Set(old)), Some(Value::Set(new))) => old.iter().all(|member| new.contains(&member)),
            (Some(Value::List(old)), Some(Value::List(new))) => old.iter().eq(new.iter()),
            (Some(Value::Zset(old)), Some(Value::Zset(new))) => old.iter().eq(new.iter()),
            (Some(Value::Hash(old)), Some(Value::Hash(new))) => {
                let mut is_same = true;
                old.for_each(|field, value| is_same &= new.get(field) == Some(value));
                is_same
            }
            (None, None) => old.value() == new.value(),
            _ => rdb::dump(old) == rdb::dump(new),
        }
}

/// Each with whether it is only an expiry or an eviction.
fn effects_of(mut frames: &[u8]) -> impl Iterator<Item = (bool, Effect<'_>)> {
    let next_frame = move || {
        let header = Header::decode(frames.first_chunk()?)?;
        Some(Effects(&frames.split_off(..header.message_len())?[Header::LEN..]))
    };
    iter::from_fn(next_frame)
        .flat_map(|mut effects| iter::from_fn(move || Some((effects.is_at_lapse(), effects.next()?))))
}

#[derive(Default)]
struct LostWrites<'r> {
    entries: Vec<(usize, &'r Entry)>,
    deleted: Vec<(usize, &'r [u8])>,
    libraries: Vec<&'r [u8]>,
    cleared: BTreeSet<usize>,
}

fn lost_with<'r>(blocks: &'r [Bytes], replaced: &'r Replaced) -> LostWrites<'r> {
    let mut lapsed = BTreeSet::new();
    let (mut lost, mut keys, mut names, mut swapped) =
        (LostWrites::default(), BTreeSet::new(), BTreeSet::new(), BTreeSet::new());
    for (is_lapse, effect) in blocks.iter().flat_map(|block| effects_of(block)) {
        match effect {
            _ if is_lapse => lapsed.extend(effect.target()),
            Effect::Flush { db } => _ = lost.cleared.insert(db),
            Effect::Swap { db, other } => swapped.extend([db, other]),
            Effect::Library { name, .. } => _ = names.insert(name),
            _ => keys.extend(effect.target()),
        }
    }
    for (db, key) in keys.into_iter().filter(|(db, _)| !swapped.contains(db)) {
        match stored(&replaced.tables, db, key) {
            Some(entry) => lost.entries.push((db, entry)),
            None if lapsed.contains(&(db, key)) => {}
            None => lost.deleted.push((db, key)),
        }
    }
    lost.entries.extend(entries_where(&replaced.tables, |db, _| swapped.contains(&db)));
    lost.libraries = names.into_iter().filter_map(|name| Some(&**replaced.libraries.get(name)?)).collect();
    lost.cleared.append(&mut swapped);
    lost
}

fn entries_where(tables: &Tables, is_wanted: impl Fn(usize, &Entry) -> bool) -> Vec<(usize, &Entry)> {
    let mut found = Vec::new();
    for (&db, table) in tables.iter().flatten() {
        table.walk(0, usize::MAX, |entry| found.extend(is_wanted(db, entry).then_some((db, entry))));
    }
    found
}

fn write(replaced: &Replaced, directory: &Path) -> Result<Option<PathBuf>> {
    let mut lost = match &replaced.extent {
        Extent::Writes(blocks) => lost_with(blocks, replaced),
        Extent::Compared(unchanged) => LostWrites {
            entries: entries_where(&replaced.tables, |_, entry| {
                !unchanged.contains(&address(entry)) && !entry.is_expired(replaced.at)
            }),
            libraries: replaced.libraries.values().map(|code| &**code).collect(),
            ..LostWrites::default()
        },
        Extent::Unknown(_) => unreachable!("it has been compared"),
    };
    let keys = lost.entries.len() + lost.deleted.len();
    if keys + lost.libraries.len() + lost.cleared.len() == 0 {
        return Ok(None);
    }
    let is_exact = matches!(replaced.extent, Extent::Writes(_));
    let summary =
        Summary { source: replaced.source.clone(), is_exact, cleared: mem::take(&mut lost.cleared) };
    let novelties = lost.entries.iter().map(|(_, entry)| entry.novelties()).sum();
    let path =
        store(directory, replaced.at, replaced.kept_for, novelties, |writer| fill(writer, &summary, &lost))?;
    let (source, shown) = (&replaced.source, path.display());
    tracing::warn!(
        "A full sync has discarded {} that {source} lacks. Their {keys} keys are kept in {shown} for at least {} days. \
         quorate --inspect FILE lists them, and with --commands prints them for redis-cli --pipe",
        if is_exact { "writes" } else { "values" },
        replaced.kept_for.as_secs() / 86_400
    );
    Ok(Some(path))
}

/// Pops whose replies were never sent, on a server that takes no more writes.
pub fn keep_pops(UnsentPops { commands, at, kept_for }: &UnsentPops, root: &Path) -> Result<PathBuf> {
    let path = store(&root.join(DIRECTORY), *at, *kept_for, Novelties::default(), |mut writer| {
        for (db, words) in commands {
            writer.field(
                POPPED_FIELD,
                &format!("{db} {}", words.iter().map(hex::encode).collect::<Vec<_>>().join(" ")),
            );
        }
        writer.finish()
    })?;
    tracing::warn!(
        "{} pops were never answered, and cannot go back as this server is no longer the primary. They are kept in {} \
         for quorate --inspect FILE --commands | redis-cli --pipe, in case the new primary has had them too",
        commands.len(),
        path.display()
    );
    Ok(path)
}

fn store(
    directory: &Path,
    at: UnixMs,
    kept_for: Duration,
    novelties: Novelties,
    fill: impl FnOnce(FileWriter<PacedFile>) -> io::Result<PacedFile>,
) -> Result<PathBuf> {
    // Each shard keeps its own pops, and two must not pick one name.
    static NAMING: Mutex<()> = Mutex::new(());
    let _naming = NAMING.lock().expect("a panic ends the process");
    DirBuilder::new().recursive(true).mode(0o750).create(directory).cannot("create", directory)?;
    remove_older_than(at.0 - kept_for.as_millis() as i64, directory);
    let mut paths = (at.0..).map(|millis| directory.join(format!("{millis}.rdb")));
    let path = paths.find(|path| !path.exists()).expect("there is no end to them");
    let draft = path.with_extension("tmp");
    dump::write_file(&draft, Dialect::holding(novelties, rdb::Audience::Redis), None, fill)?;
    fs::rename(&draft, &path).cannot("rename", &draft)?;
    directory.ancestors().take(2).try_for_each(sync_directory).cannot("sync", directory)?;
    Ok(path)
}

fn fill<W: Write>(mut writer: FileWriter<W>, summary: &Summary, lost: &LostWrites) -> io::Result<W> {
    writer.field(SUMMARY_FIELD, &serde_json::to_string(summary).expect("it is plain data"));
    lost.deleted
        .iter()
        .for_each(|(db, key)| writer.field(DELETED_FIELD, &format!("{db} {}", hex::encode(key))));
    lost.libraries.iter().for_each(|code| writer.library(code));
    lost.entries.iter().try_for_each(|(db, entry)| writer.entry(*db, entry))?;
    writer.finish()
}

/// By the time in its name, so that neither a copy nor a restore of the directory changes a file's age.
fn remove_older_than(millis: i64, directory: &Path) {
    for path in fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path()) {
        let made = path.file_stem().and_then(|stem| stem.to_str()?.parse::<i64>().ok());
        let is_ours = path.extension().is_some_and(|extension| extension == "rdb" || extension == "tmp");
        if is_ours && made.is_some_and(|made| made < millis) && fs::remove_file(&path).is_ok() {
            tracing::info!("{} is older than keep-discarded-days, and has been removed", path.display());
        }
    }
}
