//! Plays plans out on a copy of the cache instead of the cluster, until they settle. One plan is not enough: a route
//! is planned only once its Service exists, and a DaemonSet once a node is labelled.

mod edits;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::Timestamp;
use serde_json::{Value, json};

pub(crate) use self::edits::Edit;
use self::edits::Edits;
use super::Engine;
use super::api::Api;
use super::converge::obstacle;
use super::desired::Desired;
use super::fields;
use crate::cache::{Cache, Scope, StoreId};
use crate::commands::Manifest;
use crate::context::{Rebuff, Rebuffs};
use crate::object::{Id, UNREADABLE};
use crate::observer::Observations;
use crate::plan::Action;
use crate::shapes::json::{self, count, drop_nulls, text};
use crate::{Class, Context, Health, Object, Plan, Problem, Registered, Watch, marks, reason};

/// The start of the UID that we make up for a resource which does not exist yet.
pub(crate) const UNBORN: &str = "00000000-0000-0000-0000-";
const MAX_ROUNDS: usize = 8;

/// Parses an object as the running controller would. The errors name each field that it could not read.
pub(crate) fn parse(object: &str) -> Result<Value, Vec<String>> {
    let object = super::decode::object(object.as_bytes()).map_err(|error| vec![error.to_string()])?;
    let errors: Vec<_> =
        json::fields(&object[UNREADABLE]).map(|(field, cause)| format!("{field}: {}", text(cause))).collect();
    if errors.is_empty() { Ok(object) } else { Err(errors) }
}

/// What would become of one resource.
pub(crate) struct Forecast {
    pub resource: Id,
    pub children: Vec<Foreseen>,
    pub removed: Vec<Arc<Object>>,
    pub edits: Vec<Edit>,
    /// Those that are transient or terminal are errors, and the rest warnings.
    pub problems: Vec<Problem>,
    /// What its status would say, if it would be ready at once.
    pub summary: String,
    pub notes: Vec<String>,
    rebuffs: Rebuffs,
}

impl Forecast {
    fn new(resource: Id) -> Self {
        Self {
            resource,
            children: Vec::new(),
            removed: Vec::new(),
            edits: Vec::new(),
            problems: Vec::new(),
            summary: String::new(),
            notes: Vec::new(),
            rebuffs: Rebuffs::new(),
        }
    }

    /// Only a fault of the resource itself is an error. That its pods are unwell, say, is no argument against a change.
    fn note(&mut self, plan: &Plan) {
        self.summary.clear();
        self.notes.clone_from(&plan.notes);
        match &plan.health {
            Health::Ready { message, .. } => self.summary.clone_from(message),
            Health::Unready(problem) if [reason::INVALID_SPEC, reason::UNSUPPORTED].contains(&problem.reason) => {
                self.problems.push(problem.clone())
            }
            Health::Unready(problem) if problem.is_warning() => {
                self.problems.push(Problem { class: Class::Waiting, ..problem.clone() })
            }
            Health::Unready(_) => {}
        }
        self.problems.extend(plan.warnings.iter().cloned());
        self.problems.extend(plan.consequences.iter().map(Problem::progressing));
    }
}

pub(crate) struct Foreseen {
    pub desired: Desired,
    /// The cluster has it already.
    pub is_current: bool,
}

pub(crate) struct Rehearsal<'a> {
    controller: &'static str,
    planners: &'a [Registered],
    cache: Cache,
    api: Option<&'a Api>,
    /// What was in each child's place before we began.
    originals: BTreeMap<Id, Option<Arc<Object>>>,
    edits: Edits,
    has_changed: bool,
}

impl<'a> Rehearsal<'a> {
    /// In an empty cluster that serves every kind.
    pub fn offline(controller: &'static str, planners: &'a [Registered]) -> Self {
        let mut cache = Cache::new(
            controller,
            &Scope::default(),
            &planners.iter().map(|planner| &planner.declaration).collect::<Vec<_>>(),
        );
        cache.fill(&[], |_| Vec::new());
        Self {
            controller,
            planners,
            cache,
            api: None,
            originals: BTreeMap::new(),
            edits: Edits::default(),
            has_changed: false,
        }
    }

    /// In the cluster as `engine` sees it, which has no cache afterwards.
    pub async fn of_cluster(engine: &'a Engine) -> Result<Self, Problem> {
        engine.settled().await;
        engine.prepare().await;
        engine.overlay_takeover().await?;
        let cache = std::mem::replace(&mut *engine.cache.lock(), Cache::new(engine.name, &Scope::default(), &[]));
        Ok(Self { cache, api: Some(&engine.api), ..Self::offline(engine.name, &engine.planners) })
    }

