//! An import after a restore or an orphaning delete: its objects have lost their owner, and the import its endpoints.

use flotilla_core::{Context, Kind, Metadata, Problem, Source, kind};
use jiff::SignedDuration;

use super::claims::index::entries_labelled_for;
use super::import::Import;
use super::naming::{gateway_rule_name, name_at_gateway, pool_name, unique_name};
use super::status::Plan;
use super::stored::Stored;
use crate::api::CONTROL_NAMESPACE;

/// How long KubeSlice's hub has to give a restored import its endpoints. After that it is taken to have none.
const ENDPOINTS_GRACE: SignedDuration = SignedDuration::from_hours(1);

/// Reads by name each object that the import may have had in any mode, so that the engine adopts it. A plan's names and
/// order depend on these objects, and one that is no longer wanted is deleted only once it has been adopted.
pub fn adopt_children(context: &Context<'_>) -> Result<(), Problem> {
    let import = &context.resource().key;
    let (name, namespace) = (&*import.name, &*import.namespace);
    adopt(kind::SERVICE, namespace, name, context)?;
    adopt(kind::VIRTUAL_SERVICE, namespace, name, context)?;
    for (kind, namespace, wanted) in [
        (
            kind::VIRTUAL_SERVICE,
            CONTROL_NAMESPACE,
            name_at_gateway(import),
        ),
        (
            kind::DESTINATION_RULE,
            CONTROL_NAMESPACE,
            pool_name(import, true),
        ),
        (kind::DESTINATION_RULE, namespace, pool_name(import, false)),
        (kind::DESTINATION_RULE, namespace, gateway_rule_name(import)),
    ] {
        adopt(kind, namespace, &wanted, context)?;
        adopt(kind, namespace, &unique_name(import, &wanted, ""), context)?;
    }
    // Entries are named after endpoints that may be gone, so their labels find them.
    for entry in context
        .optional(|| entries_labelled_for(import, context))
        .value
    {
        if !entry.meta.is_owned_by(context.resource()) {
            adopt(
                kind::SERVICE_ENTRY,
                entry.namespace(),
                entry.name(),
                context,
            )?;
        }
    }
    Ok(())
}

/// Adopts an orphan if there is one. The read wakes the import if the object is restored later, and is optional because
/// Istio's kinds may be missing.
fn adopt(
    kind: &'static Kind,
    namespace: &str,
    name: &str,
    context: &Context<'_>,
) -> Result<(), Problem> {
    let children = Source::<Metadata>::children(kind);
    if context
        .optional(|| context.get(&children, namespace, name))
        .value
        .is_some()
    {
        context.child_in(&children, namespace, name)?;
    }
    Ok(())
}

/// Whether an import has no endpoints only because the hub has not restored them yet. If so, `plan` is made to wait.
pub(super) fn awaits_endpoints(
    import: &Import<'_>,
    stored: &Stored<'_, '_>,
    plan: &mut Plan,
) -> bool {
    let deadline = import
        .resource
        .created()
        .and_then(|created| created.checked_add(ENDPOINTS_GRACE).ok());
    let Some(deadline) = deadline.filter(|deadline| stored.context.now() < *deadline) else {
        return false;
    };
    let backend_route = if import.gateway.is_some() {
        &stored.gateway_route
    } else {
        &stored.route
    };
    let entries = stored
        .entries_in(import.backend_namespace())
        .map(|entry| &entry.object);
    let backends: Vec<_> = entries
        .chain(backend_route.iter().map(|route| &route.object))
        .collect();
    let sidecars = stored.route.iter().map(|route| &route.object);
    if backends.is_empty()
        || !backends
            .into_iter()
            .chain(sidecars)
            .any(|child| child.is_only_adopted())
    {
        return false;
    }
    let message = "status.endpoints: KubeSlice has not filled it in yet, so the routes that were found stay as they are";
    plan.health = Problem::waiting("AwaitingEndpoints", message).into();
    plan.requeue_at(deadline);
    true
}
