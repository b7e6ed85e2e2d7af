//! Lua's patterns. Lua's own matcher recurses without limit and cannot be interrupted, and this one can.

use std::ops::Range;

use arrayvec::ArrayVec;

use super::{Fallible, Fault, Index, Lua, Thread, Value, until_zero};

const MAX_CAPTURES: usize = 32;
/// How many captures and repetitions a match may be inside at once.
const MAX_CHOICES: usize = 1000;

#[derive(Clone, Copy)]
enum Capture {
    Open(usize),
    Closed(usize, usize),
    Position(usize),
}

pub struct Matcher<'a> {
    thread: Thread<'a>,
    pub text: &'a [u8],
    pattern: &'a [u8],
    pub is_anchored: bool,
    captures: ArrayVec<Capture, MAX_CAPTURES>,
}

impl<'a> Matcher<'a> {
    /// As in Lua 5.1, a pattern ends at a zero byte.
    pub fn new(thread: Thread<'a>, text: &'a [u8], pattern: &'a [u8], may_anchor: bool) -> Self {
        let is_anchored = may_anchor && pattern.starts_with(b"^");
        let pattern = until_zero(&pattern[is_anchored.into()..]);
        Matcher { thread, text, pattern, is_anchored, captures: ArrayVec::new() }
    }

    /// The first match that starts at `from` or, without an anchor, later.
    pub fn search(&mut self, from: usize) -> Fallible<Option<Range<usize>>> {
        let last = if self.is_anchored { from } else { self.text.len() };
        for start in from..=last {
            self.captures.clear();
            if let Some(end) = self.sequence(start, self.pattern, 0)? {
                return Ok(Some(start..end));
            }
        }
        Ok(None)
    }

    /// Counted from 0. A pattern with no captures has the whole match as its first.
    pub fn capture(&self, number: usize, whole: &Range<usize>) -> Fallible<Value<'a>> {
        match self.captures.get(number) {
            None if number == 0 => Ok(Value::Text(&self.text[whole.clone()])),
            None => Err(Fault::message("invalid capture index")),
            Some(Capture::Open(_)) => Err(Fault::message("unfinished capture")),
            Some(&Capture::Closed(start, end)) => Ok(Value::Text(&self.text[start..end])),
            Some(&Capture::Position(at)) => Ok(Value::Number(at as f64 + 1.0)),
        }
    }

    /// Pushes no fewer than `least`, and returns how many.
    pub fn push_captures(&self, lua: &Lua, whole: &Range<usize>, least: usize) -> Fallible<Index> {
        let count = self.captures.len().max(least);
        lua.reserve(count as Index)?;
        (0..count).map(|number| lua.give(self.capture(number, whole)?)).sum()
    }

    /// Where a match of `pattern` that starts at `at` ends. A failure leaves the captures as they were.
    fn sequence(&mut self, mut at: usize, mut pattern: &[u8], depth: usize) -> Fallible<Option<usize>> {
        if depth > MAX_CHOICES {
            return Err(Fault::message("pattern too complex"));
        }
        loop {
            self.thread.spend(2, 0)?;
            let rest = &self.text[at..];
            let (taken, after) = match pattern {
                [] => return Ok(Some(at)),
                [b'$'] => return Ok(rest.is_empty().then_some(at)),
                [b'(', b')', after @ ..] => return self.open(Capture::Position(at), at, after, depth + 1),
                [b'(', after @ ..] => return self.open(Capture::Open(at), at, after, depth + 1),
                [b')', after @ ..] => return self.close(at, after, depth + 1),
                [b'%', b'b', opener, closer, after @ ..] => {
                    let len = balanced_len(rest, *opener, *closer);
                    self.thread
                        .spend(len.unwrap_or(if rest.first() == Some(opener) { rest.len() } else { 0 }), 0)?;
                    (len, after)
                }
                [b'%', b'b', ..] => return Err(Fault::message("unbalanced pattern")),
                [b'%', b'f', b'[', ..] => {
                    let (set, after) = split_class(&pattern[2..])?;
                    self.thread.spend(set.len(), 0)?;
                    let [before, here] =
                        [self.text[..at].last(), rest.first()].map(|byte| is_in(set, *byte.unwrap_or(&0)));
                    ((here && !before).then_some(0), after)
                }
                [b'%', b'f', ..] => return Err(Fault::message("missing '[' after '%f' in pattern")),
                [b'%', digit @ b'0'..=b'9', after @ ..] => {
                    match self.captures.get(usize::from(digit.wrapping_sub(b'1'))) {
                        Some(&Capture::Closed(start, end)) => {
                            self.thread.spend((end - start) / 16, 0)?;
                            (rest.starts_with(&self.text[start..end]).then_some(end - start), after)
                        }
                        Some(Capture::Position(_)) => (None, after),
                        _ => return Err(Fault::message("invalid capture index")),
                    }
                }
                _ => match split_class(pattern)? {
                    (class, [b'-', after @ ..]) => return self.shortest(at, class, after, depth + 1),
                    (class, [mark @ (b'*' | b'+' | b'?'), after @ ..]) => {
                        let (least, most) =
                            (usize::from(*mark == b'+'), if *mark == b'?' { 1 } else { usize::MAX });
                        let mut len = 0;
                        while len < most && self.takes(class, at + len)? {
                            len += 1;
                        }
                        for len in (least + 1..=len).rev() {
                            if let Some(end) = self.sequence(at + len, after, depth + 1)? {
                                return Ok(Some(end));
                            }
                        }
                        ((len >= least).then_some(least), after)
                    }
                    (class, after) => (self.takes(class, at)?.then_some(1), after),
                },
            };
            let Some(taken) = taken else { return Ok(None) };
            (at, pattern) = (at + taken, after);
        }
    }

    #[inline]
    fn takes(&self, class: &[u8], at: usize) -> Fallible<bool> {
        self.thread.spend(class.len(), 0)?;
        Ok(self.text.get(at).is_some_and(|&byte| is_in(class, byte)))
    }

    fn shortest(
        &mut self,
        mut at: usize,
        class: &[u8],
        after: &[u8],
        depth: usize,
    ) -> Fallible<Option<usize>> {
        loop {
            let end = self.sequence(at, after, depth)?;
            if end.is_some() || !self.takes(class, at)? {
                return Ok(end);
            }
            at += 1;
        }
    }

    fn open(&mut self, capture: Capture, at: usize, after: &[u8], depth: usize) -> Fallible<Option<usize>> {
        self.captures.try_push(capture).map_err(|_| Fault::message("too many captures"))?;
        let end = self.sequence(at, after, depth)?;
        if end.is_none() {
            self.captures.pop();
        }
        Ok(end)
    }

    fn close(&mut self, at: usize, after: &[u8], depth: usize) -> Fallible<Option<usize>> {
        let innermost = self.captures.iter().enumerate().rev().find_map(|(number, capture)| match capture {
            Capture::Open(start) => Some((number, *start)),
            _ => None,
        });
        let (number, start) = innermost.ok_or_else(|| Fault::message("invalid pattern capture"))?;
        self.captures[number] = Capture::Closed(start, at);
        let end = self.sequence(at, after, depth)?;
        if end.is_none() {
            self.captures[number] = Capture::Open(start);
        }
        Ok(end)
    }
}

