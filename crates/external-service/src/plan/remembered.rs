//! What the cluster remembers of a resource's backends. Starting from it is why a restart, a change of leader or a
//! takeover withdraws no healthy address.

use std::collections::{BTreeMap, HashMap};
use std::net::IpAddr;

use flotilla_core::shapes::json::{items, text};
use flotilla_core::{Context, Object, Problem, kind, marks, names};
use serde::Deserialize;
use serde_json::Value;

use super::backend_state::{NOT_CHECKED_YET, NOT_PROBED_YET, State};
use super::families::{FAMILIES, slice_name};
use super::notes::Notes;
use crate::api::{BackendStatus, Status};
use crate::probe::Readiness;

/// Marks the Service, the slices and the Endpoints of a resource whose Endpoints was inherited. Deleting a Service
/// deletes its Endpoints too, and there may be no slice, so no one of them is enough.
pub const INHERITED: &str = "flotilla.dev/inherited-endpoints";

/// Tells one probe from another. Headers are left out, because a weak secret could be guessed from its hash.
pub fn fingerprint(resource: &Object) -> String {
    #[derive(Default, Deserialize)]
    #[serde(default, rename_all = "camelCase")]
    struct Spec {
        readiness_probe: Value,
    }
    #[derive(Default, Deserialize)]
    struct Stored {
        spec: Spec,
    }
    let mut probe = resource.view::<Stored>().spec.readiness_probe;
    probe
        .get_mut("httpGet")
        .and_then(Value::as_object_mut)
        .map(|check| check.remove("httpHeaders"));
    probe.sort_all_objects();
    names::hashed("probe", &probe.to_string())
}

pub struct Remembered<'a> {
    /// By address, or by the entry where it had none.
    pub entries: HashMap<&'a str, &'a BackendStatus>,
    pub readiness: HashMap<IpAddr, Readiness>,
    pub notes: Notes,
    /// The addresses that were last given to clients, each with its hostname.
    pub published: BTreeMap<IpAddr, String>,
    pub has_inherited_endpoints: bool,
}

impl<'a> Remembered<'a> {
    /// What clients are being told overrides the status, which is written after it and which upstream's CRD drops.
    pub fn read(status: &'a Status, context: &Context<'_>) -> Result<Self, Problem> {
        // These are asked for by name, so that after a restore they are adopted before anything is decided without them.
        let name = context.resource().name();
        let (service, endpoints) = (
            context.child(kind::SERVICE, name)?,
            context.child(kind::ENDPOINTS, name)?,
        );
        let mut slices = Vec::new();
        for family in FAMILIES {
            slices.extend(context.child(kind::ENDPOINT_SLICE, &slice_name(name, family))?);
        }
        let has_inherited_endpoints = endpoints
            .as_ref()
            .is_some_and(|live| live.annotation(marks::HASH).is_none())
            || service
                .iter()
                .chain(&endpoints)
                .chain(&slices)
                .any(|child| child.annotation(INHERITED).is_some());
        let mut notes = Notes {
            failing_open: status.failing_open,
            ..Notes::default()
        };
        slices
            .iter()
            .for_each(|slice| notes.merge(Notes::of(slice)));

        let entries = status
            .backends
            .iter()
            .map(|backend| (backend.address.as_str(), backend))
            .collect();
        let mut known = Self {
            entries,
            readiness: HashMap::new(),
            notes,
            published: BTreeMap::new(),
            has_inherited_endpoints,
        };
        for backend in &status.backends {
            let Ok(address) = backend.address.parse() else {
                continue;
            };
            if let Some(name) = &backend.name {
                known
                    .notes
                    .names
                    .entry(name.clone())
                    .or_default()
                    .insert(address);
            }
            let readiness = match backend.reason.as_deref() {
                _ if backend.state == State::Refused.name() => continue,
                Some(NOT_CHECKED_YET) => continue,
                Some(NOT_PROBED_YET) => Readiness::Pending,
                None if backend.state != State::NotReady.name() => Readiness::Ready,
                cause => Readiness::Failing(cause.map(Into::into)),
            };
            known.readiness.insert(address, readiness);
        }

        if let Some(endpoints) = endpoints {
            for subset in items(&endpoints.body()["subsets"]) {
                for (list, is_ready) in [("notReadyAddresses", false), ("addresses", true)] {
                    items(&subset[list]).for_each(|entry| known.note(text(&entry["ip"]), is_ready));
                }
            }
        }
        if slices.is_empty() {
            known.published = known
                .readiness
                .keys()
                .map(|address| (*address, String::new()))
                .collect();
        }
        for slice in slices {
            for endpoint in items(&slice.body()["endpoints"]) {
                let address = text(&endpoint["addresses"][0]);
                known.note(address, endpoint["conditions"]["ready"] == true);
                known.published.extend(
                    address
                        .parse()
                        .ok()
                        .map(|address| (address, text(&endpoint["hostname"]).to_owned())),
                );
            }
        }
        Ok(known)
    }

    pub fn is_backup(&self, address: IpAddr) -> bool {
        self.notes.backups.contains(&address) || self.was(address, State::Standby)
    }

    pub fn is_draining(&self, address: IpAddr) -> bool {
        self.notes.draining.contains(&address) || self.was(address, State::Draining)
    }

    fn was(&self, address: IpAddr, state: State) -> bool {
        self.entries
            .get(&*address.to_string())
            .is_some_and(|backend| backend.state == state.name())
    }

    fn note(&mut self, entry: &str, takes_traffic: bool) {
        let Ok(address) = entry.parse().map(|address: IpAddr| address.to_canonical()) else {
            return;
        };
        // Traffic says nothing of health while we fail open, nor does its absence for one that is held back.
        let says_nothing = if takes_traffic {
            self.notes.failing_open
        } else {
            self.was(address, State::Standby) || self.was(address, State::Draining)
        };
        let readiness = self
            .readiness
            .entry(address)
            .or_insert(Readiness::Failing(None));
        if !says_nothing && takes_traffic != (*readiness == Readiness::Ready) {
            *readiness = if takes_traffic {
                Readiness::Ready
            } else {
                Readiness::Failing(None)
            };
        }
    }
}
