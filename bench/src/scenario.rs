//! Rows that share their samples, and the rounds that take them.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};

use crate::method::Method;
use crate::metric::{Metric, Sample, Samples, Work};
use crate::rig::Rig;
use crate::rounds::interleave;
use crate::rows::{Rank, Row};
use crate::setup::Setup;
use crate::side::Side;
use crate::slot::Slot;
use crate::work::{burst, pod, task};

/// One kind of sample on one setup.
pub struct Scenario {
    pub work: Work,
    pub setup: Setup,
    pub sides: BTreeSet<Side>,
    metrics: BTreeSet<Metric>,
    is_headline: bool,
}

/// The scenarios that the rows need, with those of one kind of node together.
pub fn scenarios(rows: &[Row]) -> Vec<Scenario> {
    let mut scenarios = BTreeMap::new();
    for row in rows {
        let (work, setup) = (row.metric.describe().0, row.setup);
        let scenario = scenarios
            .entry((setup.node(), work, setup))
            .or_insert(Scenario {
                work,
                setup,
                sides: [Side::Ours].into(),
                metrics: BTreeSet::new(),
                is_headline: false,
            });
        scenario.sides.insert(row.against);
        scenario.metrics.insert(row.metric);
        scenario.is_headline |= row.rank == Rank::Headline;
    }
    scenarios.into_values().collect()
}

impl Scenario {
    pub fn title(&self) -> String {
        format!("{:?}; {}", self.work, self.setup.title())
    }

    fn usual_rounds(&self) -> u16 {
        match (self.work, self.setup) {
            (Work::Burst | Work::Memory | Work::Output, _) | (_, Setup::Sidecars) => 5,
            _ if self.is_headline => 20,
            _ => 10,
        }
    }

    /// Fills the caches, by the shortest work that touches the same files.
    fn warm_up(&self, slot: Slot) -> Result<Sample> {
        match self.work {
            Work::Task | Work::Output => task::start(slot),
            Work::Ctr => task::ctr_run(slot),
            _ => pod::life(slot, &self.metrics),
        }
    }

    fn sample(&self, slot: Slot) -> Result<Sample> {
        match self.work {
            Work::Pod => pod::life(slot, &self.metrics),
            Work::Probe => pod::probe(slot),
            Work::Memory => pod::memory(slot),
            Work::Burst => burst::time(slot),
            Work::Task => task::start(slot),
            Work::Ctr => task::ctr_run(slot),
            Work::Output => task::output(slot),
        }
    }

    pub fn run(&self, rig: &Rig, method: &Method) -> Result<Samples> {
        let turn = |step: fn(&Self, Slot) -> Result<Sample>, side: Side| {
            step(self, Slot::take_turn(rig, self.setup, side))
                .with_context(|| format!("under {}", side.title()))
        };
        let sides = Vec::from_iter(self.sides.iter().copied());
        for &side in &sides {
            turn(Self::warm_up, side)?;
        }
        let rounds = method.rounds(self.usual_rounds());
        let samples = interleave(&sides, rounds, |&side| turn(Self::sample, side))?;
        Ok(Samples(sides.into_iter().zip(samples).collect()))
    }
}
