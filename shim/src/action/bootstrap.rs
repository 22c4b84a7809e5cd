//! The two forms in which containerd starts a shim, and the reply that each version takes.

use anyhow::Result;
use containerd_shim::bootstrap::{BootstrapParams, BootstrapResult};
use containerd_shim::protos::protobuf::Message;
use containerd_shim::{Flags, StartOpts};

use crate::task::message::Any;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reply {
    /// From containerd 2.3, task API v3.
    Protobuf,
    /// From containerd 2.0, task API v3.
    Json,
    /// Any version, task API v2.
    Address,
}

pub fn parse(input: &[u8], flags: &Flags) -> (StartOpts, Reply) {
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
            Reply::Protobuf,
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
    (request, Reply::Address)
}

impl Reply {
    pub fn encode(self, address: &str) -> Result<Vec<u8>> {
        let (version, protocol) = (containerd_shim::protos::TASK_API_VERSION, "ttrpc");
        Ok(match self {
            Self::Address => address.into(),
            Self::Json => serde_json::to_vec(
                &serde_json::json!({"version": version, "address": address, "protocol": protocol}),
            )?,
            Self::Protobuf => {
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
        let (request, reply) = parse(&options.write_to_bytes().unwrap(), &flags());
        assert_eq!((reply, request.extensions), (Reply::Address, vec![options]));
    }

    #[test]
    fn the_new_form_brings_its_socket_directory() {
        let mut params = BootstrapParams::new();
        (params.instance_id, params.namespace) = ("task".into(), "ns".into());
        params.socket_dir = Some("/sockets".into());
        let (request, reply) = parse(&params.write_to_bytes().unwrap(), &flags());
        assert_eq!(reply, Reply::Protobuf);
        assert!(
            request
                .socket_address("pod")
                .starts_with("unix:///sockets/")
        );
    }
}
