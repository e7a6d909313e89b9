//! How far a job has come. Its own final condition decides, with or without pods, and the pods say why.

use flotilla_core::shapes::json::{count, items, text};
use flotilla_core::{Class, Context, Health, Object, Plan, Problem, kind};
use serde_json::Value;

use crate::operation::api::Status;
use crate::operation::history::{self, CONTROLLER, FAILED, RUNNING, STARTING, SUCCEEDED};
use crate::operation::template::INSTANCE;
use crate::workload::diagnosis::{self, Pod};

pub fn plan(job: &Object, history: &Status, context: &Context<'_>) -> Result<Plan, Problem> {
    let status = &job.body()["status"];
    let holding = || items(&status["conditions"]).filter(|condition| condition["status"] == "True");
    match final_condition(status) {
        Some(failed) if failed["type"] == "Failed" => return failure(job, failed, context),
        Some(_) => {
            return Ok(history::end(
                SUCCEEDED,
                CONTROLLER,
                "Operation has succeeded",
            ));
        }
        None => {}
    }
    let health = if job.kind == kind::JOB {
        batch(job, status, context)?
    } else {
        kubeflow(job, holding().next_back(), context)?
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
            format!("waiting for the pods of {} {}", job.kind, job.name()),
        )
    };
    Ok(Plan::unchanged(health.unwrap_or_else(|| waiting().into())))
}

pub fn has_ended(job: &Object) -> bool {
    final_condition(&job.body()["status"]).is_some()
}

fn final_condition(status: &Value) -> Option<&Value> {
    let is_final =
        |condition: &Value| ["Complete", "Succeeded", "Failed"].contains(&text(&condition["type"]));
    items(&status["conditions"])
        .rfind(|condition| condition["status"] == "True" && is_final(condition))
}

fn batch(job: &Object, status: &Value, context: &Context<'_>) -> Result<Option<Health>, Problem> {
    if count(&status["ready"]) > 0 {
        return Ok(Some(running(job)));
    }
    let pods = pods(job, context)?;
    let live = || pods.iter().filter(|pod| !pod.has_ended());
    let trouble = match pods.last() {
        None if status["failed"].is_null() && status["succeeded"].is_null() => {
            diagnosis::refusal(job, context)?
        }
        Some(last) if live().next().is_none() => last.trouble(),
        _ => diagnosis::trouble(live(), context)?,
    };
    Ok(trouble.map(Health::from).or_else(|| {
        live()
            .any(|pod| pod.phase() == "Running")
            .then(|| running(job))
    }))
}

fn kubeflow(
    job: &Object,
    last: Option<&Value>,
    context: &Context<'_>,
) -> Result<Option<Health>, Problem> {
    let pods = pods(job, context)?;
    if let Some(trouble) = diagnosis::trouble(pods.iter().filter(|pod| !pod.has_ended()), context)?
    {
        return Ok(Some(trouble.into()));
    }
    Ok(last.and_then(|last| match text(&last["type"]) {
        "Created" | "Running" => Some(running(job)),
        "Restarting" => Some(
            Problem::waiting(
                "Restarting",
                format!("{}: {}", text(&last["reason"]), text(&last["message"])),
            )
            .into(),
        ),
        _ => None,
    }))
}

fn failure(job: &Object, condition: &Value, context: &Context<'_>) -> Result<Plan, Problem> {
    let or = |field: &str, default| {
        Some(text(&condition[field]))
            .filter(|it| !it.is_empty())
            .unwrap_or(default)
    };
    let pods = pods(job, context)?;
    let failed = pods.iter().rev().filter(|pod| pod.phase() == "Failed");
    let cause = failed.chain(pods.iter().rev()).find_map(Pod::trouble);
    let cause = cause
        .map(|cause| format!(" ({})", cause.message))
        .unwrap_or_default();
    Ok(history::end(
        FAILED,
        or("reason", CONTROLLER),
        format!("{}{cause}", or("message", "Operation has failed")),
    ))
}

fn running(job: &Object) -> Health {
    Health::ready(RUNNING, format!("{} {} is running", job.kind, job.name()))
}

/// The oldest first.
fn pods(job: &Object, context: &Context<'_>) -> Result<Vec<Pod>, Problem> {
    let (label, value) = match job.label(INSTANCE) {
        _ if job.kind == kind::JOB => ("batch.kubernetes.io/controller-uid", &*job.uid),
        Some(instance) => (INSTANCE, instance),
        None => ("training.kubeflow.org/job-name", job.name()),
    };
    let mut pods = diagnosis::read(
        diagnosis::pods_with(label).only_in(job.namespace()),
        value,
        context,
    )?;
    // The pods of an Operation that copies this run's ID have the same label, and their trouble is not this run's.
    pods.retain(|pod| {
        pod.object
            .controller()
            .is_none_or(|(_, owner)| owner.starts_with(job.name()))
    });
    pods.sort_by_key(|pod| pod.object.created);
    Ok(pods)
}
