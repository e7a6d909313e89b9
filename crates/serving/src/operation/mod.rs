//! From a Polyaxon Operation to its workload, and through its end.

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
mod template;
#[cfg(test)]
mod tests;

use flotilla_core::status::Outcome;
use flotilla_core::{
    Class, Context, Declaration, Health, Object, Plan, Planner, Problem, Watch, kind, reason,
};
use jiff::Timestamp;
use serde_json::Value;

pub use self::api::crd;
use self::api::{Operation, State};
use self::history::STOPPED;
use self::record::Record;
pub use self::settings::Settings;
use crate::istio;
use crate::kinds::OPERATION;
use crate::workload::{after, children, deployment};

pub struct OperationPlanner {
    pub settings: Settings,
}

impl Planner for OperationPlanner {
    /// It is decoded here, as one that does not fit its type must still lose its finalizers.
    type Resource = Value;

    fn declare(&self) -> Declaration {
        let terms = |operation: &Object| {
            service::claims(operation)
                .into_iter()
                .chain(polyaxon::term(operation))
                .collect()
        };
        // Routes are watched even when switched off, so that switching off closes those that exist.
        let declaration = Declaration::for_resource(OPERATION)
            .through_deletion()
            .index(OPERATION, terms)
            .owns(deployment::watch())
            .owns(Watch::metadata(kind::SERVICE));
        jobs::watches().fold(istio::declare(declaration), Declaration::owns)
    }

    fn plan(&self, body: &Value, context: &Context<'_>) -> Result<Plan, Problem> {
        let resource = context.resource();
        let operation = match resource.decode::<Operation>() {
            Ok(operation) => operation,
            Err(problem) if !resource.deleting => return Err(problem),
            Err(_) => match read::for_last_calls(body) {
                Some(operation) => operation,
                None => return Ok(polyaxon::let_go(resource)),
            },
        };
        let (ending, is_orphaning) = (operation.status.ending(), is_orphaning(&operation, context));
        let mut plan = match ending {
            Some(ending) => self.wind_up(&operation, ending, is_orphaning, context)?,
            // The run goes on, and Polyaxon would ignore its result once it had been told of a stop.
            None if is_orphaning => polyaxon::let_go(resource),
            None => {
                let mut plan = self.run(&operation, body, context);
                polyaxon::report(&operation, &self.settings, context, &mut plan)?;
                plan
            }
        };
        if !is_orphaning && body["serviceSpec"]["isExternal"] != true {
            service::close_door(context, &mut plan);
        }
        Ok(plan)
    }

    fn status(&self, outcome: &Outcome<'_>) -> Value {
        history::status(outcome)
    }
}

/// Whether the Operation is being deleted without its children. The garbage collector may have removed its finalizer
/// before we saw it, and then the workload has lost its owner.
fn is_orphaning(operation: &Operation, context: &Context<'_>) -> bool {
    let resource = context.resource();
    let has_orphan = || {
        let kind = jobs::Wanted::of(operation).map_or(kind::DEPLOYMENT, |job| job.kind());
        children::labelled(kind, resource.name(), context).is_some_and(|workload| {
            workload.controller().is_none() && template::is_same_run(&workload, resource)
        })
    };
    resource.is_orphaning() || (resource.deleting && has_orphan())
}

impl OperationPlanner {
    fn run(&self, operation: &Operation, body: &Value, context: &Context<'_>) -> Plan {
        if let Some((state, reason)) = Record::of(context.resource()).ending() {
            return history::end(state, reason, "Operation had ended before it was restored");
        }
        let job = jobs::find(operation, context);
        let workload = || {
            self.workload(operation, body, job.as_deref(), context)
                .unwrap_or_else(Plan::unchanged)
        };
        let has_job = operation.batch_job_spec.is_some() || job.is_some();
        let is_service = !children::all(kind::DEPLOYMENT, context).is_empty()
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
        match plan
            .findings
            .into_iter()
            .find(|finding| history::is_final(finding.kind))
        {
            Some(result) => history::end(result.kind, result.reason, result.message),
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

    /// Polyaxon reads the logs from live pods, and takes a run that is missing for stopped. So its calls come first.
    fn wind_up(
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
            .for_each(|job| jobs::retire(job, expiry.is_none(), context, &mut plan));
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
        body: &Value,
        live_job: Option<&Object>,
        context: &Context<'_>,
    ) -> Result<Plan, Problem> {
        let job = jobs::Wanted::of(operation);
        // A job that has started is the run, whatever the spec has come to say.
        if let Some(live) = live_job {
            return jobs::follow(live, job.as_ref(), operation, context);
        }
        read::check_limits(body, context.resource())?;
        let unsupported = [
            ("daskJobSpec", &operation.dask_job_spec),
            ("rayJobSpec", &operation.ray_job_spec),
        ];
        match (
            job,
            &operation.service_spec,
            unsupported.iter().find(|(_, spec)| spec.is_some()),
        ) {
            (Some(job), ..) => job.start(operation, context),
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
    /// When it is to be deleted, once it has ended.
    fn expiry(&self) -> Option<Timestamp> {
        Some(after(
            self.status.completed()?,
            self.termination.ttl_seconds_after_finished.unwrap_or(0),
        ))
    }

    /// In seconds. Polyaxon means "none" by a zero, and Kubernetes takes centuries for the past.
    fn deadline(&self) -> Option<i64> {
        self.termination
            .active_deadline_seconds
            .filter(|seconds| (1..=i32::MAX.into()).contains(seconds))
    }
}
