//! Cuts a Redis primary's stream, or an append-only file, into batches that each hold only whole transactions.

use std::mem;
use std::ops::Range;

use bytes::Bytes;

use crate::base::time::UnixMs;
use crate::protocol::{Args, Input, Parser, Span, Words, parse_integer};
use crate::store::MAX_VALUE_LEN;

/// One batch holds about this much, which bounds the time that applying it takes.
const BATCH: usize = 256 * 1024;
const MAX_ANNOTATION: usize = 1024;

/// A run of steps, each a single command or a transaction.
#[derive(Default)]
pub struct RedisBatch {
    bytes: Bytes,
    spans: Vec<Span>,
    /// The words of each command other than `MULTI` and `EXEC`.
    commands: Vec<Range<usize>>,
    steps: Vec<Step>,
    /// If there is one, all commands make a single step.
    pub corrections: Option<Corrections>,
}

/// Gives the primary's results to commands whose own are not sure.
pub struct Corrections {
    /// For each command, whether its result may be wrong.
    pub is_tainted: Vec<bool>,
    /// All that those have written, as it must be at the end.
    pub patches: Vec<Patch>,
}

/// A key as the primary has it.
pub struct Patch {
    pub db: usize,
    pub key: Box<[u8]>,
    /// From `DUMP`. `None` if there is no such key.
    pub payload: Option<Bytes>,
    pub deadline: Option<UnixMs>,
}

struct Step {
    commands: Range<usize>,
    end: usize,
}

impl RedisBatch {
    pub fn steps(&self) -> usize {
        self.steps.len()
    }

    pub fn commands_of(&self, step: usize) -> impl ExactSizeIterator<Item = Args<'_>> {
        self.commands_in(&self.bytes, step)
    }

    pub(super) fn commands_in<'a>(
        &'a self,
        bytes: &'a [u8],
        step: usize,
    ) -> impl ExactSizeIterator<Item = Args<'a>> {
        let commands = self.commands[self.steps[step].commands.clone()].iter();
        commands.map(move |words| Args::new(bytes, &self.spans[words.clone()]))
    }

    pub(super) fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// How many bytes of the stream the first `steps` take.
    pub fn len_of(&self, steps: usize) -> usize {
        self.steps[..steps].last().map_or(0, |step| step.end)
    }
}

#[derive(Default)]
pub struct Cutter {
    parser: Parser,
    /// Its bytes are still in the input.
    pub(super) draft: RedisBatch,
    parsed: usize,
    is_in_transaction: bool,
    takes_annotations: bool,
    /// The Unix time in the last annotation that has one.
    pub timestamp: Option<i64>,
}

impl Cutter {
    pub fn for_file() -> Cutter {
        Cutter { takes_annotations: true, ..Cutter::default() }
    }

    /// Where in the input the first command starts that is not whole and sound.
    pub fn parsed(&self) -> usize {
        self.parsed
    }

    /// `None` until more has arrived. The steps ahead of a fault are given out before it.
    pub fn cut<const KEPT: usize>(&mut self, input: &mut Input<KEPT>) -> Result<Option<RedisBatch>, String> {
        let mut outcome = Ok(true);
        while outcome == Ok(true) && (self.parsed < BATCH || self.draft.steps.is_empty()) {
            outcome = self.read_command(input);
        }
        if self.draft.steps.is_empty() {
            return outcome.map(|_| None);
        }
        let next = Cutter {
            takes_annotations: self.takes_annotations,
            timestamp: self.timestamp,
            ..Cutter::default()
        };
        let draft = mem::replace(self, next).draft;
        Ok(Some(RedisBatch { bytes: input.take(draft.len_of(draft.steps())), ..draft }))
    }

    /// Makes one step of the first `steps`.
    pub(super) fn cut_corrected<const KEPT: usize>(
        self,
        steps: usize,
        corrections: Corrections,
        input: &mut Input<KEPT>,
    ) -> RedisBatch {
        let Step { ref commands, end } = self.draft.steps[steps - 1];
        let steps = vec![Step { commands: 0..commands.end, end }];
        RedisBatch { bytes: input.take(end), steps, corrections: Some(corrections), ..self.draft }
    }

    /// Returns whether there was a whole one.
    fn read_annotation(&mut self, input: &[u8]) -> Result<bool, String> {
        let rest = &input[self.parsed..input.len().min(self.parsed + MAX_ANNOTATION)];
        let Some(len) = memchr::memchr(b'\n', rest) else {
            return if rest.len() < MAX_ANNOTATION {
                Ok(false)
            } else {
                Err("an annotation has no end".into())
            };
        };
        let timestamp = rest[..len].trim_ascii_end().strip_prefix(b"#TS:").and_then(parse_integer);
        self.timestamp = timestamp.or(self.timestamp);
        self.end_command(self.parsed + len + 1);
        Ok(true)
    }

    fn end_command(&mut self, end: usize) {
        self.parsed = end;
        if !self.is_in_transaction {
            let RedisBatch { commands, steps, .. } = &mut self.draft;
            let first = steps.last().map_or(0, |step| step.commands.end);
            steps.push(Step { commands: first..commands.len(), end });
        }
    }

    /// Returns whether there was a whole one.
    pub(super) fn read_command(&mut self, input: &[u8]) -> Result<bool, String> {
        if input.len() > Words::MAX_BYTES {
            return Err("a transaction has more than 4 GiB".into());
        }
        match input.get(self.parsed).filter(|_| self.takes_annotations) {
            Some(b'#') => return self.read_annotation(input),
            Some(b'*') | None => {}
            Some(_) => return Err("no command starts there".into()),
        }
        let RedisBatch { spans, commands, .. } = &mut self.draft;
        let first_word = spans.len();
        let request = self.parser.parse(input, self.parsed, MAX_VALUE_LEN, spans, &mut Vec::new());
        let Some(request) = request.map_err(|error| error.to_string())? else {
            return Ok(false);
        };
        match Args::new(input, &spans[first_word..]) {
            words if words.is_empty() => {}
            _ if request.inline => return Err("an inline command".into()),
            words if !self.is_in_transaction && words.at(0).eq_ignore_ascii_case(b"multi") => {
                self.is_in_transaction = true
            }
            words if self.is_in_transaction && words.at(0).eq_ignore_ascii_case(b"exec") => {
                self.is_in_transaction = false
            }
            _ => commands.push(first_word..spans.len()),
        }
        self.end_command(request.end);
        Ok(true)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::encode_request;

    #[test]
    fn a_transaction_is_never_cut_however_it_arrives() {
        let lines = ["SET a 1", "MULTI", "INCR b", "DEL c d", "EXEC", "PING"];
        let encode = |line: &str| encode_request(&line.split(' ').collect::<Vec<_>>());
        let stream = lines.map(encode).concat();
        for piece in 1..=stream.len() {
            let (mut cutter, mut input) = (Cutter::default(), Input::<4096>::default());
            let (mut steps, mut len) = (Vec::new(), 0);
            for bytes in stream.chunks(piece) {
                input.put(bytes);
                while let Some(batch) = cutter.cut(&mut input).unwrap() {
                    let names = |step| batch.commands_of(step).map(|words| words.at(0)).collect::<Vec<_>>();
                    steps.extend((0..batch.steps()).map(|step| names(step).concat()));
                    len += batch.len_of(batch.steps());
                }
            }
            assert_eq!((steps, len), (["SET", "INCRDEL", "PING"].map(Vec::from).into(), stream.len()));
        }
    }
}
