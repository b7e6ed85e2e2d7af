//! What an operator is given, run as it is written: the set-up page, the runbooks, and the files under tuning/.

mod containers;
mod prometheus;
mod runbooks;
mod soak;

use std::path::{Path, PathBuf};

fn project_file(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(name)
}

fn read(name: &str) -> String {
    std::fs::read_to_string(project_file(name)).unwrap()
}

/// The first three numbers of loopback addresses that no other test has, so that the usual ports are free there.
fn subnet() -> String {
    format!("127.{}.{}.", fastrand::u8(1..255), fastrand::u8(..))
}

/// The body, unless the status is an error.
fn get(url: &str, query: &[(&str, &str)]) -> Result<String, ureq::Error> {
    let agent = ureq::Agent::config_builder()
        .proxy(None)
        .timeout_global(Some(crate::support::PATIENCE))
        .build()
        .new_agent();
    agent.get(url).query_pairs(query.iter().copied()).call()?.body_mut().read_to_string()
}
