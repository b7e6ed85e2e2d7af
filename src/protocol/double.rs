//! Floating-point numbers as Redis reads and writes them.

/// Refuses NaN, spaces, and numbers that are too large or too small for a double.
pub fn parse_double(text: &[u8]) -> Option<f64> {
    let value: f64 = str::from_utf8(text).ok()?.parse().ok()?;
    let mut digits = text.iter().take_while(|byte| !matches!(byte, b'e' | b'E'));
    let is_out_of_range =
        (value.is_infinite() || value == 0.0) && digits.any(|byte| matches!(byte, b'1'..=b'9'));
    (!value.is_nan() && !is_out_of_range).then_some(value)
}

/// The shortest digits that read back as the same number, with an exponent only where Redis uses one.
pub fn format_double(value: f64) -> String {
    if value != 0.0 && value.fract() == 0.0 && value.abs() <= (i64::MAX / 2) as f64 {
        return (value as i64).to_string();
    }
    let scientific = format!("{value:e}");
    let Some((mantissa, exponent)) = scientific.split_once('e') else {
        return scientific.to_ascii_lowercase();
    };
    let exponent: i32 = exponent.parse().expect("the formatter wrote an exponent");
    let last_digit_place = exponent + 1 - mantissa.bytes().filter(u8::is_ascii_digit).count() as i32;
    if (-6..=7).contains(&last_digit_place) || last_digit_place < 0 && exponent.abs() < 4 {
        value.to_string()
    } else {
        format!("{mantissa}e{exponent:+}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn doubles_are_spelled_as_on_redis() {
        for text in [
            "0",
            "-0",
            "1.5",
            "0.1",
            "inf",
            "-inf",
            "100000000000",
            "1e+20",
            "1.5e+300",
            "0.000001",
            "1e-7",
            "3.141592653589793",
        ] {
            assert_eq!(parse_double(text.as_bytes()).map(format_double).as_deref(), Some(text));
        }
        for text in ["", " 1", "1 ", "nan", "1e400", "1e-400", "1x"] {
            assert_eq!(parse_double(text.as_bytes()), None, "{text:?}");
        }
    }
}
