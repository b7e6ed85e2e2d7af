//! The command line, built from the table of settings.

mod words;

use std::path::PathBuf;

use clap::error::{ContextKind, ErrorKind};
use clap::{Arg, ArgAction, ArgMatches, Command, value_parser};
use quorate::config::{Config, Loader, SETTINGS, Setting};
use quorate::disk::archive::Point;
use quorate::runtime::StartError;

use self::words::{Given, Words};
use crate::process::command_line;

const CHECK: &str = "check";
const CHECK_SOURCE: &str = "check-source";
const COMMANDS: &str = "commands";
const DEMO: &str = "demo";
const INSPECT: &str = "inspect";
const INTO: &str = "into";
const RESTORE: &str = "restore";
const SEARCH: &str = "search";
const SALVAGE: &str = "salvage";
const FILE: &str = "CONFIG_FILE";

pub struct Options {
    matches: ArgMatches,
    settings: Vec<Given>,
    reads_input: bool,
}

/// What `--inspect` is asked for.
pub struct Inspection {
    /// `None` for the data directory.
    pub file: Option<PathBuf>,
    pub as_commands: bool,
}

impl Options {
    /// Prints the help or the version and exits, if asked to.
    pub fn parse() -> Result<Options, StartError> {
        let words: Result<Vec<_>, _> = std::env::args_os().map(|word| word.into_string()).collect();
        let words = words.map_err(|_| "an argument is not valid UTF-8; see --help for the options")?;
        let Words { options: settings, reads_input, others, shown } = Words::sort(&words);
        if shown != words
            && let Err(error) = command_line::overwrite(&shown)
        {
            eprintln!("quorate: cannot hide the password in the command line from other users: {error}");
        }
        let matches = command().try_get_matches_from(others).map_err(|error| {
            if matches!(error.kind(), ErrorKind::DisplayHelp | ErrorKind::DisplayVersion) {
                error.exit();
            }
            let rendered = error.to_string();
            let cause = rendered.lines().next().unwrap_or_default().trim_start_matches("error: ");
            match error.get(ContextKind::SuggestedArg) {
                Some(similar) => format!("{cause}; did you mean {similar}? See --help"),
                None => format!("{cause}; see --help for the options"),
            }
        })?;
        let options = Options { matches, settings, reads_input };
        if options.demo() && (reads_input || options.has("include")) {
            return Err("--demo reads no config file; give its settings as options".into());
        }
        if options.matches.get_flag(COMMANDS) && options.matches.get_one::<PathBuf>(INSPECT).is_none() {
            return Err("--commands needs --inspect FILE; see --help".into());
        }
        Ok(options)
    }

    pub fn check(&self) -> bool {
        self.matches.get_flag(CHECK)
    }

    pub fn source_to_check(&self) -> Option<&String> {
        self.matches.get_one(CHECK_SOURCE)
    }

    pub fn demo(&self) -> bool {
        self.matches.contains_id(DEMO)
    }

    pub fn which_demo(&self) -> Option<&str> {
        self.matches.get_one::<String>(DEMO).map(String::as_str)
    }

    /// The settings that were given as options, each as one argument for another server.
    pub fn setting_words(&self) -> impl Iterator<Item = String> {
        self.settings.iter().map(|given| format!("--{}", given.line))
    }

    pub fn inspection(&self) -> Option<Inspection> {
        let (file, as_commands) = (self.matches.get_one(INSPECT).cloned(), self.matches.get_flag(COMMANDS));
        self.matches.contains_id(INSPECT).then_some(Inspection { file, as_commands })
    }

    /// With the server that is to get it.
    pub fn restoration(&self) -> Option<(&Point, Option<&String>)> {
        Some((self.matches.get_one(RESTORE)?, self.matches.get_one(INTO)))
    }

    /// With its pattern.
    pub fn search(&self) -> Option<Option<&str>> {
        self.matches.contains_id(SEARCH).then(|| self.matches.get_one::<String>(SEARCH).map(String::as_str))
    }

    pub fn salvage_target(&self) -> Option<&PathBuf> {
        self.matches.get_one(SALVAGE)
    }

