//! Numbers that name something, each a type of its own so that none is taken for another.

use std::fmt;

/// A connection, for as long as the process runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct ClientId(pub u64);

impl fmt::Display for ClientId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// One sync of one replica. It is random, and the replica's further links present it to join the first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ReplicaToken(pub u64);

impl fmt::Display for ReplicaToken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A member of a group, for as long as it keeps its files.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
pub struct MemberId(#[serde(with = "hex::serde")] [u8; 8]);

impl MemberId {
    pub fn random(rng: &mut fastrand::Rng) -> MemberId {
        MemberId(rng.u64(..).to_be_bytes())
    }

    pub fn parse(text: &[u8]) -> Option<MemberId> {
        hex::FromHex::from_hex(text).ok().map(MemberId)
    }
}

impl fmt::Display for MemberId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}

macro_rules! counters {
    ($($(#[$doc:meta])* $name:ident),*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
        pub struct $name(pub u64);

        impl $name {
            pub fn advance(&mut self) {
                self.0 += 1;
            }
        }
    )*};
}

counters! {
    /// The data between two times that it is replaced whole, as by a full sync.
    DatasetId,
    /// The log between two breaks in it.
    LogId,
    /// The time between two changes of primary.
    LinkGeneration
}
