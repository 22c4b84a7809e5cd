//! From a config to a plan. Waits for a spec that is on its way, and renews one that is stale.

use std::cell::OnceCell;
use std::thread;
use std::time::{Duration, Instant};

use indexmap::IndexSet;

use super::select::{Failure, Selection, select};
use crate::guard::{self, Guard, Ruling};
use crate::nvidia::Run;
use crate::nvidia::renewal::{self, Finding, regenerate};
use crate::oci::edits;
use crate::spec::name::ALL;
use crate::{Decision, DeviceName, Error, OciConfig, Plan, Request, Settings, Specs};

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
    let specs = || specs.get_or_init(|| Specs::load(&settings.spec_dirs));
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
                generation = Some(regenerate(self.settings, &attempt.specs, run, &|| false));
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
            Err(Failure::Unknown(names)) => Specs::unknown(&self.settings.spec_dirs, &names),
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
            loaded.get_or_init(|| match self.settings.shortcuts {
                true => Specs::load_kinds(&self.settings.spec_dirs, &kinds),
                false => Specs::load(&self.settings.spec_dirs),
            })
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

    fn needs_new_spec(&self, attempt: &Attempt) -> bool {
        let finding = match &attempt.outcome {
            Ok(selection) => Finding::Served {
                outdated: selection.outdated,
            },
            Err(Failure::Unknown(names)) => Finding::Unknown(names),
            Err(Failure::Other(error)) => Finding::Failed(error),
        };
        renewal::is_due(
            self.settings,
            self.request,
            &attempt.wanted,
            &attempt.specs,
            finding,
        )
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
}

fn kinds<'a>(names: impl IntoIterator<Item = &'a DeviceName>) -> Vec<&'a str> {
    let kinds: IndexSet<_> = names.into_iter().map(|name| &*name.kind).collect();
    kinds.into_iter().collect()
}
