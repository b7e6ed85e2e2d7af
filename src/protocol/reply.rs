//! Writes replies in the protocol version that a connection chose.

use bytes::{Buf, Bytes};

use super::{Output, format_double};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Protocol {
    #[default]
    Resp2 = 2,
    Resp3 = 3,
}

pub struct Reply<'a> {
    output: &'a mut Output,
    pub protocol: Protocol,
}

impl<'a> Reply<'a> {
    #[inline]
    pub fn new(output: &'a mut Output, protocol: Protocol) -> Self {
        Reply { output, protocol }
    }

    /// For a nested command, which may change the protocol of its own replies.
    #[inline]
    pub fn reborrow(&mut self) -> Reply<'_> {
        Reply { output: self.output, protocol: self.protocol }
    }

    /// How many bytes the connection has queued, this reply's included.
    pub fn queued(&self) -> usize {
        self.output.len()
    }

    /// Appends replies that were written elsewhere first, as when their number was not known.
    pub fn append(&mut self, replies: &mut Output) {
        replies.move_to(self.output, replies.len());
    }

    #[inline]
    pub fn ok(&mut self) {
        self.output.put(b"+OK\r\n");
    }

    pub fn status(&mut self, text: impl AsRef<[u8]>) {
        self.line(b"+", text.as_ref());
    }

    /// `text` starts with the error's code.
    pub fn error(&mut self, text: impl AsRef<[u8]>) {
        self.line(b"-", text.as_ref());
    }

    #[inline]
    pub fn integer(&mut self, value: i64) {
        self.header(b':', value);
    }

    #[inline]
    pub fn count(&mut self, value: usize) {
        self.integer(value as i64);
    }

    #[inline]
    pub fn bulk(&mut self, value: impl AsRef<[u8]>) {
        let value = value.as_ref();
        self.header(b'$', value.len() as i64);
        self.output.put(value);
        self.output.put(b"\r\n");
    }

    pub fn shared_bulk(&mut self, value: Bytes) {
        self.header(b'$', value.len() as i64);
        self.output.put_shared(value);
        self.output.put(b"\r\n");
    }

    /// Text for people, which RESP3 clients print unquoted.
    pub fn verbatim(&mut self, text: &str) {
        if self.protocol == Protocol::Resp2 {
            return self.bulk(text);
        }
        self.header(b'=', text.len() as i64 + 4);
        for part in ["txt:", text, "\r\n"] {
            self.output.put(part.as_bytes());
        }
    }

    #[inline]
    pub fn null(&mut self) {
        match self.protocol {
            Protocol::Resp2 => self.output.put(b"$-1\r\n"),
            Protocol::Resp3 => self.output.put(b"_\r\n"),
        }
    }

    pub fn null_array(&mut self) {
        match self.protocol {
            Protocol::Resp2 => self.output.put(b"*-1\r\n"),
            Protocol::Resp3 => self.null(),
        }
    }

    #[inline]
    pub fn optional_bulk(&mut self, value: Option<impl AsRef<[u8]>>) {
        match value {
            Some(value) => self.bulk(value),
            None => self.null(),
        }
    }

    pub fn double(&mut self, value: f64) {
        self.spelled_double(&format_double(value));
    }

    pub fn spelled_double(&mut self, text: &str) {
        match self.protocol {
            Protocol::Resp2 => self.bulk(text),
            Protocol::Resp3 => self.line(b",", text.as_bytes()),
        }
    }

    /// An array that the client did not ask for just now.
    pub fn push(&mut self, len: usize) {
        self.header(if self.protocol == Protocol::Resp2 { b'*' } else { b'>' }, len as i64);
    }

    /// Starts a list of `pairs` pairs, which is flat in RESP2. Each must start with `pair`.
    pub fn pairs(&mut self, pairs: usize) {
        self.array(if self.protocol == Protocol::Resp2 { pairs * 2 } else { pairs });
    }

    pub fn pair(&mut self) {
        if self.protocol == Protocol::Resp3 {
            self.array(2);
        }
    }

    #[inline]
    pub fn array(&mut self, len: usize) {
        self.header(b'*', len as i64);
    }

    pub fn bulks(&mut self, values: impl IntoIterator<Item: AsRef<[u8]>, IntoIter: ExactSizeIterator>) {
        let values = values.into_iter();
        self.array(values.len());
        values.for_each(|value| self.bulk(value));
    }

    pub fn map(&mut self, pairs: usize) {
        match self.protocol {
            Protocol::Resp2 => self.array(pairs * 2),
            Protocol::Resp3 => self.header(b'%', pairs as i64),
        }
    }

    pub fn set(&mut self, len: usize) {
        self.header(if self.protocol == Protocol::Resp2 { b'*' } else { b'~' }, len as i64);
    }

    /// Writes a map's key, ready for its value.
    pub fn field(&mut self, name: &str) -> &mut Self {
        self.bulk(name);
        self
    }

    #[inline]
    fn header(&mut self, kind: u8, number: i64) {
        match number {
            0..=9 => self.output.put(&[kind, b'0' + number as u8, b'\r', b'\n']),
            10..=99 => {
                self.output.put(&[kind, b'0' + number as u8 / 10, b'0' + number as u8 % 10, b'\r', b'\n'])
            }
            _ => {
                self.output.put(&[kind]);
                self.output.put(itoa::Buffer::new().format(number).as_bytes());
                self.output.put(b"\r\n");
            }
        }
    }

    /// Line breaks become spaces, so that a user's text cannot forge a second reply.
    fn line(&mut self, kind: &[u8], text: &[u8]) {
        self.output.put(kind);
        for (index, part) in text.split(|byte| matches!(byte, b'\r' | b'\n')).enumerate() {
            if index > 0 {
                self.output.put(b" ");
            }
            self.output.put(part);
        }
        self.output.put(b"\r\n");
    }
}

/// A command as a client sends it.
pub fn encode_request(words: &[impl AsRef<[u8]>]) -> Bytes {
    let mut output = Output::default();
    Reply::new(&mut output, Protocol::Resp2).bulks(words);
    output.copy_to_bytes(output.len())
}
