//! The backends of a resource, and the entries that cannot be any.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use flotilla_core::{Context, names};

use crate::dns::SrvTarget;
use crate::plan::backend_state::{BackendId, NOT_CHECKED_YET, NOT_RESOLVED_YET, State};
use crate::plan::guard::{Denial, Guard};
use crate::plan::observed::Observed;
use crate::scheduler::Scheduler;

/// What decides which addresses an entry stands for.
#[derive(Clone, Copy)]
pub struct Inputs<'a, 'c> {
    pub guard: &'a Guard<'a>,
    pub observed: &'a Observed<'a>,
    pub scheduler: &'a Arc<Scheduler>,
    pub context: &'a Context<'c>,
}

/// What the spec says of a backend.
#[derive(Clone, Default)]
pub struct Member {
    /// The DNS names that resolve to its address.
    pub names: BTreeSet<Arc<str>>,
    pub own_port: Option<u16>,
    pub hostname: Option<String>,
    pub is_backup: bool,
    pub is_draining: bool,
    /// It has left DNS, and stays only until its name's new addresses have a verdict.
    pub is_leaving: bool,
    /// The place of its first entry in the spec.
    pub position: usize,
}

/// An entry, or one address of it, that cannot be a backend.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Unusable {
    pub address: String,
    pub name: Option<String>,
    pub state: State,
    pub cause: String,
}

impl fmt::Display for Unusable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", self.address)?;
        if let Some(name) = &self.name {
            write!(f, " of {name}")?;
        }
        write!(f, " ({})", self.cause)
    }
}

#[derive(Default)]
pub struct Pool {
    /// A backend is an address and its first traffic port.
    pub members: BTreeMap<SocketAddr, Member>,
    pub target_port: u16,
    pub unusable: BTreeSet<Unusable>,
    /// The names for which DNS did not answer, and which keep their last good addresses.
    pub unanswered: BTreeSet<String>,
    /// The targets of each SRV name.
    pub srv: BTreeMap<String, BTreeSet<SrvTarget>>,
    /// The addresses that the guard denied. Each is one backend, however many entries stand for it.
    pub denied: BTreeSet<IpAddr>,
    /// The addresses of all names, where one that several share counts for each.
    pub(super) records: usize,
}

impl Pool {
    pub fn id_of(&self, backend: SocketAddr) -> BackendId {
        let own_port = self.members.get(&backend).and_then(|it| it.own_port);
        BackendId {
            address: backend.ip(),
            port: own_port.or(self.other_port(backend)),
        }
    }

    /// The backend's port, unless that is the Service's `targetPort`.
    pub fn other_port(&self, backend: SocketAddr) -> Option<u16> {
        Some(backend.port()).filter(|port| *port != self.target_port)
    }

    pub fn awaits_dns(&self) -> bool {
        self.unusable.iter().any(|it| it.cause == NOT_RESOLVED_YET)
    }

    pub fn awaits_guard(&self) -> bool {
        self.unusable.iter().any(|it| it.cause == NOT_CHECKED_YET)
    }

    /// A backend that is listed twice is one. It drains if either entry says so, and is a backup only if both do.
    pub(super) fn add(&mut self, address: IpAddr, entry: Member, inputs: &Inputs<'_, '_>) {
        let address = match inputs.guard.admit(address, inputs.observed) {
            Ok(address) => address,
            Err(denial) => return self.deny(address.to_canonical(), &entry, denial),
        };
        let backend = SocketAddr::new(address, entry.own_port.unwrap_or(self.target_port));
        let Some(member) = self.members.get_mut(&backend) else {
            self.members.insert(backend, entry);
            return;
        };
        member.names.extend(entry.names);
        member.own_port = member.own_port.or(entry.own_port);
        member.hostname = member.hostname.take().or(entry.hostname);
        member.is_backup &= entry.is_backup;
        member.is_draining |= entry.is_draining;
        member.is_leaving &= entry.is_leaving;
    }

    fn deny(&mut self, address: IpAddr, entry: &Member, denial: Denial) {
        let (state, cause) = match denial {
            Denial::Refused(cause) => (State::Refused, cause),
            Denial::Unchecked => (State::NotReady, NOT_CHECKED_YET),
        };
        if self.denied.insert(address) {
            self.unusable.insert(Unusable {
                address: address.to_string(),
                name: entry.names.first().map(|name| name.to_string()),
                state,
                cause: cause.into(),
            });
        }
    }

    pub(super) fn refuse(&mut self, entry: &str, cause: &str) {
        // A thousand long entries must not make a status that is too large to store.
        let address = entry.chars().take(names::MAX_SUBDOMAIN).collect();
        self.unusable.insert(Unusable {
            address,
            name: None,
            state: State::Refused,
            cause: cause.into(),
        });
    }
}
