//! The state of a resource's backends, as its status and its children record it. Every plan starts from this state, so a
//! restart, a change of leader or a takeover withdraws no healthy address.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::{IpAddr, SocketAddr};

use flotilla_core::{Cached, Context, Problem, marks};

use super::active::Record;
use super::backend_state::{BackendId, State, result_in};
use super::notes::Notes;
use super::views::{self, FAMILIES, ServiceView, SliceView, first_port, slice_name};
use crate::api::{BackendStatus, Status};
use crate::probe::{ProbeResult, Readiness};

/// Marks the Service, the slices and the Endpoints of a resource whose Endpoints was inherited. Deleting a Service
/// deletes its Endpoints too, and there may be no slice, so no one of them is enough.
pub const INHERITED: &str = "flotilla.dev/inherited-endpoints";

#[derive(Default)]
pub struct Observed<'a> {
    /// The port of the backends that have none of their own.
    pub target_port: u16,
    /// The status of each entry that is no backend, by its address or its text in the spec.
    pub entries: HashMap<&'a str, &'a BackendStatus>,
    /// The status of each backend.
    pub backends: BTreeMap<SocketAddr, &'a BackendStatus>,
    pub results: HashMap<SocketAddr, ProbeResult>,
    pub notes: Notes,
    /// It is there while `activeBackends: One` is in force.
    pub record: Option<Record>,
    /// The backends that were last in use, each with its hostname.
    pub published: BTreeMap<SocketAddr, String>,
    /// Those of them that take traffic.
    pub serving: BTreeSet<SocketAddr>,
    pub service: Option<Cached<ServiceView>>,
    pub slices: Vec<Cached<SliceView>>,
    pub has_inherited_endpoints: bool,
}

impl<'a> Observed<'a> {
    /// The children override the status, because the status is written after them and upstream's CRD drops it.
    /// Without a `target_port` from the spec, the one in the children counts.
    pub fn read(
        status: &'a Status,
        target_port: Option<u16>,
        context: &Context<'_>,
    ) -> Result<Self, Problem> {
        // Reading the children by name adopts those that a restore left, before anything is decided without them.
        let name = context.resource().name();
        let service = context.child(&views::services(), name)?;
        let endpoints = context.child(&views::endpoints(), name)?;
        for family in FAMILIES {
            context.child(&views::slices().metadata(), &slice_name(name, family, None))?;
        }
        let slices = context.children(&views::slices())?;
        let has_inherited_endpoints = endpoints
            .as_ref()
            .is_some_and(|live| live.annotation(marks::HASH).is_none())
            || service
                .iter()
                .map(|service| &service.meta)
                .chain(endpoints.iter().map(|endpoints| &endpoints.meta))
                .chain(slices.iter().map(|slice| &slice.meta))
                .any(|child| child.annotation(INHERITED).is_some());

        let (mut notes, mut own_ports) = (Notes::default(), Vec::new());
        for slice in &slices {
            let of_slice = Notes::of(&slice.meta);
            own_ports.push(of_slice.port);
            notes.merge(of_slice);
        }
        notes.failing_open |= status.failing_open;
        let of_service = service
            .as_ref()
            .and_then(|it| first_port(&it.endpoint_ports()));
        let of_slices = (slices.iter().zip(&own_ports))
            .find_map(|(slice, own)| first_port(slice.ports.as_ref().filter(|_| own.is_none())?));
        let mut observed = Self {
            target_port: target_port.or(of_slices).or(of_service).unwrap_or(0),
            notes,
            service,
            has_inherited_endpoints,
            ..Self::default()
        };
        observed.read_status(status);

        for (address, port, is_ready) in endpoints.iter().flat_map(|it| it.addresses()) {
            let own_port = port.filter(|port| of_service.is_some_and(|target| target != *port));
            observed.infer_readiness(address, own_port, is_ready);
        }
        // With one active backend, those on other ports are only in the status.
        if slices.is_empty() || observed.record.is_some() {
            let known = observed.results.keys();
            observed.published = known.map(|address| (*address, String::new())).collect();
        }
        if !slices.is_empty() {
            observed.serving.clear();
        }
        for (slice, own_port) in slices.iter().zip(own_ports) {
            for endpoint in &slice.endpoints {
                let backend =
                    observed.infer_readiness(endpoint.address(), own_port, endpoint.is_ready());
                (observed.published).extend(backend.map(|it| (it, endpoint.hostname.clone())));
            }
        }
        Ok(Self { slices, ..observed })
    }