fn balanced_len(text: &[u8], opener: u8, closer: u8) -> Option<usize> {
    let mut depth = 1;
    let last = text.strip_prefix(&[opener])?.iter().position(|&byte| {
        depth += if byte == closer { -1 } else { i64::from(byte == opener) };
        depth == 0
    });
    Some(last? + 2)
}

/// The leading part that stands for one byte, and the rest.
#[inline]
fn split_class(pattern: &[u8]) -> Fallible<(&[u8], &[u8])> {
    let len = match pattern {
        [b'%'] => return Err(Fault::message("malformed pattern (ends with '%')")),
        [b'%', ..] => 2,
        [b'[', set @ ..] => {
            let first = 1 + usize::from(set.starts_with(b"^"));
            let mut at = first;
            loop {
                match pattern.get(at) {
                    None => return Err(Fault::message("malformed pattern (missing ']')")),
                    Some(b']') if at > first => break at + 1,
                    Some(byte) => at += 1 + usize::from(*byte == b'%'),
                }
            }
        }
        _ => 1,
    };
    Ok(pattern.split_at(len))
}

#[inline]
fn is_in(class: &[u8], byte: u8) -> bool {
    match class {
        [b'.'] => true,
        [b'%', name] => is_in_named(*name, byte),
        [b'[', b'^', set @ .., _] => !is_in_set(set, byte),
        [b'[', set @ .., _] => is_in_set(set, byte),
        _ => class[0] == byte,
    }
}

fn is_in_set(mut set: &[u8], byte: u8) -> bool {
    loop {
        let is_member;
        (is_member, set) = match set {
            [] => return false,
            [b'%', name, rest @ ..] => (is_in_named(*name, byte), rest),
            [first, b'-', last, rest @ ..] => ((*first..=*last).contains(&byte), rest),
            [member, rest @ ..] => (*member == byte, rest),
        };
        if is_member {
            return true;
        }
    }
}

fn is_in_named(name: u8, byte: u8) -> bool {
    let is_member = match name.to_ascii_lowercase() {
        b'a' => byte.is_ascii_alphabetic(),
        b'c' => byte.is_ascii_control(),
        b'd' => byte.is_ascii_digit(),
        b'l' => byte.is_ascii_lowercase(),
        b'p' => byte.is_ascii_punctuation(),
        b's' => matches!(byte, b' ' | b'\t'..=b'\r'),
        b'u' => byte.is_ascii_uppercase(),
        b'w' => byte.is_ascii_alphanumeric(),
        b'x' => byte.is_ascii_hexdigit(),
        b'z' => byte == 0,
        _ => return name == byte,
    };
    is_member != name.is_ascii_uppercase()
}
