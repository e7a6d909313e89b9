//! Puts a plan together: what of the spec can be used, what the probes have found, the status and the children.

use std::sync::Arc;

use flotilla_core::{Context, Declaration, Health, Planner, Problem, names};
use serde_json::Value;

use super::observed::Observed;
use super::pool::{self, Inputs};
use super::probing::{Environment, last_good};
use super::report::{self, Plan, PlannedStatus};
use super::states::{Probing, States, Traffic};
use super::{children, service, sizes, views};
use crate::api::{ActiveBackends, ExternalService, Role, Spec, Status, stored};

pub struct ExternalServicePlanner {
    environment: Environment,
}

impl ExternalServicePlanner {
    pub fn new(environment: Environment) -> Self {
        Self { environment }
    }

    /// Goes on with the last good probe, if it is known and can still have its Secrets. Returns it for the status too.
    fn last_good(
        &self,
        status: &Status,
        current: &Value,
        observed: &Observed<'_>,
        context: &Context<'_>,
    ) -> (Probing, Option<String>) {
        let in_status = status.last_good_probe.as_deref();
        let fingerprint = observed.notes.probe.as_deref();
        let Some(probe) = last_good::recall(in_status, current, fingerprint, context) else {
            return (Probing::Frozen, in_status.map(str::to_owned));
        };
        last_good::keep(&probe, context);
        let settings = serde_json::from_value(probe.clone()).ok();
        let settings =
            settings.and_then(|it| self.environment.secrets(context).settings(&it).ok()?);
        (
            settings.map_or(Probing::Frozen, Probing::With),
            Some(last_good::for_status(probe)),
        )
    }
}

impl Planner for ExternalServicePlanner {
    type Resource = ExternalService;
    type Status = PlannedStatus;

    fn declare(&self) -> Declaration {
        (self.environment.declare())
            .owns(views::services())
            .owns(views::slices())
            .owns(views::endpoints())
            .owns(views::ingresses())
            .owns(views::http_routes())
            .metrics(Arc::new(self.environment.scheduler.registry()))
    }

    fn plan(
        &self,
        ExternalService { spec, status }: &ExternalService,
        context: &Context<'_>,
    ) -> Result<Plan, Problem> {
        let resource = context.resource();
        names::check_service_name("metadata.name", resource.name())?;
        let no_spec = Spec::default();
        let spec = spec.as_ref().unwrap_or(&no_spec);
        let ports = sizes::check_spec(resource, spec)
            .and_then(|()| check_fail_open(spec))
            .and_then(|()| service::ports(spec));
        let target_port = ports
            .as_ref()
            .ok()
            .and_then(|ports| Some(ports.first()?.target));
        let observed = Observed::read(status, target_port, context)?;
        let inputs = Inputs {
            guard: &self.environment.guard(context),
            observed: &observed,
            scheduler: &self.environment.scheduler,
            context,
        };
        let wanted = ports.and_then(|ports| Ok((ports, pool::of_spec(spec, &inputs)?)));
        // The backends of a refused edit keep the port that they have, even if the edit has a valid one.
        let as_it_was = (wanted.is_err() && target_port.is_some())
            .then(|| Observed::read(status, None, context));
        let as_it_was = as_it_was.transpose()?;
        let observed = as_it_was.as_ref().unwrap_or(&observed);
        let inputs = Inputs { observed, ..inputs };

        let (written, probe) = (
            stored::probe(resource),
            self.environment
                .secrets(context)
                .settings(&spec.readiness_probe),
        );
        let fingerprint = probe
            .is_ok()
            .then(|| stored::probe_fingerprint(written.clone()));
        // A probe that came with a refused edit was meant for other backends, and might fail all of these.
        let is_for_others = wanted.is_err()
            && observed.notes.probe.is_some()
            && observed.notes.probe != fingerprint;
        let (probing, last_good_probe) = match probe.clone().ok().filter(|_| !is_for_others) {
            Some(Some(settings)) => {
                last_good::keep(&written, context);
                (
                    Probing::With(settings),
                    Some(last_good::for_status(written)),
                )
            }
            Some(None) => (Probing::Unneeded, None),
            None => self.last_good(status, &written, observed, context),
        };
        // After an edit that cannot be applied the last good backends stay, and share the traffic as they did.
        let is_unused = observed.published.is_empty() && observed.record.is_none();
        let wants_one = spec.active_backends == ActiveBackends::One;
        let (ports, pool, fingerprint, is_one) = match wanted {
            Ok((ports, pool)) if probe.is_ok() || is_unused => {
                (Ok(ports), pool, fingerprint, wants_one)
            }
            refused => (
                refused.map(|(ports, _)| ports),
                pool::as_published(spec, &inputs),
                observed.notes.probe.clone(),
                observed.record.is_some(),
            ),
        };
        let fails_open = spec.fail_open
            && check_fail_open(spec).is_ok()
            && probing.role() != Some(Role::Primary);
        let traffic = if is_one {
            Traffic::ToOne
        } else {
            Traffic::ToAll { fails_open }
        };
        let states = States::new(pool, probing, fingerprint, traffic, &inputs);

        let mut plan = Plan::new(probe.map_or_else(Health::from, |_| report::health(&states)));
        report::report(&mut plan, &states, status, observed, context);
        plan.status.last_good_probe = last_good_probe.into();
        match ports {
            Ok(ports) => {
                report::advise(
                    &mut plan,
                    spec,
                    &ports,
                    &states,
                    observed.service.as_deref(),
                );
                children::apply(&mut plan, spec, &ports, observed, &states, context)?;
            }
            Err(problem) => {
                plan.health = problem.into();
                children::keep_last_good(&mut plan, observed, &states, context)?;
            }
        }
        Ok(plan)
    }
}

/// Failing open would send writes to every server.
fn check_fail_open(spec: &Spec) -> Result<(), Problem> {
    let cause = match spec.readiness_probe.role() {
        _ if !spec.fail_open => return Ok(()),
        _ if spec.active_backends == ActiveBackends::One => {
            "cannot be used with activeBackends: One"
        }
        Some(Role::Primary) => "cannot be used with role: primary",
        _ => return Ok(()),
    };
    Err(Problem::invalid("spec.failOpen", cause))
}
