//! Resolves the entries of a spec to the addresses that may be used.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;

use flotilla_core::{Context, Problem, names};

use super::backend_state::{NOT_CHECKED_YET, NOT_RESOLVED_YET, State};
use super::guard::{Denial, Guard};
use super::observed::Observed;
use super::sizes::backends_field;
use crate::api::{BackendSpec, Spec};
use crate::dns::Lookup;
use crate::limits;
use crate::probe::Readiness;
use crate::scheduler::Scheduler;

/// What decides which addresses an entry stands for.
pub struct Inputs<'a, 'c> {
    pub guard: &'a Guard<'a>,
    pub observed: &'a Observed<'a>,
    pub scheduler: &'a Arc<Scheduler>,
    pub context: &'a Context<'c>,
}

#[derive(Default)]
pub struct Member {
    /// The DNS names that resolve to this address.
    pub names: BTreeSet<Arc<str>>,
    pub hostname: Option<String>,
    pub is_backup: bool,
    pub is_draining: bool,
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
    pub members: BTreeMap<IpAddr, Member>,
    pub unusable: BTreeSet<Unusable>,
    /// The names for which DNS did not answer, and which keep their last good addresses.
    pub unanswered: BTreeSet<String>,
    /// The addresses that the guard denied. Each is one backend, however many entries stand for it.
    denied: BTreeSet<IpAddr>,
    records: usize,
}

impl Pool {
    pub fn of(spec: &Spec, inputs: &Inputs<'_, '_>) -> Result<Self, Problem> {
        let mut pool = Self::default();
        for entry in spec.ips.iter().map(|entry| entry.trim()) {
            match entry.parse() {
                Ok(address) => pool.add(address, None, &BackendSpec::default(), inputs),
                Err(_) if dns_name(entry).is_none() => pool.refuse(entry, "not an IP address"),
                Err(_) => pool.refuse(
                    entry,
                    "not an IP address; a DNS name belongs in spec.backends",
                ),
            }
        }
        for backend in &spec.backends {
            let entry = backend.address.trim();
            match (entry.parse(), dns_name(entry)) {
                _ if hostname(backend).is_some_and(|name| !names::is_label(&name)) => {
                    pool.refuse(entry, "its hostname is not a DNS label")
                }
                (Ok(address), _) => pool.add(address, None, backend, inputs),
                (_, Some(name)) => pool.resolve(name, backend, inputs),
                _ => pool.refuse(entry, "neither an IP address nor a DNS name"),
            }
            // The pool is checked as it grows, so that a thousand large answers are never held at once.
            pool.check_limits(spec)?;
        }
        Ok(pool)
    }

    /// The messages give no count, which would change with each answer from DNS.
    fn check_limits(&self, spec: &Spec) -> Result<(), Problem> {
        let (what, limit) = match self.members.len() + self.unusable.len() {
            backends if backends > limits::BACKENDS => ("backends", limits::BACKENDS),
            _ if self.records > limits::DNS_RECORDS => ("DNS records", limits::DNS_RECORDS),
            _ => return Ok(()),
        };
        let cause = format_args!(
            "once names are resolved, there are more {what} than the limit of {limit}"
        );
        Err(Problem::invalid(backends_field(spec), cause))
    }

    /// The last good state, for as long as the spec cannot be used.
    pub fn as_published(spec: &Spec, inputs: &Inputs<'_, '_>) -> Self {
        let (mut pool, observed) = (Self::default(), inputs.observed);
        for (address, hostname) in &observed.published {
            let (backup, drain) = (observed.is_backup(*address), observed.is_draining(*address));
            let backend = BackendSpec {
                address: String::new(),
                backup,
                drain,
                hostname: hostname.clone(),
            };
            pool.add(*address, None, &backend, inputs);
        }
        // Packed notes hold only a hash of each name.
        let given = spec
            .backends
            .iter()
            .filter_map(|backend| dns_name(backend.address.trim()));
        for name in observed
            .notes
            .names
            .keys()
            .cloned()
            .chain(given)
            .map(Arc::<str>::from)
        {
            for address in observed.notes.addresses_of(&name) {
                if let Some(member) = pool.members.get_mut(&address) {
                    member.names.insert(name.clone());
                }
            }
        }
        pool
    }

