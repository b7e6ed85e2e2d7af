//! Commands that look inside HyperLogLogs.

use super::sketch::{Observation, REGISTERS, Sketch};
use super::{save, sketch_in, sparse};
use crate::commands::call::keyword;
use crate::commands::{DataCall, Error, Outcome, SessionCall};

pub fn pfdebug(call: &mut DataCall) -> Outcome {
    let (subcommand, key) = (call.args.word(), call.args.word());
    let sketch = sketch_in(call.keys.read_for_write(key))?;
    let sketch = sketch.ok_or_else(|| Error::new("The specified key does not exist"))?;
    let was_dense = sketch.is_dense();
    match &keyword(subcommand)[..] {
        b"encoding" => call.reply.status(if was_dense { "dense" } else { "sparse" }),
        b"decode" if was_dense => return Err(Error::new("HLL encoding is not sparse")),
        b"decode" => {
            let runs = sparse::runs(sketch.bytes()).map(|(code, run)| match (run.value, code.len()) {
                (0, 1) => format!("z:{}", run.len),
                (0, _) => format!("Z:{}", run.len),
                (value, _) => format!("v:{value},{}", run.len),
            });
            call.reply.bulk(runs.collect::<Vec<_>>().join(" "));
        }
        // As in Redis, both leave it dense.
        name @ (b"getreg" | b"todense") => {
            let (registers, mut draft) = (sketch.registers()?, sketch.draft());
            if !was_dense {
                draft.make_dense()?;
                save(call.keys, key, &draft);
            }
            if name == b"todense" {
                call.reply.integer((!was_dense).into());
            } else {
                call.reply.array(REGISTERS);
                registers.into_iter().for_each(|value| call.reply.integer(value.into()));
            }
        }
        _ => return Err(Error::quoting("Unknown PFDEBUG subcommand '", subcommand, "'")),
    }
    Ok(())
}

/// Feeds the same elements to a sketch that starts sparse and to a dense one. At each power of ten they must
/// have the same registers, and an estimate within five standard errors.
pub fn pfselftest(call: &mut SessionCall) -> Outcome {
    const SPARSE_LIMIT: usize = 3000;
    let (mut growing, mut dense, mut added) = (Sketch::empty(), Sketch::empty(), 0);
    dense.make_dense()?;
    for total in (0..=5).map(|power| 10i64.pow(power)) {
        for seen in (added..total).map(|element| Observation::of(&element.to_le_bytes())) {
            growing.observe(seen, SPARSE_LIMIT)?;
            dense.observe(seen, SPARSE_LIMIT)?;
        }
        added = total;
        let (estimate, tolerance) = (growing.count()?, 5.0 * 1.04 / (REGISTERS as f64).sqrt() * total as f64);
        if growing.registers()? != dense.registers()? || (estimate - total).abs() as f64 > tolerance {
            return Err(Error::from_bytes(format!(
                "TESTFAILED at {total} elements, estimated as {estimate}"
            )));
        }
    }
    call.reply.ok();
    Ok(())
}
