//! The command line, built from the table of settings.

use std::path::PathBuf;

use clap::error::{ContextKind, ErrorKind};
use clap::{Arg, ArgAction, ArgMatches, Command, value_parser};
use quorate::config::{Config, Loader, SETTINGS, Setting};
use quorate::runtime::StartError;

use crate::process::command_line;

const CHECK: &str = "check";
const DEMO: &str = "demo";
const INSPECT: &str = "inspect";
const SALVAGE: &str = "salvage";
const FILE: &str = "CONFIG_FILE";

type Given = (&'static Setting, Vec<String>);

pub struct Options {
    matches: ArgMatches,
    settings: Vec<Given>,
}

impl Options {
    /// Prints the help or the version and exits, if asked to.
    pub fn parse() -> Result<Options, StartError> {
        let words: Result<Vec<_>, _> = std::env::args_os().map(|word| word.into_string()).collect();
        let words = words.map_err(|_| "an argument is not valid UTF-8; see --help for the options")?;
        let hidden = without_passwords(&words);
        if hidden != words
            && let Err(error) = command_line::overwrite(&hidden)
        {
            eprintln!("quorate: cannot hide the password in the command line from other users: {error}");
        }
        let (settings, others) = take_settings(words);
        command().try_get_matches_from(others).map(|matches| Options { matches, settings }).map_err(|error| {
            if matches!(error.kind(), ErrorKind::DisplayHelp | ErrorKind::DisplayVersion) {
                error.exit();
            }
            let rendered = error.to_string();
            let cause = rendered.lines().next().unwrap_or_default().trim_start_matches("error: ");
            match error.get(ContextKind::SuggestedArg) {
                Some(similar) => format!("{cause}; did you mean {similar}? See --help"),
                None => format!("{cause}; see --help for the options"),
            }
        })
    }

    pub fn check(&self) -> bool {
        self.matches.get_flag(CHECK)
    }

    pub fn demo(&self) -> bool {
        self.matches.get_flag(DEMO)
    }

    pub fn inspects(&self) -> bool {
        self.matches.get_flag(INSPECT)
    }

    pub fn salvage_target(&self) -> Option<&PathBuf> {
        self.matches.get_one(SALVAGE)
    }

    pub fn has(&self, name: &str) -> bool {
        self.settings.iter().any(|(setting, _)| setting.name == name)
    }

    /// The defaults, then the file, then the options.
    pub fn config(&self) -> Result<Config, StartError> {
        let mut loader = Loader::default();
        if let Some(path) = self.matches.get_one::<PathBuf>(FILE) {
            loader.read_file(path)?;
        }
        for (setting, words) in &self.settings {
            if words.is_empty() {
                return Err(format!("--{} needs a value; see --help", setting.name));
            }
            loader.apply(setting, words).map_err(|why| format!("bad value for --{}: {why}", setting.name))?;
        }
        Ok(loader.finish())
    }
}

fn command() -> Command {
    let check = "Report what on this host would stop the start or hurt latency, and exit.";
    let demo = "Start a primary and a replica on loopback, show WAIT at work, and serve until interrupted.";
    let option = |setting: &Setting| {
        let default = if setting.default.is_empty() {
            String::new()
        } else {
            format!(" [default: {}]", setting.default)
        };
        Arg::new(setting.name)
            .long(setting.name)
            .value_name(setting.value_name)
            .help(format!("{}{default}", setting.help))
    };
    let inert = SETTINGS.iter().filter(|setting| setting.is_inert());
    let inert: String = inert.map(|setting| format!("--{} ", setting.name)).collect();
    Command::new("quorate")
        .version(env!("CARGO_PKG_VERSION"))
        .about(env!("CARGO_PKG_DESCRIPTION"))
        .override_usage("quorate [CONFIG_FILE] [--SETTING VALUE...]...")
        .arg(Arg::new(FILE).value_parser(value_parser!(PathBuf)).help("A redis.conf. Options override it."))
        .arg(Arg::new(CHECK).long(CHECK).action(ArgAction::SetTrue).conflicts_with(DEMO).help(check))
        .arg(Arg::new(DEMO).long(DEMO).action(ArgAction::SetTrue).conflicts_with(FILE).help(demo))
        .arg(
            Arg::new(INSPECT)
                .long(INSPECT)
                .action(ArgAction::SetTrue)
                .help("Check the files in --dir, and change nothing."),
        )
        .arg(
            Arg::new(SALVAGE)
                .long(SALVAGE)
                .value_name("FILE")
                .value_parser(value_parser!(PathBuf))
                .conflicts_with(INSPECT)
                .help("Write what can be read from --dir as a new RDB file."),
        )
        .args(SETTINGS.iter().copied().filter(|setting| !setting.is_inert()).map(option))
        .after_help(format!("These settings of Redis and Valkey are accepted, and have no effect:\n{inert}"))
}

/// The setting that an option names, and the value that is in the same word.
fn as_setting(word: &str) -> Option<(&'static Setting, Option<&str>)> {
    let mut parts = word.strip_prefix("--")?.splitn(2, ['=', ' ']);
    Some((Setting::named(parts.next()?)?, parts.next()))
}

/// Each word keeps its length.
fn without_passwords(words: &[String]) -> Vec<String> {
    let mut is_secret = false;
    let hide = |word: &String| {
        let mut value = word.as_str();
        if word.starts_with("--") {
            let option = as_setting(word);
            is_secret = option.is_some_and(|(setting, _)| setting.is_secret() || setting.name == "user");
            value = option.and_then(|(_, attached)| attached).unwrap_or_default();
        }
        let hidden = if is_secret { value.len() } else { 0 };
        [&word[..word.len() - hidden], &"*".repeat(hidden)].concat()
    };
    words.iter().map(hide).collect()
}

/// Takes out the settings, and leaves the other words. As with redis-server, a setting's value is all the
/// words up to the next option, and the name and the value may come as one word.
fn take_settings(words: Vec<String>) -> (Vec<Given>, Vec<String>) {
    let (mut settings, mut others) = (Vec::new(), Vec::new());
    let mut words = words.into_iter().peekable();
    while let Some(word) = words.next() {
        let Some((setting, attached)) = as_setting(&word) else {
            // What follows a misspelt name may be a password, which an error must not repeat.
            let name = word.split(' ').next().filter(|_| word.starts_with("--"));
            others.push(name.unwrap_or(&word).to_owned());
            continue;
        };
        let mut value: Vec<_> = attached.into_iter().map(String::from).collect();
        value.extend(std::iter::from_fn(|| words.next_if(|word| !word.starts_with("--"))));
        settings.push((setting, value));
    }
    (settings, others)
}
