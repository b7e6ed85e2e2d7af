//! LZF, in which Redis compresses long strings: runs of plain bytes, and references to earlier output.

/// `None` if the input is malformed or comes to more than `most` bytes.
pub fn expand(mut input: &[u8], most: usize) -> Option<Vec<u8>> {
    let mut output = Vec::new();
    while let Some(&control) = input.split_off_first() {
        let (kind, low_bits) = (usize::from(control >> 5), usize::from(control & 0x1f));
        if kind == 0 {
            output.extend_from_slice(input.split_off(..low_bits + 1)?);
        } else {
            let len = 2 + kind + if kind == 7 { usize::from(*input.split_off_first()?) } else { 0 };
            let distance = 1 + (low_bits << 8 | usize::from(*input.split_off_first()?));
            let from = output.len().checked_sub(distance)?;
            // A reference may overlap what it produces.
            (from..from + len).for_each(|at| output.push(output[at]));
        }
        if output.len() > most {
            return None;
        }
    }
    Some(output)
}
