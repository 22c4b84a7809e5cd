//! The command line.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Parser, Subcommand, ValueEnum, ValueHint};
use clap_complete::Shell;

use crate::exit;
use crate::inspect::doctor::Check;

const EXPLAIN_EXAMPLES: &str = "\
Examples:
  cdi-shim explain 0,1                            what `ctr run` would get
  cdi-shim explain all --namespace default        what a pod with no GPU resource would get
  cdi-shim explain --container default/train      why this pod got what it got, or failed";

/// Installs, checks and explains cdi-shim, the containerd shim that gives containers their GPUs.
#[derive(Parser)]
#[command(version, after_help = exit::HELP, arg_required_else_help = true)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    /// Print the result, or the error, as JSON
    #[arg(long, global = true)]
    pub json: bool,
    #[command(flatten)]
    pub node: NodeArgs,
}

#[derive(Subcommand)]
pub enum Command {
    /// Make the shim containerd's default handler, and roll back if it does not work
    #[command(after_help = exit::HELP)]
    Install(InstallArgs),
    /// Put containerd's config back as it was; running pods go on
    #[command(after_help = exit::HELP)]
    Uninstall(ChangeArgs),
    /// Check the node, and give a fix for each problem
    Doctor(DoctorArgs),
    /// List the GPUs, their names and the containers that hold them
    Devices,
    /// Show where a request comes from, what the guard decides, and the edits that follow
    #[command(after_help = EXPLAIN_EXAMPLES)]
    Explain(ExplainArgs),
    /// Print a completion script for a shell
    Completions { shell: Shell },
}

#[derive(Args)]
#[command(next_help_heading = "Finding containerd")]
pub struct NodeArgs {
    /// containerd's root config file [default: the running daemon's]
    #[arg(long, global = true, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// containerd's socket [default: the one in its config]
    #[arg(long, global = true, value_name = "SOCKET", env = "CONTAINERD_ADDRESS")]
    pub address: Option<PathBuf>,
    /// containerd's binary [default: the running daemon's, else the one in PATH]
    #[arg(long, global = true, value_name = "FILE")]
    pub containerd: Option<PathBuf>,
    /// In a pod: the folder where the node's root is mounted
    #[arg(long, global = true, value_name = "DIR", value_hint = ValueHint::DirPath)]
    pub host_root: Option<PathBuf>,
}

#[derive(Args)]
pub struct ChangeArgs {
    /// Print the diff and change nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Write the files and leave containerd's restart to the caller
    #[arg(long)]
    pub no_restart: bool,
    /// The shell command that restarts containerd
    #[arg(
        long,
        value_name = "COMMAND",
        env = "CDI_SHIM_RESTART_COMMAND",
        default_value = "systemctl restart containerd"
    )]
    pub restart_command: String,
    /// The limit for each of the restart, containerd's return and the test sandbox
    #[arg(long, value_name = "SECONDS", default_value_t = 90, value_parser = clap::value_parser!(u16).range(1..))]
    timeout: u16,
    /// For a DaemonSet: stay until a signal comes, so that a failed change is not tried again and again
    #[arg(long, conflicts_with = "dry_run")]
    pub stay: bool,
}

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

#[derive(Args)]
pub struct DoctorArgs {
    /// Run these checks alone
    #[arg(long, value_name = "CHECK", value_delimiter = ',')]
    pub only: Vec<Check>,
    /// Exit with 1 for a warning too
    #[arg(long)]
    pub strict: bool,
}

#[derive(Args, Default)]
pub struct ExplainArgs {
    /// A value of NVIDIA_VISIBLE_DEVICES
    #[arg(required_unless_present_any = ["container", "env"])]
    pub request: Option<String>,
    /// Another variable of the container
    #[arg(long, short, value_name = "NAME=VALUE")]
    pub env: Vec<String>,
    /// Ask as a pod in this Kubernetes namespace that has no allocation
    #[arg(long, short)]
    pub namespace: Option<String>,
    /// Ask with CAP_SYS_ADMIN
    #[arg(long)]
    pub privileged: bool,
    /// A container, running or failed: its id, the id's start, or namespace/pod[/container]
    #[arg(long, short, conflicts_with_all = ["request", "env", "namespace", "privileged"])]
    pub container: Option<String>,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum GuardChoice {
    /// They do, from their next start
    Enforce,
    /// They keep them, and containerd's log names them
    Audit,
}

impl Command {
    pub fn change(&self) -> Option<&ChangeArgs> {
        match self {
            Self::Install(InstallArgs { change, .. }) | Self::Uninstall(change) => Some(change),
            _ => None,
        }
    }
}

impl ChangeArgs {
    pub fn limit(&self) -> Duration {
        Duration::from_secs(self.timeout.into())
    }
}
