//! The figures that have a limit in place of a rival.

use anyhow::Result;

use crate::options::Options;
use crate::report::Limit;
use crate::rig::Rig;
use crate::rows::{Setup, Side};
use crate::work::{IDLE_TIME, wake_ups};

pub const NAMES: [&str; 1] = ["idle"];

pub fn idle(options: &Options) -> Result<Limit> {
    let rig = Rig::start(Setup::Mokka, 1, options)?;
    let count = wake_ups(rig.take_turn(Side::Ours))?;
    let work = format!("An idle shim, over {} s", IDLE_TIME.as_secs());
    Ok(Limit::new("idle", &work, "wake-ups", vec![count], 0.0))
}
