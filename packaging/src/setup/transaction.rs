//! Makes a change to the node in such a way that it holds or is taken back.
//!
//! The way back is stored before the first write. A failure or a signal takes it at once; after
//! SIGKILL or a power cut the next install or uninstall does.

use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use nix::sys::stat::{Mode, umask};
use serde::{Deserialize, Serialize};

use super::interrupt;
use super::record::{self, Edit, Record};
use super::restart::restart;
use super::shim_file::{self, ShimCopy};
use crate::cli::ChangeArgs;
use crate::config::OPTIONS_FILE;
use crate::config::effective::Handlers;
use crate::containerd::{Binary, Containerd};
use crate::exit::Stop;
use crate::files;
use crate::output::progress;

const JOURNAL: &str = "/var/lib/cdi-shim/install/pending.json";
const LOCK: &str = "/run/cdi-shim-install.lock";

/// The right to change the node.
pub struct Transaction<'a> {
    node: &'a Containerd,
    binary: &'a Binary,
    args: &'a ChangeArgs,
    _lock: File,
}

pub struct Change<'a> {
    /// In the order of writing.
    pub edits: Vec<Edit>,
    pub shim: Option<(ShimCopy, &'a [u8])>,
    /// Whether the edits change what containerd loads.
    pub alters_config: bool,
    pub undo: Undo,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Undo {
    pub edits: Vec<Edit>,
    pub shim: Option<ShimCopy>,
    pub folders: Vec<PathBuf>,
}

/// Whether a change is under way, or was cut short.
pub fn is_pending() -> bool {
    Path::new(JOURNAL).exists()
}

impl<'a> Transaction<'a> {
    /// Waits for any other run, and takes back what an interrupted one left.
    pub fn begin(node: &'a Containerd, binary: &'a Binary, args: &'a ChangeArgs) -> Result<Self> {
        umask(Mode::from_bits_truncate(0o022));
        let lock = File::create(LOCK).with_context(|| format!("cannot open {LOCK:?}"))?;
        if lock.try_lock().is_err() {
            progress("waiting for another install or uninstall to finish");
            lock.lock()?;
        }
        interrupt::watch()?;
        let this = Self {
            node,
            binary,
            args,
            _lock: lock,
        };
        if let Some(undo) = record::load(Path::new(JOURNAL))? {
            progress("an earlier run was cut short: taking its changes back first");
            this.roll_back(&undo, None)
                .map_err(|rollback| Stop::RollbackFailed {
                    cause: anyhow::anyhow!("an earlier run was cut short"),
                    rollback,
                })?;
        }
        files::remove_draft(Path::new(JOURNAL));
        Ok(this)
    }

    /// Returns whether containerd was restarted.
    pub fn commit(&self, change: &Change) -> Result<bool> {
        interrupt::check()?;
        let served = self.node.served().ok();
        if change.undo.edits.is_empty() && change.undo.shim.is_none() {
            return self.activate(change, served.as_ref());
        }
        record::create_folder()?;
        files::set(Path::new(JOURNAL), Some(&record::encode(&change.undo)?))?;
        let outcome = self.write(change).and_then(|()| {
            let restarted = self.activate(change, served.as_ref())?;
            files::remove(Path::new(JOURNAL))?;
            Ok(restarted)
        });
        let cause = match outcome {
            Ok(restarted) => {
                change.shim.iter().try_for_each(|(copy, _)| copy.tidy())?;
                return Ok(restarted);
            }
            Err(cause) => cause,
        };
        progress("that failed: rolling back");
        Err(match self.roll_back(&change.undo, served.as_ref()) {
            Ok(()) => Stop::RolledBack(cause),
            Err(rollback) => Stop::RollbackFailed { cause, rollback },
        }
        .into())
    }

    fn write(&self, change: &Change) -> Result<()> {
        if let Some((copy, content)) = &change.shim {
            copy.make(content)?;
        }
        for edit in &change.edits {
            interrupt::check()?;
            ensure!(
                files::read(&edit.path)? == edit.before,
                "{:?} was changed by another program just now: run this again",
                edit.path
            );
            files::set(&edit.path, edit.after.as_deref())?;
        }
        Ok(())
    }

    fn activate(&self, change: &Change, served: Option<&Handlers>) -> Result<bool> {
        let wanted = self.binary.load(&self.node.config)?.handlers()?;
        let stale = change.alters_config || !served.is_some_and(|it| it.agree_with(&wanted));
        interrupt::check()?;
        if stale && self.args.no_restart {
            return Ok(false);
        }
        if stale {
            let expected = |served: &Handlers| served.agree_with(&wanted);
            restart(self.node, self.args, expected, interrupt::check)?;
            interrupt::check()?;
        }
        progress(format_args!(
            "starting a test sandbox with handler {:?}",
            wanted.default
        ));
        self.node
            .probe_default_handler(&wanted, self.args.limit())?;
        interrupt::check()?;
        Ok(stale)
    }

    /// Signals do not stop this. `before` is what containerd served before the change.
    fn roll_back(&self, undo: &Undo, before: Option<&Handlers>) -> Result<()> {
        if let Some(copy) = &undo.shim {
            copy.undo()?;
        }
        for edit in undo.edits.iter().rev() {
            files::remove_draft(&edit.path);
            let text = edit.reverted()?;
            if text != files::read(&edit.path)? {
                files::set(&edit.path, text.as_deref())?;
            }
        }
        let wanted = self.binary.load(&self.node.config)?.handlers()?;
        let restored = |served: &Handlers| {
            served.agree_with(&wanted) || before.is_some_and(|it| it.agree_with(served))
        };
        if !self.args.no_restart && !self.node.served().is_ok_and(|it| restored(&it)) {
            restart(self.node, self.args, restored, || Ok(()))?;
        }
        let _ = self.node.connect().and_then(|it| it.remove_probes());
        if let Some(copy) = undo.shim.as_ref().filter(|it| !it.replaces) {
            self.retire(&copy.path, Record::load()?)?;
        }
        files::remove(Path::new(JOURNAL))?;
        record::remove_empty_folders(&undo.folders);
        Ok(())
    }

    /// Removes a shim that an install created, or records it for a later uninstall and says why.
    pub fn retire(&self, shim: &Path, mut record: Record) -> Result<Option<String>> {
        let configured = self.binary.load(&self.node.config)?.handlers()?;
        let reason = shim_file::still_needed(self.node, &configured);
        if reason.is_none() {
            files::remove(shim)?;
            files::remove(Path::new(OPTIONS_FILE))?;
        }
        record.shim = shim.exists().then(|| shim.to_owned());
        let edit = record.edit()?;
        files::set(&edit.path, edit.after.as_deref())?;
        Ok(reason)
    }
}
