//! Carries plans out on a copy of the cache instead of the cluster, until they settle. One plan is not enough: a route
//! is planned only once its Service exists, and a DaemonSet once a node is labelled.

use std::collections::BTreeSet;
use std::time::Duration;

use serde_json::json;

use super::edits::Edits;
use super::forecast::{Forecast, PlannedChild};
use super::manifest::Manifest;
use super::memory_writer::{Journal, MemoryWriter};
use super::{inputs, members, overlay};
use crate::cache::{Cache, Scope};
use crate::k8s::{Class, Id, Object, Problem, marks, reason};
use crate::planner::{
    Action, AnyPlan, Declaration, Failure, LastWrites, Observations, Registered, cache_for,
    planner_of,
};
use crate::reconcile::{
    ChildMemories, ChildOutcome, Desired, Executor, Planning, Reader, Writer, take_children,
};

const MAX_ROUNDS: usize = 8;

pub(crate) struct Simulation<'a> {
    planners: &'a [Registered],
    writer: MemoryWriter<'a>,
    edits: Edits,
}

impl<'a> Simulation<'a> {
    /// Starts from an empty cluster that serves every kind.
    pub fn offline(controller: &'static str, planners: &'a [Registered]) -> Self {
        let mut cache = cache_for(
            controller,
            Scope::default(),
            planners.iter().map(|planner| &planner.declaration),
        );
        overlay::fill_declared(&mut cache, &[], &[]);
        members::fill_local(&mut cache, &[]);
        Self {
            planners,
            writer: MemoryWriter::new(cache, None),
            edits: Edits::default(),
        }
    }

    /// Starts from a `cache` that was filled from `cluster`.
    pub fn of_cluster(planners: &'a [Registered], cache: Cache, cluster: &'a dyn Reader) -> Self {
        Self {
            planners,
            writer: MemoryWriter::new(cache, Some(cluster)),
            edits: Edits::default(),
        }
    }

    /// Plans the resources in `manifests`, or all of them if it holds none, or holds something that any of them may read.
    pub async fn run(mut self, manifests: &[Manifest]) -> Vec<Forecast> {
        let unreadable = inputs::put_manifests(&self.writer, self.planners, manifests).await;
        let plans_all =
            manifests.is_empty() || manifests.iter().any(|manifest| !manifest.is_served);
        let is_foreign = |id: &Id| {
            planner_of(self.planners, id.kind)
                .is_some_and(|planner| !planner.declaration.reports_status)
        };
        let named: BTreeSet<&Id> = manifests.iter().map(|manifest| &manifest.id).collect();
        let is_wanted = |id: &Id| {
            (plans_all || is_foreign(id) || named.contains(id)) && !unreadable.contains_key(id)
        };
        let (mut forecasts, mut known) = (Vec::new(), BTreeSet::new());
        for _ in 0..MAX_ROUNDS {
            // A child of the last round may have a planner of its own.
            self.writer.cache().with(|cache| {
                let is_new = |id: &Id| is_wanted(id) && known.insert(id.clone());
                forecasts.extend(cache.resources().filter(is_new).map(Forecast::new));
            });
            let mut has_changed = false;
            for forecast in &mut forecasts {
                has_changed |= self.reconcile(forecast).await;
            }
            for watch in self
                .writer
                .cache()
                .with(|cache| overlay::unfilled_watches(cache))
            {
                inputs::fill_on_demand(&self.writer, &watch, manifests).await;
                has_changed = true;
            }
            if !has_changed {
                break;
            }
        }
        let mut edits = self.edits.by_editor();
        for forecast in &mut forecasts {
            forecast.edits = edits.remove(&forecast.resource).unwrap_or_default();
        }
        forecasts.extend(unreadable.into_iter().map(|(id, problem)| Forecast {
            problems: vec![problem],
            ..Forecast::new(id)
        }));
        forecasts
    }

