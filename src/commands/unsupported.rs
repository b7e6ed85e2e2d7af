//! Cluster mode and modules, refused by name. Clients probe for both, and match on Redis's words.

use super::row::*;
use super::{Error, Outcome, SessionCall};

#[rustfmt::skip]
pub const COMMANDS: &[Command] = &[
    session("cluster", -2, cluster, flags!(), "Fails: there is no cluster mode."),
    session("readonly", 1, cluster, flags!(LOADING STALE FAST CONNECTION), "Fails: there is no cluster mode."),
    session("readwrite", 1, cluster, flags!(LOADING STALE FAST CONNECTION), "Fails: there is no cluster mode."),
    session("asking", 1, cluster, flags!(FAST CONNECTION), "Fails: there is no cluster mode."),
    session("module", -2, module, flags!(), "Takes only LIST, which is empty: there are no modules."),
];

fn cluster(_: &mut SessionCall) -> Outcome {
    Err(Error::new("This instance has cluster support disabled"))
}

fn module(call: &mut SessionCall) -> Outcome {
    if call.args.len() > 1 || !call.args.word().eq_ignore_ascii_case(b"list") {
        return Err(Error::new("Modules are not supported"));
    }
    call.reply.array(0);
    Ok(())
}
