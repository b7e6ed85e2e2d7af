//! Decimal addition as Redis does it on x86-64: in 80-bit floats, printed to 17 places. With doubles,
//! 0.1 + 0.2 would give users 0.30000000000000004 where Redis gives 0.3.

use num_bigint::BigUint;
pub use rustc_apfloat::ieee::X87DoubleExtended as Extended;
use rustc_apfloat::{Float, Round, Status};

use crate::commands::{Error, Outcome};

const MAX_TEXT: usize = 5 * 1024 - 1;
const PLACES: usize = 17;

/// Whether it is a finite number, if it is a number.
pub fn is_finite(text: &[u8]) -> Option<bool> {
    parse(text).map(Extended::is_finite)
}

pub fn add(left: &[u8], right: &[u8]) -> Outcome<String> {
    let (left, right) =
        parse(left).zip(parse(right)).ok_or_else(|| Error::new("value is not a valid float"))?;
    let sum = (left + right).value;
    if sum.is_finite() { Ok(format(sum)) } else { Err(Error::new("increment would produce NaN or Infinity")) }
}

pub fn parse(text: &[u8]) -> Option<Extended> {
    let text = str::from_utf8(text).ok().filter(|text| text.len() <= MAX_TEXT)?.to_ascii_lowercase();
    let magnitude = text.strip_prefix(['+', '-']).unwrap_or(&text);
    let spelled = match magnitude {
        "inf" | "infinity" => "inf".into(),
        hex if hex.starts_with("0x") && !hex.contains('p') => format!("{hex}p0"),
        hex if hex.starts_with("0x") => hex.into(),
        // The standard parser is the stricter one about what a decimal number looks like.
        decimal if decimal.starts_with(|c: char| c.is_ascii_digit() || c == '.') => {
            decimal.parse::<f64>().ok().map(|_| decimal.to_owned())?
        }
        _ => return None,
    };
    let parsed = Extended::from_str_r(&spelled, Round::NearestTiesToEven).ok()?;
    let vanished = parsed.status.contains(Status::UNDERFLOW) && parsed.value.is_zero();
    let in_range = !parsed.status.contains(Status::OVERFLOW) && !vanished;
    in_range.then(|| if text.starts_with('-') { -parsed.value } else { parsed.value })
}

pub fn format(value: Extended) -> String {
    let bits = value.to_bits();
    let exponent = ((bits >> 64) as i64 & 0x7fff).max(1) - 16383 - 63;
    let scaled = BigUint::from(bits as u64) * 10u64.pow(PLACES as u32);
    let scaled =
        if exponent >= 0 { scaled << exponent } else { shift_rounding(scaled, exponent.unsigned_abs()) };
    let sign = if value.is_negative() && scaled.bits() > 0 { "-" } else { "" };
    let digits = format!("{scaled:0>width$}", width = PLACES + 1);
    let (whole, fraction) = digits.split_at(digits.len() - PLACES);
    match fraction.trim_end_matches('0') {
        "" => format!("{sign}{whole}"),
        fraction => format!("{sign}{whole}.{fraction}"),
    }
}

/// Divides by a power of two, with ties going to the even side.
fn shift_rounding(value: BigUint, bits: u64) -> BigUint {
    let is_tie = value.trailing_zeros() == Some(bits - 1);
    let rounds_up = value.bit(bits - 1) && (!is_tie || value.bit(bits));
    (value >> bits) + u8::from(rounds_up)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sums_print_as_on_redis() {
        for (left, right, sum) in [
            ("0.1", "0.2", "0.3"),
            ("10.50", "0.1", "10.6"),
            ("5.0e3", "2.0E2", "5200"),
            ("1000", "1.8", "1001.79999999999999999"),
            ("-1e-30", "0", "0"),
            ("0x10", "-.5", "15.5"),
            ("1e20", "0", "100000000000000000000"),
        ] {
            assert_eq!(add(left.as_bytes(), right.as_bytes()).as_deref(), Ok(sum));
        }
        for text in
            ["", " 1", "1 ", "nan", "1e", ".", "--1", "1e5000", "1e-5000", "0x", "1e99999999999999999999"]
        {
            assert_eq!(add(b"0", text.as_bytes()), Err(Error::new("value is not a valid float")), "{text:?}");
        }
    }
}
