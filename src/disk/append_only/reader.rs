//! Runs the append-only files into a loader, holding about one transaction of them in memory.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;

use super::{AppendOnlyFiles, Comparison};
use crate::commands::FileRunner;
use crate::config::Config;
use crate::disk::dump::{LABEL_FIELD, Label};
use crate::disk::loader::Loader;
use crate::disk::replay::{Counted, Replay, size_of_file};
use crate::disk::{Naming, Result};
use crate::protocol::{Input, Parser, Words, parse_integer};
use crate::rdb::{self, FileError, Record};
use crate::replication::redis::Cutter;
use crate::store::{MAX_VALUE_LEN, Thresholds};

const PIECE: usize = 256 * 1024;

/// What the start of a dump or a base says, if it can be read.
#[derive(Default)]
pub struct FileHeader {
    /// In Unix seconds.
    pub created: Option<i64>,
    pub label: Option<Label>,
    pub is_from_redis_6: bool,
}

impl FileHeader {
    pub fn of(path: &Path, thresholds: &Thresholds) -> FileHeader {
        let (mut head, mut start) = (FileHeader::default(), Vec::new());
        let _ = File::open(path).and_then(|file| file.take(PIECE as u64).read_to_end(&mut start));
        let first_line = start.split(|&byte| byte == b'\r').next().unwrap_or_default();
        head.created = first_line.strip_prefix(b"#TS:").and_then(parse_integer);
        head.is_from_redis_6 = start.starts_with(b"REDIS000");
        // It fails at the latest where the piece ends.
        let _ = rdb::read_file(&start[..], thresholds, |record| {
            let Record::Field { name, value } = record else { return Err(FileError::Truncated) };
            if *name == *b"ctime" {
                head.created = parse_integer(&value);
            } else if *name == *LABEL_FIELD.as_bytes() {
                head.label = serde_json::from_slice(&value).ok();
            }
            Ok(())
        });
        head
    }
}

/// One pass over the files.
#[derive(Default)]
pub struct AofPass {
    pub comparison: Option<Comparison>,
    /// The last that they hold, in Unix seconds.
    pub timestamp: Option<i64>,
    pub has_guessed: bool,
    /// Whether a fault was in a file's RDB part, of which nothing has been checked then.
    pub is_in_rdb: bool,
    steps: u64,
    last_step: Option<u64>,
    /// Whether a fault has left a transaction half done.
    is_torn: bool,
}

impl AofPass {
    /// After an error, the loader holds the data up to the fault.
    pub fn read(&mut self, files: &AppendOnlyFiles, config: &Config, replay: &mut Replay) -> Result<()> {
        let outcome = self.read_files(files, config, replay);
        if self.is_torn {
            replay.loader.clear();
            AofPass { last_step: Some(self.steps), ..AofPass::default() }
                .read_files(files, config, replay)?;
        }
        replay.loader.space().journal.recording = false;
        outcome
    }

    fn read_files(&mut self, files: &AppendOnlyFiles, config: &Config, replay: &mut Replay) -> Result<()> {
        let total = files.paths.iter().map(|path| size_of_file(path)).sum();
        replay.progress.loading.total_bytes.store(total, Relaxed);
        let mut config = config.clone();
        config.max_bulk_len = MAX_VALUE_LEN;
        let mut runner = FileRunner::new(&config);
        for (index, path) in files.paths.iter().enumerate() {
            let dropped = self.read_file(path, &mut runner, replay).cannot("load", path)?;
            if self.last_step == Some(self.steps) {
                break;
            } else if dropped > 0 && index + 1 < files.paths.len() {
                return Err("it is cut short, and is not the last file").cannot("load", path);
            } else if dropped > 0 && !config.persistence.loads_truncated {
                return Err("it is cut short, and aof-load-truncated is off").cannot("load", path);
            } else if dropped > 0 {
                let path = path.display();
                replay
                    .remarks
                    .push(format!("The last {dropped} bytes of {path} are left out, as they are cut short"));
            }
            if let Some(comparison) = self.comparison.as_mut().filter(|_| index == 0) {
                comparison.note_base(replay.loader.space());
            }
        }
        if let Some((count, first)) = runner.guesses {
            self.has_guessed = true;
            replay.remarks.push(format!(
                "{count} commands in {}, the first of them {first}, may have given another result than on Redis: a \
                 sort with ties, a range of names among unequal scores, or a script that fails",
                files.name.display()
            ));
        }
        Ok(())
    }

