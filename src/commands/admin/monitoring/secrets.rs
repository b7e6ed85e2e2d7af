//! Which arguments must not be shown to anyone else.

use crate::commands::Command;
use crate::commands::call::keyword;
use crate::config::Setting;
use crate::protocol::Args;

/// Errs on the side of hiding, as a command with a mistake in it is shown too.
pub fn without_secrets<'a>(command: &'static Command, args: Args<'a>) -> impl Iterator<Item = &'a [u8]> {
    let is_after = move |index: usize, distance: usize, option: &[u8]| {
        (index.saturating_sub(distance)..index).any(|earlier| &keyword(args.at(earlier))[..] == option)
    };
    let is_plain_setting = move |index: usize| {
        let setting = str::from_utf8(args.at(index)).ok().and_then(Setting::named);
        setting.is_some_and(|setting| !setting.is_secret() && setting.has_one_value())
    };
    let is_secret = move |index: usize| match command.name {
        "auth" | "acl|setuser" | "acl|getuser" | "acl|deluser" => true,
        "acl|dryrun" => index >= 2,
        "hello" => {
            index > 0
                && !matches!(&keyword(args.at(index))[..], b"auth" | b"setname")
                && !is_after(index, 1, b"setname")
                || is_after(index, 2, b"auth")
        }
        "migrate" => index > 5 && (is_after(index, 1, b"auth") || is_after(index, 2, b"auth2")),
        "config|set" if index.is_multiple_of(2) => {
            str::from_utf8(args.at(index)).ok().and_then(Setting::named).is_none()
        }
        "config|set" => !is_plain_setting(index - 1),
        _ => false,
    };
    args.enumerate().map(move |(index, word)| if is_secret(index) { b"(redacted)" } else { word })
}
