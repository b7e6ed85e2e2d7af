//! `TIME`.

use crate::commands::call::integer;
use crate::commands::{Outcome, SessionCall};
use crate::control::REDIS_VERSION;

pub fn time(call: &mut SessionCall) -> Outcome {
    let now = call.now.since_epoch;
    call.reply.bulks([now.as_secs().to_string(), now.subsec_micros().to_string()]);
    Ok(())
}

pub fn lolwut(call: &mut SessionCall) -> Outcome {
    if call.args.len() >= 2 && call.args.word().eq_ignore_ascii_case(b"version") {
        integer(call.args.word())?;
    }
    call.reply.verbatim(&format!(
        "Quorate {}, with the commands of Redis ver. {REDIS_VERSION}\n",
        env!("CARGO_PKG_VERSION")
    ));
    Ok(())
}
