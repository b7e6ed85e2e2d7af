//! The modules that Redis 8 and Valkey's bundle come with. Their images and charts load them whether or not
//! they are used, and a command or a file that needs one is refused by name, so these lines can be passed over.

use std::path::Path;

use super::{Setting, row};
use crate::config::Config;
use crate::config::values::Parsed;

#[rustfmt::skip]
const BUNDLED: [&str; 8] = [
    "redisbloom.so", "redisearch.so", "rejson.so", "redistimeseries.so",
    "libjson.so", "libsearch.so", "libvalkey_bloom.so", "libvalkeylua.so",
];
const SETTING_PREFIXES: [&str; 7] = ["bf-", "cf-", "search-", "ts-", "bf.", "json.", "search."];

#[rustfmt::skip]
pub const ROWS: &[Setting] = &[
    row("loadmodule", "PATH WORD...", "", "There are no modules. One that comes with Redis 8 or Valkey is passed over, and any other is refused.")
        .verbatim(pass_over),
];

/// Any other module may be one that guards access.
fn pass_over(config: &mut Config, words: &[String]) -> Parsed<()> {
    let file = words.first().and_then(|path| Path::new(path).file_name());
    let name =
        BUNDLED.into_iter().find(|name| file == Some(name.as_ref())).ok_or("Modules are not supported.")?;
    config.inert_given.insert(format!("loadmodule {name}"));
    Ok(())
}

pub fn is_setting(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    SETTING_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
}
