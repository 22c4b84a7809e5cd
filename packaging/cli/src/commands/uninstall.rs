//! `cdi-shim uninstall`.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};

use super::change_args::ChangeArgs;
use crate::config::edit::Edit;
use crate::config::effective::Handlers;
use crate::config::tree::Overlay;
use crate::install::record::{self, Record};
use crate::install::report::{Report, Restart};
use crate::install::transaction::{Change, Transaction, Undo};
use crate::node::Containerd;
use crate::target::containerd::{Service, without_shim};
use crate::target::k3s;

pub fn run(node: &Containerd, args: &ChangeArgs) -> Result<Report> {
    if let Some(owner) = node.owner() {
        return Err(k3s::what_to_remove(node, owner).into());
    }
    let service = Service::new(node, args.restart_policy())?;
    let binary = &service.binary;
    let transaction = (!args.dry_run)
        .then(|| Transaction::begin(&service))
        .transpose()?;
    let record = Record::load()?;
    if let Some(config) = record.config.as_ref().filter(|it| **it != node.config) {
        anyhow::bail!("the install was made in {config:?}: name that file with --config");
    }

    let disk = Overlay::new();
    let restored = restored_files(node, &record)?;
    let effective = binary.evaluate(&node.tree(&restored)?)?;
    let handlers = effective.handlers()?;
    ensure!(
        handlers.by_name.contains_key(&handlers.default),
        "the config would still name {:?} as the default handler, which only the install defines: \
         change that default_runtime_name first",
        handlers.default
    );
    let remainder = Record {
        shim: record.shim.clone(),
        folders: record.folders.clone(),
        ..Record::default()
    };
    // The root goes first: it may import a file that is about to be removed.
    let (root, others): (Vec<_>, Vec<_>) = restored.iter().partition(|it| *it.0 == node.config);
    let mut edits = (root.into_iter().chain(others))
        .map(|(path, text)| Edit::to(path, text.clone(), &disk))
        .chain([remainder.edit()])
        .collect::<Result<Vec<_>>>()?;
    edits.retain(Edit::changes);

    let mut report = Report {
        dry_run: args.dry_run,
        containerd: binary.version.clone(),
        default_handler: handlers.default.clone(),
        notes: stranded_pods(node, &handlers).into_iter().collect(),
        ..Report::default()
    };
    report.add_edits(&edits);
    // A config that no longer loads must not stand in the way of going back.
    let current = node.tree(&disk).and_then(|tree| binary.evaluate(&tree));
    let alters_config = !current.is_ok_and(|it| it == effective);
    let stale = alters_config || node.served().is_ok_and(|it| it.mention_our_shim());
    let undo = Undo {
        edits: edits.clone(),
        ..Undo::default()
    };
    let change = Change {
        edits,
        shim: None,
        alters_config,
        undo,
    };
    let restarted = match &transaction {
        Some(transaction) if stale || !change.edits.is_empty() => transaction.commit(&change)?,
        _ => false,
    };
    report.restart = Restart::new(stale, restarted);

    if let Some(shim) = &record.shim {
        let reason = match &transaction {
            Some(transaction) => transaction.retire(shim, remainder)?,
            None => service.tasks_on_shim(),
        };
        match reason {
            Some(reason) => report.notes.push(format!(
                "{shim:?} stays, because {reason}; run `cdi-shim uninstall` again later to remove it"
            )),
            None => report.add(shim, true, false, None),
        }
    }
    if transaction.is_some() {
        record::remove_empty_folders(&record.folders);
    }
    Ok(report)
}

fn restored_files(node: &Containerd, record: &Record) -> Result<Overlay> {
    let mut restored = without_shim(node, &record.registration)?;
    if let Some(edit) = &record.settings {
        restored.insert(edit.path.clone(), edit.reverted()?);
    }
    Ok(restored)
}

fn stranded_pods(node: &Containerd, remaining: &Handlers) -> Option<String> {
    let mut pods = node.connect().ok()?.running_pods().ok()?;
    pods.retain(|pod| {
        !pod.runtime_handler.is_empty() && !remaining.by_name.contains_key(&pod.runtime_handler)
    });
    let names: BTreeSet<_> = (pods.into_iter().filter_map(|pod| pod.metadata))
        .map(|it| format!("{}/{}", it.namespace, it.name))
        .collect();
    (!names.is_empty()).then(|| {
        format!(
            "pods {names:?} name a handler that goes away; they keep running, but cannot restart \
             a container until a runtime serves that name again"
        )
    })
}