    fn resolve(&mut self, name: String, backend: &BackendSpec, inputs: &Inputs<'_, '_>) {
        let Inputs {
            guard,
            observed,
            scheduler,
            context,
        } = *inputs;
        let (last_good, owner) = (
            observed.notes.addresses_of(&name),
            scheduler.owner(context.resource(), "DNS"),
        );
        let lookup = Lookup {
            scheduler: scheduler.clone(),
            owner,
            name: name.clone(),
            known: last_good.clone(),
        };
        let (mut addresses, if_none) = match context.observe(lookup) {
            Some(resolved) if resolved.is_current => (resolved.addresses, "no such name"),
            Some(resolved) => {
                self.unanswered.insert(name.clone());
                (resolved.addresses, "DNS did not answer")
            }
            None => (
                last_good.clone(),
                observed
                    .entries
                    .get(&*name)
                    .and_then(|entry| entry.reason.as_deref())
                    .unwrap_or(NOT_RESOLVED_YET),
            ),
        };
        // When a name moves, its healthy addresses stay until a new one has a verdict.
        let is_untried = |address: &IpAddr| match guard.admit(*address, observed) {
            Ok(address) => matches!(
                observed.readiness.get(&address),
                None | Some(Readiness::Pending)
            ),
            Err(denial) => denial == Denial::Unchecked,
        };
        if !addresses.is_empty() && addresses.iter().all(is_untried) {
            addresses.extend(
                last_good
                    .iter()
                    .filter(|old| observed.readiness.get(old) == Some(&Readiness::Ready)),
            );
        }
        if addresses.is_empty() {
            self.unusable.insert(Unusable {
                address: name.clone(),
                name: Some(name.clone()),
                state: State::NotReady,
                cause: if_none.into(),
            });
        }
        self.records += addresses.len();
        let name = name.into();
        for address in addresses {
            self.add(address, Some(&name), backend, inputs);
        }
    }

    /// An address that is listed twice is one backend. It drains if either entry says so, and is a backup only if both do.
    fn add(
        &mut self,
        address: IpAddr,
        name: Option<&Arc<str>>,
        backend: &BackendSpec,
        inputs: &Inputs<'_, '_>,
    ) {
        let address = match inputs.guard.admit(address, inputs.observed) {
            Ok(address) => address,
            Err(denial) => {
                let (state, cause) = match denial {
                    Denial::Refused(cause) => (State::Refused, cause),
                    Denial::Unchecked => (State::NotReady, NOT_CHECKED_YET),
                };
                let address = address.to_canonical();
                if self.denied.insert(address) {
                    let (address, name) = (address.to_string(), name.map(|name| name.to_string()));
                    self.unusable.insert(Unusable {
                        address,
                        name,
                        state,
                        cause: cause.into(),
                    });
                }
                return;
            }
        };
        let member = self.members.entry(address).or_insert(Member {
            is_backup: true,
            ..Member::default()
        });
        member.names.extend(name.cloned());
        member.hostname = member.hostname.take().or(hostname(backend));
        member.is_backup &= backend.backup;
        member.is_draining |= backend.drain;
    }

    fn refuse(&mut self, entry: &str, cause: &str) {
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

fn hostname(backend: &BackendSpec) -> Option<String> {
    Some(backend.hostname.trim().to_ascii_lowercase()).filter(|name| !name.is_empty())
}

/// An entry that ends in a number is a mistyped address, and not a name.
fn dns_name(entry: &str) -> Option<String> {
    names::is_host(entry).then(|| entry.trim_end_matches('.').to_ascii_lowercase())
}
