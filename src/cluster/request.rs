//! What is asked of a primary about its slots. Keys go beside a request or an answer, as effects.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::store::slots::{Attempt, ClusterId, GroupName, Handover, Holdings, Import, SlotMap, SlotSet};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Request {
    Show,
    /// Nothing but a sync of the log, which keeps the next one short.
    Sync,
    /// Enters a cluster with those slots. One that holds nothing may leave another for it.
    Join {
        cluster: ClusterId,
        map: SlotMap,
    },
    /// Takes what the cluster's map says, where that is newer. It deletes no key.
    Learn {
        map: SlotMap,
    },
    Leave,
    /// Deletes some of the keys that a move has left behind.
    Clear {
        cursor: u64,
        count: usize,
    },

    // The source of a move.
    Open {
        attempt: Attempt,
        slots: SlotSet,
    },
    Read {
        attempt: Attempt,
        len: usize,
        is_last: bool,
    },
    Freeze {
        attempt: Attempt,
        target: GroupName,
    },
    Close {
        attempt: Attempt,
        is_given: bool,
    },

    // Its target.
    Begin {
        cluster: ClusterId,
        attempt: Attempt,
        source: GroupName,
        slots: SlotSet,
        bytes: usize,
    },
    /// For an import too.
    Put {
        attempt: Attempt,
    },
    /// `time` is the source's, in Unix milliseconds.
    Commit {
        attempt: Attempt,
        version: u64,
        time: i64,
    },
    /// Says whether it has taken the slots. If not, it never will in that attempt.
    Settle {
        cluster: ClusterId,
        handover: Handover,
    },

    // An import.
    /// Starts the copy, or starts it again.
    Follow(Import),
    /// Runs the commands that go with it, which are from the source's stream.
    Repeat {
        attempt: Attempt,
    },
    Finish {
        attempt: Attempt,
    },
    Abandon {
        id: u64,
    },
}

/// What must hold for a request's place in the log before its answer is believed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Durability {
    None,
    /// No failover undoes it, and nobody else had taken over.
    Confirmed,
    /// Nor does a loss of power in the whole group.
    Synced,
}

impl Request {
    pub fn durability(&self) -> Durability {
        match self {
            Request::Show
            | Request::Settle { .. }
            | Request::Sync
            | Request::Freeze { .. }
            | Request::Commit { .. }
            | Request::Finish { .. } => Durability::Synced,
            Request::Join { .. } | Request::Learn { .. } | Request::Leave => Durability::Confirmed,
            _ => Durability::None,
        }
    }

    pub fn writes(&self) -> bool {
        !matches!(self, Request::Read { is_last: false, .. })
    }

    /// Whether every shard must take up its outcome, or report to it.
    pub fn needs_barrier(&self) -> bool {
        !matches!(
            self,
            Request::Show
                | Request::Sync
                | Request::Clear { .. }
                | Request::Read { is_last: false, .. }
                | Request::Put { .. }
                | Request::Repeat { .. }
        )
    }
}

/// Each request fills in what concerns it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Answer {
    pub standing: Option<Standing>,
    pub handover: Option<Handover>,
    pub keys: usize,
    pub bytes: usize,
    pub has_more: bool,
    pub cursor: u64,
    pub is_taken: bool,
    /// Whether a command of an import may have had another result than at the source.
    pub has_guessed: bool,
    pub time: i64,
    /// Whether the server has clients at work.
    pub is_busy: bool,
    #[serde(skip)]
    pub effects: Vec<u8>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Standing {
    pub holdings: Option<Arc<Holdings>>,
    pub has_keys: bool,
    /// The first other than 0 that has keys.
    pub other_database: Option<usize>,
    /// Whether it has keys to clear, or may come to.
    pub is_untidy: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Failure {
    /// Another try may do better. If no answer has come, the request may have been carried out, or still be.
    Passing(String),
    Lasting(String),
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Failure::Passing(why) | Failure::Lasting(why)) = self;
        f.write_str(why)
    }
}
