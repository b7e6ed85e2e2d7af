//! Connections that wait for the disk: for `SAVE`, for a dump to be sent to them, or for a shutdown. A cluster's
//! orders wait here too, for etcd's.

use std::sync::mpsc::TryRecvError;

use crate::commands::{Awaited, Error, Next};
use crate::net::SocketId;
use crate::shard::clients::{Clients, OUTPUT_HIGH_WATER, State};
use crate::shard::env::Env;
use crate::shard::host::Host;

#[derive(Default)]
pub struct DiskWaits {
    sockets: Vec<SocketId>,
}

impl DiskWaits {
    pub fn add(&mut self, socket: SocketId, awaited: Awaited, muted: bool, clients: &mut Clients) {
        clients[socket].state = State::OnDisk { awaited, muted };
        self.sockets.push(socket);
        clients.mark_dirty(socket);
    }

    /// `has_stop_failed` is set at the barrier that gave up a shutdown.
    #[inline]
    pub fn serve(&mut self, has_stop_failed: bool, clients: &mut Clients, env: &Env<impl Host>) {
        self.sockets.retain(|&socket| !serve_if_ready(socket, has_stop_failed, clients, env));
    }
}

/// Returns whether the wait is over.
fn serve_if_ready(
    socket: SocketId,
    has_stop_failed: bool,
    clients: &mut Clients,
    env: &Env<impl Host>,
) -> bool {
    let Some(client) = clients.get_mut(socket) else { return true };
    let State::OnDisk { awaited, muted } = &mut client.state else { return true };
    let (muted, save) = (*muted, &env.server.storage.save);
    let error = match awaited {
        Awaited::Save(ended) if save.ended >= *ended && save.was_last_cancelled => {
            Some(Error::new("the save has been cancelled"))
        }
        Awaited::Save(ended) if save.ended >= *ended => save.last_error.as_ref().map(Error::new),
        Awaited::Stop if has_stop_failed => Some(Error::new("Errors trying to SHUTDOWN. Check logs.")),
        Awaited::Save(_) | Awaited::Stop => return false,
        Awaited::Verdict(verdict) => match verdict.try_recv() {
            Err(TryRecvError::Empty) => return false,
            verdict => verdict.unwrap_or_else(|_| Err("the server is stopping".into())).err().map(Error::new),
        },
        Awaited::Transfer { bytes, last_moved } => {
            let is_over = loop {
                if client.sender.queued.len() >= OUTPUT_HIGH_WATER {
                    break false;
                }
                *last_moved = env.now.moment;
                match bytes.try_recv() {
                    Ok(piece) => client.sender.queued.put_shared(piece),
                    Err(error) => break error == TryRecvError::Disconnected,
                }
            };
            // The snapshot sets writes aside for as long as it waits.
            let is_stuck = env.now.moment.since(*last_moved) > env.server.config.repl_timeout;
            if is_over {
                client.leave_after(Next::Close);
            } else if is_stuck {
                clients.disconnect(socket);
            }
            clients.mark_dirty(socket);
            return is_over || is_stuck;
        }
    };
    match error {
        _ if muted => {}
        None => client.reply().ok(),
        Some(error) => client.reply().error(error),
    }
    clients.resume(socket);
    true
}
