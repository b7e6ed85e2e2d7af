//! Plays the order that a server claims on the model, and holds every reply against the result.
//!
//! A command must get its ticket after it was sent and before it is answered, and tickets must rise.
//! Together these make the order respect real time. Each connection's commands are taken first to last.

mod steps;

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::Arc;

use quorate::base::time::Moment;
use quorate::base::{DatasetId, Id, Offset};
use quorate::commands::Error;
use quorate::control::{Fitness, LinkState, ServerState};
use quorate::log::LogProgress;
use quorate::order::{Stamp, Ticket};
use quorate::shard::batch::Run;
use quorate::store::{Placement, ShardSet};

use crate::cluster::{MAX_CLOCK_LAG, MachineId, ProcessId, machine_at, unix_ms};
use crate::histories::{Histories, Position};
use crate::model::{Command, NOTHING, OK, View, batch, integer};
use crate::network::EndId;
use crate::promises::{GroupPromises, Promises, Shows, Terms};
use crate::report::{Broken, Report};
use crate::scripts;
use crate::sessions::{Blocked, Transaction};
use crate::subscribers::Channels;
use crate::waits::Wait;
use crate::world::{MS, Micros};

/// Far longer than a few hops take without faults, and far shorter than a tick.
pub const PROMPT: Micros = 3 * MS;

/// What is known of one run of a server.
pub struct Server {
    pub machine: MachineId,
    pub is_replica: bool,
    pub position: Position,
    /// Every history that it has been seen in, oldest first.
    pub histories: Vec<Id>,
    pub last_seen_as_replica: Option<Micros>,
    /// Set while there are no faults: how many direct replicas are in step with it.
    pub steady_replicas: Option<usize>,
    pub has_disk_failed: bool,
    pub has_stood_down: bool,
    /// From a `FAILOVER` until the group has settled, it may become a replica at any moment.
    pub is_failing_over: bool,
    /// How often it may have stepped down with messages held for its replicas.
    pub demotions: u64,
    pub terms: Terms,
    pub stored_era: DatasetId,
    /// As of its last turn, with the history then.
    pub log: Option<(Id, Arc<LogProgress>)>,
    /// Whether it is to be a primary once it has caught up.
    is_heir: bool,
    /// How the last batch's writes were refused, if they were.
    refusal: Option<Error>,
    last_ticket: Option<Ticket>,
    pub dataset_id: DatasetId,
    blocked: Blocked,
}

pub struct Connection {
    pub process: ProcessId,
    db: i64,
    transaction: Transaction,
    pub last_write: Option<Position>,
    pub last_write_changed_nothing: bool,
    unordered: VecDeque<(Command, Micros)>,
    unanswered: VecDeque<Ordered>,
    received: Vec<u8>,
    last_reply_at: Micros,
    /// Whether the server has said that it will close the connection.
    pub is_evicted: bool,
    /// Whether the server has given up one of its writes, since the client had left.
    is_abandoned: bool,
}

/// One client's commands in a batch.
pub struct Ticketed<'a> {
    pub id: EndId,
    pub run: &'a Run,
    /// How many of them take effect.
    pub len: usize,
    pub has_left: bool,
}

struct Ordered {
    command: Command,
    sent_at: Micros,
    at: Position,
    expected: Expected,
    shows: Shows,
    terms: Terms,
}

enum Expected {
    Exactly(Vec<u8>),
    Showing(Vec<String>),
    Wait(Wait),
    /// A `WAITAOF` for at least this position.
    Synced(Position),
}

#[derive(Default)]
pub struct Checker {
    pub report: Report,
    pub histories: Histories,
    pub servers: Vec<Server>,
    pub connections: BTreeMap<EndId, Connection>,
    /// By history and primary: how far each direct replica has really come.
    pub applied: HashMap<(Id, MachineId), BTreeMap<MachineId, Offset>>,
    /// By machine.
    pub promises: Vec<Promises>,
    pub group: GroupPromises,
    /// Whether servers store their roles and hand them over, so that the checker has to go by what they say.
    pub has_failovers: bool,
    pub channels: Channels,
    /// The end of the last callback. Whatever a script has held up may be late until then.
    pub scripts_run_until: Micros,
    /// Set while nothing that is under way needs the script's slices, and so has that excuse.
    pub is_script_alone: bool,
}

