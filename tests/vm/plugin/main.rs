//! A device plugin for tests. It offers the GPUs that `nvidia-smi` lists as `nvidia.com/gpu`, and
//! grants them by UUID through `NVIDIA_VISIBLE_DEVICES`, as NVIDIA's does by default.

use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use tokio::net::UnixListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio_stream::StreamExt;
use tokio_stream::wrappers::UnixListenerStream;
use tonic::codegen::BoxStream;
use tonic::transport::Server;
use tonic::{Request, Response};

use api::device_plugin_server::{DevicePlugin, DevicePluginServer};
use api::registration_client::RegistrationClient;
use api::{Devices, Empty, Endpoint, Grants, Requests, devices, grants};

mod api {
    tonic::include_proto!("v1beta1");
}

const SOCKET_DIR: &str = "/var/lib/kubelet/device-plugins";
const SOCKET_NAME: &str = "test-gpu.sock";

struct Plugin {
    uuids: Vec<String>,
}

#[tonic::async_trait]
impl DevicePlugin for Plugin {
    type ListAndWatchStream = BoxStream<Devices>;

    async fn get_device_plugin_options(&self, _: Request<Empty>) -> tonic::Result<Response<Empty>> {
        Ok(Response::new(Empty {}))
    }

    async fn list_and_watch(
        &self,
        _: Request<Empty>,
    ) -> tonic::Result<Response<BoxStream<Devices>>> {
        let devices = self.uuids.iter().map(|uuid| devices::Device {
            id: uuid.clone(),
            health: "Healthy".into(),
        });
        let list = Devices {
            devices: devices.collect(),
        };
        // The kubelet takes the end of this stream for the end of the plugin.
        let stream = tokio_stream::once(Ok(list)).chain(tokio_stream::pending());
        Ok(Response::new(Box::pin(stream)))
    }

    async fn allocate(&self, request: Request<Requests>) -> tonic::Result<Response<Grants>> {
        let containers = request
            .get_ref()
            .containers
            .iter()
            .map(|container| grants::Container {
                env: [("NVIDIA_VISIBLE_DEVICES".into(), container.ids.join(","))].into(),
            });
        Ok(Response::new(Grants {
            containers: containers.collect(),
        }))
    }
}

fn visible_gpus() -> Result<Vec<String>> {
    let output = Command::new("nvidia-smi")
        .arg("-L")
        .stderr(Stdio::inherit())
        .output()
        .context("run nvidia-smi, which the runtime should have added to this container")?;
    let listing = String::from_utf8(output.stdout)?;
    let uuids: Vec<String> = listing
        .lines()
        .filter_map(|line| Some(line.split_once("(UUID: ")?.1.strip_suffix(')')?.into()))
        .collect();
    ensure!(!uuids.is_empty(), "nvidia-smi lists no GPU: {listing:?}");
    Ok(uuids)
}

async fn register() -> Result<()> {
    let endpoint = Endpoint {
        version: "v1beta1".into(),
        socket_name: SOCKET_NAME.into(),
        resource: "nvidia.com/gpu".into(),
    };
    RegistrationClient::connect(format!("unix://{SOCKET_DIR}/kubelet.sock"))
        .await
        .context("connect to the kubelet")?
        .register(endpoint)
        .await
        .context("register with the kubelet")?;
    Ok(())
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let plugin = Plugin {
        uuids: visible_gpus()?,
    };
    let socket = Path::new(SOCKET_DIR).join(SOCKET_NAME);
    if socket.exists() {
        std::fs::remove_file(&socket)?;
    }
    let connections = UnixListenerStream::new(UnixListener::bind(&socket)?);
    let mut terminate = signal(SignalKind::terminate())?;

    // The kubelet calls back before it answers the registration.
    let server = tokio::spawn(
        Server::builder().serve_with_incoming(DevicePluginServer::new(plugin), connections),
    );
    register().await?;
    tokio::select! {
        served = server => Ok(served??),
        _ = terminate.recv() => Ok(()),
    }
}
