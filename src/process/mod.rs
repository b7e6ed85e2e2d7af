//! What surrounds the server: its directory, its messages, its pidfile and its supervisor.

pub mod command_line;
mod daemon;
mod logging;
mod systemd;

use std::fs;
use std::path::PathBuf;
use std::sync::Arc;

use quorate::config::Config;
use quorate::runtime::StartError;
use signal_hook::consts::SIGHUP;

use self::daemon::Launcher;
use self::systemd::Systemd;

/// Dropping it removes the pidfile.
#[derive(Default)]
pub struct Process {
    launcher: Option<Launcher>,
    systemd: Option<Systemd>,
    has_logfile: bool,
    wanted_pidfile: Option<PathBuf>,
    written_pidfile: Option<PathBuf>,
}

impl Process {
    /// Only errors are logged, so that nothing comes between the demo's own lines.
    pub fn for_demo() -> Process {
        logging::start_for_demo();
        Process::default()
    }

    /// The process must have just one thread.
    pub fn set_up(config: &Config) -> Result<Process, StartError> {
        let settings = &config.process;
        // As in Redis, relative paths count from here.
        std::env::set_current_dir(&config.dir)
            .map_err(|error| format!("cannot enter {}: {error}; give dir another", config.dir.display()))?;
        logging::start(settings)?;
        config.log_inert_settings();
        if settings.shuns_huge_pages
            && let Err(error) = rustix::thread::disable_transparent_huge_pages(true)
        {
            tracing::warn!("Cannot turn huge pages off: {error}");
        }
        // Log rotation and closing terminals send it, and Redis lives through it.
        signal_hook::flag::register(SIGHUP, Arc::default())
            .map_err(|error| format!("cannot watch for signals: {error}"))?;
        let systemd = Systemd::find(settings.supervision);
        // systemd would take the launcher's end for the server's.
        let launcher = (settings.daemonize && systemd.is_none()).then(daemon::fork).transpose();
        Ok(Process {
            launcher: launcher.map_err(|error| format!("cannot go into the background: {error}"))?,
            systemd,
            has_logfile: !settings.logfile.as_os_str().is_empty(),
            wanted_pidfile: Some(settings.pidfile.clone()).filter(|path| !path.as_os_str().is_empty()),
            written_pidfile: None,
        })
    }

    /// The pidfile is written only now, so that a start that fails leaves a running server's alone.
    pub fn announce_ready(&mut self) {
        if let Some(path) = self.wanted_pidfile.take() {
            match fs::write(&path, format!("{}\n", std::process::id())) {
                Ok(()) => self.written_pidfile = Some(path),
                // The stock files name places where only root can write.
                Err(error) => tracing::warn!("Cannot write the pidfile {}: {error}", path.display()),
            }
        }
        self.systemd.iter().for_each(|systemd| systemd.tell("READY=1"));
        if let Some(Err(error)) = self.launcher.take().map(Launcher::release) {
            tracing::warn!("Cannot leave the terminal: {error}");
        }
    }

    /// Standard error gets it too, but an init script may show that to nobody.
    pub fn log_failure(&self, error: &StartError) {
        if self.has_logfile {
            tracing::error!("The start has failed: {error}");
        }
    }

    pub fn announce_stopping(&self) {
        self.systemd.iter().for_each(|systemd| systemd.tell("STOPPING=1"));
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if let Some(path) = &self.written_pidfile {
            let _ = fs::remove_file(path);
        }
    }
}
