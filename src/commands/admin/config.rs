//! `CONFIG` and its subcommands.

use crate::base::glob::Glob;
use crate::commands::{Error, Outcome, ServerCall, SessionCall};
use crate::config::{Change, SETTINGS, Setting};
use crate::control::Directive;

pub fn get(call: &mut SessionCall) -> Outcome {
    let patterns =
        call.args.map(|word| Glob::new(&word.to_ascii_lowercase())).collect::<Result<Vec<_>, _>>()?;
    let found: Vec<_> = SETTINGS
        .iter()
        .filter(|setting| setting.has_one_value())
        .flat_map(|setting| setting.names().map(move |name| (name, setting)))
        .filter(|(name, _)| patterns.iter().any(|pattern| pattern.matches(name.as_bytes())))
        .collect();
    call.reply.map(found.len());
    for (name, setting) in found {
        // A client looks a setting up under the spelling that it asked with.
        let spelled = call.args.clone().find(|word| word.eq_ignore_ascii_case(name.as_bytes()));
        call.reply.bulk(spelled.unwrap_or(name.as_bytes()));
        call.reply.bulk(setting.get(&call.server.config));
    }
    Ok(())
}

pub fn set(call: &mut ServerCall) -> Outcome {
    if !call.args.len().is_multiple_of(2) {
        return Err(Error::SYNTAX);
    }
    let (mut config, mut changed) = (call.server.config.clone(), Vec::new());
    while let Some(name) = call.args.next() {
        let setting =
            Setting::named(&String::from_utf8_lossy(name)).filter(|setting| setting.has_one_value());
        let setting = setting.ok_or_else(|| {
            Error::quoting("Unknown option or number of arguments for CONFIG SET - '", name, "'")
        })?;
        let result = if setting.change == Change::AtStart {
            Err("can't set immutable config".into())
        } else if changed.contains(&setting.name) {
            Err("duplicate parameter".into())
        } else {
            str::from_utf8(call.args.word())
                .map_err(|_| "argument must be UTF-8 text".into())
                .and_then(|value| setting.set(&mut config, value))
        };
        result.map_err(|why| {
            Error::quoting("CONFIG SET failed (possibly related to argument '", name, &format!("') - {why}"))
        })?;
        changed.push(setting.name);
    }
    config
        .group
        .check_change(&call.server.config.group)
        .map_err(|why| Error::new(format_args!("CONFIG SET failed - {why}")))?;
    config.process.log_level.enforce();
    call.server.config = config;
    call.reply.ok();
    Ok(())
}

pub fn resetstat(call: &mut ServerCall) -> Outcome {
    call.server.syncs = Default::default();
    call.server.incidents.reset_counts();
    call.directives.push(Directive::ResetStats);
    call.reply.ok();
    Ok(())
}

pub fn rewrite(call: &mut ServerCall) -> Outcome {
    if call.server.config.file.is_none() {
        return Err(Error::new("The server is running without a config file"));
    }
    // Inside a transaction nobody may read the reply, as with Sentinel, so the log tells too.
    call.server.role_record.rewrite(&call.server.config).map_err(|why| {
        tracing::warn!("CONFIG REWRITE failed: {why}");
        Error::quoting("Rewriting config file: ", why.as_bytes(), "")
    })?;
    call.reply.ok();
    Ok(())
}
