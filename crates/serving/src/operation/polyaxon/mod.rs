//! What Polyaxon is told of a run, and in what order: each state, and at the end the logs call and the notification.
//!
//! What is still owed is on the Operation itself, and so outlives a restart: the states that its annotation does not list,
//! and a call for each finalizer. Only a crash between a call and that record repeats a call.

mod client;
mod run;
mod slots;

use flotilla_core::{Context, Notice, Object, Plan, Problem, names};
use jiff::Timestamp;
use serde_json::{Value, json};

pub use self::client::Client;
use self::client::{Answer, Call, Endpoint};
pub use self::run::term;
use self::run::{PREFIX, Run};
use super::api::{Operation, State};
use super::finalizers::{FINALIZERS, LOGS_FINALIZER, STATUS_FINALIZER};
use super::record::{RECORD, REPORTED, Record, reported_ending};
use super::settings::Settings;
use super::template::INSTANCE;
use crate::workload::after;

/// How long after its end a deleted run waits for a call that Polyaxon rejects. Its pods run meanwhile. With a last try
/// of each later call, it is gone within 30 s.
const REJECTED_HOLD_SECONDS: i64 = 20;

/// Makes the next call that is owed. Returns whether none is.
pub fn report(
    operation: &Operation,
    settings: &Settings,
    context: &Context<'_>,
    plan: &mut Plan,
) -> Result<bool, Problem> {
    let resource = context.resource();
    // A call that could not be recorded would be made again.
    if resource.is_paused() {
        return Ok(false);
    }
    let mut run = settings.polyaxon.as_ref().and_then(|_| Run::of(resource));
    if run.is_none() && settings.polyaxon.is_some() && operation.sync_statuses {
        let message = format!(
            "Polyaxon is told nothing without the label {INSTANCE} and the annotations {PREFIX}owner and {PREFIX}project"
        );
        plan.warn("RunUnknown", message);
    }
    let mut record = Record::of(resource).updated(operation);
    // A copy stays one, or its own result would be posted for the run as soon as the original had gone.
    if run.is_some() && record.copy_of.is_none() {
        record.copy_of = run::original(context)?;
    }
    let makes_calls =
        operation.sync_statuses || operation.collect_logs || !operation.notifications.is_empty();
    let needs_record =
        run.is_some() || record.has_started() || resource.annotation(RECORD).is_some();
    if let Some(original) = &record.copy_of
        && run.take().is_some()
        && makes_calls
    {
        let message = format!(
            "Polyaxon is told nothing, as Operation {original} had the run ID in {INSTANCE} first"
        );
        plan.warn("DuplicateRun", message);
    }
    let reporter = Reporter {
        operation,
        settings,
        context,
        run,
    };
    // A run that is being deleted needs no record, and must not wait for one.
    if let Some(patch) =
        reporter.enrolment(Some(&record).filter(|_| needs_record && !resource.deleting))
    {
        plan.patch(resource, &patch);
        // A call that no plan asks for is cancelled, and one that was already on its way would then be made twice.
        if let Some(call) = reporter
            .next_state()
            .and_then(|debt| debt.call)
            .filter(|_| !Record::is_inherited(resource))
        {
            context.observe(call);
        }
        return Ok(false);
    }
    let Some(debt) = reporter.next_state().or_else(|| reporter.next_finalizer()) else {
        return Ok(true);
    };
    reporter.pay(debt, plan);
    Ok(false)
}

/// Removes Polyaxon's finalizers from an Operation that is being deleted, without a call.
pub fn let_go(resource: &Object) -> Plan {
    let mut plan = Plan::unchanged(Problem::progressing("the operation is being deleted"));
    if FINALIZERS
        .into_iter()
        .any(|finalizer| resource.has_finalizer(finalizer))
    {
        plan.patch(resource, &without(resource, &FINALIZERS));
    }
    plan
}

fn without(resource: &Object, released: &[&str]) -> Value {
    let others = resource
        .finalizers
        .iter()
        .map(|finalizer| &**finalizer)
        .filter(|it| !released.contains(it));
    json!({"metadata": {"finalizers": others.collect::<Value>()}})
}

