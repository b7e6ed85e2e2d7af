//! What a barrier can tell every shard to do.

use std::sync::Arc;

use crate::base::ClientId;
use crate::store::Tracker;

#[derive(Clone)]
pub enum Directive {
    /// The ids are sorted.
    Kill(Vec<ClientId>),
    Unblock {
        client: ClientId,
        with_error: bool,
    },
    Track {
        tracker: Arc<Tracker>,
        prefixes: Vec<Box<[u8]>>,
    },
    ResetStats,
    /// All but links and those that only ask who the primary is, each once its output has gone.
    DisconnectClients,
    /// The same at once, with whatever is held.
    DropClients,
    StopFailed,
}
