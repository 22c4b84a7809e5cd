//! Times discovery, and the check that a spec is still fresh.

use anyhow::{Result, ensure};
use cdi::{Access, Launch, OciConfig, Planner, Settings};
use serde_json::json;
use testnode::bare::BareDriver;
use testnode::{Driver, Node, settings};

use crate::method::Method;
use crate::rounds::{interleave, timed};

/// The rows that run NVIDIA's real programs over Mokka's NVML.
pub const ROWS: [&str; 2] = ["generate", "pod-jit"];
const CLI: &str = "/usr/local/bin/cdi-shim";

pub fn can_run() -> bool {
    settings::toolkit().is_some() && settings::packaged_driver().is_some()
}

/// The time of `cdi-shim generate` over that of `nvidia-ctk cdi generate`, round by round.
pub fn against_nvidia_ctk(method: &Method) -> Result<Vec<f64>> {
    let node = Node::builder().driver(Driver::Packaged).toolkit().prepare();
    node.install(settings::dist().join("cdi-shim"), CLI);
    // Discovery must not be able to fall back on it.
    node.sh("mv /usr/bin/nvidia-ctk /opt");
    let commands: [&[&str]; 2] = [&[CLI, "generate"], &["/opt/nvidia-ctk", "cdi", "generate"]];
    let generate = |words: &&[&str]| {
        let (output, time) = timed(|| node.command(words[0]).args(&words[1..]).output())?;
        let spec = String::from_utf8_lossy(&output.stdout);
        ensure!(
            spec.contains(&Driver::Packaged.uuid(7)),
            "{words:?} gave {output:?}"
        );
        Ok(time)
    };
    interleave(&commands, 1, generate)?;
    let times = interleave(&commands, method.rounds(20), generate)?;
    let [ours, theirs] = [0, 1].map(|side| crate::stats::median(&times[side]));
    eprint!(" {ours:.1} ms against {theirs:.1} ms");
    Ok(times[0]
        .iter()
        .zip(&times[1])
        .map(|(ours, theirs)| ours / theirs)
        .collect())
}

/// The milliseconds that a create spends on finding the spec of eight GPUs fresh.
pub fn check(method: &Method) -> Result<Vec<f64>> {
    let node = Node::builder().start();
    node.load_bare_driver(&BareDriver::new(8));
    node.script("true")
        .env("NVIDIA_VISIBLE_DEVICES=all")
        .run()?
        .success();
    let config = OciConfig::from(json!({"process": {"env": ["NVIDIA_VISIBLE_DEVICES=0"]}}));
    let check = |settings: &Settings| {
        let mut planner = Planner::new(&config, settings)?;
        let run = |command, _| panic!("the spec is fresh, but {command:?} was run");
        let ((), time) = timed(|| planner.renew_stale_spec(&Access::full(&run)))?;
        let plan = planner.into_plan(&Launch::imagined())?;
        ensure!(plan.warnings().is_empty(), "{:?}", plan.warnings());
        Ok(time)
    };
    let times = node.inside(|| interleave(&[Settings::load()?], method.rounds(200), check))?;
    Ok(times.concat())
}
