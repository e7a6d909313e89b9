//! Runs the workload of a Polyaxon Operation, reports its states, and cleans up after it.

mod api;
mod finalizers;
mod history;
mod jobs;
mod polyaxon;
mod read;
mod record;
mod route;
mod service;
mod settings;
mod status;
mod template;
#[cfg(test)]
mod tests;

use flotilla_core::status::Outcome;
use flotilla_core::{Class, Context, Declaration, Health, Planner, Problem, kind, reason};
use jiff::Timestamp;
use serde::Serialize;

pub use self::api::crd;
use self::api::{Operation, State};
use self::history::{Plan, Progress, STOPPED};
use self::jobs::Job;
use self::read::PartialOperation;
use self::record::Record;
pub use self::service::claimants;
pub use self::settings::Settings;
use crate::istio;
use crate::kinds::OPERATION;
use crate::workload::service::services;
use crate::workload::{after, children, deployment};

pub struct OperationPlanner {
    pub settings: Settings,
}

impl Planner for OperationPlanner {
    /// The plan decodes the whole [`Operation`] itself, as an invalid one must still lose its finalizers.
    type Resource = PartialOperation;
    type Status = Progress;

    fn declare(&self) -> Declaration {
        // Routes are watched even when they are switched off, so that those which exist are then deleted.
        let declaration = Declaration::for_resource(OPERATION)
            .holds_finalizers()
            .owns(deployment::deployments())
            .owns(services())
            .owns(istio::virtual_services());
        jobs::sources().fold(declaration, Declaration::owns)
    }

    fn plan(&self, partial: &PartialOperation, context: &Context<'_>) -> Result<Plan, Problem> {
        let resource = context.resource();
        let operation = match resource.decode::<Operation>() {
            Ok(operation) => operation,
            Err(problem) if !resource.deleting => return Err(problem),
            Err(_) => match partial.for_last_calls() {
                Some(operation) => operation,
                None => return Ok(polyaxon::release_finalizers()),
            },
        };
        let (ending, is_orphaning) = (operation.status.ending(), is_orphaning(&operation, context));
        let mut plan = match ending {
            Some(ending) => self.clean_up(&operation, ending, is_orphaning, context)?,
            // The run goes on, and Polyaxon would ignore its result once it had been told of a stop.
            None if is_orphaning => polyaxon::release_finalizers(),
            None => {
                let mut plan = self.run(&operation, context);
                polyaxon::report(&operation, &self.settings, context, &mut plan)?;
                plan
            }
        };
        if !is_orphaning && !partial.is_external() {
            service::delete_external_service(context, &mut plan);
        }
        Ok(plan)
    }

    fn status(&self, progress: Progress, outcome: &Outcome<'_>) -> impl Serialize {
        status::patch(&progress, outcome)
    }
}

/// Whether the Operation is being deleted without its children. The garbage collector may have removed its finalizer
/// before we saw it, and then the workload has lost its owner.
fn is_orphaning(operation: &Operation, context: &Context<'_>) -> bool {
    let resource = context.resource();
    let has_orphan = || {
        let kind = jobs::Wanted::of(operation).map_or(kind::DEPLOYMENT, |job| job.kind());
        children::labelled(&children::of(kind), resource.name(), context).is_some_and(|workload| {
            workload.meta.controller().is_none() && template::is_same_run(&workload.meta, resource)
        })
    };
    resource.is_orphaning() || (resource.deleting && has_orphan())
}

