//! The containers that one server looks after, and when that server may end.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use containerd_shim::api::CreateTaskRequest;
use tokio::sync::watch;
use tokio::time::timeout;

use crate::container::{Container, PodContext};
use crate::sys::caller::Caller;
use crate::task::error;

/// containerd can lose track of a shim, and then never sends `Shutdown`.
const WAIT_FOR_FIRST_CONTAINER: Duration = Duration::from_secs(30);
const WAIT_AFTER_LAST_CONTAINER: Duration = Duration::from_secs(5);

enum Slot {
    Creating(Caller),
    Ready(Arc<Container>),
}

#[derive(Default)]
struct Members {
    slots: BTreeMap<String, Slot>,
    ever_used: bool,
    shut_down: bool,
}

pub struct Pod {
    pub context: Arc<PodContext>,
    members: watch::Sender<Members>,
}

impl Pod {
    pub fn new(context: PodContext) -> Self {
        Self {
            context: Arc::new(context),
            members: watch::Sender::default(),
        }
    }

    pub fn container(&self, id: &str) -> Result<Arc<Container>> {
        match self.members.borrow().slots.get(id) {
            Some(Slot::Ready(container)) => Ok(container.clone()),
            _ => Err(error::not_found(format!("container {id:?} not created"))),
        }
    }

    /// Blocks. Other containers' calls go on meanwhile.
    pub fn create(&self, request: &CreateTaskRequest, caller: &Caller) -> Result<u32> {
        let reservation = self.reserve(&request.id, caller)?;
        let container = Container::create(&self.context, request, caller)?;
        let id = reservation.id.into();
        self.edit(|members| members.slots.insert(id, Slot::Ready(container.clone())));
        container.announce(request);
        Ok(container.init.pid())
    }

    fn reserve<'a>(&'a self, id: &'a str, caller: &Caller) -> Result<Reservation<'a>> {
        self.edit(|members| {
            if members.shut_down {
                bail!("the pod's shim is shutting down; create container {id:?} again");
            }
            if members.slots.contains_key(id) {
                return Err(error::already_exists(format!("container {id:?}")));
            }
            members.ever_used = true;
            members
                .slots
                .insert(id.into(), Slot::Creating(caller.clone()));
            Ok(Reservation { pod: self, id })
        })
    }

    /// ttrpc cannot cancel a call, so a `Delete` is how we learn that a create was given up.
    pub async fn abandon_create(&self, id: &str) {
        let settled = |members: &Members| match members.slots.get(id) {
            Some(Slot::Creating(caller)) => {
                caller.leave();
                false
            }
            _ => true,
        };
        let _ = self.members.subscribe().wait_for(settled).await;
    }

    pub fn remove(&self, id: &str) {
        self.edit(|members| {
            members.slots.remove(id);
            if members.slots.is_empty() {
                self.context.standby.dismiss();
            }
        });
    }

    /// Does nothing while a container remains.
    pub fn shut_down(&self) {
        self.edit(|members| members.shut_down |= members.slots.is_empty());
    }

    /// As an edit, this also restarts the wait of an empty pod, for which a create is on its way.
    pub fn note_new_connection(&self, daemon_restarted: bool) {
        self.edit(|members| {
            for slot in members.slots.values() {
                if let (Slot::Ready(container), true) = (slot, daemon_restarted) {
                    container.reload.begin();
                }
            }
        });
    }

    pub async fn finished(&self) {
        let mut changes = self.members.subscribe();
        loop {
            let patience = match &*changes.borrow_and_update() {
                Members {
                    shut_down: true, ..
                } => return,
                Members { slots, .. } if !slots.is_empty() => None,
                Members {
                    ever_used: true, ..
                } => Some(WAIT_AFTER_LAST_CONTAINER),
                _ => Some(WAIT_FOR_FIRST_CONTAINER),
            };
            match patience {
                None => drop(changes.changed().await),
                Some(limit) if timeout(limit, changes.changed()).await.is_err() => self.shut_down(),
                Some(_) => {}
            }
        }
    }

    fn edit<T>(&self, edit: impl FnOnce(&mut Members) -> T) -> T {
        let mut result = None;
        self.members
            .send_modify(|members| result = Some(edit(members)));
        result.expect("send_modify always calls its closure")
    }
}

/// Frees the id of a create that did not finish, however it ended.
struct Reservation<'a> {
    pod: &'a Pod,
    id: &'a str,
}

impl Drop for Reservation<'_> {
    fn drop(&mut self) {
        self.pod.edit(|members| {
            if let Some(Slot::Creating(_)) = members.slots.get(self.id) {
                members.slots.remove(self.id);
            }
        });
    }
}
