//! Plans the Service of an ExternalService, the addresses behind it, and the routes to it.

mod backend_state;
mod children;
mod cluster_ranges;
mod families;
mod guard;
mod notes;
mod observed;
mod pool;
mod routes;
mod service;
mod sizes;
mod states;
mod status;
#[cfg(test)]
mod tests;
mod views;

use std::sync::Arc;

use flotilla_core::{Context, Declaration, Health, Planner, Problem, names};

use self::cluster_ranges::ClusterRanges;
use self::guard::Guard;
pub use self::guard::Rules;
use self::observed::Observed;
use self::pool::{Inputs, Pool};
use self::service::Endpoints;
use self::states::States;
use self::status::{Plan, PlannedStatus};
use crate::api::{EXTERNAL_SERVICE, ExternalService, Spec, stored};
use crate::probe::Settings;
use crate::scheduler::Scheduler;

pub struct ExternalServicePlanner {
    pub rules: Rules,
    pub scheduler: Arc<Scheduler>,
}

impl Planner for ExternalServicePlanner {
    type Resource = ExternalService;
    type Status = PlannedStatus;

    fn declare(&self) -> Declaration {
        Declaration::for_resource(EXTERNAL_SERVICE)
            .owns(views::services())
            .owns(views::slices())
            .owns(views::endpoints())
            .owns(views::ingresses())
            .owns(views::http_routes())
            .watches(cluster_ranges::service_cidrs())
            .watches(cluster_ranges::nodes())
            .metrics(Arc::new(self.scheduler.registry()))
    }

    fn plan(
        &self,
        ExternalService { spec, status }: &ExternalService,
        context: &Context<'_>,
    ) -> Result<Plan, Problem> {
        names::check_service_name("metadata.name", context.resource().name())?;
        let no_spec = Spec::default();
        let spec = spec.as_ref().unwrap_or(&no_spec);
        let guard = Guard {
            rules: &self.rules,
            cluster: ClusterRanges::read(context),
        };
        let observed = Observed::read(status, context)?;
        let inputs = Inputs {
            guard: &guard,
            observed: &observed,
            scheduler: &self.scheduler,
            context,
        };
        let probe = Settings::new(&spec.readiness_probe);

        let fingerprint = probe
            .is_ok()
            .then(|| stored::probe_fingerprint(context.resource()));
        let wanted = sizes::check_spec(context.resource(), spec)
            .and_then(|()| Ok((service::ports(spec)?, Pool::of(spec, &inputs)?)));
        let (ports, pool, probe_in_use, fingerprint) = match wanted {
            Ok((ports, pool)) if probe.is_ok() || observed.published.is_empty() => {
                (Ok(ports), pool, probe.clone(), fingerprint)
            }
            // After an edit that cannot be applied the last good addresses stay. They are still probed, unless the probe
            // came with that edit: it was then meant for other backends, and might fail all of these.
            refused => {
                let ports = refused.map(|(ports, _)| ports);
                let is_new = observed.notes.probe.is_some() && observed.notes.probe != fingerprint;
                let probe = match &ports {
                    Err(problem) if is_new => Err(problem.clone()),
                    _ => probe.clone(),
                };
                (
                    ports,
                    Pool::as_published(spec, &inputs),
                    probe,
                    observed.notes.probe.clone(),
                )
            }
        };
        let mut states = States::probe(pool, &probe_in_use, fingerprint, &inputs);
        if spec.fail_open {
            states.fail_open(observed.notes.failing_open);
        }

        let mut plan = Plan::new(probe.map_or_else(Health::from, |_| states.health()));
        status::report(&mut plan, &states, &observed, context);
        match ports {
            Ok(ports) => {
                let endpoints =
                    Endpoints::choose(spec.publish_endpoints, observed.has_inherited_endpoints);
                children::apply(&mut plan, spec, &ports, endpoints, &states, context)?;
            }
            Err(problem) => {
                plan.health = problem.into();
                children::keep_last_good(&mut plan, &observed, &states, context)?;
            }
        }
        Ok(plan)
    }
}
