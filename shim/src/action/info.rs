//! `-info`: tells containerd what the runtime supports.

use anyhow::{Context, Result};
use containerd_shim::protos::protobuf::Message;
use containerd_shim::protos::types::introspection::{RuntimeInfo, RuntimeVersion};

use crate::engine::runc;
use crate::sys::caller::with_runtime;
use crate::task::message::{self, Any};
use crate::task::options::Options;

const FEATURES_TYPE: &str = "types.containerd.io/opencontainers/runtime-spec/1/features/Features";

pub fn info() -> Result<()> {
    let input = super::read_input()?;
    let sent = (!input.is_empty())
        .then(|| Any::parse_from_bytes(&input))
        .transpose();
    let sent = sent.context("decode the runtime options")?;
    let name = Options::decode(sent.as_ref())?.binary_name;
    let features = match runc::locate(&name, &cdi::Settings::load_or_default()) {
        Ok(program) => with_runtime(move || Ok(runc::features(&program)))?,
        // containerd 2.2 also asks without the handler's options, on nodes that may have no runc,
        // and would repeat a failed question for every task.
        Err(_) if sent.is_none() => None,
        Err(error) => return Err(error),
    };
    let version = RuntimeVersion {
        version: crate::VERSION.into(),
        ..RuntimeVersion::default()
    };
    let info = RuntimeInfo {
        name: crate::RUNTIME_TYPE.into(),
        version: message::some(version),
        options: sent.into(),
        features: features
            .map(|value| Any {
                type_url: FEATURES_TYPE.into(),
                value,
                ..Any::default()
            })
            .into(),
        ..RuntimeInfo::default()
    };
    super::reply(&info.write_to_bytes()?)
}
