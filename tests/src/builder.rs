//! Choosing what a node holds, and putting it there.

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use crate::node::START_CONTAINERD;
use crate::{Driver, Handler, Host, Node, SHIM_PATH, Shim, config, settings};

/// A STAND-IN for CNI plugins: it reports an address and sets nothing up.
const CNI_PLUGIN: &str = r#"#!/bin/sh
cat >/dev/null
[ "$CNI_COMMAND" != ADD ] || echo '{"cniVersion": "0.3.1", "interfaces": [{"name": "eth0"}],
  "ips": [{"version": "4", "interface": 0, "address": "192.0.2.2/24"}]}'
"#;
const CNI_NETWORK: &str = r#"{"cniVersion": "0.3.1", "name": "stand-in", "type": "stand-in"}"#;

/// Builds a [`Node`]. By default it has our shim as the default handler `nvidia`, the stock shim as
/// `runc`, no driver, and the containerd and runc that the settings name.
#[derive(Clone, Default)]
pub struct NodeBuilder {
    shim: Shim,
    containerd: Option<PathBuf>,
    runc: Option<PathBuf>,
    driver: Option<Driver>,
    toolkit: bool,
    handlers: Vec<Handler>,
    cri_settings: toml::Table,
    extra_config: String,
    launcher: String,
}

impl NodeBuilder {
    /// The shim behind the default handler, `ctr_run` and tasks. With [`Shim::Stock`], ours is not
    /// on the node at all.
    pub fn shim(mut self, shim: Shim) -> Self {
        self.shim = shim;
        self
    }

    /// A folder with `containerd`, `ctr` and `containerd-shim-runc-v2`.
    pub fn containerd(mut self, folder: impl Into<PathBuf>) -> Self {
        self.containerd = Some(folder.into());
        self
    }

    /// The runc or crun binary that the node knows as `runc`.
    pub fn runc(mut self, binary: impl Into<PathBuf>) -> Self {
        self.runc = Some(binary.into());
        self
    }

    pub fn driver(mut self, driver: Driver) -> Self {
        self.driver = Some(driver);
        self
    }

    /// Installs NVIDIA's toolkit in `cdi` mode, with the handler `toolkit`.
    pub fn toolkit(mut self) -> Self {
        self.toolkit = true;
        let handler = Handler::new("toolkit", Shim::Stock);
        self.handler(handler.option("BinaryName", "/usr/bin/nvidia-container-runtime"))
    }

    /// Adds a handler, or replaces the one of its name.
    pub fn handler(mut self, handler: Handler) -> Self {
        self.handlers.push(handler);
        self
    }

    /// Sets a key of the CRI runtime plugin, such as `enable_cdi`.
    pub fn cri_setting(mut self, key: &str, value: impl Into<toml::Value>) -> Self {
        self.cri_settings.insert(key.into(), value.into());
        self
    }

    /// More TOML for containerd's configuration.
    pub fn extra_config(mut self, toml: &str) -> Self {
        self.extra_config = toml.into();
        self
    }

    /// Shell words to put before `containerd`, such as `env SCHED_CORE=1`.
    pub fn launcher(mut self, words: &str) -> Self {
        self.launcher = words.into();
        self
    }

    pub fn start(self) -> Node {
        let node = self.prepare();
        node.start_containerd();
        node
    }

    /// A node whose containerd is not started yet, so that its files can be changed first.
    pub fn prepare(self) -> Node {
        let host = Host::start();
        self.install_programs(&host);
        if self.toolkit {
            install_toolkit(&host);
        }
        if let Some(driver) = self.driver {
            host.inside(|| driver.install(Path::new("/")));
        }
        let version = version_of(&host.sh("containerd --version"));
        self.configure(&host, version);
        Node::new(host, self.shim, (version.0, version.1))
    }

    fn install_programs(&self, host: &Host) {
        let containerd = self.containerd.clone().unwrap_or_else(settings::containerd);
        assert!(
            containerd.exists(),
            "{containerd:?} is missing: run `make setup`"
        );
        for name in ["containerd", "ctr"] {
            let link = Path::new("/usr/local/bin").join(name);
            host.inside(|| symlink(containerd.join(name), link))
                .expect("link containerd");
        }
        host.install(
            containerd.join("containerd-shim-runc-v2"),
            Shim::Stock.path(),
        );
        if self.shim == Shim::Ours {
            let shim = settings::dist().join("containerd-shim-cdi-v2");
            assert!(shim.exists(), "{shim:?} is missing: run `make build`");
            host.install(shim, SHIM_PATH);
        }
        let runc = self.runc.clone().unwrap_or_else(settings::runc);
        host.install(&runc, "/usr/local/bin/runc");
        if runc.ends_with("crun") {
            host.hide_unified_cgroup();
        }
    }

    fn configure(&self, host: &Host, version: Version) {
        let mut handlers = vec![Handler::new("runc", Shim::Stock)];
        if self.shim == Shim::Ours {
            handlers.push(Handler::new("nvidia", Shim::Ours));
        }
        let default = handlers[handlers.len() - 1].name.clone();
        handlers.extend(self.handlers.iter().cloned());
        let ignores_runtime_path = version < (1, 6, 21) || version == (1, 7, 0);
        if ignores_runtime_path {
            handlers
                .iter_mut()
                .for_each(|handler| handler.name_by_path(host));
        }
        host.write(
            "/etc/containerd/config.toml",
            config::render(
                version.0,
                &handlers,
                &default,
                &self.cri_settings,
                &self.extra_config,
            ),
        );
        host.write("/etc/cni/net.d/10-stand-in.conf", CNI_NETWORK);
        host.write_program("/opt/cni/bin/stand-in", CNI_PLUGIN);
        host.write_program("/opt/cni/bin/loopback", CNI_PLUGIN.replace("eth0", "lo"));
        let launcher = &self.launcher;
        host.write(
            START_CONTAINERD,
            format!(
                "exec </dev/null >>/run/node/containerd.log 2>&1\n\
                 echo $$ >/run/node/containerd.pid\n\
                 exec {launcher} containerd\n"
            ),
        );
    }
}

fn install_toolkit(host: &Host) {
    let toolkit = settings::toolkit().expect("set CDI_SHIM_TOOLKIT to the toolkit's folder");
    for name in ["nvidia-container-runtime", "nvidia-ctk", "nvidia-cdi-hook"] {
        host.install(toolkit.join(name), Path::new("/usr/bin").join(name));
    }
    host.write(
        "/etc/nvidia-container-runtime/config.toml",
        "[nvidia-container-runtime]\nmode = \"cdi\"\nruntimes = [\"runc\"]\n",
    );
}

type Version = (u32, u32, u32);

/// Reads `containerd <module> v2.1.9~ds1 <commit>`.
fn version_of(banner: &str) -> Version {
    let parse = || {
        let parts = banner
            .split(' ')
            .nth(2)?
            .split(|c: char| !c.is_ascii_digit());
        let mut numbers = parts.filter_map(|part| part.parse().ok());
        Some((numbers.next()?, numbers.next()?, numbers.next()?))
    };
    parse().unwrap_or_else(|| panic!("no version in {banner:?}"))
}
