//! Finds requests in a connection's input. Nothing is reserved for a claimed length, and a request
//! that arrives in many pieces is walked twice at most.

use std::fmt;

use super::{Span, inline, parse_integer};

/// The longest inline command or length line.
const MAX_LINE: usize = 64 * 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ProtocolError {
    InlineTooBig,
    UnbalancedQuotes,
    CountLineTooBig,
    InvalidCount,
    LengthLineTooBig,
    InvalidLength,
    ExpectedBulk(u8),
    MissingTerminator,
    UnauthenticatedCount,
    UnauthenticatedLength,
}

impl fmt::Display for ProtocolError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Protocol error: ")?;
        f.write_str(match self {
            Self::InlineTooBig => "too big inline request",
            Self::UnbalancedQuotes => "unbalanced quotes in request",
            Self::CountLineTooBig => "too big mbulk count string",
            Self::InvalidCount => "invalid multibulk length",
            Self::LengthLineTooBig => "too big bulk count string",
            Self::InvalidLength => "invalid bulk length",
            Self::MissingTerminator => "invalid CRLF in request",
            Self::UnauthenticatedCount => "unauthenticated multibulk length",
            Self::UnauthenticatedLength => "unauthenticated bulk length",
            Self::ExpectedBulk(found) => return write!(f, "expected '$', got '{}'", char::from(*found)),
        })
    }
}

/// A whole request. It may have no words, like a blank line.
#[derive(Clone, Copy, Debug)]
pub struct Request {
    /// Where the next request starts.
    pub end: usize,
    /// Its spans point into the buffer of unquoted words, not into the input.
    pub inline: bool,
}

#[derive(Default)]
pub struct Parser {
    /// For a request seen in part: the bytes of it that were checked, and the words still due.
    partial: Option<(usize, usize)>,
}

type Parsed<T> = Result<Option<T>, ProtocolError>;

impl Parser {
    /// Reads the request at `start` and appends its words to `spans`, or returns `None` and leaves
    /// `spans` alone. After `None`, the next call must be for the same request.
    #[inline]
    pub fn parse(
        &mut self,
        input: &[u8],
        start: usize,
        max_bulk: usize,
        spans: &mut Vec<Span>,
        unquoted: &mut Vec<u8>,
    ) -> Parsed<Request> {
        let kept = spans.len();
        let parsed = match input.get(start) {
            None => return Ok(None),
            Some(b'*') => self.multibulk(input, start, max_bulk, spans),
            Some(_) => inline_line(input, start, spans, unquoted),
        };
        if !matches!(parsed, Ok(Some(_))) {
            spans.truncate(kept);
        }
        parsed
    }

    #[inline]
    fn multibulk(
        &mut self,
        input: &[u8],
        start: usize,
        max_bulk: usize,
        spans: &mut Vec<Span>,
    ) -> Parsed<Request> {
        if let Some((checked, due)) = self.partial.take()
            && self.bulks(input, start, start + checked, due, max_bulk, |_| ())?.is_none()
        {
            return Ok(None);
        }
        let Some((count, at)) = number_line(input, start, ProtocolError::CountLineTooBig)? else {
            return Ok(None);
        };
        let count = count.filter(|&count| count <= i64::from(i32::MAX)).ok_or(ProtocolError::InvalidCount)?;
        let end = self.bulks(input, start, at, count.max(0) as usize, max_bulk, |span| spans.push(span))?;
        Ok(end.map(|end| Request { end, inline: false }))
    }

    #[inline]
    fn bulks(
        &mut self,
        input: &[u8],
        start: usize,
        mut at: usize,
        count: usize,
        max_bulk: usize,
        mut found: impl FnMut(Span),
    ) -> Parsed<usize> {
        for due in (1..=count).rev() {
            let Some((body, len)) = bulk(input, at, max_bulk)? else {
                self.partial = Some((at - start, due));
                return Ok(None);
            };
            found(Span::new(body, len));
            at = body + len + 2;
        }
        Ok(Some(at))
    }
}

/// Refuses the request at `start` if it claims more than a client with no login needs. Its other faults
/// are left to the parser.
#[cold]
pub fn check_small(input: &[u8], start: usize, max_words: i64) -> Result<(), ProtocolError> {
    const MAX_WORD_LEN: i64 = 16 * 1024;
    let claim = |at: usize, kind: u8| {
        input.get(at).filter(|&&first| first == kind)?;
        let (number, end) = number_line(input, at, ProtocolError::InvalidLength).ok()??;
        Some((number.filter(|&number| number >= 0)?, end))
    };
    let Some((count, mut at)) = claim(start, b'*') else { return Ok(()) };
    if count > max_words {
        return Err(ProtocolError::UnauthenticatedCount);
    }
    for _ in 0..count {
        match claim(at, b'$') {
            None => break,
            Some((len, _)) if len > MAX_WORD_LEN => return Err(ProtocolError::UnauthenticatedLength),
            Some((len, body)) => at = body + len as usize + 2,
        }
    }
    Ok(())
}

