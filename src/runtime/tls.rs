//! One connection's TLS session: ciphertext to and from the socket, plain bytes to and from the shard.

use std::io::{self, BufRead, IoSlice, Write};
use std::mem;

use bytes::Buf;

use crate::protocol::Output;

/// How much is encrypted ahead of the socket, which bounds the copy and the time that one step takes.
const STEP: usize = 128 * 1024;

pub struct Session {
    tls: rustls::Connection,
    /// What the shard has sent and is not encrypted yet.
    plain: Output,
    owes_sent: bool,
    has_ended: bool,
}

/// How the peer's side of a session ended: in order, or with an error.
pub type End = Option<io::Error>;

impl Session {
    pub fn new(tls: impl Into<rustls::Connection>) -> Box<Session> {
        let mut tls = tls.into();
        tls.set_buffer_limit(None);
        Box::new(Session { tls, plain: Output::default(), owes_sent: false, has_ended: false })
    }

    /// Appends to `plain` what the bytes hold. Anything after the end is ignored.
    pub fn decrypt(&mut self, mut bytes: &[u8], plain: &mut Vec<u8>) -> Option<End> {
        while !bytes.is_empty() && !self.has_ended {
            let end = match self.take_records(&mut bytes, plain) {
                Ok(false) => continue,
                Ok(true) => None,
                Err(error) => Some(error),
            };
            self.has_ended = true;
            return Some(end);
        }
        None
    }

    /// Returns whether the peer has closed.
    fn take_records(&mut self, bytes: &mut &[u8], plain: &mut Vec<u8>) -> io::Result<bool> {
        self.tls.read_tls(bytes)?;
        let state = self.tls.process_new_packets().map_err(io::Error::other)?;
        let mut reader = self.tls.reader();
        while let Ok(chunk @ [_, ..]) = reader.fill_buf() {
            plain.extend_from_slice(chunk);
            let len = chunk.len();
            reader.consume(len);
        }
        Ok(state.peer_has_closed())
    }

    pub fn take_output(&mut self, output: &mut Output) {
        assert!(!mem::replace(&mut self.owes_sent, true), "the last send has not completed");
        mem::swap(&mut self.plain, output);
    }

    /// Appends the session's own records, and once the handshake is over the next step of the shard's output.
    pub fn encrypt(&mut self, wire: &mut Output) {
        let mut room = if self.tls.is_handshaking() { 0 } else { STEP.min(self.plain.len()) };
        while room > 0 {
            let len = room.min(self.plain.chunk().len());
            self.tls.writer().write_all(&self.plain.chunk()[..len]).expect("its buffer has no limit");
            self.plain.advance(len);
            room -= len;
        }
        while self.tls.wants_write() {
            self.tls.write_tls(&mut Appender(wire)).expect("a queue takes any bytes");
        }
    }

    /// To ask when the socket has taken all that was encrypted. True once for each of the shard's sends.
    pub fn has_sent_output(&mut self) -> bool {
        self.plain.is_empty() && mem::take(&mut self.owes_sent)
    }

    /// Appends the last record: the alert that says what went wrong, or else the notice of closing.
    pub fn close(&mut self, wire: &mut Output) {
        self.plain.clear();
        self.tls.send_close_notify();
        self.encrypt(wire);
    }
}

struct Appender<'a>(&'a mut Output);

impl Write for Appender<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.put(bytes);
        Ok(bytes.len())
    }

    fn write_vectored(&mut self, slices: &[IoSlice]) -> io::Result<usize> {
        slices.iter().map(|slice| self.write(slice)).sum()
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
