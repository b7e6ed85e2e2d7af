//! Cuts a Redis primary's stream into excerpts that each hold only whole transactions.

use std::mem;
use std::ops::Range;

use bytes::Bytes;

use super::follower::Buffer;
use crate::protocol::{Args, Parser, Span, Words};
use crate::store::MAX_VALUE_LEN;

/// One excerpt holds about this much, which bounds the time that applying it takes.
const EXCERPT: usize = 256 * 1024;

/// A run of steps, each a single command or a transaction.
#[derive(Default)]
pub struct Excerpt {
    bytes: Bytes,
    spans: Vec<Span>,
    /// The words of each command other than `MULTI` and `EXEC`.
    commands: Vec<Range<usize>>,
    steps: Vec<Step>,
}

struct Step {
    commands: Range<usize>,
    end: usize,
}

impl Excerpt {
    pub fn steps(&self) -> usize {
        self.steps.len()
    }

    pub fn commands_of(&self, step: usize) -> impl ExactSizeIterator<Item = Args<'_>> {
        let commands = self.commands[self.steps[step].commands.clone()].iter();
        commands.map(|words| Args::new(&self.bytes, &self.spans[words.clone()]))
    }

    /// How many bytes of the stream the first `steps` take.
    pub fn len_of(&self, steps: usize) -> usize {
        self.steps[..steps].last().map_or(0, |step| step.end)
    }
}

#[derive(Default)]
pub(super) struct Cutter {
    parser: Parser,
    draft: Excerpt,
    parsed: usize,
    is_in_transaction: bool,
}

impl Cutter {
    /// `None` until more has arrived. The steps ahead of a fault are given out before it.
    pub fn cut(&mut self, input: &mut Buffer) -> Result<Option<Excerpt>, String> {
        let mut outcome = Ok(true);
        while outcome == Ok(true) && (self.parsed < EXCERPT || self.draft.steps.is_empty()) {
            outcome = self.read_command(input);
        }
        if self.draft.steps.is_empty() {
            return outcome.map(|_| None);
        }
        let draft = mem::take(self).draft;
        Ok(Some(Excerpt { bytes: input.take(draft.len_of(draft.steps())), ..draft }))
    }

    /// Returns whether there was a whole one.
    fn read_command(&mut self, input: &[u8]) -> Result<bool, String> {
        if input.len() > Words::MAX_BYTES {
            return Err("it sent a transaction of more than 4 GiB".into());
        }
        let Excerpt { spans, commands, steps, .. } = &mut self.draft;
        let first_word = spans.len();
        let request = self.parser.parse(input, self.parsed, MAX_VALUE_LEN, spans, &mut Vec::new());
        let Some(request) = request.map_err(|error| format!("its stream is malformed ({error})"))? else {
            return Ok(false);
        };
        match Args::new(input, &spans[first_word..]) {
            words if words.is_empty() => {}
            _ if request.inline => return Err("its stream is malformed (an inline command)".into()),
            words if !self.is_in_transaction && words.at(0).eq_ignore_ascii_case(b"multi") => {
                self.is_in_transaction = true
            }
            words if self.is_in_transaction && words.at(0).eq_ignore_ascii_case(b"exec") => {
                self.is_in_transaction = false
            }
            _ => commands.push(first_word..spans.len()),
        }
        self.parsed = request.end;
        if !self.is_in_transaction {
            let first = steps.last().map_or(0, |step| step.commands.end);
            steps.push(Step { commands: first..commands.len(), end: request.end });
        }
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
            let (mut cutter, mut input) = (Cutter::default(), Buffer::default());
            let (mut steps, mut len) = (Vec::new(), 0);
            for bytes in stream.chunks(piece) {
                input.put(bytes);
                while let Some(excerpt) = cutter.cut(&mut input).unwrap() {
                    let names = |step| excerpt.commands_of(step).map(|words| words.at(0)).collect::<Vec<_>>();
                    steps.extend((0..excerpt.steps()).map(|step| names(step).concat()));
                    len += excerpt.len_of(excerpt.steps());
                }
            }
            assert_eq!((steps, len), (["SET", "INCRDEL", "PING"].map(Vec::from).into(), stream.len()));
        }
    }
}
