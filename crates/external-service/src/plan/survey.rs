//! The planner of the `probe` command. It finds a resource's backends as the controller does, and probes each once.

use std::time::Duration;

use flotilla_core::{Context, Declaration, Plan, Planner, Problem};
use serde::Serialize;

use super::backend_state::State;
use super::observed::Observed;
use super::pool::{self, Inputs};
use super::probing::Environment;
use super::{service, sizes};
use crate::api::{ExternalService, Spec};
use crate::probe::Failure;
use crate::single_probe::SingleProbe;

const PASSES: &str = "pass";

pub struct Survey(pub Environment);

/// What became of one backend, or of an entry that is none.
#[derive(Clone, Serialize)]
pub struct Finding {
    pub backend: String,
    /// The DNS name that it came from.
    pub name: Option<String>,
    pub result: &'static str,
    pub cause: String,
    pub took: Option<Duration>,
}

impl Finding {
    pub fn passes(&self) -> bool {
        self.result == PASSES
    }
}

impl Planner for Survey {
    type Resource = ExternalService;
    type Status = Vec<Finding>;

    fn declare(&self) -> Declaration {
        self.0.declare()
    }

    fn plan(
        &self,
        resource: &ExternalService,
        context: &Context<'_>,
    ) -> Result<Plan<Vec<Finding>>, Problem> {
        let (no_spec, scheduler) = (Spec::default(), &self.0.scheduler);
        let spec = resource.spec.as_ref().unwrap_or(&no_spec);
        sizes::check_spec(context.resource(), spec)?;
        let settings = (self.0.secrets(context).settings(&spec.readiness_probe)?)
            .ok_or_else(|| Problem::invalid("spec.readinessProbe", "there is no probe to run"))?;
        // What the controller has found before must not stand in for an answer here.
        let observed = Observed {
            target_port: service::ports(spec)?.first().map_or(0, |port| port.target),
            ..Observed::default()
        };
        let inputs = Inputs {
            guard: &self.0.guard(context),
            observed: &observed,
            scheduler,
            context,
        };
        let pool = pool::of_spec(spec, &inputs)?;

        let (mut findings, mut is_complete) = (Vec::new(), !pool.awaits_dns());
        for (backend, member) in &pool.members {
            let name = member.names.first();
            let Some((result, took)) = context.observe(SingleProbe {
                scheduler: scheduler.clone(),
                owner: scheduler.owner(context.resource(), &settings),
                settings: settings.clone(),
                backend: *backend,
                name: name.cloned(),
            }) else {
                is_complete = false;
                continue;
            };
            let (result, cause) = match result {
                Ok(()) => (PASSES, String::new()),
                Err(Failure::Backend(cause)) => ("fail", cause),
                Err(Failure::OtherRole(cause)) => ("other role", cause.to_owned()),
                Err(Failure::NoVerdict(cause)) => ("no verdict", cause),
                Err(Failure::Ours) => (
                    "no verdict",
                    "this machine is short of sockets or memory".to_owned(),
                ),
            };
            findings.push(Finding {
                backend: backend.to_string(),
                name: name.map(|name| name.to_string()),
                result,
                cause,
                took: Some(took),
            });
        }
        findings.extend(pool.unusable.into_iter().map(|entry| Finding {
            backend: entry.address,
            name: entry.name,
            result: if entry.state == State::Refused {
                "refused"
            } else {
                "fail"
            },
            cause: entry.cause,
            took: None,
        }));

        let mut plan = Plan::default();
        plan.status = findings;
        if !is_complete {
            plan.health = Problem::progressing("waiting for DNS and the probes").into();
        }
        Ok(plan)
    }
}
