//! The scenarios, each on a node of its own.

mod pod;
mod task;

use anyhow::{Context, Result};

pub use self::task::wake_ups;
use crate::options::Options;
use crate::rig::{Rig, Slot};
use crate::rounds::interleave;
use crate::rows::{Metric, Setup, Side, Work};

/// Rounds that fill the caches, and are not counted.
const WARM_UP: usize = 2;

type Sample = Vec<(Metric, f64)>;

/// What one scenario measured.
pub struct Samples(Vec<(Side, Vec<Sample>)>);

impl Samples {
    /// A value for each round.
    pub fn of(&self, side: Side, metric: Metric) -> Vec<f64> {
        let values = self
            .0
            .iter()
            .filter(|entry| entry.0 == side)
            .flat_map(|entry| entry.1.concat());
        values
            .filter(|value| value.0 == metric)
            .map(|value| value.1)
            .collect()
    }
}

pub fn run(work: Work, setup: Setup, sides: &[Side], options: &Options) -> Result<Samples> {
    type Step = fn(Slot) -> Result<Sample>;
    let (warm_up, sample, rounds): (Step, Step, _) = match work {
        Work::Task => (task::start, task::start, options.samples),
        Work::Output => (task::start, task::output, options.long_samples),
        Work::Pod => (pod::life, pod::life, options.samples),
        Work::Burst => (pod::life, pod::burst, options.long_samples),
        Work::Memory => (pod::life, pod::memory, options.long_samples),
    };
    let pods = if work == Work::Burst { pod::BURST } else { 1 };
    let rig = Rig::start(setup, pods, options)?;
    let turn = |step: Step, side| {
        step(rig.take_turn(side)).with_context(|| format!("under {}", Side::title(side)))
    };
    for side in sides.repeat(WARM_UP) {
        turn(warm_up, side)?;
    }
    let samples = interleave(sides, rounds.into(), |&side| turn(sample, side))?;
    Ok(Samples(sides.iter().copied().zip(samples).collect()))
}
