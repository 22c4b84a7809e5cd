//! Times the `cdi` crate in this process, from reading `config.json` to having replaced it.

use std::path::{Path, PathBuf};
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Result, ensure};
use cdi::{Decision, OciConfig, Settings};
use serde_json::{Value, json};
use testnode::{Allocation, Driver, Node};

use crate::method::Method;
use crate::rig::{Rig, allocations};
use crate::rounds::{interleave, timed};
use crate::setup::Setup;
use crate::side::Side;
use crate::slot::Slot;

const ORIGINAL: &str = "/run/bench/original.json";
const EDITED: &str = "/run/bench/config.json";
/// These samples are short, so there are many.
const ROUNDS: u16 = 200;
/// Until a spec file is 100 ms old, it is read as one that may still be growing.
const SETTLING_TIME: Duration = Duration::from_millis(200);

/// What the node holds beside its driver's spec and a checkpoint of one pod.
#[derive(Clone, Copy)]
pub enum Input {
    Plain,
    /// So many spec files of other vendors.
    OtherSpecs(u32),
    /// A checkpoint of so many pods.
    Pods(u32),
    /// A spec of so many devices in place of the driver's.
    Devices(u32),
}

/// Gives the milliseconds of each input in each round.
pub fn measure<const N: usize>(
    setup: Setup,
    inputs: [Input; N],
    method: &Method,
) -> Result<[Vec<f64>; N]> {
    let rig = Rig::start(setup.node(), 1, method);
    write_config(&rig)?;
    let folders = (0..).map(|number| PathBuf::from(format!("/run/bench/{number}")));
    let settings = inputs
        .iter()
        .zip(folders)
        .map(|(input, folder)| input.write(&rig, &folder));
    let settings: Vec<_> = settings.collect();
    sleep(SETTLING_TIME);
    let rounds = method.rounds(ROUNDS);
    let mut samples = rig
        .node
        .inside(|| interleave(&settings, rounds, |path| resolve(path)))?;
    Ok(std::array::from_fn(|input| {
        std::mem::take(&mut samples[input])
    }))
}

/// Saves what containerd really gives a shim, with a request added.
fn write_config(rig: &Rig) -> Result<()> {
    let slot = Slot::take_turn(rig, Setup::Mokka, Side::Stock);
    let pod = slot.pod()?.run()?;
    let container = slot.container(&pod).start()?;
    let mut config: Value = serde_json::from_str(
        &rig.node
            .read(rig.node.bundle(&container.id) + "/config.json"),
    )?;
    pod.remove()?;
    let mut env: Vec<String> = serde_json::from_value(config["process"]["env"].take())?;
    env.push(format!("NVIDIA_VISIBLE_DEVICES={}", rig.driver.uuid(0)));
    config["process"]["env"] = env.into();
    rig.node.write(ORIGINAL, config.to_string());
    Ok(())
}

fn resolve(settings: &Path) -> Result<f64> {
    let ((config, settings), time) = timed(|| {
        let settings = Settings::load_from(&Settings::toolkit_path(), settings);
        let mut config = OciConfig::load(Path::new(ORIGINAL))?;
        cdi::plan(&config, &settings)?.edit(&mut config)?;
        config.save(Path::new(EDITED)).map(|()| (config, settings))
    })?;
    let mut nodes = config.json()["linux"]["devices"]
        .as_array()
        .into_iter()
        .flatten();
    ensure!(
        nodes.any(|node| node["path"] == "/dev/nvidia0"),
        "the edited config has no GPU"
    );
    let decision = cdi::verdict(&OciConfig::load(Path::new(ORIGINAL))?, &settings)?;
    ensure!(
        matches!(decision, Some(Decision::Allowed)),
        "the guard's decision was {decision:?}"
    );
    Ok(time)
}

impl Input {
    /// Writes the input's files, and gives the path of settings that lead to them.
    fn write(self, rig: &Rig, folder: &Path) -> PathBuf {
        let (node, specs, settings) = (&rig.node, folder.join("specs"), folder.join("config.toml"));
        match self {
            Self::Plain => {}
            Self::OtherSpecs(count) => {
                write_other_specs(node, &specs, count);
                node.write(&settings, format!("spec-dirs = [{specs:?}, \"/run/cdi\"]"));
            }
            Self::Pods(count) => {
                let (usual, checkpoint) =
                    (node.read(Allocation::CHECKPOINT), folder.join("checkpoint"));
                let mut allocations = allocations(rig.driver, count);
                // The pod that asks comes last.
                allocations.reverse();
                node.allocate(&allocations);
                node.write(&checkpoint, node.read(Allocation::CHECKPOINT));
                node.write(Allocation::CHECKPOINT, usual);
                node.write(&settings, format!("guard.checkpoint = {checkpoint:?}"));
            }
            Self::Devices(count) => {
                node.write_yaml(specs.join("nvidia.yaml"), &spec_of(rig.driver, count));
                node.write(&settings, format!("spec-dirs = [{specs:?}]"));
            }
        }
        settings
    }
}

/// Each is as large as Mokka's.
fn write_other_specs(node: &Node, folder: &Path, count: u32) {
    let text = Driver::Mokka.spec().to_string();
    for number in 0..count {
        let text = text.replace("nvidia.com", &format!("vendor{number}.example"));
        let spec = serde_json::from_str(&text).expect("a new kind leaves it JSON");
        node.write_yaml(folder.join(format!("vendor{number}.yaml")), &spec);
    }
}

/// The driver's spec with so many devices, of which the requested one is the last.
fn spec_of(driver: Driver, count: u32) -> Value {
    let mut spec = driver.spec();
    let edits = &spec["devices"][0]["containerEdits"];
    let device = |gpu| json!({"name": driver.uuid(gpu), "containerEdits": edits});
    spec["devices"] = (0..count).rev().map(device).collect();
    spec
}
