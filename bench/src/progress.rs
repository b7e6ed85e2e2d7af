//! Saying how far a run has come, waiting for something, and stopping early.

use std::fmt::Display;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use signal_hook::consts::{SIGINT, SIGTERM};

static BEGAN: LazyLock<Instant> = LazyLock::new(Instant::now);
static INTERRUPTED: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

pub fn say(step: impl Display) {
    let seconds = BEGAN.elapsed().as_secs();
    eprintln!("{}:{:02} {step}", seconds / 60, seconds % 60);
}

/// Turns a signal into an error, which stops the servers and removes their files on its way out.
pub fn catch_interrupts() -> Result<()> {
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register(signal, INTERRUPTED.clone())?;
    }
    Ok(())
}

pub fn check_interrupt() -> Result<()> {
    ensure!(!INTERRUPTED.load(Ordering::Relaxed), "interrupted");
    Ok(())
}

/// It looks less often as time passes, so that it neither disturbs a long job nor overstates a short one.
pub fn await_until(what: &str, mut holds: impl FnMut() -> Result<bool>) -> Result<()> {
    let began = Instant::now();
    while !holds()? {
        check_interrupt()?;
        ensure!(began.elapsed() < Duration::from_secs(300), "gave up waiting for {what}");
        sleep((began.elapsed() / 100).clamp(Duration::from_millis(1), Duration::from_millis(20)));
    }
    Ok(())
}
