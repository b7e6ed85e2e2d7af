//! Faults that each break one rule of the hand-over, to show that the checks would notice. They are planted in the
//! models, so the server has no switch for any.

use quorate::cluster::{Durability, Request};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Planted {
    /// The target is asked to take the slots before a failover at the source would find them frozen.
    FreezeUnconfirmed,
    CommitUnconfirmed,
    /// A target says what it has done while a failover could still undo that.
    VerdictUnconfirmed,
    /// The same for what a group lists in etcd.
    ListUnconfirmed,
    /// A loss of power can undo the steps.
    NoSync,
    ServeWhileFrozen,
    /// A source that cannot reach the target serves the slots again.
    ThawUnasked,
    /// A target that has said no still takes the slots when a late request comes.
    RefusalIsNotFinal,
    /// The same for one that has been a replica meanwhile.
    ArrivalOutlivesRole,
    DropChanges,
    /// A piece that has failed passes for sent.
    IgnoreFailedPiece,
    LeaveKeysBehind,
}

impl Planted {
    pub const ALL: [Planted; 12] = [
        Planted::FreezeUnconfirmed,
        Planted::CommitUnconfirmed,
        Planted::VerdictUnconfirmed,
        Planted::ListUnconfirmed,
        Planted::NoSync,
        Planted::ServeWhileFrozen,
        Planted::ThawUnasked,
        Planted::RefusalIsNotFinal,
        Planted::ArrivalOutlivesRole,
        Planted::DropChanges,
        Planted::IgnoreFailedPiece,
        Planted::LeaveKeysBehind,
    ];
}

pub fn durability(request: &Request, planted: Option<Planted>) -> Durability {
    match (planted, request) {
        (Some(Planted::FreezeUnconfirmed), Request::Freeze { .. })
        | (Some(Planted::CommitUnconfirmed), Request::Commit { .. })
        | (Some(Planted::VerdictUnconfirmed), Request::Settle { .. })
        | (Some(Planted::ListUnconfirmed), Request::Show) => Durability::None,
        (Some(Planted::NoSync), _) => request.durability().min(Durability::Confirmed),
        _ => request.durability(),
    }
}
