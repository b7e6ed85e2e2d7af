//! Reads a running server with ordinary commands, so that it needs no fork there and works on a managed service.

use std::io::{self, ErrorKind, Read, Write};
use std::time::{Duration, Instant};

use quorate::access::Users;
use quorate::base::time::Moment;
use quorate::commands::{BlockingConnection, Command, left_out_feature};
use quorate::config::{Config, Setting};
use quorate::net::Endpoint;
use quorate::protocol::encode_request;
use quorate::rdb;
use redis::{FromRedisValue, Parser, Value};

use super::{Findings, Topic};

const KEYS_PER_STEP: &str = "256";
/// Their values are the host's, or say where the server stands.
const NOT_PORTABLE: [&str; 5] = ["dir", "replicaof", "slaveof", "tls-", "aclfile"];

type Outcome<T> = Result<T, String>;

/// Waits out the pauses of a connection that gives up after a moment.
struct Patient {
    connection: Box<dyn BlockingConnection>,
    timeout: Duration,
}

impl Patient {
    fn retry(
        &mut self,
        mut step: impl FnMut(&mut dyn BlockingConnection) -> io::Result<usize>,
    ) -> io::Result<usize> {
        let began = Instant::now();
        loop {
            match step(&mut *self.connection) {
                Err(error) if error.kind() == ErrorKind::WouldBlock && began.elapsed() < self.timeout => {}
                outcome => return outcome,
            }
        }
    }
}

impl Read for Patient {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.retry(|connection| connection.read(buffer))
    }
}

