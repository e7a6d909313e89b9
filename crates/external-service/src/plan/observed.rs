//! The state of a resource's backends, as its status and its children record it. Every plan starts from this state, so a
//! restart, a change of leader or a takeover withdraws no healthy address.

use std::collections::{BTreeMap, HashMap};
use std::net::IpAddr;

use flotilla_core::{Context, Problem, marks};

use super::backend_state::{NOT_CHECKED_YET, NOT_PROBED_YET, State};
use super::families::{FAMILIES, slice_name};
use super::notes::Notes;
use super::views;
use crate::api::{BackendStatus, Status};
use crate::probe::Readiness;

/// Marks the Service, the slices and the Endpoints of a resource whose Endpoints was inherited. Deleting a Service
/// deletes its Endpoints too, and there may be no slice, so no one of them is enough.
pub const INHERITED: &str = "flotilla.dev/inherited-endpoints";

pub struct Observed<'a> {
    /// The status of each backend, by its address, or by its entry in the spec if it has no address.
    pub entries: HashMap<&'a str, &'a BackendStatus>,
    pub readiness: HashMap<IpAddr, Readiness>,
    pub notes: Notes,
    /// The addresses that were last given to clients, each with its hostname.
    pub published: BTreeMap<IpAddr, String>,
    pub has_inherited_endpoints: bool,
}

impl<'a> Observed<'a> {
    /// The children override the status, because the status is written after them and upstream's CRD drops it.
    pub fn read(status: &'a Status, context: &Context<'_>) -> Result<Self, Problem> {
        // Reading the children by name adopts those that a restore left, before anything is decided without them.
        let name = context.resource().name();
        let (service, endpoints) = (
            context.child(&views::services().metadata(), name)?,
            context.child(&views::endpoints(), name)?,
        );
        let mut slices = Vec::new();
        for family in FAMILIES {
            slices.extend(context.child(&views::slices(), &slice_name(name, family))?);
        }
        let has_inherited_endpoints = endpoints
            .as_ref()
            .is_some_and(|live| live.annotation(marks::HASH).is_none())
            || service
                .iter()
                .map(|service| &service.meta)
                .chain(endpoints.iter().map(|endpoints| &endpoints.meta))
                .chain(slices.iter().map(|slice| &slice.meta))
                .any(|child| child.annotation(INHERITED).is_some());
        let mut notes = Notes {
            failing_open: status.failing_open,
            ..Notes::default()
        };
        slices
            .iter()
            .for_each(|slice| notes.merge(Notes::of(&slice.meta)));

        let entries = status
            .backends
            .iter()
            .map(|backend| (backend.address.as_str(), backend))
            .collect();
        let mut observed = Self {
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
                observed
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
            observed.readiness.insert(address, readiness);
        }

        for (address, is_ready) in endpoints.iter().flat_map(|it| it.addresses()) {
            observed.infer_readiness(address, is_ready);
        }
        if slices.is_empty() {
            observed.published = observed
                .readiness
                .keys()
                .map(|address| (*address, String::new()))
                .collect();
        }
        for endpoint in slices.iter().flat_map(|slice| &slice.endpoints) {
            observed.infer_readiness(endpoint.address(), endpoint.is_ready());
            if let Ok(address) = endpoint.address().parse() {
                observed
                    .published
                    .insert(address, endpoint.hostname.clone());
            }
        }
        Ok(observed)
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

    /// Corrects the readiness of an address by whether a child sends traffic to it.
    fn infer_readiness(&mut self, entry: &str, takes_traffic: bool) {
        let Ok(address) = entry.parse().map(|address: IpAddr| address.to_canonical()) else {
            return;
        };
        // An unhealthy address takes traffic while we fail open, and a healthy one takes none on standby or while it drains.
        let is_inconclusive = if takes_traffic {
            self.notes.failing_open
        } else {
            self.was(address, State::Standby) || self.was(address, State::Draining)
        };
        let readiness = self
            .readiness
            .entry(address)
            .or_insert(Readiness::Failing(None));
        if !is_inconclusive && takes_traffic != (*readiness == Readiness::Ready) {
            *readiness = if takes_traffic {
                Readiness::Ready
            } else {
                Readiness::Failing(None)
            };
        }
    }
}
