//! CRI clients.

use std::path::Path;

use k8s_cri::v1::image_service_client::ImageServiceClient;
use k8s_cri::v1::runtime_service_client::RuntimeServiceClient;
use k8s_cri::v1::{ImageSpec, ImageStatusRequest, StatusRequest};
use tonic::transport::Channel;

use crate::{call, rpc};

/// A connection to CRI. Wrap its clients' calls in [`call`].
#[derive(Clone)]
pub struct Cri(Channel);

impl From<Channel> for Cri {
    fn from(channel: Channel) -> Self {
        Self(channel)
    }
}

impl Cri {
    /// For a containerd that is not a [`Node`](crate::Node)'s.
    pub fn connect(socket: impl AsRef<Path>) -> Self {
        Self(rpc::channel(socket.as_ref()))
    }

    pub fn runtime(&self) -> RuntimeServiceClient<Channel> {
        RuntimeServiceClient::new(self.0.clone()).max_decoding_message_size(usize::MAX)
    }

    pub fn images(&self) -> ImageServiceClient<Channel> {
        ImageServiceClient::new(self.0.clone())
    }

    pub fn is_ready(&self) -> bool {
        call(self.runtime().status(StatusRequest::default())).is_ok()
    }

    pub fn image_id(&self, reference: &str) -> Option<String> {
        let request = ImageStatusRequest {
            image: Some(image_spec(reference)),
            verbose: false,
        };
        Some(call(self.images().image_status(request)).ok()?.image?.id)
    }
}

pub(crate) fn image_spec(reference: &str) -> ImageSpec {
    ImageSpec {
        image: reference.into(),
        ..ImageSpec::default()
    }
}
