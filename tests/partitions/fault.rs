//! What can befall the primary, and what a group should do about it.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// The two of them, from the other replica and the arbiter.
    CutOffWithAReplica,
    /// The best replica is the only one that has the latest writes.
    KilledWithBestReplicaFrozen,
    FrozenWithBestReplicaWiped,
    /// It is restarted after the failover.
    Killed,
    /// It can send but not hear.
    Deaf,
    /// It can hear but not send.
    Mute,
    /// From all but its clients.
    CutOff,
    Frozen,
    KilledAndWiped,
    /// Within the timeout.
    KilledAndSoonRestarted,
    /// By `FAILOVER`, or for Redis by `SENTINEL FAILOVER`.
    Switched,
    /// By `SIGTERM`.
    Terminated,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Response {
    GoesOn,
    StopsUntilThaw,
    FailsOver,
    /// Under the same primary or another.
    Resumes,
    HandsOver,
}

impl Fault {
    pub const ALL: [Fault; 12] = [
        Fault::CutOffWithAReplica,
        Fault::KilledWithBestReplicaFrozen,
        Fault::FrozenWithBestReplicaWiped,
        Fault::Killed,
        Fault::Deaf,
        Fault::Mute,
        Fault::CutOff,
        Fault::Frozen,
        Fault::KilledAndWiped,
        Fault::KilledAndSoonRestarted,
        Fault::Switched,
        Fault::Terminated,
    ];

    pub fn named(name: &str) -> Fault {
        let found = Fault::ALL.into_iter().find(|fault| format!("{fault:?}") == name);
        found.unwrap_or_else(|| panic!("{name} is none of {:?}", Fault::ALL))
    }

    pub fn response(self) -> Response {
        use Fault::*;
        match self {
            CutOffWithAReplica => Response::GoesOn,
            KilledWithBestReplicaFrozen | FrozenWithBestReplicaWiped => Response::StopsUntilThaw,
            Killed | Deaf | Mute | CutOff | Frozen | KilledAndWiped => Response::FailsOver,
            KilledAndSoonRestarted => Response::Resumes,
            Switched | Terminated => Response::HandsOver,
        }
    }
}
