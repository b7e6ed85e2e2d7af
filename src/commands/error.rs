//! Error replies. Their texts are Redis's, as clients match on them.

use std::borrow::Cow;
use std::fmt::Display;

use super::Command;
use super::unsupported::left_out_feature;
use crate::base::glob::TooComplex;
use crate::control::{ScriptKind, StorageFault};
use crate::store::WrongType;

/// The most of a user's word that an error repeats.
const MAX_QUOTED: usize = 128;

/// Starts with the error's code.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error(Cow<'static, [u8]>);

/// A command that fails has written no reply and changed nothing.
pub type Outcome<T = ()> = Result<T, Error>;

impl Error {
    pub const SYNTAX: Error = Error::coded("ERR syntax error");
    pub const NOT_AN_INTEGER: Error = Error::coded("ERR value is not an integer or out of range");
    pub const NO_SUCH_DB: Error = Error::coded("ERR DB index is out of range");
    pub const READ_ONLY: Error = Error::coded("READONLY You can't write against a read only replica.");
    pub const PRIMARY_DOWN: Error =
        Error::coded("MASTERDOWN Link with MASTER is down and replica-serve-stale-data is set to 'no'.");

    pub const NOT_IN_STEP: Error =
        Error::coded("MASTERDOWN this member is not in step with its group yet; see GROUP STATUS");
    pub const TOO_MANY_CLIENTS: Error = Error::coded("ERR max number of clients reached");
    pub const NO_LEASE_TO_READ: Error = Error::coded(
        "MASTERDOWN this primary does not hear enough voters, and may have been replaced; see GROUP STATUS",
    );
    pub const NO_LEASE_TO_WRITE: Error = Error::coded(
        "NOREPLICAS this primary does not hear enough voters, so the write has not run; see GROUP STATUS",
    );

    /// A cluster's clients try again after this code, and look for a new primary.
    pub const NO_LEASE_IN_CLUSTER: Error = Error::coded(
        "CLUSTERDOWN this primary does not hear enough voters, so the command has not run; see GROUP STATUS",
    );
    pub const UNBLOCKED: Error = Error::coded("UNBLOCKED client unblocked via CLIENT UNBLOCK");
    pub const DEMOTED: Error = Error::coded(
        "UNBLOCKED force unblock from blocking operation, instance state changed (master -> replica?)",
    );
    pub const LOADING: Error = Error::coded("LOADING Redis is loading the dataset in memory");
    pub const STOOD_DOWN: Error = Error::coded(
        "STOODDOWN a replica has data that this primary lacks. Promote that replica, or send REPLICAOF NO ONE here to go on without its data",
    );
    pub const NOT_A_FLOAT: Error = Error::coded("ERR value is not a valid float");
    pub const NO_SUCH_KEY: Error = Error::coded("ERR no such key");
    pub const OUT_OF_MEMORY: Error = Error::coded("OOM command not allowed when used memory > 'maxmemory'.");
    pub const TOO_FEW_REPLICAS: Error = Error::coded("NOREPLICAS Not enough good replicas to write.");

    pub fn cannot_store(fault: StorageFault) -> Error {
        let why = match fault {
            StorageFault::Log => "Errors writing to the AOF file: the log cannot be written or synced",
            StorageFault::Dump => "the last dump could not be saved, and stop-writes-on-bgsave-error is set",
        };
        Error::from_bytes(format!(
            "MISCONF {why}. Writes are refused until that is mended; see the server's log."
        ))
    }

    pub fn busy(kind: ScriptKind) -> Error {
        let cure = if kind == ScriptKind::Eval { "SCRIPT" } else { "FUNCTION" };
        Error::from_bytes(format!(
            "BUSY Redis is busy running a script. You can only call {cure} KILL or SHUTDOWN NOSAVE."
        ))
    }

    /// Whether a cluster's client goes by it to choose a server.
    pub fn is_about_slots(&self) -> bool {
        ["MOVED ", "CROSSSLOT ", "CLUSTERDOWN "].iter().any(|code| self.0.starts_with(code.as_bytes()))
    }

    /// `text` starts with the code.
    pub fn from_bytes(text: impl Into<Vec<u8>>) -> Error {
        Error(text.into().into())
    }

    pub const fn coded(text: &'static str) -> Error {
        Error(Cow::Borrowed(text.as_bytes()))
    }

    pub fn new(message: impl Display) -> Error {
        Error(format!("ERR {message}").into_bytes().into())
    }

    /// A message with one of the user's words in it.
    pub fn quoting(before: &str, word: &[u8], after: &str) -> Error {
        Error([b"ERR ", before.as_bytes(), clip(word, MAX_QUOTED), after.as_bytes()].concat().into())
    }

    pub fn arity(command: &str) -> Error {
        Error::new(format_args!("wrong number of arguments for '{command}' command"))
    }

    /// For a subcommand whose arguments make no sense.
    pub fn subcommand_syntax(command: &Command) -> Error {
        let (parent, child) = command.name.split_once('|').expect("it is a subcommand");
        Error::new(format_args!(
            "unknown subcommand or wrong number of arguments for '{child}'. Try {} HELP.",
            parent.to_ascii_uppercase()
        ))
    }

    pub fn unknown_command<'a>(name: &[u8], args: impl Iterator<Item = &'a [u8]>) -> Error {
        let mut listed = Vec::new();
        for arg in args {
            let Some(room @ 1..) = MAX_QUOTED.checked_sub(listed.len()) else { break };
            listed.extend([b"'", clip(arg, room), b"' "].concat());
        }
        let (Error(start), feature) =
            (Error::quoting("unknown command '", name, "'"), left_out_feature(name));
        let with_args: &[u8] = if listed.is_empty() { b"" } else { b", with args beginning with: " };
        let why = feature.map_or_else(String::new, |feature| format!(" (Quorate does not have {feature})"));
        Error([&start[..], why.as_bytes(), with_args, &listed].concat().into())
    }
}

/// As in Redis, a quoted word also ends at a zero byte.
fn clip(word: &[u8], len: usize) -> &[u8] {
    &word[..memchr::memchr(0, word).unwrap_or(word.len()).min(len)]
}

impl AsRef<[u8]> for Error {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl From<WrongType> for Error {
    fn from(WrongType: WrongType) -> Error {
        Error::coded("WRONGTYPE Operation against a key holding the wrong kind of value")
    }
}

impl From<TooComplex> for Error {
    fn from(TooComplex: TooComplex) -> Error {
        Error::coded("ERR the pattern has too many wildcards")
    }
}
