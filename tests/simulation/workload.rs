//! What clients send. The keys are few, so that commands collide and any stale value is soon read.

use fastrand::Rng;

use crate::model::Command;
use crate::network::EndId;
use crate::scripts;
use crate::world::World;

const KEYS: usize = 16;
/// Lists, channels and watched keys have names of their own, and this many each.
const FEW: usize = 3;
const DATABASES: usize = 2;

pub struct Workload {
    pub rng: Rng,
    /// The length of the occasional large value.
    pub large_value: usize,
    /// Makes every value unique, so that none can pass for another.
    pub values_made: u64,
    pub has_disks: bool,
}

impl Workload {
    fn key(&mut self) -> String {
        format!("key{}", self.rng.usize(..KEYS))
    }

    fn value(&mut self) -> String {
        self.values_made += 1;
        match self.rng.u8(..4) {
            0 => (self.values_made * 1000).to_string(),
            1 => format!("v{}{}", self.values_made, "x".repeat(self.rng.usize(..=self.large_value))),
            _ => format!("v{}", self.values_made),
        }
    }

    fn keys(&mut self) -> String {
        (0..self.rng.usize(1..6)).map(|_| self.key()).collect::<Vec<_>>().join(" ")
    }

    fn pairs(&mut self) -> String {
        (0..self.rng.usize(1..5))
            .map(|_| format!("{} {}", self.key(), self.value()))
            .collect::<Vec<_>>()
            .join(" ")
    }

    fn lifetime_ms(&mut self) -> u32 {
        if self.rng.bool() { self.rng.u32(1..8) } else { self.rng.u32(1..400) }
    }

    fn read_of_keys(&mut self) -> String {
        match self.rng.u8(..17) {
            0..5 => format!("GET {}", self.key()),
            5..12 => format!("MGET {}", self.keys()),
            12..15 => format!("EXISTS {}", self.keys()),
            _ => format!("PEXPIRETIME {}", self.key()),
        }
    }

    fn read(&mut self) -> String {
        match self.rng.u8(..20) {
            0..17 => self.read_of_keys(),
            17 => format!("SELECT {}", self.rng.usize(..DATABASES)),
            18 => "ROLE".into(),
            _ => "INFO replication".into(),
        }
    }

    pub fn write(&mut self) -> String {
        let key = self.key();
        match self.rng.u8(..100) {
            0..20 => format!("SET {key} {}", self.value()),
            20..30 => format!("SET {key} {} NX", self.value()),
            30..38 => format!("SET {key} {} PX {}", self.value(), self.lifetime_ms()),
            38..46 => format!("INCR {key}"),
            46..54 => format!("APPEND {key} {}", self.rng.alphabetic()),
            54..72 => format!("MSET {}", self.pairs()),
            72..76 => format!("MSETNX {}", self.pairs()),
            76..82 => format!("DEL {}", self.keys()),
            82..87 => format!("RENAME {key} {}", self.key()),
            87..89 => format!("COPY {key} {}", self.key()),
            89..92 => format!("COPY {key} {} REPLACE", self.key()),
            92..96 => format!("PEXPIRE {key} {}", self.lifetime_ms()),
            96..99 => format!("PERSIST {key}"),
            _ => "FLUSHALL".into(),
        }
    }

    fn publish(&mut self) -> String {
        self.values_made += 1;
        format!("PUBLISH channel{} m{}", self.rng.usize(..FEW), self.values_made)
    }

    pub fn subscribe(&mut self) -> String {
        match self.rng.bool() {
            true => format!("SUBSCRIBE channel{}", self.rng.usize(..FEW)),
            false => "PSUBSCRIBE channel*".into(),
        }
    }

    fn script(&mut self, may_write: bool) -> String {
        let most = if self.rng.bool() { 2 } else { 5 };
        let mut steps: Vec<_> = (0..self.rng.usize(1..=most))
            .map(|_| match self.rng.u8(..if may_write { 8 } else { 2 }) {
                0 | 1 => self.read_of_keys(),
                2 | 3 => format!("GET {} ; SET {} $", self.key(), self.key()),
                4 | 5 => self.write(),
                _ => self.publish(),
            })
            .collect();
        if self.rng.u8(..3) == 0 {
            steps.insert(self.rng.usize(..=steps.len()), format!("SPIN {}", self.rng.usize(10..80)));
        }
        let commands: Vec<_> = steps
            .join(" ; ")
            .split(" ; ")
            .filter(|step| !step.starts_with("SPIN"))
            .map(Command::parse)
            .collect();
        let keys =
            commands.iter().flat_map(Command::keys).map(|key| String::from_utf8_lossy(key).into_owned());
        let declared: Vec<_> = keys.take([0, 1, usize::MAX, usize::MAX][self.rng.usize(..4)]).collect();
        scripts::line(if may_write { "EVAL" } else { "EVAL_RO" }, &declared, &steps)
    }

    /// It goes without a timeout only when that many replicas are sure to answer.
    fn wait(&mut self, steady_replicas: Option<usize>) -> String {
        let asked = [0, 1, 1, 1, 1, 2, 2, 3][self.rng.usize(..8)];
        let is_sure = steady_replicas.is_some_and(|replicas| asked <= replicas);
        if self.has_disks && self.rng.u8(..4) > 0 {
            return match steady_replicas {
                Some(replicas) => format!("WAITAOF {} {} 0", self.rng.u8(..4).min(1), asked.min(replicas)),
                None => format!("WAITAOF 1 {} {}", asked / 2, self.rng.u32(1..20)),
            };
        }
        format!("WAIT {asked} {}", if is_sure && self.rng.bool() { 0 } else { self.rng.u32(1..40) })
    }

