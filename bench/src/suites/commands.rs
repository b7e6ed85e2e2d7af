//! What single commands cost: operations per second of the server's CPU time, in long pipelines.

use std::time::Instant;

use anyhow::{Context, Result};
use clap::Args;
use redis::{ConnectionLike, Value};

use super::{Suite, with_cpu};
use crate::report::{Better, Metric, Report};
use crate::servers::{Contender, Server};
use crate::setup::Setup;

const EFFICIENCY: Metric = Metric { title: "Operations per second of CPU time", better: Better::Higher };
const DEPTH: usize = 500;
const PIPELINES: usize = 100;

const LIMITER: &str = "local count = redis.call('INCR', KEYS[1])
    if count == 1 then redis.call('PEXPIRE', KEYS[1], ARGV[1]) end
    return count <= tonumber(ARGV[2]) and 1 or 0";
const JOB: &str = "local job = cjson.decode(ARGV[1])
    job.attempts, job.id = job.attempts + 1, redis.call('INCR', KEYS[1])
    redis.call('HSET', KEYS[2], 'data', cjson.encode(job), 'state', 'waiting')
    redis.call('LPUSH', KEYS[3], job.id)
    return job.id";

/// In a command, `#` is a random number below 100,000, `%` one below 100, and `$` the hash of the script.
struct Row {
    name: &'static str,
    /// It is sent first, as often as the command is in one round.
    fill: &'static str,
    command: &'static str,
    script: &'static str,
}

const fn row(name: &'static str, fill: &'static str, command: &'static str) -> Row {
    Row { name, fill, command, script: "return" }
}

const ROWS: [Row; 15] = [
    row("hset-large", "PING", "HSET hash field:# value"),
    row("hset-small", "PING", "HSET hash:%:% field:% value"),
    row("hgetall", "HSET hash:% a:% value", "HGETALL hash:%"),
    row("sadd", "PING", "SADD set member:#"),
    row("lpush", "PING", "LPUSH list:% item:#"),
    row("lrange", "LPUSH list:% item:#", "LRANGE list:% 0 99"),
    row("zadd", "PING", "ZADD board # member:#"),
    row("zrange", "ZADD board # member:#", "ZRANGE board 0 99"),
    row("xadd", "PING", "XADD stream:% * field value:#"),
    row("pfadd", "PING", "PFADD visitors:% #"),
    row("pfcount", "PFADD visitors:% # # # # # # # #", "PFCOUNT visitors:%"),
    row("pfcount-of-two", "PFADD visitors:% # # # # # # # #", "PFCOUNT visitors:% visitors:%"),
    Row { script: LIMITER, ..row("limiter", "PING", "EVALSHA $ 1 limit:# 60000 100") },
    Row {
        script: JOB,
        ..row(
            "job",
            "PING",
            r#"EVALSHA $ 3 {q}:id {q}:# {q}:wait {"name":"mail","attempts":0,"to":[#,#],"options":{"delay":%}}"#,
        )
    },
    row("info", "PING", "INFO"),
];

#[derive(Args)]
pub struct Options {
    #[arg(default_values = ROWS.map(|row| row.name), value_parser = ROWS.map(|row| row.name))]
    rows: Vec<String>,
}

impl Suite for Options {
    fn run(self, setup: &Setup, contenders: &[Contender], report: &mut Report) -> Result<()> {
        let servers = contenders.iter().map(Server::start).collect::<Result<Vec<_>>>()?;
        for row in ROWS.iter().filter(|row| self.rows.iter().any(|name| name == row.name)) {
            for (column, server) in setup.turns(row.name, &servers) {
                server.call::<()>(&["FLUSHALL", "SYNC"])?;
                let sha: String = server.call(&["SCRIPT", "LOAD", row.script])?;
                let mut connection = server.connect()?;
                pipelines(row.fill).iter().try_for_each(|pipeline| send(pipeline, &mut connection))?;
                let (pipelines, began) = (pipelines(&row.command.replace('$', &sha)), Instant::now());
                let mut timely = pipelines.iter().cycle().take_while(|_| began.elapsed() < setup.length());
                let (sent, cpu) = with_cpu(server, || {
                    timely
                        .try_fold(0, |sent, pipeline| send(pipeline, &mut connection).map(|()| sent + DEPTH))
                })?;
                report.add(EFFICIENCY, row.name, column, sent as f64 / cpu.as_secs_f64());
            }
        }
        Ok(())
    }
}

/// The same for every server.
fn pipelines(template: &str) -> Vec<Vec<u8>> {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut letter = |letter: char| match letter {
        '#' => rng.u32(..100_000).to_string(),
        '%' => rng.u32(..100).to_string(),
        _ => letter.to_string(),
    };
    let mut command = || {
        let line: String = template.chars().map(&mut letter).collect();
        redis::Cmd::new().arg(Vec::from_iter(line.split(' '))).get_packed_command()
    };
    (0..PIPELINES).map(|_| (0..DEPTH).flat_map(|_| command()).collect()).collect()
}

fn send(pipeline: &[u8], connection: &mut redis::Connection) -> Result<()> {
    let replies = connection.req_packed_commands(pipeline, 0, DEPTH)?;
    Value::Array(replies).extract_error().map(drop).context("a command failed")
}
