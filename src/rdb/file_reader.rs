//! Reads a whole RDB file as a stream of records, holding about one of them in memory.

use std::borrow::Cow;
use std::fmt;
use std::io::{self, Read};

use super::payload::{CHECKSUM, REDIS_8_8, VALKEY_9};
use super::read::{skip_module_data, skip_value};
use super::{Error, Loaded, Reader, opcodes, read_value, tags};
use crate::base::time::UnixMs;
use crate::store::{MAX_DATABASES, Thresholds};

const BUFFER: usize = 1 << 20;
const FIRST_WITH_CHECKSUM: u16 = 5;

pub enum Record<'a> {
    Field { name: Cow<'a, [u8]>, value: Cow<'a, [u8]> },
    Library(Cow<'a, [u8]>),
    Key { db: usize, key: Cow<'a, [u8]>, value: Loaded<'a>, deadline: Option<UnixMs> },
}

#[derive(Debug)]
pub enum FileError {
    Io(io::Error),
    NotRdb,
    NewerVersion(u16),
    Truncated,
    /// The record that starts at this byte makes no sense.
    Malformed(u64),
    WrongChecksum,
    /// It holds the thing described, which Quorate cannot.
    Unsupported(String),
    /// A server of a Valkey Cluster has written it while slots were moving in.
    MidMove,
}

impl fmt::Display for FileError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            FileError::Io(error) => error.fmt(f),
            FileError::NotRdb => f.write_str("it is not an RDB file"),
            FileError::NewerVersion(version) => {
                write!(f, "it has RDB version {version}, which is newer than this program")
            }
            FileError::Truncated => f.write_str("it is cut short"),
            FileError::MidMove => {
                f.write_str("it was written while slots were moving; try again after the move")
            }
            FileError::Malformed(at) => write!(f, "it is damaged at byte {at}"),
            FileError::WrongChecksum => f.write_str("it is damaged: its checksum is wrong"),
            FileError::Unsupported(what) => write!(f, "it holds {what}, which Quorate does not support"),
        }
    }
}

/// What the records so far say about the next key.
#[derive(Default)]
struct Context {
    version: u16,
    skips: bool,
    db: u64,
    deadline: Option<UnixMs>,
}

enum Step<'a> {
    Record(Record<'a>),
    Nothing,
    /// It has been passed over, if that can be done.
    Unsupported {
        what: String,
        key: Option<Cow<'a, [u8]>>,
        is_skipped: bool,
    },
    MidMove,
    End,
}

/// The records may be used only once this has succeeded, as the checksum comes last. Returns the length of the
/// file, beyond which it may have read.
pub fn read_file(
    input: impl Read,
    thresholds: &Thresholds,
    visit: impl FnMut(Record) -> Result<(), FileError>,
) -> Result<u64, FileError> {
    survey_file(input, thresholds, visit, None)
}

/// Takes what is not supported, with its database and key.
type Refused<'a> = &'a mut dyn FnMut(&str, usize, Option<&[u8]>);

/// The same, but it goes on past what it can give to `refused`.
pub fn survey_file(
    mut input: impl Read,
    thresholds: &Thresholds,
    mut visit: impl FnMut(Record) -> Result<(), FileError>,
    mut refused: Option<Refused>,
) -> Result<u64, FileError> {
    let mut read_more = |buffer: &mut Vec<u8>, len: usize| {
        input.by_ref().take(len as u64).read_to_end(buffer).map_err(FileError::Io)
    };
    let (mut buffer, mut digest, mut context) = (Vec::new(), CHECKSUM.digest(), Context::default());
    read_more(&mut buffer, 9)?;
    let version = version_in(&buffer)?;
    (context.version, context.skips) = (version, refused.is_some());
    let (mut dropped, mut used) = (0, buffer.len());
    loop {
        let mut reader = Reader(&buffer[used..]);
        match context.step(&mut reader, thresholds) {
            Ok(Step::Record(record)) => visit(record)?,
            Ok(Step::Nothing) => {}
            Ok(Step::End) => break,
            Ok(Step::MidMove) => return Err(FileError::MidMove),
            Ok(Step::Unsupported { what, key, is_skipped }) => {
                match (refused.as_mut().filter(|_| is_skipped), key) {
                    (Some(refused), key) => refused(&what, context.db as usize, key.as_deref()),
                    (None, None) => return Err(FileError::Unsupported(what)),
                    (None, Some(key)) => {
                        let (key, db) = (key[..key.len().min(128)].escape_ascii(), context.db);
                        return Err(FileError::Unsupported(format!(
                            "{what} (key \"{key}\" of database {db})"
                        )));
                    }
                }
            }
            Err(Error::Truncated) => {
                digest.update(&buffer[..used]);
                buffer.drain(..used);
                (dropped, used) = (dropped + used as u64, 0);
                // Doubling keeps the tries at a long record in proportion to its length.
                let wanted = buffer.len().max(BUFFER);
                if read_more(&mut buffer, wanted)? == 0 {
                    return Err(FileError::Truncated);
                }
                continue;
            }
            Err(_) => return Err(FileError::Malformed(dropped + used as u64)),
        }
        used = buffer.len() - reader.0.len();
    }
    let end = dropped + used as u64 + 1;
    if version < FIRST_WITH_CHECKSUM {
        return Ok(end);
    }
    digest.update(&buffer[..=used]);
    buffer.drain(..=used);
    let missing = 8usize.saturating_sub(buffer.len());
    read_more(&mut buffer, missing)?;
    match buffer.first_chunk().copied().map(u64::from_le_bytes) {
        None => Err(FileError::Truncated),
        // Redis writes zero under `rdbchecksum no`.
        Some(checksum) if checksum == 0 || checksum == digest.finalize() => Ok(end + 8),
        Some(_) => Err(FileError::WrongChecksum),
    }
}