    /// Why the cluster could not be read. `brings_resources` excuses a missing CRD of ours.
    pub fn obstacles(&self, brings_resources: bool) -> Vec<String> {
        self.cache.obstacles(!brings_resources)
    }

    /// Plans the resources in `manifests`, or all of them if it holds none, or holds something that any of them may read.
    pub async fn run(mut self, manifests: &[Manifest]) -> Vec<Forecast> {
        let mut unreadable = BTreeMap::new();
        for (index, manifest) in manifests.iter().enumerate() {
            if !self.planners.iter().any(|planner| planner.declaration.consulted.contains(&manifest.id.kind))
                && let Err(problem) = self.overlay(manifest, index).await
            {
                unreadable.insert(manifest.id.clone(), Problem { class: Class::Terminal, ..problem });
            }
        }
        let plans_all = manifests.is_empty() || manifests.iter().any(|manifest| !manifest.is_served);
        let is_tended = |id: &Id| {
            self.planners
                .iter()
                .any(|planner| planner.declaration.kind() == id.kind && !planner.declaration.reports_status)
        };
        let named: BTreeSet<&Id> = manifests.iter().map(|manifest| &manifest.id).collect();
        let mut forecasts: Vec<Forecast> = (self.cache.resources())
            .filter(|id| (plans_all || is_tended(id) || named.contains(id)) && !unreadable.contains_key(id))
            .map(Forecast::new)
            .collect();
        for _ in 0..MAX_ROUNDS {
            for forecast in &mut forecasts {
                self.play(forecast).await;
            }
            for watch in self.cache.unfed() {
                let of_kind = manifests.iter().filter(|manifest| manifest.id.kind == watch.kind);
                let given = of_kind.map(Manifest::decode).filter(|it| watch.selects(it)).collect();
                super::listing::supply(&mut self.cache, &watch, self.api, given).await;
                self.has_changed = true;
            }
            self.cache.take_woken();
            if !std::mem::take(&mut self.has_changed) {
                break;
            }
        }
        let mut edits = self.edits.by_editor();
        for forecast in &mut forecasts {
            forecast.edits = edits.remove(&forecast.resource).unwrap_or_default();
        }
        forecasts.extend(
            unreadable.into_iter().map(|(id, problem)| Forecast { problems: vec![problem], ..Forecast::new(id) }),
        );
        forecasts
    }

    /// Puts an object in the cache as applying it would leave it.
    async fn overlay(&mut self, manifest: &Manifest, index: usize) -> Result<(), Problem> {
        let id = &manifest.id;
        let live = match self.api {
            Some(api) => api.get_object(id).await.map_err(|error| error.problem(format_args!("read {id}")))?,
            None => None,
        };
        let mut object = match live {
            Some(mut live) => {
                fields::drop_applied_marks(&mut live["metadata"]);
                json!({"metadata": live["metadata"], "status": live["status"]})
            }
            None => json!({"metadata": {"uid": format!("{UNBORN}{index:012}"), "creationTimestamp": Timestamp::now()}}),
        };
        let identity =
            json!({"uid": object["metadata"]["uid"], "creationTimestamp": object["metadata"]["creationTimestamp"]});
        json_patch::merge(&mut object, &manifest.decode());
        if self.api.is_some() {
            json_patch::merge(&mut object["metadata"], &identity);
        }
        drop_nulls(&mut object);
        self.cache.imagine(id.kind, object);
        Ok(())
    }

