//! The command line, built from the table of settings.

use clap::error::{ContextKind, ErrorKind};
use clap::{Arg, ArgAction, ArgMatches, Command};
use quorate::config::{Config, SETTINGS, Setting};
use quorate::runtime::StartError;

const DEMO: &str = "demo";

pub struct Options(ArgMatches);

impl Options {
    /// Prints the help or the version and exits, if asked to.
    pub fn parse() -> Result<Options, StartError> {
        let words: Result<Vec<_>, _> = std::env::args_os().map(|word| word.into_string()).collect();
        let words =
            words.map_err(|word| format!("{word:?} is not valid UTF-8; see --help for the options"))?;
        command().try_get_matches_from(join_values(words)).map(Options).map_err(|error| {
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

    pub fn demo(&self) -> bool {
        self.0.get_flag(DEMO)
    }

    pub fn has(&self, setting: &str) -> bool {
        self.0.contains_id(setting)
    }

    pub fn config(&self) -> Result<Config, StartError> {
        let mut config = Config::new();
        for setting in SETTINGS.iter() {
            for value in self.0.get_many::<String>(setting.name).into_iter().flatten() {
                setting
                    .set(&mut config, value)
                    .map_err(|why| format!("bad value {value:?} for --{}: {why}", setting.name))?;
            }
        }
        Ok(config)
    }
}

fn command() -> Command {
    let demo = "Start a primary and a replica on loopback, show WAIT at work, and serve until interrupted.";
    let option = |setting: &Setting| {
        let default = if setting.default.is_empty() {
            String::new()
        } else {
            format!(" [default: {}]", setting.default)
        };
        Arg::new(setting.name)
            .long(setting.name)
            .aliases(setting.alias)
            .value_name(setting.value_name)
            .action(ArgAction::Append)
            .help(format!("{}{default}", setting.help))
    };
    Command::new("quorate")
        .version(env!("CARGO_PKG_VERSION"))
        .about(env!("CARGO_PKG_DESCRIPTION"))
        .arg(Arg::new(DEMO).long(DEMO).action(ArgAction::SetTrue).help(demo))
        .args(SETTINGS.iter().copied().map(option))
}

/// As with redis-server, a setting's value is all the words up to the next option: `--bind a -b`
/// becomes `--bind=a -b`.
fn join_values(words: Vec<String>) -> Vec<String> {
    let mut joined: Vec<String> = Vec::new();
    let mut separator = None;
    for word in words {
        match (word.strip_prefix("--"), separator, joined.last_mut()) {
            (None, Some(mark), Some(option)) => {
                option.extend([mark, word.as_str()]);
                separator = Some(" ");
            }
            (name, ..) => {
                let setting = name.and_then(Setting::named);
                separator = setting.map(|_| "=");
                joined.push(setting.map_or(word, |setting| format!("--{}", setting.name)));
            }
        }
    }
    joined
}
