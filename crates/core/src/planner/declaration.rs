//! What a planner reconciles, owns and reads.

use std::time::Duration;

use prometheus::Registry;
use serde_json::Value;

use crate::cache::{Cache, Scope, Source, Terms};
use crate::k8s::{Key, Kind, Watch, marks};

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
    pub fn for_resource(kind: &'static Kind) -> Self {
        Self {
            reports_status: true,
            ..Self::for_foreign(Watch::whole(kind))
        }
    }

    /// A planner for objects that are someone else's, such as Nodes. Their status is not ours to write.
    pub fn for_foreign(resource: Watch) -> Self {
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
    pub fn owns(mut self, watch: Watch) -> Self {
        self.children.push(watch);
        self
    }

    /// A kind that the planner only reads.
    pub fn watches(mut self, watch: Watch) -> Self {
        self.inputs.push(watch);
        self
    }

    /// Lets [`crate::Context::find`] look up the objects of a declared kind by each of their terms.
    pub fn index(mut self, kind: &'static Kind, terms: Terms) -> Self {
        self.indexes.push((kind, terms));
        self
    }

    /// Sets the function that finds the resource of a child that upstream left in another namespace, where it names no owner.
    pub fn inheriting(self, legacy_owner: LegacyOwner) -> Self {
        Self {
            legacy_owner: Some(legacy_owner),
            ..self
        }
    }

    /// The finalizer that a resource carries for as long as it has children in another namespace.
    pub fn finalizer(self, name: &'static str) -> Self {
        Self {
            finalizer: Some(name),
            ..self
        }
    }

    /// Plans go on while the resource is being deleted, for a planner that edits finalizers itself.
    pub fn through_deletion(self) -> Self {
        Self {
            plans_deletion: true,
            ..self
        }
    }

    /// Limits how often the status is written during a rollout that is going well. Use it for a status that counts
    /// pods, and that no plan reads.
    pub fn reports_progress_every(self, progress_interval: Duration) -> Self {
        Self {
            progress_interval,
            ..self
        }
    }

    /// A kind that the planner reads through narrow watches, and that `render` and `diff` are to take from files.
    pub fn consults(mut self, kind: &'static Kind) -> Self {
        self.consulted.push(kind);
        self
    }

    /// The counters and histograms of its observers, which are served with the engine's own.
    pub fn metrics(self, registry: Registry) -> Self {
        Self {
            metrics: Some(registry),
            ..self
        }
    }

    pub(crate) fn kind(&self) -> &'static Kind {
        self.resource.kind
    }
}

/// Makes an empty cache with a store for each kind that these declarations name.
pub(crate) fn cache_for<'a>(
    controller: &'static str,
    scope: Scope,
    declarations: impl IntoIterator<Item = &'a Declaration>,
) -> Cache {
    let declarations = Vec::from_iter(declarations);
    let source = |watch: Watch, is_planned| {
        let mut indexes = declarations
            .iter()
            .flat_map(|declaration| &declaration.indexes);
        let terms = indexes
            .find(|(kind, _)| *kind == watch.kind)
            .map(|(_, terms)| *terms);
        Source {
            watch,
            terms,
            is_planned,
        }
    };
    let resources = declarations
        .iter()
        .map(|declaration| match &scope.selector {
            Some(selector) if declaration.reports_status => {
                declaration.resource.clone().label_selector(selector)
            }
            _ => declaration.resource.clone(),
        });
    let children = (declarations
        .iter()
        .flat_map(|declaration| &declaration.children))
    .map(|watch| {
        watch
            .clone()
            .label_selector(format!("{}={controller}", marks::CONTROLLER))
    });
    let inputs = declarations
        .iter()
        .flat_map(|declaration| declaration.inputs.clone());
    let others = children.chain(inputs).map(|watch| source(watch, false));
    let sources = resources
        .map(|watch| source(watch, true))
        .chain(others)
        .collect();
    Cache::new(controller, scope, sources)
}
