//! The subcommands of `CLIENT` that name a connection and set its options.

use crate::access::ReplyMode;
use crate::commands::call::keyword;
use crate::commands::{Error, Outcome, SessionCall};

pub fn id(call: &mut SessionCall) -> Outcome {
    call.reply.integer(call.session.id.0 as i64);
    Ok(())
}

pub fn getname(call: &mut SessionCall) -> Outcome {
    match call.session.name.as_str() {
        "" => call.reply.null(),
        name => call.reply.bulk(name),
    }
    Ok(())
}

/// Text that cannot break up a line of `CLIENT LIST`.
fn label(word: &[u8]) -> Option<String> {
    word.iter().all(u8::is_ascii_graphic).then(|| String::from_utf8_lossy(word).into_owned())
}

pub fn client_name(word: &[u8]) -> Outcome<String> {
    label(word)
        .ok_or_else(|| Error::new("Client names cannot contain spaces, newlines or special characters."))
}

pub fn setname(call: &mut SessionCall) -> Outcome {
    call.session.name = client_name(call.args.word())?;
    call.reply.ok();
    Ok(())
}

pub fn setinfo(call: &mut SessionCall) -> Outcome {
    let (attribute, value) = (call.args.word(), call.args.word());
    let field = match &keyword(attribute)[..] {
        b"lib-name" => &mut call.session.lib_name,
        b"lib-ver" => &mut call.session.lib_version,
        _ => return Err(Error::quoting("Unrecognized option '", attribute, "'")),
    };
    *field = label(value).ok_or_else(|| {
        Error::quoting("", attribute, " cannot contain spaces, newlines or special characters.")
    })?;
    call.reply.ok();
    Ok(())
}

pub fn reply(call: &mut SessionCall) -> Outcome {
    call.session.reply_mode = match &keyword(call.args.word())[..] {
        b"on" => ReplyMode::On,
        b"skip" if call.session.reply_mode != ReplyMode::Off => ReplyMode::SkipNext,
        b"off" | b"skip" => ReplyMode::Off,
        _ => return Err(Error::SYNTAX),
    };
    if call.session.reply_mode == ReplyMode::On {
        call.reply.ok();
    }
    Ok(())
}

pub(super) fn switch(word: &[u8]) -> Outcome<bool> {
    match &keyword(word)[..] {
        b"on" => Ok(true),
        b"off" => Ok(false),
        _ => Err(Error::SYNTAX),
    }
}

pub fn no_evict(call: &mut SessionCall) -> Outcome {
    call.session.no_evict = switch(call.args.word())?;
    call.reply.ok();
    Ok(())
}

pub fn no_touch(call: &mut SessionCall) -> Outcome {
    call.session.no_touch = switch(call.args.word())?;
    call.reply.ok();
    Ok(())
}

/// Capabilities that it does not know are passed over, as in Valkey.
pub fn capa(call: &mut SessionCall) -> Outcome {
    call.session.follows_redirects |=
        call.args.any(|capability| capability.eq_ignore_ascii_case(b"redirect"));
    call.reply.ok();
    Ok(())
}

pub fn import_source(call: &mut SessionCall) -> Outcome {
    if switch(call.args.word())? {
        return Err(Error::new("Server is not in import mode"));
    }
    call.reply.ok();
    Ok(())
}
