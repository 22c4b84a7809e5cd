//! A spec's mounts, hooks and RDT settings in the form that a config has them.

use oci_spec::runtime as oci;

use super::layout::hook_environment;
use crate::oci::edits::StagedHook;
use crate::oci::propagation;
use crate::spec::{Hook, IntelRdt, Mount};

pub(super) fn given(text: &str) -> Option<String> {
    (!text.is_empty()).then(|| text.to_owned())
}

fn given_list(items: &[String]) -> Option<Vec<String>> {
    (!items.is_empty()).then(|| items.to_vec())
}

pub(super) fn oci_mount(mount: &Mount, keep_private: bool) -> oci::Mount {
    let mut options = given_list(&mount.options);
    let propagation = propagation(mount.options.iter().map(String::as_str));
    if keep_private && mount.is_bind() && matches!(propagation, None | Some("shared")) {
        options.get_or_insert_default().push("rprivate".into());
    }
    let mut converted = oci::Mount::default();
    converted
        .set_destination(mount.container_path.as_str().into())
        .set_source(Some(mount.host_path.as_str().into()))
        .set_typ(given(&mount.mount_type))
        .set_options(options);
    converted
}

pub(super) fn oci_hook(hook: &Hook) -> StagedHook {
    let env = given_list(&hook.env).unwrap_or_else(hook_environment);
    let mut converted = oci::Hook::default();
    converted
        .set_path(hook.path.as_str().into())
        .set_args(given_list(&hook.args))
        .set_env(Some(env))
        .set_timeout(hook.timeout);
    StagedHook {
        stage: hook.hook_name.clone(),
        hook: converted,
    }
}

pub(super) fn oci_rdt(rdt: &IntelRdt) -> oci::LinuxIntelRdt {
    let mut converted = oci::LinuxIntelRdt::default();
    converted
        .set_clos_id(given(&rdt.clos_id))
        .set_l3_cache_schema(given(&rdt.l3_cache_schema))
        .set_mem_bw_schema(given(&rdt.mem_bw_schema))
        .set_schemata(given_list(&rdt.schemata))
        .set_enable_monitoring(rdt.enable_monitoring.then_some(true));
    converted
}
