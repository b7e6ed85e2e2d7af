//! `rename-command`: the commands that go by another name, or by none.

use std::collections::BTreeMap;
use std::fmt;

use super::catalog;

/// Quorate's own, which rules cannot name.
const REPLSYNC: &str = "replsync";

#[derive(Clone, Default)]
pub struct Renames {
    /// By original name, in lower case. The new one is empty for a command that is disabled.
    moved: BTreeMap<String, String>,
}

/// A new name is a kind of password.
impl fmt::Debug for Renames {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.moved.keys()).finish()
    }
}

impl Renames {
    /// `from` is what the command is called by now. An empty `to` disables it.
    pub fn add(&mut self, from: &str, to: &str) -> Result<(), String> {
        let original = self.command_called(from).ok_or("No such command in rename-command")?;
        if self.command_called(to).is_some_and(|owner| owner != original) {
            return Err("Target command name already exists".into());
        }
        if to.eq_ignore_ascii_case(&original) {
            self.moved.remove(&original);
        } else {
            self.moved.insert(original, to.into());
        }
        Ok(())
    }

    fn command_called(&self, name: &str) -> Option<String> {
        let own = name.to_ascii_lowercase();
        let is_own =
            (own == REPLSYNC || catalog::is_command(own.as_bytes())) && !self.moved.contains_key(&own);
        self.original(name.as_bytes()).map(String::from).or(is_own.then_some(own))
    }

    /// The command that has been given this name.
    pub fn original(&self, name: &[u8]) -> Option<&str> {
        let found =
            self.moved.iter().find(|(_, new)| !new.is_empty() && new.as_bytes().eq_ignore_ascii_case(name));
        found.map(|(original, _)| original.as_str())
    }

    /// Its new name if it has one, and otherwise its own.
    pub fn spell<'a>(&'a self, original: &'a [u8]) -> &'a [u8] {
        self.new_name(original).map_or(original, str::as_bytes)
    }

    fn new_name(&self, original: &[u8]) -> Option<&str> {
        let found = self.moved.iter().find(|(known, _)| known.as_bytes().eq_ignore_ascii_case(original));
        found.map(|(_, new)| new.as_str()).filter(|new| !new.is_empty())
    }

    /// Whether a command still answers to its own name, which is in lower case.
    ///
    /// Whoever takes away both of Redis's ways to copy the data does not mean to leave Quorate's open.
    pub fn keeps_name(&self, original: &str) -> bool {
        let is_moved = |name| self.moved.contains_key(name);
        !(is_moved(original) || original == REPLSYNC && is_moved("psync") && is_moved("sync"))
    }

    pub fn is_disabled(&self, original: &str) -> bool {
        !self.keeps_name(original) && self.new_name(original.as_bytes()).is_none()
    }
}
