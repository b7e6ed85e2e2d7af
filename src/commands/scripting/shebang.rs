//! The `#!` line of a script or library, and the flags that scripts and functions declare.

use crate::commands::{Error, Flags, Outcome};
use crate::protocol::{Args, Words, split_inline};

bitflags::bitflags! {
    #[derive(Clone, Copy)]
    pub struct ScriptFlags: u8 {
        const NO_WRITES = 1;
        const ALLOW_OOM = 1 << 1;
        const ALLOW_STALE = 1 << 2;
        const NO_CLUSTER = 1 << 3;
        const ALLOW_CROSS_SLOT_KEYS = 1 << 4;
        /// It has no `#!` line, so each command that it calls is judged by itself.
        const UNDECLARED = 1 << 5;
    }
}

const NAMES: [(&str, ScriptFlags); 5] = [
    ("no-writes", ScriptFlags::NO_WRITES),
    ("allow-oom", ScriptFlags::ALLOW_OOM),
    ("allow-stale", ScriptFlags::ALLOW_STALE),
    ("no-cluster", ScriptFlags::NO_CLUSTER),
    ("allow-cross-slot-keys", ScriptFlags::ALLOW_CROSS_SLOT_KEYS),
];

impl ScriptFlags {
    pub fn named(name: &[u8]) -> Option<ScriptFlags> {
        NAMES.iter().find(|(known, _)| known.as_bytes() == name).map(|&(_, flag)| flag)
    }

    pub fn names(self) -> impl Iterator<Item = &'static str> {
        NAMES.into_iter().filter(move |&(_, flag)| self.contains(flag)).map(|(name, _)| name)
    }

    /// The flags of a command that is admitted under the same conditions.
    #[inline]
    pub fn as_command(self) -> Flags {
        let writes = !self.intersects(ScriptFlags::NO_WRITES | ScriptFlags::UNDECLARED);
        let mut flags = Flags::empty();
        flags.set(Flags::WRITE, writes);
        flags.set(Flags::DENYOOM, writes && !self.contains(ScriptFlags::ALLOW_OOM));
        flags.set(Flags::STALE, self.contains(ScriptFlags::ALLOW_STALE));
        flags
    }
}

/// The words of the first line, and the rest. That keeps the line break, so that line numbers are right.
fn split(source: &[u8]) -> Option<(Words, &[u8])> {
    let (line, body) = source.split_at(memchr::memchr(b'\n', source)?);
    let (mut bytes, mut spans) = (Vec::new(), Vec::new());
    split_inline(line, &mut bytes, &mut spans)?;
    Some((Args::new(&bytes, &spans).collect(), body))
}

/// A script's flags and its Lua code.
pub fn parse_script(source: &[u8]) -> Outcome<(ScriptFlags, &[u8])> {
    if !source.starts_with(b"#!") {
        return Ok((ScriptFlags::UNDECLARED, source));
    }
    let (words, body) = split(source).ok_or_else(|| Error::new("Invalid script shebang"))?;
    let (mut words, mut flags) = (words.args(), ScriptFlags::empty());
    let engine = words.word();
    if engine != b"#!lua" {
        return Err(Error::quoting("Unexpected engine in script shebang: ", engine, ""));
    }
    for option in words {
        let names = option.strip_prefix(b"flags=");
        let names = names.ok_or_else(|| Error::quoting("Unknown lua shebang option: ", option, ""))?;
        for name in names.split(|&byte| byte == b',').filter(|_| !names.is_empty()) {
            flags |= ScriptFlags::named(name)
                .ok_or_else(|| Error::quoting("Unexpected flag in script shebang: ", name, ""))?;
        }
    }
    Ok((flags, body))
}

/// A library's name and its Lua code.
pub fn parse_library(source: &[u8]) -> Outcome<(Box<[u8]>, &[u8])> {
    if !source.starts_with(b"#!") {
        return Err(Error::new("Missing library metadata"));
    }
    let (words, body) = split(source).ok_or_else(|| Error::new("Invalid library metadata"))?;
    let (mut words, mut name) = (words.args(), None);
    let engine = &words.word()[2..];
    for option in words {
        let value = option.split_at_checked(5).filter(|(key, _)| key.eq_ignore_ascii_case(b"name="));
        let (_, value) = value.ok_or_else(|| Error::quoting("Invalid metadata value given: ", option, ""))?;
        if name.replace(value).is_some() {
            return Err(Error::new("Invalid metadata value, name argument was given multiple times"));
        }
    }
    let name = name.ok_or_else(|| Error::new("Library name was not given"))?;
    check_name(name)?;
    if !engine.eq_ignore_ascii_case(b"lua") {
        return Err(Error::quoting("Engine '", engine, "' not found"));
    }
    Ok((name.into(), body))
}

/// For the names of functions too.
pub fn check_name(name: &[u8]) -> Outcome {
    if name.is_empty() || !name.iter().all(|&byte| byte.is_ascii_alphanumeric() || byte == b'_') {
        let allowed = "letters, numbers, or underscores(_) and must be at least one character long";
        return Err(Error::new(format_args!("Library names can only contain {allowed}")));
    }
    Ok(())
}
