//! The alert rules and the dashboard, under a real Prometheus.

use std::fs;
use std::process::Command;
use std::time::SystemTime;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::{get, project_file, read};
use crate::support::*;

const RULES: &str = "tuning/monitoring/alerts.yaml";

fn program(name: &str) -> Command {
    Command::new(project_file("target/clients/prometheus").join(name))
}

#[test]
fn every_rule_passes_its_test_and_links_to_a_runbook() {
    let mut promtool = program("promtool");
    promtool.args(["test", "rules"]).arg(project_file("tests/server/operations/alerts.yaml"));
    let output = output_of(promtool);
    assert!(output.contains("SUCCESS"), "{output}");
    let (tests, runbooks) =
        (read("tests/server/operations/alerts.yaml"), read("docs/runbooks.md").to_lowercase());
    for rule in read(RULES).split("- alert: ").skip(1) {
        let (name, anchor) =
            (rule.lines().next().unwrap(), rule.split_once("docs/runbooks.md#").unwrap().1.trim());
        assert!(
            tests.contains(name) && runbooks.contains(&format!("\n## {}\n", anchor.replace('-', " "))),
            "{name}"
        );
    }
}

struct Prometheus {
    port: u16,
    _process: Process,
    _files: TempDir,
}

impl Prometheus {
    /// Its alerts fire at once, without their `for`.
    fn start(targets: &[u16]) -> Prometheus {
        let (files, port, rules) = (TempDir::new().unwrap(), fixed_port(), read(RULES));
        let rules: Vec<_> = rules.lines().filter(|line| !line.trim().starts_with("for:")).collect();
        fs::write(files.path().join("rules"), rules.join("\n")).unwrap();
        let targets: Vec<_> = targets.iter().map(|port| format!("127.0.0.1:{port}")).collect();
        let config = json!({
            "global": { "scrape_interval": "500ms", "scrape_timeout": "400ms", "evaluation_interval": "200ms" },
            "rule_files": ["rules"],
            "scrape_configs": [{ "job_name": "quorate", "static_configs": [{ "targets": targets }] }],
        });
        fs::write(files.path().join("config"), config.to_string()).unwrap();
        let mut command = program("prometheus");
        command.arg("--config.file").arg(files.path().join("config"));
        command.args(["--storage.tsdb.path=.", &format!("--web.listen-address=127.0.0.1:{port}")]);
        Prometheus { port, _process: Process::spawn(command), _files: files }
    }

    /// Whether the query has had a result in the last minute or is having one.
    fn finds(&self, query: &str) -> bool {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs_f64();
        let (start, end) = ((now - 60.0).to_string(), now.to_string());
        let url = format!("http://127.0.0.1:{}/api/v1/query_range", self.port);
        let answer = get(&url, &[("query", query), ("start", &start), ("end", &end), ("step", "0.25")]);
        answer
            .is_ok_and(|text| serde_json::from_str::<Value>(&text).unwrap()["data"]["result"][0].is_object())
    }

    #[track_caller]
    fn await_result(&self, query: &str) {
        poll_slowly(|| self.finds(query).then_some(()).ok_or(query));
    }

    #[track_caller]
    fn await_alerts(&self, names: &[&str]) {
        names.iter().for_each(|name| {
            self.await_result(&format!(r#"ALERTS{{alertname="Quorate{name}",alertstate="firing"}}"#))
        });
    }
}

#[test]
fn faults_set_off_the_alerts_and_every_panel_has_data() {
    let (archive, ports) = (TempDir::new().unwrap(), [(); 3].map(|()| fixed_port()));
    let options = format!("--cluster-enabled yes --maxmemory 1gb --archive-dir {}", archive.path().display());
    let mut group = Group::unfounded(Etcd::start(), &options);
    for port in ports {
        group.add(&format!("--metrics-port {port}"));
        group[0].await_info("group_primary_up", "1");
    }
    group.await_voters(0, 2);
    let (prometheus, mut client) = (Prometheus::start(&ports), group[0].client());
    let dashboard: Value = serde_json::from_str(&read("tuning/monitoring/dashboard.json")).unwrap();
    for target in
        dashboard["panels"].as_array().unwrap().iter().flat_map(|panel| panel["targets"].as_array().unwrap())
    {
        let query =
            target["expr"].as_str().unwrap().replace("$instance", ".*").replace("$__rate_interval", "5s");
        poll_slowly(|| {
            client.pipeline(["INCR count", "WAIT 3 1"]);
            prometheus.finds(&query).then_some(()).ok_or(&query)
        });
    }
    assert!(!prometheus.finds(r#"ALERTS{severity="critical"}"#));

    [1, 2].into_iter().for_each(|member| group[member].process.pause());
    client.send("INCR count");
    prometheus.await_alerts(&["Down", "WritesHeld", "WritesStopped", "NoSpareVoter"]);
    [1, 2].into_iter().for_each(|member| group[member].process.resume());
    let old = group.await_primary(&[0, 1, 2]);
    group.await_voters(old, 2);
    group[old].process.kill();
    let primary = group.await_primary(&[(old + 1) % 3, (old + 2) % 3]);
    group.etcd.kill();
    poll(|| fs::remove_dir_all(archive.path()));
    group[primary].check("CONFIG SET maxmemory 1", "OK");
    prometheus.await_alerts(&["FailedOver", "EtcdUnreachable", "ArchiveBehind", "MemoryHigh"]);
}
