//! The model of transactions, watches and blocked pops, which reach beyond one command of one connection.
//!
//! They are sent only while there are no faults. Then no timeout, closed socket or change of role races
//! with them, and the order alone decides every reply.

use bytes::Bytes;

use crate::model::{Command, Data, OK, View};
use crate::network::EndId;

/// What one connection is in the middle of.
#[derive(Default)]
pub struct Transaction {
    queued: Option<Vec<Command>>,
    /// Each with its database, and the reply that `GET` gave. No value is ever set twice.
    watched: Vec<(i64, Bytes, Vec<u8>)>,
    is_broken: bool,
}

fn value_of(data: &mut Data, db: i64, key: &Bytes) -> Vec<u8> {
    View { data, db, now_ms: 0 }.run(&Command(vec!["GET".into(), key.clone()]))
}

impl Transaction {
    /// The reply, if the command only opens the transaction or joins it.
    pub fn queue(&mut self, command: &Command) -> Option<Vec<u8>> {
        match (command.name(), &mut self.queued) {
            ("MULTI", queued) => {
                *queued = Some(Vec::new());
                Some(OK.into())
            }
            ("EXEC", _) | (_, None) => None,
            (_, Some(queued)) => {
                queued.push(command.clone());
                Some(b"+QUEUED\r\n".into())
            }
        }
    }

    pub fn watch(&mut self, command: &Command, db: i64, data: &mut Data) {
        self.watched.extend(command.keys().map(|key| (db, key.clone(), value_of(data, db, key))));
    }

    /// Call after each command of any connection.
    pub fn notice_changes(&mut self, data: &mut Data) {
        self.is_broken |= self.watched.iter().any(|(db, key, was)| value_of(data, *db, key) != *was);
    }

    /// The queued commands, and whether they are to run.
    pub fn end(&mut self) -> (Vec<Command>, bool) {
        let ended = std::mem::take(self);
        (ended.queued.expect("the workload sends MULTI first"), !ended.is_broken)
    }
}

/// The connections of one server that are blocked in `BLPOP`, oldest first.
#[derive(Default)]
pub struct Blocked(Vec<(EndId, i64, Command)>);

impl Blocked {
    pub fn add(&mut self, id: EndId, db: i64, command: &Command) {
        self.0.push((id, db, command.clone()));
    }

    /// Serves them after `commands` have run as one step. Returns each one that was, with its reply.
    pub fn serve(&mut self, commands: &[Command], view: &mut View) -> Vec<(EndId, Vec<u8>)> {
        let mut served = Vec::new();
        for pushed in commands.iter().filter(|command| command.name() == "RPUSH").map(|command| &command.0[1])
        {
            self.0.retain(|(id, db, pop)| {
                let is_ready = *db == view.db && pop.keys().any(|key| key == pushed) && view.exists(pushed);
                served.extend(is_ready.then(|| (*id, view.run(pop))));
                !is_ready
            });
        }
        served
    }
}