/// How long the pods of a run that has ended may be kept for a logs call, if one is owed.
pub fn needs_pods_until(
    operation: &Operation,
    settings: &Settings,
    context: &Context<'_>,
) -> Option<Timestamp> {
    let is_owed = operation.collect_logs && context.resource().has_finalizer(LOGS_FINALIZER);
    let end = operation.status.completed().unwrap_or(context.now());
    is_owed.then(|| after(end, settings.patience.as_secs()))
}

/// A call that is owed, if any is needed, and the patch to the Operation that records it.
struct Debt {
    call: Option<Call>,
    receipt: Value,
    /// A later state is waiting behind it.
    is_outdated: bool,
}

struct Reporter<'a, 'c> {
    operation: &'a Operation,
    settings: &'a Settings,
    context: &'a Context<'c>,
    run: Option<Run>,
}

impl Reporter<'_, '_> {
    fn sends_states(&self) -> bool {
        self.operation.sync_statuses && self.run.is_some()
    }

    /// What a run still lacks of our finalizers and our annotations, in one patch.
    fn enrolment(&self, record: Option<&Record>) -> Option<Value> {
        let (resource, status) = (self.context.resource(), &self.operation.status);
        let mut metadata = Value::Null;
        let has = resource.finalizers.iter().map(|finalizer| &**finalizer);
        let missing: Vec<&str> = self
            .settings
            .finalizers
            .iter()
            .copied()
            .filter(|it| !resource.has_finalizer(it))
            .collect();
        // A run that was restored after its end has no status yet, and with new finalizers would make its calls again.
        let has_ended =
            status.ending().is_some() || record.is_some_and(|record| record.ending().is_some());
        if !missing.is_empty() && !has_ended && !resource.deleting {
            metadata["finalizers"] = has.chain(missing).collect();
        }
        if let Some(record) =
            record.filter(|record| Record::stored(resource).as_ref() != Some(record))
        {
            metadata["annotations"][RECORD] = json!(record).to_string().into();
            // What was reported then was reported for another run.
            if Record::is_inherited(resource) && status.ending().is_none() {
                metadata["annotations"][REPORTED] = json!(self.sends_states().then_some(""));
            }
        }
        if self.sends_states() && resource.annotation(REPORTED).is_none() {
            // A history without this annotation is upstream's, which may have lost its last call.
            let earlier = status
                .conditions
                .split_last()
                .map_or(&[][..], |(_, earlier)| earlier);
            metadata["annotations"][REPORTED] = identities(earlier).into();
        }
        (!metadata.is_null()).then(|| json!({"metadata": metadata}))
    }

    fn next_state(&self) -> Option<Debt> {
        let history = &self.operation.status.conditions;
        let resource = self.context.resource();
        // Polyaxon takes nothing after a final state, and a restored Operation has that state under a new time.
        let is_open = self.sends_states() && reported_ending(resource).is_none();
        let mut reported = resource
            .annotation(REPORTED)
            .filter(|_| is_open)?
            .split(',');
        // An entry that has moved to the end is a new state, even if all of it is as it was.
        let (index, state) = history
            .iter()
            .enumerate()
            .find(|(_, state)| !reported.any(|it| it == identity(state)))?;
        let path = format!("/api/v1/{}/statuses", self.run.as_ref()?.path);
        Some(Debt {
            call: self.call(
                Endpoint::Status,
                path,
                &json!({"condition": condition(state)}),
                identities(&history[..=index]),
            ),
            receipt: json!({"metadata": {"annotations": {REPORTED: identities(&history[..=index])}}}),
            is_outdated: index + 1 < history.len(),
        })
    }

