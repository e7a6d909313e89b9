//! An import after a restore or an orphaning delete: its objects have lost their owner, and the import its endpoints.

use std::sync::Arc;

use flotilla_core::{Context, Key, Kind, Object, Plan, Problem, kind, marks};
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
    let import = context.resource();
    let find = |namespace| context.optional(|| context.get(kind, namespace, name)).value;
    let is_orphan = |it: Arc<Object>| !it.is_owned_by(import) && it.owner_key().is_none_or(|key| *key == import.key);
    if !find(namespace).is_some_and(is_orphan) {
        return Ok(());
    }
    // To ask for a name adopts it in both namespaces, so another import must first have taken its own orphan back.
    let is_anothers = |it: Arc<Object>| it.owner_key().is_none() && import_of(&it).as_ref() != Some(&import.key);
    if namespace == import.namespace() || !find(import.namespace()).is_some_and(is_anothers) {
        context.child(kind, name)?;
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
    if backends.is_empty() || !backends.into_iter().chain(&sidecars).any(|child| is_only_adopted(child, import)) {
        return Ok(false);
    }
    let message =
        "status.endpoints: KubeSlice has not filled it in yet, so the routes that were found stay as they are";
    plan.health = Problem::waiting("AwaitingEndpoints", message).into();
    plan.wake_at(deadline);
    Ok(true)
}

/// Whether it was applied for an earlier import of this name, and not for this one since. A restore takes all fields
/// from us, and an orphaning delete the owner reference. What upstream made has no hash.
fn is_only_adopted(child: &Object, import: &Object) -> bool {
    let field = if child.namespace() == import.namespace() { "metadata.ownerReferences" } else { "spec" };
    child.annotation(marks::HASH).is_some() && !child.has_applied(field)
}