impl Write for Patient {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.retry(|connection| connection.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

struct Source {
    connection: Patient,
    parser: Parser,
}

impl Source {
    fn send(&mut self, words: &[impl AsRef<[u8]>]) -> Outcome<()> {
        self.connection.write_all(&encode_request(words)).map_err(|error| error.to_string())
    }

    /// The outer error is the connection's, and the inner one the server's.
    fn receive<T: FromRedisValue>(&mut self) -> Outcome<Outcome<T>> {
        let value = self.parser.parse_value(&mut self.connection).map_err(|error| error.to_string())?;
        let value = Value::extract_error(value).map_err(|error| error.to_string());
        Ok(value.and_then(|value| redis::from_redis_value(value).map_err(|error| error.to_string())))
    }

    fn ask<T: FromRedisValue>(&mut self, words: &[&str]) -> Outcome<Outcome<T>> {
        self.send(words).and_then(|()| self.receive())
    }

    /// A refusal is a finding, as managed services keep such commands to themselves.
    fn ask_if_allowed<T: FromRedisValue + Default>(
        &mut self,
        words: &[&str],
        findings: &mut Findings,
    ) -> Outcome<T> {
        let unchecked = |error: &String| {
            findings.add(Topic::Unchecked, &format!("{}: {error}", words.join(" ")), 1, None)
        };
        Ok(self.ask(words)?.inspect_err(unchecked).unwrap_or_default())
    }
}

pub fn survey(host: &str, port: u16, config: &Config, findings: &mut Findings) -> Outcome<()> {
    let (began, timeout, mut tls) = (Instant::now(), config.repl_timeout, config.tls.clone());
    tls.for_migration = tls.for_replication;
    let clock = &mut || Moment::default() + began.elapsed();
    let connection = quorate::runtime::dial(&Endpoint::new(host, port)?, &tls, timeout, clock);
    let connection = connection.map_err(|_| "no connection can be made")?;
    let mut source = Source { connection: Patient { connection, timeout }, parser: Parser::new() };
    match (config.failover.user.as_str(), config.failover.password.as_str()) {
        (_, "") => {}
        ("", password) => source.ask::<()>(&["AUTH", password])??,
        (user, password) => source.ask::<()>(&["AUTH", user, password])??,
    }
    let keyspace: String = source
        .ask(&["INFO", "keyspace"])?
        .map_err(|error| format!("{error}; give --masterauth if it needs a password"))?;
    // Otherwise reading a key would keep it from being evicted. Redis has this from 7.2 on.
    let _ = source.ask::<()>(&["CLIENT", "NO-TOUCH", "on"])?;
    check_commands(&source.ask_if_allowed::<String>(&["INFO", "commandstats"], findings)?, findings);
    check_settings(source.ask_if_allowed(&["CONFIG", "GET", "*"], findings)?, findings);
    check_users(source.ask_if_allowed(&["ACL", "LIST"], findings)?, findings);
    let databases =
        keyspace.lines().filter_map(|line| line.strip_prefix("db")?.split_once(':')?.0.parse().ok());
    databases.into_iter().try_for_each(|db| check_keys(&mut source, db, config, findings))
}

fn check_commands(stats: &str, findings: &mut Findings) {
    for (name, counts) in
        stats.lines().filter_map(|line| line.strip_prefix("cmdstat_")?.split_once(":calls="))
    {
        let calls = counts.split(',').next().and_then(|calls| calls.parse().ok()).unwrap_or(0);
        let parent = name.split('|').next().unwrap_or(name);
        // One without subcommands here takes any, and answers for itself.
        let is_known = Command::named(name.as_bytes()).is_some()
            || Command::named(parent.as_bytes()).is_some_and(|command| command.subcommands.is_empty());
        if !is_known && calls > 0 {
            let cause = left_out_feature(parent.as_bytes()).unwrap_or("commands that Quorate lacks");
            findings.add(Topic::Commands, cause, calls, Some(name.to_uppercase().escape_debug().to_string()));
        }
    }
}

fn check_settings(settings: Vec<(String, String)>, findings: &mut Findings) {
    let (mut config, defaults) = (Config::new(), Config::new());
    for (name, value) in
        settings.iter().filter(|(name, _)| !NOT_PORTABLE.iter().any(|start| name.starts_with(start)))
    {
        let example = Some(name.escape_debug().to_string());
        match Setting::named(name) {
            None if quorate::config::is_directive(name) => {
                findings.add(Topic::Ignored, "of modules", 1, None)
            }
            None => findings.add(Topic::Settings, "unknown", 1, example),
            Some(setting) if setting.name != name || *value == setting.get(&defaults) => {}
            Some(setting) if setting.is_inert() => {
                findings.add(Topic::Ignored, "differ from the default, and have no effect", 1, example)
            }
            Some(setting) => match setting.set(&mut config, value) {
                Err(_) if setting.is_secret() => findings.add(Topic::Settings, "refused", 1, example),
                Err(why) => findings.add(Topic::Settings, &why, 1, example),
                Ok(()) => {}
            },
        }
    }
}

fn check_users(lines: Vec<String>, findings: &mut Findings) {
    for line in lines {
        let words: Vec<_> = line.split(' ').map(str::as_bytes).collect();
        let [_, name, rules @ ..] = &words[..] else { continue };
        if let Err(why) = Users::default().edit(name, rules) {
            findings.add(Topic::Users, &why, 1, Some(name.escape_ascii().to_string()));
        }
    }
}

fn check_keys(source: &mut Source, db: usize, config: &Config, findings: &mut Findings) -> Outcome<()> {
    if db > 0 {
        source.ask::<()>(&["SELECT", &db.to_string()])??;
    }
    let mut cursor = String::from("0");
    loop {
        let keys: Vec<Vec<u8>>;
        (cursor, keys) = source.ask(&["SCAN", &cursor, "COUNT", KEYS_PER_STEP])??;
        keys.iter().try_for_each(|key| source.send(&[b"DUMP", &key[..]]))?;
        let mut refused = Vec::new();
        for key in &keys {
            let Some(payload) = source.receive::<Option<Vec<u8>>>()?? else { continue };
            match rdb::read_payload(&payload, &config.rules.thresholds) {
                Some(Ok(value)) => findings.count_key(db, key, value, config),
                Some(Err(rdb::Error::Unsupported(what))) => refused.push((key, what)),
                Some(Err(_)) | None => refused.push((key, "an encoding that is unknown")),
            }
        }
        for (key, what) in refused {
            source.send(&[b"TYPE", &key[..]])?;
            findings.refuse_key(&format!("{what} (type {})", source.receive::<String>()??), db, Some(key));
        }
        if cursor == "0" {
            return Ok(());
        }
    }
}
