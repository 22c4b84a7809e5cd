//! Times cdi-shim beside the stock shim and NVIDIA's toolkit. docs/benchmark.md gives the method.

mod limits;
mod machine;
mod options;
mod report;
mod resolution;
mod rig;
mod rounds;
mod rows;
mod stats;
mod usage;
mod work;

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use testnode::settings;

use crate::limits::LIMITS;
use crate::options::Options;
use crate::report::{Comparison, Limit, Report};
use crate::rows::{ROWS, Row, Side};

fn chosen_rows(options: &Options) -> Result<Vec<Row>> {
    let (also, has_toolkit) = (options.further_sides(), settings::toolkit().is_some());
    ensure!(
        has_toolkit || !also.contains(&Side::Toolkit),
        "the toolkit was not found: put it on PATH, or name its folder in CDI_SHIM_TOOLKIT"
    );
    let rows = ROWS.iter().filter(|row| options.wants(row.name));
    Ok(rows
        .flat_map(|row| row.comparisons(&also, has_toolkit))
        .collect())
}

/// Shows the progress of a run.
struct Steps {
    done: usize,
    total: usize,
}

impl Steps {
    fn run<T>(&mut self, title: &str, step: impl FnOnce() -> Result<T>) -> Result<T> {
        self.done += 1;
        eprint!("[{}/{}] {title} ", self.done, self.total);
        let start = Instant::now();
        let result = step();
        eprintln!(" {:.0?}", start.elapsed());
        result.with_context(|| title.to_owned())
    }
}

fn main() -> Result<()> {
    let options = Options::parse();
    ensure!(
        nix::unistd::geteuid().is_root(),
        "the benchmark needs root: run `make bench`"
    );
    fs::create_dir_all(&options.out).with_context(|| format!("create {:?}", options.out))?;
    let machine = machine::describe(&options)?;
    let rows = chosen_rows(&options)?;
    let limit_rows = Vec::from_iter(LIMITS.iter().filter(|row| options.wants(row.name)));

    let mut scenarios = BTreeMap::new();
    for row in &rows {
        let sides: &mut BTreeSet<_> = scenarios.entry(row.scenario()).or_default();
        sides.extend([Side::Ours, row.against]);
    }
    let mut steps = Steps {
        done: 0,
        total: scenarios.len() + limit_rows.len(),
    };
    let mut samples = BTreeMap::new();
    for ((work, setup), sides) in scenarios {
        let (title, sides) = (
            format!("{work:?}; {}", setup.title()),
            Vec::from_iter(sides),
        );
        samples.insert(
            (work, setup),
            steps.run(&title, || work::run(work, setup, &sides, &options))?,
        );
    }
    let comparisons = rows
        .iter()
        .map(|row| Comparison::new(row, &samples[&row.scenario()]))
        .collect();

    let mut limits = Vec::new();
    for row in limit_rows {
        limits.push(Limit::new(
            row,
            steps.run(row.title, || (row.measure)(&options))?,
        ));
    }
    Report {
        machine,
        comparisons,
        limits,
    }
    .publish(&options.out)
}
