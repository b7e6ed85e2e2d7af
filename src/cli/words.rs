//! Sorts the words of the command line as redis-server does, which makes each option a line of a config file.

use quorate::config::{Setting, is_directive, quote};

/// An option that is a directive.
pub struct Given {
    /// A setting's main name, however it was spelt.
    pub name: String,
    pub line: String,
}

#[derive(Default)]
pub struct Words {
    pub options: Vec<Given>,
    pub reads_input: bool,
    /// The program's name, the config file, Quorate's own flags, and mistakes.
    pub others: Vec<String>,
    /// All of them with passwords blanked out. Each keeps its length.
    pub shown: Vec<String>,
}

impl Words {
    pub fn sort(all: &[String]) -> Words {
        let mut words = Words { shown: all.to_vec(), ..Words::default() };
        let mut next = 0;
        while let Some(word) = all.get(next) {
            next += 1;
            match word.strip_prefix("--").map(name_of) {
                Some(name) if is_directive(name) => next = words.take_option(all, next - 1, name),
                // Scripts pass both where a variable is empty, or out of habit.
                _ if word == "--" || word.is_empty() && next == 2 => {}
                // What follows a misspelt name may be a password, which an error must not repeat.
                Some(_) => words.others.extend(word.split_whitespace().next().map(String::from)),
                None if word == "-" => words.reads_input = true,
                None => words.others.push(word.clone()),
            }
        }
        words
    }

    /// Returns the index of the first word that is not the option's.
    fn take_option(&mut self, all: &[String], at: usize, name: &str) -> usize {
        let (setting, attached) = (Setting::named(name), &all[at][2 + name.len()..]);
        // Only the word that holds the name can have quotes. Any other is taken as it is.
        let mut line = match attached.strip_prefix('=') {
            Some(value) => format!("{name} {}", quote(value)),
            None => format!("{name}{attached}"),
        };
        let name = setting.map_or_else(|| name.to_ascii_lowercase(), |setting| setting.name.into());
        let is_bare = attached.trim_ascii().is_empty();
        let may_stay_bare = ["save", "sentinel"].contains(&name.as_str());
        let is_value = |index: &usize| match all[*index].as_str() {
            "-" => index + 1 < all.len(),
            word => !word.starts_with("--") || *index == at + 1 && is_bare && !may_stay_bare,
        };
        let end = (at + 1..all.len()).find(|index| !is_value(index)).unwrap_or(all.len());
        all[at + 1..end].iter().for_each(|word| line.extend([" ", &quote(word)]));
        if name == "save" && attached.is_empty() && end == at + 1 {
            line += " \"\"";
        }
        if setting.is_some_and(Setting::is_secret) || ["user", "rename-command"].contains(&name.as_str()) {
            let kept = all[at].len() - attached.len().saturating_sub(1);
            self.shown[at].replace_range(kept.., &"*".repeat(all[at].len() - kept));
            self.shown[at + 1..end].iter_mut().for_each(|word| *word = "*".repeat(word.len()));
        }
        self.options.push(Given { name, line });
        end
    }
}

fn name_of(option: &str) -> &str {
    option.split(|c: char| c == '=' || c.is_ascii_whitespace()).next().unwrap_or(option)
}
