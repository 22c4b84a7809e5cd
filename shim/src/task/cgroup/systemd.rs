//! A container's systemd scope. Each operation has a connection of its own, so an idle shim has none.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use futures::TryStreamExt;
use serde::Serialize;
use zbus::Variant;
use zbus::{Connection, DynamicType, Message, MessageStream, OwnedObjectPath};

const SYSTEMD: &str = "org.freedesktop.systemd1";
const MANAGER_PATH: &str = "/org/freedesktop/systemd1";
const MANAGER: &str = "org.freedesktop.systemd1.Manager";
const NO_SUCH_UNIT: &str = "org.freedesktop.systemd1.NoSuchUnit";

pub type Property<'a> = (&'static str, Variant<'a>);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Scope {
    pub slice: String,
    pub unit: String,
}

impl Scope {
    /// From the three parts of a `cgroupsPath`, as runc reads them.
    pub(super) fn new(slice: &str, prefix: &str, name: &str) -> Option<Self> {
        let slice = if slice.is_empty() {
            "system.slice"
        } else {
            slice
        };
        let stem = slice.strip_suffix(".slice")?;
        let is_plain = |letter: char| letter.is_ascii_alphanumeric() || "-_.".contains(letter);
        let is_valid = [stem, prefix, name].concat().chars().all(is_plain)
            && (stem == "-" || !stem.split('-').any(str::is_empty))
            && !name.ends_with(".slice");
        is_valid.then(|| Self {
            slice: slice.into(),
            unit: format!("{prefix}-{name}.scope"),
        })
    }

    /// `a-b.slice` lies in `a.slice`, and `-.slice` is the root.
    pub(super) fn cgroup(&self) -> PathBuf {
        let slice = Some(&self.slice).filter(|slice| *slice != "-.slice");
        let ancestors = slice.into_iter().flat_map(|slice| {
            let dashes = slice.match_indices('-');
            dashes.map(|(end, _)| format!("{}.slice", &slice[..end]))
        });
        let below = slice.into_iter().chain([&self.unit]).cloned();
        ancestors.chain(below).collect()
    }

    /// Whether systemd still has the unit, which it collects by itself once that is empty.
    pub(super) fn exists(&self) -> bool {
        Path::new("/run/systemd/transient")
            .join(&self.unit)
            .exists()
    }

    /// Does nothing if systemd has collected the scope already.
    pub(super) async fn stop(&self) -> Result<()> {
        let stop = async {
            let mut manager = Manager::connect(self.clone()).await?;
            let job = match manager.call("StopUnit", &(&self.unit, "replace")).await {
                Err(zbus::Error::MethodError(name, ..)) if name == NO_SUCH_UNIT => return Ok(()),
                job => job?,
            };
            manager.result_of(&job).await?;
            // A scope that has failed, as after an OOM kill, stays until it is reset.
            let _ = manager.call("ResetFailedUnit", &(&self.unit,)).await;
            anyhow::Ok(())
        };
        (stop.await).with_context(|| format!("stop the systemd scope {}", self.unit))
    }
}

/// A connection to systemd, about one scope.
pub struct Manager {
    pub scope: Scope,
    bus: Connection,
    messages: MessageStream,
}

impl Manager {
    /// Asks only for the jobs of `scope`, so that other pods' starts do not wake this shim.
    pub async fn connect(scope: Scope) -> Result<Self> {
        let unit = &scope.unit;
        let bus = Connection::system()
            .await
            .context("connect to the system bus")?;
        let messages = MessageStream::from(&bus);
        let rule = format!("type='signal',sender='{SYSTEMD}',member='JobRemoved',arg2='{unit}'");
        let subscription = Message::method_call("/org/freedesktop/DBus", "AddMatch")
            .destination("org.freedesktop.DBus")
            .interface("org.freedesktop.DBus")
            .build(&rule)?;
        // The bus handles a connection's messages in order, so there is no need to await the reply.
        bus.send(&subscription).await?;
        Ok(Self {
            scope,
            bus,
            messages,
        })
    }

    /// Gives the reply, which names the job that is yet to start the scope.
    pub async fn start(&self, properties: &[Property<'_>]) -> Result<Message> {
        let unit = &self.scope.unit;
        let no_further_units: &[(&str, &[Property])] = &[];
        let arguments = (unit, "replace", properties, no_further_units);
        let reply = self.call("StartTransientUnit", &arguments).await;
        reply.with_context(|| format!("start the systemd scope {unit}"))
    }

    async fn call(
        &self,
        method: &str,
        arguments: &(impl Serialize + DynamicType),
    ) -> zbus::Result<Message> {
        (self.bus)
            .call_method(
                Some(SYSTEMD),
                MANAGER_PATH,
                Some(MANAGER),
                method,
                arguments,
            )
            .await
    }

    /// Waits for the job that `reply` names.
    pub async fn result_of(&mut self, reply: &Message) -> Result<String> {
        let job: OwnedObjectPath = reply.body().deserialize()?;
        while let Some(message) = self.messages.try_next().await? {
            let removed = message
                .body()
                .deserialize::<(u32, OwnedObjectPath, String, String)>();
            if let Ok((_, path, _, result)) = removed
                && path == job
                && message.header().sender() == reply.header().sender()
            {
                return Ok(result);
            }
        }
        bail!("the system bus closed the connection")
    }
}
