//! The footer of a `DUMP` or `FUNCTION DUMP` payload: the RDB version, then a checksum of all before it.

use crc::{CRC_64_REDIS, Crc, Table};

use super::{Dialect, Loaded, Reader, Result, ensure, read_value};
use crate::store::Thresholds;

pub static CHECKSUM: Crc<u64, Table<16>> = Crc::<u64, Table<16>>::new(&CRC_64_REDIS);

pub const REDIS_8_8: u16 = 14;
pub const VALKEY_9: u16 = 80;

/// Appends the footer.
pub fn seal(body: &mut Vec<u8>) {
    seal_as(Dialect::Redis70, body);
}

pub(super) fn seal_as(dialect: Dialect, body: &mut Vec<u8>) {
    body.extend((dialect as u16).to_le_bytes());
    body.extend(CHECKSUM.checksum(body).to_le_bytes());
}

/// What precedes the footer, if the checksum is right and the version is one that we read.
pub fn unseal(payload: &[u8]) -> Option<&[u8]> {
    let (covered, checksum) = payload.split_last_chunk()?;
    let (body, version) = covered.split_last_chunk()?;
    let is_known = matches!(u16::from_le_bytes(*version), 0..=REDIS_8_8 | VALKEY_9);
    (is_known && CHECKSUM.checksum(covered) == u64::from_le_bytes(*checksum)).then_some(body)
}

/// `None` if `unseal` refuses it.
pub fn read_payload<'a>(payload: &'a [u8], thresholds: &Thresholds) -> Option<Result<Loaded<'a>>> {
    let mut input = Reader(unseal(payload)?);
    let version = u16::from_le_bytes(*payload[input.0.len()..].first_chunk()?);
    let value = input.byte().and_then(|tag| read_value(&mut input, tag, version, thresholds));
    Some(value.and_then(|value| ensure(input.is_empty()).map(|()| value)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_footer_of_redis_passes() {
        let payload = b"\x1c\x01\x00\x00\x03\x01x\x0e\x00\xadV\x8e\x03\x97b\x8e\x9c";
        assert_eq!(unseal(payload), Some(&payload[..7]));
    }

    #[test]
    fn any_change_breaks_the_seal() {
        let mut payload = b"body".to_vec();
        seal(&mut payload);
        assert_eq!(unseal(&payload), Some(&b"body"[..]));
        for at in 0..payload.len() {
            let mut changed = payload.clone();
            changed[at] ^= 1;
            assert_eq!((unseal(&changed), unseal(&payload[..at])), (None, None));
        }
    }
}
