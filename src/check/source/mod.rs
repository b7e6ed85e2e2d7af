//! `--check-source`: what of a Redis or Valkey, live or in an RDB file, would not carry over. It changes nothing there.

mod live;

use std::collections::BTreeMap;
use std::fs::File;
use std::path::Path;

use quorate::config::Config;
use quorate::rdb::{self, Loaded, Record};
use quorate::runtime::StartError;
use quorate::store::Entry;

const EXAMPLES: usize = 3;
/// What the allocator's rounding and the table's free slots add to an entry.
const SLACK_PER_KEY: usize = 12;
const MIB: f64 = (1 << 20) as f64;

/// In the order of the report.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Topic {
    Keys,
    Commands,
    Settings,
    Users,
    /// Nothing is lost with these.
    Ignored,
    Unchecked,
}

#[derive(Default)]
struct Findings {
    keys: u64,
    bytes: usize,
    /// By topic and cause: a count, and a few examples.
    faults: BTreeMap<(Topic, String), (u64, Vec<String>)>,
}

impl Findings {
    fn add(&mut self, topic: Topic, cause: &str, count: u64, example: Option<String>) {
        let (total, examples) =
            self.faults.entry((topic, cause.escape_debug().to_string().replace("\\'", "'"))).or_default();
        *total += count;
        examples.extend(example.filter(|_| examples.len() < EXAMPLES || topic != Topic::Keys));
    }

    fn refuse_key(&mut self, cause: &str, db: usize, key: Option<&[u8]>) {
        let example = key.map(|key| format!("\"{}\" in db{db}", key[..key.len().min(128)].escape_ascii()));
        self.add(Topic::Keys, cause, 1, example);
    }

    fn count_key(&mut self, db: usize, key: &[u8], value: Loaded, config: &Config) {
        if db >= config.databases {
            return self.refuse_key(
                &format!("beyond the {} databases that are set", config.databases),
                db,
                Some(key),
            );
        }
        let entry = match value {
            Loaded::Text(text) => Entry::new(key, &text, None),
            Loaded::Collection(value) => Entry::of_collection(key, value, None),
        };
        self.keys += 1;
        self.bytes += entry.memory_usage(64) + SLACK_PER_KEY;
    }

    /// Returns whether anything would not carry over.
    fn print(&self) -> bool {
        for ((topic, cause), (count, examples)) in &self.faults {
            let (verdict, what) = match topic {
                Topic::Keys => ("FAIL", "keys"),
                Topic::Commands => ("FAIL", "calls"),
                Topic::Settings => ("FAIL", "settings"),
                Topic::Users => ("FAIL", "users"),
                Topic::Ignored => ("note", "settings"),
                Topic::Unchecked => ("?", "not read"),
            };
            let examples =
                if examples.is_empty() { String::new() } else { format!(": {}", examples.join(", ")) };
            println!("{verdict:4}  {what:8}  {count:>9}  {cause}{examples}");
        }
        let memory = self.bytes as f64 / MIB;
        println!(
            "{:4}  {:8}  {:>9}  carry over, and take about {memory:.1} MiB here",
            "ok", "keys", self.keys
        );
        self.faults.keys().any(|(topic, _)| *topic < Topic::Ignored)
    }
}

/// `source` is a file if there is one of that name.
pub fn run(config: &Config, source: &str) -> Result<(), StartError> {
    let mut findings = Findings::default();
    match crate::client::parse_address(source) {
        Some((host, port)) if !Path::new(source).exists() => live::survey(host, port, config, &mut findings),
        _ => survey_file(source, config, &mut findings).map_err(|error| error.to_string()),
    }
    .map_err(|error| format!("cannot read {source}: {error}"))?;
    if findings.print() { Err("the lines marked FAIL would not carry over".into()) } else { Ok(()) }
}

fn survey_file(path: &str, config: &Config, findings: &mut Findings) -> Result<(), rdb::FileError> {
    let (file, findings) = (File::open(path).map_err(rdb::FileError::Io)?, std::cell::RefCell::new(findings));
    let visit = |record: Record| {
        if let Record::Key { db, key, value, .. } = record {
            findings.borrow_mut().count_key(db, &key, value, config);
        }
        Ok(())
    };
    let refused = &mut |cause: &str, db, key: Option<&[u8]>| findings.borrow_mut().refuse_key(cause, db, key);
    rdb::survey_file(file, &config.rules.thresholds, visit, Some(refused)).map(drop)
}
