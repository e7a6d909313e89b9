//! How far a job has come. Its final condition decides the result, and its pods explain any trouble.

use flotilla_core::shapes::conditions::Condition;
use flotilla_core::{Class, Context, Health, Object, Problem, kind};

use super::view::Job;
use crate::operation::api::Status;
use crate::operation::history::{self, CONTROLLER, FAILED, Plan, RUNNING, STARTING, SUCCEEDED};
use crate::operation::template::INSTANCE;
use crate::workload::diagnosis::{self, Pod};

pub fn plan(job: &Job, history: &Status, context: &Context<'_>) -> Plan {
    match job.final_condition() {
        Some(failed) if failed.r#type == "Failed" => return failure(&job.meta, failed, context),
        Some(_) => return history::end(SUCCEEDED, CONTROLLER, "Operation has succeeded"),
        None => {}
    }
    let health = if job.meta.kind == kind::JOB {
        batch(job, context)
    } else {
        kubeflow(job, context)
    };
    // Between two attempts, and between the last pod's end and the job's, the state stays as it was.
    let waiting = if history.has_been(RUNNING) {
        "Progressing"
    } else {
        STARTING
    };
    let waiting = || {
        Problem::new(
            Class::Progressing,
            waiting,
            format!("waiting for the pods of {} {}", job.meta.kind, job.name()),
        )
    };
    Plan::unchanged(health.unwrap_or_else(|| waiting().into()))
}

fn batch(job: &Job, context: &Context<'_>) -> Option<Health> {
    if job.status.ready > 0 {
        return Some(running(&job.meta));
    }
    let pods = pods(&job.meta, context);
    let live = || pods.iter().filter(|pod| !pod.has_ended());
    let trouble = match pods.last() {
        None if !job.has_ended_pod() => diagnosis::refusal(&job.meta, context),
        Some(last) if live().next().is_none() => last.trouble(),
        _ => diagnosis::trouble(live(), context),
    };
    trouble.map(Health::from).or_else(|| {
        live()
            .any(|pod| pod.phase() == "Running")
            .then(|| running(&job.meta))
    })
}

fn kubeflow(job: &Job, context: &Context<'_>) -> Option<Health> {
    let pods = pods(&job.meta, context);
    if let Some(trouble) = diagnosis::trouble(pods.iter().filter(|pod| !pod.has_ended()), context) {
        return Some(trouble.into());
    }
    let latest = job.latest_condition()?;
    match latest.r#type.as_str() {
        "Created" | "Running" => Some(running(&job.meta)),
        "Restarting" => {
            let message = format!("{}: {}", latest.reason, latest.message);
            Some(Problem::waiting("Restarting", message).into())
        }
        _ => None,
    }
}

fn failure(job: &Object, condition: &Condition, context: &Context<'_>) -> Plan {
    let or = |given: &str, default: &str| if given.is_empty() { default } else { given }.to_owned();
    let pods = pods(job, context);
    let failed = pods.iter().rev().filter(|pod| pod.phase() == "Failed");
    let cause = failed.chain(pods.iter().rev()).find_map(Pod::trouble);
    let cause = cause
        .map(|cause| format!(" ({})", cause.message))
        .unwrap_or_default();
    history::end(
        FAILED,
        or(&condition.reason, CONTROLLER),
        or(&condition.message, "Operation has failed") + &cause,
    )
}

fn running(job: &Object) -> Health {
    Health::ready(RUNNING, format!("{} {} is running", job.kind, job.name()))
}

/// The job's pods, the oldest first.
fn pods(job: &Object, context: &Context<'_>) -> Vec<Pod> {
    let (label, value) = match job.label(INSTANCE) {
        _ if job.kind == kind::JOB => ("batch.kubernetes.io/controller-uid", &*job.uid),
        Some(instance) => (INSTANCE, instance),
        None => ("training.kubeflow.org/job-name", job.name()),
    };
    let source = diagnosis::pods()
        .label_selector(label)
        .only_in(job.namespace());
    let mut pods = diagnosis::read(&source, job.namespace(), (label, value), context);
    // The pods of an Operation that copies this run's ID have the same label, and their trouble is not this run's.
    pods.retain(|pod| {
        pod.meta()
            .controller()
            .is_none_or(|(_, owner)| owner.starts_with(job.name()))
    });
    pods.sort_by_key(|pod| pod.meta().created);
    pods
}
