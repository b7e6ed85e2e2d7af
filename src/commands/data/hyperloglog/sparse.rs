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
    runs_from(bytes, HEADER_LEN)
}

#[inline]
fn runs_from(bytes: &[u8], mut end: usize) -> impl Iterator<Item = (Range<usize>, Run)> {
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

/// Where a code starts that lies shortly before the register, and how many registers lie between. It takes the codes in
/// blocks, with no branch for each, so the compiler does many at once.
fn skip_towards(bytes: &[u8], mut register: usize) -> (usize, usize) {
    const BLOCK: usize = 32;
    let is_long = |code: u8| code >> 6 == 1;
    // Each block is seen with the two bytes before it, so the first codes are taken one by one.
    let mut start = HEADER_LEN;
    for (span, run) in runs(bytes) {
        if start >= HEADER_LEN + 2 || run.len >= register {
            break;
        }
        (start, register) = (span.end, register - run.len);
    }
    let mut at = start;
    while let Some(window) = bytes[at - 2..].first_chunk::<{ BLOCK + 2 }>().filter(|_| at >= HEADER_LEN + 2) {
        let (mut low, mut high, mut is_unclear) = (0u16, 0u16, false);
        for ((&before_last, &last), &code) in window.iter().zip(&window[1..]).zip(&window[2..]) {
            // Of two bytes in a row that look like the start of a long code, the second is its end. Three are not made.
            let is_second = is_long(last) & !is_long(before_last);
            is_unclear |= is_long(before_last) & is_long(last) & is_long(code);
            let (own_low, own_high) = match (is_second, is_long(code)) {
                (true, _) => (u16::from(code) + 1, 0),
                (false, true) => (0, u16::from(code & 0x3f)),
                (false, false) => (u16::from(if code >= 0x80 { code & 3 } else { code }) + 1, 0),
            };
            (low, high) = (low + own_low, high + own_high);
        }
        let covered = usize::from(low) + (usize::from(high) << 8);
        if is_unclear || covered >= register {
            break;
        }
        (at, register) = (at + BLOCK, register - covered);
    }
    match at > start && is_long(bytes[at - 1]) && !is_long(bytes[at - 2]) {
        true => (at - 1, register + (usize::from(bytes[at - 1] & 0x3f) << 8)),
        false => (at, register),
    }
}

/// The codes to replace, and their replacement.
pub type Rewrite = (Range<usize>, Vec<u8>);

/// What raises that register to `value`, if it is lower. `value` is at most `MAX_VALUE`.
pub fn raising(bytes: &[u8], register: usize, value: u8) -> Result<Option<Rewrite>, Corrupt> {
    let (start, mut before) = skip_towards(bytes, register);
    let (mut runs, mut previous) = (runs_from(bytes, start), None);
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn skipping_lands_on_a_code_before_the_register_whatever_the_bytes() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..5000 {
            let long_share = rng.choice([1, 10, 50]).unwrap();
            let mut code =
                |_| if rng.u8(..100) < long_share { 0x40 + rng.u8(..2) } else { rng.u8(..) & !0x40 };
            let bytes: Vec<u8> = (0..HEADER_LEN + 500).map(&mut code).collect();
            let register = rng.usize(..REGISTERS);
            let (start, rest) = skip_towards(&bytes, register);
            let skipped: Vec<_> = runs(&bytes).take_while(|(span, _)| span.start < start).collect();
            assert_eq!(skipped.last().map_or(HEADER_LEN, |(span, _)| span.end), start);
            assert_eq!(skipped.iter().map(|(_, run)| run.len).sum::<usize>() + rest, register);
            assert!(rest > 0 || start == HEADER_LEN);
        }
    }
}
