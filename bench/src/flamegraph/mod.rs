//! Samples a server's stacks with perf while it is under load, and draws them.

mod stacks;

use std::fs::{self, File};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::Args;
use inferno::flamegraph::TextTruncateDirection;

use crate::load::{Load, Workload};
use crate::progress::say;
use crate::report::rounded;
use crate::servers::Pair;
use crate::setup::Setup;

#[derive(Args)]
pub struct Options {
    /// MODE:CONNECTIONSxDEPTH
    #[arg(default_value = "pairs:50x16")]
    workload: Workload,
    /// Profile the replica instead of the primary.
    #[arg(long)]
    replica: bool,
}

impl Options {
    pub fn run(self, setup: &Setup) -> Result<()> {
        which::which("perf").context("perf is not on PATH")?;
        setup.make_out_dir()?;
        let (contender, scratch) = (setup.subject()?, tempfile::tempdir()?);
        let (samples, length) = (scratch.path().join("perf.data"), setup.length_or(Duration::from_secs(5)));
        let pair = Pair::start(&contender, 0..setup.keys)?;
        let (role, server) =
            if self.replica { ("replica", &pair.replica) } else { ("primary", &pair.primary) };

        say(format_args!("sampling the {role} under {}", self.workload));
        let mut record = Command::new("perf");
        // Release builds have no frame pointers, so each sample carries a copy of the stack.
        record.args([
            "record",
            "--no-buildid-cache",
            "--freq",
            "997",
            "--call-graph",
            "dwarf,32768",
            "--output",
        ]);
        record.arg(&samples).args(["--pid", &server.process.id().to_string()]);
        record.args(["--", "sleep", &length.as_secs_f64().to_string()]);
        let (recorded, outcome) = std::thread::scope(|scope| {
            let recording = scope.spawn(|| record.output());
            let outcome = pair.serve(self.workload, |workload| {
                Load::random(workload, setup.keys)
                    .run_while(&pair.primary.target, |_| !recording.is_finished())
            });
            (recording.join().expect("running a program does not panic"), outcome)
        });
        let (recorded, outcome) = (recorded?, outcome?);
        ensure!(recorded.status.success(), "perf failed: {}", String::from_utf8_lossy(&recorded.stderr));
        let program = server.process.program()?;
        drop(pair);

        say("unwinding the stacks");
        let folded = stacks::fold(&samples, &program)?;
        let path = setup.out.join(format!("flamegraph-{}-{role}.svg", self.workload).replace(' ', "-"));
        let mut style = inferno::flamegraph::Options::default();
        style.title = format!("{}: the {role} under {}", contender.name, self.workload);
        style.subtitle = Some(format!("{} operations per second while sampled", rounded(outcome.rate())));
        style.deterministic = true;
        style.text_truncate_direction = TextTruncateDirection::Right;
        inferno::flamegraph::from_lines(&mut style, folded.lines(), File::create(&path)?)?;
        fs::write(path.with_extension("folded"), folded)?;
        say(format_args!("wrote {}", path.display()));
        Ok(())
    }
}
