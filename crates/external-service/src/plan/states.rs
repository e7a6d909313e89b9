//! Asks for probes, and decides from their results which backends take traffic.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::sync::Arc;

use flotilla_core::Problem;
use jiff::Timestamp;

use super::active::{ACTIVATE, Candidate, Choice, Obstacle, Selection};
use super::backend_state::State;
use super::observed::Observed;
use super::pool::{Inputs, Member, Pool};
use super::views::{FAMILIES, family};
use crate::api::Role;
use crate::probe::{ProbeResult, Readiness, Settings};
use crate::scheduler::{ProbeResults, Target, subscription};

/// How the health of backends is found.
#[derive(Clone)]
pub enum Probing {
    With(Arc<Settings>),
    /// There is no probe, so all are healthy.
    Unneeded,
    /// There is no probe that can run, so every backend stays as it was.
    Frozen,
}

impl Probing {
    pub fn role(&self) -> Option<Role> {
        match self {
            Self::With(settings) => settings.role(),
            _ => None,
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Traffic {
    ToAll { fails_open: bool },
    ToOne,
}

/// A backend of the pool, and what has become of it.
pub struct Backend<'a> {
    pub address: SocketAddr,
    pub member: &'a Member,
    pub result: &'a ProbeResult,
    pub state: State,
    pub takes_traffic: bool,
}

pub struct States {
    pub pool: Pool,
    pub probing: Probing,
    /// The fingerprint of the probe that was written for this pool.
    pub fingerprint: Option<String>,
    /// One for each member of the pool, in its order.
    results: Vec<ProbeResult>,
    /// The address families that can take traffic. With one active backend, there is one.
    pub families: Vec<&'static str>,
    /// It is there with `activeBackends: One`.
    pub choice: Option<Choice>,
    has_primary: bool,
    pub is_failing_open: bool,
    pub is_late: bool,
    /// Why addresses wait for the guard, if any do.
    pub unchecked: Option<Problem>,
}

impl States {
    pub fn new(
        pool: Pool,
        probing: Probing,
        fingerprint: Option<String>,
        traffic: Traffic,
        inputs: &Inputs<'_, '_>,
    ) -> Self {
        let explain = |kind| {
            let message = format!(
                "new addresses are neither probed nor published until the cluster's {kind} objects can be read; the controller's log has the error"
            );
            Problem::waiting("AddressRangesUnknown", message)
        };
        let unknown = inputs.guard.cluster.unknown;
        let mut states = Self {
            unchecked: unknown.filter(|_| pool.awaits_guard()).map(explain),
            families: usable_families(&pool, traffic, inputs.observed),
            pool,
            probing,
            fingerprint,
            results: Vec::new(),
            choice: None,
            has_primary: false,
            is_failing_open: false,
            is_late: false,
        };
        states.probe(traffic, inputs);
        match traffic {
            Traffic::ToOne => states.choice = Some(states.choose(inputs)),
            Traffic::ToAll { fails_open } => {
                let is_primary = |it: Backend<'_>| it.state == State::Ready && !it.member.is_backup;
                let has_primary = states.backends().any(is_primary);
                states.has_primary = has_primary;
                states.is_failing_open = fails_open && states.have_all_failed(inputs.observed);
            }
        }
        states
    }

    /// Only the choice of one backend needs results that are confirmed. Elsewhere each confirmation would cost a plan.
    fn probe(&mut self, traffic: Traffic, inputs: &Inputs<'_, '_>) {
        let (observed, context) = (inputs.observed, inputs.context);
        let confirms = traffic == Traffic::ToOne;
        let last = |backend: &SocketAddr| ProbeResult {
            is_confirmed: !confirms,
            ..observed.results.get(backend).cloned().unwrap_or_default()
        };
        let target = |(backend, member): (&SocketAddr, &Member)| {
            let listed =
                (observed.backends.get(backend)).filter(|_| observed.results.contains_key(backend));
            let since = listed.and_then(|entry| entry.since.parse::<Timestamp>().ok());
            let waited =
                since.and_then(|since| context.now().duration_since(since).try_into().ok());
            Target {
                address: *backend,
                name: member.names.first().cloned(),
                known: last(backend),
                waited: waited.unwrap_or_default(),
            }
        };
        let found = match &self.probing {
            Probing::With(settings) => {
                let members = self.pool.members.iter();
                let targets = members
                    .filter(|(backend, _)| self.can_use(**backend))
                    .map(target);
                subscription::probe(
                    inputs.scheduler,
                    settings,
                    confirms,
                    targets.collect(),
                    context,
                )
            }
            _ => ProbeResults::default(),
        };
        let find = |backend: &SocketAddr| match self.probing {
            Probing::Unneeded => ProbeResult {
                readiness: Readiness::Ready,
                is_confirmed: true,
                ..ProbeResult::default()
            },
            _ => found.of(*backend).cloned().unwrap_or_else(|| last(backend)),
        };
        self.results = self.pool.members.keys().map(find).collect();
        self.is_late = found.is_late;
    }

    fn choose(&self, inputs: &Inputs<'_, '_>) -> Choice {
        let (observed, pool) = (inputs.observed, &self.pool);
        let (mut candidates, mut of_other_family) = (Vec::new(), BTreeSet::new());
        for ((address, member), result) in pool.members.iter().zip(&self.results) {
            if !self.can_use(*address) {
                of_other_family.insert(*address);
                continue;
            }
            candidates.push(Candidate {
                address: *address,
                result,
                is_backup: member.is_backup,
                is_draining: member.is_draining,
                is_leaving: member.is_leaving,
                position: member.position,
            });
        }
        let record = observed.record.as_ref();
        let selection = Selection {
            candidates,
            of_other_family,
            denied: &pool.denied,
            published: &observed.serving,
            follows_primary: match self.probing {
                Probing::Frozen => record.is_some_and(|record| record.follows_primary),
                _ => self.probing.role() == Some(Role::Primary),
            },
            is_gathering: pool.awaits_dns() || pool.awaits_guard(),
            has_gaps: pool.unusable.iter().any(|it| it.state == State::NotReady),
            request: inputs.context.resource().annotation(ACTIVATE),
            target_port: pool.target_port,
        };
        selection.choose(record)
    }

    /// A backend that is added while we fail open does not end that until it passes.
    fn have_all_failed(&self, observed: &Observed<'_>) -> bool {
        let is_failing = |backend: Backend<'_>| match backend.result.readiness {
            Readiness::Failing(_) | Readiness::OtherRole(_) => true,
            Readiness::Pending => observed.notes.failing_open,
            Readiness::Ready => false,
        };
        self.in_service().next().is_some() && self.in_service().all(is_failing)
    }

    /// Whether the backend's address family can take traffic.
    pub fn can_use(&self, backend: SocketAddr) -> bool {
        self.families.contains(&family(backend.ip()))
    }

    pub fn backends(&self) -> impl Iterator<Item = Backend<'_>> {
        let members = self.pool.members.iter().zip(&self.results);
        members.map(|((&address, member), result)| {
            let state = match (&result.readiness, &self.choice) {
                _ if !self.can_use(address) => State::Refused,
                _ if member.is_draining => State::Draining,
                (Readiness::Pending | Readiness::Failing(_), _) => State::NotReady,
                (Readiness::OtherRole(_), _) => State::OtherRole,
                (_, Some(choice)) if choice.serving == Some(address) => State::Ready,
                (_, Some(choice)) if is_contested(choice) => State::Conflict,
                (_, Some(_)) => State::Standby,
                _ if member.is_backup && self.has_primary => State::Standby,
                _ => State::Ready,
            };
            let is_forced =
                self.is_failing_open && ![State::Draining, State::Refused].contains(&state);
            Backend {
                address,
                member,
                result,
                state,
                takes_traffic: state == State::Ready || is_forced,
            }
        })
    }

