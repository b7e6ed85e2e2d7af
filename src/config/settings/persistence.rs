//! The log, snapshots and shutdown.

use std::path::PathBuf;
use std::time::Duration;

use super::{MAX_INT, Setting, row};
use crate::config::Config;
use crate::config::values::{self, Parsed};
use crate::rdb::Audience;

const DUMP_NAME: &str = "dump.rdb";

#[derive(Clone, Debug, Default)]
pub struct Persistence {
    pub is_log_on: bool,
    pub fsync: Fsync,
    pub rewrite_growth_percent: usize,
    pub rewrite_min_size: usize,
    pub dump_name: String,
    pub save_rules: Vec<SaveRule>,
    pub failed_save_stops_writes: bool,
    /// Where Redis would keep its append-only files.
    pub redis_log_name: String,
    pub redis_log_directory: String,
    pub loads_truncated: bool,
    pub compresses: bool,
    /// Whom `DUMP` and dumps are written for.
    pub audience: Audience,
    /// Empty if there is no archive.
    pub archive_dir: PathBuf,
    pub archive_days: usize,
    pub shutdown_timeout: Duration,
    pub on_sigterm: StopRequest,
    pub on_sigint: StopRequest,
}

impl Config {
    pub fn archive(&self) -> Option<PathBuf> {
        Some(&self.persistence.archive_dir)
            .filter(|path| !path.as_os_str().is_empty())
            .map(|path| self.dir.join(path))
    }
}

impl Persistence {
    pub fn stores_unasked(&self) -> bool {
        self.is_log_on || !self.save_rules.is_empty()
    }

