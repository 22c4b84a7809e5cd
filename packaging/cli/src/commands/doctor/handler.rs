//! Checks of containerd's side.

use std::process::Command;

use anyhow::{Context, Result};
use cdi::{Settings, is_nvidia_wrapper};

use super::finding::{Finding, or_ok};
use crate::config::effective::{Handler, Handlers};
use crate::config::tree::{ConfigFile, Overlay};
use crate::config::{DEFAULT_HANDLER, HANDLERS, RUNC_TYPE, SHIM_NAME, STOCK_HANDLER};
use crate::files;
use crate::install::shim_file;
use crate::install::transaction::is_pending;
use crate::node::{Binary, Containerd};
use crate::program::{self, QUERY_LIMIT};

const INSTALL: &str = "run `cdi-shim install`";

pub fn served(node: &Containerd, binary: &Binary) -> Result<Vec<Finding>> {
    if is_pending() {
        let message = "an install or uninstall is under way, or was cut short";
        return Ok(vec![Finding::error(
            message,
            "let it finish, or run it again",
        )]);
    }
    let loaded = node
        .tree(&Overlay::new())
        .and_then(|_| binary.load(&node.config));
    let configured = match loaded.and_then(|it| it.handlers()) {
        Ok(configured) => configured,
        Err(error) => {
            let fix = "correct the file before containerd's next restart";
            return Ok(vec![Finding::error(format!("{error:#}"), fix)]);
        }
    };
    let served = node.served()?;
    let mut findings = Vec::new();
    match (served.registered_shim(), configured.registered_shim()) {
        (Some(_), Some(_)) if served.agree_with(&configured) => {}
        (Some(_), Some(_)) => findings.push(Finding::warning(
            "the handlers in the config have changed since containerd started",
            "restart containerd, or run `cdi-shim install`, which can roll back",
        )),
        (None, Some(_)) => findings.push(Finding::error(
            "the shim is in the config, but containerd has not loaded that yet",
            "restart containerd, or run `cdi-shim install`, which can roll back",
        )),
        (Some(_), None) => findings.push(Finding::error(
            format!(
                "the shim is served until containerd's next restart only: {}",
                gap(&configured)
            ),
            INSTALL,
        )),
        (None, None) => findings.push(Finding::error(gap(&served), INSTALL)),
    }
    let by_path_alone =
        |it: &Handler| it.our_shim().is_some() && it.text("runtime_type") == Some(RUNC_TYPE);
    if binary.ignores_runtime_path && served.by_name.values().any(by_path_alone) {
        findings.push(Finding::error(
            format!(
                "containerd {} ignores runtime_path, and runs the stock shim",
                binary.version
            ),
            INSTALL,
        ));
    }
    for (name, handler) in &served.by_name {
        let Some(path) = handler.options_file() else {
            continue;
        };
        let stored = files::read(path)?.and_then(|text| text.parse::<toml::Table>().ok());
        let given = handler.0.get("options").and_then(toml::Value::as_table);
        let mut tables = [stored, given.cloned()];
        // Mokka's drop-in puts the wrapper there, which the shim would pass over anyway.
        if handler.binary_name().is_some_and(is_nvidia_wrapper) {
            for table in tables.iter_mut().flatten() {
                table.remove("BinaryName");
            }
        }
        if tables[0] != tables[1] {
            let message =
                format!("handler {name:?} gets its options from {path:?}, which is out of date");
            findings.push(Finding::error(message, INSTALL));
        }
    }
    let driver = |name| served.by_name.get(name).map(Handler::systemd_cgroup);
    if served.registered_shim().is_some() && driver(STOCK_HANDLER) != driver(DEFAULT_HANDLER) {
        findings.push(Finding::warning(
            format!("handler {STOCK_HANDLER:?} is missing or has another cgroup driver, so it is no way back"),
            format!("give it the kubelet's cgroup driver, then {INSTALL}"),
        ));
    }
    let version = &binary.version;
    Ok(or_ok(
        findings,
        format!("containerd {version} serves {HANDLERS:?}, the first by default"),
    ))
}

