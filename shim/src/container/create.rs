//! `Create`: from a bundle to a container that waits to be started, or to nothing at all.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};

use anyhow::{Result, ensure};
use cdi::{OciConfig, Settings};
use containerd_shim::api::CreateTaskRequest;
use containerd_shim::io::Stdio;
use containerd_shim::protos::events::task::{TaskCreate, TaskIO};
use parking_lot::{Mutex, RwLock};

use super::devices::{Injection, report_hook_warnings};
use super::{ConfigFacts, Container, PodContext};
use crate::engine::runc::Shortcuts;
use crate::engine::runc::{self, Restore, Runc};
use crate::sys::caller::Caller;
use crate::task::bundle::Bundle;
use crate::task::error::or_warn;
use crate::task::io::{Io, Owner};
use crate::task::options::Options;
use crate::task::process::Process;
use crate::task::{message, rootfs};

impl Container {
    pub fn create(
        context: &Arc<PodContext>,
        request: &CreateTaskRequest,
        caller: &Caller,
    ) -> Result<Arc<Self>> {
        let settings = Settings::load_or_default();
        if settings.shortcuts {
            crate::task::cgroup::warm_cgroup_lock();
        }
        let bundle = Bundle::new(&request.bundle);
        let injection = Injection {
            id: &request.id,
            bundle: &bundle,
            settings: &settings,
            program: &context.program,
            restoring: !request.checkpoint.is_empty(),
            rootfs: &request.rootfs,
            caller,
        };
        let container = Self::prepare(context, request, &injection)?;
        let made = container.make(request, caller);
        report_hook_warnings(&request.id, &bundle, made).inspect_err(|_| container.undo())?;
        Ok(Arc::new(container))
    }

    /// Touches nothing outside the bundle, so a failure here needs no undoing.
    fn prepare(
        context: &Arc<PodContext>,
        request: &CreateTaskRequest,
        injection: &Injection,
    ) -> Result<Self> {
        let Injection {
            id,
            bundle,
            settings,
            ..
        } = *injection;
        let mut config = OciConfig::load(&bundle.config())?;
        let mut options = Options::decode(request.options.as_ref())?;
        options.binary_name = runc::locate(&options.binary_name, settings)?;
        let runtime = runc::identify(&options.binary_name);
        let exec_edits = injection.apply(&mut config, runtime)?;
        let facts = ConfigFacts::of(&config);
        options
            .systemd_cgroup
            .get_or_insert(facts.names_systemd_scope);
        bundle.write_options(&options)?;
        bundle.record_shim(&context.program)?;

        let runc = Runc::new(&options, &context.namespace, id, bundle);
        let names = Stdio::new(
            &request.stdin,
            &request.stdout,
            &request.stderr,
            request.terminal,
        );
        Ok(Self {
            id: id.into(),
            bundle: bundle.clone(),
            init: Arc::new(Process::new("", Io::new(names, id, &context.namespace))),
            context: context.clone(),
            shortcuts: Shortcuts::new(settings.shortcuts, &runc, runtime, facts),
            runc,
            facts,
            io_owner: Owner {
                uid: options.io_uid,
                gid: options.io_gid,
            },
            exec_edits,
            execs: Mutex::default(),
            restore: injection.restoring.then(|| Restore {
                image: request.checkpoint.clone(),
                parent: request.parent_checkpoint.clone(),
            }),
            cgroup: OnceLock::new(),
            oom: Mutex::default(),
            reconnected: AtomicBool::new(false),
            deleted: RwLock::new(false),
        })
    }

    fn make(&self, request: &CreateTaskRequest, caller: &Caller) -> Result<()> {
        self.bundle.record_joining()?;
        rootfs::mount(&self.bundle, &request.rootfs, caller)?;
        if self.restore.is_none() {
            let create = |ends| self.runc.create(ends, caller);
            self.init
                .launch(&self.bundle, self.io_owner, caller, create)?;
        }
        // Nobody would learn of the container, so nobody would delete it.
        ensure!(!caller.has_left(), "the create was cancelled");
        Ok(())
    }

    fn undo(&self) {
        self.init.child().inspect(|child| child.kill());
        self.init.io.close();
        let removed = or_warn(self.runc.force_delete(&Caller::for_cleanup()));
        if removed
            .and(or_warn(rootfs::unmount(&self.bundle)))
            .is_some()
        {
            self.bundle.forget_joining();
            self.shortcuts.remember_clean_delete(&self.bundle);
        }
    }

    /// Publishes the creation, and only then looks for the init's exit.
    pub fn announce(self: &Arc<Self>, request: &CreateTaskRequest) {
        let Stdio {
            stdin,
            stdout,
            stderr,
            terminal,
        } = self.init.io.names.clone();
        self.context.events.publish(TaskCreate {
            container_id: self.id.clone(),
            bundle: request.bundle.clone(),
            rootfs: request.rootfs.clone(),
            io: message::some(TaskIO {
                stdin,
                stdout,
                stderr,
                terminal,
                ..Default::default()
            }),
            checkpoint: request.checkpoint.clone(),
            pid: self.init.pid(),
            ..Default::default()
        });
        self.supervise_init();
    }
}