    pub fn has(&self, name: &str) -> bool {
        self.settings.iter().any(|given| given.name == name)
    }

    /// The defaults, then the file, then standard input, then the options.
    pub fn config(&self) -> Result<Config, StartError> {
        let mut loader = Loader::default();
        if let Some(path) = self.matches.get_one::<PathBuf>(FILE) {
            loader.read_file(path)?;
        }
        if self.reads_input {
            loader.read_input(std::io::stdin())?;
        }
        for Given { name, line } in &self.settings {
            loader.read_option(name, line)?;
        }
        Ok(loader.finish())
    }
}

fn command() -> Command {
    let file = "A redis.conf. Options override it. With - as the first or last argument, standard input is read too.";
    let check = "Report what on this host would stop the start or hurt latency, and exit.";
    let demo = "Start a primary and a replica on loopback, show WAIT at work, and serve until interrupted. With group, start etcd and three members, and kill the primary under writes. With cluster, start three groups, rebalance them and kill a primary.";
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
        .disable_version_flag(true)
        .about(env!("CARGO_PKG_DESCRIPTION"))
        .override_usage("quorate [CONFIG_FILE] [--SETTING VALUE...]... [-]")
        .arg(Arg::new(FILE).value_parser(value_parser!(PathBuf)).help(file))
        .arg(
            Arg::new(CHECK)
                .long(CHECK)
                .alias("check-system")
                .action(ArgAction::SetTrue)
                .conflicts_with(DEMO)
                .help(check),
        )
        .arg(Arg::new(CHECK_SOURCE).long(CHECK_SOURCE).value_name("HOST:PORT|FILE").conflicts_with_all([CHECK, DEMO, INSPECT, SALVAGE])
            .help("List what of a running Redis or an RDB file would not carry over, and estimate the memory that it needs."))
        .arg(
            Arg::new(DEMO)
                .long(DEMO)
                .value_name("WHICH")
                .num_args(0..=1)
                .value_parser(["pair", "group", "cluster"])
                .conflicts_with(FILE)
                .help(demo),
        )
        .arg(
            Arg::new(INSPECT)
                .long(INSPECT)
                .value_name("FILE")
                .num_args(0..=1)
                .value_parser(value_parser!(PathBuf))
                .help("Check the files in --dir, or list the keys in FILE, and change nothing."),
        )
        .arg(
            Arg::new(COMMANDS)
                .long(COMMANDS)
                .action(ArgAction::SetTrue)
                .help("With --inspect FILE, print it as commands for redis-cli --pipe."),
        )
        .arg(
            Arg::new(SALVAGE)
                .long(SALVAGE)
                .value_name("FILE")
                .value_parser(value_parser!(PathBuf))
                .conflicts_with(INSPECT)
                .help("Write what can be read from --dir as a new RDB file."),
        )
        .arg(Arg::new(SEARCH).long(SEARCH).value_name("PATTERN").num_args(0..=1).conflicts_with_all([CHECK, CHECK_SOURCE, DEMO, INSPECT, SALVAGE])
            .help("List what --archive-dir holds, its flushes, and its writes to keys that match."))
        .arg(Arg::new(RESTORE).long(RESTORE).value_name("TIME|OFFSET|latest").value_parser(value_parser!(Point))
            .conflicts_with_all([CHECK, CHECK_SOURCE, DEMO, INSPECT, SALVAGE, SEARCH])
            .help("Bring back the data of that point from --archive-dir, as a dump in an empty --dir."))
        .arg(Arg::new(INTO).long(INTO).value_name("HOST:PORT").requires(RESTORE)
            .help("With --restore, replace the data of that running server or its group instead."))
        .arg(
            Arg::new("version")
                .short('v')
                .short_alias('V')
                .long("version")
                .action(ArgAction::Version)
                .help("Print the version."),
        )
        .arg(
            Arg::new("include")
                .long("include")
                .value_name("PATH")
                .help("A config file to read at this place."),
        )
        .args(SETTINGS.iter().copied().filter(|setting| !setting.is_inert()).map(option))
        .after_help(format!("These settings of Redis and Valkey are accepted, and have no effect:\n{inert}"))
}
