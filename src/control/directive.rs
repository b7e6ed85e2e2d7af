//! What a barrier can tell every shard to do.

use crate::base::ClientId;

#[derive(Clone, Debug)]
pub enum Directive {
    /// The ids are sorted.
    Kill(Vec<ClientId>),
    Unblock {
        client: ClientId,
        with_error: bool,
    },
    ResetStats,
    /// All but links and those that only ask who the primary is, each once its output has gone.
    DisconnectClients,
    /// The same at once, with whatever is held.
    DropClients,
    StopFailed,
}
