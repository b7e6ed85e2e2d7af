//! A server's process, and what the kernel knows about it.

use std::collections::HashMap;
use std::path::PathBuf;
use std::process::Child;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::time::clock_getcpuclockid;
use nix::unistd::Pid;
use procfs::process::Process as Entry;

/// Dropping it kills it.
pub struct Process(pub Child);

impl Process {
    pub fn id(&self) -> i32 {
        self.0.id() as i32
    }

    pub fn program(&self) -> Result<PathBuf> {
        Ok(Entry::new(self.id())?.exe()?)
    }

    /// Returns once every thread stands still.
    pub fn stop(&self) -> Result<()> {
        kill(Pid::from_raw(self.id()), Signal::SIGSTOP)?;
        let status = waitpid(Pid::from_raw(self.id()), Some(WaitPidFlag::WUNTRACED))?;
        ensure!(matches!(status, WaitStatus::Stopped(..)), "a server has ended: {status:?}");
        Ok(())
    }

    pub fn resume(&self) -> Result<()> {
        Ok(kill(Pid::from_raw(self.id()), Signal::SIGCONT)?)
    }

    /// Of all its threads, in user and kernel mode.
    pub fn cpu_time(&self) -> Result<Duration> {
        Ok(clock_getcpuclockid(Pid::from_raw(self.id()))?.now()?.into())
    }

    /// By thread id, to the kernel's tick.
    pub fn thread_cpu_times(&self) -> Result<HashMap<i32, Duration>> {
        let tick = Duration::from_secs(1) / procfs::ticks_per_second() as u32;
        let stats = Entry::new(self.id())?.tasks()?.filter_map(|task| task.ok()?.stat().ok());
        Ok(stats.map(|stat| (stat.pid, tick * (stat.utime + stat.stime) as u32)).collect())
    }

    pub fn resident_bytes(&self) -> Result<u64> {
        mapped_bytes(self.id(), "Rss")
    }

    pub fn peak_resident_bytes(&self) -> Result<u64> {
        Ok(Entry::new(self.id())?.status()?.vmhwm.context("the kernel reports no peak of memory")? * 1024)
    }

    /// Its proportional set size and its children's, so that a page that they share counts once.
    pub fn proportional_bytes(&self) -> Result<u64> {
        // Listed first: a child forked after its parent was read would count their shared pages again.
        let children = self.children()?;
        let own = mapped_bytes(self.id(), "Pss")?;
        // A child may have ended by now.
        Ok(own + children.into_iter().filter_map(|child| mapped_bytes(child, "Pss").ok()).sum::<u64>())
    }

    fn children(&self) -> Result<Vec<i32>> {
        let children = Entry::new(self.id())?.task_main_thread()?.children()?;
        Ok(children.into_iter().map(|child| child as i32).collect())
    }

    pub(super) fn kill(&mut self) {
        if let Ok(None) = self.0.try_wait() {
            for child in self.children().unwrap_or_default() {
                let _ = kill(Pid::from_raw(child), Signal::SIGKILL);
            }
            let _ = self.0.kill().and_then(|()| self.0.wait());
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

fn mapped_bytes(process: i32, kind: &str) -> Result<u64> {
    let maps = Entry::new(process)?.smaps_rollup()?.memory_map_rollup;
    Ok(maps.iter().filter_map(|map| map.extension.map.get(kind)).sum())
}