    fn read_status(&mut self, status: &'a Status) {
        for entry in &status.backends {
            self.entries.insert(&entry.address, entry);
            let Some(id) = BackendId::of(entry) else {
                continue;
            };
            if let Some(name) = &entry.name {
                let addresses = self.notes.names.entry(name.clone()).or_default();
                addresses.insert(id.address);
            }
            let backend = id.at(self.target_port);
            self.backends.insert(backend, entry);
            self.results
                .extend(result_in(entry).map(|it| (backend, it)));
        }
        let in_slice = self.notes.one.as_ref();
        let in_slice = in_slice.map(|record| record.map(|id| id.at(self.target_port)));
        self.record = in_slice.or_else(|| self.record_in(status));
    }

    /// Rebuilds the record of a slice that has been deleted. It may lack a successor, but never has one too many.
    fn record_in(&self, status: &Status) -> Option<Record> {
        let active = status.active_backend.as_ref()?.parse::<BackendId>().ok()?;
        let active = active.at(self.target_port);
        let others = self.backends.keys().copied().filter(|it| *it != active);
        let (successors, excluded) = others.partition(|it| self.was(*it, State::OtherRole));
        Some(Record {
            active: Some(active),
            follows_primary: true,
            successors,
            excluded,
            ..Record::default()
        })
    }

    pub fn readiness(&self, backend: SocketAddr) -> Option<&Readiness> {
        self.results.get(&backend).map(|result| &result.readiness)
    }

    /// Whether this address was in use, on any port.
    pub fn has_published(&self, address: IpAddr) -> bool {
        let ports = SocketAddr::new(address, 0)..=SocketAddr::new(address, u16::MAX);
        self.published.range(ports).next().is_some()
    }

    pub fn is_backup(&self, backend: SocketAddr) -> bool {
        self.is_among(&self.notes.backups, backend)
            || (self.record.is_none() && self.was(backend, State::Standby))
    }

    pub fn is_draining(&self, backend: SocketAddr) -> bool {
        self.is_among(&self.notes.draining, backend) || self.was(backend, State::Draining)
    }

    fn is_among(&self, ids: &BTreeSet<BackendId>, backend: SocketAddr) -> bool {
        let has = |port| {
            ids.contains(&BackendId {
                address: backend.ip(),
                port,
            })
        };
        has(Some(backend.port())) || (backend.port() == self.target_port && has(None))
    }

    fn was(&self, backend: SocketAddr, state: State) -> bool {
        (self.backends.get(&backend)).is_some_and(|entry| entry.state == state.name())
    }

    /// Corrects the readiness of a backend by whether a child sends traffic to it, and returns the backend.
    fn infer_readiness(
        &mut self,
        address: &str,
        port: Option<u16>,
        takes_traffic: bool,
    ) -> Option<SocketAddr> {
        let address = address.parse().ok()?;
        let backend = BackendId { address, port }.at(self.target_port);
        self.serving.extend(takes_traffic.then_some(backend));
        // An unhealthy backend takes traffic while we fail open, and a healthy one takes none in these states.
        let idle = [State::Standby, State::Conflict, State::Draining];
        let is_inconclusive = if takes_traffic {
            self.notes.failing_open
        } else {
            idle.into_iter().any(|state| self.was(backend, state))
        };
        let result = self.results.entry(backend).or_insert(ProbeResult {
            readiness: Readiness::Failing(None),
            ..ProbeResult::default()
        });
        if !is_inconclusive && takes_traffic != (result.readiness == Readiness::Ready) {
            result.readiness = if takes_traffic {
                Readiness::Ready
            } else {
                Readiness::Failing(None)
            };
        }
        Some(backend)
    }
}
