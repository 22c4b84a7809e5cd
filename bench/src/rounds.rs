//! Interleaving.

use std::time::{Duration, Instant};

use anyhow::Result;

/// Takes a sample of each side in every round, and gives each side's samples. The side that goes
/// first changes with the round.
pub fn interleave<S, T>(
    sides: &[S],
    rounds: usize,
    mut sample: impl FnMut(&S) -> Result<T>,
) -> Result<Vec<Vec<T>>> {
    let mut samples: Vec<_> = sides.iter().map(|_| Vec::new()).collect();
    for round in 0..rounds {
        for turn in 0..sides.len() {
            let side = (round + turn) % sides.len();
            samples[side].push(sample(&sides[side])?);
        }
        // A dot for each round, or 40 dots in all.
        if (round + 1) * 40 / rounds > round * 40 / rounds {
            eprint!(".");
        }
    }
    Ok(samples)
}

pub fn milliseconds(duration: Duration) -> f64 {
    duration.as_secs_f64() * 1e3
}

/// Gives the result of `work`, and the milliseconds that it took.
pub fn timed<T, E>(work: impl FnOnce() -> Result<T, E>) -> Result<(T, f64), E> {
    let start = Instant::now();
    Ok((work()?, milliseconds(start.elapsed())))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_side_takes_each_place_in_turn() {
        let mut clock = 0..;
        let samples = interleave(&['a', 'b', 'c'], 3, |_| Ok(clock.next().unwrap())).unwrap();
        assert_eq!(samples, [[0, 5, 7], [1, 3, 8], [2, 4, 6]]);
    }
}
