//! Percentiles, and the interval of a ratio.

use serde::Serialize;

const RESAMPLES: usize = 10_000;

/// The value at `fraction` of the way through the sorted values, interpolated.
pub fn percentile(values: &[f64], fraction: f64) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    let rank = fraction * (sorted.len() - 1) as f64;
    let (below, above) = (sorted[rank.floor() as usize], sorted[rank.ceil() as usize]);
    below + (above - below) * rank.fract()
}

pub fn median(values: &[f64]) -> f64 {
    percentile(values, 0.5)
}

/// A ratio of medians, with its 95% interval.
#[derive(Debug, PartialEq, Serialize)]
pub struct Ratio {
    pub value: f64,
    pub low: f64,
    pub high: f64,
}

impl Ratio {
    /// Takes one value of each side for every round. The bootstrap draws whole rounds, because the
    /// machine's drift moves both sides of a round together.
    pub fn of_medians(above: &[f64], below: &[f64]) -> Self {
        assert_eq!(above.len(), below.len(), "both sides run in every round");
        let mut random = fastrand::Rng::with_seed(0);
        let mut resample = |_| {
            let rounds = above.iter().map(|_| random.usize(..above.len()));
            let (above, below): (Vec<_>, Vec<_>) =
                rounds.map(|round| (above[round], below[round])).unzip();
            median(&above) / median(&below)
        };
        let ratios: Vec<_> = (0..RESAMPLES).map(&mut resample).collect();
        Self {
            value: median(above) / median(below),
            low: percentile(&ratios, 0.025),
            high: percentile(&ratios, 0.975),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_interpolate_between_sorted_values() {
        let descending: Vec<_> = (0..=100).rev().map(f64::from).collect();
        assert_eq!(percentile(&descending, 0.99), 99.0);
        assert_eq!(median(&[4.0, 1.0, 2.0, 9.0]), 3.0);
        assert_eq!(percentile(&[7.0], 0.99), 7.0);
    }

    #[test]
    fn drift_that_both_sides_share_leaves_no_interval() {
        let ours = [10.0, 14.0, 25.0, 11.0, 40.0];
        let ratio = Ratio::of_medians(&ours.map(|value| value * 2.0), &ours);
        assert_eq!(
            ratio,
            Ratio {
                value: 2.0,
                low: 2.0,
                high: 2.0
            }
        );
    }

    #[test]
    fn about_95_in_100_intervals_hold_the_true_ratio() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut noisy = |middle: f64| {
            (0..15)
                .map(|_| middle * (0.5 + random.f64()))
                .collect::<Vec<_>>()
        };
        let holds = |ratio: &Ratio| (ratio.low..=ratio.high).contains(&3.0) && ratio.high < 7.0;
        let ratios = (0..40).map(|_| Ratio::of_medians(&noisy(30.0), &noisy(10.0)));
        assert!(ratios.filter(holds).count() >= 35);
    }
}
