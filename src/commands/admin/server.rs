//! `TIME`.

use crate::commands::{Outcome, SessionCall};

pub fn time(call: &mut SessionCall) -> Outcome {
    let now = call.now.since_epoch;
    call.reply.bulks([now.as_secs().to_string(), now.subsec_micros().to_string()]);
    Ok(())
}
