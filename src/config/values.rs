//! The forms that settings' values take, and how each is read and shown.

use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;
use std::time::Duration;

use crate::base::time::Moment;
use crate::net::Endpoint;

pub type Parsed<T> = Result<T, String>;

pub const NOT_AN_INTEGER: &str = "argument couldn't be parsed into an integer";

pub fn switch(text: &str) -> Parsed<bool> {
    match text.to_ascii_lowercase().as_str() {
        "yes" => Ok(true),
        "no" => Ok(false),
        _ => Err("argument must be 'yes' or 'no'".into()),
    }
}

pub fn show_switch(on: bool) -> String {
    if on { "yes" } else { "no" }.into()
}

pub fn integer(text: &str, range: RangeInclusive<usize>) -> Parsed<usize> {
    within(text.parse::<i128>().map_err(|_| NOT_AN_INTEGER)?, range)
}

/// A number of bytes. `k` is 1000 and `kb` is 1024, and likewise for `m` and `g`.
pub fn size(text: &str, range: RangeInclusive<usize>) -> Parsed<usize> {
    let (digits, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let units = [
        ("", 1),
        ("b", 1),
        ("k", 1000),
        ("kb", 1 << 10),
        ("m", 1_000_000),
        ("mb", 1 << 20),
        ("g", 1_000_000_000),
        ("gb", 1 << 30),
    ];
    // As in Redis, so that an option made from an unset variable means no limit.
    let digits = if digits.is_empty() { "0" } else { digits };
    match (digits.parse::<u64>(), units.iter().find(|(name, _)| unit.eq_ignore_ascii_case(name))) {
        (Ok(count), Some((_, bytes))) => within(i128::from(count) * bytes, range),
        _ => Err("argument must be a memory value".into()),
    }
}

fn within(value: i128, range: RangeInclusive<usize>) -> Parsed<usize> {
    usize::try_from(value)
        .ok()
        .filter(|value| range.contains(value))
        .ok_or_else(|| format!("argument must be between {} and {} inclusive", range.start(), range.end()))
}

/// A limit on memory that may be given as a part of `maxmemory`.
#[derive(Clone, Copy, Debug)]
pub enum Share {
    Bytes(usize),
    Percent(usize),
}

impl Default for Share {
    fn default() -> Share {
        Share::Bytes(0)
    }
}

impl Share {
    pub fn of(self, maxmemory: usize) -> usize {
        match self {
            Share::Bytes(bytes) => bytes,
            Share::Percent(percent) => (maxmemory as u128 * percent as u128 / 100) as usize,
        }
    }
}

impl FromStr for Share {
    type Err = String;

    fn from_str(text: &str) -> Parsed<Share> {
        match text.strip_suffix('%').map(str::parse) {
            Some(Ok(0)) => Ok(Share::Bytes(0)),
            Some(Ok(percent @ ..=100)) => Ok(Share::Percent(percent)),
            Some(Ok(_)) => Err("percentage argument must be less or equal to 100".into()),
            _ => size(text, 0..=isize::MAX as usize)
                .map(Share::Bytes)
                .map_err(|_| "argument must be a memory or percent value".into()),
        }
    }
}

impl fmt::Display for Share {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Share::Bytes(bytes) => write!(f, "{bytes}"),
            Share::Percent(percent) => write!(f, "{percent}%"),
        }
    }
}

#[derive(Clone, Debug)]
pub struct BindAddress {
    /// An IP address, a name, `*` or `::*`.
    pub host: String,
    /// Written with a leading `-`: the server starts even if the host lacks the address.
    pub optional: bool,
}

impl FromStr for BindAddress {
    type Err = String;

    fn from_str(text: &str) -> Parsed<BindAddress> {
        let host = match text.strip_prefix('-').unwrap_or(text) {
            all @ ("*" | "::*") => all.into(),
            host => Endpoint::new(host, 0)?.host,
        };
        Ok(BindAddress { host, optional: text.starts_with('-') })
    }
}

impl fmt::Display for BindAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", if self.optional { "-" } else { "" }, self.host)
    }
}

/// How much unsent output a peer may have. Zero turns a limit off.
#[derive(Clone, Copy, Debug, Default)]
pub struct OutputLimit {
    pub hard: usize,
    soft: usize,
    soft_for: Duration,
}

impl OutputLimit {
    /// With the hard limit that much higher.
    #[inline]
    pub fn forgiving(&self, bytes: usize) -> OutputLimit {
        OutputLimit { hard: if self.hard == 0 { 0 } else { self.hard + bytes }, ..*self }
    }

    /// `over_soft_since` is the peer's own memory of when it passed the soft limit.
    #[inline]
    pub fn is_exceeded(&self, unsent: usize, over_soft_since: &mut Option<Moment>, now: Moment) -> bool {
        *over_soft_since = (self.soft > 0 && unsent >= self.soft).then(|| over_soft_since.unwrap_or(now));
        self.hard > 0 && unsent >= self.hard
            || over_soft_since.is_some_and(|since| now.since(since) > self.soft_for)
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct OutputLimits {
    pub normal: OutputLimit,
    pub replica: OutputLimit,
    pub pubsub: OutputLimit,
}

impl OutputLimits {
    /// Changes the classes that `text` names.
    pub fn update(&mut self, text: &str) -> Parsed<()> {
        for words in text.split_whitespace().collect::<Vec<_>>().chunks(4) {
            let [class, hard, soft, seconds] = words else {
                return Err("Wrong number of arguments in buffer limit configuration.".into());
            };
            let bad_number = |_| "Error in hard, soft or soft_seconds setting in buffer limit configuration.";
            *match class.to_ascii_lowercase().as_str() {
                "normal" => &mut self.normal,
                "replica" | "slave" => &mut self.replica,
                "pubsub" => &mut self.pubsub,
                _ => return Err("Invalid client class specified in buffer limit configuration.".into()),
            } = OutputLimit {
                hard: size(hard, 0..=isize::MAX as usize).map_err(bad_number)?,
                soft: size(soft, 0..=isize::MAX as usize).map_err(bad_number)?,
                soft_for: Duration::from_secs(
                    integer(seconds, 0..=i32::MAX as usize).map_err(bad_number)? as u64
                ),
            };
        }
        Ok(())
    }
}

impl fmt::Display for OutputLimits {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let classes = [("normal", self.normal), (" slave", self.replica), (" pubsub", self.pubsub)];
        classes.iter().try_for_each(|(class, OutputLimit { hard, soft, soft_for })| {
            write!(f, "{class} {hard} {soft} {}", soft_for.as_secs())
        })
    }
}
