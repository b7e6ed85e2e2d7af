//! The improved estimator of Otmar Ertl's "New cardinality estimation algorithms for HyperLogLog sketches".

use super::sketch::{MAX_RANK, REGISTERS};

/// How many registers hold each value.
pub type Histogram = [u32; 64];

pub fn cardinality(histogram: &Histogram) -> i64 {
    let registers = REGISTERS as f64;
    let saturated = registers * tau(1.0 - f64::from(histogram[MAX_RANK]) / registers);
    let middle = histogram[1..MAX_RANK].iter().rfold(saturated, |sum, &count| (sum + f64::from(count)) / 2.0);
    let sum = middle + registers * sigma(f64::from(histogram[0]) / registers);
    (std::f64::consts::LOG2_E / 2.0 * registers * registers / sum).round() as i64
}

/// Adds terms until they no longer show.
fn series(first: f64, terms: impl Iterator<Item = f64>) -> f64 {
    let sums = terms.scan(first, |sum, term| (*sum + term != *sum).then(|| *sum += term).map(|()| *sum));
    sums.last().unwrap_or(first)
}

/// Corrects for the share `x` of empty registers.
fn sigma(x: f64) -> f64 {
    if x == 1.0 {
        return f64::INFINITY;
    }
    let terms =
        std::iter::successors(Some((x * x, 1.0)), |(power, weight)| Some((power * power, weight * 2.0)));
    series(x, terms.map(|(power, weight)| power * weight))
}

/// Corrects for the share `1 - x` of saturated registers.
fn tau(x: f64) -> f64 {
    if x == 0.0 {
        return 0.0;
    }
    let terms =
        std::iter::successors(Some((x.sqrt(), 0.5)), |(root, weight)| Some((root.sqrt(), weight / 2.0)));
    series(1.0 - x, terms.map(|(root, weight)| -(1.0 - root).powi(2) * weight)) / 3.0
}