    /// What an operator does to the files.
    pub fn chores(&mut self) -> Vec<String> {
        let (off, on) = ("CONFIG SET appendonly no", "CONFIG SET appendonly yes");
        let chores: &[&str] = match self.rng.u8(..14) {
            0..4 => &["BGREWRITEAOF"],
            4 => &["SAVE"],
            5 => &[off, "SAVE"],
            6 => &[off, "BGSAVE", on],
            7 => &[off, on],
            8 | 9 => &[on],
            10 | 11 => &["CONFIG SET appendfsync always"],
            12 => &["CONFIG SET appendfsync everysec"],
            _ => &["CONFIG SET appendfsync no"],
        };
        chores.iter().map(|&chore| chore.into()).collect()
    }

    fn confirmed_write(&mut self, steady_replicas: Option<usize>) -> Vec<String> {
        let write = if self.rng.u8(..8) == 0 { self.script(true) } else { self.write() };
        vec![write, self.wait(steady_replicas)]
    }

    fn list(&mut self) -> String {
        format!("list{}", self.rng.usize(..FEW))
    }

    fn push(&mut self) -> String {
        format!("RPUSH {} {}", self.list(), self.value())
    }

    fn transaction(&mut self) -> Vec<String> {
        let steps = (0..self.rng.usize(1..5)).map(|_| match self.rng.u8(..7) {
            0 | 1 => format!("SET guard{} {}", self.rng.usize(..FEW), self.value()),
            2 => self.push(),
            3 => format!("MGET {}", self.keys()),
            4 => format!("RENAME {} {}", self.key(), self.key()),
            5 => self.publish(),
            _ => format!("MSET {}", self.pairs()),
        });
        ["MULTI".into()].into_iter().chain(steps).chain(["EXEC".into()]).collect()
    }

    /// A blocked pop ends its pipeline, so the next one may start with a `WAIT` for it.
    fn with_sessions(&mut self, steady_replicas: Option<usize>) -> Vec<String> {
        match self.rng.u8(..8) {
            0 | 1 => vec![format!("WATCH guard{} guard{}", self.rng.usize(..FEW), self.rng.usize(..FEW))],
            2..5 => [self.transaction(), vec![self.wait(steady_replicas)]].concat(),
            5 if self.rng.bool() => vec![format!("BLPOP {} 0", self.list())],
            5 => vec![format!("BLPOP {} {} 0", self.list(), self.list())],
            6 if self.rng.bool() => {
                let (list, value) = (self.list(), self.value());
                let steps = [
                    format!("RPUSH {list} {value}"),
                    format!("SET guard{} {value}", self.rng.usize(..FEW)),
                    self.publish(),
                ];
                vec![scripts::line("EVAL", &[list], &steps[..self.rng.usize(1..=3)])]
            }
            _ => vec![self.wait(steady_replicas), self.push(), format!("LPOP {}", self.list())],
        }
    }

    pub fn pipeline(&mut self, is_for_primary: bool, steady_replicas: Option<usize>) -> Vec<String> {
        if is_for_primary && steady_replicas.is_some() && self.rng.u8(..3) == 0 {
            return self.with_sessions(steady_replicas);
        }
        if is_for_primary && self.rng.u8(..3) == 0 {
            return self.confirmed_write(steady_replicas);
        }
        let longest = if self.rng.u8(..8) == 0 { 24 } else { 4 };
        let commands = (0..self.rng.usize(1..=longest)).map(|_| match (is_for_primary, self.rng.u8(..45)) {
            (true, 0..22) | (false, 0) => self.write(),
            (true, 22..28) | (false, 1) => self.wait(steady_replicas),
            (true, 40 | 41) | (false, 2) => self.publish(),
            (true, 42 | 43) | (false, 3) => self.script(true),
            (_, 44) => self.script(false),
            _ => self.read(),
        });
        commands.collect()
    }
}

/// Puts an item on every list, which frees at least one blocked connection.
pub fn feed_lists() -> Vec<String> {
    let database =
        |db| [format!("SELECT {db}")].into_iter().chain((0..FEW).map(|list| format!("RPUSH list{list} fed")));
    (0..DATABASES).flat_map(database).collect()
}

/// Reads everything that a server can hold.
pub fn audit() -> Vec<String> {
    let keys: Vec<_> = (0..KEYS).map(|key| format!("key{key}")).collect();
    let database = |db| {
        let deadlines = keys.iter().map(|key| format!("PEXPIRETIME {key}"));
        [format!("SELECT {db}"), format!("MGET {}", keys.join(" "))].into_iter().chain(deadlines)
    };
    (0..DATABASES).flat_map(database).chain(["INFO replication".into()]).collect()
}

impl World {
    pub fn issue(&mut self, client: EndId, pipeline: &[String]) {
        let mut bytes = Vec::new();
        for command in pipeline.iter().map(|line| Command::parse(line)) {
            bytes.extend_from_slice(&command.encode());
            self.checker.note_sent(client, command, self.now);
        }
        self.transmit(client, &bytes);
    }

    pub fn issue_outside_the_order(&mut self, client: EndId, line: &str, reply: &str) {
        let command = Command::parse(line);
        self.transmit(client, &command.encode());
        self.checker.expect_outside_the_order(client, command, reply, self.now);
    }
}
