//! What a shard needs from the world around it.

use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

use super::batch::{Route, Run};
use super::{Message, ShardIo};
use crate::commands::Dialer;
use crate::control::{DiskJob, ServerState};
use crate::log::LogIo;
use crate::net::{Network, SocketId};
use crate::order::Stamp;
use crate::replication::Replica;
use crate::store::{Garbage, ShardId};

/// A socket that no shard has at present, in whatever form its host gives it.
pub type Parcel = Box<dyn Any + Send>;

pub trait Host: Network + Sized {
    /// For `MIGRATE`.
    const DIALER: Dialer = |_, _, _, _| Err(std::io::ErrorKind::Unsupported.into());

    /// Messages may overtake one another, but none may be lost.
    fn post(&mut self, to: ShardId, message: Message);

    /// Makes another shard take a turn soon.
    fn wake(&mut self, shard: ShardId);

    /// Like `close`, except that the socket lives on and reaches the other shard's `handle_link`.
    fn hand_over(&mut self, socket: SocketId, to: ShardId, replica: Arc<Replica>);

    /// The same for a link between members, which goes to the group's thread.
    fn hand_to_group(&mut self, socket: SocketId) {
        self.close(socket);
    }

    /// Whether a socket that is not being read has nothing under way, so that it can be detached.
    fn is_quiet(&self, _socket: SocketId) -> bool {
        false
    }

    fn detach(&mut self, _socket: SocketId) -> Parcel {
        unreachable!("none is ever quiet")
    }

    /// It is read from now on.
    fn attach(&mut self, _socket: Parcel) -> SocketId {
        unreachable!("none is ever detached")
    }

    /// Shows that thread a barrier's outcome, before any shard acts on it.
    fn show_group(&mut self, _server: &Arc<ServerState>, _is_urgent: bool) {}

    /// The process may end now.
    fn stop_server(&mut self);

    /// The data has been loaded, and clients are served from now on.
    fn begin_serving(&mut self) {}

    /// The shard hears `handle_log_io`.
    fn start_log_io(&mut self, io: LogIo);

    /// Its result comes to the first shard as a `ControlEvent`.
    fn start_disk_job(&mut self, job: DiskJob);

    /// What the calling thread has used.
    fn cpu_time(&self) -> Duration {
        Duration::ZERO
    }

    /// Frees something large, if possible on another thread.
    fn dispose(&mut self, _garbage: Garbage) {}

    /// Called in the middle of a long script: sends what is queued, and hands the shard the time and
    /// whatever has arrived.
    fn take_events(_shard: &mut ShardIo<Self>) {}

    /// Shows the order as it is decided, so that a simulation can hold replies against a serial model.
    fn witness(&mut self, _server: &ServerState, _stamp: Stamp, _runs: &[Run], _route: Route) {}
}
