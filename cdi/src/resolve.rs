//! From a config to a plan. Waits for a spec that is on its way, and renews one that is stale.

use std::cell::OnceCell;
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use indexmap::IndexSet;

use crate::generate::{Run, regenerate};
use crate::guard::{self, Guard, Ruling};
use crate::name::{self, ALL, NONE, NVIDIA_GPU_KIND};
use crate::select::{Failure, Selection, select};
use crate::{Decision, DeviceName, Error, Mode, OciConfig, Plan, Request, Settings, Specs};
use crate::{edits, mig};

const LONGEST_WAIT: Duration = Duration::from_secs(2);
const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// Plans from the node as it is now. It does not wait, run a program or write anything.
pub fn plan(config: &OciConfig, settings: &Settings) -> Result<Plan, Error> {
    make_plan(config, settings, None)
}

/// Plans for a container that is being created. This can block: it may wait for a spec, and have
/// `run` start `nvidia-ctk`. It also arms the guard.
pub fn plan_with(config: &OciConfig, settings: &Settings, run: Run) -> Result<Plan, Error> {
    let armed = guard::arm(config, settings);
    let mut plan = make_plan(config, settings, Some(run))?;
    plan.warnings.extend(armed.err());
    Ok(plan)
}

/// The request alone, whether or not it can be served.
pub fn request_of(config: &OciConfig, settings: &Settings) -> Result<Option<Request>, Error> {
    request(config, settings, &mut Vec::new())
}

/// The guard's decision alone, whether or not the devices resolve. `None` if there is no request.
pub fn verdict(config: &OciConfig, settings: &Settings) -> Result<Option<Decision>, Error> {
    let request = request_of(config, settings)?;
    let specs = OnceCell::new();
    let specs = || specs.get_or_init(|| Specs::load(settings));
    Ok(request.map(|it| Guard::consult(config, settings).rule(&it, specs).decision))
}

fn request(
    config: &OciConfig,
    settings: &Settings,
    warnings: &mut Vec<String>,
) -> Result<Option<Request>, Error> {
    match (
        Request::of(config, settings, warnings),
        &settings.load_error,
    ) {
        (Ok(Some(_)) | Err(_), Some(error)) => Err(error.clone()),
        (request, _) => request,
    }
}

fn make_plan(config: &OciConfig, settings: &Settings, run: Option<Run>) -> Result<Plan, Error> {
    let mut warnings = Vec::new();
    let request = request(config, settings, &mut warnings)?;
    let mut plan = match &request {
        Some(request) => Resolver::new(config, settings, request).resolve(run)?,
        None => Plan::default(),
    };
    plan.request = request;
    plan.warnings.append(&mut warnings);
    plan.edits.remove_legacy_hook = edits::has_legacy_hook(config);
    Ok(plan)
}

struct Resolver<'a> {
    config: &'a OciConfig,
    settings: &'a Settings,
    request: &'a Request,
    guard: Guard<'a>,
}

/// One look at the specs.
struct Attempt {
    specs: Specs,
    /// The devices on which the outcome rests.
    wanted: Vec<DeviceName>,
    outcome: Result<Selection, Failure>,
}

impl<'a> Resolver<'a> {
    fn new(config: &'a OciConfig, settings: &'a Settings, request: &'a Request) -> Self {
        let guard = Guard::consult(config, settings);
        Self {
            config,
            settings,
            request,
            guard,
        }
    }

    fn resolve(&self, run: Option<Run>) -> Result<Plan, Error> {
        let mut attempt = self.attempt();
        let mut generation = None;
        let mut patience = LONGEST_WAIT;
        while let Some(run) = run {
            let can_wait = !patience.is_zero();
            let settling = can_wait && attempt.is_settling();
            if !settling && generation.is_none() && self.needs_new_spec(&attempt) {
                generation = Some(regenerate(self.settings, &attempt.specs, run));
                attempt = self.attempt();
            } else if (settling && !matches!(generation, Some(Ok(_))))
                || (can_wait && attempt.lacks_kind())
            {
                let start = Instant::now();
                thread::sleep(POLL_INTERVAL.min(patience));
                attempt = self.attempt();
                patience = patience.saturating_sub(start.elapsed());
            } else {
                break;
            }
        }
        let failure = match attempt.outcome {
            Ok(Selection { mut plan, .. }) => {
                plan.warnings.extend(generation.map(|result| match result {
                    Ok(path) => format!("nvidia-ctk wrote {} afresh", path.display()),
                    Err(error) => error.to_string(),
                }));
                return Ok(plan);
            }
            Err(Failure::Unknown(names)) => Specs::unknown(self.settings, &names),
            Err(Failure::Other(error)) => error,
        };
        Err(match generation {
            Some(Err(generation)) => Error::NotRepaired {
                failure: failure.into(),
                generation: generation.into(),
            },
            _ => failure,
        })
    }