impl OperationPlanner {
    fn run(&self, operation: &Operation, context: &Context<'_>) -> Plan {
        if let Some((state, reason)) = Record::of(context.resource()).ending() {
            return history::end(state, reason, "Operation had ended before it was restored");
        }
        let job = jobs::find(operation, context);
        let workload = || {
            self.workload(operation, job.as_ref(), context)
                .unwrap_or_else(Plan::unchanged)
        };
        let has_job = operation.batch_job_spec.is_some() || job.is_some();
        let is_service = !children::all(&children::of(kind::DEPLOYMENT), context).is_empty()
            || (operation.service_spec.is_some() && !has_job);
        let plan = if is_service {
            service::within_deadline(operation, context, workload)
        } else {
            workload()
        };
        if !context.resource().deleting {
            return plan;
        }
        // A job that ended by itself before the deletion keeps its own result.
        match plan.status.ending {
            Some(ending) => history::end(ending.state, ending.reason, ending.message),
            None if plan
                .health
                .problem()
                .is_some_and(|it| it.class == Class::Stale) =>
            {
                Plan::unchanged(plan.health)
            }
            None => history::end(
                STOPPED,
                "OperatorFinalizer",
                "Operation stopped in finalizer",
            ),
        }
    }

    /// Plans an Operation that has ended. The calls come before any deletion, as Polyaxon reads the logs from live pods
    /// and treats a missing run as stopped.
    fn clean_up(
        &self,
        operation: &Operation,
        ending: &State,
        is_orphaning: bool,
        context: &Context<'_>,
    ) -> Result<Plan, Problem> {
        let mut plan = Plan::unchanged(Health::ready("Done", "the operation has ended"));
        let is_reported = polyaxon::report(operation, &self.settings, context, &mut plan)?;
        if is_orphaning {
            return Ok(plan);
        }
        // Restored children are adopted even now, so that they go with the Operation.
        let job = jobs::find(operation, context);
        if job.is_none() && operation.service_spec.is_some() {
            service::adopt(context);
        }
        let expiry = operation
            .expiry()
            .filter(|_| is_reported && !context.resource().deleting);
        match expiry {
            Some(expiry) if expiry <= context.now() => {
                plan.delete(context.resource());
                return Ok(plan);
            }
            Some(expiry) => plan.requeue_at(expiry),
            None => {}
        }
        job.iter()
            .for_each(|job| jobs::after_end(job, expiry.is_none(), context, &mut plan));
        match polyaxon::needs_pods_until(operation, &self.settings, context)
            .filter(|until| context.now() < *until)
        {
            Some(until) => plan.requeue_at(until),
            None => service::stop_after(ending, context, &mut plan),
        }
        Ok(plan)
    }

    fn workload(
        &self,
        operation: &Operation,
        live_job: Option<&Job>,
        context: &Context<'_>,
    ) -> Result<Plan, Problem> {
        let job = jobs::Wanted::of(operation);
        // A job that exists is followed to its end, even if the spec has changed since.
        if let Some(live) = live_job {
            return jobs::follow(live, job.as_ref(), operation, context);
        }
        read::check_limits(context.resource())?;
        let unsupported = [
            ("daskJobSpec", &operation.dask_job_spec),
            ("rayJobSpec", &operation.ray_job_spec),
        ];
        match (
            job,
            &operation.service_spec,
            unsupported.iter().find(|(_, spec)| spec.is_some()),
        ) {
            (Some(job), ..) => jobs::start(&job, operation, context),
            (None, Some(service), _) => {
                service::plan(service, operation, self.settings.routes.as_ref(), context)
            }
            (None, None, Some((field, _))) => Err(Problem::terminal(
                reason::UNSUPPORTED,
                format!("{field}: this controller runs neither Dask nor Ray"),
            )),
            (None, None, None) => Err(Problem::invalid(
                "serviceSpec, batchJobSpec or another job's spec",
                "required, as the operation has nothing to run",
            )),
        }
    }
}

impl Operation {
    /// When the Operation is to be deleted, or `None` if it has not ended.
    fn expiry(&self) -> Option<Timestamp> {
        Some(after(
            self.status.completed()?,
            self.termination.ttl_seconds_after_finished.unwrap_or(0),
        ))
    }

    /// The deadline in seconds. Polyaxon sends 0 for none, and one of centuries overflows into the past in Kubernetes.
    fn deadline(&self) -> Option<i64> {
        self.termination
            .active_deadline_seconds
            .filter(|seconds| (1..=i32::MAX.into()).contains(seconds))
    }
}
