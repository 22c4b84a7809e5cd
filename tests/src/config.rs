//! containerd's configuration.

use toml::{Table, Value};

use crate::{Host, Image, SHIM_PATH};

/// Which shim runs a container.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Shim {
    #[default]
    Ours,
    /// `containerd-shim-runc-v2`.
    Stock,
}

impl Shim {
    /// Its name for `ctr run --runtime`.
    pub fn runtime_type(self) -> &'static str {
        match self {
            Self::Ours => "io.containerd.cdi.v2",
            Self::Stock => "io.containerd.runc.v2",
        }
    }

    /// Where it is on a node.
    pub fn path(self) -> &'static str {
        match self {
            Self::Ours => SHIM_PATH,
            Self::Stock => "/usr/local/bin/containerd-shim-runc-v2",
        }
    }
}

/// A CRI runtime handler.
#[derive(Clone, Debug)]
pub struct Handler {
    pub(crate) name: String,
    table: Table,
}

impl Handler {
    pub fn new(name: &str, shim: Shim) -> Self {
        let handler = Self {
            name: name.into(),
            table: Table::new(),
        }
        .setting("runtime_type", Shim::Stock.runtime_type());
        match shim {
            Shim::Ours => handler.setting("runtime_path", SHIM_PATH),
            Shim::Stock => handler,
        }
    }

    /// Sets a key of the handler, such as `pod_annotations`.
    pub fn setting(mut self, key: &str, value: impl Into<Value>) -> Self {
        self.table.insert(key.into(), value.into());
        self
    }

    /// Sets a key of its `options`, such as `BinaryName`.
    pub fn option(mut self, key: &str, value: impl Into<Value>) -> Self {
        table_at(&mut self.table, &["options"]).insert(key.into(), value.into());
        self
    }

    /// Gives it the node's cgroup driver, unless it has its own.
    pub(crate) fn default_to_driver_of(&mut self, host: &Host) {
        let options = table_at(&mut self.table, &["options"]);
        let systemd = host.has_systemd_cgroups();
        options.entry("SystemdCgroup").or_insert(systemd.into());
    }

    /// For a containerd that ignores `runtime_path`: the path becomes the type. Such a type is sent
    /// only the name of a file, so the options move there.
    pub(crate) fn name_by_path(&mut self, host: &Host) {
        let Some(path) = self.table.remove("runtime_path") else {
            return;
        };
        self.table.insert("runtime_type".into(), path);
        let file = format!("/etc/containerd/options-{}.toml", self.name);
        let options = table_at(&mut self.table, &["options"]);
        host.write(&file, std::mem::take(options).to_string());
        options.insert("ConfigPath".into(), file.into());
    }
}

fn table_at<'a>(table: &'a mut Table, keys: &[&str]) -> &'a mut Table {
    keys.iter().fold(table, |table, &key| {
        let value = table.entry(key).or_insert_with(|| Table::new().into());
        value.as_table_mut().expect("the key holds a table")
    })
}

/// The file in the version that is native to this major release of containerd.
pub(crate) fn render(
    major: u32,
    handlers: &[Handler],
    default_handler: &str,
    cri_settings: &Table,
    extra: &str,
) -> String {
    let mut root: Table = extra.parse().expect("the extra configuration is TOML");
    let pause = Value::from(Image::pause().reference());
    root.insert("version".into(), (major + 1).into());
    let cri = if major == 1 {
        let cri = table_at(&mut root, &["plugins", "io.containerd.grpc.v1.cri"]);
        cri.insert("sandbox_image".into(), pause);
        cri
    } else {
        table_at(
            &mut root,
            &["plugins", "io.containerd.cri.v1.images", "pinned_images"],
        )
        .insert("sandbox".into(), pause);
        table_at(&mut root, &["plugins", "io.containerd.cri.v1.runtime"])
    };
    // The machine may lack CAP_SYS_RESOURCE, and AppArmor profiles would be loaded into its kernel.
    cri.insert("restrict_oom_score_adj".into(), true.into());
    cri.insert("disable_apparmor".into(), true.into());
    cri.extend(cri_settings.clone());
    table_at(cri, &["cni"]).insert("conf_dir".into(), "/etc/cni/net.d".into());
    let containerd = table_at(cri, &["containerd"]);
    containerd.insert("default_runtime_name".into(), default_handler.into());
    for handler in handlers {
        table_at(containerd, &["runtimes"])
            .insert(handler.name.clone(), handler.table.clone().into());
    }
    root.to_string()
}
