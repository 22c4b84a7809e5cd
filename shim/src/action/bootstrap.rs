//! The two forms in which containerd starts a shim, and the reply that each version takes.

use anyhow::Result;
use containerd_shim::bootstrap::{BootstrapParams, BootstrapResult};
use containerd_shim::protos::protobuf::Message;
use containerd_shim::{Flags, StartOpts};

use crate::task::daemon::Daemon;
use crate::task::message::Any;

/// Also tells whether the input was the message that containerd 2.3 brought.
pub fn parse(input: &[u8], flags: &Flags) -> (StartOpts, bool) {
    // The old form's options can decode as the new message too, but not with these values.
    let params = BootstrapParams::parse_from_bytes(input).ok();
    if let Some(params) = params
        .filter(|params| params.instance_id == flags.id && params.namespace == flags.namespace)
    {
        let request = StartOpts::from(params);
        return (
            StartOpts {
                debug: request.debug || flags.debug,
                ..request
            },
            true,
        );
    }
    let request = StartOpts {
        id: flags.id.clone(),
        namespace: flags.namespace.clone(),
        address: flags.address.clone(),
        ttrpc_address: std::env::var("TTRPC_ADDRESS").unwrap_or_default(),
        debug: flags.debug,
        extensions: Any::parse_from_bytes(input).into_iter().collect(),
        ..StartOpts::default()
    };
    (request, false)
}

/// A bare address means task API v2.
pub fn reply_for(daemon: Daemon, address: &str) -> Result<Vec<u8>> {
    let (version, protocol) = (containerd_shim::protos::TASK_API_VERSION, "ttrpc");
    Ok(match daemon {
        Daemon::V1_6 | Daemon::V1_7 => address.into(),
        Daemon::V2_0 => serde_json::to_vec(
            &serde_json::json!({"version": version, "address": address, "protocol": protocol}),
        )?,
        Daemon::V2_3 => {
            let (address, protocol) = (address.into(), protocol.into());
            BootstrapResult {
                version,
                address,
                protocol,
                ..Default::default()
            }
            .write_to_bytes()?
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn flags() -> Flags {
        Flags {
            id: "task".into(),
            namespace: "ns".into(),
            ..Flags::default()
        }
    }

    #[test]
    fn options_are_not_mistaken_for_the_new_form() {
        let options = Any {
            type_url: "a.B".into(),
            value: b"text".into(),
            ..Any::default()
        };
        let (request, is_new_form) = parse(&options.write_to_bytes().unwrap(), &flags());
        assert_eq!((is_new_form, request.extensions), (false, vec![options]));
    }

    #[test]
    fn the_new_form_brings_its_socket_directory() {
        let mut params = BootstrapParams::new();
        (params.instance_id, params.namespace) = ("task".into(), "ns".into());
        params.socket_dir = Some("/sockets".into());
        let (request, is_new_form) = parse(&params.write_to_bytes().unwrap(), &flags());
        assert!(is_new_form);
        assert!(
            request
                .socket_address("pod")
                .starts_with("unix:///sockets/")
        );
    }
}