    /// Whether that shutdown saves a dump.
    pub fn saves_on(&self, request: StopRequest) -> bool {
        request.saves.unwrap_or(!self.save_rules.is_empty())
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Fsync {
    Always,
    #[default]
    EverySecond,
    WhenAsked,
}

const FSYNC_NAMES: [(&str, Fsync); 3] =
    [("always", Fsync::Always), ("everysec", Fsync::EverySecond), ("no", Fsync::WhenAsked)];

/// Save once this long has passed since the last save, and this many changes have been made.
#[derive(Clone, Copy, Debug)]
pub struct SaveRule {
    pub seconds: usize,
    pub changes: usize,
}

const CLUSTER_FLAGS: [&str; 2] = ["safe", "failover"];

/// The options of `SHUTDOWN`.
#[derive(Clone, Copy, Debug, Default)]
pub struct StopRequest {
    /// `None` saves if there are `save` rules.
    pub saves: Option<bool>,
    pub skips_replicas: bool,
    pub ignores_errors: bool,
    /// Valkey's `safe` and `failover`.
    cluster_flags: [bool; 2],
}

impl StopRequest {
    pub fn parse<'w>(words: impl Iterator<Item = &'w [u8]>) -> Option<StopRequest> {
        let mut request = StopRequest::default();
        for word in words {
            match &word.to_ascii_lowercase()[..] {
                b"save" if request.saves != Some(false) => request.saves = Some(true),
                b"nosave" if request.saves != Some(true) => request.saves = Some(false),
                b"now" => request.skips_replicas = true,
                b"force" => request.ignores_errors = true,
                _ => return None,
            }
        }
        Some(request)
    }

    fn show(self) -> String {
        let saves = self.saves.map(|saves| if saves { "save" } else { "nosave" });
        let words = [saves, self.skips_replicas.then_some("now"), self.ignores_errors.then_some("force")];
        let cluster_flags = CLUSTER_FLAGS.into_iter().zip(self.cluster_flags).filter(|(_, is_set)| *is_set);
        let words: Vec<_> = words.into_iter().flatten().chain(cluster_flags.map(|(name, _)| name)).collect();
        if words.is_empty() { "default".into() } else { words.join(" ") }
    }

    fn caveat(self) -> Option<String> {
        self.cluster_flags.contains(&true).then(|| {
            "safe and failover have no effect; a group's primary always hands over before it stops".into()
        })
    }
}

fn any_switch(text: &str) -> Parsed<()> {
    values::switch(text).map(drop)
}

#[rustfmt::skip]
pub const ROWS: &[Setting] = &[
    row("dir", "PATH", ".", "The data directory. It must exist, and no other server may use it.")
        .at_start()
        .field(|config| config.dir.display().to_string(), set_dir),
    row("appendonly", "yes|no", "yes", "Whether every write goes to the log.").field(
        |config| values::show_switch(config.persistence.is_log_on),
        |config, text| values::switch(text).map(|on| config.persistence.is_log_on = on),
    ),
    row("appendfsync", "always|everysec|no", "everysec", "When the log is synced: before each reply, each second, or only for WAITAOF.").field(
        |config| FSYNC_NAMES.iter().filter(|(_, policy)| *policy == config.persistence.fsync).map(|(name, _)| *name).collect(),
        set_fsync,
    ),
    row("auto-aof-rewrite-percentage", "PERCENT", "100", "The log is compacted once it has grown by this much of its base. 0 is never.").field(
        |config| config.persistence.rewrite_growth_percent.to_string(),
        |config, text| values::integer(text, 0..=MAX_INT).map(|percent| config.persistence.rewrite_growth_percent = percent),
    ),
    row("auto-aof-rewrite-min-size", "SIZE", "64mb", "A log smaller than this is not compacted for its size.").field(
        |config| config.persistence.rewrite_min_size.to_string(),
        |config, text| values::size(text, 0..=isize::MAX as usize).map(|size| config.persistence.rewrite_min_size = size),
    ),
    row("archive-dir", "PATH", "", "A directory that gets a copy of the log, from which --restore brings back any point in time.").at_start().field(
        |config| config.persistence.archive_dir.display().to_string(),
        |config, text| { config.persistence.archive_dir = text.into(); Ok(()) },
    ),
    row("archive-days", "DAYS", "7", "How far back the archive reaches. With 0 nothing is ever removed from it.").field(
        |config| config.persistence.archive_days.to_string(),
        |config, text| values::integer(text, 0..=36500).map(|days| config.persistence.archive_days = days),
    ),
    row("save", "SECONDS CHANGES...", "3600 1 300 100 60 10000", "Save a dump after so many seconds with so many changes. \"\" is never.")
        .accumulates(2)
        .field(show_save_rules, set_save_rules),
    row("dbfilename", "NAME", DUMP_NAME, "The name of the dump in dir.").at_start()
        .field(|config| config.persistence.dump_name.clone(), set_dump_name)
        .caveat(|config| config.stated.has_no_dump_name.then(|| format!("an empty name has no effect: the dump is {DUMP_NAME}"))),
    row("stop-writes-on-bgsave-error", "yes|no", "yes", "Whether writes are refused while the save rules cannot be kept.").field(
        |config| values::show_switch(config.persistence.failed_save_stops_writes),
        |config, text| values::switch(text).map(|on| config.persistence.failed_save_stops_writes = on),
    ),
    row("appendfilename", "NAME", "appendonly.aof", "The name of Redis's append-only files, which a start reads if there is no log yet.").at_start().field(
        |config| config.persistence.redis_log_name.clone(),
        |config, text| file_name(text).map(|name| config.persistence.redis_log_name = name),
    ),
    row("appenddirname", "NAME", "appendonlydir", "Their directory in dir.").at_start().field(
        |config| config.persistence.redis_log_directory.clone(),
        |config, text| file_name(text).map(|name| config.persistence.redis_log_directory = name),
    ),
    row("aof-load-truncated", "yes|no", "yes", "Whether Redis's append-only files are loaded if their last command is cut short.").field(
        |config| values::show_switch(config.persistence.loads_truncated),
        |config, text| values::switch(text).map(|on| config.persistence.loads_truncated = on),
    ),
    row("rdb-audience", "redis|valkey|old", "redis", "Whom DUMP and dumps suit where no encoding suits all: Redis 8.8, Valkey 9.1, or those before.").field(
        |config| format!("{:?}", config.persistence.audience).to_lowercase(),
        set_audience,
    ),
    row("shutdown-timeout", "SECONDS", "10", "How long a shutdown waits for replicas to catch up.").field(
        |config| config.persistence.shutdown_timeout.as_secs().to_string(),
        |config, text| values::integer(text, 0..=MAX_INT).map(|secs| config.persistence.shutdown_timeout = Duration::from_secs(secs as u64)),
    ),
    row("shutdown-on-sigterm", "OPTION...", "default", "The options of SHUTDOWN that SIGTERM stands for.").field(
        |config| config.persistence.on_sigterm.show(),
        |config, text| stop_request(text).map(|request| config.persistence.on_sigterm = request),
    )
    .caveat(|config| config.persistence.on_sigterm.caveat()),
    row("shutdown-on-sigint", "OPTION...", "default", "The same for SIGINT.").field(
        |config| config.persistence.on_sigint.show(),
        |config, text| stop_request(text).map(|request| config.persistence.on_sigint = request),
    )
    .caveat(|config| config.persistence.on_sigint.caveat()),
    row("rdbcompression", "yes|no", "yes", "Whether dumps, the log's base and full syncs are compressed.").field(
        |config| values::show_switch(config.persistence.compresses),
        |config, text| values::switch(text).map(|on| config.persistence.compresses = on),
    ),
    row("rdbchecksum", "yes|no", "yes", "It has no effect: dumps always have a checksum.").inert(any_switch),
    row("rdb-del-sync-files", "yes|no", "no", "It has no effect: a full sync leaves no file.").inert(any_switch),
    row("rdb-save-incremental-fsync", "yes|no", "yes", "It has no effect: a dump is always synced as it grows.").inert(any_switch),
    row("aof-rewrite-incremental-fsync", "yes|no", "yes", "It has no effect: a base is always synced as it grows.").inert(any_switch),
    row("no-appendfsync-on-rewrite", "yes|no", "no", "It has no effect: the log is synced during a rewrite too.").inert(any_switch),
    row("aof-use-rdb-preamble", "yes|no", "yes", "It has no effect: the log's base is always RDB.").inert(any_switch),
    row("aof-timestamp-enabled", "yes|no", "no", "It has no effect: the log holds no timestamps.").inert(any_switch),
    row("aof-load-corrupt-tail-max-size", "SIZE", "0", "It has no effect: only an unsynced tail is ever dropped.")
        .inert(|text| values::size(text, 0..=isize::MAX as usize).map(drop)),
    row("rdb-version-check", "strict|relaxed", "strict", "It has no effect: a newer RDB version is always refused.").inert(|_| Ok(())),
];

fn set_dir(config: &mut Config, text: &str) -> Parsed<()> {
    config.dir = std::path::absolute(text).map_err(|error| error.to_string())?;
    if config.dir.is_dir() {
        Ok(())
    } else {
        Err("there is no such directory; create it or name another".into())
    }
}

fn set_dump_name(config: &mut Config, text: &str) -> Parsed<()> {
    config.persistence.dump_name = file_name(if text.is_empty() { DUMP_NAME } else { text })?;
    config.stated.has_no_dump_name = text.is_empty();
    Ok(())
}

fn set_fsync(config: &mut Config, text: &str) -> Parsed<()> {
    let named = FSYNC_NAMES.iter().find(|(name, _)| text.eq_ignore_ascii_case(name));
    config.persistence.fsync =
        named.ok_or("argument(s) must be one of the following: everysec, always, no")?.1;
    Ok(())
}

fn set_audience(config: &mut Config, text: &str) -> Parsed<()> {
    config.persistence.audience = match &text.to_ascii_lowercase()[..] {
        "redis" => Audience::Redis,
        "valkey" => Audience::Valkey,
        "old" => Audience::Old,
        _ => return Err("argument(s) must be one of the following: redis, valkey, old".into()),
    };
    Ok(())
}

fn show_save_rules(config: &Config) -> String {
    let rules = config.persistence.save_rules.iter().map(|rule| format!("{} {}", rule.seconds, rule.changes));
    rules.collect::<Vec<_>>().join(" ")
}

fn set_save_rules(config: &mut Config, text: &str) -> Parsed<()> {
    let rule = |pair: &[&str]| {
        let seconds = values::integer(pair[0], 1..=MAX_INT).ok()?;
        Some(SaveRule { seconds, changes: values::integer(pair.get(1)?, 0..=MAX_INT).ok()? })
    };
    let words: Vec<_> = text.split_whitespace().collect();
    config.persistence.save_rules =
        words.chunks(2).map(rule).collect::<Option<_>>().ok_or("Invalid save parameters")?;
    Ok(())
}

fn file_name(text: &str) -> Parsed<String> {
    let is_taken = text.starts_with("quorate-log")
        || text.starts_with("quorate-dump")
        || text.starts_with("quorate-archiving");
    match text {
        "" | "." | ".." => Err("give the name of a file".into()),
        _ if text.contains('/') || text.contains(char::is_control) => {
            Err("give the name of a file, not a path".into())
        }
        _ if is_taken => Err("the server has another use for that name".into()),
        _ => Ok(text.into()),
    }
}

fn stop_request(text: &str) -> Parsed<StopRequest> {
    let text = text.to_ascii_lowercase();
    let words = text.split_whitespace().filter(|word| *word != "default" && !CLUSTER_FLAGS.contains(word));
    let request = StopRequest::parse(words.map(str::as_bytes));
    let cluster_flags = CLUSTER_FLAGS.map(|flag| text.split_whitespace().any(|word| word == flag));
    Ok(StopRequest {
        cluster_flags,
        ..request.ok_or("give default, or any of save or nosave, now and force")?
    })
}
