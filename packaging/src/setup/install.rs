//! `cdi-shim install`.

use std::path::Path;

use anyhow::{Result, ensure};
use cdi::Settings;

use super::plan::Plan;
use super::record::{Edit, Record};
use super::report::{Report, Restart};
use super::shim_file::{self, ShimCopy};
use super::transaction::{Change, Transaction, Undo};
use super::{gpus, managed};
use crate::cli::InstallArgs;
use crate::config::effective::Handlers;

use crate::config::register::Registration;
use crate::config::tree::Overlay;
use crate::config::{DEFAULT_HANDLER, SHIM_NAME};
use crate::containerd::Containerd;
use crate::files;

pub fn run(node: &Containerd, args: &InstallArgs, content: &[u8]) -> Result<Report> {
    let shim = args.bin_dir.join(SHIM_NAME);
    let settings = Settings::load()?;
    let mut registration = Registration {
        as_type: false,
        shim: &shim,
        runc: args.runc.as_deref(),
        wrapped_runc: gpus::wrapped_runc(&settings, node.search_path()),
    };
    if let Some(owner) = node.owner() {
        return Err(managed::what_to_add(node, owner, &registration)?.into());
    }
    shim_file::ensure_reachable(&args.bin_dir)?;
    let binary = node.binary()?;
    registration.as_type = binary.ignores_runtime_path;
    let transaction = (!args.change.dry_run)
        .then(|| Transaction::begin(node, &binary, &args.change))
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

    let plan = Plan::new(node, &binary, &registration, &earlier, &current)?;
    let handlers = plan.effective.handlers()?;
    let mut report = Report {
        dry_run: args.change.dry_run,
        containerd: binary.version.clone(),
        default_handler: DEFAULT_HANDLER.into(),
        ..Report::default()
    };
    report
        .notes
        .extend(gpus::ensure_spec(&settings, args.change.dry_run)?);
    let containers = if served.is_some() {
        node.containers()?
    } else {
        Vec::new()
    };
    let first_time = !live && current.handlers()?.registered_shim().is_none();
    let guard = match args.guard {
        Some(choice) => gpus::guard_edit(choice, &settings)?,
        None if first_time => {
            gpus::ensure_guard_takes_nothing(&containers, &settings).map(|()| None)?
        }
        None => None,
    };
    report
        .notes
        .extend(gpus::older_pods_note(&containers, &settings));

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