    fn next_finalizer(&self) -> Option<Debt> {
        let (resource, ending) = (self.context.resource(), self.operation.status.ending()?);
        let finalizer = FINALIZERS
            .into_iter()
            .find(|ours| resource.has_finalizer(ours))?;
        let call = self.run.as_ref().filter(|_| finalizer != STATUS_FINALIZER).and_then(|Run { path, kind }| {
            let run = format!("v1/{}/{path}", resource.namespace());
            if finalizer == LOGS_FINALIZER {
                let call =
                    self.call(Endpoint::Logs, format!("/internal/{run}/{kind}/logs"), &Value::Null, String::new());
                return call.filter(|_| self.operation.collect_logs);
            }
            let mut due = self
                .operation
                .notifications
                .iter()
                .filter(|it| it.trigger == "Done" || it.trigger == ending.r#type)
                .peekable();
            due.peek()?;
            let mut connections: Vec<&String> = due.flat_map(|notification| &notification.connections).collect();
            let mut seen = std::collections::BTreeSet::new();
            connections.retain(|connection| seen.insert(*connection));
            let name = resource.annotation(&format!("{PREFIX}name")).unwrap_or_default();
            let body = json!({"name": name, "connections": connections, "condition": condition(ending)});
            self.call(Endpoint::Notify, format!("/streams/{run}/notify"), &body, String::new())
        });
        // Every state has been sent by now.
        Some(Debt {
            call,
            receipt: without(resource, &[finalizer, STATUS_FINALIZER]),
            is_outdated: false,
        })
    }

    fn call(
        &self,
        endpoint: Endpoint,
        path: String,
        body: &Value,
        subject: String,
    ) -> Option<Call> {
        let body = if body.is_null() {
            String::new()
        } else {
            body.to_string()
        };
        let namespace = self.context.resource().key.namespace.clone();
        Some(Call {
            client: self.settings.polyaxon.clone()?,
            namespace,
            endpoint,
            path,
            body,
            subject,
        })
    }

    /// Every call is tried at least once, however late it is.
    fn pay(
        &self,
        Debt {
            call,
            receipt,
            is_outdated,
        }: Debt,
        plan: &mut Plan,
    ) {
        let resource = self.context.resource();
        let Some(call) = call else {
            return plan.patch(resource, &receipt);
        };
        let what = format!(
            "the {} call to Polyaxon",
            format!("{:?}", call.endpoint).to_lowercase()
        );
        let (cause, is_refused, is_rejected) = match self.context.observe(call) {
            None => return,
            Some(Answer::Taken) => return plan.patch(resource, &receipt),
            Some(Answer::Refused(cause)) => (cause, true, true),
            Some(Answer::Denied(cause)) => (cause, false, true),
            Some(Answer::Failed(cause)) => (cause, false, false),
        };
        let patience = self.settings.patience.as_secs();
        let hold = if is_rejected && resource.deleting {
            patience.min(REJECTED_HOLD_SECONDS)
        } else {
            patience
        };
        let limit = self
            .operation
            .status
            .completed()
            .map(|end| after(end, hold));
        // While the Operation is kept anyway, to go on trying costs nobody anything.
        let limit = limit.max(
            self.operation
                .expiry()
                .filter(|_| !resource.deleting && !is_refused),
        );
        if (is_refused && is_outdated) || limit.is_some_and(|limit| limit <= self.context.now()) {
            let notice = Notice {
                is_warning: true,
                reason: "CallAbandoned",
                message: format!("gave up {what}: {cause}"),
            };
            return plan.patch_with_event(resource, &receipt, notice);
        }
        plan.warn(
            "CallFailed",
            format!("{what} failed, and is being repeated: {cause}"),
        );
        limit.into_iter().for_each(|limit| plan.requeue_at(limit));
    }
}

fn condition(state: &State) -> Value {
    json!({
        "type": state.r#type,
        "status": state.status,
        "reason": state.reason,
        "message": state.message,
        "last_update_time": state.last_update_time,
        "last_transition_time": state.last_transition_time,
    })
}

/// A new message alone makes no new state.
fn identity(state: &State) -> String {
    names::hashed(
        &state.r#type,
        &format!(
            "{}/{}",
            state.reason,
            state.last_transition_time.as_deref().unwrap_or_default()
        ),
    )
}

fn identities(states: &[State]) -> String {
    states.iter().map(identity).collect::<Vec<_>>().join(",")
}
