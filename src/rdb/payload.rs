//! The footer of a `DUMP` or `FUNCTION DUMP` payload: the RDB version, then a checksum of all before it.

use crc::{CRC_64_REDIS, Crc, Table};

use super::Dialect;

pub static CHECKSUM: Crc<u64, Table<16>> = Crc::<u64, Table<16>>::new(&CRC_64_REDIS);

pub const REDIS_8_8: u16 = 14;
pub const VALKEY_9: u16 = 80;

/// Appends the footer.
pub fn seal(body: &mut Vec<u8>) {
    body.extend((Dialect::Redis70 as u16).to_le_bytes());
    body.extend(CHECKSUM.checksum(body).to_le_bytes());
}

/// What precedes the footer, if the checksum is right and the version is one that we read.
pub fn unseal(payload: &[u8]) -> Option<&[u8]> {
    let (covered, checksum) = payload.split_last_chunk()?;
    let (body, version) = covered.split_last_chunk()?;
    let is_known = matches!(u16::from_le_bytes(*version), 0..=REDIS_8_8 | VALKEY_9);
    (is_known && CHECKSUM.checksum(covered) == u64::from_le_bytes(*checksum)).then_some(body)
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