impl Connection {
    pub fn is_idle(&self) -> bool {
        self.unordered.is_empty() && self.unanswered.is_empty()
    }

    pub fn first_unanswered(&self) -> Option<&Command> {
        let ordered = self.unanswered.front().map(|first| &first.command);
        ordered.or(self.unordered.front().map(|(command, _)| command))
    }
}

impl Checker {
    pub fn add_server(&mut self, machine: MachineId, state: &ServerState) {
        self.histories.begin(&state.history);
        self.promises.resize_with(self.promises.len().max(machine + 1), Promises::default);
        self.servers.push(Server {
            machine,
            is_replica: state.is_replica() || state.is_loading(),
            is_heir: !state.is_replica() && state.is_loading(),
            has_disk_failed: false,
            has_stood_down: false,
            is_failing_over: false,
            demotions: 0,
            terms: Terms::default(),
            stored_era: DatasetId::default(),
            log: None,
            refusal: None,
            position: Position { history: state.history.id, offset: Offset(0) },
            histories: vec![state.history.id],
            last_seen_as_replica: None,
            steady_replicas: None,
            last_ticket: None,
            dataset_id: DatasetId::default(),
            blocked: Blocked::default(),
        });
    }

    pub fn add_connection(&mut self, id: EndId, process: ProcessId) {
        let connection = Connection {
            process,
            db: 0,
            transaction: Transaction::default(),
            last_write: None,
            last_write_changed_nothing: false,
            unordered: VecDeque::new(),
            unanswered: VecDeque::new(),
            received: Vec::new(),
            last_reply_at: 0,
            is_evicted: false,
            is_abandoned: false,
        };
        self.connections.insert(id, connection);
    }

    /// `state` is that of the shard that follows the primary, so it and `offset` belong together.
    pub fn note_progress(&mut self, process: ProcessId, state: &ServerState, offset: Offset) {
        self.note_storage(process, state, offset);
        // An heir takes over with no command of a client.
        if self.has_failovers && !self.servers[process].histories.contains(&state.history.id) {
            self.servers[process].histories.push(state.history.id);
        }
        if let (Some(primary), LinkState::Up) = (&state.config.replicaof, state.role().link()) {
            let replicas = self.applied.entry((state.history.id, machine_at(primary))).or_default();
            let reached = replicas.entry(self.servers[process].machine).or_default();
            *reached = offset.max(*reached);
        }
    }

    pub fn note_sent(&mut self, id: EndId, command: Command, now: Micros) {
        self.connection(id).unordered.push_back((command, now));
        self.pass_unticketed(id, now);
    }

    /// For a command that must be answered with no ticket, and so change nothing.
    pub fn expect_outside_the_order(&mut self, id: EndId, command: Command, reply: &str, now: Micros) {
        let Server { position: at, terms, .. } = self.servers[self.connections[&id].process];
        let (expected, shows) = (Expected::Showing(vec![reply.into()]), Shows::Nothing);
        self.connection(id).unanswered.push_back(Ordered {
            command,
            sent_at: now,
            at,
            expected,
            shows,
            terms,
        });
    }

    /// A write that has to wait never runs once its client has left. The reads behind it still may.
    fn pass_abandoned(&mut self, id: EndId, run: &Run, now: Micros) {
        loop {
            let connection = self.connection(id);
            let next: Vec<_> = connection
                .unordered
                .iter()
                .take(run.ops.len())
                .flat_map(|(command, _)| command.encode())
                .collect();
            let is_passed = |(command, _): &mut (Command, Micros)| {
                command.takes_offset() && !run.input().ends_with(&next)
            };
            let Some((command, _)) = connection.unordered.pop_front_if(is_passed) else { return };
            connection.is_abandoned = true;
            self.report.reach("write of a client that has left given up");
            self.expect_outside_the_order(id, command, "has not run", now);
            self.pass_unticketed(id, now);
        }
    }

