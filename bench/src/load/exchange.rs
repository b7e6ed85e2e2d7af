//! Requests, with the replies that they must get. Checking is a comparison of bytes, which costs less than parsing.

use anyhow::{Result, bail};

pub const KEY_LEN: usize = 11;
/// A key is `key:` and seven digits.
pub const MAX_KEYS: usize = 10_000_000;

#[derive(Default)]
pub struct Exchange {
    requests: Vec<u8>,
    replies: Vec<u8>,
    checked: usize,
}

/// A value of this size, encoded.
pub fn value_of(size: usize) -> Vec<u8> {
    format!("${size}\r\n{}\r\n", "v".repeat(size)).into_bytes()
}

impl Exchange {
    pub fn clear(&mut self) {
        self.requests.clear();
        self.replies.clear();
        self.checked = 0;
    }

    pub fn requests(&self) -> &[u8] {
        &self.requests
    }

    #[inline]
    pub fn add(&mut self, request: &[u8], reply: &[u8]) {
        self.requests.extend_from_slice(request);
        self.replies.extend_from_slice(reply);
    }

    #[inline]
    pub fn set(&mut self, key: usize, value: &[u8]) {
        self.add(b"*3\r\n$3\r\nSET\r\n", b"+OK\r\n");
        self.put_key(key);
        self.requests.extend_from_slice(value);
    }

    pub fn mset(&mut self, keys: [usize; 4], value: &[u8]) {
        self.add(b"*9\r\n$4\r\nMSET\r\n", b"+OK\r\n");
        for key in keys {
            self.put_key(key);
            self.requests.extend_from_slice(value);
        }
    }

    #[inline]
    pub fn get(&mut self, key: usize, value: &[u8]) {
        self.add(b"*2\r\n$3\r\nGET\r\n", value);
        self.put_key(key);
    }

    #[inline]
    pub fn wait(&mut self) {
        self.add(b"*3\r\n$4\r\nWAIT\r\n$1\r\n1\r\n$4\r\n5000\r\n", b":1\r\n");
    }

    pub fn wait_aof(&mut self) {
        self.add(b"*4\r\n$7\r\nWAITAOF\r\n$1\r\n1\r\n$1\r\n0\r\n$1\r\n0\r\n", b"*2\r\n:1\r\n:0\r\n");
    }

    #[inline]
    fn put_key(&mut self, key: usize) {
        let (mut encoded, mut rest) = (*b"$11\r\nkey:0000000\r\n", key as u32);
        for digit in encoded[9..16].iter_mut().rev() {
            (*digit, rest) = (b'0' + (rest % 10) as u8, rest / 10);
        }
        self.requests.extend_from_slice(&encoded);
    }

    /// Takes the next bytes from the server, and returns whether every reply is in.
    pub fn check(&mut self, received: &[u8]) -> Result<bool> {
        let due = &self.replies[self.checked..];
        if !due.starts_with(received)
            && let Some(wrong) = (0..received.len()).find(|&at| !self.allows(self.checked + at, received[at]))
        {
            let line = received[..wrong].iter().rposition(|&byte| byte == b'\n').map_or(0, |end| end + 1);
            let show = |bytes: &[u8]| {
                let first = bytes[line..].split(|&byte| byte == b'\r').next().unwrap_or_default();
                first[..first.len().min(200)].escape_ascii().to_string()
            };
            bail!("the server replied \"{}\" where \"{}\" was due", show(received), show(due));
        }
        self.checked += received.len();
        Ok(self.checked == self.replies.len())
    }

    /// More replicas may confirm a write than were asked for, up to nine.
    fn allows(&self, at: usize, byte: u8) -> bool {
        let is_count = || at > 0 && self.replies[at - 1] == b':';
        self.replies.get(at).is_some_and(|&due| byte == due || is_count() && (due..=b'9').contains(&byte))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn set_wait_get() -> Exchange {
        let (mut exchange, value) = (Exchange::default(), value_of(3));
        exchange.set(1, &value);
        exchange.wait();
        exchange.get(1, &value);
        exchange
    }

    #[test]
    fn right_replies_pass_however_they_are_split() {
        for replies in [b"+OK\r\n:1\r\n$3\r\nvvv\r\n", b"+OK\r\n:2\r\n$3\r\nvvv\r\n"] {
            for split in 0..replies.len() {
                let mut exchange = set_wait_get();
                assert!(!exchange.check(&replies[..split]).unwrap());
                assert!(exchange.check(&replies[split..]).unwrap());
            }
        }
    }

    #[test]
    fn wrong_replies_are_named() {
        for (replies, got, due) in [
            ("-OOM no room\r\n", "-OOM no room", "+OK"),
            ("+OK\r\n:0\r\n", ":0", ":1"),
            ("+OK\r\n:1\r\n$-1\r\n", "$-1", "$3"),
            ("+OK\r\n:1\r\n$4\r\n", "$4", "$3"),
            ("+OK\r\n:1\r\n$3\r\nvxv\r\n", "vxv", "vvv"),
            ("+OK\r\n:1\r\n$3\r\nvvv\r\n+OK\r\n", "+OK", ""),
        ] {
            let error = set_wait_get().check(replies.as_bytes()).unwrap_err();
            assert_eq!(error.to_string(), format!("the server replied \"{got}\" where \"{due}\" was due"));
        }
    }

    #[test]
    fn a_write_that_missed_the_disk_is_wrong() {
        let mut exchange = Exchange::default();
        exchange.wait_aof();
        assert!(exchange.check(b"*2\r\n:0\r\n:1\r\n").is_err());
        assert!(exchange.check(b"*2\r\n:1\r\n:1\r\n").unwrap());
    }
}
