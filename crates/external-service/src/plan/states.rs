//! Decides which backends take traffic, and the resource's health.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

use flotilla_core::{Health, Problem, reason};
use jiff::Timestamp;

use super::backend_state::{NOT_CHECKED_YET, NOT_RESOLVED_YET, State};
use super::pool::{Inputs, Member, Pool};
use crate::probe::{Checked, Readiness};
use crate::scheduler::{ProbeResult, Target, observers};

pub struct States {
    pub pool: Pool,
    /// The fingerprint of the probe that was written for this pool.
    pub fingerprint: Option<String>,
    results: BTreeMap<IpAddr, ProbeResult>,
    has_primary: bool,
    pub is_failing_open: bool,
    pub is_late: bool,
    /// Why addresses wait for the guard, if any do.
    pub unchecked: Option<Problem>,
}

impl States {
    /// Asks for probes and reads their results. While the probe is invalid nothing is probed, and every address stays as it was.
    pub fn probe(
        pool: Pool,
        probe: &Checked,
        fingerprint: Option<String>,
        inputs: &Inputs<'_, '_>,
    ) -> Self {
        let Inputs {
            guard,
            observed,
            scheduler,
            context,
        } = *inputs;
        let last = |address: &IpAddr| {
            observed
                .readiness
                .get(address)
                .cloned()
                .unwrap_or(Readiness::Pending)
        };
        let target = |(address, member): (&IpAddr, &Member)| {
            let listed = observed
                .entries
                .get(&*address.to_string())
                .filter(|_| observed.readiness.contains_key(address));
            let since = listed.and_then(|entry| entry.since.parse::<Timestamp>().ok());
            let waited = since
                .and_then(|since| context.now().duration_since(since).try_into().ok())
                .unwrap_or_default();
            Target {
                address: *address,
                name: member.names.first().cloned(),
                known: last(address),
                waited,
            }
        };
        let found = match probe {
            Ok(Some(settings)) => observers::probe(
                scheduler,
                settings,
                pool.members.iter().map(target).collect(),
                context,
            ),
            _ => Arc::default(),
        };
        let find = |address: &IpAddr| {
            let readiness = if matches!(probe, Ok(None)) {
                Readiness::Ready
            } else {
                last(address)
            };
            (
                *address,
                found.of(*address).cloned().unwrap_or(ProbeResult {
                    readiness,
                    certificate_expiry: None,
                }),
            )
        };
        let results: BTreeMap<_, _> = pool.members.keys().map(find).collect();
        let is_healthy_primary = |(member, result): (&Member, &ProbeResult)| {
            result.readiness == Readiness::Ready && !member.is_backup && !member.is_draining
        };
        let unknown = guard.cluster.unknown.filter(|_| {
            pool.unusable
                .iter()
                .any(|entry| entry.cause == NOT_CHECKED_YET)
        });
        let explain = |kind| {
            let message = format!(
                "new addresses are neither probed nor published until the cluster's {kind} objects can be read; the controller's log has the error"
            );
            Problem::waiting("AddressRangesUnknown", message)
        };
        Self {
            is_late: found.is_late,
            unchecked: unknown.map(explain),
            has_primary: pool
                .members
                .values()
                .zip(results.values())
                .any(is_healthy_primary),
            pool,
            fingerprint,
            results,
            is_failing_open: false,
        }
    }

    /// Fails open once every probe has failed. A backend that is added later does not end that until it passes.
    pub fn fail_open(&mut self, was_failing_open: bool) {
        let mut candidates = self
            .members()
            .filter(|(_, member, _)| !member.is_draining)
            .map(|(.., result)| &result.readiness)
            .peekable();
        let is_failing = |readiness: &Readiness| {
            matches!(readiness, Readiness::Failing(_))
                || (was_failing_open && *readiness == Readiness::Pending)
        };
        let fails_open = candidates.peek().is_some() && candidates.all(is_failing);
        drop(candidates);
        self.is_failing_open = fails_open;
    }

    /// Each address, and whether it takes traffic.
    pub fn endpoints(&self) -> impl Iterator<Item = (IpAddr, &Member, bool)> {
        self.members().map(|(address, member, result)| {
            (
                address,
                member,
                self.state(member, result) == State::Ready
                    || (self.is_failing_open && !member.is_draining),
            )
        })
    }

    pub fn health(&self) -> Health {
        let (ready, total) = (self.count(State::Ready), self.total());
        let is_pending = self.members().any(|(_, member, result)| {
            !member.is_draining && result.readiness == Readiness::Pending
        }) || self
            .pool
            .unusable
            .iter()
            .any(|entry| entry.cause == NOT_RESOLVED_YET);
        match self.pool.unusable.first() {
            _ if ready > 0 => Health::ready(
                "BackendsReady",
                format!("{ready} of {total} backends are ready"),
            ),
            _ if self.is_failing_open => Health::ready(
                "FailingOpen",
                "every probe fails, so spec.failOpen sends traffic to all backends",
            ),
            _ if total == 0 => Problem::waiting(
                "NoBackends",
                "spec.ips and spec.backends are empty, so the Service has no backends",
            )
            .into(),
            _ if let Some(unchecked) = &self.unchecked => unchecked.clone().into(),
            _ if is_pending => {
                Problem::progressing("waiting for a backend to pass its first probes").into()
            }
            Some(first) if self.count(State::Refused) == total => Problem::terminal(
                reason::INVALID_SPEC,
                format!("every entry of spec.ips and spec.backends is refused: {first}"),
            )
            .into(),
            _ if self.count(State::Draining) == total => {
                Problem::waiting("AllDraining", "every backend in spec.backends is draining").into()
            }
            _ => Problem::waiting(
                "NoBackendReady",
                format!("none of the {total} backends is healthy"),
            )
            .into(),
        }
    }

    pub fn members(&self) -> impl Iterator<Item = (IpAddr, &Member, &ProbeResult)> {
        self.pool
            .members
            .iter()
            .zip(self.results.values())
            .map(|((address, member), result)| (*address, member, result))
    }

    pub fn state(&self, member: &Member, result: &ProbeResult) -> State {
        match result.readiness {
            _ if member.is_draining => State::Draining,
            Readiness::Ready if member.is_backup && self.has_primary => State::Standby,
            Readiness::Ready => State::Ready,
            _ => State::NotReady,
        }
    }

    pub fn count(&self, wanted: State) -> usize {
        let usable = self
            .members()
            .map(|(_, member, result)| self.state(member, result));
        usable
            .chain(self.pool.unusable.iter().map(|entry| entry.state))
            .filter(|state| *state == wanted)
            .count()
    }

    pub fn total(&self) -> usize {
        self.pool.members.len() + self.pool.unusable.len()
    }
}