    fn connection(&mut self, id: EndId) -> &mut Connection {
        self.connections.get_mut(&id).expect("the connection is a client's")
    }

    /// Gives their place to the commands next in the pipeline that need no ticket.
    fn pass_unticketed(&mut self, id: EndId, now: Micros) {
        let connection = self.connections.get_mut(&id).expect("the connection is a client's");
        let server = &self.servers[connection.process];
        while let Some((command, sent_at)) = connection.unordered.front().cloned() {
            let expected = match command.name() {
                "SELECT" => {
                    connection.db = command.number(1);
                    Expected::Exactly(OK.into())
                }
                "CLIENT" => Expected::Exactly(OK.into()),
                "WAIT" => Expected::Wait(Wait::new(&command, connection, server, now)),
                "WAITAOF" => Expected::Synced(connection.last_write.unwrap_or(server.position)),
                _ => match connection.transaction.queue(&command) {
                    Some(reply) => Expected::Exactly(reply),
                    None => return,
                },
            };
            connection.unordered.pop_front();
            let (at, shows, terms) = (server.position, Shows::Nothing, server.terms);
            connection.unanswered.push_back(Ordered { command, sent_at, at, expected, shows, terms });
        }
    }

    /// Which of the run's commands is a script that cannot finish on `shards`.
    pub fn first_stray(&self, id: EndId, run: &Run, shards: ShardSet, placement: Placement) -> Option<usize> {
        let mut commands = self.connections.get(&id)?.unordered.iter().take(run.ops.len());
        commands
            .position(|(command, _)| command.is_script() && scripts::must_stray(command, shards, placement))
    }

    /// Returns the data commands and scripts.
    pub fn witness(
        &mut self,
        process: ProcessId,
        state: &ServerState,
        stamp: Stamp,
        runs: &[Ticketed],
        now: Micros,
    ) -> Vec<Command> {
        let (at, before) =
            (Position { history: state.history.id, offset: stamp.offset }, self.servers[process].position);
        self.check_stamp(process, state, stamp, now);
        let server = &mut self.servers[process];
        let too_few_replicas =
            state.admission(Moment(now)).too_few_replicas.then_some(Error::TOO_FEW_REPLICAS);
        (server.terms, server.refusal) =
            (server.terms.under(state), state.storage_fault().map(Error::cannot_store).or(too_few_replicas));
        server.has_stood_down = state.role().fitness() == Fitness::StoodDown;
        let (is_replica, terms) = (server.is_replica, server.terms);
        let refuses_writes = is_replica || server.refusal.is_some() || server.has_stood_down;
        let (mut data, mut commands) = (self.histories.data_at(at), Vec::new());
        for &Ticketed { id, run, len, has_left } in runs {
            if has_left {
                self.pass_abandoned(id, run, now);
            }
            self.end_waits(id, now);
            for _ in 0..len {
                // After a cut that was not foreseen, any command may be next.
                let needs_ticket = |(command, _): &mut (Command, Micros)| {
                    !["SELECT", "CLIENT", "WAIT", "WAITAOF", "MULTI", "UNWATCH", "DISCARD"]
                        .contains(&command.name())
                };
                let Some((command, sent_at)) = self.connection(id).unordered.pop_front_if(needs_ticket)
                else {
                    self.report
                        .require(false, Broken::Order, now, || "a command ran that nobody sent".into());
                    return commands;
                };
                let (mut ran, first_message) = (Vec::new(), self.channels.next_id());
                let expected = self.run_server_command(process, &command, state, at).unwrap_or_else(|| {
                    Expected::Exactly(self.run_step(id, &command, &mut data, at, stamp, &mut ran))
                });
                let shows = match (command.name(), &ran[..]) {
                    ("SAVE", _) => Shows::Dump,
                    ("EXEC", _) if matches!(&expected, Expected::Exactly(reply) if reply == NOTHING) => {
                        Shows::Nothing
                    }
                    (_, ran) if ran.iter().any(Command::writes) && !refuses_writes => Shows::Write,
                    ("EXEC", _) | (_, []) => Shows::Nothing,
                    (_, ran) if ran.iter().all(|step| step.is_script() || !step.takes_offset()) => {
                        Shows::Read { db: self.connections[&id].db, now_ms: stamp.ticket.time().0 }
                    }
                    _ => Shows::Nothing,
                };
                let has_written = matches!(shows, Shows::Write);
                self.channels.seal(first_message, has_written.then_some((at, terms)), now);
                let is_out_of_turn = has_written && self.connections[&id].is_abandoned;
                self.report.require(!is_out_of_turn, Broken::Order, now, || {
                    format!("{command} ran, although an earlier write was given up")
                });
                self.connection(id).unanswered.push_back(Ordered {
                    command,
                    sent_at,
                    at,
                    expected,
                    shows,
                    terms,
                });
                let mut view =
                    View { data: &mut data, db: self.connections[&id].db, now_ms: stamp.ticket.time().0 };
                for (woken, reply) in self.servers[process].blocked.serve(&ran, &mut view) {
                    self.report.reach("blocked pop served");
                    let connection = self.connection(woken);
                    let pop = connection.unanswered.back_mut().expect("the pop ends its pipeline");
                    (pop.expected, pop.sent_at, connection.last_write) =
                        (Expected::Exactly(reply), now, Some(at));
                    (pop.at, pop.terms) = (at, terms);
                }
                let neighbours =
                    self.connections.values_mut().filter(|connection| connection.process == process);
                neighbours.for_each(|connection| connection.transaction.notice_changes(&mut data));
                commands.append(&mut ran);
            }
        }
        if !is_replica && commands.iter().any(Command::takes_offset) {
            self.report.require(at.offset > before.offset, Broken::Order, now, || {
                format!("a write at {at:?} has no offset of its own")
            });
            self.histories.record(at, data);
        }
        runs.iter().for_each(|run| self.pass_unticketed(run.id, now));
        commands
    }

