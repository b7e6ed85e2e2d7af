//! Lengths and strings, which everything else in RDB is made of.

use std::borrow::Cow;

use bytes::BufMut;

use super::lzf::Compressor;
use super::{Error, Result, ensure};
use crate::protocol::parse_integer;
use crate::store::MAX_VALUE_LEN;

const LENGTH_14: u8 = 0x40;
const LENGTH_32: u8 = 0x80;
const LENGTH_64: u8 = 0x81;
const INT_8: u8 = 0xc0;
const INT_16: u8 = 0xc1;
const INT_32: u8 = 0xc2;
const LZF: u8 = 0xc3;

/// LZF's longest back reference makes 264 bytes out of three.
const MAX_LZF_RATIO: u64 = 88;

pub fn write_length(out: &mut Vec<u8>, length: u64) {
    match length {
        ..0x40 => out.push(length as u8),
        0x40..0x4000 => out.extend([LENGTH_14 | (length >> 8) as u8, length as u8]),
        0x4000..0x1_0000_0000 => {
            out.push(LENGTH_32);
            out.put_u32(length as u32);
        }
        _ => {
            out.push(LENGTH_64);
            out.put_u64(length);
        }
    }
}

pub fn write_string(out: &mut Vec<u8>, string: &[u8]) {
    write_length(out, string.len() as u64);
    out.extend_from_slice(string);
}

/// Writes strings in their shortest form, or all plainly.
#[derive(Default)]
pub struct StringWriter {
    compressor: Option<Compressor>,
    compressed: Vec<u8>,
    /// How many bytes LZF has spared.
    pub saved: u64,
}

impl StringWriter {
    /// Shorter strings gain nothing from LZF.
    pub const WORTH_COMPRESSING: usize = 21;

    pub fn new(compresses: bool) -> StringWriter {
        StringWriter { compressor: compresses.then(Compressor::default), ..StringWriter::default() }
    }

    pub fn write(&mut self, out: &mut Vec<u8>, string: &[u8]) {
        let Some(compressor) = self.compressor.as_mut().filter(|_| string.len() >= Self::WORTH_COMPRESSING)
        else {
            return if self.compressor.is_some() {
                write_short(out, string)
            } else {
                write_string(out, string)
            };
        };
        let compressed = &mut self.compressed;
        compressed.clear();
        compressor.compress(string, compressed);
        if compressed.len() + 4 > string.len() {
            return write_string(out, string);
        }
        self.saved += (string.len() - compressed.len()) as u64;
        out.push(LZF);
        [compressed.len(), string.len()].into_iter().for_each(|len| write_length(out, len as u64));
        out.extend_from_slice(compressed);
    }
}

/// As a number, if it is one.
#[inline]
pub fn write_short(out: &mut Vec<u8>, string: &[u8]) {
    let number = parse_integer(string).and_then(|number| i32::try_from(number).ok());
    let (tag, width) = match number {
        None => return write_string(out, string),
        Some(-0x80..0x80) => (INT_8, 1),
        Some(-0x8000..0x8000) => (INT_16, 2),
        Some(_) => (INT_32, 4),
    };
    out.push(tag);
    out.extend(number.iter().flat_map(|number| number.to_le_bytes()).take(width));
}

/// Holds the input that is still to be read.
#[derive(Clone, Copy)]
pub struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn bytes(&mut self, len: u64) -> Result<&'a [u8]> {
        self.0.split_off(..len as usize).ok_or(Error::Truncated)
    }

    pub fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        let (array, rest) = self.0.split_first_chunk().ok_or(Error::Truncated)?;
        self.0 = rest;
        Ok(*array)
    }

    pub fn byte(&mut self) -> Result<u8> {
        self.array().map(u8::from_le_bytes)
    }

    /// A little-endian integer of one to eight bytes.
    pub fn signed(&mut self, width: usize) -> Result<i64> {
        let mut bytes = [0; 8];
        bytes[8 - width..].copy_from_slice(self.bytes(width as u64)?);
        Ok(i64::from_le_bytes(bytes) >> (64 - 8 * width))
    }

    pub fn length(&mut self) -> Result<u64> {
        match self.byte()? {
            short @ ..LENGTH_14 => Ok(short.into()),
            high @ LENGTH_14..LENGTH_32 => Ok(u16::from_be_bytes([high ^ LENGTH_14, self.byte()?]).into()),
            LENGTH_32 => Ok(u32::from_be_bytes(self.array()?).into()),
            LENGTH_64 => Ok(u64::from_be_bytes(self.array()?)),
            _ => Err(Error::Malformed),
        }
    }

    /// In any encoding: plain, an integer, or compressed.
    pub fn string(&mut self) -> Result<Cow<'a, [u8]>> {
        let mut plain = *self;
        match self.byte()? {
            tag @ (INT_8 | INT_16 | INT_32) => {
                Ok(self.signed(1 << (tag - INT_8))?.to_string().into_bytes().into())
            }
            LZF => {
                let (compressed_len, len) = (self.length()?, self.length()?);
                let compressed = self.bytes(compressed_len)?;
                ensure(len <= (compressed_len * MAX_LZF_RATIO).min(MAX_VALUE_LEN as u64))?;
                let string = super::lzf::expand(compressed, len as usize).ok_or(Error::Malformed)?;
                ensure(string.len() as u64 == len).map(|()| string.into())
            }
            _ => {
                let len = plain.length()?;
                ensure(len <= MAX_VALUE_LEN as u64)?;
                *self = plain;
                self.bytes(len).map(Cow::from)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lengths_round_trip_at_every_boundary() {
        for length in [0, 63, 64, 16383, 16384, u32::MAX.into(), 1 << 32, u64::MAX] {
            let mut bytes = Vec::new();
            write_length(&mut bytes, length);
            assert_eq!(Reader(&bytes).length(), Ok(length));
            assert_eq!(Reader(&bytes[..bytes.len() - 1]).length(), Err(Error::Truncated));
        }
    }

    #[test]
    fn each_string_takes_its_shortest_form() {
        let (mut writer, long) = (StringWriter::new(true), "x".repeat(64));
        for (string, len) in [
            ("-128", 2),
            ("128", 3),
            ("-32769", 5),
            ("2147483648", 11),
            ("007", 4),
            ("-0", 3),
            (&long, 9),
            ("the quick brown fox jumps", 26),
        ] {
            let mut bytes = Vec::new();
            writer.write(&mut bytes, string.as_bytes());
            assert_eq!((Reader(&bytes).string(), bytes.len()), (Ok(string.as_bytes().into()), len));
        }
    }

    #[test]
    fn strings_are_read_in_every_encoding() {
        let read = |bytes: &[u8]| Reader(bytes).string().map(Cow::into_owned);
        assert_eq!(read(b"\x02hi"), Ok("hi".into()));
        assert_eq!(read(b"\xc0\xff"), Ok("-1".into()));
        assert_eq!(read(b"\xc1\x39\x30"), Ok("12345".into()));
        assert_eq!(read(b"\xc2\x00\x00\x00\x80"), Ok("-2147483648".into()));
        assert_eq!(read(b"\xc3\x05\x0b\x00a\xe0\x01\x00"), Ok("a".repeat(11).into()));
        assert_eq!(read(b"\xc3\x05\x0c\x00a\xe0\x01\x00"), Err(Error::Malformed));
        assert_eq!(read(b"\xc3\x05\x80\x7f\x00\x00\x00\x00a\xe0\x01\x00"), Err(Error::Malformed));
        assert_eq!(read(b"\x80\x7f\x00\x00\x00a"), Err(Error::Truncated));
    }
}
