//! Shows a command that has run to the slow log, the record of spikes and `MONITOR`.

use std::io::Write;

use bytes::Bytes;

use super::secrets::without_secrets;
use crate::access::Session;
use crate::base::time::Now;
use crate::commands::context::Origin;
use crate::commands::{ClientState, Command, Flags};
use crate::control::ServerState;
use crate::protocol::Args;
use crate::stats::{CommandStats, LogKind, LoggedCommand, Monitor, SpikeEvent};

/// What the slow log keeps of a command.
const MAX_WORDS: usize = 32;
const MAX_WORD_LEN: usize = 128;
/// A transaction's or script's lines go out together, up to this size.
const MAX_HELD_LINES: usize = 1 << 20;

/// A command, and where and when it ran.
#[derive(Clone, Copy)]
pub struct CommandTrace<'a> {
    pub command: &'static Command,
    pub args: Args<'a>,
    pub origin: Origin,
    pub server: &'a ServerState,
    pub now: Now,
}

impl Command {
    #[inline]
    pub fn runs_script(&self) -> bool {
        self.has(Flags::SCRIPTING) && !self.keys.is_empty()
    }
}

impl CommandStats {
    /// Returns whether the call must also be shown to `CommandTrace::observe`.
    #[inline]
    pub fn add_time(&mut self, command: &Command, nanos: u64, server: &ServerState) -> bool {
        let (counts, monitoring) = (self.of(command.id), &server.config.monitoring);
        counts.nanos += nanos;
        if monitoring.tracks_latency {
            counts.timings.get_or_insert_default().record(nanos);
        }
        nanos >= monitoring.notable_nanos || server.is_monitored()
    }
}

impl<'a> CommandTrace<'a> {
    #[inline]
    pub fn of_client(command: &'static Command, args: Args<'a>, now: Now, server: &'a ServerState) -> Self {
        CommandTrace { command, args, origin: Origin::Client, server, now }
    }

    #[cold]
    pub fn log_size(self, kind: LogKind, bytes: usize, session: &Session) {
        self.log(kind, bytes as u64, session);
    }

    fn log(self, kind: LogKind, amount: u64, session: &Session) {
        let logged = LoggedCommand {
            at: self.now.unix_ms(),
            amount,
            words: self.truncated_words(),
            address: session.peer.remote.to_string(),
            client_name: session.name.clone(),
        };
        self.server.incidents.log_command(
            kind,
            logged,
            self.server.config.monitoring.log_lens[kind as usize],
        );
    }

    #[cold]
    pub fn observe(self, nanos: u64, client: &mut ClientState, stats: &mut CommandStats) {
        let (CommandTrace { command, server, now, .. }, session) = (self, &client.session);
        let (monitoring, has_slow_part) = (&server.config.monitoring, &mut client.modes.has_slow_part);
        // Redis never logs `EXEC`, and so misses a long run of quick commands.
        let is_explained = command.name == "exec" && std::mem::take(has_slow_part);
        if nanos >= monitoring.slow_nanos() && !is_explained {
            *has_slow_part |= self.origin == Origin::Transaction;
            self.log(LogKind::Slow, nanos / 1000, session);
        }
        if nanos >= monitoring.spike_nanos() {
            server.incidents.add_spike(
                if command.has(Flags::FAST) { SpikeEvent::FastCommand } else { SpikeEvent::Command },
                now.since_epoch.as_secs() as i64,
                nanos / 1_000_000,
            );
        }
        if server.is_monitored() && !command.runs_script() {
            self.show(client);
        }
        let lines = &mut client.modes.monitor_lines;
        if !lines.is_empty() && (self.origin == Origin::Client || lines.len() > MAX_HELD_LINES) {
            let lines = Bytes::from(std::mem::take(lines));
            server
                .monitors
                .iter()
                .filter(|monitor| monitor.is_active())
                .for_each(|monitor| monitor.send(lines.clone()));
        }
        stats.stopwatch.start();
    }

    fn words(&self) -> impl Iterator<Item = &[u8]> {
        self.command.name.split('|').map(str::as_bytes).chain(without_secrets(self.command, self.args))
    }

    fn truncated_words(&self) -> Vec<Vec<u8>> {
        let count = self.command.name_words + self.args.len();
        let kept = if count > MAX_WORDS { MAX_WORDS - 1 } else { count };
        let words = self.words().take(kept).map(|word| match word.len().saturating_sub(MAX_WORD_LEN) {
            0 => word.into(),
            more => [&word[..MAX_WORD_LEN], format!("... ({more} more bytes)").as_bytes()].concat(),
        });
        words.chain((kept < count).then(|| format!("... ({} more arguments)", count - kept).into())).collect()
    }

    /// Adds its line to those that the connection holds for monitors. A script's comes before it runs.
    #[cold]
    pub(in crate::commands) fn show(self, ClientState { session, modes }: &mut ClientState) {
        if self.command.has(Flags::ADMIN) {
            return;
        }
        let (line, time) = (&mut modes.monitor_lines, self.now.since_epoch);
        let source =
            if self.origin == Origin::Script { "lua".into() } else { session.peer.remote.to_string() };
        write!(line, "+{}.{:06} [{} {source}]", time.as_secs(), time.subsec_micros(), session.db)
            .expect("a vector takes any bytes");
        // A longer line would cost every monitor its connection.
        let end = line.len() + Monitor::MAX_BEHIND / 8;
        for word in self.words() {
            let room = end.saturating_sub(line.len());
            quote(&word[..word.len().min(room)], line);
            if line.len() >= end {
                quote(b"... (the rest is left out)", line);
                break;
            }
        }
        line.extend(b"\r\n");
    }
}

/// As redis-cli reads it back.
fn quote(word: &[u8], line: &mut Vec<u8>) {
    line.extend(b" \"");
    for &byte in word {
        match byte {
            b'\'' => line.push(byte),
            0x07 => line.extend(b"\\a"),
            0x08 => line.extend(b"\\b"),
            _ => line.extend(byte.escape_ascii()),
        }
    }
    line.push(b'"');
}
