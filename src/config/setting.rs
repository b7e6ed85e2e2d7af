//! One row of the table of settings, and the ways to build one.

use std::collections::HashSet;
use std::sync::Arc;

use super::values::{self, Parsed};
use super::{Config, SETTINGS, file};

const MAX_ALIASES: usize = 3;

pub struct Setting {
    pub name: &'static str,
    aliases: [Option<&'static str>; MAX_ALIASES],
    /// With a space or `...` in it, the value may be several words of a line.
    pub value_name: &'static str,
    pub default: &'static str,
    pub help: &'static str,
    pub change: Change,
    /// Set if a file's lines add up to the value.
    pub(super) words_per_line: Option<usize>,
    /// Says what of its present value has no effect.
    caveat: fn(&Config) -> Option<String>,
    is_secret: bool,
    /// What a file should say, if that is not always the value in force.
    stated: Option<fn(&Config) -> String>,
    kind: Kind,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Change {
    AtStart,
    AnyTime,
}

/// The words that follow a setting's name in a file.
pub type Line = Vec<String>;

enum Kind {
    Field {
        get: fn(&Config) -> String,
        set: fn(&mut Config, &str) -> Parsed<()>,
    },
    /// Each line declares a thing of its own.
    Repeated {
        lines: fn(&Config) -> Vec<Line>,
        add: fn(&mut Config, &[String]) -> Parsed<()>,
    },
    /// The same, but a rewrite leaves its lines as they are.
    Verbatim {
        add: fn(&mut Config, &[String]) -> Parsed<()>,
    },
    /// Takes only its default. `help` says why.
    Fixed,
    /// Tunes something that only Redis has. `help` says why it has no effect.
    Inert {
        check: fn(&str) -> Parsed<()>,
    },
}

impl Setting {
    pub fn named(name: &str) -> Option<&'static Setting> {
        SETTINGS.iter().copied().find(|setting| setting.names().any(|known| known.eq_ignore_ascii_case(name)))
    }

    pub fn names(&self) -> impl Iterator<Item = &'static str> {
        std::iter::once(self.name).chain(self.aliases.into_iter().flatten())
    }

    /// `CONFIG GET` and `CONFIG SET` know only the settings that do.
    pub fn has_one_value(&self) -> bool {
        !matches!(self.kind, Kind::Repeated { .. } | Kind::Verbatim { .. })
    }

    /// Whether its value must stay out of logs and errors.
    pub fn is_secret(&self) -> bool {
        self.is_secret
    }

    pub fn is_inert(&self) -> bool {
        matches!(self.kind, Kind::Inert { .. })
    }

    pub(super) fn is_verbatim(&self) -> bool {
        matches!(self.kind, Kind::Verbatim { .. })
    }

    pub fn get(&self, config: &Config) -> String {
        match self.kind {
            Kind::Field { get, .. } => get(config),
            Kind::Fixed | Kind::Repeated { .. } | Kind::Verbatim { .. } => self.default.into(),
            Kind::Inert { .. } => config.inert.get(self.name).map_or(self.default, String::as_str).into(),
        }
    }

    /// Applies a value that a user gave to a running server.
    pub fn set(&self, config: &mut Config, value: &str) -> Parsed<()> {
        self.store(config, value)?;
        if self.is_inert() {
            tracing::warn!("{} is set. {}", self.name, self.help);
        }
        self.log_caveat(config);
        Ok(())
    }

    pub(super) fn log_caveat(&self, config: &Config) {
        (self.caveat)(config).inspect(|caveat| tracing::warn!("{}: {caveat}", self.name));
    }

    pub(super) fn store(&self, config: &mut Config, value: &str) -> Parsed<()> {
        match self.kind {
            Kind::Field { set, .. } => set(config, value),
            Kind::Repeated { .. } | Kind::Verbatim { .. } if value.is_empty() => Ok(()),
            Kind::Repeated { add, .. } | Kind::Verbatim { add } => add(config, &split(value)),
            Kind::Fixed if value.eq_ignore_ascii_case(self.default) => Ok(()),
            Kind::Fixed => Err(self.help.into()),
            Kind::Inert { check } => check(value)
                .map(|()| drop(Arc::make_mut(&mut config.inert).insert(self.name, self.usual_form(value)))),
        }
    }

    /// How `CONFIG GET` gives a valid value.
    fn usual_form(&self, value: &str) -> String {
        match (self.value_name, values::size(value, 0..=usize::MAX)) {
            ("N" | "SIZE", Ok(number)) => number.to_string(),
            (choices, _) if choices.contains('|') => value.to_ascii_lowercase(),
            _ => value.into(),
        }
    }

    /// A list may come as one word, with quotes of its own inside.
    pub(super) fn unpack(&self, words: &[String]) -> Parsed<Line> {
        match (&self.kind, words) {
            (Kind::Field { .. }, [list]) if self.takes_words() && !list.is_empty() => {
                file::split(list.as_bytes())
            }
            _ => Ok(words.into()),
        }
    }

