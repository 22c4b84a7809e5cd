//! Devices that `jit-cdi` adds beside the GPUs, for variables such as `NVIDIA_GDS`. No spec lists
//! them, so they come from the host's own nodes.

use std::fmt;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use indexmap::IndexSet;
use serde::{Deserialize, Serialize};

use crate::error::quoted;
use crate::oci::OciConfig;
use crate::settings::Settings;
use crate::spec::name::split_list;
use crate::spec::{ContainerEdits, DeviceNode, Mount};
use crate::{Error, files};

const IMEX_CHANNELS: &str = "NVIDIA_IMEX_CHANNELS";

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Extra {
    Gds,
    Mofed,
    Gdrcopy,
    Nvswitch,
    MigMonitor,
    MigConfig,
    ImexChannel(u32),
}

/// Each switch, with the variable and value that turn it on.
const SWITCHES: [(Extra, &str, &str); 6] = [
    (Extra::Gds, "NVIDIA_GDS", "enabled"),
    (Extra::Mofed, "NVIDIA_MOFED", "enabled"),
    (Extra::Gdrcopy, "NVIDIA_GDRCOPY", "enabled"),
    (Extra::Nvswitch, "NVIDIA_NVSWITCH", "enabled"),
    (Extra::MigMonitor, "NVIDIA_MIG_MONITOR_DEVICES", "all"),
    (Extra::MigConfig, "NVIDIA_MIG_CONFIG_DEVICES", "all"),
];

impl fmt::Display for Extra {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        if let Self::ImexChannel(id) = self {
            return write!(formatter, "IMEX channel {id}");
        }
        let mut switches = SWITCHES.iter().filter(|(extra, ..)| extra == self);
        switches.try_for_each(|(_, name, value)| write!(formatter, "{name}={value}"))
    }
}

impl Extra {
    pub(crate) fn requested(
        config: &OciConfig,
        settings: &Settings,
        mounted_channels: &[String],
        trusts_env: bool,
    ) -> Result<Vec<Self>, Error> {
        let env = |name: &str| config.env(name);
        let channels = if settings.ignore_imex_requests {
            Vec::new()
        } else if mounted_channels.is_empty() && trusts_env {
            Self::listed_channels(env)
        } else {
            mounted_channels.iter().map(String::as_str).collect()
        };
        let mut extras: IndexSet<_> = Self::switched_on(env).collect();
        for channel in channels {
            extras.insert(Self::channel(channel).ok_or_else(|| {
                Error::Request(format!(
                    "IMEX channel {} is not a number; {IMEX_CHANNELS} takes a list such as 0,1",
                    quoted(channel)
                ))
            })?);
        }
        Ok(extras.into_iter().collect())
    }

    pub(crate) fn switched_on<'a>(
        env: impl Fn(&str) -> Option<&'a str>,
    ) -> impl Iterator<Item = Self> {
        let on = move |(extra, name, value)| (env(name) == Some(value)).then_some(extra);
        SWITCHES.into_iter().filter_map(on)
    }

    pub(crate) fn listed_channels<'a>(env: impl Fn(&str) -> Option<&'a str>) -> Vec<&'a str> {
        let channels: Vec<_> = split_list(env(IMEX_CHANNELS).unwrap_or_default()).collect();
        // To the toolkit `all` means no channel as well.
        let is_word = |channel: &&str| matches!(*channel, "all" | "none" | "void");
        if channels.iter().any(is_word) {
            return Vec::new();
        }
        channels
    }

    pub(crate) fn channel(text: &str) -> Option<Self> {
        let id = text.strip_prefix("channel").unwrap_or(text);
        id.parse().ok().map(Self::ImexChannel)
    }

    /// MIG's management nodes reach every tenant's slices.
    pub(crate) fn needs_privilege(self) -> bool {
        matches!(self, Self::MigMonitor | Self::MigConfig)
    }

    /// The edits for the driver under `root`. They are empty if the host has no such nodes.
    pub(crate) fn edits(self, root: &Path) -> ContainerEdits {
        let channel;
        // A folder under /dev, and names in it. A final `*` stands for any ending.
        let (folder, names): (_, &[&str]) = match self {
            Self::Gds => ("dev", &["nvidia-fs*"]),
            Self::Mofed => ("dev/infiniband", &["uverbs*", "rdma_cm"]),
            Self::Gdrcopy => ("dev", &["gdrdrv"]),
            Self::Nvswitch => ("dev", &["nvidia-nvswitch*"]),
            // The driver gives these two capabilities fixed minor numbers.
            Self::MigConfig => ("dev/nvidia-caps", &["nvidia-cap1"]),
            Self::MigMonitor => ("dev/nvidia-caps", &["nvidia-cap2"]),
            Self::ImexChannel(id) => {
                channel = format!("channel{id}");
                ("dev/nvidia-caps-imex-channels", &[&channel])
            }
        };
        // A driver in a folder of its own may still have its nodes in the host's /dev.
        let nodes_under = |root| names.iter().flat_map(move |it| nodes(root, folder, it));
        let mut edits = ContainerEdits::default();
        edits.device_nodes.extend(nodes_under(root));
        if edits.device_nodes.is_empty() {
            edits.device_nodes.extend(nodes_under(Path::new("/")));
        }
        if self == Self::Gds && !edits.device_nodes.is_empty() {
            let wanted = ["run/udev", "etc/cufile.json"].into_iter();
            edits.mounts.extend(wanted.filter_map(|it| mount(root, it)));
        }
        edits
    }
}

fn nodes(root: &Path, folder: &str, pattern: &str) -> Vec<DeviceNode> {
    let on_host = root.join(folder);
    let prefix = pattern.strip_suffix('*');
    let candidates = match prefix {
        Some(_) => files::entries(&on_host),
        None => vec![on_host.join(pattern)],
    };
    let node = |path: PathBuf| {
        let name = path.file_name()?.to_str()?;
        let wanted = name.starts_with(prefix.unwrap_or(pattern));
        (wanted && path.metadata().ok()?.file_type().is_char_device()).then(|| DeviceNode {
            path: format!("/{folder}/{name}"),
            host_path: path.to_string_lossy().into(),
            ..DeviceNode::default()
        })
    };
    candidates.into_iter().filter_map(node).collect()
}

fn mount(root: &Path, path: &str) -> Option<Mount> {
    let source = root.join(path);
    let destination = Path::new("/").join(path);
    (source.exists()).then(|| Mount::restricted(&source, &destination, "ro"))
}