fn gap(handlers: &Handlers) -> String {
    let ours = |name: &&str| {
        handlers
            .by_name
            .get(*name)
            .and_then(Handler::our_shim)
            .is_some()
    };
    match HANDLERS.into_iter().find(|name| !ours(name)) {
        Some(name) => format!("handler {name:?} is not the shim's"),
        None => format!(
            "the default handler is {:?}, not {DEFAULT_HANDLER:?}",
            handlers.default
        ),
    }
}

pub fn shim(node: &Containerd, bundled: Option<&[u8]>) -> Result<Vec<Finding>> {
    let served = node.served()?;
    let any = || served.by_name.values().find_map(Handler::our_shim);
    let Some(path) = served.default_shim().or_else(any) else {
        return Ok(vec![Finding::error("no handler names the shim", INSTALL)]);
    };
    let version = program::run(Command::new(path).arg("-v"), QUERY_LIMIT);
    let differs = |bundled| std::fs::read(path).is_ok_and(|installed| installed != bundled);
    Ok(vec![match (version, shim_file::ensure_reachable(path)) {
        (Err(error), _) => Finding::error(
            format!("{error:#}"),
            format!("{INSTALL} before containerd restarts"),
        ),
        (_, Err(error)) => Finding::error(error, INSTALL),
        _ if bundled.is_some_and(differs) => Finding::warning(
            format!("{path:?} is not the shim that came with this command"),
            INSTALL,
        ),
        _ => Finding::ok(format!("{path:?} runs")),
    }])
}

pub fn runc(node: &Containerd, settings: &Settings) -> Result<Vec<Finding>> {
    let served = node.served()?;
    let named = served
        .by_name
        .get(&served.default)
        .and_then(Handler::binary_name);
    let path = match named.unwrap_or("runc") {
        wrapper if is_nvidia_wrapper(wrapper) => settings.low_level_runtime().map_err(Into::into),
        name => program::find_in(name, node.search_path())
            .with_context(|| format!("containerd cannot find {name:?}")),
    };
    let version = path.and_then(|path| {
        let text = program::run(Command::new(&path).arg("--version"), QUERY_LIMIT)
            .with_context(|| format!("{path:?} does not run"))?;
        Ok(format!(
            "{path:?} is {}",
            text.lines().next().unwrap_or_default()
        ))
    });
    let fix = "install runc, or name it with `cdi-shim install --runc PATH`";
    Ok(vec![version.map_or_else(
        |error| Finding::error(format!("{error:#}"), fix),
        Finding::ok,
    )])
}

pub fn drop_ins(node: &Containerd, binary: &Binary) -> Result<Vec<Finding>> {
    let tree = node.tree(&Overlay::new())?;
    let merges = binary.merges_imports;
    let ours = tree
        .files()
        .iter()
        .rposition(|file| file.text.contains(SHIM_NAME));
    let (earlier, later) = tree
        .files()
        .split_at(ours.map_or(tree.files().len(), |it| it + 1));
    let overrides = |file: &&ConfigFile| file.competes() || (!merges && file.cri().is_some());
    let findings = later.iter().filter(overrides).map(|file| {
        Finding::warning(
            format!(
                "{:?} loads after the shim's handlers and overrides their settings",
                file.path
            ),
            format!(
                "{INSTALL}; if the GPU Operator or Mokka writes the file, turn off toolkit.enabled \
                 or nodeAgent.containerRuntime.enabled"
            ),
        )
    });
    let outranked = earlier[1..]
        .iter()
        .filter(|it| it.competes() && !it.text.contains(SHIM_NAME));
    let message = match outranked.map(|it| &it.path).collect::<Vec<_>>() {
        paths if paths.is_empty() || ours.is_none() => {
            "no file overrides the shim's handlers".into()
        }
        paths => format!("the shim's handlers override those in {paths:?}"),
    };
    Ok(or_ok(findings.collect(), message))
}
