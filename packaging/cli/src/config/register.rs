//! The handler tables that make the shim the default, derived from the node's own.

use std::path::Path;

use anyhow::{Context, Result, bail};
use cdi::is_nvidia_wrapper;
use toml::{Table, Value};

use super::document::{self, Document, strings};
use super::effective::{Handler, Handlers};
use super::tree::Tree;
use super::{DEFAULT_HANDLER, HANDLERS, OPTIONS_FILE, RUNC_TYPE, SHIM_NAME, STOCK_HANDLER};

/// What to register.
pub struct Registration<'a> {
    pub shim: &'a Path,
    /// The operator's choice of low-level runtime.
    pub runc: Option<&'a str>,
    /// The runtime that NVIDIA's wrapper calls on this node.
    pub wrapped_runc: &'a str,
    /// Whether to name the shim as the `runtime_type` too. containerd 1.6 then passes on no option
    /// but `ConfigPath`.
    pub as_type: bool,
}

/// The keys to merge into the CRI plugin's `containerd` table.
pub struct Section(Table);

impl Registration<'_> {
    /// Every pod moves to our handlers, so they take the settings of today's default.
    pub fn section(&self, node: &Handlers, files: &Tree) -> Result<Section> {
        let base = node.by_name.get(&node.default).with_context(|| {
            format!(
                "the default handler {:?} is not defined, so containerd's CRI plugin cannot \
                 start: define it or correct default_runtime_name",
                node.default
            )
        })?;
        refuse_other_shim(&node.default, base)?;
        let runc = self.low_level_runtime(node, base)?;
        let mut handlers = Table::new();
        for name in HANDLERS {
            let existing = node.by_name.get(name);
            if let Some(existing) = existing {
                refuse_other_shim(name, existing)?;
                self.refuse_other_wrapper(name, existing)?;
            }
            let mut handler = inherit(base, existing, runc);
            let shim = self.shim.to_str().context("the shim's path is not UTF-8")?;
            handler.insert("runtime_path".into(), shim.into());
            if self.as_type {
                handler.insert("runtime_type".into(), shim.into());
                if let Some(Value::Table(options)) = handler.get_mut("options") {
                    options.insert("ConfigPath".into(), OPTIONS_FILE.into());
                }
            }
            handlers.insert(name.into(), handler.into());
        }
        // The built-in `runc` is no way back: containerd 1 drops it once a file defines any
        // handler, and its cgroup driver may not be the kubelet's.
        if !files.files().iter().any(|it| it.defines(STOCK_HANDLER)) {
            handlers.insert(STOCK_HANDLER.into(), inherit(base, None, runc).into());
        }
        let mut section = Table::new();
        section.insert("default_runtime_name".into(), DEFAULT_HANDLER.into());
        section.insert("runtimes".into(), handlers.into());
        Ok(Section(section))
    }

    fn low_level_runtime<'a>(&'a self, node: &'a Handlers, base: &'a Handler) -> Result<&'a str> {
        self.refuse_other_wrapper(&node.default, base)?;
        let stock = node.by_name.get(STOCK_HANDLER);
        let stock = stock.and_then(Handler::binary_name);
        Ok(match (self.runc, base.binary_name()) {
            (Some(chosen), _) => chosen,
            (None, None) => "runc",
            (None, Some(name)) if is_nvidia_wrapper(name) => {
                stock.filter(|it| is_runc(it)).unwrap_or(self.wrapped_runc)
            }
            (None, Some(name)) => name,
        })
    }

    fn refuse_other_wrapper(&self, name: &str, handler: &Handler) -> Result<()> {
        let foreign = |binary: &&str| !is_runc(binary) && !is_nvidia_wrapper(binary);
        match handler.binary_name().filter(foreign) {
            Some(binary) if self.runc.is_none() && handler.our_shim().is_none() => bail!(
                "handler {name:?} runs {binary:?}, which is neither runc, crun nor NVIDIA's \
                 runtime: keep it under the shim with --runc {binary}, or drop it with --runc runc"
            ),
            _ => Ok(()),
        }
    }
}

impl Section {
    /// Leaves only the handlers for which `keep` holds, and no default.
    pub fn handlers_only(mut self, keep: impl Fn(&str) -> bool) -> Self {
        self.0.remove("default_runtime_name");
        if let Some(Value::Table(handlers)) = self.0.get_mut("runtimes") {
            handlers.retain(|name, _| keep(name));
        }
        self
    }

    pub fn merged_into(&self, text: &str, plugin: &str) -> Result<String> {
        let mut file = Document::parse(text)?;
        let cri = file.table(&["plugins", plugin])?;
        document::set(cri, "containerd", &Value::Table(self.0.clone()))?;
        Ok(file.to_string())
    }
}

fn refuse_other_shim(name: &str, handler: &Handler) -> Result<()> {
    let kind = handler
        .text("runtime_type")
        .filter(|it| !it.ends_with(SHIM_NAME));
    let kind = kind.unwrap_or(RUNC_TYPE);
    let path = handler.text("runtime_path");
    let stock = |path: &&str| Path::new(path).ends_with("containerd-shim-runc-v2");
    let other = path
        .filter(|path| !stock(path) && handler.our_shim().is_none())
        .or((![RUNC_TYPE, "io.containerd.runc.v1"].contains(&kind)).then_some(kind));
    match other {
        Some(other) => bail!(
            "handler {name:?} uses {other:?}, and its pods would move from that to runc: \
             give it runtime_type = {RUNC_TYPE:?} and no runtime_path first"
        ),
        None => Ok(()),
    }
}

fn inherit(base: &Handler, existing: Option<&Handler>, runc: &str) -> Table {
    let mut handler = base.0.clone();
    handler.remove("runtime_path");
    handler.insert("runtime_type".into(), RUNC_TYPE.into());
    let mut options = match handler.remove("options") {
        Some(Value::Table(options)) => options,
        _ => Table::new(),
    };
    options.remove("ConfigPath");
    // Both are always written: files merge key by key, and an earlier value would show through.
    options.insert("BinaryName".into(), runc.into());
    options.insert("SystemdCgroup".into(), base.systemd_cgroup().into());
    handler.insert("options".into(), options.into());
    for key in ["pod_annotations", "container_annotations"] {
        let mut patterns: Vec<_> = strings(existing.and_then(|it| it.0.get(key))).collect();
        for pattern in strings(base.0.get(key)) {
            if !patterns.contains(&pattern) {
                patterns.push(pattern);
            }
        }
        if !patterns.is_empty() {
            handler.insert(key.into(), patterns.into());
        }
    }
    handler
}

fn is_runc(binary: &str) -> bool {
    ["runc", "crun", "docker-runc"]
        .iter()
        .any(|name| Path::new(binary).ends_with(name))
}
