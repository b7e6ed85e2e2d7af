//! Filters a child's system calls, as a container does.
#![allow(unsafe_code)]

use std::os::unix::process::CommandExt;
use std::process::Command;

use libc::*;
use syscalls::Sysno;

/// As a container's default profile does.
pub fn block_io_uring(command: &mut Command) {
    filter(command, [(Sysno::io_uring_setup, SECCOMP_RET_ERRNO | EPERM as u32)], SECCOMP_RET_ALLOW);
}

/// As it is under tests/without-io-uring.
pub fn is_io_uring_blocked() -> bool {
    io_uring::IoUring::new(1).is_err()
}

pub fn filter(command: &mut Command, verdicts: impl IntoIterator<Item = (Sysno, u32)>, otherwise: u32) {
    let step = |code: u32, jf, k| sock_filter { code: code as u16, jt: 0, jf, k };
    let mut steps = vec![step(BPF_LD | BPF_W | BPF_ABS, 0, 0)];
    for (call, verdict) in verdicts {
        steps.extend([
            step(BPF_JMP | BPF_JEQ | BPF_K, 1, call.id() as u32),
            step(BPF_RET | BPF_K, 0, verdict),
        ]);
    }
    steps.push(step(BPF_RET | BPF_K, 0, otherwise));
    let install = move || {
        rustix::thread::set_no_new_privs(true)?;
        let program = sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
        // SAFETY: the program and its steps outlive the call, which copies them.
        match unsafe { prctl(PR_SET_SECCOMP, c_ulong::from(SECCOMP_MODE_FILTER), &raw const program) } {
            0 => Ok(()),
            _ => Err(std::io::Error::last_os_error()),
        }
    };
    // SAFETY: between fork and exec it makes two system calls, and neither allocates nor locks.
    unsafe { command.pre_exec(install) };
}