    /// Returns how many bytes at its end are no whole command or transaction.
    fn read_file(&mut self, path: &Path, runner: &mut FileRunner, replay: &mut Replay) -> Result<usize> {
        let Replay { loader, progress, .. } = replay;
        let mut file = Counted(File::open(path).map_err(|error| error.to_string())?, progress);
        let (mut magic, mut at) = ([0; 5], 0);
        runner.begin_file();
        if file.0.read_exact_at(&mut magic, 0).is_ok() && matches!(&magic, b"REDIS" | b"VALKE") {
            (self.is_in_rdb, loader.space().journal.recording) = (true, false);
            at = loader.read_preamble(&mut file).map_err(|error| error.to_string())?;
            self.is_in_rdb = false;
            file.0.seek(SeekFrom::Start(at)).map_err(|error| error.to_string())?;
            let space = loader.space();
            self.comparison.iter_mut().for_each(|comparison| comparison.note_all(space, true));
            for source in std::mem::take(&mut loader.scripts) {
                let words = Words::from_iter([&b"script"[..], b"load", &source]);
                runner.run(loader.keyspace(), [words.args()].into_iter())?;
            }
        }
        self.compare(loader);
        let (mut cutter, mut input, mut piece) =
            (Cutter::for_file(), Input::<PIECE>::default(), vec![0; PIECE]);
        loop {
            let cut = cutter.cut(&mut input);
            let damaged = |why| format!("it is damaged at byte {} ({why})", at + cutter.parsed() as u64);
            let Some(batch) = cut.map_err(damaged)? else {
                match file.read(&mut piece).map_err(|error| error.to_string())? {
                    0 if swallows_commands(&input[cutter.parsed()..]) => {
                        return Err(damaged("a length reaches beyond the commands that follow".into()));
                    }
                    0 => break,
                    len => input.put(&piece[..len]),
                }
                continue;
            };
            for step in 0..batch.steps() {
                if self.last_step == Some(self.steps) {
                    return Ok(0);
                }
                runner.run(loader.keyspace(), batch.commands_of(step)).map_err(|why| {
                    self.is_torn = batch.commands_of(step).len() > 1;
                    format!("{why} (at byte {})", at + batch.len_of(step) as u64)
                })?;
                self.steps += 1;
                self.compare(loader);
            }
            loader.space().slices.iter_mut().flatten().for_each(|slice| slice.garbage.clear());
            at += batch.len_of(batch.steps()) as u64;
        }
        self.timestamp = cutter.timestamp.or(self.timestamp);
        Ok(input.len())
    }

    #[inline]
    fn compare(&mut self, loader: &mut Loader) {
        self.comparison.iter_mut().for_each(|comparison| comparison.follow(loader.space()));
    }
}

/// Tells a damaged length from a command that was cut short: a whole command then ends exactly where the file does.
fn swallows_commands(unfinished: &[u8]) -> bool {
    let starts = memchr::memmem::rfind_iter(unfinished, b"\r\n*").map(|at| at + 2);
    starts.take(8).any(|start| {
        let mut spans = Vec::new();
        let request = Parser::default().parse(unfinished, start, MAX_VALUE_LEN, &mut spans, &mut Vec::new());
        matches!(request, Ok(Some(request)) if request.end == unfinished.len()) && !spans.is_empty()
    })
}
