//! Sends task events to containerd, in order, without ever holding up a call.

use std::time::{Duration, SystemTime};

use containerd_shim::event::Event;
use containerd_shim::protos::protobuf::Message;
use containerd_shim::protos::shim::event::Envelope;
use containerd_shim::protos::shim::events::ForwardRequest;
use containerd_shim::protos::shim_async::{Client, EventsClient};
use containerd_shim::protos::ttrpc::{self, context};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep, timeout};

use crate::task::message;

const QUEUE_LENGTH: usize = 4096;
/// Long enough to outlast a restart of containerd.
const MAX_AGE: Duration = Duration::from_secs(60);
const CALL_LIMIT: Duration = Duration::from_secs(5);
const RETRY_INTERVAL: Duration = Duration::from_millis(200);
const FLUSH_LIMIT: Duration = Duration::from_secs(2);

enum Item {
    Event(Box<ForwardRequest>, Instant),
    Flush(oneshot::Sender<()>),
}

#[derive(Clone)]
pub struct Events {
    namespace: String,
    queue: mpsc::Sender<Item>,
}

impl Events {
    pub fn start(ttrpc_address: &str, namespace: &str) -> Self {
        let (queue, items) = mpsc::channel(QUEUE_LENGTH);
        let address = format!("unix://{}", ttrpc_address.trim_start_matches("unix://"));
        tokio::spawn(
            Forwarder {
                address,
                client: None,
            }
            .run(items),
        );
        Self {
            namespace: namespace.into(),
            queue,
        }
    }

    pub fn publish(&self, event: impl Event + Message) {
        let envelope = Envelope {
            timestamp: message::some(SystemTime::now()),
            namespace: self.namespace.clone(),
            topic: event.topic(),
            event: message::some(message::pack("containerd.events", &event)),
            ..Envelope::default()
        };
        let request = ForwardRequest {
            envelope: message::some(envelope),
            ..Default::default()
        };
        if self
            .queue
            .try_send(Item::Event(Box::new(request), Instant::now()))
            .is_err()
        {
            log::warn!(topic:% = event.topic(); "dropped an event: containerd is not taking them");
        }
    }

    /// Waits, briefly, until containerd has all that was published so far.
    pub async fn flush(&self) {
        let (done, flushed) = oneshot::channel();
        if self.queue.try_send(Item::Flush(done)).is_ok() {
            let _ = timeout(FLUSH_LIMIT, flushed).await;
        }
    }
}

struct Forwarder {
    address: String,
    client: Option<EventsClient>,
}

impl Forwarder {
    async fn run(mut self, mut items: mpsc::Receiver<Item>) {
        while let Some(item) = items.recv().await {
            match item {
                Item::Event(request, published) => self.deliver(&request, published).await,
                Item::Flush(done) => drop(done.send(())),
            }
        }
    }

    async fn deliver(&mut self, request: &ForwardRequest, published: Instant) {
        loop {
            // A connection from before a restart fails once, which is no reason to wait.
            let was_connected = self.client.is_some();
            let Err(error) = self.forward(request).await else {
                return;
            };
            let refused = matches!(error, ttrpc::Error::RpcStatus(_));
            if !was_connected && (refused || published.elapsed() > MAX_AGE) {
                return log::warn!(topic:% = request.envelope.topic; "dropped an event: {error}");
            }
            if !was_connected {
                sleep(RETRY_INTERVAL).await;
            }
        }
    }

    async fn forward(&mut self, request: &ForwardRequest) -> ttrpc::Result<()> {
        let client = match self.client.take() {
            Some(client) => client,
            None => EventsClient::new(Client::connect(&self.address).await?),
        };
        client
            .forward(context::with_duration(CALL_LIMIT), request)
            .await?;
        self.client = Some(client);
        Ok(())
    }
}
