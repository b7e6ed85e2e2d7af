//! What a directory without a log starts from: the dump, or Redis's append-only files.
//!
//! Either can be the newer, as Redis leaves one behind when it is told to use the other. File times do not survive
//! a copy, so only the contents decide.

use std::fs;
use std::path::{Path, PathBuf};

use super::Result;
use super::append_only::{AofPass, AppendOnlyFiles, Comparison, FileHeader};
use super::directory;
use super::manifest::DumpFingerprint;
use super::replay::Replay;
use crate::config::Config;
use crate::rdb::FileError;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Source {
    #[default]
    Nothing,
    Dump,
    AppendOnlyFiles,
}

/// What has been found, as far as `load` has come.
#[derive(Default)]
pub struct Origin {
    pub source: Source,
    pub files: Option<AppendOnlyFiles>,
    /// Whether the dump has been passed over, and may hold what is nowhere else.
    pub must_keep_dump: bool,
    /// Whether a fault has left all writes up to some point.
    pub is_prefix: bool,
    /// Whether the fault is only that the settings ask for the older data.
    pub is_conflict: bool,
}

/// The dump's, beside the append-only files.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Age {
    /// From before their base.
    Older,
    /// They pass through its data, and go on.
    Passed,
    Same,
    Newer,
    Unknown,
}

impl Origin {
    /// Changes no file.
    pub fn load(&mut self, config: &Config, dump: &Path, replay: &mut Replay) -> Result<()> {
        let has_dump =
            dump.try_exists().map_err(|error| format!("cannot read {}: {error}", dump.display()))?;
        match AppendOnlyFiles::find(config) {
            Ok(None) => replay.remarks.extend(AppendOnlyFiles::under_any_name(&config.dir).map(|path| {
                format!("{} is not read, as appendfilename and appenddirname do not name it", path.display())
            })),
            Ok(found) => self.files = found,
            Err(fault) if has_dump && !config.persistence.is_log_on => {
                replay.remarks.push(passed_over(&fault))
            }
            Err(fault) => {
                (self.source, self.is_prefix) = (Source::AppendOnlyFiles, true);
                return Err(fault);
            }
        }
        if let Some(files) = self.files.take() {
            let outcome = self.load_if_current(&files, config, has_dump.then_some(dump), replay);
            self.files = Some(files);
            if outcome? {
                // A base that Redis took from a Quorate primary says nothing of what came after it.
                replay.loader.label = None;
                return Ok(());
            }
            replay.loader.clear();
        }
        (self.source, self.is_prefix) = (if has_dump { Source::Dump } else { Source::Nothing }, false);
        if has_dump {
            tracing::info!("Loading {}", dump.display());
            replay.read_rdb(dump)?;
        }
        Ok(())
    }

    fn read(
        &mut self,
        pass: &mut AofPass,
        files: &AppendOnlyFiles,
        config: &Config,
        replay: &mut Replay,
    ) -> Result<()> {
        tracing::info!("Reading Redis's append-only files in {}", files.name.display());
        let outcome = pass.read(files, config, replay);
        (self.source, self.is_prefix) = (Source::AppendOnlyFiles, !pass.is_in_rdb);
        outcome
    }

