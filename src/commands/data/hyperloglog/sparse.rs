//! The sparse form: runs of equal registers.
//!
//! | bytes | run |
//! |---|---|
//! | `00llllll` | `l + 1` zeros |
//! | `01llllll llllllll` | `l + 1` zeros |
//! | `1vvvvvll` | `l + 1` registers that hold `v + 1` |

use std::ops::Range;

use super::sketch::{Corrupt, HEADER_LEN, REGISTERS, Registers};

pub const MAX_VALUE: u8 = 32;
const MAX_VALUE_RUN: usize = 4;
const MAX_SHORT_ZERO_RUN: usize = 64;

#[derive(Clone, Copy)]
pub struct Run {
    pub value: u8,
    pub len: usize,
}

impl Run {
    /// Takes as many codes as it needs, which for an empty run is none.
    pub fn encode(self, out: &mut Vec<u8>) {
        match (self.value, self.len) {
            (_, 0) => {}
            (0, ..=MAX_SHORT_ZERO_RUN) => out.push(self.len as u8 - 1),
            (0, _) => out.extend((0x4000 | (self.len as u16 - 1)).to_be_bytes()),
            _ => {
                let lens =
                    (0..self.len).step_by(MAX_VALUE_RUN).map(|done| MAX_VALUE_RUN.min(self.len - done));
                out.extend(lens.map(|len| 0x80 | (self.value - 1) << 2 | (len as u8 - 1)));
            }
        }
    }
}

/// Each run of a whole value, with the offsets of its code. A code that is cut short reads as padded.
pub fn runs(bytes: &[u8]) -> impl Iterator<Item = (Range<usize>, Run)> {
    let mut end = HEADER_LEN;
    std::iter::from_fn(move || {
        let (start, code) = (end, *bytes.get(end)?);
        end += 1;
        let (value, len) = match code {
            0x80.. => ((code >> 2 & 0x1f) + 1, usize::from(code & 3)),
            0x40.. => {
                end = bytes.len().min(start + 2);
                (0, usize::from(code & 0x3f) << 8 | usize::from(*bytes.get(start + 1).unwrap_or(&0)))
            }
            _ => (0, code.into()),
        };
        Some((start..end, Run { value, len: len + 1 }))
    })
}

/// Visits the registers that each run covers, and checks that the runs cover them all.
pub fn for_each_run(bytes: &[u8], mut visit: impl FnMut(Range<usize>, u8)) -> Result<(), Corrupt> {
    let covered = runs(bytes).try_fold(0, |start, (_, run)| {
        let end = Some(start + run.len).filter(|&end| end <= REGISTERS)?;
        visit(start..end, run.value);
        Some(end)
    });
    if covered == Some(REGISTERS) { Ok(()) } else { Err(Corrupt) }
}

/// Appends the codes, unless a register is too large for them.
pub fn encode(registers: &Registers, mut out: Vec<u8>) -> Option<Vec<u8>> {
    for equal in registers.chunk_by(u8::eq) {
        Run { value: Some(equal[0]).filter(|&value| value <= MAX_VALUE)?, len: equal.len() }.encode(&mut out);
    }
    Some(out)
}

/// The codes to replace, and their replacement.
pub type Rewrite = (Range<usize>, Vec<u8>);

/// What raises that register to `value`, if it is lower. `value` is at most `MAX_VALUE`.
pub fn raising(bytes: &[u8], register: usize, value: u8) -> Result<Option<Rewrite>, Corrupt> {
    let (mut runs, mut previous, mut before) = (runs(bytes), None, register);
    let (mut span, old) = loop {
        let (span, run) = runs.next().ok_or(Corrupt)?;
        if before < run.len {
            break (span, run);
        }
        before -= run.len;
        previous = Some((span.start, run));
    };
    if old.value >= value {
        return Ok(None);
    }
    // Neighbours with the new value join its run.
    let mut raised = Run { value, len: 1 };
    let after = old.len - before - 1;
    if let Some((start, run)) = previous.filter(|(_, run)| before == 0 && run.value == value) {
        (span.start, raised.len) = (start, raised.len + run.len);
    }
    if let Some((next, run)) = runs.next().filter(|(_, run)| after == 0 && run.value == value) {
        (span.end, raised.len) = (next.end, raised.len + run.len);
    }
    let mut codes = Vec::new();
    [Run { len: before, ..old }, raised, Run { len: after, ..old }]
        .iter()
        .for_each(|run| run.encode(&mut codes));
    Ok(Some((span, codes)))
}
