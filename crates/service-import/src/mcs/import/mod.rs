//! Makes an import work: a Service for kube-proxy, the sources' slices, and on request Istio's objects.

mod istio;
mod manifest;
mod priority;
mod service;
mod slices;
mod status;

use std::sync::Arc;

use flotilla_core::status::Outcome;
use flotilla_core::{Context, Declaration, Gauge, Health, Planner, Problem, marks};
use serde::Serialize;

use self::priority::Priorities;
use self::service::Derived;
use self::status::{Plan, Status};
use super::exported_maps::{ISTIO_FAILOVER, PREFER_LOCAL};
use super::offer::Properties;
use super::settings::Settings;
use super::sources::{SourceCluster, Sources};
use super::views::{ServiceImport, derived_services, imported_slices, imports};

const ENDPOINTS: Gauge = Gauge {
    name: "flotilla_service_import_endpoints",
    help: "The ready endpoints of each import, without those of the last resort.",
    labels: &["namespace", "name"],
};

pub struct ImportPlanner(pub Arc<Settings>);

impl Planner for ImportPlanner {
    type Resource = ServiceImport;
    type Status = Status;

    fn declare(&self) -> Declaration {
        Declaration::for_children(imports())
            .owns(derived_services())
            .owns(imported_slices())
            .owns(istio::entries())
            .owns(istio::rules())
            .watches_cluster_set(&self.0.set)
    }

    fn plan(&self, import: &ServiceImport, context: &Context<'_>) -> Result<Plan, Problem> {
        let (resource, set) = (context.resource(), &self.0.set);
        if resource.label(marks::CONTROLLER).is_none() {
            // Only the files of `render` and `diff` bring someone else's import here.
            return Ok(Plan::unchanged(Problem::progressing("it is not ours")));
        }
        let (members, exports) = (
            set.members(context)?,
            set.exports_of(context, &resource.key)?,
        );
        let sources = Sources::gather(&self.0, &members, &exports, Some(resource), context.now());
        let mut plan = Plan::default();
        sources.schedule(&mut plan);
        plan.status = Status::of(&sources);
        plan.health = match sources.merged().map(|merged| merged.properties) {
            None => Problem::progressing("no cluster exports the service any more").into(),
            Some(wanted) if wanted.spec.ip_families.is_empty() => {
                let message = format!(
                    "the exports share no IP family with this cluster, whose --ip-families are {:?}",
                    self.0.families
                );
                Problem::waiting("IPFamilyNotSupported", message).into()
            }
            Some(wanted) => self.serve(import, &wanted, &sources, context, &mut plan)?,
        };
        Ok(plan)
    }

    fn status(&self, planned: Status, outcome: &Outcome<'_>) -> impl Serialize {
        planned.with_conditions(outcome)
    }
}

impl ImportPlanner {
    fn serve(
        &self,
        import: &ServiceImport,
        wanted: &Properties,
        sources: &Sources<'_>,
        context: &Context<'_>,
        plan: &mut Plan,
    ) -> Result<Health, Problem> {
        let resource = context.resource();
        let derived = Derived::find(&wanted.spec, context)?;
        derived.plan(import, context, plan);
        if !derived.exists() {
            // The name may turn out to be another Service's, which our slices would then feed.
            plan.keep_part(manifest::PART);
            plan.keep_part(istio::PART);
            return Ok(Problem::progressing("its Service is being made").into());
        }

        let stored = slices::stored(context)?;
        let mut slices = Vec::new();
        for source in sources.all.iter().filter(|source| source.has_endpoints()) {
            slices.extend(slices::of(
                source, &stored, &derived, &self.0, context, plan,
            )?);
        }
        let priorities = Priorities::of(
            &slices,
            &wanted.spec,
            PREFER_LOCAL.is_on(&wanted.annotations),
        );
        if ISTIO_FAILOVER.is_on(&wanted.annotations) {
            istio::plan(&import.spec.ips, &derived, &slices, &self.0, context, plan);
        }
        slices.iter_mut().for_each(|slice| priorities.apply(slice));
        let ready: usize = slices.iter().map(|slice| slice.ready().count()).sum();
        plan.measure(&ENDPOINTS, &[resource.namespace(), resource.name()], ready);
        manifest::plan(&slices, &stored, &derived, context, plan);

        // The message has no count, so that a pod's change writes its slice and nothing else.
        Ok(if !sources.all.iter().any(SourceCluster::has_endpoints) {
            let message =
                "every cluster that exports the service has left, or is past --peer-expiry";
            Problem::waiting("NoSourceLeft", message).into()
        } else if derived.is_published_in(&import.spec) {
            Health::ready("Ready", format!("served by the Service {}", derived.name))
        } else {
            Problem::progressing("its address is being published").into()
        })
    }
}
