//! `cdi-shim doctor`.

mod finding;
mod guard;
mod handler;
mod specs;

use std::cell::LazyCell;
use std::fmt::{self, Display};

use anyhow::{Result, anyhow};
use clap::{Args, ValueEnum};
use serde::Serialize;

use self::finding::{Finding, Level};
use crate::node::Containerd;

#[derive(Args)]
pub struct DoctorArgs {
    /// Run these checks alone
    #[arg(long, value_name = "CHECK", value_delimiter = ',')]
    pub only: Vec<Check>,
    /// Exit with 1 for a warning too
    #[arg(long)]
    pub strict: bool,
}

#[derive(Clone, Copy, PartialEq, Serialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Check {
    /// containerd serves the shim as its default
    Handler,
    /// The installed shim can run, and is the one that came with this command
    Shim,
    /// The low-level runtime runs
    Runc,
    /// No other config file overrides the handlers
    DropIns,
    /// The settings files can be read
    Settings,
    /// The CDI specs are valid, complete and free of conflicts
    Specs,
    /// What the specs name exists on the host
    HostPaths,
    /// The specs' device numbers are the host's
    DeviceNumbers,
    /// The allocation guard would refuse no running container
    Guard,
    /// No pod with a GPU request is left on another shim
    Pods,
}

#[derive(Serialize)]
struct Entry {
    check: Check,
    #[serde(flatten)]
    finding: Finding,
}

#[derive(Serialize)]
pub struct Diagnosis {
    pub healthy: bool,
    findings: Vec<Entry>,
}

/// `bundled` is the shim that came with this command, if there is one.
pub fn run(node: &Containerd, args: &DoctorArgs, bundled: Option<&[u8]>) -> Diagnosis {
    let settings = node.settings();
    let outlook = LazyCell::new(|| crate::node::gpus::outlook(&settings));
    // Each takes a run of containerd or a config for each container, and several checks need it.
    let binary = LazyCell::new(|| node.binary());
    let containers = LazyCell::new(|| node.containers());
    let examine = |check| -> Result<Vec<Finding>> {
        Ok(match check {
            Check::Handler => handler::served(node, shared(&binary)?)?,
            Check::Shim => handler::shim(node, bundled)?,
            Check::Runc => handler::runc(node, &settings)?,
            Check::DropIns => handler::drop_ins(node, shared(&binary)?)?,
            Check::Settings => vec![match &settings.load_error {
                Some(error) => {
                    Finding::error(error, "correct that line; until then GPU containers fail")
                }
                None => Finding::ok("the settings are valid"),
            }],
            Check::Specs => specs::validity(&outlook.0, &outlook.1, &settings),
            Check::HostPaths => specs::host_paths(&outlook.0, &settings),
            Check::DeviceNumbers => specs::device_numbers(&outlook.0),
            Check::Guard => guard::refusals(|| shared(&containers), &settings)?,
            Check::Pods => guard::older_pods(shared(&containers)?, &settings),
        })
    };
    let checks = if args.only.is_empty() {
        Check::value_variants()
    } else {
        &args.only
    };
    let mut findings = Vec::new();
    for &check in checks {
        let found = examine(check).unwrap_or_else(|error| {
            let fix = "run as root with containerd up, or point --address, --config or --containerd at it";
            vec![Finding::error(format!("{error:#}"), fix)]
        });
        findings.extend(found.into_iter().map(|finding| Entry { check, finding }));
    }
    let limit = if args.strict {
        Level::Warning
    } else {
        Level::Error
    };
    let healthy = findings.iter().all(|it| it.finding.level < limit);
    Diagnosis { healthy, findings }
}

fn shared<T>(result: &Result<T>) -> Result<&T> {
    result.as_ref().map_err(|error| anyhow!("{error:#}"))
}

impl Display for Diagnosis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for Entry { check, finding } in &self.findings {
            let level = match finding.level {
                Level::Ok => "ok",
                Level::Warning => "WARNING",
                Level::Error => "ERROR",
            };
            let name = check.to_possible_value().unwrap_or_default();
            let message = finding.message.trim_end().replace('\n', "\n\t\t");
            writeln!(f, "{level}\t{}\t{message}", name.get_name())?;
            if let Some(fix) = &finding.fix {
                writeln!(f, "\t\tfix: {fix}")?;
            }
        }
        Ok(())
    }
}
