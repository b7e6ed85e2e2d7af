//! The reply that the model gives to one command, transaction or script, on a server in a given state.

use quorate::commands::Error;
use quorate::control::{LinkState, ServerState};
use quorate::order::Stamp;

use super::{Checker, Expected, Server};
use crate::cluster::ProcessId;
use crate::histories::Position;
use crate::model::{Command, Data, NOTHING, OK, View};
use crate::network::EndId;
use crate::scripts;

impl Checker {
    pub(super) fn run_server_command(
        &mut self,
        process: ProcessId,
        command: &Command,
        state: &ServerState,
        at: Position,
    ) -> Option<Expected> {
        let (server, Position { history, offset }) = (&mut self.servers[process], at);
        Some(Expected::Showing(match command.name() {
            "ROLE" if server.is_replica => vec!["slave\r\n".into(), format!("\r\n:{offset}\r\n")],
            "ROLE" => vec![format!("master\r\n:{offset}\r\n")],
            "INFO" => vec![
                format!("role:{}\r\n", if server.is_replica { "slave" } else { "master" }),
                format!("master_replid:{history}\r\n"),
                format!("master_repl_offset:{offset}\r\n"),
            ],
            "REPLICAOF" => {
                let follows = command.0[1] != "NO";
                server.demotions += u64::from(follows && server.terms.awaits_replicas());
                (server.is_heir, server.is_replica) =
                    (server.is_replica && !follows, server.is_replica || follows);
                let is_syncing = matches!(state.role().link(), LinkState::Syncing { .. });
                self.report.reach_if(is_syncing, "role change during a full sync");
                vec!["+OK".into()]
            }
            // It is refused if the heir is not online.
            "FAILOVER" => {
                server.is_failing_over = true;
                server.demotions += u64::from(server.terms.awaits_replicas());
                Vec::new()
            }
            "EVAL" if scripts::is_to_be_killed(command) => vec!["-ERR Script killed by user".into()],
            "CONFIG" => {
                server.terms.change_at(offset);
                vec!["+OK".into()]
            }
            // They may find one under way, or the log off.
            "SAVE" | "BGSAVE" | "BGREWRITEAOF" => Vec::new(),
            _ => return None,
        }))
    }

    /// One command or one transaction. The commands that it is made of are added to `ran`.
    pub(super) fn run_step(
        &mut self,
        id: EndId,
        command: &Command,
        data: &mut Data,
        at: Position,
        stamp: Stamp,
        ran: &mut Vec<Command>,
    ) -> Vec<u8> {
        let connection = self.connection(id);
        let (process, db) = (connection.process, connection.db);
        match command.name() {
            "WATCH" => {
                connection.transaction.watch(command, db, data);
                OK.into()
            }
            "SUBSCRIBE" | "PSUBSCRIBE" => self.subscribe(id, command, data),
            "EVAL" | "EVAL_RO" => self.run_script(id, command, data, at, stamp, ran),
            "EXEC" => {
                let (queued, is_to_run) = connection.transaction.end();
                connection.last_write =
                    queued.iter().any(Command::takes_offset).then_some(at).or(connection.last_write);
                self.report.reach(if is_to_run {
                    "transaction run"
                } else {
                    "transaction failed by a watch"
                });
                *ran = queued;
                if !is_to_run {
                    return NOTHING.into();
                }
                let replies =
                    ran.iter().flat_map(|command| self.run_data_command(id, command, data, at, stamp));
                format!("*{}\r\n", ran.len()).bytes().chain(replies).collect()
            }
            _ => {
                ran.push(command.clone());
                let reply = self.run_data_command(id, command, data, at, stamp);
                if reply == NOTHING {
                    self.servers[process].blocked.add(id, db, command);
                }
                reply
            }
        }
    }

    fn run_script(
        &mut self,
        id: EndId,
        script: &Command,
        data: &mut Data,
        at: Position,
        stamp: Stamp,
        ran: &mut Vec<Command>,
    ) -> Vec<u8> {
        let Server { is_replica, has_stood_down, .. } = self.servers[self.connections[&id].process];
        if script.takes_offset() && !is_replica {
            self.connection(id).last_write = Some(at);
        }
        if has_stood_down {
            return [b"-", Error::STOOD_DOWN.as_ref(), b"\r\n"].concat();
        }
        self.report.reach(if is_replica { "script on a replica" } else { "script" });
        ran.push(script.clone());
        scripts::run(script, |step| {
            let reply = self.run_data_command(id, &step, data, at, stamp);
            ran.push(step);
            reply
        })
    }

    fn run_data_command(
        &mut self,
        id: EndId,
        command: &Command,
        data: &mut Data,
        at: Position,
        stamp: Stamp,
    ) -> Vec<u8> {
        let connection = self.connections.get_mut(&id).expect("the connection is a client's");
        let Server { is_replica, has_stood_down, ref refusal, .. } = self.servers[connection.process];
        if command.name() == "PUBLISH" {
            connection.last_write = Some(at).filter(|_| !is_replica).or(connection.last_write);
            return self.channels.publish(command, connection.process, is_replica, data);
        }
        let refusal = match command.writes() {
            _ if has_stood_down => Some(Error::STOOD_DOWN),
            true if is_replica => Some(Error::READ_ONLY),
            writes => refusal.clone().filter(|_| writes),
        };
        if let Some(error) = refusal {
            connection.last_write =
                Some(at).filter(|_| command.writes() && !is_replica).or(connection.last_write);
            let event = match error.as_ref() {
                _ if has_stood_down => "stand-down",
                text if text.starts_with(b"NOREPLICAS") => "write refused for too few replicas",
                _ => "write refused for the disk",
            };
            self.report.reach_if(!is_replica, event);
            return [b"-", error.as_ref(), b"\r\n"].concat();
        }
        let mut view = View { data, db: connection.db, now_ms: stamp.ticket.time().0 };
        self.report.reach_if(command.keys().any(|key| view.hides(key)), "read of an expired key");
        self.report.reach_if(is_replica, "read on a replica");
        let reply = view.run(command);
        if command.writes() {
            connection.last_write = Some(at);
            connection.last_write_changed_nothing = matches!(&reply[..], b"$-1\r\n" | b":0\r\n");
        }
        reply
    }
}
