//! What a few rounds of noisy samples amount to.

use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Spread {
    pub median: f64,
    pub least: f64,
    pub most: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Better {
    Higher,
    Lower,
    /// It describes the run, and is not compared.
    Neither,
}

impl Spread {
    pub fn of(samples: impl IntoIterator<Item = f64>) -> Option<Spread> {
        let mut sorted: Vec<f64> = samples.into_iter().filter(|sample| sample.is_finite()).collect();
        sorted.sort_by(f64::total_cmp);
        let (&least, &most, len) = (sorted.first()?, sorted.last()?, sorted.len());
        Some(Spread { median: sorted[(len - 1) / 2].midpoint(sorted[len / 2]), least, most })
    }

    /// Round by round, which cancels most of the machine's drift.
    pub fn of_ratios(ours: &[f64], theirs: &[f64]) -> Option<Spread> {
        Spread::of(ours.iter().zip(theirs).map(|(ours, theirs)| ours / theirs))
    }
}

impl Better {
    /// The samples with the best median.
    pub fn pick<'a>(self, candidates: impl Iterator<Item = &'a [f64]>) -> Option<&'a [f64]> {
        let sign = match self {
            Better::Higher => 1.0,
            Better::Lower => -1.0,
            Better::Neither => return None,
        };
        let scored =
            candidates.filter_map(|samples| Some((sign * Spread::of(samples.to_vec())?.median, samples)));
        scored.max_by(|(one, _), (other, _)| one.total_cmp(other)).map(|(_, samples)| samples)
    }
}

/// Three significant digits, with `k` and `M` for large numbers.
pub fn rounded(number: f64) -> String {
    let (scaled, suffix) = match number.abs() {
        0.0 => return "0".into(),
        999_500.0.. => (number / 1e6, "M"),
        999.5.. => (number / 1e3, "k"),
        _ => (number, ""),
    };
    let decimals = (2.0 - (scaled.abs() / 0.9995).log10().floor()).clamp(0.0, 4.0) as usize;
    format!("{scaled:.decimals$}{suffix}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_spread_is_the_median_and_the_extremes() {
        assert_eq!(Spread::of([9.0, 1.0, 2.0]), Some(Spread { median: 2.0, least: 1.0, most: 9.0 }));
        assert_eq!(Spread::of([4.0, 1.0, 2.0, 9.0]).unwrap().median, 3.0);
        assert_eq!(Spread::of([f64::NAN, f64::INFINITY]), None);
    }

    #[test]
    fn drift_that_hits_both_servers_leaves_their_ratio() {
        let ratios = Spread::of_ratios(&[20.0, 200.0, 2.0], &[10.0, 100.0, 1.0]);
        assert_eq!(ratios, Some(Spread { median: 2.0, least: 2.0, most: 2.0 }));
    }

    #[test]
    fn the_better_peer_is_chosen_by_its_median() {
        let peers: [&[f64]; 3] = [&[1.0, 2.0, 99.0], &[3.0, 3.0, 0.5], &[]];
        let picks =
            [Better::Higher, Better::Lower, Better::Neither].map(|better| better.pick(peers.into_iter()));
        assert_eq!(picks, [Some(peers[1]), Some(peers[0]), None]);
    }

    #[test]
    fn numbers_keep_three_digits() {
        let numbers = [0.0, 0.01234, -1.234, 9.999, 99.4, 999.7, 15_549.0, 999_999.0, 2_017_900.0];
        assert_eq!(
            numbers.map(rounded),
            ["0", "0.0123", "-1.23", "10.0", "99.4", "1.00k", "15.5k", "1.00M", "2.02M"]
        );
    }
}
