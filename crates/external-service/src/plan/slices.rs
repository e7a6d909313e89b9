//! The EndpointSlices and the Endpoints behind the Service.

use std::collections::BTreeMap;

use flotilla_core::shapes::port::IntOrString;
use flotilla_core::{Child, kind};
use serde_json::{Value, json};

use super::notes::{NOTES, Notes};
use super::observed::INHERITED;
use super::service::{Endpoints, labels};
use super::states::{Backend, States};
use super::views::{EndpointPort, family, slice_name};
use crate::dns::SrvTarget;

pub const HEADLESS: &str = "service.kubernetes.io/headless";

/// What the slices and the Endpoints of a resource have in common.
pub struct Addresses<'a> {
    pub name: &'a str,
    /// The ports of the backends that have none of their own.
    pub ports: Option<&'a [EndpointPort]>,
    pub is_headless: bool,
    pub endpoints: Endpoints,
    pub states: &'a States,
}

/// An address family, and a port unless it is the Service's `targetPort`.
type Group = (&'static str, Option<u16>);

impl Addresses<'_> {
    /// One slice for each family and port that has a backend. One active backend has just one slice, even an empty one,
    /// so that a move is one write and the record has a place. Each comes with its name.
    pub fn slices(&self) -> Vec<(String, Child)> {
        let is_single = self.states.choice.is_some();
        let slice = |((family, port), backends): (Group, Vec<Backend<'_>>)| {
            let notes = if is_single {
                self.notes(port, &Vec::from_iter(self.states.backends()))
            } else {
                self.notes(port, &backends)
            };
            let mut labels = labels(self.name);
            labels["kubernetes.io/service-name"] = self.name.into();
            labels["endpointslice.kubernetes.io/managed-by"] =
                "external-service.flotilla.dev".into();
            // This label makes kube-proxy skip the slice.
            labels[HEADLESS] = json!(self.is_headless.then_some(""));
            let annotations = json!({NOTES: notes.into_annotation(), INHERITED: self.endpoints.inherited_annotation()});
            let name = slice_name(self.name, family, port.filter(|_| !is_single));
            let manifest = json!({
                "metadata": {"name": name, "labels": labels, "annotations": annotations},
                "addressType": family,
                "ports": self.ports_with(port),
                "endpoints": Value::from_iter(backends.iter().map(endpoint)),
            });
            (name, Child::new(kind::ENDPOINT_SLICE, manifest))
        };
        self.groups().into_iter().map(slice).collect()
    }

    pub fn endpoints(&self) -> Child {
        let mut ports = BTreeMap::<Option<u16>, Vec<Backend<'_>>>::new();
        for ((_, port), backends) in self.groups() {
            ports.entry(port).or_default().extend(backends);
        }
        ports.retain(|_, backends| !backends.is_empty());
        let subset = |(port, backends): (Option<u16>, Vec<Backend<'_>>)| {
            let listed = |wanted: bool| {
                let chosen = backends.iter().filter(|it| it.takes_traffic == wanted);
                Value::from_iter(
                    chosen.map(|it| json!({"ip": it.address.ip(), "hostname": it.member.hostname})),
                )
            };
            // An empty list, unlike an absent one, also clears the addresses that a restore wrote.
            json!({"addresses": listed(true), "notReadyAddresses": listed(false), "ports": self.ports_with(port)})
        };
        let mut labels = labels(self.name);
        // A mirror would be a second slice of the same addresses.
        labels["endpointslice.kubernetes.io/skip-mirror"] = "true".into();
        let annotations =
            (self.endpoints.inherited_annotation()).map(|mark| json!({INHERITED: mark}));
        let metadata = json!({"name": self.name, "labels": labels, "annotations": annotations});
        let subsets = Value::from_iter(ports.into_iter().map(subset));
        Child::new(
            kind::ENDPOINTS,
            json!({"metadata": metadata, "subsets": subsets}),
        )
    }

    fn groups(&self) -> BTreeMap<Group, Vec<Backend<'_>>> {
        let (states, pool) = (self.states, &self.states.pool);
        let mut groups = BTreeMap::<Group, Vec<_>>::new();
        for backend in states.backends() {
            let group = (
                family(backend.address.ip()),
                pool.other_port(backend.address),
            );
            groups.entry(group).or_default().push(backend);
        }
        let (Some(choice), [family]) = (&states.choice, &states.families[..]) else {
            return groups;
        };
        let first = pool.members.keys().copied().find(|it| states.can_use(*it));
        let shown = choice.serving.or(choice.record.active).or(first);
        let group = (*family, shown.and_then(|backend| pool.other_port(backend)));
        [(group, groups.remove(&group).unwrap_or_default())].into()
    }

    fn ports_with(&self, own_port: Option<u16>) -> Option<Vec<EndpointPort>> {
        let mut ports = self.ports?.to_vec();
        if let (Some(first), Some(own)) = (ports.first_mut(), own_port) {
            first.port = Some(IntOrString::Int(own.into()));
        }
        Some(ports)
    }

    fn notes(&self, own_port: Option<u16>, backends: &[Backend<'_>]) -> Notes {
        let (states, pool) = (self.states, &self.states.pool);
        let mut notes = Notes {
            probe: states.fingerprint.clone(),
            failing_open: states.is_failing_open,
            port: own_port,
            one: (states.choice.as_ref()).map(|choice| choice.record.map(|it| pool.id_of(it))),
            ..Notes::default()
        };
        let port = own_port.unwrap_or(pool.target_port);
        for (name, targets) in &pool.srv {
            // A target goes in the slice of its port. The first goes in all, as its priority tells which are backups.
            let belongs = |it: &&SrvTarget| {
                it.port == port || states.choice.is_some() || Some(*it) == targets.first()
            };
            for target in targets.iter().filter(belongs) {
                notes
                    .srv
                    .entry(name.clone())
                    .or_default()
                    .insert(target.clone());
            }
        }
        for Backend {
            address, member, ..
        } in backends
        {
            for name in &member.names {
                let addresses = notes.names.entry(name.to_string()).or_default();
                addresses.insert(address.ip());
            }
            let id = pool.id_of(*address);
            notes.backups.extend(member.is_backup.then_some(id));
            notes.draining.extend(member.is_draining.then_some(id));
        }
        notes
    }
}

fn endpoint(backend: &Backend<'_>) -> Value {
    // Consumers disagree on what an unset condition means, so all three are written.
    let ready = backend.takes_traffic;
    let conditions = json!({"ready": ready, "serving": ready, "terminating": false});
    json!({"addresses": [backend.address.ip()], "hostname": backend.member.hostname, "conditions": conditions})
}
