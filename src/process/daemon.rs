//! `daemonize yes`. The launcher waits until the server is ready, so its status tells whether the start worked.
#![allow(unsafe_code)]

use std::fs::File;
use std::io::{self, PipeWriter, Read, Write};

use rustix::stdio::{dup2_stderr, dup2_stdin, dup2_stdout};

/// The server's hold on the process that started it.
pub struct Launcher {
    ready: PipeWriter,
    null: File,
}

/// Returns only in the new process.
pub fn fork() -> io::Result<Launcher> {
    let null = File::options().read(true).write(true).open("/dev/null")?;
    let (mut news, ready) = io::pipe()?;
    let threads = std::fs::read_dir("/proc/self/task").map_or(1, Iterator::count);
    if threads > 1 {
        return Err(io::Error::other("the process has already started threads"));
    }
    // SAFETY: there is no other thread, so the child inherits no lock that is held.
    match unsafe { libc::fork() } {
        -1 => Err(io::Error::last_os_error()),
        0 => {
            rustix::process::setsid()?;
            Ok(Launcher { ready, null })
        }
        _ => {
            drop(ready);
            if news.read_exact(&mut [0]).is_ok() {
                std::process::exit(0);
            }
            // The server has failed. Let it say why before the prompt comes back.
            let _ = rustix::process::wait(rustix::process::WaitOptions::empty());
            std::process::exit(1)
        }
    }
}

impl Launcher {
    pub fn release(mut self) -> io::Result<()> {
        dup2_stdin(&self.null)?;
        dup2_stdout(&self.null)?;
        dup2_stderr(&self.null)?;
        self.ready.write_all(&[1])
    }
}
