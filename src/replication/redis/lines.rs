//! Reads the lines that Redis answers with.

use bytes::Bytes;

use crate::protocol::Input;

pub(super) const MAX_LINE: usize = 4096;

/// The next line that is not blank, with its end. Redis sends blank ones to show that it is alive.
pub fn take_line<const KEPT: usize>(input: &mut Input<KEPT>) -> Result<Option<Bytes>, String> {
    while let Some(end) = memchr::memchr(b'\n', input) {
        let line = input.take(end + 1);
        if !line.trim_ascii().is_empty() {
            return Ok(Some(line));
        }
    }
    if input.len() > MAX_LINE { Err("it sent a line that is too long".into()) } else { Ok(None) }
}
