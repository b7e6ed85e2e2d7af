//! The words of one request, borrowed from the bytes that it arrived in.

/// Where a word lies in its buffer. The query buffer limit keeps both numbers in range.
#[derive(Clone, Copy, Debug, Default)]
pub struct Span {
    start: u32,
    len: u32,
}

impl Span {
    pub fn new(start: usize, len: usize) -> Span {
        Span { start: start as u32, len: len as u32 }
    }
}

/// A cursor over words. Indexing and `len` count from the cursor.
#[derive(Clone, Copy)]
pub struct Args<'a> {
    bytes: &'a [u8],
    spans: &'a [Span],
}

impl<'a> Args<'a> {
    pub fn new(bytes: &'a [u8], spans: &'a [Span]) -> Self {
        Args { bytes, spans }
    }

    #[inline]
    pub fn at(&self, index: usize) -> &'a [u8] {
        let Span { start, len } = self.spans[index];
        &self.bytes[start as usize..][..len as usize]
    }

    /// The next word, which the command's arity guarantees.
    #[inline]
    pub fn word(&mut self) -> &'a [u8] {
        self.next().expect("the command table checked the arity")
    }

    #[inline]
    pub fn after(self, words: usize) -> Self {
        Args { bytes: self.bytes, spans: &self.spans[words..] }
    }

    /// The `count` words from `index` on.
    #[inline]
    pub fn window(self, index: usize, count: usize) -> Self {
        Args { bytes: self.bytes, spans: &self.spans[index..index + count] }
    }

    pub fn is_empty(&self) -> bool {
        self.spans.is_empty()
    }
}

impl<'a> Iterator for Args<'a> {
    type Item = &'a [u8];

    #[inline]
    fn next(&mut self) -> Option<&'a [u8]> {
        let word = (!self.spans.is_empty()).then(|| self.at(0))?;
        self.spans = &self.spans[1..];
        Some(word)
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.spans.len(), Some(self.spans.len()))
    }
}

impl ExactSizeIterator for Args<'_> {}

/// Words that are kept beyond their request, or made up by the server.
#[derive(Clone, Default)]
pub struct Words {
    bytes: Vec<u8>,
    spans: Vec<Span>,
}

impl Words {
    /// Spans cannot reach further.
    pub const MAX_BYTES: usize = u32::MAX as usize;

    #[inline]
    pub fn push(&mut self, word: &[u8]) {
        assert!(self.bytes.len() + word.len() <= Words::MAX_BYTES);
        self.spans.push(Span::new(self.bytes.len(), word.len()));
        self.bytes.extend_from_slice(word);
    }

    pub fn clear(&mut self) {
        self.bytes.clear();
        self.spans.clear();
    }

    pub fn memory_usage(&self) -> usize {
        self.bytes.len() + size_of_val(&self.spans[..])
    }

    #[inline]
    pub fn args(&self) -> Args<'_> {
        Args::new(&self.bytes, &self.spans)
    }
}

impl<Word: AsRef<[u8]>> FromIterator<Word> for Words {
    fn from_iter<Source: IntoIterator<Item = Word>>(source: Source) -> Words {
        let mut words = Words::default();
        source.into_iter().for_each(|word| words.push(word.as_ref()));
        words
    }
}

/// Accepts only the canonical spelling, as Redis does: no `+`, spaces, leading zeros or `-0`.
#[inline]
pub fn parse_integer(text: &[u8]) -> Option<i64> {
    let (negative, digits) = match text {
        b"0" => return Some(0),
        [b'-', digits @ ..] => (true, digits),
        digits => (false, digits),
    };
    if !matches!(digits.first(), Some(b'1'..=b'9')) || digits.len() > 19 {
        return None;
    }
    let mut magnitude = 0u64;
    for digit in digits {
        if !digit.is_ascii_digit() {
            return None;
        }
        magnitude = magnitude * 10 + u64::from(digit - b'0');
    }
    if negative { 0i64.checked_sub_unsigned(magnitude) } else { magnitude.try_into().ok() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn integers_are_canonical_and_in_range() {
        for value in [0, 1, -1, 10, i64::MAX, i64::MIN] {
            assert_eq!(parse_integer(value.to_string().as_bytes()), Some(value));
        }
        for text in
            ["", "-", "-0", "+1", "01", " 1", "1 ", "1.0", "9223372036854775808", "-9223372036854775809"]
        {
            assert_eq!(parse_integer(text.as_bytes()), None, "{text:?}");
        }
    }
}
