//! Who may connect, and as whom.

use super::{Setting, row};
use crate::config::Config;
use crate::config::values::{self, Parsed};

#[rustfmt::skip]
pub const ROWS: &[Setting] = &[
    row("protected-mode", "yes|no", "yes", "Whether to refuse other hosts while the default user needs no password.").field(
        |config| values::show_switch(config.access.protected_mode),
        |config, text| values::switch(text).map(|on| config.access.protected_mode = on),
    ),
    row("requirepass", "PASSWORD", "", "The default user's password.").secret().field(|config| config.access.password.clone(), set_password),
    row("user", "NAME RULE...", "", "Declares a user, with the rules of ACL SETUSER.")
        .repeated(|config| config.access.lines(), |config, line| config.access.declare(line)),
    row("rename-command", "NAME NEW_NAME", "", "Gives a command another name, or with \"\" disables it.").verbatim(rename),
    row("aclfile", "PATH", "", "A file of users, which ACL LOAD reads again and ACL SAVE writes.").at_start().field(|config| config.access.file.clone(), set_file),
    row("acllog-max-len", "N", "128", "How many refusals ACL LOG keeps.").field(
        |config| config.access.log_len.to_string(),
        |config, text| values::integer(text, 0..=isize::MAX as usize).map(|len| config.access.log_len = len),
    ),
    row("acl-pubsub-default", "resetchannels|allchannels", "resetchannels", "The channels that a new user starts with.").field(
        |config| if config.access.users.opens_channels { "allchannels" } else { "resetchannels" }.into(),
        set_channels,
    ),
];

/// Tools set what `CONFIG GET` gave them, which must not take away the passwords that the ACL gave.
fn set_password(Config { access, .. }: &mut Config, text: &str) -> Parsed<()> {
    if access.password != text {
        access.password = text.into();
        access.users.require_password(text);
    } else if text.is_empty() && !access.users.default_user().needs_no_password {
        tracing::warn!(
            "requirepass is empty already. The default user keeps the passwords that the ACL gave it"
        );
    }
    Ok(())
}

fn rename(config: &mut Config, words: &[String]) -> Parsed<()> {
    let [from, to] = words else {
        return Err("give a command and its new name, or \"\" to disable it".into());
    };
    config.access.renames.add(from, to)
}

fn set_file(config: &mut Config, text: &str) -> Parsed<()> {
    config.access.file = text.into();
    Ok(())
}

fn set_channels(config: &mut Config, text: &str) -> Parsed<()> {
    config.access.users.opens_channels = match text.to_ascii_lowercase().as_str() {
        "allchannels" => true,
        "resetchannels" => false,
        _ => return Err("argument(s) must be one of the following: allchannels, resetchannels".into()),
    };
    Ok(())
}