fn version_in(magic: &[u8]) -> Result<u16, FileError> {
    let (digits, newest) = match (magic.strip_prefix(b"REDIS"), magic.strip_prefix(b"VALKEY")) {
        (Some(digits), _) => (digits, REDIS_8_8),
        (_, Some(digits)) => (digits, VALKEY_9),
        _ => return Err(FileError::NotRdb),
    };
    let version =
        str::from_utf8(digits).ok().and_then(|digits| digits.parse().ok()).ok_or(FileError::NotRdb)?;
    if version > newest { Err(FileError::NewerVersion(version)) } else { Ok(version) }
}

impl Context {
    /// Changes nothing unless the whole record is there.
    #[inline]
    fn step<'a>(&mut self, input: &mut Reader<'a>, thresholds: &Thresholds) -> super::Result<Step<'a>> {
        match input.byte()? {
            opcodes::END => return Ok(Step::End),
            opcodes::SELECT_DB => self.db = input.length()?,
            opcodes::DEADLINE_MS => self.deadline = Some(UnixMs(input.signed(8)?)),
            opcodes::DEADLINE_SECONDS => self.deadline = Some(UnixMs(input.signed(4)? * 1000)),
            opcodes::FREQUENCY => _ = input.byte()?,
            opcodes::IDLE_TIME => _ = input.length()?,
            opcodes::DB_SIZES => _ = (input.length()?, input.length()?),
            opcodes::SLOT_SIZES => _ = (input.length()?, input.length()?, input.length()?),
            opcodes::FIELD => {
                return Ok(Step::Record(Record::Field { name: input.string()?, value: input.string()? }));
            }
            opcodes::LIBRARY => return Ok(Step::Record(Record::Library(input.string()?))),
            opcodes::MODULE_DATA => {
                let what = format!("data of the module type {}", module_type(input.length()?));
                let is_skipped = self.skips && skip_module_data(input).map(|()| true)?;
                return Ok(Step::Unsupported { what, key: None, is_skipped });
            }
            opcodes::EXTENSION if self.version == VALKEY_9 => return Ok(Step::MidMove),
            opcode @ (opcodes::EXTENSION | opcodes::PRERELEASE_LIBRARY) => {
                let what = match opcode {
                    opcodes::EXTENSION => "a module's data about a key",
                    _ => "a function from a release candidate of Redis 7.0",
                };
                return Ok(Step::Unsupported { what: what.into(), key: None, is_skipped: false });
            }
            tag => return self.key(input, tag, thresholds),
        }
        Ok(Step::Nothing)
    }

    #[inline]
    fn key<'a>(
        &mut self,
        input: &mut Reader<'a>,
        tag: u8,
        thresholds: &Thresholds,
    ) -> super::Result<Step<'a>> {
        let key = input.string()?;
        if self.db >= MAX_DATABASES as u64 {
            return Ok(Step::Unsupported {
                what: format!("more than {MAX_DATABASES} databases"),
                key: Some(key),
                is_skipped: false,
            });
        }
        let mut start = *input;
        match read_value(input, tag, self.version, thresholds) {
            Ok(value) => Ok(Step::Record(Record::Key {
                db: self.db as usize,
                key,
                value,
                deadline: self.deadline.take(),
            })),
            // Old versions of Redis could leave an empty collection behind, and skip it themselves.
            Err(Error::Empty) => {
                self.deadline = None;
                Ok(Step::Nothing)
            }
            Err(Error::Unsupported(what)) => {
                let what = match tag {
                    tags::MODULE_1 | tags::MODULE_2 => {
                        format!("a value of the module type {}", module_type(start.length()?))
                    }
                    _ => what.into(),
                };
                // A stream with too long a name has been read to its end.
                let is_skipped = match tag {
                    tags::MODULE_2 | tags::ARRAY => self.skips && skip_value(input, tag).map(|()| true)?,
                    _ => tag != tags::MODULE_1 && what != super::stream::EXPANDS_TOO_MUCH,
                };
                self.deadline = None;
                Ok(Step::Unsupported { what, key: Some(key), is_skipped })
            }
            Err(error) => Err(error),
        }
    }
}

/// A type's id is nine characters of six bits each, and then a version.
fn module_type(id: u64) -> String {
    let alphabet: Vec<char> = ('A'..='Z').chain('a'..='z').chain('0'..='9').chain(['-', '_']).collect();
    (0..9).map(|place| alphabet[(id >> (58 - 6 * place)) as usize % 64]).collect()
}
