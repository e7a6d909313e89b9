//! Names the objects behind a route, and changes entries without pulling one from under a route that needs it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use flotilla_core::shapes::json::text;
use flotilla_core::{Child, Context, Key, Kind, Object, Plan, Problem, kind, names};
use serde::Deserialize;
use serde_json::Value;

use super::views::{ServiceEntry, destinations_of, spec_of};
use super::{ROUTES_PART, restore};

/// Hosts, each with a port.
type Destinations = BTreeSet<(String, i64)>;

pub struct Entry {
    pub wanted_name: String,
    /// Without a name or a namespace.
    pub manifest: Value,
}

/// What an import has so far in the namespace of its entries.
pub struct Stored<'a, 'c> {
    pub context: &'a Context<'c>,
    pub namespace: &'a str,
    pub routes: Vec<Arc<Object>>,
    entries: BTreeMap<String, (Arc<Object>, Destinations)>,
}

impl<'a, 'c> Stored<'a, 'c> {
    pub fn read(namespace: &'a str, context: &'a Context<'c>) -> Result<Self, Problem> {
        let entries = children_in(namespace, kind::SERVICE_ENTRY, context)?.into_iter();
        Ok(Self {
            context,
            namespace,
            entries: entries
                .map(|entry| (entry.name().to_owned(), (entry.clone(), served_by(&spec_of(&entry)))))
                .collect(),
            routes: children_in(namespace, kind::VIRTUAL_SERVICE, context)?,
        })
    }

    pub fn entries(&self) -> impl Iterator<Item = &Arc<Object>> {
        self.entries.values().map(|(entry, _)| entry)
    }

    /// `wanted` if it is free, and else a name that nobody else can have.
    pub fn name(&self, kind: &'static Kind, wanted: &str) -> Result<String, Problem> {
        let unique = self.unique(wanted, "");
        let has_moved = children_in(self.namespace, kind, self.context)?.iter().any(|child| child.name() == unique);
        Ok(if has_moved || self.context.is_taken(kind, self.namespace, wanted) { unique } else { wanted.to_owned() })
    }

    pub fn apply_entries(&self, entries: Vec<Entry>, plan: &mut Plan) -> Result<(), Problem> {
        let names = self.entry_names(&entries)?;
        let wanted: BTreeMap<&String, Destinations> =
            names.iter().zip(&entries).map(|(name, entry)| (name, to_be_served_by(&entry.manifest))).collect();
        // An entry that is no longer wanted goes only after the route has moved, so until then it too can be relied on.
        let lasting: Destinations = (self.entries.iter())
            .flat_map(|(name, (_, served))| wanted.get(name).map_or_else(|| served.clone(), |next| served & next))
            .collect();
        let routed: Destinations = self.routes.iter().flat_map(|route| destinations_of(route)).collect();
        let at_risk = &routed - &lasting;

        for (name, Entry { wanted_name, mut manifest }) in names.iter().zip(entries) {
            let name = match self.entries.get(name).filter(|(_, served)| !served.is_disjoint(&at_risk)) {
                None => name.clone(),
                // A stand-in lets the route move. The next plan then updates this entry, and drops the stand-in.
                Some((entry, _)) => {
                    plan.keep(entry);
                    self.unique(&wanted_name, &format!("{:?}", to_be_served_by(&manifest)))
                }
            };
            manifest["metadata"]["name"] = name.into();
            plan.apply(Child::new(kind::SERVICE_ENTRY, manifest).in_namespace(self.namespace).part(ROUTES_PART));
        }
        Ok(())
    }

    fn entry_names(&self, entries: &[Entry]) -> Result<Vec<String>, Problem> {
        let mut takers = BTreeMap::<&str, usize>::new();
        entries.iter().for_each(|entry| *takers.entry(&entry.wanted_name).or_default() += 1);
        let name = |Entry { wanted_name, manifest }: &Entry| {
            let host = text(&manifest["spec"]["hosts"][0]);
            let unique = self.unique(wanted_name, host);
            let has_it = self
                .entries
                .get(wanted_name)
                .is_some_and(|(_, served)| served.first().is_some_and(|(of, _)| of == host));
            // In a tie only the endpoint that has the name keeps it, so that their order decides nothing.
            let is_free = names::is_subdomain(wanted_name)
                && (takers.get(wanted_name.as_str()) == Some(&1) || has_it)
                && !self.entries.contains_key(&unique)
                && !self.context.is_taken(kind::SERVICE_ENTRY, self.namespace, wanted_name)
                && !self.is_orphan_of_another(wanted_name)?;
            Ok(if is_free { wanted_name.clone() } else { unique })
        };
        entries.iter().map(name).collect()
    }

    /// Beside its import an orphan names no owner, so the engine would let any import that asks for it adopt it.
    fn is_orphan_of_another(&self, entry: &str) -> Result<bool, Problem> {
        if self.entries.contains_key(entry) {
            return Ok(false);
        }
        let orphan =
            self.context.get(kind::SERVICE_ENTRY, self.namespace, entry)?.filter(|it| it.owner_key().is_none());
        Ok(orphan.and_then(|it| restore::import_of(&it)).is_some_and(|import| import != self.context.resource().key))
    }

    fn unique(&self, wanted: &str, detail: &str) -> String {
        unique_name(&self.context.resource().key, wanted, detail)
    }
}

pub fn unique_name(import: &Key, wanted: &str, detail: &str) -> String {
    names::hashed(wanted, &format!("{import}/{detail}"))
}

pub fn children_in(namespace: &str, kind: &'static Kind, context: &Context<'_>) -> Result<Vec<Arc<Object>>, Problem> {
    let mut children = context.children(kind)?;
    children.retain(|child| child.namespace() == namespace);
    Ok(children)
}

fn served_by(entry: &ServiceEntry) -> Destinations {
    entry.hosts.iter().flat_map(|host| entry.ports.iter().map(|port| (host.clone(), port.number))).collect()
}

fn to_be_served_by(manifest: &Value) -> Destinations {
    served_by(&ServiceEntry::deserialize(&manifest["spec"]).unwrap_or_default())
}
