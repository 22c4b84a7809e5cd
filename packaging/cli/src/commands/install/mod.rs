//! `cdi-shim install`.

mod guard;
mod settings;
mod spec;

use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::{Args, ValueHint};

use self::guard::GuardChoice;
use super::change_args::ChangeArgs;
use crate::config::edit::Edit;
use crate::config::effective::Handlers;
use crate::config::register::Registration;
use crate::config::{DEFAULT_HANDLER, SHIM_NAME};
use crate::files;
use crate::install::record::Record;
use crate::install::report::{Report, Restart};
use crate::install::shim_file::{self, ShimCopy};
use crate::install::transaction::{Change, Transaction, Undo};
use crate::node::{Containerd, Wrapper};
use crate::target::containerd::{ConfigChange, Service, Start};
use crate::target::k3s;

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
    let registration = |wrappers: &[Wrapper], as_type| Registration {
        shim: &shim,
        runc: args.runc.as_deref(),
        wrapped: (wrappers.iter())
            .filter_map(|it| Some((it.binary.clone(), it.runtime(node.search_path())?.into())))
            .collect(),
        search_path: node.search_path(),
        as_type,
    };
    if let Some(owner) = node.owner() {
        let wrappers = Wrapper::all(node, &k3s::handlers(node)?)?;
        let keys = settings::carried_over(node, &wrappers)?;
        return Err(k3s::what_to_add(node, owner, &registration(&wrappers, false), &keys)?.into());
    }
    shim_file::ensure_reachable(&args.bin_dir)?;
    let service = Service::new(node, args.change.restart_policy())?;
    let transaction = (!args.change.dry_run)
        .then(|| Transaction::begin(&service))
        .transpose()?;
    let earlier = Record::load()?;
    ensure_same_places(&earlier, node, &shim)?;
    let start = Start::read(&service, &earlier.registration)?;
    let served = match node.served() {
        Ok(served) => Some(served),
        Err(_) if args.change.no_restart || args.change.dry_run => None,
        Err(error) => return Err(error.context("start containerd first, or use --no-restart")),
    };
    let mut report = Report {
        dry_run: args.change.dry_run,
        containerd: service.binary.version.clone(),
        default_handler: DEFAULT_HANDLER.into(),
        ..Report::default()
    };

    let wrappers = Wrapper::all(node, &start.handlers)?;
    let registration = registration(&wrappers, service.binary.ignores_runtime_path);
    let config = ConfigChange::new(&service, &registration, &start)?;
    let is_repeat = !earlier.registration.is_empty();
    if !is_repeat {
        report.check(registration.ensure_one_default(&start.handlers, &start.tree))?;
    }
    let mut keys = report.check(settings::carried_over(node, &wrappers))?;
    report
        .notes
        .extend(settings::carried_note(&keys, &wrappers));
    if let Some(choice) = args.guard {
        keys.extend(guard::keys(choice, &node.settings().checked()?)?);
    }
    let (settings_edit, settings) = settings::with_keys(node, &keys)?;
    let spec = report.check(spec::draft(&settings, args.change.dry_run))?;
    let preview = spec.preview(&settings)?;
    report.notes.extend(spec.notes);

    let containers = served
        .as_ref()
        .map_or(Ok(Vec::new()), |_| node.containers())?;
    let is_default = |handlers: &Handlers| handlers.default_shim().is_some();
    let first_time =
        !served.as_ref().is_some_and(is_default) && !is_default(&start.current.handlers()?);
    let copy = ShimCopy::needed(&shim, content);
    if (first_time || copy.is_some()) && args.guard.is_none() {
        let verdict =
            guard::ensure_guard_takes_nothing(&containers, &preview.settings, !first_time);
        report.check(verdict.map_err(Into::into))?;
    }
    report
        .notes
        .extend(guard::older_pods_note(&containers, &preview.settings));

    let shown: Vec<_> = settings_edit.iter().cloned().chain(config.writes).collect();
    let paths = spec.edit.iter().chain(&shown).map(|it| it.path.as_path());
    let new_folders: Vec<_> = paths
        .chain([&*shim])
        .flat_map(files::missing_folders)
        .collect();
    let record = Record {
        config: Some(node.config.clone()),
        registration: config.registration,
        hand_written: match is_repeat {
            true => earlier.hand_written,
            false => start.tree.handlers_on(&shim),
        },
        settings: merged(earlier.settings, settings_edit)?,
        shim: earlier.shim.or((!shim.exists()).then(|| shim.clone())),
        folders: union(earlier.folders, &new_folders),
    };
    if let Some(copy) = &copy {
        report.add(&shim, copy.replaces, true, None);
    }
    if let Some(edit) = spec.edit.as_ref().filter(|it| it.changes()) {
        report.add(&edit.path, edit.before.is_some(), true, None);
    }
    report.add_edits(&shown);
    let edits = [record.edit()?]
        .into_iter()
        .chain(spec.edit.clone())
        .chain(shown);
    let edits: Vec<_> = edits.filter(Edit::changes).collect();

    let alters_config = config.effective != start.current;
    let wanted = config.effective.handlers()?;
    let stale = alters_config || !served.as_ref().is_some_and(|it| it.agree_with(&wanted));
    let unproven = is_repeat && served.is_some_and(|it| !it.mention(&shim));
    let undo = if unproven && !args.change.no_restart {
        undo_everything(&record, spec.edit, copy.clone())?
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
fn undo_everything(record: &Record, spec: Option<Edit>, copy: Option<ShimCopy>) -> Result<Undo> {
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
            spec.as_slice(),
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

fn union(mut folders: Vec<PathBuf>, more: &[PathBuf]) -> Vec<PathBuf> {
    for folder in more {
        if !folders.contains(folder) {
            folders.push(folder.clone());
        }
    }
    folders
}
