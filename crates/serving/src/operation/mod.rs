//! From a Polyaxon Operation to its workload, and through its end.

mod api;
mod history;
mod jobs;
mod polyaxon;
mod route;
mod service;
mod settings;
mod template;
#[cfg(test)]
mod tests;

use flotilla_core::status::Outcome;
use flotilla_core::{Class, Context, Declaration, Health, Plan, Planner, Problem, Watch, kind, reason};
use jiff::Timestamp;
use serde_json::Value;

pub use self::api::crd;
use self::api::{OPERATION, Operation, State};
use self::history::STOPPED;
pub use self::settings::Settings;
use crate::workload::{after, deployment};

pub struct OperationPlanner {
    pub settings: Settings,
}

impl Planner for OperationPlanner {
    type Resource = Operation;

    fn declare(&self) -> Declaration {
        // Routes are watched even when switched off, so that switching off closes those that exist.
        let declaration = Declaration::serving(OPERATION)
            .through_deletion()
            .child(deployment::watch())
            .child(Watch::metadata(kind::SERVICE))
            .child(Watch::metadata(kind::VIRTUAL_SERVICE));
        jobs::watches().fold(declaration, Declaration::child)
    }

    fn plan(&self, operation: &Operation, context: &Context<'_>) -> Result<Plan, Problem> {
        let mut plan = match operation.status.ending() {
            Some(ending) => self.wind_up(operation, ending, context),
            None => {
                let mut plan = self.run(operation, context);
                polyaxon::report(operation, &self.settings, context, &mut plan);
                plan
            }
        };
        service::close_door(operation, context, &mut plan);
        Ok(plan)
    }

    fn status(&self, outcome: &Outcome<'_>) -> Value {
        history::status(outcome)
    }
}

impl OperationPlanner {
    fn run(&self, operation: &Operation, context: &Context<'_>) -> Plan {
        let workload = || self.workload(operation, context).unwrap_or_else(Plan::standstill);
        let has_job = operation.batch_job_spec.is_some() || jobs::existing(context).is_some();
        let is_service = !context.optional(|| context.children(kind::DEPLOYMENT)).value.is_empty()
            || (operation.service_spec.is_some() && !has_job);
        let plan = if is_service { service::within_deadline(operation, context, workload) } else { workload() };
        if !context.resource().deleting {
            return plan;
        }
        // A job that ended by itself before the deletion keeps its own result.
        match plan.findings.into_iter().find(|finding| history::is_final(finding.kind)) {
            Some(result) => history::end(result.kind, result.reason, result.message),
            None if plan.health.problem().is_some_and(|it| it.class == Class::Stale) => Plan::standstill(plan.health),
            None => history::end(STOPPED, "OperatorFinalizer", "Operation stopped in finalizer"),
        }
    }

    /// Polyaxon reads the logs from live pods, and takes a run that is missing for stopped. So its calls come first.
    fn wind_up(&self, operation: &Operation, ending: &State, context: &Context<'_>) -> Plan {
        let mut plan = Plan::standstill(Health::ready("Done", "the operation has ended"));
        let is_reported = polyaxon::report(operation, &self.settings, context, &mut plan);
        let expiry = operation.expiry().filter(|_| is_reported && !context.resource().deleting);
        match expiry {
            Some(expiry) if expiry <= context.now() => {
                plan.delete(context.resource());
                return plan;
            }
            Some(expiry) => plan.wake_at(expiry),
            None => jobs::keep_from_expiring(context, &mut plan),
        }
        match polyaxon::needs_pods_until(operation, &self.settings, context).filter(|until| context.now() < *until) {
            Some(until) => plan.wake_at(until),
            None => service::stop_after(ending, context, &mut plan),
        }
        plan
    }

    fn workload(&self, operation: &Operation, context: &Context<'_>) -> Result<Plan, Problem> {
        let job = jobs::Wanted::of(operation);
        // A job that has started is the run, whatever the spec has come to say.
        if let Some(live) = jobs::existing(context) {
            return jobs::follow(&live, job.as_ref(), operation, context);
        }
        let unsupported = [("daskJobSpec", &operation.dask_job_spec), ("rayJobSpec", &operation.ray_job_spec)];
        match (job, &operation.service_spec, unsupported.iter().find(|(_, spec)| spec.is_some())) {
            (Some(job), ..) => job.start(operation, context),
            (None, Some(service), _) => service::plan(service, operation, self.settings.routes.as_ref(), context),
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
        Some(after(self.status.completed()?, self.termination.ttl_seconds_after_finished.unwrap_or(0)))
    }

    /// In seconds. Polyaxon means "none" by a zero, and Kubernetes takes centuries for the past.
    fn deadline(&self) -> Option<i64> {
        self.termination.active_deadline_seconds.filter(|seconds| (1..=i32::MAX.into()).contains(seconds))
    }
}
