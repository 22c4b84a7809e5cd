//! The pass: the process that the OCI runtime starts as a hook.
//!
//! It runs in the container's namespaces, after runc's mounts and before `pivot_root`, so it sees
//! the host's root and is visible to the other processes of a shared PID namespace.

mod compat;
mod confine;
mod ldcache;
mod mount;
mod profile;
mod syscalls;
#[cfg(test)]
mod tests;
pub mod warnings;

use std::ffi::OsString;
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};

use crate::input::only_graphics_needs;
use crate::input::{PassInput, Step};
use crate::pass::warnings::Warnings;
use crate::root::{Root, is_absent};

/// Carries out the input in `args`, the arguments that follow [`crate::SUBCOMMAND`].
pub fn run(args: impl Iterator<Item = OsString>) -> ExitCode {
    let outcome = confine_and_run(args);
    // crun before 1.17 fails the create if a hook has gone before it is handed the container's state.
    _ = io::copy(&mut io::stdin(), &mut io::sink());
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            // runc puts this in the error that fails the create.
            _ = writeln!(io::stderr(), "cdi-shim: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn confine_and_run(args: impl Iterator<Item = OsString>) -> Result<()> {
    confine::shut_out_siblings_and_set_limits().context("cannot confine the hook pass")?;
    let input =
        PassInput::from_arguments(args.map(|argument| argument.to_string_lossy().into_owned()))?;
    if input.restoring {
        confine::enter_own_mount_namespace().context("cannot make a mount namespace")?;
    }
    let mut pass = Pass::new(&input)?;
    let outcome = pass.make_mounts().and_then(|()| {
        pass.reopen_root()
            .context("cannot make the read-only root writable for the hooks")?;
        confine::keep_only_file_capabilities().context("cannot drop capabilities")?;
        pass.take_steps()
    });
    if let Err(error) = &outcome {
        pass.warnings.add_failure(format!("{error:#}"));
    }
    // A container does not fail for want of a line in the log.
    _ = pass.warnings.save(&input.bundle);
    outcome
}

struct Pass<'a> {
    input: &'a PassInput,
    root: Root,
    warnings: Warnings,
    /// The image's CUDA compatibility libraries, once they are chosen over the host's.
    compat: Option<PathBuf>,
}

impl<'a> Pass<'a> {
    fn new(input: &'a PassInput) -> Result<Self> {
        let root = Root::open(&input.root)
            .with_context(|| format!("cannot open the root {:?}", input.root))?;
        Ok(Self {
            input,
            root,
            warnings: Warnings::default(),
            compat: None,
        })
    }

    fn make_mounts(&mut self) -> Result<()> {
        for bind in &self.input.mounts {
            let made = mount::bind(&self.root, bind).with_context(|| bind.failure());
            self.excuse(made, || bind.optional)?;
        }
        match &self.input.params {
            Some(params) if !self.input.restoring => mount::cover_params(&self.root, params)
                .context("disable-device-node-modification: cannot cover the driver's parameters"),
            _ => Ok(()),
        }
    }

    /// The root becomes writable in a mount namespace that ends with the pass, so the container's
    /// own view never changes.
    fn reopen_root(&mut self) -> Result<()> {
        if self.input.reopen_root && mount::is_read_only(&self.root.find("/")?)? {
            confine::enter_own_mount_namespace()?;
            self.root = Root::open(&self.input.root)?;
            mount::make_writable(&self.root.find("/")?)?;
        }
        Ok(())
    }

    fn take_steps(&mut self) -> Result<()> {
        self.root
            .protect(&self.input.read_only, &self.input.writable);
        for step in &self.input.steps {
            match step {
                Step::CreateSymlinks(links) => {
                    for (target, link) in links {
                        let made = self.root.symlink(target, link).with_context(|| {
                            format!("create-symlinks: cannot link {link:?} to {target:?}")
                        });
                        self.excuse(made, || only_graphics_needs(link))?;
                    }
                }
                Step::EnableCudaCompat(compat) => {
                    self.compat = compat::choose(&self.root, compat, &mut self.warnings);
                    ldcache::record_compat(&self.root, self.compat.as_deref(), &mut self.warnings);
                }
                Step::UpdateLdcache(folders) => {
                    let request = ldcache::Request {
                        folders,
                        libraries: &self.input.libraries,
                        compat: self.compat.as_deref(),
                        reuse_cache: self.input.reuse_cache,
                    };
                    let updated = ldcache::update(&self.root, &request, &mut self.warnings);
                    self.excuse(updated.context("update-ldcache"), || false)?;
                }
                Step::UpdateApplicationProfile(minors) => {
                    let written = profile::write(&self.root, minors.clone(), &mut self.warnings);
                    self.excuse(written.context("update-application-profile"), || true)?;
                }
                Step::Chmod { mode, paths } => {
                    for path in paths {
                        let changed = chmod(&self.root, path, *mode)
                            .with_context(|| format!("chmod: cannot change the mode of {path:?}"));
                        self.excuse(changed, || only_graphics_needs(path))?;
                    }
                }
            }
        }
        Ok(())
    }

    /// Turns a failure into a warning where the container can do without the step. A restored
    /// one always can: its processes have loaded their libraries.
    fn excuse(&mut self, outcome: Result<()>, only_graphics: impl Fn() -> bool) -> Result<()> {
        match outcome {
            Err(error) if self.input.restoring => self
                .warnings
                .add(format!("{error:#}; restoring without it")),
            Err(error) if only_graphics() => {
                self.warnings.add(format!(
                    "{error:#}; only graphics needs it, so the container starts"
                ));
            }
            outcome => return outcome,
        }
        Ok(())
    }
}

fn chmod(root: &Root, path: &Path, mode: u32) -> io::Result<()> {
    match root.chmod(path, mode) {
        // In a user namespace, device nodes belong to the host.
        Err(error) if is_absent(&error) || error.kind() == ErrorKind::PermissionDenied => Ok(()),
        changed => changed,
    }
}
