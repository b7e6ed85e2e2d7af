//! LZF, in which Redis compresses long strings: runs of plain bytes, and references to earlier output.

const HASH_BITS: u32 = 12;
const MAX_PLAIN_RUN: usize = 32;
const MAX_DISTANCE: usize = 1 << 13;
const MAX_MATCH: usize = 264;

/// Remembers where it has seen each three bytes, as if all its inputs stood end to end. So it is never cleared.
pub struct Compressor {
    seen: Box<[usize; 1 << HASH_BITS]>,
    start: usize,
}

impl Default for Compressor {
    fn default() -> Compressor {
        Compressor { seen: Box::new([0; _]), start: 1 }
    }
}

impl Compressor {
    pub fn compress(&mut self, input: &[u8], out: &mut Vec<u8>) {
        let (mut at, mut plain_from) = (0, 0);
        while let Some(&[a, b, c]) = input.get(at..).and_then(<[u8]>::first_chunk) {
            let hash = u32::from_le_bytes([a, b, c, 0]).wrapping_mul(0x9e37_79b1) >> (u32::BITS - HASH_BITS);
            let earlier =
                std::mem::replace(&mut self.seen[hash as usize], self.start + at).checked_sub(self.start);
            let Some(from) =
                earlier.filter(|&from| at - from <= MAX_DISTANCE && input[from..from + 3] == [a, b, c])
            else {
                // It hurries through what does not compress.
                at += 1 + (at - plain_from) / 64;
                continue;
            };
            let len = common_len(&input[from..], &input[at..input.len().min(at + MAX_MATCH)]);
            put_plain(&input[plain_from..at], out);
            let (extra, [high, low]) = (len - 2, ((at - from - 1) as u16).to_be_bytes());
            match extra {
                ..7 => out.extend([(extra as u8) << 5 | high, low]),
                _ => out.extend([7 << 5 | high, (extra - 7) as u8, low]),
            }
            at += len;
            plain_from = at;
        }
        put_plain(&input[plain_from..], out);
        self.start += input.len();
    }
}

#[inline]
fn common_len(one: &[u8], other: &[u8]) -> usize {
    let words = one.as_chunks::<8>().0.iter().zip(other.as_chunks::<8>().0);
    let start = 8 * words.take_while(|(one, other)| one == other).count();
    start + one[start..].iter().zip(&other[start..]).take_while(|(one, other)| one == other).count()
}

fn put_plain(bytes: &[u8], out: &mut Vec<u8>) {
    for run in bytes.chunks(MAX_PLAIN_RUN) {
        out.push(run.len() as u8 - 1);
        out.extend_from_slice(run);
    }
}

/// `None` if the input is malformed or comes to more than `most` bytes.
pub fn expand(mut input: &[u8], most: usize) -> Option<Vec<u8>> {
    let mut output = Vec::with_capacity(most.min(64 * 1024));
    while let Some(&control) = input.split_off_first() {
        let (kind, low_bits) = (usize::from(control >> 5), usize::from(control & 0x1f));
        if kind == 0 {
            output.extend_from_slice(input.split_off(..low_bits + 1)?);
        } else {
            let len = 2 + kind + if kind == 7 { usize::from(*input.split_off_first()?) } else { 0 };
            let distance = 1 + (low_bits << 8 | usize::from(*input.split_off_first()?));
            let from = output.len().checked_sub(distance)?;
            // A reference may overlap what it produces.
            let end = output.len() + len;
            while output.len() < end {
                output.extend_from_within(from..output.len().min(from + end - output.len()));
            }
        }
        if output.len() > most {
            return None;
        }
    }
    Some(output)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn whatever_is_compressed_expands_to_the_same() {
        let (mut rng, mut compressor) = (fastrand::Rng::with_seed(1), Compressor::default());
        for _ in 0..500 {
            let (len, letters) = (1 << rng.usize(..15), rng.choice([1, 2, 16, 255]).unwrap());
            let mut input: Vec<_> = (0..len).map(|_| rng.u8(..letters)).collect();
            input.extend_from_within(..rng.usize(..=len));
            let mut compressed = Vec::new();
            compressor.compress(&input, &mut compressed);
            assert!(letters > 1 || compressed.len() <= 6 + input.len() / 80);
            assert_eq!(expand(&compressed, input.len()), Some(input));
        }
    }
}
