//! Floating-point numbers as Redis reads and writes them.

use rustc_apfloat::Float;
use rustc_apfloat::ieee::Double;

use super::{grisu, parse_integer};

/// Refuses NaN, spaces, and numbers that are too large or too small for a double.
#[inline]
pub fn parse_double(text: &[u8]) -> Option<f64> {
    if let Some(whole) = parse_integer(text) {
        return Some(whole as f64);
    }
    read(text).and_then(|(value, is_out_of_range)| (!is_out_of_range).then_some(value))
}

/// For the bounds of a range. It ignores leading spaces, takes nothing for zero, and rounds what is too
/// large or too small.
pub fn parse_double_leniently(text: &[u8]) -> Option<f64> {
    if text.is_empty() { Some(0.0) } else { read(text.trim_ascii_start()).map(|(value, _)| value) }
}

/// What C's `strtod` takes, but for NaN. Also tells whether it became zero or infinite by rounding.
fn read(text: &[u8]) -> Option<(f64, bool)> {
    let text = str::from_utf8(text).ok()?;
    let Ok(value) = text.parse::<f64>() else { return read_hexadecimal(text) };
    let mut digits = text.bytes().take_while(|byte| !matches!(byte, b'e' | b'E'));
    let is_out_of_range =
        (value.is_infinite() || value == 0.0) && digits.any(|byte| matches!(byte, b'1'..=b'9'));
    (!value.is_nan()).then_some((value, is_out_of_range))
}

#[cold]
fn read_hexadecimal(text: &str) -> Option<(f64, bool)> {
    const MAX_DIGITS: usize = 1024;
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let number = unsigned.strip_prefix("0x").or(unsigned.strip_prefix("0X"))?;
    let (digits, exponent) = number.split_once(['p', 'P']).unwrap_or((number, "0"));
    let exponent = exponent.parse::<i64>().ok()?.clamp(-8192, 8192);
    if digits.len() > MAX_DIGITS || !digits.bytes().all(|byte| byte.is_ascii_hexdigit() || byte == b'.') {
        return None;
    }
    let magnitude = f64::from_bits(format!("0x{digits}p{exponent}").parse::<Double>().ok()?.to_bits() as u64);
    let is_out_of_range =
        (magnitude.is_infinite() || magnitude == 0.0) && digits.contains(|digit| !matches!(digit, '0' | '.'));
    Some((if text.starts_with('-') { -magnitude } else { magnitude }, is_out_of_range))
}

/// Digits that read back as the same number, with an exponent only where Redis uses one.
pub fn format_double(value: f64) -> String {
    if value != 0.0 && value == value as i64 as f64 && value.abs() <= (i64::MAX / 2) as f64 {
        return itoa::Buffer::new().format(value as i64).into();
    } else if value.is_nan() {
        return "nan".into();
    }
    let mut text = String::with_capacity(32);
    text.extend(value.is_sign_negative().then_some('-'));
    if value == 0.0 || value.is_infinite() {
        return text + if value == 0.0 { "0" } else { "inf" };
    }
    let ((digits, last_place), mut buffer) = (grisu::digits(value.abs()), itoa::Buffer::new());
    let digits = buffer.format(digits);
    let whole_digits = digits.len() as i32 + last_place;
    let (exponent, zeros) = (whole_digits - 1, |count: i32| &"00000000"[..count as usize]);
    if (0..=7).contains(&last_place) {
        text.extend([digits, zeros(last_place)]);
    } else if last_place > 0 || last_place < -6 && exponent.abs() >= 4 {
        let (point, sign) = (if digits.len() > 1 { "." } else { "" }, if exponent < 0 { "e" } else { "e+" });
        text.extend([&digits[..1], point, &digits[1..], sign, itoa::Buffer::new().format(exponent)]);
    } else if whole_digits > 0 {
        let (whole, fraction) = digits.split_at(whole_digits as usize);
        text.extend([whole, ".", fraction]);
    } else {
        text.extend(["0.", zeros(-whole_digits), digits]);
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn doubles_are_spelled_as_on_redis() {
        let texts = "0 -0 1.5 0.1 inf -inf 100000000000 1e+20 1.5e+300 0.000001 1e-7 3.141592653589793 5e-324
            4611686018427387904 9e+18 123456789012345680000 1.234e-4 -1234.56789012345 1.2345678901234567e+4";
        for text in texts.split_whitespace() {
            assert_eq!(parse_double(text.as_bytes()).map(format_double).as_deref(), Some(text));
        }
        assert_eq!(format_double(1e23), "99999999999999990000000");
        for text in
            ["", " 1", "1 ", "nan", "1e400", "1e-400", "1x", "0x", "0x.", "0x1p", "0x1.2.3", "0x1p9999"]
        {
            assert_eq!(parse_double(text.as_bytes()), None, "{text:?}");
        }
    }

    #[test]
    fn hexadecimal_numbers_and_lenient_bounds_are_read() {
        for (text, value) in [("0x10", 16.0), ("-0X1.8p1", -3.0), ("+0x.8", 0.5), ("0x0p99999", 0.0)] {
            assert_eq!(parse_double(text.as_bytes()), Some(value), "{text}");
        }
        for (text, value) in [("", Some(0.0)), (" 2", Some(2.0)), ("1e400", Some(f64::INFINITY)), (" ", None)]
        {
            assert_eq!(parse_double_leniently(text.as_bytes()), value, "{text:?}");
        }
    }

    #[test]
    fn every_double_reads_back_as_itself() {
        let mut rng = fastrand::Rng::with_seed(3);
        for _ in 0..100_000 {
            let near_one = rng.f64() * 10f64.powi(rng.i32(-12..30));
            for value in [f64::from_bits(rng.u64(..)), near_one].into_iter().filter(|value| !value.is_nan()) {
                assert_eq!(parse_double(format_double(value).as_bytes()), Some(value));
            }
        }
    }
}
