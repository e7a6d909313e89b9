//! The trait that a controller implements.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use prometheus::Registry;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::status::{self, Outcome};
use crate::{Context, Health, Key, Kind, Object, Plan, Problem, Watch, reason};

/// What an object can be found by.
pub(crate) type Terms = fn(&Object) -> Vec<String>;
/// The resource, if any, for which the operator that we replace made an object.
pub(crate) type LegacyOwner = fn(&Kind, &Value) -> Option<Key>;

/// What a planner works on, which tells the engine what to watch.
pub struct Declaration {
    pub(crate) resource: Watch,
    pub(crate) children: Vec<Watch>,
    pub(crate) inputs: Vec<Watch>,
    pub(crate) indexes: Vec<(&'static Kind, Terms)>,
    pub(crate) finalizer: Option<&'static str>,
    pub(crate) legacy_owner: Option<LegacyOwner>,
    pub(crate) reports_status: bool,
    pub(crate) plans_deletion: bool,
    pub(crate) progress_interval: Duration,
    pub(crate) consulted: Vec<&'static Kind>,
    pub(crate) metrics: Option<Registry>,
}

impl Declaration {
    /// A planner for a custom resource that we serve.
    pub fn serving(kind: &'static Kind) -> Self {
        Self { reports_status: true, ..Self::tending(Watch::whole(kind)) }
    }

    /// A planner for objects that are someone else's, such as Nodes. Their status is not ours to write.
    pub fn tending(resource: Watch) -> Self {
        Self {
            resource,
            children: Vec::new(),
            inputs: Vec::new(),
            indexes: Vec::new(),
            finalizer: None,
            legacy_owner: None,
            reports_status: false,
            plans_deletion: false,
            progress_interval: Duration::ZERO,
            consulted: Vec::new(),
            metrics: None,
        }
    }

    /// A kind of child. Declare what is referred to before what refers to it: pruning goes in the opposite order.
    pub fn child(mut self, watch: Watch) -> Self {
        self.children.push(watch);
        self
    }

    /// A kind that the planner only reads.
    pub fn input(mut self, watch: Watch) -> Self {
        self.inputs.push(watch);
        self
    }

    /// Lets [`Context::find`] look up the objects of a declared kind by each of their terms.
    pub fn index(mut self, kind: &'static Kind, terms: Terms) -> Self {
        self.indexes.push((kind, terms));
        self
    }

    /// Tells by their shape the children that upstream left in another namespace, where they name no owner.
    pub fn inheriting(self, legacy_owner: LegacyOwner) -> Self {
        Self { legacy_owner: Some(legacy_owner), ..self }
    }

    /// The finalizer that a resource carries for as long as it has children in another namespace.
    pub fn finalizer(self, name: &'static str) -> Self {
        Self { finalizer: Some(name), ..self }
    }

    /// Plans go on while the resource is being deleted, for a planner that edits finalizers itself.
    pub fn through_deletion(self) -> Self {
        Self { plans_deletion: true, ..self }
    }

    /// Writes news of a rollout that is going well no more often than this. For a status that counts pods, and that
    /// no plan reads.
    pub fn reports_progress_every(self, progress_interval: Duration) -> Self {
        Self { progress_interval, ..self }
    }

    /// A kind that the planner reads through narrow watches, and that `render` and `diff` are to take from files.
    pub fn consults(mut self, kind: &'static Kind) -> Self {
        self.consulted.push(kind);
        self
    }

    /// The counters and histograms of its observers, which are served with the engine's own.
    pub fn metrics(self, registry: Registry) -> Self {
        Self { metrics: Some(registry), ..self }
    }

    pub(crate) fn kind(&self) -> &'static Kind {
        self.resource.kind
    }
}

/// The logic of a controller. `plan` and `status` are pure.
pub trait Planner: Send + Sync + 'static {
    /// The resource's fields beside `metadata`, which is in [`Context::resource`].
    type Resource: DeserializeOwned;

    fn declare(&self) -> Declaration;

    /// Says what should be true. After an error nothing is written but the status, so what runs keeps running.
    fn plan(&self, resource: &Self::Resource, context: &Context<'_>) -> Result<Plan, Problem>;

    /// Turns the outcome of a pass into a merge patch for the status. Override it only for an API that has a
    /// convention of its own. It also runs for a resource that could not be decoded.
    fn status(&self, outcome: &Outcome<'_>) -> Value {
        status::standard(outcome)
    }

    /// Tells how a pass ended, or with `None` that the resource is gone, for the series in [`Declaration::metrics`].
    fn record(&self, _resource: &Key, _health: Option<&Health>) {}
}

/// A [`Planner`] without its resource type, so that the engine is compiled once.
trait Untyped: Send + Sync {
    fn plan(&self, context: &Context<'_>) -> Result<Plan, Problem>;
    fn status(&self, outcome: &Outcome<'_>) -> Value;
    fn record(&self, resource: &Key, health: Option<&Health>);
}

impl<P: Planner> Untyped for P {
    fn plan(&self, context: &Context<'_>) -> Result<Plan, Problem> {
        let resource = context.resource();
        // A planner that holds finalizers must be able to release them, so it gets the fields that could be parsed.
        let readable = || resource.deleting.then(|| serde_json::from_value(resource.body()).ok()).flatten();
        Planner::plan(self, &resource.decode().or_else(|problem| readable().ok_or(problem))?, context)
    }

    fn status(&self, outcome: &Outcome<'_>) -> Value {
        Planner::status(self, outcome)
    }

    fn record(&self, resource: &Key, health: Option<&Health>) {
        Planner::record(self, resource, health);
    }
}

/// A planner as the engine holds it. A panic in it becomes a problem of the one resource that caused it.
pub struct Registered {
    pub(crate) declaration: Declaration,
    planner: Box<dyn Untyped>,
}

impl Registered {
    pub fn new(planner: impl Planner) -> Self {
        Self { declaration: planner.declare(), planner: Box::new(planner) }
    }

    pub(crate) fn plan(&self, context: &Context<'_>) -> Result<Plan, Problem> {
        let plan = guarded(|| self.planner.plan(context))?;
        let plan = context.deferred.take().map_or(plan, Err)?;
        plan.children.iter().for_each(|child| context.note_orphan(child.id(context.resource())));
        Ok(Plan { avoided: context.avoided.take(), ..plan })
    }

    pub(crate) fn status(&self, outcome: &Outcome<'_>) -> Result<Value, Problem> {
        guarded(|| self.planner.status(outcome))
    }

    pub(crate) fn record(&self, resource: &Key, health: Option<&Health>) {
        self.planner.record(resource, health);
    }
}

fn guarded<T>(work: impl FnOnce() -> T) -> Result<T, Problem> {
    catch_unwind(AssertUnwindSafe(work)).map_err(|_| {
        Problem::terminal(
            reason::INTERNAL_ERROR,
            "the controller has a bug that this resource triggers; its log has the details",
        )
    })
}
