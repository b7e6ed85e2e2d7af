//! What the kernel says of the host and of this process. Agents ask every few seconds, so it is kept cheap.
#![allow(unsafe_code)]

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::LazyLock;
use std::time::Duration;

pub static KERNEL: LazyLock<String> = LazyLock::new(|| {
    let kernel = rustix::system::uname();
    [kernel.sysname(), kernel.release(), kernel.machine()].map(|part| part.to_string_lossy()).join(" ")
});

pub static EXECUTABLE: LazyLock<Option<PathBuf>> = LazyLock::new(|| std::env::current_exe().ok());

pub fn installed_memory() -> usize {
    let figures = rustix::system::sysinfo();
    figures.totalram as usize * figures.mem_unit as usize
}

/// It is first read after any fork.
pub static PROCESS_ID: LazyLock<u32> = LazyLock::new(std::process::id);

pub fn resident_memory() -> Option<usize> {
    static STATM: LazyLock<Option<File>> = LazyLock::new(|| File::open("/proc/self/statm").ok());
    let mut line = [0; 128];
    let len = STATM.as_ref()?.read_at(&mut line, 0).ok()?;
    let pages: usize = str::from_utf8(&line[..len]).ok()?.split(' ').nth(1)?.parse().ok()?;
    Some(pages * rustix::param::page_size())
}

/// In user mode and in the kernel.
pub fn cpu_times() -> [Duration; 2] {
    // SAFETY: zeros are a valid `rusage`, and the call only fills that in.
    let usage = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_SELF, &mut usage);
        usage
    };
    [usage.ru_utime, usage.ru_stime].map(|time| Duration::new(time.tv_sec as u64, time.tv_usec as u32 * 1000))
}
