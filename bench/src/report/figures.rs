//! How figures are written.

use super::results::Spread;
use crate::stats::Ratio;

/// With about three significant digits.
pub fn figure(value: f64) -> String {
    let decimals = [100.0, 10.0, 1.0]
        .iter()
        .filter(|&&step| value.abs() < step)
        .count();
    format!("{value:.decimals$}")
}

/// Two cells, p50 and p99, with a tab between them.
pub fn spread(spread: &Spread) -> String {
    format!("{}\t{}", figure(spread.p50), figure(spread.p99))
}

pub fn interval(ratio: &Ratio) -> String {
    format!("{:.2}-{:.2}", ratio.low, ratio.high)
}
