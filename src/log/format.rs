//! The layout of a log file. Numbers are little-endian.
//!
//! The head has a page to itself, as its two marks are rewritten in turn. Each says how much of the file
//! had been synced, which is what tells damage from a tail that a crash has torn.

use bytes::{Buf, BufMut};

use super::PersistedReplState;

/// Covers the manifest, the log files, and the frames and effects in them.
pub const VERSION: u32 = 1;
pub const HEAD_LEN: usize = 4096;
const MAGIC: &[u8; 8] = b"QUORLOG\n";
const IDENTITY_LEN: usize = 28;
const MARK_POSITIONS: [usize; 2] = [512, 1024];

/// Which file this is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Identity {
    pub generation: u64,
    pub shard: u16,
    pub shards: u16,
}

#[derive(Debug, PartialEq, Eq)]
pub enum HeadError {
    NotALog,
    Version(u32),
    Damaged,
}

fn sealed(mut bytes: Vec<u8>) -> Vec<u8> {
    bytes.put_u32_le(crc32fast::hash(&bytes));
    bytes
}

fn unsealed(bytes: &[u8]) -> Option<&[u8]> {
    let (body, checksum) = bytes.split_last_chunk()?;
    (crc32fast::hash(body) == u32::from_le_bytes(*checksum)).then_some(body)
}

pub fn encode_head(identity: Identity) -> Vec<u8> {
    let mut head = MAGIC.to_vec();
    head.put_u32_le(VERSION);
    head.put_u64_le(identity.generation);
    head.put_u16_le(identity.shard);
    head.put_u16_le(identity.shards);
    head = sealed(head);
    for turn in 0..MARK_POSITIONS.len() {
        let (position, mark) = encode_mark(turn, HEAD_LEN as u64);
        head.resize(position as usize, 0);
        head.extend(mark);
    }
    head.resize(HEAD_LEN, 0);
    head
}

/// Where the mark goes, and its bytes.
pub fn encode_mark(turn: usize, synced_len: u64) -> (u64, Vec<u8>) {
    (MARK_POSITIONS[turn % MARK_POSITIONS.len()] as u64, sealed(synced_len.to_le_bytes().to_vec()))
}

/// With the length that is known to have been synced.
pub fn decode_head(head: &[u8; HEAD_LEN]) -> Result<(Identity, u64), HeadError> {
    let version = head.strip_prefix(MAGIC).ok_or(HeadError::NotALog)?.get_u32_le();
    if version != VERSION {
        return Err(HeadError::Version(version));
    }
    let mut fields = &unsealed(&head[..IDENTITY_LEN]).ok_or(HeadError::Damaged)?[MAGIC.len() + 4..];
    let identity =
        Identity { generation: fields.get_u64_le(), shard: fields.get_u16_le(), shards: fields.get_u16_le() };
    let marks = MARK_POSITIONS.iter().filter_map(|&at| Some(unsealed(&head[at..at + 12])?.get_u64_le()));
    Ok((identity, marks.max().ok_or(HeadError::Damaged)?))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BlockKind {
    Frames = 1,
    Note = 2,
}

/// Starts each block. The checksum covers the block's place in the file too, so no stale copy passes for it.
#[derive(Clone, Copy)]
pub struct BlockHeader([u8; BlockHeader::LEN]);

impl BlockHeader {
    pub const LEN: usize = 13;

    pub fn new(kind: BlockKind, position: u64, body: &[u8]) -> BlockHeader {
        let mut bytes = [0; BlockHeader::LEN];
        bytes[4] = kind as u8;
        bytes[5..].copy_from_slice(&(body.len() as u64).to_le_bytes());
        let mut checksum = crc32fast::Hasher::new();
        [&position.to_le_bytes()[..], &bytes[4..], body].into_iter().for_each(|part| checksum.update(part));
        bytes[..4].copy_from_slice(&checksum.finalize().to_le_bytes());
        BlockHeader(bytes)
    }

    pub fn from_bytes(bytes: [u8; BlockHeader::LEN]) -> BlockHeader {
        BlockHeader(bytes)
    }

    pub fn bytes(&self) -> &[u8] {
        &self.0
    }

    pub fn body_len(&self) -> u64 {
        (&self.0[5..]).get_u64_le()
    }

    /// The kind of block, if it is intact.
    pub fn check(&self, position: u64, body: &[u8]) -> Option<BlockKind> {
        let kind = [BlockKind::Frames, BlockKind::Note].into_iter().find(|&kind| kind as u8 == self.0[4])?;
        (BlockHeader::new(kind, position, body).0 == self.0).then_some(kind)
    }
}

/// A change of history or of known replicas. Every shard logs it ahead of its later frames.
#[derive(serde::Serialize, serde::Deserialize)]
pub struct Note {
    /// Orders notes at the same offset.
    pub serial: u64,
    #[serde(rename = "standing")]
    pub repl_state: PersistedReplState,
}
