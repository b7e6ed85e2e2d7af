//! What servers have said about their disks and replicas, and whether that holds.
//!
//! A reply promises the write that it shows. `INFO`'s synced offset is a promise too, and so is whatever a
//! start has loaded. Each start must bring back all that is due after that kind of crash.

use quorate::base::Offset;
use quorate::config::Fsync;
use quorate::control::ServerState;

use crate::checks::Checker;
use crate::cluster::{MachineId, ProcessId};
use crate::histories::Position;
use crate::model::{Command, View, integer};
use crate::report::Broken;
use crate::world::{MS, Micros};

/// How far back the write that a read shows is looked for.
const RECENT: u64 = 8;

/// The furthest offset in each history.
#[derive(Default)]
pub struct Marks(Vec<Position>);

#[derive(Default)]
pub struct Promises {
    /// These survive a kill.
    pub written: Marks,
    pub synced: Marks,
    /// What it confirmed of the writes up to here may be from before a power loss.
    doubted_up_to: Offset,
}

/// What must outlive a failover.
#[derive(Default)]
pub struct GroupPromises {
    /// By `WAIT` or `sync-replicas`.
    pub confirmed: Marks,
    /// By `WAITAOF 1 n`. These survive even if all servers lose power.
    pub synced: Marks,
}

