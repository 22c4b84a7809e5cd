//! The task events that containerd passes on from shims.

use std::sync::mpsc::{Receiver, channel};

use containerd_client::events as task;
use containerd_client::services::v1::{PublishRequest, SubscribeRequest};
use containerd_client::types::Envelope;
use prost::Message;

use crate::{Node, block_on, call, deadline, eventually};

const MARKER: &str = "/tasks/subscribed";

/// A subscription. Each event reads as its kind, then any exec id and exit status: `exit probe 1`.
pub struct Events {
    receiver: Receiver<Envelope>,
    /// Container ids and events that have arrived and were not asked for yet.
    unread: Vec<(String, String)>,
}

impl Node {
    /// Subscribes to the task events from now on, until containerd stops.
    pub fn events(&self) -> Events {
        let (sender, receiver) = channel();
        let mut client = self.client().events();
        let forward = async move {
            let filters = vec![r#"topic~="^/tasks/""#.into()];
            let mut stream = client
                .subscribe(SubscribeRequest { filters })
                .await
                .ok()?
                .into_inner();
            while sender.send(stream.message().await.ok()??).is_ok() {}
            Some(())
        };
        block_on(async { drop(tokio::spawn(forward)) });
        // containerd confirms a subscription only by sending something on it.
        eventually("events arrive", || {
            let request = PublishRequest {
                topic: MARKER.into(),
                event: Some(Default::default()),
            };
            call(self.client().events().publish(self.request(request))).expect("publish an event");
            receiver.try_recv().is_ok()
        });
        Events {
            receiver,
            unread: Vec::new(),
        }
    }
}

impl Events {
    /// The container's next events, up to the first that starts with `last`.
    #[track_caller]
    pub fn until(&mut self, id: &str, last: &str) -> Vec<String> {
        let mut events = Vec::new();
        while events
            .last()
            .is_none_or(|event: &String| !event.starts_with(last))
        {
            if let Some(index) = self.unread.iter().position(|(owner, _)| owner == id) {
                events.push(self.unread.remove(index).1);
            } else if let Ok(envelope) = self.receiver.recv_timeout(deadline()) {
                self.unread.extend(describe(&envelope));
            } else {
                panic!("no {last:?} event for {id} after {events:?}");
            }
        }
        events
    }
}

fn describe(envelope: &Envelope) -> Option<(String, String)> {
    fn decode<T: Message + Default>(envelope: &Envelope) -> T {
        let body = envelope.event.as_ref().expect("the event has a body");
        T::decode(&*body.value).expect("the event matches its topic")
    }
    let kind = envelope
        .topic
        .strip_prefix("/tasks/")
        .filter(|_| envelope.topic != MARKER)?;
    Some(match kind {
        "exit" => {
            let exit: task::TaskExit = decode(envelope);
            let exec = if exit.id == exit.container_id {
                String::new()
            } else {
                exit.id + " "
            };
            (
                exit.container_id,
                format!("exit {exec}{}", exit.exit_status),
            )
        }
        "delete" => {
            let delete: task::TaskDelete = decode(envelope);
            (
                delete.container_id,
                format!("delete {}", delete.exit_status),
            )
        }
        // All kinds begin with the container's id, and these two go on with the exec's.
        "exec-added" | "exec-started" => {
            let exec: task::TaskExecAdded = decode(envelope);
            (exec.container_id, format!("{kind} {}", exec.exec_id))
        }
        _ => (decode::<task::TaskOom>(envelope).container_id, kind.into()),
    })
}