/// The start and length of the body of the bulk string at `at`.
#[inline]
fn bulk(input: &[u8], at: usize, max_bulk: usize) -> Parsed<(usize, usize)> {
    let Some((len, body)) = number_line(input, at, ProtocolError::LengthLineTooBig)? else {
        return Ok(None);
    };
    if input[at] != b'$' {
        return Err(ProtocolError::ExpectedBulk(input[at]));
    }
    let len = len.and_then(|len| usize::try_from(len).ok()).filter(|&len| len <= max_bulk);
    let len = len.ok_or(ProtocolError::InvalidLength)?;
    match input.get(body + len..body + len + 2) {
        None => Ok(None),
        Some(b"\r\n") => Ok(Some((body, len))),
        Some(_) => Err(ProtocolError::MissingTerminator),
    }
}

/// The number after the type byte at `at`, if it is one, and where its line ends.
#[inline]
fn number_line(input: &[u8], at: usize, too_big: ProtocolError) -> Parsed<(Option<i64>, usize)> {
    let line = &input[at..];
    let digit = |byte: &u8| i64::from(byte - b'0');
    match line {
        [b'$' | b'*', ones @ b'0'..=b'9', b'\r', _, ..] => return Ok(Some((Some(digit(ones)), at + 4))),
        [b'$' | b'*', tens @ b'1'..=b'9', ones @ b'0'..=b'9', b'\r', _, ..] => {
            return Ok(Some((Some(digit(tens) * 10 + digit(ones)), at + 5)));
        }
        _ => {}
    }
    match memchr::memchr(b'\r', line) {
        Some(end) if end + 1 < line.len() => {
            Ok(Some((line.get(1..end).and_then(parse_integer), at + end + 2)))
        }
        None if line.len() > MAX_LINE => Err(too_big),
        _ => Ok(None),
    }
}

fn inline_line(input: &[u8], start: usize, spans: &mut Vec<Span>, unquoted: &mut Vec<u8>) -> Parsed<Request> {
    let rest = &input[start..];
    match memchr::memchr(b'\n', &rest[..rest.len().min(MAX_LINE + 1)]) {
        Some(len) => {
            inline::split(&rest[..len], unquoted, spans).ok_or(ProtocolError::UnbalancedQuotes)?;
            Ok(Some(Request { end: start + len + 1, inline: true }))
        }
        None if rest.len() > MAX_LINE => Err(ProtocolError::InlineTooBig),
        None => Ok(None),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::{Args, encode_request};

    /// Parses `stream` as it arrives `step` bytes at a time.
    fn requests(stream: &[u8], step: usize) -> Result<Vec<Vec<Vec<u8>>>, ProtocolError> {
        let (mut parser, mut start, mut found) = (Parser::default(), 0, Vec::new());
        for arrived in (0..stream.len() + step).step_by(step) {
            let input = &stream[..arrived.min(stream.len())];
            let (mut spans, mut unquoted) = (Vec::new(), Vec::new());
            while let Some(request) = parser.parse(input, start, 1000, &mut spans, &mut unquoted)? {
                let bytes = if request.inline { &unquoted } else { input };
                found.push(Args::new(bytes, &spans).map(<[u8]>::to_vec).collect());
                spans.clear();
                start = request.end;
            }
        }
        Ok(found)
    }

    #[test]
    fn requests_survive_any_split() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let sent: Vec<Vec<Vec<u8>>> = (0..rng.usize(1..5))
                .map(|_| {
                    (0..rng.usize(..14))
                        .map(|_| (0..rng.usize(..130)).map(|_| rng.u8(..)).collect())
                        .collect()
                })
                .collect();
            let stream: Vec<u8> = sent.iter().flat_map(|words| encode_request(words)).collect();
            assert_eq!(requests(&stream, rng.usize(1..40)), Ok(sent));
        }
    }

    #[test]
    fn inline_words_are_unquoted() {
        let found = requests(b"set  \"a \\x41\\n\" 'it\\'s' k\"v\"\r\n\nPING\n", 1).unwrap();
        assert_eq!(found[0], [&b"set"[..], b"a A\n", b"it's", b"kv"]);
        assert!(found[1].is_empty());
        assert_eq!(found[2], [b"PING"]);
    }

    #[test]
    fn malformed_requests_are_named() {
        use ProtocolError::*;
        for (stream, error) in [
            (&b"*x\r\n"[..], InvalidCount),
            (b"*2147483648\r\n", InvalidCount),
            (b"*1\r\n+a\r\n", ExpectedBulk(b'+')),
            (b"*1\r\n\r\n", ExpectedBulk(b'\r')),
            (b"*1\r\n$-1\r\n", InvalidLength),
            (b"*1\r\n$1001\r\n", InvalidLength),
            (b"*1\r\n$1\r\nabc\r\n", MissingTerminator),
            (b"get \"a\r\n", UnbalancedQuotes),
            (b"get \"a\"b\r\n", UnbalancedQuotes),
        ] {
            assert_eq!(requests(stream, 1), Err(error));
        }
        assert_eq!(requests(&[b'a'; MAX_LINE + 1], 4096), Err(InlineTooBig));
    }
}
