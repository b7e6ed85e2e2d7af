//! `--check`: what on this host would stop the start or hurt latency, and the cure. It changes nothing.

mod latency;
pub mod source;
mod start;

use std::io::{self, Write};
use std::path::Path;

use quorate::config::Config;
use quorate::runtime::StartError;

/// A fault's text is its cause, then its cure.
#[derive(Debug, PartialEq)]
enum Finding {
    Fine(String),
    Warning(String),
    Failure(String),
    /// The host does not show it.
    Unknown,
}

/// Fails if the start would.
pub fn run(config: &Config) -> Result<(), StartError> {
    let findings = start::examine(config).into_iter().chain(latency::examine(Path::new("/"), config.shards));
    let mut failures = 0;
    for (topic, finding) in findings {
        failures += usize::from(matches!(finding, Finding::Failure(_)));
        let (verdict, text) = match &finding {
            Finding::Fine(text) => ("ok", text.as_str()),
            Finding::Warning(text) => ("WARN", text.as_str()),
            Finding::Failure(text) => ("FAIL", text.as_str()),
            Finding::Unknown => ("?", "this host does not show it"),
        };
        // The status tells the result even if nobody reads this.
        let _ = writeln!(io::stdout(), "{verdict:4}  {topic:14}  {text}");
    }
    if failures == 0 { Ok(()) } else { Err("the server would not start; see the lines marked FAIL".into()) }
}
