//! The table of settings. Adding one means a row in its group and a field in `Config`.

mod encodings;
mod general;
mod limits;
mod network;
mod persistence;
mod replication;

use std::sync::LazyLock;

use super::Config;
use super::values::Parsed;

const MIB: usize = 1 << 20;
const MAX_INT: usize = i32::MAX as usize;

pub struct Setting {
    pub name: &'static str,
    pub alias: Option<&'static str>,
    pub value_name: &'static str,
    pub default: &'static str,
    pub help: &'static str,
    pub change: Change,
    kind: Kind,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Change {
    AtStart,
    AnyTime,
}

enum Kind {
    Field {
        get: fn(&Config) -> String,
        set: fn(&mut Config, &str) -> Parsed<()>,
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
        std::iter::once(self.name).chain(self.alias)
    }

    pub fn get(&self, config: &Config) -> String {
        match self.kind {
            Kind::Field { get, .. } => get(config),
            Kind::Fixed => self.default.into(),
            Kind::Inert { .. } => config.inert[self.name].clone(),
        }
    }

    /// Applies a value that a user gave.
    pub fn set(&self, config: &mut Config, value: &str) -> Parsed<()> {
        self.store(config, value)?;
        if matches!(self.kind, Kind::Inert { .. }) {
            tracing::warn!("{} is set. {}", self.name, self.help);
        }
        Ok(())
    }

    pub(super) fn store(&self, config: &mut Config, value: &str) -> Parsed<()> {
        match self.kind {
            Kind::Field { set, .. } => set(config, value),
            Kind::Fixed if value.eq_ignore_ascii_case(self.default) => Ok(()),
            Kind::Fixed => Err(self.help.into()),
            Kind::Inert { check } => {
                check(value).map(|()| drop(config.inert.insert(self.name, value.into())))
            }
        }
    }
}

const fn row(
    name: &'static str,
    value_name: &'static str,
    default: &'static str,
    help: &'static str,
) -> Setting {
    Setting { name, alias: None, value_name, default, help, change: Change::AnyTime, kind: Kind::Fixed }
}

impl Setting {
    const fn alias(self, alias: &'static str) -> Setting {
        Setting { alias: Some(alias), ..self }
    }

    const fn at_start(self) -> Setting {
        Setting { change: Change::AtStart, ..self }
    }

    const fn field(self, get: fn(&Config) -> String, set: fn(&mut Config, &str) -> Parsed<()>) -> Setting {
        Setting { kind: Kind::Field { get, set }, ..self }
    }

    const fn inert(self, check: fn(&str) -> Parsed<()>) -> Setting {
        Setting { kind: Kind::Inert { check }, ..self }
    }
}

const GROUPS: &[&[Setting]] =
    &[general::ROWS, network::ROWS, limits::ROWS, persistence::ROWS, replication::ROWS, encodings::ROWS];

pub static SETTINGS: LazyLock<Vec<&Setting>> = LazyLock::new(|| GROUPS.iter().copied().flatten().collect());
