//! Builds a `Config` from the lines of a file, of standard input and of the command line's options.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::Path;

use super::file::{self, ConfigFile, Directive, Reader, Source};
use super::settings::modules;
use super::values::Parsed;
use super::{Config, SETTINGS, Setting};

const MAX_ACCUMULATED_WORDS: usize = 1000;

pub struct Loader {
    config: Config,
    reader: Reader,
    /// The words so far of each setting whose lines add up.
    accumulated: BTreeMap<&'static str, Vec<String>>,
}

impl Default for Loader {
    fn default() -> Loader {
        let config = Config::new();
        Loader { reader: Reader::new(&config.dir), config, accumulated: BTreeMap::new() }
    }
}

/// Whether a line may start with this word.
pub fn is_directive(name: &str) -> bool {
    Setting::named(name).is_some() || name.eq_ignore_ascii_case("include") || modules::is_setting(name)
}

impl Loader {
    /// With the defaults that a server started in `dir` had.
    pub(super) fn starting_in(dir: &Path) -> Loader {
        let mut loader = Loader::default();
        loader.config.dir = dir.into();
        loader
    }

    /// An error names the file and the line.
    pub fn read_file(&mut self, path: &Path) -> Parsed<()> {
        let unreadable = |error| format!("cannot read the config file {}: {error}", path.display());
        let file = ConfigFile::new(path).map_err(unreadable)?;
        self.read_text(file, &file::read(path).map_err(unreadable)?)
    }

    /// Takes `text` as the contents of `file`.
    pub fn read_text(&mut self, file: ConfigFile, text: &[u8]) -> Parsed<()> {
        self.read(Source::File(&file.path), text)?;
        self.config.file = Some(file);
        self.config.access.end_file();
        Ok(())
    }

    pub fn read_input(&mut self, input: impl Read) -> Parsed<()> {
        let text = file::read_all(input).map_err(|error| format!("cannot read standard input: {error}"))?;
        self.read(Source::Input, &text)
    }

    /// `line` is what the option would be in a file.
    pub fn read_option(&mut self, name: &str, line: &str) -> Parsed<()> {
        self.read(Source::Option(name), line.as_bytes())
    }

    fn read(&mut self, source: Source, text: &[u8]) -> Parsed<()> {
        self.reader.read(source, text)?.iter().try_for_each(|directive| self.apply_directive(directive))
    }

    pub(super) fn apply_directive(&mut self, directive: &Directive) -> Parsed<()> {
        let Directive { name, words, place, .. } = directive;
        let setting = match Setting::named(name) {
            Some(setting) => setting,
            None if modules::is_setting(name) && !words.is_empty() => {
                self.config.inert_given.insert(name.clone());
                return Ok(());
            }
            None => return Err(format!("{place}: {}", unknown(directive))),
        };
        if directive.starts_afresh {
            self.accumulated.remove(setting.name);
        }
        self.apply(setting, words).map_err(|why| match &words[..] {
            _ if !place.starts_with("--") => format!("{place}: {name}: {why}"),
            [] if setting.has_one_value() => format!("--{name} needs a value; see --help"),
            [first, ..] if first.strip_prefix("--").is_some_and(is_directive) => {
                format!("--{name} needs a value before {first}; see --help")
            }
            _ => format!("bad value for --{name}: {why}"),
        })
    }

    fn apply(&mut self, setting: &Setting, words: &[String]) -> Parsed<()> {
        if setting.is_inert() {
            self.config.inert_given.insert(setting.name.into());
        }
        let words = &setting.unpack(words)?;
        if setting.words_per_line.is_none() {
            return setting.store_line(&mut self.config, words);
        }
        let so_far = self.accumulated.entry(setting.name).or_default();
        if *words == [""] {
            so_far.clear();
        }
        so_far.extend(words.iter().flat_map(|word| word.split_whitespace()).map(String::from));
        if so_far.len() > MAX_ACCUMULATED_WORDS {
            return Err(format!("its lines have more than {MAX_ACCUMULATED_WORDS} words in all"));
        }
        setting.store_line(&mut self.config, &[so_far.join(" ")])
    }

    pub fn finish(self) -> Config {
        self.config
    }
}

/// A stray word, or one like `requirepass=x`, may hold a password and so is not repeated.
fn unknown(Directive { name, words, .. }: &Directive) -> String {
    const MAX_NAME_LEN: usize = 64;
    let is_plain = |c: char| c.is_ascii_alphabetic() || "-_.".contains(c);
    let start = name.split(|c| !is_plain(c)).next().filter(|start| start.len() <= MAX_NAME_LEN).unwrap_or("");
    let known = SETTINGS.iter().flat_map(|setting| setting.names());
    let nearest = known.map(|known| (strsim::osa_distance(known, start), known)).min();
    let shown = if start == name && !words.is_empty() { format!(" {name:?}") } else { String::new() };
    match nearest.filter(|&(distance, _)| distance <= start.len() / 4) {
        Some((0, known)) => format!("unknown directive; put a plain space between {known} and its value"),
        Some((_, known)) => format!("unknown directive{shown}; did you mean {known}?"),
        None => format!("unknown directive{shown}; quorate --help lists the settings"),
    }
}
