//! The keys of NVIDIA's `config.toml` that bear on CDI. The others are ignored, as unknown ones are.

use std::path::PathBuf;

use serde::Deserialize;

use super::{Mode, Settings, set, variable_names};

/// The kind of the spec that the GPU Operator's toolkit writes for the operator's own pods.
pub const MANAGEMENT_KIND: &str = "management.nvidia.com/gpu";

macro_rules! tables {
    ($($table:item)*) => {$(
        #[derive(Default, Deserialize)]
        #[serde(default, rename_all = "kebab-case")]
        $table
    )*};
}

tables! {
    pub(super) struct File {
        accept_nvidia_visible_devices_envvar_when_unprivileged: Option<bool>,
        accept_nvidia_visible_devices_as_volume_mounts: Option<bool>,
        swarm_resource: Option<String>,
        nvidia_container_runtime: Runtime,
        nvidia_container_cli: Cli,
        nvidia_ctk: Ctk,
        features: Features,
    }

    struct Runtime {
        mode: Mode,
        runtimes: Option<Vec<String>>,
        modes: Modes,
    }

    struct Modes {
        cdi: CdiMode,
        jit_cdi: JitMode,
    }

    struct CdiMode {
        default_kind: Option<String>,
        spec_dirs: Option<Vec<PathBuf>>,
        annotation_prefixes: Option<Vec<String>>,
    }

    struct JitMode {
        nvcdi_feature_flags: Vec<String>,
        nvcdi_disable_hooks: Vec<String>,
    }

    struct Cli {
        root: Option<PathBuf>,
    }

    struct Ctk {
        path: Option<String>,
    }

    struct Features {
        ignore_imex_channel_requests: bool,
        no_additional_gids_for_device_nodes: bool,
    }
}

impl File {
    pub(super) fn apply(self, settings: &mut Settings) {
        let runtime = self.nvidia_container_runtime;
        let Modes { cdi, jit_cdi } = runtime.modes;
        let generates = runtime.mode != Mode::Cdi;
        settings.mode = runtime.mode;
        set(
            &mut settings.accept_env_when_unprivileged,
            self.accept_nvidia_visible_devices_envvar_when_unprivileged,
        );
        set(
            &mut settings.accept_volume_mounts,
            self.accept_nvidia_visible_devices_as_volume_mounts,
        );
        set(
            &mut settings.swarm_variables,
            self.swarm_resource.map(variable_names),
        );
        set(&mut settings.runtimes, runtime.runtimes);
        set(&mut settings.spec_dirs, cdi.spec_dirs);
        set(&mut settings.annotation_prefixes, cdi.annotation_prefixes);
        // The GPU Operator names its management kind here, which has no single GPUs. Outside `cdi`
        // mode the toolkit never looks short names up in it.
        let usable = |kind: &String| !(generates && kind == MANAGEMENT_KIND);
        set(&mut settings.default_kind, cdi.default_kind.filter(usable));
        // The toolkit's packages write one of these into every file, which is nobody's choice.
        let is_chosen =
            |path: &String| !matches!(&**path, "" | "nvidia-ctk" | "/usr/bin/nvidia-ctk");
        settings.nvidia_ctk = self.nvidia_ctk.path.filter(is_chosen);
        let root = self.nvidia_container_cli.root;
        settings.driver_root = root.filter(|root| root.parent().is_some());
        settings.ignore_imex_requests = self.features.ignore_imex_channel_requests;
        if generates {
            settings.disabled_hooks = jit_cdi.nvcdi_disable_hooks;
            settings.generator_features = jit_cdi.nvcdi_feature_flags;
            settings.device_groups = !self.features.no_additional_gids_for_device_nodes;
        }
    }
}
