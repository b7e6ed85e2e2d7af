//! What the server needs in order to start, tried as the user that runs the check.

use std::io;
use std::path::Path;

use quorate::config::Config;
use quorate::disk;
use quorate::runtime::{StartError, preflight};
use rustix::fs::{Access, access};
use rustix::process::{Resource, getrlimit};

use super::Finding::{self, Failure, Fine, Warning};

/// Enough for a shard's rings.
const LOCKED_KIB_PER_SHARD: u64 = 128;

pub fn examine(config: &Config) -> Vec<(&'static str, Finding)> {
    let tried =
        |result: Result<(), StartError>, fine: &str| result.map_or_else(Failure, |()| Fine(fine.into()));
    // As at a start, relative paths count from here.
    let dir = std::env::set_current_dir(&config.dir)
        .map_err(|error| format!("cannot enter {}: {error}; give dir another", config.dir.display()));
    let mut findings = vec![
        ("io_uring", io_uring(config)),
        ("listening", tried(preflight::try_listening(config), "every address is free")),
        ("users", tried(config.clone().load_users(), "their rules are valid")),
        ("locked memory", locked_memory(config)),
        ("open files", open_files(config)),
        (
            "dir",
            tried(
                dir.and_then(|()| disk::try_directory(config)),
                &format!("{} is usable", config.dir.display()),
            ),
        ),
    ];
    if config.group.is_on() || !config.group.etcd.endpoints.is_empty() {
        findings.push(("group", tried(preflight::try_group_settings(config), "its settings are valid")));
    }
    let (logfile, pidfile) = (&config.process.logfile, &config.process.pidfile);
    for (topic, path, fault) in [("logfile", logfile, Failure as fn(_) -> _), ("pidfile", pidfile, Warning)] {
        if !path.as_os_str().is_empty() {
            let path = config.dir.join(path);
            let result = may_write(if path.exists() { &path } else { path.parent().unwrap_or(&path) });
            findings
                .push((topic, writable(&path, result, fault, "name a place that this user can write to")));
        }
    }
    if let Some(file) = &config.file {
        let path = file.path.canonicalize().unwrap_or_else(|_| file.path.clone());
        let directory = path.parent().unwrap_or(&path);
        let cure = "CONFIG REWRITE needs that, and Sentinel relies on it: give the directory to this user";
        findings.push(("config file", writable(directory, may_write(directory), Warning, cure)));
    }
    findings
}

fn may_write(path: &Path) -> io::Result<()> {
    Ok(access(path, Access::WRITE_OK)?)
}

fn writable(path: &Path, result: io::Result<()>, fault: fn(String) -> Finding, cure: &str) -> Finding {
    match result {
        Ok(()) => Fine(format!("{} is writable", path.display())),
        Err(error) => fault(format!("cannot write to {}: {error}; {cure}", path.display())),
    }
}

fn io_uring(config: &Config) -> Finding {
    match preflight::try_io_backend(config) {
        Ok((false, _)) => Fine("available".into()),
        Ok((true, None)) => Fine("not used, as io-backend is epoll".into()),
        Ok((true, Some(obstacle))) => Warning(format!("the server will run on epoll, as {obstacle}")),
        Err(fault) => Failure(fault),
    }
}

fn locked_memory(config: &Config) -> Finding {
    let Some(kib) = getrlimit(Resource::Memlock).current.map(|bytes| bytes / 1024) else {
        return Fine("no limit".into());
    };
    let wanted = LOCKED_KIB_PER_SHARD * config.shards as u64;
    match kib < wanted && matches!(preflight::try_io_backend(config), Ok((false, _))) {
        true => {
            Warning(format!("the limit is {kib} KiB; raise it to {wanted} with ulimit -l or LimitMEMLOCK"))
        }
        false => Fine(format!("the limit is {kib} KiB")),
    }
}

fn open_files(config: &Config) -> Finding {
    match preflight::try_open_files(config) {
        Ok(None) => Fine(format!("there is room for {} clients", config.max_clients)),
        Ok(Some(shortage)) => Warning(shortage),
        Err(fault) => Failure(fault),
    }
}
