//! `--inspect FILE`: the keys of one RDB file, as a list or as the commands that would store them.

use std::fs::File;
use std::io::Write;
use std::path::Path;

use super::discarded::{DELETED_FIELD, POPPED_FIELD, SUMMARY_FIELD, Summary};
use super::{Naming, Result};
use crate::commands::library_name;
use crate::config::Config;
use crate::protocol::encode_request;
use crate::rdb::{self, FileError, Loaded, Record};
use crate::store::Entry;

/// How much of a string a list shows.
const SHOWN: usize = 60;

enum Item {
    Summary(Summary),
    Library(Vec<u8>),
    Key(usize, Entry),
    Deleted(usize, Vec<u8>),
    Popped(usize, Vec<Vec<u8>>),
}

fn item_of(record: Record) -> Option<Item> {
    Some(match record {
        Record::Library(code) => Item::Library(code.into()),
        Record::Key { db, key, value: Loaded::Text(value), deadline } => {
            Item::Key(db, Entry::new(&key, &value, deadline))
        }
        Record::Key { db, key, value: Loaded::Collection(value), deadline } => {
            Item::Key(db, Entry::of_collection(&key, value, deadline))
        }
        Record::Field { name, value } if *name == *SUMMARY_FIELD.as_bytes() => {
            Item::Summary(serde_json::from_slice(&value).ok()?)
        }
        Record::Field { name, value } if *name == *DELETED_FIELD.as_bytes() => {
            let (db, key) = str::from_utf8(&value).ok()?.split_once(' ')?;
            Item::Deleted(db.parse().ok()?, hex::decode(key).ok()?)
        }
        Record::Field { name, value } if *name == *POPPED_FIELD.as_bytes() => {
            let (db, words) = str::from_utf8(&value).ok()?.split_once(' ')?;
            Item::Popped(
                db.parse().ok()?,
                words.split(' ').map(|word| hex::decode(word).ok()).collect::<Option<_>>()?,
            )
        }
        Record::Field { .. } => return None,
    })
}

/// The file is checked first, so a damaged one prints nothing.
fn for_each_item(
    config: &Config,
    path: &Path,
    mut visit: impl FnMut(Item) -> std::io::Result<()>,
) -> Result<()> {
    let (open, thresholds) = (|| File::open(path).cannot("read", path), &config.rules.thresholds);
    rdb::read_file(open()?, thresholds, |_| Ok(())).cannot("read", path)?;
    let visit = |record: Record| item_of(record).map_or(Ok(()), &mut visit).map_err(FileError::Io);
    rdb::read_file(open()?, thresholds, visit).map(drop).cannot("print", path)
}

pub fn list_keys(config: &Config, path: &Path, out: &mut impl Write) -> Result<()> {
    let mut keys = 0;
    for_each_item(config, path, |item| {
        keys += u64::from(matches!(item, Item::Key(..) | Item::Deleted(..) | Item::Popped(..)));
        match item {
            Item::Summary(summary) => describe(&summary, out),
            Item::Library(code) => {
                writeln!(out, "library \"{}\"", library_name(&code).unwrap_or_default().escape_ascii())
            }
            Item::Deleted(db, key) => writeln!(out, "db{db} \"{}\" deleted", key.escape_ascii()),
            Item::Popped(db, words) => {
                let words: Vec<_> = words.iter().map(|word| format!("\"{}\"", word.escape_ascii())).collect();
                writeln!(out, "db{db} popped, and put back by {}", words.join(" "))
            }
            Item::Key(db, entry) => {
                write!(out, "db{db} \"{}\" {}", entry.key().escape_ascii(), entry.type_name())?;
                match (entry.any_collection(), entry.value()) {
                    (Some(collection), _) => write!(out, " of {}", collection.items())?,
                    (None, text) if text.len() <= SHOWN => write!(out, " \"{}\"", text.escape_ascii())?,
                    (None, text) => {
                        write!(out, " \"{}\"... of {} bytes", text[..SHOWN].escape_ascii(), text.len())?
                    }
                }
                entry
                    .deadline()
                    .iter()
                    .try_for_each(|deadline| write!(out, ", expires at {}", deadline.0))?;
                writeln!(out)
            }
        }
    })?;
    writeln!(out, "{keys} keys").and_then(|()| out.flush()).cannot("print", path)
}

fn describe(Summary { source, is_exact, cleared }: &Summary, out: &mut impl Write) -> std::io::Result<()> {
    let source = source.escape_debug();
    match is_exact {
        true => writeln!(out, "Writes that {source} lacked had left these keys as follows.")?,
        false => writeln!(
            out,
            "{source} lacked these keys, or had other values in them, which may have been newer."
        )?,
    }
    cleared.iter().try_for_each(|db| {
        writeln!(out, "They had also flushed or swapped db{db}, which --commands does not repeat.")
    })
}

/// In RESP, for `redis-cli --pipe`. Each replaces its key.
pub fn print_commands(config: &Config, path: &Path, out: &mut impl Write) -> Result<()> {
    let mut selected = None;
    for_each_item(config, path, |item| {
        if let Item::Key(db, _) | Item::Deleted(db, _) | Item::Popped(db, _) = item
            && selected.replace(db) != Some(db)
        {
            out.write_all(&encode_request(&["SELECT", &db.to_string()]))?;
        }
        out.write_all(&match item {
            Item::Summary(_) => return Ok(()),
            Item::Popped(_, words) => encode_request(&words),
            Item::Library(code) => encode_request(&[b"FUNCTION", &b"LOAD"[..], b"REPLACE", &code]),
            Item::Deleted(_, key) => encode_request(&[&b"DEL"[..], &key]),
            Item::Key(_, entry) => command_to_store(&entry),
        })
    })?;
    out.flush().cannot("print", path)
}

pub fn command_to_store(entry: &Entry) -> bytes::Bytes {
    let deadline = entry.deadline().map_or(0, |deadline| deadline.0.max(1)).to_string();
    match (entry.any_collection(), entry.deadline()) {
        (None, None) => encode_request(&[b"SET", entry.key(), entry.value()]),
        (None, Some(_)) => {
            encode_request(&[b"SET", entry.key(), entry.value(), b"PXAT", deadline.as_bytes()])
        }
        (Some(_), _) => encode_request(&[
            b"RESTORE",
            entry.key(),
            deadline.as_bytes(),
            &rdb::dump(entry),
            b"REPLACE",
            b"ABSTTL",
        ]),
    }
}
