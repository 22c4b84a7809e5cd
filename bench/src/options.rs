//! The command line.

use std::path::PathBuf;

use clap::Parser;
use clap::builder::PossibleValuesParser;

use crate::discovery;
use crate::limits::LIMITS;
use crate::method::Method;
use crate::rows::ROWS;
use crate::side::Side;

/// Times cdi-shim beside NVIDIA's toolkit, containerd's own CDI and the stock shim, on private
/// nodes. Needs root.
///
/// CDI_SHIM_DIST, CDI_SHIM_TOOLKIT, CDI_SHIM_CONTAINERD, CDI_SHIM_RUNC, CDI_SHIM_PAUSE and
/// CDI_SHIM_MOKKA choose the programs and the driver, as they do for the tests.
#[derive(Parser)]
pub struct Options {
    /// Measure only these rows
    #[arg(long, value_delimiter = ',', value_parser = row_names())]
    rows: Vec<String>,

    #[command(flatten)]
    pub method: Method,

    /// Compare every row against these sides as well
    #[arg(long, value_name = "SIDES", value_delimiter = ',')]
    also: Vec<Side>,

    /// After a burst row, count the CPU time of one more burst by program. Needs perf
    #[arg(long)]
    pub burst_cpu: bool,

    /// Where to write report.txt, report.md, report.json and chart.svg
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
        let can_run = discovery::can_run() || !discovery::ROWS.contains(&row);
        self.rows.is_empty() && can_run || self.names(row)
    }

    pub fn names(&self, row: &str) -> bool {
        self.rows.iter().any(|name| name == row)
    }

    pub fn further_sides(&self) -> Vec<Side> {
        let other_build = self.method.other_build.as_ref().map(|_| Side::OtherBuild);
        self.also.iter().copied().chain(other_build).collect()
    }
}