    fn check_stamp(&mut self, process: ProcessId, state: &ServerState, stamp: Stamp, now: Micros) {
        let (server, history) = (&mut self.servers[process], state.history.id);
        if self.has_failovers {
            server.is_heir = server.is_replica || history != server.position.history;
            server.is_replica |= state.is_replica();
        }
        if server.is_heir && !state.is_replica() {
            (server.is_heir, server.is_replica) = (false, false);
            server.terms.change_at(state.history.ancestors.first().map_or(Offset(0), |parent| parent.end));
            let fork = state
                .history
                .ancestors
                .first()
                .map(|parent| Position { history: parent.id, offset: parent.end });
            self.report.reach("promotion");
            self.report.reach_if(
                fork.is_some_and(|fork| self.histories.has_writes_after(fork)),
                "promotion of a replica that is behind",
            );
        }
        self.report.reach_if(state.role().promotion().is_some(), "batch while catching up");
        let mut require = |holds, what: &str| {
            self.report.require(holds, Broken::Order, now, || format!("{what}, at {stamp:?} of {history}"))
        };
        let time = stamp.ticket.time();
        require(server.last_ticket < Some(stamp.ticket), "tickets do not rise");
        require(server.last_ticket.is_none_or(|last| last.time() <= time), "batch time runs backwards");
        require(
            (unix_ms(now - MAX_CLOCK_LAG)..=unix_ms(now)).contains(&time.0),
            "batch time is no shard's time",
        );
        require(server.is_replica == state.is_replica(), "the batch has the wrong role");
        require(
            server.position.offset <= stamp.offset || server.dataset_id != state.dataset_id,
            "the offset went back",
        );
        if history != server.position.history {
            self.histories.begin(&state.history);
            server.histories.push(history);
        }
        if state.is_replica() {
            server.last_seen_as_replica = Some(now);
        }
        server.position = Position { history, offset: stamp.offset };
        (server.last_ticket, server.dataset_id) = (Some(stamp.ticket), state.dataset_id);
    }

    /// A command has run, so every `WAIT` ahead of it in its pipeline must be over.
    fn end_waits(&mut self, id: EndId, now: Micros) {
        let mut unanswered = std::mem::take(&mut self.connection(id).unanswered);
        for ordered in &mut unanswered {
            if let Expected::Wait(wait) = &mut ordered.expected {
                wait.end(self, now);
            }
        }
        self.connection(id).unanswered = unanswered;
    }