    /// Returns whether the append-only files are the ones to start from, and have been loaded.
    fn load_if_current(
        &mut self,
        files: &AppendOnlyFiles,
        config: &Config,
        dump: Option<&Path>,
        replay: &mut Replay,
    ) -> Result<bool> {
        let mut pass = AofPass::default();
        let Some(dump) = dump else { return self.read(&mut pass, files, config, replay).map(|()| true) };
        let (thresholds, is_log_on) = (&config.rules.thresholds, config.persistence.is_log_on);
        let [head, base] = [dump, &files.paths[0]].map(|path| FileHeader::of(path, thresholds));
        let known = head
            .label
            .as_ref()
            .and_then(|label| label.redis_files.as_ref())
            .filter(|fingerprint| !fingerprint.is_empty());
        if known == Some(&files.fingerprint) {
            return Ok(false);
        }
        let is_after = |time: Option<i64>| Some(head.created?.cmp(&time?));
        let is_older = known.is_some() || is_after(base.created).is_some_and(|order| order.is_lt());
        let mut is_beyond_us = false;
        if !is_older {
            let comparison = Comparison::with(dump, &head, &base, thresholds);
            is_beyond_us = matches!(comparison, Err(FileError::Unsupported(_) | FileError::NewerVersion(_)));
            pass.comparison = comparison.ok();
        }
        let remarks = replay.remarks.len();
        match self.read(&mut pass, files, config, replay) {
            Err(fault) if !is_log_on && !is_older => {
                replay.remarks.splice(remarks.., [passed_over(&fault)]);
                return Ok(false);
            }
            outcome => outcome?,
        }

        let (space, is_later) =
            (replay.loader.space(), is_after(base.created).is_some_and(|order| order.is_gt()));
        let age = match &mut pass.comparison {
            _ if is_older => Age::Older,
            Some(comparison) if comparison.has_met => match comparison.is_same(space) {
                true => Age::Same,
                false => Age::Passed,
            },
            _ if is_after(pass.timestamp).is_some_and(|order| order.is_lt()) => Age::Older,
            // A backup of Quorate's, put beside files that it has left behind.
            _ if is_later && head.label.is_some() => Age::Newer,
            None if is_beyond_us && is_later => Age::Newer,
            None => Age::Unknown,
            Some(comparison) if comparison.has_given_up() || pass.has_guessed => Age::Unknown,
            Some(comparison) => {
                let is_after_base =
                    is_later || comparison.is_base_empty || comparison.is_nearer_to_end(space);
                if is_after_base && comparison.is_beyond_end(space) { Age::Newer } else { Age::Unknown }
            }
        };
        let (name, dump) = (files.name.display(), dump.display());
        let takes_files = is_log_on && age != Age::Newer;
        replay.remarks.truncate(if takes_files { usize::MAX } else { remarks });
        replay.remarks.extend(match (age, is_log_on) {
            (Age::Older | Age::Passed, false) => {
                self.is_conflict = true;
                return Err(format!(
                    "{name} has newer data than {dump}, but appendonly is off. To start from it, turn appendonly on or \
                     move {dump} away. To start from the dump, move {name} away"
                ));
            }
            (Age::Newer, _) => Some(format!(
                "{name} is not loaded, as {dump} was saved after it and holds data that it never had. To start from it \
                 all the same, move the dump and any quorate-log away"
            )),
            (Age::Unknown, false) => Some(passed_over(&format!("{name} holds other data than {dump}, and may be newer"))),
            (Age::Unknown, true) => Some(format!(
                "{dump} is not loaded, as appendonly is on, but it is not known to be older than {name}"
            )),
            (Age::Older, true) if known.is_some() => {
                Some(format!("{dump} is not loaded, as it was saved before Redis wrote {name}, or somewhere else"))
            }
            (Age::Older | Age::Passed | Age::Same, _) => None,
        });
        self.must_keep_dump = takes_files && matches!(age, Age::Older | Age::Unknown);
        Ok(takes_files)
    }
}

fn passed_over(fault: &str) -> String {
    format!("Redis's append-only files are not loaded, as appendonly is off: {fault}")
}

/// Gives the dump a second name, as the next save takes the first. Returns that.
pub fn keep_dump(dump: &Path) -> Result<PathBuf> {
    let fingerprint = DumpFingerprint::of(dump)?;
    for number in 1.. {
        let mut name = dump.as_os_str().to_owned();
        name.push(format!(".unloaded-{number}"));
        let name = PathBuf::from(name);
        match DumpFingerprint::of(&name)? {
            None => {
                let copy = |_| directory::copy(dump, &name).inspect_err(|_| _ = fs::remove_file(&name));
                return fs::hard_link(dump, &name).or_else(copy).map(|()| name.clone());
            }
            Some(other) if fingerprint.is_some_and(|fingerprint| fingerprint.has_same_content(&other)) => {
                return Ok(name);
            }
            Some(_) => {}
        }
    }
    unreachable!("some name is free")
}
