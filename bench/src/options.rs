//! The command line.

use std::path::PathBuf;

use clap::Parser;
use clap::builder::PossibleValuesParser;
use clap::value_parser;

use crate::limits::LIMITS;
use crate::rows::{ROWS, Side};

/// Times cdi-shim beside the stock shim and NVIDIA's toolkit, on private nodes. Needs root.
///
/// CDI_SHIM_DIST, CDI_SHIM_TOOLKIT, CDI_SHIM_CONTAINERD, CDI_SHIM_RUNC and CDI_SHIM_MOKKA choose
/// the programs and the driver, as they do for the tests.
#[derive(Parser)]
pub struct Options {
    /// Measure only these rows
    #[arg(long, value_delimiter = ',', value_parser = row_names())]
    rows: Vec<String>,

    /// Samples of each side, for rows that time single calls
    #[arg(long, default_value_t = 40, value_parser = value_parser!(u16).range(1..))]
    pub samples: u16,

    /// Samples of each side, for the burst, memory and output rows
    #[arg(long, default_value_t = 5, value_parser = value_parser!(u16).range(1..))]
    pub long_samples: u16,

    /// Milliseconds to rest before each timed call, so that it neither pays for nor gains from the
    /// one before
    #[arg(long, default_value_t = 50)]
    pub rest: u64,

    /// Compare every row against these sides as well
    #[arg(long, value_delimiter = ',')]
    also: Vec<Side>,

    /// Compare every row against this build of containerd-shim-cdi-v2 as well
    #[arg(long, value_name = "FILE", value_parser = |path: &str| std::fs::canonicalize(path))]
    pub other_build: Option<PathBuf>,

    /// Where to write report.txt, report.json and chart.svg
    #[arg(long, default_value = "target/bench", value_name = "FOLDER")]
    pub out: PathBuf,
}

fn row_names() -> PossibleValuesParser {
    PossibleValuesParser::new(
        ROWS.iter()
            .map(|row| row.name)
            .chain(LIMITS.iter().map(|row| row.name)),
    )
}

impl Options {
    pub fn wants(&self, row: &str) -> bool {
        self.rows.is_empty() || self.rows.iter().any(|name| name == row)
    }

    pub fn further_sides(&self) -> Vec<Side> {
        let other_build = self.other_build.as_ref().map(|_| Side::OtherBuild);
        self.also.iter().copied().chain(other_build).collect()
    }
}