    pub(super) fn store_line(&self, config: &mut Config, words: &[String]) -> Parsed<()> {
        let stored = match (&self.kind, words) {
            (Kind::Verbatim { add }, _) => add(config, words),
            (Kind::Field { set, .. }, []) if self.value_name.ends_with("...") => set(config, ""),
            (_, []) => return Err("it needs a value; write \"\" for an empty one".into()),
            (_, [value]) => self.store(config, value),
            (Kind::Repeated { add, .. }, _) => add(config, words),
            (Kind::Fixed, _) => self.store(config, &words.join(" ")),
            _ if self.takes_words() => self.store(config, &words.join(" ")),
            _ => {
                return Err("it takes one value; quote spaces, and give a comment a line of its own".into());
            }
        };
        let secrets = words.iter().flat_map(|word| word.split_whitespace()).filter(|_| self.is_secret);
        stored.map_err(|why| secrets.fold(why, |why, secret| hide(&why, secret)))
    }

    /// What a file says to give the value that `config` has.
    pub(super) fn lines(&self, config: &Config) -> Vec<Line> {
        if let Kind::Repeated { lines, .. } = self.kind {
            return lines(config);
        }
        let value = self.stated.map_or_else(|| self.get(config), |stated| stated(config));
        let words = split(&value);
        if !self.takes_words() || words.is_empty() || words.join(" ") != value {
            return vec![vec![value]];
        }
        // An option adds to the lines that a rewrite has made of it, at every start.
        let mut seen = HashSet::new();
        let lines = words.chunks(self.words_per_line.unwrap_or(words.len()));
        lines.filter(|line| seen.insert(*line)).map(Vec::from).collect()
    }

    fn takes_words(&self) -> bool {
        self.words_per_line.is_some() || self.value_name.contains(' ') || self.value_name.contains("...")
    }
}

fn split(value: &str) -> Line {
    value.split_whitespace().map(String::from).collect()
}

/// Blanks out `secret` wherever it is not just a part of a longer word.
fn hide(text: &str, secret: &str) -> String {
    let (mut shown, mut end) = (String::new(), 0);
    for (start, _) in text.match_indices(secret) {
        let after = start + secret.len();
        if !text[..start].ends_with(char::is_alphanumeric)
            && !text[after..].starts_with(char::is_alphanumeric)
        {
            shown.extend([&text[end..start], "(hidden)"]);
            end = after;
        }
    }
    shown + &text[end..]
}

pub(super) const fn row(
    name: &'static str,
    value_name: &'static str,
    default: &'static str,
    help: &'static str,
) -> Setting {
    Setting {
        name,
        aliases: [None; MAX_ALIASES],
        value_name,
        default,
        help,
        change: Change::AnyTime,
        words_per_line: None,
        caveat: |_| None,
        is_secret: false,
        stated: None,
        kind: Kind::Fixed,
    }
}

impl Setting {
    /// Adds another name. A row may have several.
    pub(super) const fn alias(mut self, alias: &'static str) -> Setting {
        let mut free = 0;
        while self.aliases[free].is_some() {
            free += 1;
        }
        self.aliases[free] = Some(alias);
        self
    }

    pub(super) const fn at_start(self) -> Setting {
        Setting { change: Change::AtStart, ..self }
    }

    /// A file's lines add up to the value, and `""` starts it afresh. A rewrite puts `words` on each.
    pub(super) const fn accumulates(self, words: usize) -> Setting {
        Setting { words_per_line: Some(words), ..self }
    }

    pub(super) const fn stated_as(self, stated: fn(&Config) -> String) -> Setting {
        Setting { stated: Some(stated), ..self }
    }

    pub const fn secret(self) -> Setting {
        Setting { is_secret: true, ..self }
    }

    pub(super) const fn field(
        self,
        get: fn(&Config) -> String,
        set: fn(&mut Config, &str) -> Parsed<()>,
    ) -> Setting {
        Setting { kind: Kind::Field { get, set }, ..self }
    }

    /// `add` is given each line of a file, and `lines` gives all that a rewrite must write.
    pub const fn repeated(
        self,
        lines: fn(&Config) -> Vec<Line>,
        add: fn(&mut Config, &[String]) -> Parsed<()>,
    ) -> Setting {
        Setting { kind: Kind::Repeated { lines, add }, change: Change::AtStart, ..self }
    }

    pub(super) const fn verbatim(self, add: fn(&mut Config, &[String]) -> Parsed<()>) -> Setting {
        Setting { kind: Kind::Verbatim { add }, change: Change::AtStart, ..self }
    }

    /// For a setting that takes more values than it honours. What `caveat` gives is logged.
    pub(super) const fn caveat(self, caveat: fn(&Config) -> Option<String>) -> Setting {
        Setting { caveat, ..self }
    }

    pub(super) const fn inert(self, check: fn(&str) -> Parsed<()>) -> Setting {
        Setting { kind: Kind::Inert { check }, ..self }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_default_is_valid_and_every_name_has_one_row() {
        for &setting in SETTINGS.iter() {
            assert_eq!(setting.store(&mut Config::new(), setting.default), Ok(()), "{}", setting.name);
            for name in setting.names() {
                assert!(std::ptr::eq(Setting::named(name).unwrap(), setting), "{name} has two rows");
            }
        }
    }

    #[test]
    fn an_error_does_not_repeat_a_secret() {
        let rules = row("rules", "RULE...", "", "")
            .field(|_| String::new(), |_, text| Err(format!("wrong: '{text}'")));
        let refusal = rules.secret().store_line(&mut Config::new(), &["on".into(), ">s3same".into()]);
        assert_eq!(refusal, Err("wrong: '(hidden) (hidden)'".into()));
    }
}
