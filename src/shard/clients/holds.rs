//! Which parts of one connection's output are held.
//!
//! They stay in the output, which is sent only up to the first of them. So later commands run meanwhile, and the
//! order of replies needs no care.

use std::collections::VecDeque;
use std::mem;

use bytes::Buf;

use crate::base::Offset;
use crate::base::time::Moment;
use crate::commands::Error;
use crate::protocol::{Output, Protocol, Reply};
use crate::shard::batch::Dependent;
use crate::store::Pop;

#[derive(Default)]
pub struct Holds {
    queue: VecDeque<Hold>,
    /// What the first byte of the output counts as, which keeps `start` right as bytes are sent.
    origin: usize,
    /// How many of them are of pops.
    pops: usize,
    /// Whether what may be sent has been held.
    has_released: bool,
}

pub struct Hold {
    start: usize,
    len: usize,
    pub offset: Offset,
    pub since: Moment,
    pub is_push: bool,
    pop: Option<Box<Pop>>,
}

pub enum Verdict {
    Release,
    /// A push is dropped instead.
    Fail(Error),
}

impl Holds {
    #[inline]
    pub fn push(&mut self, Dependent { start, len, offset, pop }: Dependent, is_push: bool, since: Moment) {
        self.pops += usize::from(pop.is_some());
        self.queue.push_back(Hold {
            start: self.origin.wrapping_add(start),
            len,
            offset,
            since,
            is_push,
            pop,
        });
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.queue.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Hold> {
        self.queue.iter()
    }

    /// How much of the output may be sent.
    #[inline]
    pub fn sendable(&self) -> usize {
        self.queue.front().map_or(usize::MAX, |first| first.start.wrapping_sub(self.origin))
    }

    #[inline]
    pub fn note_sent(&mut self, len: usize) {
        self.origin = self.origin.wrapping_add(len);
        self.has_released &= len == 0;
    }

    #[inline]
    pub fn first_since(&self) -> Option<Moment> {
        self.queue.front().map(|first| first.since)
    }

    /// `first_since`, unless what lies ahead of that hold has waited for another already.
    #[inline]
    pub fn first_wait_since(&self) -> Option<Moment> {
        self.first_since().filter(|_| !self.has_released && self.sendable() > 0)
    }

    #[inline]
    pub fn first_offset(&self) -> Option<Offset> {
        self.queue.front().map(|first| first.offset)
    }

    /// When the oldest reply of a pop was held.
    pub fn first_pop_since(&self) -> Option<Moment> {
        self.queue.iter().take_while(|_| self.pops > 0).find(|hold| hold.pop.is_some()).map(|hold| hold.since)
    }

    #[inline]
    fn pop_first_if(&mut self, is_over: impl FnOnce(&Hold) -> bool) -> Option<Hold> {
        self.queue
            .pop_front_if(|hold| is_over(hold))
            .inspect(|hold| self.pops -= usize::from(hold.pop.is_some()))
    }

    #[inline]
    pub fn release_up_to(&mut self, offset: Offset) {
        while self.pop_first_if(|hold| hold.offset <= offset).is_some() {
            self.has_released = true;
        }
    }

    pub fn pops(&self) -> impl Iterator<Item = &Pop> {
        self.queue.iter().filter_map(|hold| hold.pop.as_deref())
    }

    /// For output that will never be sent.
    pub fn into_pops(self) -> impl Iterator<Item = Pop> {
        self.queue.into_iter().filter_map(|hold| Some(*hold.pop?))
    }

    /// Puts an error in place of each pop's reply, wherever in the output that is.
    pub fn recall_pops(&mut self, output: &mut Output, error: &Error, unsent: &mut Vec<Pop>) {
        let (mut rest, mut rest_starts) = (mem::take(output), self.origin);
        for mut hold in mem::take(&mut self.queue) {
            rest.move_to(output, hold.start.wrapping_sub(rest_starts));
            rest_starts = hold.start;
            if let Some(pop) = hold.pop.take() {
                rest.advance(hold.len);
                rest_starts = rest_starts.wrapping_add(hold.len);
                Reply::new(output, Protocol::Resp2).error(error);
                unsent.push(*pop);
            } else {
                self.queue.push_back(Hold { start: self.origin.wrapping_add(output.len()), ..hold });
            }
        }
        rest.move_to(output, rest.len());
        self.pops = 0;
    }

    /// Goes through the first holds for as long as `judge` ends them, and puts errors in place of replies.
    pub fn end_with(
        &mut self,
        output: &mut Output,
        unsent: &mut Vec<Pop>,
        judge: impl Fn(&Hold) -> Option<Verdict>,
    ) {
        let mut rest = mem::take(output);
        while let Some(verdict) = self.queue.front().and_then(&judge) {
            let Hold { start, len, is_push, pop, .. } = self.pop_first_if(|_| true).expect("it was judged");
            let Verdict::Fail(error) = verdict else { continue };
            unsent.extend(pop.map(|pop| *pop));
            rest.move_to(output, start.wrapping_sub(self.origin));
            rest.advance(len);
            self.origin = start.wrapping_add(len);
            if !is_push {
                Reply::new(output, Protocol::Resp2).error(error);
            }
        }
        self.origin = self.origin.wrapping_sub(output.len());
        rest.move_to(output, rest.len());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_error_takes_the_place_of_just_its_reply() {
        let (mut holds, mut output) = (Holds::default(), Output::default());
        output.put(b"sent|free|first|between|second|");
        output.advance(5);
        holds.note_sent(5);
        for (start, len, offset) in [(5, 6, 1), (19, 7, 2)] {
            holds.push(Dependent { start, len, offset: Offset(offset), pop: None }, false, Moment(0));
        }
        assert_eq!(holds.sendable(), 5);
        let judge = |hold: &Hold| (hold.offset == Offset(1)).then_some(Verdict::Fail(Error::coded("NO")));
        holds.end_with(&mut output, &mut Vec::new(), judge);
        assert_eq!(output.copy_to_bytes(holds.sendable()), "free|-NO\r\nbetween|");
        holds.release_up_to(Offset(2));
        assert_eq!((holds.sendable(), output.chunk()), (usize::MAX, &b"second|"[..]));
    }
}
