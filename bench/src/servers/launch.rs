//! Starts a program that listens on ports that were free a moment ago.

use std::fs::{self, File};
use std::net::{Ipv4Addr, TcpListener};
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, bail};

use super::Process;
use crate::progress::await_until;

pub fn free_port() -> Result<u16> {
    Ok(TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?.port())
}

/// Waits until it prints `ready`. Another process may take a port first, so `command` gets a few tries to choose.
pub fn until_ready(
    name: &str,
    output_path: &Path,
    ready: &str,
    mut command: impl FnMut() -> Result<(Command, u16)>,
) -> Result<(Process, u16)> {
    let mut output = String::new();
    for _ in 0..3 {
        let ((mut command, port), file) = (command()?, File::create(output_path)?);
        let child = command.stdout(file.try_clone()?).stderr(file).spawn();
        let mut process =
            Process(child.with_context(|| format!("cannot run {}", command.get_program().display()))?);
        let mut has_ended = false;
        await_until(&format!("{name} to start"), || {
            has_ended = process.0.try_wait()?.is_some();
            output = String::from_utf8_lossy(&fs::read(output_path)?).into();
            Ok(has_ended || output.contains(ready))
        })?;
        if !has_ended {
            return Ok((process, port));
        }
    }
    bail!("{name} did not start:\n{output}")
}
