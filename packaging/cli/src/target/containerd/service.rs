//! Makes the running containerd follow its config files, after a change and after a rollback.

use std::path::{Path, PathBuf};

use anyhow::Result;

use super::probe::{probe_default_handler, remove_probes};
use super::restart::{RestartPolicy, restart};
use crate::config::OPTIONS_FILE;
use crate::config::effective::Handlers;
use crate::node::{Binary, Containerd, uses_our_shim};
use crate::output::progress;
use crate::{files, interrupt};

pub struct Service<'a> {
    pub node: &'a Containerd,
    pub binary: Binary,
    policy: RestartPolicy,
}

/// What the service did at one moment. The default is that nothing is known.
#[derive(Default)]
pub struct Serving(Option<Handlers>);

impl<'a> Service<'a> {
    pub fn new(node: &'a Containerd, policy: RestartPolicy) -> Result<Self> {
        let binary = node.binary()?;
        Ok(Self {
            node,
            binary,
            policy,
        })
    }

    pub fn serving(&self) -> Serving {
        Serving(self.node.served().ok())
    }

    /// Puts the files on disk into effect and tries them. Returns whether that took a restart.
    pub fn activate(&self, alters_config: bool, before: &Serving) -> Result<bool> {
        let wanted = self.configured()?;
        let stale = alters_config || !before.agrees_with(&wanted);
        interrupt::check()?;
        if stale {
            let Some(command) = &self.policy.command else {
                return Ok(false);
            };
            let expected = |served: &Handlers| served.agree_with(&wanted);
            restart(
                self.node,
                command,
                self.policy.limit,
                expected,
                interrupt::check,
            )?;
            interrupt::check()?;
        }
        progress(format_args!(
            "starting a test sandbox with handler {:?}",
            wanted.default
        ));
        probe_default_handler(self.node, &wanted, self.policy.limit)?;
        interrupt::check()?;
        Ok(stale)
    }

    /// Follows files that have been put back. Signals do not stop this.
    pub fn restore(&self, before: &Serving) -> Result<()> {
        let wanted = self.configured()?;
        let restored = |served: &Handlers| served.agree_with(&wanted) || before.agrees_with(served);
        if let Some(command) = &self.policy.command
            && !self.node.served().is_ok_and(|it| restored(&it))
        {
            restart(self.node, command, self.policy.limit, restored, || Ok(()))?;
        }
        let _ = self.node.connect().and_then(|it| remove_probes(&it));
        Ok(())
    }

    /// Why the shim must stay, if it must.
    pub fn needs_shim(&self) -> Result<Option<String>> {
        let configured = self.configured()?.mention_our_shim();
        let served = self.node.served().is_ok_and(|it| it.mention_our_shim());
        Ok((self.tasks_on_shim())
            .or(configured.then(|| "containerd's config names it".into()))
            .or(served.then(|| "containerd serves it until its next restart".into())))
    }

    /// At its next start, containerd discards every task whose shim is missing.
    pub fn tasks_on_shim(&self) -> Option<String> {
        let entries = |folder: PathBuf| folder.read_dir().into_iter().flatten().flatten();
        let tasks = entries(self.node.bundles())
            .flat_map(|namespace| entries(namespace.path()))
            .filter(|bundle| uses_our_shim(&bundle.path()))
            .count();
        (tasks > 0).then(|| format!("running pods or containers use it (tasks: {tasks})"))
    }

    /// Removes what only the shim's pods read.
    pub fn forget_shim(&self) -> Result<()> {
        files::remove(Path::new(OPTIONS_FILE))
    }

    fn configured(&self) -> Result<Handlers> {
        self.binary.load(&self.node.config)?.handlers()
    }
}

impl Serving {
    fn agrees_with(&self, handlers: &Handlers) -> bool {
        self.0.as_ref().is_some_and(|it| it.agree_with(handlers))
    }
}