    /// The backends that are meant to take traffic, or to be ready to.
    pub fn in_service(&self) -> impl Iterator<Item = Backend<'_>> {
        (self.backends()).filter(|it| ![State::Draining, State::Refused].contains(&it.state))
    }

    pub fn count(&self, wanted: State) -> usize {
        let usable = self.backends().map(|backend| backend.state);
        let all = usable.chain(self.pool.unusable.iter().map(|entry| entry.state));
        all.filter(|state| *state == wanted).count()
    }

    pub fn total(&self) -> usize {
        self.pool.members.len() + self.pool.unusable.len()
    }
}

/// Whether a backend that passes and is not chosen is a second primary, and not just one that waits for the choice.
fn is_contested(choice: &Choice) -> bool {
    let is_open =
        choice.record.active.is_none() && choice.obstacle != Some(Obstacle::SeveralPrimaries);
    choice.record.follows_primary && !is_open
}

/// A cluster IP reaches only backends of its own family. One active backend needs one slice, which has one family.
fn usable_families(pool: &Pool, traffic: Traffic, observed: &Observed<'_>) -> Vec<&'static str> {
    let service = observed.service.as_ref();
    let mut families = Vec::from(FAMILIES);
    families.retain(|family| service.is_none_or(|service| service.reaches(family)));
    if traffic == Traffic::ToOne {
        let preference = |name: &&str| {
            let has_backend = pool.members.keys().any(|it| family(it.ip()) == *name);
            // While there is no backend at all, the slice stays where it is.
            let has_slice = observed.slices.iter().any(|slice| slice.family == *name);
            let is_first = service.and_then(|it| it.first_family()) == Some(*name);
            (
                !has_backend,
                !(has_slice && pool.members.is_empty()),
                !is_first,
            )
        };
        families.sort_by_key(preference);
        families.truncate(1);
    }
    families
}
