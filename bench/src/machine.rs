//! What the figures were taken on.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use testnode::{Driver, settings};

use crate::method::Method;

/// The first line that a program prints about itself.
fn version(program: &Path, flag: &str) -> Result<String> {
    let output = Command::new(program)
        .arg(flag)
        .output()
        .with_context(|| format!("run {program:?}"))?;
    ensure!(
        output.status.success(),
        "{program:?} {flag} failed: {output:?}"
    );
    let text = String::from_utf8_lossy(&output.stdout);
    let line = text
        .lines()
        .find(|line| line.contains('.'))
        .unwrap_or_default();
    Ok(line.split_whitespace().collect::<Vec<_>>().join(" "))
}

fn file_system(folder: &Path) -> Result<String> {
    let output = Command::new("findmnt")
        .args([
            "--noheadings",
            "--first-only",
            "--output=FSTYPE",
            "--target",
        ])
        .arg(folder)
        .output()
        .context("run findmnt")?;
    Ok(String::from_utf8_lossy(&output.stdout).trim().into())
}

fn cgroups() -> String {
    let version = if settings::cgroup_v2() { "v2" } else { "v1" };
    format!(
        "{version}, {} driver",
        if settings::systemd() {
            "systemd"
        } else {
            "cgroupfs"
        }
    )
}

fn processor() -> Result<String> {
    let cores = std::thread::available_parallelism()?;
    let info = fs::read_to_string("/proc/cpuinfo")?;
    let model = info
        .lines()
        .find_map(|line| line.strip_prefix("model name")?.split_once(": "));
    Ok(format!(
        "{cores} cores, {}",
        model.map_or(std::env::consts::ARCH, |model| model.1)
    ))
}

fn driver(driver: Driver) -> String {
    let is_real = driver == Driver::Mokka && settings::mokka().is_some();
    let edits = &driver.spec()["containerEdits"];
    let [mounts, hooks] = ["mounts", "hooks"].map(|key| edits[key].as_array().map_or(0, Vec::len));
    let files = if is_real {
        "Mokka's own driver files"
    } else {
        "stand-in driver"
    };
    format!(
        "{files}; GPUs: {}, mounts: {mounts}, hooks: {hooks}",
        driver.gpus()
    )
}

/// Named facts, in the order in which they are shown.
pub fn describe(method: &Method) -> Result<Vec<(&'static str, String)>> {
    let toolkit = match settings::toolkit() {
        Some(folder) => {
            version(&folder.join("nvidia-ctk"), "--version")?
                + ", in cdi mode unless a row says otherwise"
        }
        None => {
            "not found on PATH or in CDI_SHIM_TOOLKIT: the baseline is the stock shim, with no GPU"
                .into()
        }
    };
    let build = if cfg!(debug_assertions) {
        "debug build, so the timings are too high"
    } else {
        "release build"
    };
    let pause = match settings::path("CDI_SHIM_PAUSE") {
        Some(_) => "the program that CDI_SHIM_PAUSE names, under RuntimeDefault",
        None => "stand-in, under RuntimeDefault",
    };
    let load = fs::read_to_string("/proc/loadavg")?;
    Ok(vec![
        (
            "cdi-shim",
            version(&settings::dist().join("containerd-shim-cdi-v2"), "-v")?,
        ),
        (
            "containerd",
            version(&settings::containerd().join("containerd"), "--version")?,
        ),
        ("runc", version(&settings::runc(), "--version")?),
        ("crun", version(&settings::crun(), "--version")?),
        ("toolkit", toolkit),
        ("pause", pause.into()),
        ("Mokka's spec", driver(Driver::Mokka)),
        ("generated spec", driver(Driver::Generated)),
        ("cgroups", cgroups()),
        (
            "kernel",
            fs::read_to_string("/proc/sys/kernel/osrelease")?
                .trim()
                .into(),
        ),
        ("processor", processor()?),
        (
            "load before",
            load.split(' ').next().unwrap_or_default().into(),
        ),
        (
            "node",
            format!(
                "overlayfs, with containerd's root on {}",
                file_system(&method.disk)?
            ),
        ),
        (
            "benchmark",
            format!(
                "{build}; {} ms of rest before each sample; guard enforcing",
                method.rest
            ),
        ),
    ])
}
