//! `TIME` and `SHUTDOWN`.

use super::call::keyword;
use super::{Error, Next, Outcome, SessionCall};

pub fn time(call: &mut SessionCall) -> Outcome {
    let now = call.now.since_epoch;
    call.reply.bulks([now.as_secs().to_string(), now.subsec_micros().to_string()]);
    Ok(())
}

pub fn shutdown(call: &mut SessionCall) -> Outcome {
    let options: Vec<_> = call.args.map(keyword).collect();
    let has = |wanted: &[u8]| options.iter().any(|option| &option[..] == wanted);
    let known = [&b"save"[..], b"nosave", b"now", b"force", b"abort"];
    if options.iter().any(|option| !known.contains(&&option[..]))
        || has(b"save") && has(b"nosave")
        || has(b"abort") && options.len() > 1
    {
        return Err(Error::SYNTAX);
    }
    if let Some(kind) = call.node.script.busy_with().filter(|_| !has(b"nosave")) {
        return Err(Error::busy(kind));
    }
    if has(b"abort") {
        return Err(Error::new("No shutdown in progress."));
    }
    if has(b"save") && !has(b"force") {
        return Err(Error::new(
            "Errors trying to SHUTDOWN. This version cannot save its data: leave out SAVE.",
        ));
    }
    *call.next = Next::StopServer;
    Ok(())
}
