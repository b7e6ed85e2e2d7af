//! A child process that runs in a directory of its own and dies with its handle.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};

use rustix::process::{Pid, Resource, Rlimit, Signal, WaitOptions, kill_process, prlimit, waitpid};
use tempfile::{NamedTempFile, TempDir};

use super::poll;

/// `options` has spaces between its words. Long runs name a release build in `QUORATE_PROGRAM`.
pub fn quorate(options: &str) -> Command {
    let mut command =
        Command::new(std::env::var("QUORATE_PROGRAM").unwrap_or(env!("CARGO_BIN_EXE_quorate").into()));
    command.args(options.split_whitespace());
    command
}

pub fn redis_program(name: &str, options: &str) -> Command {
    let installed = || Path::new(env!("CARGO_MANIFEST_DIR")).join("target/peers/redis/bin");
    let path = std::env::var_os("QUORATE_REDIS_DIR").map_or_else(installed, PathBuf::from).join(name);
    assert!(path.exists(), "{} is missing: use tests/run, or set QUORATE_REDIS_DIR", path.display());
    let mut command = Command::new(path);
    command.args(options.split_whitespace());
    command
}

/// Runs a program to its end, however that is, and gives what it printed.
pub fn output_of(command: Command) -> String {
    let mut process = Process::spawn(command);
    process.await_exit();
    process.output().trim().into()
}

pub struct Process {
    child: Child,
    output: NamedTempFile,
    pub dir: TempDir,
}

fn launch(mut command: Command, dir: &Path) -> (Child, NamedTempFile) {
    let output = NamedTempFile::new().unwrap();
    let sink = || File::options().append(true).open(&output).unwrap();
    command.current_dir(dir).stdin(Stdio::null()).stdout(sink()).stderr(sink());
    (command.spawn().expect("the program starts"), output)
}

impl Process {
    pub fn spawn(command: Command) -> Process {
        let dir = TempDir::new().unwrap();
        let (child, output) = launch(command, dir.path());
        Process { child, output, dir }
    }

    /// Kills it if it still runs, and starts `command` in the same directory. The output starts afresh.
    pub fn respawn(&mut self, command: Command) {
        self.kill();
        (self.child, self.output) = launch(command, self.dir.path());
    }

    pub fn kill(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }

    /// Writes fail from this size of file on, as on a full disk.
    pub fn limit_file_size(&self, bytes: Option<u64>) {
        prlimit(
            Some(Pid::from_child(&self.child)),
            Resource::Fsize,
            Rlimit { current: bytes, maximum: None },
        )
        .unwrap();
    }

    /// Standard output and standard error so far.
    pub fn output(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.output).unwrap()).into_owned()
    }

    /// Waits for a whole line that holds `text`, and gives the rest of it. `None` if the process ends first.
    #[track_caller]
    pub fn await_output(&mut self, text: &str) -> Option<String> {
        poll(|| {
            let (has_ended, output) = (self.child.try_wait().unwrap().is_some(), self.output());
            match output.split_once(text).and_then(|(_, rest)| rest.split_once('\n')) {
                None if !has_ended => Err(format!("no line with {text:?}")),
                found => Ok(found.map(|(rest, _)| rest.to_owned())),
            }
        })
    }

    #[track_caller]
    pub fn await_exit(&mut self) -> ExitStatus {
        poll(|| self.child.try_wait().unwrap().ok_or("the process is still running"))
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Returns once all its threads have stopped.
    pub fn pause(&self) {
        self.signal(Signal::STOP);
        let (_, status) =
            waitpid(Some(Pid::from_child(&self.child)), WaitOptions::UNTRACED).unwrap().unwrap();
        assert!(status.stopped());
    }

    pub fn resume(&self) {
        self.signal(Signal::CONT);
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let status = self.child.wait();
        if std::thread::panicking() {
            eprintln!("--- process {}, {status:?}\n{}", self.child.id(), self.output());
        }
    }
}
