//! Runs the command lines of the Containerfile, the Compose file and the Kubernetes manifests as plain processes, each on
//! a loopback address of its own and with io_uring blocked. Compose and kubectl read the files.

use std::net::TcpStream;
use std::process::Command;

use rustix::process::Signal;
use serde_json::Value;

use super::{get, project_file, read, subnet};
use crate::support::server::peer_program;
use crate::support::*;

const PASSWORD: &str = "open sesame";

fn words(list: &Value) -> Vec<String> {
    serde_json::from_value(list.clone()).unwrap()
}

/// One after another, as kubectl prints them.
fn documents(mut command: Command) -> Vec<Value> {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", output.stderr.escape_ascii());
    serde_json::Deserializer::from_slice(&output.stdout).into_iter().map(Result::unwrap).collect()
}

/// Of that stage of the Containerfile.
fn container(stage: &str, arguments: Vec<String>, address: &str) -> Process {
    let file = read("tuning/Containerfile");
    let entrypoint = file
        .split_once(&format!(" AS {stage}\n"))
        .unwrap()
        .1
        .lines()
        .find_map(|line| line.strip_prefix("ENTRYPOINT "));
    let entrypoint: Vec<String> = serde_json::from_str(entrypoint.unwrap()).unwrap();
    let mut command = match &entrypoint[0][..] {
        "quorate" => quorate(""),
        other => peer_program("QUORATE_ETCD_DIR", "etcd", other),
    };
    command
        .args(entrypoint[1..].iter().map(|word| word.replace("/data", ".").replace("0.0.0.0", address)))
        .args(arguments);
    seccomp::block_io_uring(&mut command);
    Process::spawn(command)
}

/// On a new connection. `None` if that breaks.
fn call(address: &str, request: &str) -> Option<String> {
    let mut client = Client::over(TcpStream::connect((address, 6379)).ok()?);
    Some(client.try_pipeline([Request::from(["AUTH", PASSWORD]), request.into()])?[1].to_string())
}

#[test]
fn the_compose_file_gives_a_group_that_outlives_its_primary() {
    let mut compose = peer_program("QUORATE_CONTAINERS_DIR", "containers", "docker-compose");
    compose
        .arg("-f")
        .arg(project_file("tuning/compose.yaml"))
        .args(["config", "--format", "json"])
        .env("QUORATE_PASSWORD", PASSWORD);
    let (file, subnet) = (documents(compose).remove(0), subnet());
    let (names, mut containers) = (["a", "b", "c", "etcd"], Vec::new());
    let addresses = [1, 2, 3, 4].map(|host| format!("{subnet}{host}"));
    for (name, address) in names.into_iter().zip(&addresses) {
        let service = &file["services"][name];
        let resolved = |word: String| {
            if word == name {
                address.clone()
            } else {
                word.replace("//etcd:", &format!("//{}:", addresses[3]))
            }
        };
        let arguments = words(&service["command"]).into_iter().map(resolved).collect();
        containers.push(container(service["build"]["target"].as_str().unwrap(), arguments, address));
    }
    for (name, address) in names.into_iter().zip(&addresses).take(3) {
        let url = words(&file["services"][name]["healthcheck"]["test"]).pop().unwrap();
        poll(|| get(&url.replace("127.0.0.1", address), &[]));
    }
    let primary = poll(|| {
        (0..3).find(|&member| call(&addresses[member], "SET key 1").as_deref() == Some("OK")).ok_or(())
    });
    assert!(call(&addresses[primary], "INFO server").unwrap().contains("multiplexing_api:epoll"));
    containers[primary].kill();
    eventually("another takes over", || {
        addresses[..3].iter().any(|address| call(address, "INCR key").as_deref() == Some("2"))
    });
}

#[test]
fn the_manifests_give_a_service_that_follows_the_primary_through_a_graceful_stop() {
    let mut kubectl = peer_program("QUORATE_CONTAINERS_DIR", "containers", "kubectl");
    kubectl.args(["label", "--local", "-o", "json", "read=yes", "-f"]).arg(project_file("tuning/kubernetes"));
    let (objects, subnet) = (documents(kubectl), subnet());
    let object = |kind: &str, name: &str| {
        objects.iter().find(|object| object["kind"] == kind && object["metadata"]["name"] == name).unwrap()
    };
    let resolved = |text: &str| {
        (0..3).fold(text.replace("$(PASSWORD)", PASSWORD), |text, pod| {
            let (member, etcd) = (format!("{subnet}1{pod}"), format!("{subnet}2{pod}"));
            text.replace(&format!("quorate-{pod}.quorate-members.$(NAMESPACE).svc"), &member)
                .replace(&format!("quorate-{pod}.quorate-members.${{NAMESPACE}}.svc.cluster.local"), &member)
                .replace(&format!("quorate-etcd-{pod}.quorate-etcd"), &etcd)
        })
    };
    let (mut pods, mut probes) = (Vec::new(), Vec::new());
    for (set, tens) in [("quorate", 1), ("quorate-etcd", 2)] {
        let spec = &object("StatefulSet", set)["spec"]["template"]["spec"]["containers"][0];
        for pod in 0..3 {
            let address = format!("{subnet}{tens}{pod}");
            let arguments = words(&spec["args"])
                .into_iter()
                .map(|word| resolved(&word.replace("$(POD)", &format!("{set}-{pod}"))));
            pods.push(container(spec["name"].as_str().unwrap(), arguments.collect(), &address));
            for probe in ["readinessProbe", "livenessProbe"]
                .map(|kind| &spec[kind]["httpGet"])
                .into_iter()
                .filter(|probe| !probe.is_null())
            {
                let port = spec["ports"]
                    .as_array()
                    .unwrap()
                    .iter()
                    .find(|port| port["name"] == probe["port"])
                    .unwrap();
                probes.push(format!(
                    "http://{address}:{}{}",
                    port["containerPort"],
                    probe["path"].as_str().unwrap()
                ));
            }
        }
    }
    probes.iter().for_each(|url| drop(poll(|| get(url, &[]))));

    let (service, config) = (format!("{subnet}30"), tempfile::NamedTempFile::new().unwrap());
    let text = object("ConfigMap", "quorate-proxy")["data"]["haproxy.cfg"].as_str().unwrap();
    std::fs::write(&config, resolved(text).replace("0.0.0.0", &service)).unwrap();
    let mut haproxy = Command::new(project_file("target/clients/haproxy/haproxy"));
    haproxy.arg("-f").arg(config.path()).env("LD_LIBRARY_PATH", project_file("target/clients/haproxy"));
    let _haproxy = Process::spawn(haproxy);
    eventually("the service takes a write", || call(&service, "SET key 1").as_deref() == Some("OK"));
    let primary =
        (0..3).find(|pod| get(&format!("http://{subnet}1{pod}:9121/primary"), &[]).is_ok()).unwrap();
    pods[primary].signal(Signal::TERM);
    assert!(pods[primary].await_exit().success());
    eventually("the service follows", || call(&service, "INCR key").as_deref() == Some("2"));
}