    fn attempt(&self) -> Attempt {
        let allocated = self.guard.allocated();
        let loaded = OnceCell::new();
        let specs = || {
            let kinds = kinds(self.request.devices.iter().chain(allocated));
            loaded.get_or_init(|| Specs::load_kinds(self.settings, &kinds))
        };
        let ruling = self.guard.rule(self.request, specs);
        let (wanted, outcome) = match ruling {
            Ruling {
                decision: Decision::Refused(reason),
                ..
            } => {
                // The request may be an allocated GPU's other name, which only its spec can tell.
                let unknown = |name: &&DeviceName| matches!(specs().find(name), Ok(None));
                let wanted = allocated.iter().filter(unknown).cloned().collect();
                (wanted, Err(Error::Refused(reason).into()))
            }
            ruling => {
                let none = Specs::default();
                let specs = if ruling.granted.devices.is_empty() {
                    &none
                } else {
                    specs()
                };
                let outcome = select(&ruling, specs, self.config, self.settings);
                (ruling.granted.devices, outcome)
            }
        };
        Attempt {
            specs: loaded.into_inner().unwrap_or_default(),
            wanted,
            outcome,
        }
    }

    /// Whether the toolkit, which would ask the driver, could serve what the spec cannot.
    fn needs_new_spec(&self, attempt: &Attempt) -> bool {
        let generated = |it: &DeviceName| {
            let known_form = matches!(&*it.name, ALL | NONE) || name::is_index(&it.name);
            it.kind == NVIDIA_GPU_KIND && (known_form || name::is_uuid(&it.name))
        };
        let follows_driver = self.request.generated || self.settings.mode != Mode::Cdi;
        if !follows_driver || !attempt.wanted.iter().any(generated) {
            return false;
        }
        let stale = match &attempt.outcome {
            Ok(selection) => selection.outdated || attempt.mig_layout_changed(),
            Err(Failure::Unknown(names)) => names.iter().any(generated),
            Err(Failure::Other(Error::Stale { spec, .. })) => {
                let mut own = attempt.specs.of_kind(NVIDIA_GPU_KIND);
                own.any(|(file, _)| file.path == *spec)
            }
            Err(Failure::Other(error)) => matches!(error, Error::Refused(_)),
        };
        stale && self.settings.find_nvidia_ctk().is_some()
    }
}

impl Attempt {
    /// Half a spec can be valid, and `all` would then give half the GPUs.
    fn is_settling(&self) -> bool {
        let exposed = match self.outcome {
            Ok(_) => self.wanted.iter().any(|name| name.name == ALL),
            Err(_) => !self.wanted.is_empty(),
        };
        exposed && self.specs.settling(&kinds(&self.wanted))
    }

    fn lacks_kind(&self) -> bool {
        let mut kinds = kinds(&self.wanted).into_iter();
        self.outcome.is_err() && kinds.any(|kind| !self.specs.has_kind(kind))
    }

    fn mig_layout_changed(&self) -> bool {
        let foremost = self.specs.of_kind(NVIDIA_GPU_KIND).last();
        foremost.is_some_and(|(_, spec)| mig::layout_changed(spec, Path::new(mig::CAPABILITIES)))
    }
}

fn kinds<'a>(names: impl IntoIterator<Item = &'a DeviceName>) -> Vec<&'a str> {
    let kinds: IndexSet<_> = names.into_iter().map(|name| &*name.kind).collect();
    kinds.into_iter().collect()
}
