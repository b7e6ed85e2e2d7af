//! Holds the reply to a `WAIT` against what the replicas had really applied when it ended.

use quorate::base::{Id, Offset};

use crate::checks::{Checker, Connection, PROMPT, Server};
use crate::cluster::ProcessId;
use crate::histories::Position;
use crate::model::{Command, integer};
use crate::report::Broken;
use crate::world::{MS, Micros};

pub struct Wait {
    process: ProcessId,
    asked: usize,
    timeout: Option<Micros>,
    last_write: Option<Position>,
    last_write_changed_nothing: bool,
    /// The earliest that it can have begun, with where the server then stood.
    since: Micros,
    server_position: Position,
    first_history: usize,
    /// The latest that it can have ended, with how many replicas then held its position.
    ended: Option<(Micros, usize)>,
}

impl Wait {
    pub fn new(command: &Command, connection: &Connection, server: &Server, now: Micros) -> Wait {
        Wait {
            process: connection.process,
            asked: command.number(1) as usize,
            timeout: Some(command.number(2) as Micros * MS).filter(|&timeout| timeout > 0),
            last_write: connection.last_write,
            last_write_changed_nothing: connection.last_write_changed_nothing,
            since: now,
            server_position: server.position,
            first_history: server.histories.len() - 1,
            ended: None,
        }
    }

    /// The least that a replica must hold of `history`. `None` if no amount would do.
    fn needed_of(&self, history: Id, checker: &Checker) -> Option<Offset> {
        match self.last_write {
            Some(write) => checker.histories.includes(history, write).then_some(write.offset),
            None if history == self.server_position.history => Some(self.server_position.offset),
            None => Some(Offset(0)),
        }
    }

    pub fn end(&mut self, checker: &Checker, now: Micros) -> (Micros, usize) {
        let server = &checker.servers[self.process];
        let holders_in = |&history: &Id| {
            let needed = self.needed_of(history, checker)?;
            let replicas = checker.applied.get(&(history, server.machine))?;
            Some(replicas.values().filter(|&&reached| reached >= needed).count())
        };
        let holders = server.histories[self.first_history..].iter().filter_map(holders_in).max();
        *self.ended.get_or_insert((now, holders.unwrap_or(0)))
    }

    /// Returns how long it had a right to block, were there no faults.
    pub fn check(
        mut self,
        checker: &mut Checker,
        reply: &[u8],
        said: impl Fn() -> String,
        now: Micros,
    ) -> Micros {
        let (ended, holders) = self.end(checker, now);
        let server = &checker.servers[self.process];
        let is_discarded = self.needed_of(server.position.history, checker).is_none();
        let report = &mut checker.report;
        let Some(count) = reply.strip_prefix(b":").and_then(|text| integer(text.trim_ascii_end())) else {
            let is_demoted = reply.starts_with(b"-UNBLOCKED force unblock");
            let is_refused = reply == b"-ERR WAIT cannot be used with replica instances.\r\n";
            let was_replica = server.last_seen_as_replica >= Some(self.since)
                || server.is_replica
                || server.is_failing_over;
            let is_right = was_replica && (is_demoted || is_refused) || reply.starts_with(b"-STOODDOWN");
            report.require(is_right, Broken::Reply, now, said);
            report.reach_if(is_demoted, "wait ended by demotion");
            return 0;
        };
        let count = count as usize;
        report.require(count <= holders, Broken::WaitCount, now, || {
            format!("{}, but {holders} had applied {:?}", said(), self.last_write)
        });
        let has_timed_out = self.timeout.is_some_and(|timeout| ended >= self.since + timeout);
        report.require(count >= self.asked || has_timed_out, Broken::WaitEndedEarly, now, &said);

        report.reach_if(count < self.asked, "wait timed out");
        report.reach_if(is_discarded, "wait for a discarded position");
        if self.asked > 0 && count >= self.asked {
            report.reach("wait confirmed");
            report.reach_if(self.last_write.is_none(), "wait with no write");
            report.reach_if(self.last_write_changed_nothing, "wait after a write that changed nothing");
        }

        let steady_replicas = server.steady_replicas;
        if let Some(write) = self.last_write.filter(|_| count > 0) {
            checker.note_confirmed(self.process, write, count);
        }

        let Some(replicas) = steady_replicas else { return 0 };
        // A replica applies nothing while it runs a script.
        let is_undisturbed = checker.is_script_alone || checker.scripts_run_until < self.since;
        let had_time = self.timeout.is_none_or(|timeout| timeout >= PROMPT && is_undisturbed);
        checker.report.require(
            count >= replicas.min(self.asked) || !had_time,
            Broken::Promptness,
            now,
            || format!("{}, though {replicas} are in step", said()),
        );
        self.timeout.filter(|_| self.asked > replicas).unwrap_or(0)
    }
}