impl Marks {
    pub fn add(&mut self, position: Position) {
        match self.0.iter_mut().find(|mark| mark.history == position.history) {
            Some(mark) => mark.offset = mark.offset.max(position.offset),
            None => self.0.push(position),
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = Position> {
        self.0.iter().copied()
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }
}

impl Promises {
    pub fn note_power_loss(&mut self) {
        self.written.clear();
        self.doubted_up_to = Offset::MAX;
    }

    pub fn note_clean_stop(&mut self) {
        self.written.0.iter().for_each(|&mark| self.synced.add(mark));
    }
}

#[derive(Clone, Copy)]
pub enum Shows {
    Nothing,
    Write,
    Read { db: i64, now_ms: i64 },
    Dump,
}

/// The settings that a command ran under. They bind unless a `CONFIG SET` comes before the reply.
#[derive(Clone, Copy, Default)]
pub struct Terms {
    changes: usize,
    /// Reads need not wait for the writes up to here.
    since: Offset,
    is_logged: bool,
    is_synced: bool,
    is_log_off: bool,
    replicas: usize,
}

impl Terms {
    pub fn change_at(&mut self, offset: Offset) {
        (self.changes, self.since) = (self.changes + 1, offset);
    }

    pub fn awaits_replicas(self) -> bool {
        self.replicas > 0
    }

    pub fn under(self, state: &ServerState) -> Terms {
        let (persistence, is_primary) = (&state.config.persistence, !state.is_replica());
        Terms {
            is_logged: is_primary && state.storage.usable_log().is_some(),
            is_synced: is_primary && persistence.is_log_on && persistence.fsync == Fsync::Always,
            is_log_off: !persistence.is_log_on,
            replicas: if is_primary { state.config.failover.sync_replicas } else { 0 },
            ..self
        }
    }
}

impl Checker {
    pub fn note_storage(&mut self, process: ProcessId, state: &ServerState, offset: Offset) {
        let (server, history) = (&mut self.servers[process], state.history.id);
        let promises = &mut self.promises[server.machine];
        let log =
            state.storage.log.as_ref().filter(|log| log.has_base).map(|log| (history, log.progress.clone()));
        // In this turn it may have told its primary of a sync, and then have given that log up.
        if let Some((history, log)) = std::mem::replace(&mut server.log, log) {
            promises.synced.add(Position { history, offset: log.synced() });
        }
        if std::mem::replace(&mut server.stored_era, state.dataset_id) != state.dataset_id {
            // A full sync gives up whatever its primary lacks.
            for marks in [&mut promises.written, &mut promises.synced] {
                marks.0.retain(|&mark| self.histories.holds(Position { history, offset }, mark));
            }
        }
        state
            .storage
            .synced()
            .into_iter()
            .for_each(|offset| promises.synced.add(Position { history, offset }));
    }

    pub fn check_recovery(&mut self, machine: MachineId, recovered: &quorate::base::Position, now: Micros) {
        let end = Position { history: recovered.history.id, offset: recovered.offset };
        self.channels.note_recovery();
        let Promises { written, synced, doubted_up_to } = &mut self.promises[machine];
        if *doubted_up_to == Offset::MAX {
            *doubted_up_to =
                self.servers.iter().map(|server| server.position.offset).max().unwrap_or_default();
        }
        for (marks, what) in [(&*written, "answered"), (synced, "confirmed as synced")] {
            let lost = marks.0.iter().find(|&&mark| !self.histories.holds(end, mark));
            self.report.require(lost.is_none(), Broken::Durability, now, || {
                format!("machine {machine} came back at {end:?}, but had {what} {lost:?}")
            });
        }
        written.clear();
        synced.0 = vec![end];
    }

    /// The latest write without which the reply to a read would have been another.
    fn write_shown_by(
        &self,
        read: &Command,
        reply: &[u8],
        at: Position,
        db: i64,
        now_ms: i64,
    ) -> Option<Position> {
        let back = |steps: u64| Position { offset: Offset(at.offset.0.saturating_sub(steps)), ..at };
        let differs = |&steps: &u64| {
            View { data: &mut self.histories.data_at(back(steps)), db, now_ms }.run(read) != reply
        };
        (1..=RECENT).find(differs).map(|steps| back(steps - 1))
    }

    #[allow(clippy::too_many_arguments)]
    pub fn note_promise(
        &mut self,
        process: ProcessId,
        command: &Command,
        reply: &[u8],
        at: Position,
        shows: Shows,
        terms: Terms,
        now: Micros,
    ) {
        let server = &self.servers[process];
        let (machine, is_binding) = (server.machine, terms.changes == server.terms.changes);
        let write = match shows {
            Shows::Dump if is_binding && terms.is_log_off && reply == b"+OK\r\n" => {
                self.report.reach("save with the log off");
                return self.promises[machine].synced.add(at);
            }
            Shows::Write => Some(at),
            Shows::Read { db, now_ms } if terms.is_synced || terms.replicas > 0 => {
                let write = self
                    .write_shown_by(command, reply, at, db, now_ms)
                    .filter(|write| write.offset > terms.since);
                self.report.reach_if(write.is_some(), "read that must wait for its write");
                write
            }
            _ => None,
        };
        let Some(write) = write.filter(|_| is_binding) else { return };
        if terms.is_synced {
            self.report.reach("reply under always");
            self.promises[machine].synced.add(write);
        } else if terms.is_logged && matches!(shows, Shows::Write) {
            self.promises[machine].written.add(write);
        }
        if self.check_confirmed(process, write, terms, || format!("the reply to {command}"), now) {
            self.report.reach("reply under sync-replicas");
        }
    }

    /// For whatever shows a write to a client. Returns whether `sync-replicas` applies to that.
    pub fn check_confirmed(
        &mut self,
        process: ProcessId,
        write: Position,
        terms: Terms,
        what: impl FnOnce() -> String,
        now: Micros,
    ) -> bool {
        let applies = terms.awaits_replicas() && terms.changes == self.servers[process].terms.changes;
        if applies {
            let holders = self.holders(process, write).len();
            self.report.require(holders >= terms.replicas, Broken::WaitCount, now, || {
                format!("{} shows {write:?}, which {holders} replicas had", what())
            });
            self.note_confirmed(process, write, terms.replicas);
        }
        applies
    }

    /// If no more replicas have the write than have confirmed it, each of them has it in its log.
    pub fn note_confirmed(&mut self, process: ProcessId, write: Position, count: usize) {
        // Elsewhere a replica may have no log, and any may be promoted.
        if !self.has_failovers {
            return;
        }
        self.group.confirmed.add(write);
        let holders = self.holders(process, write);
        if holders.len() == count && write.history == self.servers[process].position.history {
            for machine in holders {
                if write.offset > self.promises[machine].doubted_up_to {
                    self.report.reach("confirmation traced to a replica's log");
                    self.promises[machine].written.add(write);
                }
            }
        }
    }

    fn holders(&self, primary: ProcessId, write: Position) -> Vec<MachineId> {
        let replicas =
            self.applied.get(&(write.history, self.servers[primary].machine)).into_iter().flatten();
        replicas.filter(|&(_, &reached)| reached >= write.offset).map(|(&machine, _)| machine).collect()
    }

    /// Returns whether the reply is right.
    pub fn check_waitaof(
        &mut self,
        machine: MachineId,
        command: &Command,
        reply: &[u8],
        position: Position,
        took: Micros,
    ) -> bool {
        let lines =
            reply.split(|&byte| byte == b'\n').filter_map(|line| line.trim_ascii().strip_prefix(b":"));
        let [local, replicas] = lines.filter_map(integer).collect::<Vec<_>>()[..] else {
            return reply.ends_with(b"appendonly is disabled.\r\n") && command.number(1) == 1;
        };
        if local == 1 {
            self.report.reach("waitaof confirmed");
            self.promises[machine].synced.add(position);
        }
        let has_synced = |&(other, promises): &(usize, &Promises)| {
            other != machine && promises.synced.0.iter().any(|&mark| self.histories.holds(mark, position))
        };
        let copies = self.promises.iter().enumerate().filter(has_synced).count() as i64;
        self.report.reach_if(replicas > 0, "waitaof confirmed by a replica");
        if local == 1 && replicas > 0 {
            self.group.synced.add(position);
        }
        let has_timed_out = (1..=took).contains(&(command.number(3) as Micros * MS));
        replicas <= copies && (local >= command.number(1) && replicas >= command.number(2) || has_timed_out)
    }
}
