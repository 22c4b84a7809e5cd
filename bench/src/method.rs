//! The options that say how to measure.

use std::io;
use std::path::PathBuf;

use clap::{Args, value_parser};

const SHIM: &str = "containerd-shim-cdi-v2";

#[derive(Args)]
pub struct Method {
    /// Samples of each side, in every row [default: 20 for the headline rows, 5 for long samples,
    /// and 10 for the rest]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..))]
    pub samples: Option<u16>,

    /// Milliseconds to rest before a sample, so that it neither pays for nor gains from the one
    /// before
    #[arg(long, value_name = "MS", default_value_t = 50)]
    pub rest: u64,

    /// Compare every row against this build as well: containerd-shim-cdi-v2, or its folder
    #[arg(long, value_name = "PATH", value_parser = shim_at)]
    pub other_build: Option<PathBuf>,

    /// Where the nodes keep containerd's root while they run
    #[arg(long, value_name = "FOLDER", default_value = "/var/tmp")]
    pub disk: PathBuf,
}

fn shim_at(path: &str) -> io::Result<PathBuf> {
    let path = std::fs::canonicalize(path)?;
    match path.is_dir() {
        true => path.join(SHIM).canonicalize(),
        false => Ok(path),
    }
}

impl Method {
    /// How many rounds to take of something that by default takes `usual`.
    pub fn rounds(&self, usual: u16) -> usize {
        self.samples.unwrap_or(usual).into()
    }
}