    /// Takes the bytes as they leave the server, which is the earliest that a client could see them.
    pub fn note_received(&mut self, id: EndId, bytes: &[u8], now: Micros) {
        let mut received = std::mem::take(&mut self.connection(id).received);
        received.extend_from_slice(bytes);
        let mut rest = &received[..];
        while let Some(reply) = reply_len(rest).and_then(|len| rest.split_off(..len)) {
            match self.is_listening(id) {
                true => self.check_message(id, reply, now),
                false => self.check_reply(id, reply, now),
            }
        }
        self.connection(id).received = rest.into();
    }

    fn check_reply(&mut self, id: EndId, reply: &[u8], now: Micros) {
        self.report.reach("reply checked");
        let connection = self.connection(id);
        let (process, last_reply_at) =
            (connection.process, std::mem::replace(&mut connection.last_reply_at, now));
        connection.is_evicted |= reply.starts_with(b"-UNBLOCKED");
        let Some(Ordered { command, sent_at, at, expected, shows, terms }) =
            connection.unanswered.pop_front()
        else {
            let detail = || format!("{} answers no command that has a place in the order", batch(reply));
            return self.report.require(false, Broken::Order, now, detail);
        };
        let machine = self.servers[process].machine;
        let said = || format!("machine {machine} at {at:?} answered {command} with {}", batch(reply));
        let held_up_until =
            if self.is_script_alone && !command.is_script() { 0 } else { self.scripts_run_until };
        let mut due = sent_at.max(last_reply_at).max(held_up_until) + PROMPT;
        let Server { has_disk_failed, is_failing_over, is_replica, last_seen_as_replica, .. } =
            self.servers[process];
        let may_be_demoted = is_failing_over || is_replica || last_seen_as_replica >= Some(sent_at);
        let is_unconfirmed = has_disk_failed
            && reply.starts_with(b"-UNCONFIRMED the write could not be stored")
            || may_be_demoted
                && terms.awaits_replicas()
                && reply.starts_with(b"-UNCONFIRMED this server is no longer the primary");
        if !is_unconfirmed {
            self.note_promise(process, &command, reply, at, shows, terms, now);
        }
        match expected {
            Expected::Exactly(_) if is_unconfirmed => self.report.reach("write unconfirmed"),
            Expected::Synced(_) if may_be_demoted && reply.starts_with(b"-ERR WAITAOF") => {}
            Expected::Synced(_) if may_be_demoted && reply.starts_with(b"-UNBLOCKED") => {}
            Expected::Synced(position) => {
                let is_right = self.check_waitaof(machine, &command, reply, position, now - sent_at);
                self.report.require(is_right, Broken::WaitCount, now, said);
            }
            Expected::Exactly(bytes) => self.report.require(reply == bytes, Broken::Reply, now, || {
                format!("{}, and the model with {}", said(), batch(&bytes))
            }),
            Expected::Showing(parts) => {
                let text = String::from_utf8_lossy(reply);
                let shows_all = parts.iter().all(|part| text.contains(part));
                self.report
                    .require(shows_all, Broken::Reply, now, || format!("{}, lacking {parts:?}", said()));
            }
            Expected::Wait(wait) => due += wait.check(self, reply, said, now),
        }
        let is_in_time = now <= due || self.servers[process].steady_replicas.is_none();
        self.report
            .require(is_in_time, Broken::Promptness, now, || format!("{}, {} µs late", said(), now - due));
    }
}

/// The length of the first reply, if it is whole.
fn reply_len(bytes: &[u8]) -> Option<usize> {
    let line = memchr::memchr(b'\n', bytes)? + 1;
    let size = integer(&bytes[1..line - 2]).and_then(|size| usize::try_from(size).ok());
    match (bytes[0], size) {
        (b'$', Some(len)) => Some(line + len + 2).filter(|&end| end <= bytes.len()),
        (b'*', Some(items)) => (0..items).try_fold(line, |end, _| Some(end + reply_len(&bytes[end..])?)),
        _ => Some(line),
    }
}
