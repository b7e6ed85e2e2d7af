//! The messages of a link after its handshake. Numbers are little-endian.

use std::time::Duration;

use bytes::{Buf, BufMut, Bytes};

use crate::base::Offset;
use crate::store::{Effects, Scope, SlotRange};

/// Set in a header's first slot.
const SCATTERED: u16 = 1 << 15;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// One part of the batch that `offset` numbers.
    Frame = 1,
    SnapshotChunk = 2,
    SnapshotEnd = 3,
    /// With 1 in `parts`, it says that this server takes `EVENTS_REQUEST` and hears of a different setting, and has lines of
    /// its settings in place of effects. Those with a higher `offset` are newer.
    Heartbeat = 4,
    /// Asks for the log to be synced up to `offset`.
    SyncRequest = 5,
    /// The addresses of the other replicas. A list with a higher `offset` is newer.
    Siblings = 6,
    /// A `SnapshotChunk` as the length of its effects (u32) and an LZ4 block. Only for a replica that has asked.
    CompressedChunk = 7,
}

/// Starts each message from a primary. `len` bytes of effects follow it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    pub kind: Kind,
    /// How many frames, on all links together, make up the batch.
    pub parts: u8,
    /// Every key of the effects lies in these.
    pub slots: SlotRange,
    pub offset: Offset,
    pub len: usize,
}

impl Header {
    pub const LEN: usize = 22;

    pub fn bare(kind: Kind) -> Header {
        Header { kind, parts: 0, slots: SlotRange::default(), offset: Offset(0), len: 0 }
    }

    #[inline]
    pub fn encode(&self) -> [u8; Header::LEN] {
        let mut bytes = [0; Header::LEN];
        let mut out = &mut bytes[..];
        out.put_u8(self.kind as u8);
        out.put_u8(self.parts);
        out.put_u16_le(self.slots.first | if self.slots.is_scattered { SCATTERED } else { 0 });
        out.put_u16_le(self.slots.last);
        out.put_u64_le(self.offset.0);
        out.put_u64_le(self.len as u64);
        bytes
    }

    #[inline]
    pub fn decode(bytes: &[u8; Header::LEN]) -> Option<Header> {
        let mut bytes = &bytes[..];
        let kinds = [
            Kind::Frame,
            Kind::SnapshotChunk,
            Kind::SnapshotEnd,
            Kind::Heartbeat,
            Kind::SyncRequest,
            Kind::Siblings,
            Kind::CompressedChunk,
        ];
        let (kind, parts, first) = (bytes.get_u8(), bytes.get_u8(), bytes.get_u16_le());
        let header = Header {
            kind: *kinds.get(usize::from(kind).checked_sub(1)?)?,
            parts,
            slots: SlotRange {
                first: first & !SCATTERED,
                last: bytes.get_u16_le(),
                is_scattered: first & SCATTERED != 0,
            },
            offset: Offset(bytes.get_u64_le()),
            len: bytes.get_u64_le() as usize,
        };
        Some(header)
            .filter(|header| header.slots.is_valid() && header.offset <= Offset::MAX && header.len < 1 << 48)
    }

    pub fn message_len(&self) -> usize {
        Header::LEN + self.len
    }
}

/// A whole message as it arrived, so that a chain can pass it on unchanged.
pub struct Frame {
    pub header: Header,
    pub bytes: Bytes,
    pub scope: Scope,
}

impl Frame {
    /// For a `CompressedChunk`. `None` if it is malformed.
    pub fn expanded(&self) -> Option<Frame> {
        const LZ4_BEST_RATIO: usize = 255;
        let (len, block) = lz4_flex::block::uncompressed_size(self.effects()).ok()?;
        let header = Header { kind: Kind::SnapshotChunk, len, ..self.header };
        let mut bytes = header.encode().to_vec();
        bytes.resize(Header::LEN + Some(len).filter(|&len| len <= block.len() * LZ4_BEST_RATIO)?, 0);
        lz4_flex::block::decompress_into(block, &mut bytes[Header::LEN..])
            .ok()
            .filter(|&found| found == len)?;
        Some(Frame { header, scope: Effects(&bytes[Header::LEN..]).validate().ok()?, bytes: bytes.into() })
    }

    pub fn effects(&self) -> &[u8] {
        &self.bytes[Header::LEN..]
    }
}

/// The `CompressedChunk` for a whole `SnapshotChunk`, if that is shorter by a tenth.
pub fn compress_chunk(header: Header, effects: &[u8]) -> Option<Vec<u8>> {
    // One huge key or item can make a chunk of any size.
    let block = (effects.len() <= 16 << 20).then(|| lz4_flex::block::compress_prepend_size(effects))?;
    let header = Header { kind: Kind::CompressedChunk, len: block.len(), ..header };
    (block.len() < effects.len() / 10 * 9).then(|| [&header.encode()[..], &block].concat())
}

/// Asks for keyspace events in the stream. It is sent in place of an `Ack`, and repeated for as long as it holds.
pub const EVENTS_REQUEST: [u8; Ack::LEN] = *b"E\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0";
pub const EVENTS_REQUEST_INTERVAL: Duration = Duration::from_secs(1);
pub const EVENTS_REQUEST_LASTS: Duration = Duration::from_secs(10);

/// Sent in place of an `Ack` by a replica whose own `sync-replicas` differs from its primary's.
pub fn encode_own_sync_replicas(count: usize) -> [u8; Ack::LEN] {
    let mut bytes = [0; Ack::LEN];
    let mut out = &mut bytes[..];
    out.put_u8(b'S');
    out.put_u64_le(count as u64);
    bytes
}

pub fn decode_own_sync_replicas([kind, fields @ ..]: &[u8; Ack::LEN]) -> Option<usize> {
    (*kind == b'S').then(|| (&fields[..]).get_u64_le() as usize)
}

/// The usual message from a replica. With nothing applied it says only that it is alive, during its sync.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ack {
    pub applied: Option<Offset>,
    /// `None` while it has no log.
    pub synced: Option<Offset>,
}

impl Ack {
    pub const LEN: usize = 17;

    pub fn encode(self) -> [u8; Ack::LEN] {
        let mut bytes = [b'A'; Ack::LEN];
        let mut out = &mut bytes[1..];
        [self.applied, self.synced]
            .into_iter()
            .for_each(|offset| out.put_u64_le(offset.map_or(0, |offset| offset.0 + 1)));
        bytes
    }

    pub fn decode([kind, fields @ ..]: [u8; Ack::LEN]) -> Option<Ack> {
        let mut fields = &fields[..];
        let mut offset = || fields.get_u64_le().checked_sub(1).map(Offset);
        Some(Ack { applied: offset(), synced: offset() })
            .filter(|ack| kind == b'A' && ack.synced <= ack.applied)
    }
}