    /// Plans one resource once, and carries the plan out. Returns whether that changed anything that a plan can see.
    async fn reconcile(&mut self, forecast: &mut Forecast) -> bool {
        let writer = &self.writer;
        let planner = planner_of(self.planners, forecast.resource.kind);
        let (Some(planner), Some(resource)) = (planner, writer.cache().get(&forecast.resource))
        else {
            return false;
        };
        forecast.earlier_children.append(&mut forecast.children);
        forecast.problems.clear();
        let mut plan = match self.plan(planner, &resource, &forecast.last_writes).await {
            Ok(plan) => plan,
            Err(problem) => {
                forecast.problems.push(problem);
                return false;
            }
        };
        forecast.record_plan(&plan);
        let mut with_status = resource.to_value();
        if plan.status.fields.is_object() {
            json_patch::merge(&mut with_status, &json!({"status": plan.status.fields}));
        }
        writer
            .cache()
            .with(|cache| overlay::put(cache, resource.kind, with_status));

        // No time passes between rounds, so backoffs are not carried from one to the next.
        let mut memories = ChildMemories::from(&forecast.last_writes);
        let children = take_children(&mut plan, &resource, writer);
        let executor = Executor {
            writer,
            declaration: &planner.declaration,
            resource: &resource,
        };
        let (_, outcomes) = executor.execute(&plan, &children, &mut memories).await;
        let assumed = std::mem::replace(
            &mut forecast.last_writes,
            memories.last_writes(writer.cache()),
        );

        let wanted: BTreeSet<Id> = children
            .iter()
            .flatten()
            .map(|child| child.id.clone())
            .collect();
        for (child, outcome) in children.into_iter().zip(outcomes) {
            self.record_child(child, outcome, forecast).await;
        }
        // What an earlier round made, and this one keeps, is still to be made.
        let is_kept = |id: &Id| {
            !wanted.contains(id)
                && writer
                    .cache()
                    .get(id)
                    .is_some_and(|child| plan.keeps(&child))
        };
        forecast.children.extend(
            forecast
                .earlier_children
                .drain(..)
                .filter(|child| is_kept(&child.desired.id)),
        );

        let Journal {
            patches,
            mut deleted,
            has_changes,
        } = writer.take_journal();
        patches
            .iter()
            .for_each(|(object, patch)| self.edits.add(&forecast.resource, object, patch));
        deleted.sort_by_cached_key(|object| display_order(object, &plan, &planner.declaration));
        forecast.removed.extend(deleted);
        has_changes || forecast.last_writes != assumed
    }

    async fn plan(
        &self,
        planner: &Registered,
        resource: &Object,
        last_writes: &LastWrites,
    ) -> Result<AnyPlan, Problem> {
        if self.writer.cluster.is_some() && (resource.deleting || resource.is_paused()) {
            let state = if resource.deleting {
                "being deleted".to_owned()
            } else {
                format!("paused by {}", marks::PAUSED)
            };
            return Err(Problem::waiting(
                reason::PAUSED,
                format!("left out, as it is {state}"),
            ));
        }
        let (observations, spent) = (&mut Observations::default(), &mut Duration::default());
        let mut planning = Planning {
            planner,
            writer: &self.writer,
            observations,
            spawner: None,
            spent,
        };
        let planned = planning
            .plan_and_adopt(resource, last_writes)
            .await
            .flatten();
        // Without a plan we cannot say what would happen, whatever the class of the cause.
        planned.map_err(|problem| Problem {
            class: Class::Terminal,
            ..problem
        })
    }

    async fn record_child(
        &self,
        child: Result<Desired, Failure>,
        outcome: ChildOutcome,
        forecast: &mut Forecast,
    ) {
        match (child, outcome) {
            (Err(invalid), _) => forecast.record_failure(None, invalid.problem),
            (Ok(desired), ChildOutcome::Failed { problem, .. }) => {
                forecast.record_failure(Some(&desired), problem)
            }
            (Ok(_), ChildOutcome::Skipped) => {}
            (
                Ok(desired),
                ChildOutcome::Unchanged | ChildOutcome::Written | ChildOutcome::Contested { .. },
            ) => {
                let original = self.writer.original(&desired.id).await;
                let is_current =
                    matches!(original, Ok(Some(original)) if desired.is_met_by(&original));
                forecast.children.push(PlannedChild {
                    desired,
                    is_current,
                });
            }
        }
    }
}

/// Shows the deletions that a plan names first, and then pruned children in the order in which their kinds are declared.
fn display_order(deleted: &Object, plan: &AnyPlan, declaration: &Declaration) -> Option<usize> {
    let names_it = |action: &Action| matches!(action, Action::Delete(named) | Action::Evict(named) if named.id() == deleted.id());
    declaration
        .children
        .iter()
        .position(|watch| watch.kind == deleted.kind)
        .filter(|_| !plan.actions.iter().any(names_it))
}
