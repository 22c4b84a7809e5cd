//! `cdi-shim install`.

mod guard;
mod spec;

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use cdi::Settings;
use clap::{Args, ValueHint};

use self::guard::GuardChoice;
use super::change_args::ChangeArgs;
use crate::config::edit::Edit;
use crate::config::effective::Handlers;
use crate::config::register::Registration;
use crate::config::tree::Overlay;
use crate::config::{DEFAULT_HANDLER, SHIM_NAME};
use crate::install::record::Record;
use crate::install::report::{Report, Restart};
use crate::install::shim_file::{self, ShimCopy};
use crate::install::transaction::{Change, Transaction, Undo};
use crate::node::Containerd;
use crate::target::containerd::{ConfigChange, Service};
use crate::target::k3s;
use crate::{files, program};

#[derive(Args)]
pub struct InstallArgs {
    #[command(flatten)]
    pub change: ChangeArgs,
    /// Whether containers without an allocation lose their GPUs; needed if one runs now
    #[arg(long, value_name = "MODE")]
    pub guard: Option<GuardChoice>,
    /// The shim to install [default: the one that came with this command]
    #[arg(long, value_name = "FILE")]
    pub shim: Option<PathBuf>,
    /// The folder to copy the shim to
    #[arg(long, value_name = "DIR", default_value = "/usr/local/bin", value_hint = ValueHint::DirPath)]
    pub bin_dir: PathBuf,
    /// The low-level runtime [default: the one that the default handler uses]
    #[arg(long, value_name = "PROGRAM")]
    pub runc: Option<String>,
}

pub fn run(node: &Containerd, args: &InstallArgs, content: &[u8]) -> Result<Report> {
    let shim = args.bin_dir.join(SHIM_NAME);
    let settings = Settings::load()?;
    let mut registration = Registration {
        as_type: false,
        shim: &shim,
        runc: args.runc.as_deref(),
        wrapped_runc: wrapped_runc(&settings, node.search_path()),
    };
    if let Some(owner) = node.owner() {
        return Err(k3s::what_to_add(node, owner, &registration)?.into());
    }
    shim_file::ensure_reachable(&args.bin_dir)?;
    let service = Service::new(node, args.change.restart_policy())?;
    let binary = &service.binary;
    registration.as_type = binary.ignores_runtime_path;
    let transaction = (!args.change.dry_run)
        .then(|| Transaction::begin(&service))
        .transpose()?;

    let earlier = Record::load()?;
    ensure_same_places(&earlier, node, &shim)?;
    let current = binary.evaluate(&node.tree(&Overlay::new())?)?;
    ensure!(
        !current.cri_disabled(),
        "{:?} disables the CRI plugin, which is what has handlers: take it out of \
         disabled_plugins and restart containerd",
        node.config
    );
    let served = match node.served() {
        Ok(served) => Some(served),
        Err(_) if args.change.no_restart || args.change.dry_run => None,
        Err(error) => return Err(error.context("start containerd first, or use --no-restart")),
    };
    let live = served.as_ref().is_some_and(Handlers::mention_our_shim);

    let plan = ConfigChange::new(node, binary, &registration, &earlier.registration, &current)?;
    let handlers = plan.effective.handlers()?;
    let mut report = Report {
        dry_run: args.change.dry_run,
        containerd: binary.version.clone(),
        default_handler: DEFAULT_HANDLER.into(),
        ..Report::default()
    };
    report
        .notes
        .extend(spec::ensure_spec(&settings, args.change.dry_run)?);
    let containers = if served.is_some() {
        node.containers()?
    } else {
        Vec::new()
    };
    let first_time = !live && current.handlers()?.registered_shim().is_none();
    let guard = match args.guard {
        Some(choice) => guard::guard_edit(choice, &settings)?,
        None if first_time => {
            guard::ensure_guard_takes_nothing(&containers, &settings).map(|()| None)?
        }
        None => None,
    };
    report
        .notes
        .extend(guard::older_pods_note(&containers, &settings));

    let copy = ShimCopy::needed(&shim, content);
    let mut edits: Vec<_> = guard.iter().cloned().chain(plan.writes).collect();
    let paths = edits.iter().map(|it| it.path.as_path()).chain([&*shim]);
    let new_folders: Vec<_> = paths.flat_map(files::missing_folders).collect();
    let record = Record {
        config: Some(node.config.clone()),
        registration: plan.registration,
        settings: merged(earlier.settings, guard)?,
        shim: earlier.shim.or((!shim.exists()).then(|| shim.clone())),
        folders: [earlier.folders, new_folders.clone()].concat(),
    };
    edits.insert(0, record.edit()?);
    edits.retain(Edit::changes);

    if let Some(copy) = &copy {
        report.add(&shim, copy.replaces, true, None);
    }
    report.add_edits(&edits);
    let alters_config = plan.effective != current;
    let stale = alters_config || !served.as_ref().is_some_and(|it| it.agree_with(&handlers));
    let undo = if served.is_some() && !live && !args.change.no_restart {
        undo_everything(&record, copy.clone())?
    } else {
        Undo {
            edits: edits.clone(),
            shim: copy.clone(),
            folders: new_folders,
        }
    };
    let change = Change {
        edits,
        shim: copy.map(|copy| (copy, content)),
        alters_config,
        undo,
    };
    let restarted = transaction.map(|it| it.commit(&change)).transpose()?;
    report.restart = Restart::new(stale, restarted == Some(true));
    Ok(report)
}

/// The shim has never served on this node, whatever an earlier `--no-restart` wrote. So the only
/// state that is known to work is the one without it.
fn undo_everything(record: &Record, copy: Option<ShimCopy>) -> Result<Undo> {
    let stored = Edit {
        before: None,
        ..record.edit()?
    };
    let ours = record.shim.clone().map(|path| ShimCopy {
        path,
        replaces: false,
    });
    Ok(Undo {
        edits: [
            &[stored][..],
            record.settings.as_slice(),
            &record.registration,
        ]
        .concat(),
        shim: copy.or(ours),
        folders: record.folders.clone(),
    })
}

/// A second edit of a file keeps the text from before the first as the one to go back to.
fn merged(earlier: Option<Edit>, new: Option<Edit>) -> Result<Option<Edit>> {
    Ok(match (earlier, new) {
        (Some(earlier), Some(new)) => Some(Edit {
            before: earlier.reverted()?,
            ..new
        }),
        (earlier, new) => earlier.or(new),
    })
}

fn ensure_same_places(earlier: &Record, node: &Containerd, shim: &Path) -> Result<()> {
    let config = earlier.config.as_ref().filter(|it| **it != node.config);
    let shim = earlier.shim.as_ref().filter(|it| *it != shim);
    match config.or(shim) {
        Some(other) => anyhow::bail!(
            "the last install used {other:?}: give the same --config and --bin-dir, or uninstall \
             first"
        ),
        None => Ok(()),
    }
}

/// The runtime that NVIDIA's wrapper calls, by the name that its settings give it.
fn wrapped_runc<'a>(settings: &'a Settings, search_path: &str) -> &'a str {
    let mut candidates = settings.runtimes.iter();
    let found = candidates.find(|name| program::find_in(name, search_path).is_some());
    found.map_or("runc", String::as_str)
}
