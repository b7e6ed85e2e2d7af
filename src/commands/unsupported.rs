//! Modules and what else is left out, refused by name. Clients probe for them, and match on Redis's words.

use super::row::*;
use super::{Error, Outcome, SessionCall};

#[rustfmt::skip]
pub const COMMANDS: &[Command] = &[
    session("module", -2, module, flags!(), "Takes only LIST, which is empty: there are no modules."),
];

/// Commands of Redis 8.8 and Valkey 9.1 that are left out.
#[rustfmt::skip]
const LEFT_OUT: [(&str, &[&str]); 4] = [
    ("arrays", &["arcount", "ardel", "ardelrange", "arget", "argetrange", "argrep", "arinfo", "arinsert", "arlastitems", "arlen", "armget", "armset", "arnext", "arop", "arring", "arscan", "arseek", "arset"]),
    ("vector sets", &["vadd", "vcard", "vdim", "vemb", "vgetattr", "vinfo", "vismember", "vlinks", "vrandmember", "vrange", "vrem", "vsetattr", "vsim"]),
    ("the tracking of hot keys", &["hotkeys"]),
    ("Redis's debugging commands", &["debug"]),
];

/// What the command belongs to, if it is one of those or of a module.
pub fn left_out_feature(name: &[u8]) -> Option<&'static str> {
    let is_named = |names: &[&str]| names.iter().any(|known| known.as_bytes().eq_ignore_ascii_case(name));
    let listed = LEFT_OUT.iter().find(|(_, names)| is_named(names)).map(|(feature, _)| *feature);
    listed.or_else(|| name.contains(&b'.').then_some("modules"))
}

fn module(call: &mut SessionCall) -> Outcome {
    if call.args.len() > 1 || !call.args.word().eq_ignore_ascii_case(b"list") {
        return Err(Error::new("Modules are not supported"));
    }
    call.reply.array(0);
    Ok(())
}
