//! The process: its messages, and how it runs under a supervisor.

use super::{Setting, row};
use crate::config::process::{Choice, IoBackend, LogLevel, Supervision, path};
use crate::config::values;

#[rustfmt::skip]
pub const ROWS: &[Setting] = &[
    row("loglevel", "debug|verbose|notice|warning|nothing", "notice", "The least important messages that are logged.").field(
        |config| config.process.log_level.name().into(),
        |config, text| LogLevel::parse(text).map(|level| config.process.log_level = level),
    ),
    row("logfile", "PATH", "", "The file that messages are added to, in place of standard output.").at_start().field(
        |config| config.process.logfile.display().to_string(),
        |config, text| path(text).map(|path| config.process.logfile = path),
    ),
    row("pidfile", "PATH", "", "A file that holds the process id while the server is ready.").at_start().field(
        |config| config.process.pidfile.display().to_string(),
        |config, text| path(text).map(|path| config.process.pidfile = path),
    ),
    row("daemonize", "yes|no", "no", "Whether the server goes into the background once it is ready.").at_start().field(
        |config| values::show_switch(config.process.daemonize),
        |config, text| values::switch(text).map(|on| config.process.daemonize = on),
    ),
    row("disable-thp", "yes|no", "yes", "Whether the process does without transparent huge pages, each of which can take milliseconds to get.").at_start().field(
        |config| values::show_switch(config.process.shuns_huge_pages),
        |config, text| values::switch(text).map(|on| config.process.shuns_huge_pages = on),
    ),
    row("io-backend", "auto|io_uring|epoll", "auto", "How the server waits for sockets and the log. With auto it is io_uring, unless the host blocks that.").at_start().field(
        |config| config.process.io_backend.name().into(),
        |config, text| IoBackend::parse(text).map(|backend| config.process.io_backend = backend),
    ),
    row("supervised", "no|systemd|auto", "no", "Whether systemd is told when the server is ready and when it stops.").at_start().field(
        |config| config.process.supervision.name().into(),
        |config, text| Supervision::parse(text).map(|supervision| config.process.supervision = supervision),
    )
    .caveat(|config| (config.process.supervision == Supervision::Upstart).then(|| "upstart has no effect".into())),
];
