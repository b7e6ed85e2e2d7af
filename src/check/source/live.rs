//! Reads a running server with ordinary commands, so that it needs no fork there and works on a managed service.

use quorate::access::Users;
use quorate::commands::{Command, left_out_feature};
use quorate::config::{Config, Setting};
use quorate::rdb;
use redis::FromRedisValue;

use super::{Findings, Topic};
use crate::client::{Client, Outcome, databases_in};

const KEYS_PER_STEP: &str = "256";
/// Their values are the host's, or say where the server stands.
const NOT_PORTABLE: [&str; 5] = ["dir", "replicaof", "slaveof", "tls-", "aclfile"];

/// A refusal is a finding, as managed services keep such commands to themselves.
fn ask_if_allowed<T: FromRedisValue + Default>(
    source: &mut Client,
    words: &[&str],
    findings: &mut Findings,
) -> Outcome<T> {
    let unchecked =
        |error: &String| findings.add(Topic::Unchecked, &format!("{}: {error}", words.join(" ")), 1, None);
    Ok(source.ask(words)?.inspect_err(unchecked).unwrap_or_default())
}

pub fn survey(host: &str, port: u16, config: &Config, findings: &mut Findings) -> Outcome<()> {
    let mut source = Client::connect(host, port, config)?;
    let keyspace: String = source
        .ask(&["INFO", "keyspace"])?
        .map_err(|error| format!("{error}; give --masterauth if it needs a password"))?;
    // Otherwise reading a key would keep it from being evicted. Redis has this from 7.2 on.
    let _ = source.ask::<()>(&["CLIENT", "NO-TOUCH", "on"])?;
    check_commands(&ask_if_allowed::<String>(&mut source, &["INFO", "commandstats"], findings)?, findings);
    check_settings(ask_if_allowed(&mut source, &["CONFIG", "GET", "*"], findings)?, findings);
    check_users(ask_if_allowed(&mut source, &["ACL", "LIST"], findings)?, findings);
    databases_in(&keyspace).try_for_each(|db| check_keys(&mut source, db, config, findings))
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

fn check_keys(source: &mut Client, db: usize, config: &Config, findings: &mut Findings) -> Outcome<()> {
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
