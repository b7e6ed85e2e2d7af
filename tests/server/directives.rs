//! Which of Redis's and Valkey's directives are honoured, accepted or refused.

use quorate::config::{ConfigFile, Loader, SETTINGS, Setting};

use crate::config_file::{Site, check_settings};
use crate::support::*;

/// A peer's settings as a file, each line with its value quoted.
fn settings_of(peer: &Server) -> String {
    let url = format!("redis://127.0.0.1:{}", peer.port);
    let settings: Vec<(String, String)> =
        redis::cmd("CONFIG").arg("GET").arg("*").query(&mut redis::Client::open(url).unwrap()).unwrap();
    assert!(settings.len() > 150);
    settings.iter().map(|(name, value)| format!("{name} {value:?}\n")).collect()
}

#[test]
fn every_setting_of_redis_and_valkey_is_taken_with_its_default() {
    for peer in [Server::redis(), Server::redis_8(), Server::valkey()] {
        let text = settings_of(&peer);
        let refusals: Vec<_> = (text.lines())
            .filter_map(|line| {
                let file = ConfigFile::new("peer.conf".as_ref()).unwrap();
                Loader::default().read_text(file, line.as_bytes()).err()
            })
            .collect();
        assert!(refusals.is_empty(), "{refusals:#?}");
        let site = Site::new(&text);
        site.start("--port 0 --shards 1").check("CONFIG REWRITE", "OK");
        site.start("--port 0").check("PING", "PONG");
    }
}

#[test]
fn what_only_tunes_redis_is_accepted_with_one_log_line() {
    let site = Site::new(
        "port 0\nshards 1\nhz 50\nio-threads 4\noom-score-adj-values 0 1 2\nslave-lazy-flush yes\n",
    );
    let server = site.start("");
    check_settings(
        &server,
        &[("hz", "50"), ("oom-score-adj-values", "0 1 2"), ("replica-lazy-flush", "yes")],
    );
    let output = server.process.output();
    let lines: Vec<_> = output.lines().filter(|line| line.contains("no effect")).collect();
    let names = ": hz, io-threads, oom-score-adj-values, replica-lazy-flush";
    assert!(matches!(lines[..], [line] if line.ends_with(names)), "{output}");
}

#[test]
fn what_would_not_be_honoured_is_refused_by_name() {
    Server::start(1).check("MODULE LOAD /lib/search.so", "-ERR Modules are not supported");
    for (line, expected) in [
        ("cluster-enabled yes", "cluster-enabled: Cluster mode is not supported"),
        ("loadmodule /lib/search.so MAXDOCS 5", "loadmodule: Modules are not supported"),
        ("tracking-table-max-keys 10", "tracking-table-max-keys: Client tracking is not supported"),
        ("slave-read-only no", "slave-read-only: Only \"yes\" is supported"),
        ("bind-source-addr 127.0.0.1", "bind-source-addr: "),
        ("databases 0", "databases: argument must be between 1 and 2147483647"),
        ("hz often", "hz: argument couldn't be parsed"),
    ] {
        let refusal = Site::new(&format!("cluster-enabled no\n{line}")).refusal();
        assert!(refusal.contains(&format!("main.conf:2: {expected}")), "{refusal}");
    }
}

#[test]
fn only_the_stated_databases_can_be_used() {
    let server = Server::start_with(1, "--databases 2");
    let mut c = server.client();
    c.check("SELECT 1", "OK");
    c.check("SET a 1", "OK");
    for request in ["SELECT 2", "MOVE a 2", "COPY a b DB 2", "SWAPDB 0 2"] {
        c.check(request, "-ERR DB index is out of range");
    }
}

#[test]
fn no_path_can_be_changed_over_the_network() {
    let server = Server::start_with(1, "--enable-protected-configs yes");
    let is_path = |setting: &&&Setting| {
        setting.value_name == "PATH"
            || ["file", "filename", "dir", "dirname"].iter().any(|end| setting.name.ends_with(end))
    };
    let paths: Vec<_> = SETTINGS.iter().filter(is_path).filter(|setting| !setting.is_inert()).collect();
    assert!(paths.len() >= 3);
    for setting in paths {
        let reply = server.client().call(format!("CONFIG SET {} other", setting.name)).to_string();
        assert!(reply.ends_with("can't set immutable config"), "{}: {reply}", setting.name);
    }
}
