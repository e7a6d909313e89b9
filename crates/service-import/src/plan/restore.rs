//! An import after a restore or an orphaning delete: its objects have lost their owner, and the import its endpoints.

use std::sync::Arc;

use flotilla_core::{Context, Key, Kind, Object, Plan, Problem, kind};
use jiff::SignedDuration;

use super::entries::pool_name;
use super::placement::{Stored, children_in, unique_name};
use super::routes::name_at_gateway;
use crate::api::CONTROL_NAMESPACE;

/// How long KubeSlice's hub has to give a restored import its endpoints. After that it is taken to have none.
const ENDPOINTS_GRACE: SignedDuration = SignedDuration::from_hours(1);

/// Asks by name for each object that the import may have had in any mode, so that the engine adopts it. The names and
/// the order that a plan picks depend on them, and one that it no longer wants would otherwise never be deleted.
pub fn adopt_children(context: &Context<'_>) -> Result<(), Problem> {
    let import = &context.resource().key;
    let (name, namespace) = (&*import.name, &*import.namespace);
    adopt(kind::SERVICE, namespace, name, context)?;
    adopt(kind::VIRTUAL_SERVICE, namespace, name, context)?;
    for (kind, namespace, wanted) in [
        (kind::VIRTUAL_SERVICE, CONTROL_NAMESPACE, name_at_gateway(import)),
        (kind::DESTINATION_RULE, CONTROL_NAMESPACE, pool_name(import, true)),
        (kind::DESTINATION_RULE, namespace, pool_name(import, false)),
    ] {
        adopt(kind, namespace, &wanted, context)?;
        adopt(kind, namespace, &unique_name(import, &wanted, ""), context)?;
    }
    // Entries are named after endpoints that may be gone, so their labels find them.
    for entry in context.optional(|| context.find(kind::SERVICE_ENTRY, &term(import))).value {
        if !entry.is_owned_by(context.resource()) {
            adopt(kind::SERVICE_ENTRY, entry.namespace(), entry.name(), context)?;
        }
    }
    Ok(())
}

/// The reads wake the import if an object is restored later. Istio's kinds may be missing, and then hold nothing.
fn adopt(kind: &'static Kind, namespace: &str, name: &str, context: &Context<'_>) -> Result<(), Problem> {
    if context.optional(|| context.get(kind, namespace, name)).value.is_some() {
        context.child_in(kind, namespace, name)?;
    }
    Ok(())
}

/// The import that an entry was made for, by its labels.
pub fn import_of(entry: &Object) -> Option<Key> {
    let import = Key::new(entry.label("kubeslice-service-ns")?, entry.label("kubeslice-service")?);
    [&*import.namespace, CONTROL_NAMESPACE].contains(&entry.namespace()).then_some(import)
}

/// Finds an import's entries in the index. No host has a slash, so it is not mistaken for one.
pub fn term(import: &Key) -> String {
    import.to_string()
}

/// For an import without endpoints: whether they are only unknown so far. If so, `plan` is made to wait for them.
pub fn awaits_endpoints(stored: &Stored<'_, '_>, plan: &mut Plan) -> Result<bool, Problem> {
    let (context, import) = (stored.context, stored.context.resource());
    let deadline = import.created.and_then(|created| created.checked_add(ENDPOINTS_GRACE).ok());
    let Some(deadline) = deadline.filter(|deadline| context.now() < *deadline) else { return Ok(false) };
    let backends: Vec<&Arc<Object>> = stored.entries().chain(&stored.routes).collect();
    let sidecars = children_in(import.namespace(), kind::VIRTUAL_SERVICE, context)?;
    if backends.is_empty() || !backends.into_iter().chain(&sidecars).any(|child| child.is_only_adopted()) {
        return Ok(false);
    }
    let message =
        "status.endpoints: KubeSlice has not filled it in yet, so the routes that were found stay as they are";
    plan.health = Problem::waiting("AwaitingEndpoints", message).into();
    plan.wake_at(deadline);
    Ok(true)
}
