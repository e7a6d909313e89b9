//! The kinds of children that all three resources have, and the namespace that those are in.

use std::time::Duration;

use flotilla_core::{Availability, Context, Declaration, Kind, Problem, Source, kind};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::cluster::watch_one;
use super::status;
use crate::authority::watch_resources;
use crate::plan::Plan;
use crate::views::{daemon_sets, nodes};

/// Declares accounts, roles, ConfigMaps, DaemonSets and `further` kinds as children, and what every plan reads.
pub fn declare(
    declaration: Declaration,
    further: &[&'static Kind],
    namespace: &str,
) -> Declaration {
    let usual = [
        kind::SERVICE_ACCOUNT,
        kind::ROLE,
        kind::ROLE_BINDING,
        kind::CLUSTER_ROLE,
        kind::CONFIG_MAP,
    ];
    let declaration = watch_resources(declaration)
        .reports_progress_every(Duration::from_secs(5))
        .watches_on_demand(kind::CONFIG_MAP)
        .watches_on_demand(kind::SECRET);
    usual
        .iter()
        .chain(further)
        .map(|kind| <Source>::children(kind).only_in(namespace))
        .fold(declaration, Declaration::owns)
        .owns(cluster_role_bindings().only_in(namespace))
        .owns(daemon_sets().only_in(namespace))
        .watches(nodes())
}

/// If we cannot tell, the monitors are planned, and the engine says why they cannot be made.
pub fn has_prometheus(context: &Context<'_>) -> bool {
    let monitors =
        context.optional(|| context.children(&<Source>::children(kind::SERVICE_MONITOR)));
    monitors.availability != Availability::Missing
}

pub fn label_namespace(
    name: &str,
    labels: Value,
    context: &Context<'_>,
    plan: &mut Plan,
) -> Result<(), Problem> {
    if let Some(namespace) = watch_one(context, <Source>::new(kind::NAMESPACE), name)? {
        plan.patch(&namespace.meta, &json!({"metadata": {"labels": labels}}));
    }
    Ok(())
}

fn cluster_role_bindings() -> Source<BindingView> {
    Source::children(kind::CLUSTER_ROLE_BINDING)
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
struct BindingView {
    subjects: Vec<Subject>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
struct Subject {
    namespace: Option<String>,
}

/// The controller sees only its own namespace. Started in another, it would load a second driver and rebind the roles.
/// The bindings, which have no namespace, tell where the operands are.
pub fn check_namespace(ours: &str, context: &Context<'_>) -> Result<(), Problem> {
    let bindings = context.children(&cluster_role_bindings())?;
    let mut namespaces = bindings
        .iter()
        .map(|binding| binding.subjects.first()?.namespace.as_deref());
    match namespaces.next().flatten() {
        Some(theirs) if theirs != ours && namespaces.all(|namespace| namespace == Some(theirs)) => {
            Err(Problem::terminal(
                status::WRONG_NAMESPACE,
                format!(
                    "its operands are in {theirs}, but OPERATOR_NAMESPACE is {ours}; run the controller in {theirs}"
                ),
            ))
        }
        _ => Ok(()),
    }
}
