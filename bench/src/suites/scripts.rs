//! Whether scripts that compute gain from a second shard.

use std::time::{Duration, Instant};

use anyhow::Result;
use redis::Connection;

use super::{CPU, RATE, Suite, with_cpu};
use crate::report::Report;
use crate::servers::{Contender, Server};
use crate::setup::Setup;

const CONNECTIONS: usize = 32;
/// Long enough for the connections to spread.
const WARM_UP: Duration = Duration::from_millis(700);
const COMPUTE: &str =
    "local sum = 0 for i = 1, 30000 do sum = sum + i % 7 end redis.call('INCRBY', KEYS[1], sum) ";
const STRAY_AND_PUBLISH: &str =
    "redis.call('SET', KEYS[1] .. ':last', sum) redis.call('PUBLISH', 'jobs', KEYS[1])";

pub struct Scripts;

impl Suite for Scripts {
    fn run(self, setup: &Setup, contenders: &[Contender], report: &mut Report) -> Result<()> {
        let servers = contenders.iter().map(Server::start).collect::<Result<Vec<_>>>()?;
        for (row, has_listeners) in [("on separate keys", false), ("beside listeners", true)] {
            for (column, server) in setup.turns(row, &servers) {
                let source = [COMPUTE, if has_listeners { STRAY_AND_PUBLISH } else { "" }].concat();
                let sha: String = server.call(&["SCRIPT", "LOAD", &source])?;
                let listeners = has_listeners.then(|| listen(server)).transpose()?;
                let mut load = ScriptLoad { sha, listeners, rng: fastrand::Rng::new() };
                let mut connections =
                    (0..CONNECTIONS).map(|_| server.connect()).collect::<Result<Vec<_>>>()?;
                load.run(&mut connections, WARM_UP.min(setup.length()))?;
                let began = Instant::now();
                let (count, cpu) = with_cpu(server, || load.run(&mut connections, setup.length()))?;
                report.add(RATE, row, column, count as f64 / began.elapsed().as_secs_f64());
                report.add(CPU, row, column, cpu.as_secs_f64() * 1e6 / count as f64);
            }
        }
        Ok(())
    }
}

/// A subscriber and a blocked client, with notifications on.
fn listen(server: &Server) -> Result<[Connection; 2]> {
    server.call::<()>(&["CONFIG", "SET", "notify-keyspace-events", "KEA"])?;
    let (mut subscriber, mut blocked) = (server.connect()?, server.connect()?);
    redis::cmd("SUBSCRIBE").arg("jobs").exec(&mut subscriber)?;
    blocked.send_packed_command(&redis::cmd("BLPOP").arg(&["idle", "0"]).get_packed_command())?;
    server.await_info("blocked_clients", 1)?;
    Ok([subscriber, blocked])
}

struct ScriptLoad {
    sha: String,
    listeners: Option<[Connection; 2]>,
    rng: fastrand::Rng,
}

impl ScriptLoad {
    /// Keeps one script under way on each connection. Returns how many have run.
    fn run(&mut self, connections: &mut [Connection], length: Duration) -> Result<usize> {
        let (began, mut count) = (Instant::now(), 0);
        connections.iter_mut().try_for_each(|connection| self.send(connection))?;
        loop {
            let is_last = began.elapsed() >= length;
            for connection in &mut *connections {
                connection.recv_response()?.extract_error()?;
                if !is_last {
                    self.send(connection)?;
                }
            }
            count += connections.len();
            if let Some([subscriber, _]) = &mut self.listeners {
                (0..connections.len()).try_for_each(|_| subscriber.recv_response().map(drop))?;
            }
            if is_last {
                return Ok(count);
            }
        }
    }

    fn send(&mut self, connection: &mut Connection) -> Result<()> {
        let key = format!("{{{}}}:sum", self.rng.u32(..100_000));
        Ok(connection.send_packed_command(
            &redis::cmd("EVALSHA").arg(&self.sha).arg(1).arg(key).get_packed_command(),
        )?)
    }
}
