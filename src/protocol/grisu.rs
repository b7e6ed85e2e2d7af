//! Grisu2, from Florian Loitsch's "Printing floating-point numbers quickly and accurately with integers".
//!
//! Its digits always read back as the same number, but now and then they are not the fewest or the nearest
//! that would. Redis prints these, so neither the standard formatter nor a better algorithm gives its text.

use std::sync::LazyLock;

use rustc_apfloat::Float;
use rustc_apfloat::ieee::X87DoubleExtended;

/// `10^decimal`, rounded to `significand * 2^binary`.
struct PowerOfTen {
    decimal: i32,
    significand: u64,
    binary: i32,
}

static POWERS: LazyLock<Vec<PowerOfTen>> = LazyLock::new(|| {
    let power = |decimal| {
        let bits = format!("1e{decimal}").parse::<X87DoubleExtended>().expect("it is a number").to_bits();
        PowerOfTen { decimal, significand: bits as u64, binary: (bits >> 64) as i32 - 16383 - 63 }
    };
    (-348..=340).step_by(8).map(power).collect()
});

/// The digits of a positive, finite number, and the power of ten that the last one stands for.
pub fn digits(value: f64) -> (u64, i32) {
    let (fraction, biased) = (value.to_bits() & ((1 << 52) - 1), (value.to_bits() >> 52) as i32);
    // In quarters of the last place, so that the points halfway to its neighbours are whole numbers.
    let middle = (fraction | u64::from(biased > 0) << 52) * 4;
    let (low, high) = (middle - if fraction == 0 { 1 } else { 2 }, middle + 2);
    let shift = high.leading_zeros();
    let exponent = biased.max(1) - 1075 - 2 - shift as i32;

    let fraction_bits = |power: &PowerOfTen| -(exponent + power.binary + 64);
    let power = &POWERS[POWERS.partition_point(|power| fraction_bits(power) > 60)];
    let scale = |number: u64| {
        ((u128::from(number << shift) * u128::from(power.significand) + (1 << 63)) >> 64) as u64
    };
    // The interval shrinks by what scaling may have been off.
    let (low, middle, high) = (scale(low) + 1, scale(middle), scale(high) - 1);

    // Cut `high` off after as few digits as stay in the interval. `unit` is the worth of the last digit.
    let (mut width, mut above_value) = (high - low, high - middle);
    let (mut unit, mut place) = (1u64 << fraction_bits(power), -power.decimal);
    let (mut digits, mut cut) = (high / unit, high % unit);
    if cut <= width {
        while digits >= 10 && cut + digits % 10 * unit <= width {
            (cut, digits, unit, place) = (cut + digits % 10 * unit, digits / 10, unit * 10, place + 1);
        }
    } else {
        while cut >= width {
            (width, above_value, place) = (width * 10, above_value * 10, place - 1);
            (digits, cut) = (digits * 10 + ((cut * 10) >> fraction_bits(power)), (cut * 10) & (unit - 1));
        }
    }
    while width - cut >= unit && (cut + unit).abs_diff(above_value) < cut.abs_diff(above_value) {
        (digits, cut) = (digits - 1, cut + unit);
    }
    (digits, place)
}
