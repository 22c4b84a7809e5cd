//! The containers that one server looks after, and when that server may end.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use containerd_shim::api::CreateTaskRequest;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use crate::container::{Container, PodContext};
use crate::sys::caller::{Caller, off_thread};
use crate::task::bundle::Bundle;
use crate::task::error;

/// containerd can lose track of a shim, and then never sends `Shutdown`.
const WAIT_FOR_FIRST_CONTAINER: Duration = Duration::from_secs(30);
const WAIT_AFTER_LAST_CONTAINER: Duration = Duration::from_secs(5);
const BUNDLE_INTERVAL: Duration = Duration::from_secs(1);

enum Slot {
    Creating(Caller),
    Ready(Arc<Container>),
}

#[derive(Default)]
struct Members {
    slots: BTreeMap<String, Slot>,
    ever_used: bool,
    shut_down: bool,
    daemon_restarted: bool,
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

    /// Other containers' calls go on meanwhile.
    pub async fn create(self: &Arc<Self>, request: CreateTaskRequest) -> Result<u32> {
        // On this thread, so that the `Delete` which follows a cancel cannot come first.
        let reservation = self.reserve(&request.id)?;
        let _leave_when_dropped = reservation.caller.leave_when_dropped();
        off_thread(move |_| {
            let Reservation { pod, id, caller } = &reservation;
            let container = Container::create(&pod.context, &request, caller)?;
            let slot = Slot::Ready(container.clone());
            pod.edit(|members| members.slots.insert(id.clone(), slot));
            container.announce(&request);
            Ok(container.init.pid())
        })
        .await
    }

    fn reserve(self: &Arc<Self>, id: &str) -> Result<Reservation> {
        let caller = Caller::default();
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
            Ok(Reservation {
                pod: self.clone(),
                id: id.into(),
                caller,
            })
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

    /// For `Connect`. It is 0 where there is no container, as with the stock shim.
    pub async fn task_pid(&self, id: &str) -> Result<u32> {
        let pid = || self.container(id).map(|container| container.init.pid());
        if self.context.daemon.takes_back_unmade_tasks() && self.members.borrow().daemon_restarted {
            self.abandon_create(id).await;
            return pid();
        }
        Ok(pid().unwrap_or(0))
    }

    pub fn remove(&self, id: &str) {
        self.edit(|members| members.slots.remove(id));
    }

    pub fn is_empty(&self) -> bool {
        self.members.borrow().slots.is_empty()
    }

    /// Does nothing while a container remains.
    pub fn shut_down(&self) {
        self.edit(|members| members.shut_down |= members.slots.is_empty());
    }

    /// As an edit, this also restarts the wait of an empty pod, for which a create is on its way.
    pub fn note_new_connection(&self, daemon_restarted: bool) {
        self.edit(|members| {
            members.daemon_restarted |= daemon_restarted;
            for slot in members.slots.values() {
                if let (Slot::Ready(container), true) = (slot, daemon_restarted) {
                    container.reload.begin();
                    container.release_forgotten_execs();
                }
            }
        });
    }

    /// `first` is the bundle that the server was started for.
    pub async fn finished(&self, first: &Bundle) {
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
            // A containerd that gives up during `start` only removes the bundle.
            let unwanted = async {
                let is_unused = !self.members.borrow().ever_used;
                loop {
                    sleep(BUNDLE_INTERVAL).await;
                    if is_unused && !first.path().exists() {
                        return;
                    }
                }
            };
            tokio::select! {
                biased;
                _ = changes.changed() => {}
                _ = timeout(patience.unwrap_or_default(), unwanted), if patience.is_some() => self.shut_down(),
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
struct Reservation {
    pod: Arc<Pod>,
    id: String,
    caller: Caller,
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.pod.edit(|members| {
            if let Some(Slot::Creating(_)) = members.slots.get(&self.id) {
                members.slots.remove(&self.id);
            }
        });
    }
}