    async fn play(&mut self, forecast: &mut Forecast) {
        let planner = self.planners.iter().find(|planner| planner.declaration.kind() == forecast.resource.kind);
        let (Some(planner), Some(resource)) = (planner, self.cache.get(&forecast.resource)) else { return };
        let earlier = std::mem::take(&mut forecast.children);
        forecast.problems.clear();
        if self.api.is_some() && (resource.deleting || resource.is_paused()) {
            let state =
                if resource.deleting { "being deleted".to_owned() } else { format!("paused by {}", marks::PAUSED) };
            return forecast.problems.push(Problem::waiting(reason::PAUSED, format!("left out, as it is {state}")));
        }
        let plan = loop {
            let mut observations = Observations::default();
            let context =
                Context::new(&resource, Timestamp::now(), &forecast.rebuffs, &mut self.cache, &mut observations);
            let (plan, orphans) = (planner.plan(&context), context.orphans.take());
            if orphans.is_empty() {
                break plan;
            }
            orphans.values().for_each(|orphan| self.cache.imagine_adopted(orphan, &resource));
        };
        let plan = match plan {
            Ok(plan) => plan,
            // Without a plan we cannot say what would happen, whatever the class of the cause.
            Err(problem) => return forecast.problems.push(Problem { class: Class::Terminal, ..problem }),
        };
        forecast.note(&plan);
        let mut reported = resource.to_value();
        json_patch::merge(&mut reported, &json!({"status": plan.status}));
        self.cache.imagine(resource.kind, reported);
        plan.actions.iter().for_each(|action| self.act(action, forecast));

        let (mut wanted, mut blocked) = (BTreeSet::new(), BTreeSet::new());
        for child in &plan.children {
            let version = self.api.map_or(*child.kind, |api| api.served.of(child.kind)).version;
            let placed = match Desired::new(child, &resource, self.controller, version) {
                Ok(desired) => {
                    wanted.insert(desired.id.clone());
                    self.place(desired, &resource, forecast).await
                }
                Err(problem) => Err(problem),
            };
            if let Err(problem) = placed {
                blocked.insert(child.part);
                forecast.problems.extend((!forecast.problems.contains(&problem)).then_some(problem));
            }
        }
        // What an earlier round made, and this one keeps, is still to be made.
        let is_kept = |id: &Id| !wanted.contains(id) && self.cache.get(id).is_some_and(|child| plan.keeps(&child));
        forecast.children.extend(earlier.into_iter().filter(|child| is_kept(&child.desired.id)));
        let existing: Vec<_> =
            planner.declaration.children.iter().flat_map(|watch| self.cache.children(&resource, watch.kind)).collect();
        for child in existing
            .iter()
            .filter(|child| !wanted.contains(&child.id()) && !plan.keeps(child) && !child.is_in_any_of(&blocked))
        {
            self.remove(child, forecast);
        }
    }

    fn act(&mut self, action: &Action, forecast: &mut Forecast) {
        match action {
            Action::Delete(object) | Action::Evict(object) => self.remove(object, forecast),
            Action::Edit(object, patch, _) => {
                self.edits.add(&forecast.resource, object, patch);
                edits::imagine(&mut self.cache, object, patch);
                self.has_changed = true;
            }
        }
    }

    async fn place(&mut self, desired: Desired, resource: &Object, forecast: &mut Forecast) -> Result<(), Problem> {
        self.cache.require(&forecast.resource, desired.id.kind)?;
        let original = self.original(&desired.id).await?;
        let occupant = self.cache.get(&desired.id).or(original.clone());
        if let Some(problem) = occupant.as_ref().and_then(|occupant| obstacle(resource, occupant)) {
            self.has_changed |= forecast.rebuffs.insert(desired.id.clone(), Rebuff::Taken).is_none();
            if !desired.yields && !desired.is_optional {
                return Err(problem);
            }
            forecast.problems.push(Problem { class: Class::Waiting, ..problem });
            return Ok(());
        }
        if !self.cache.get(&desired.id).is_some_and(|cached| desired.has_hash_of(&cached)) {
            let object = desired.object();
            let mut imagined = occupant.as_ref().map_or(json!({}), |occupant| occupant.to_value());
            let owned = occupant.and_then(|occupant| serde_json::from_str(occupant.managed.applied.as_ref()?).ok());
            fields::remove_sole(&mut imagined, &owned.unwrap_or_default(), &[]);
            json_patch::merge(&mut imagined, &object);
            imagined["metadata"]["managedFields"] = fields::as_if_applied(&object);
            // As after a real write, its status is then about an earlier generation.
            imagined["metadata"]["generation"] = (count(&imagined["metadata"]["generation"]) + 1).into();
            self.cache.imagine(desired.id.kind, imagined);
            self.has_changed = true;
        }
        forecast
            .children
            .push(Foreseen { is_current: original.is_some_and(|original| desired.is_met_by(&original)), desired });
        Ok(())
    }

    fn remove(&mut self, object: &Arc<Object>, forecast: &mut Forecast) {
        let original = self.originals.insert(object.id(), None).unwrap_or_else(|| Some(object.clone()));
        forecast.removed.extend(original.filter(|original| !original.deleting));
        self.cache.remove(&StoreId::Declared(object.kind), &object.key, object.version);
        self.has_changed = true;
    }

    /// The cache holds only what has our label, so anything else in a child's place has to be asked for.
    async fn original(&mut self, id: &Id) -> Result<Option<Arc<Object>>, Problem> {
        if let Some(known) = self.originals.get(id) {
            return Ok(known.clone());
        }
        let found = match (self.cache.get(id), self.api) {
            (None, Some(api)) => {
                let found = api.get_metadata(id).await.map_err(|error| error.problem(format_args!("read {id}")))?;
                found.map(|found| Arc::new(Object::new(&Watch::metadata(id.kind), found)))
            }
            (cached, _) => cached,
        };
        self.originals.insert(id.clone(), found.clone());
        Ok(found)
    }
}
