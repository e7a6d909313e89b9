//! Which backends take traffic, and what users are told of each.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

use flotilla_core::status::timestamp;
use flotilla_core::{Context, Gauge, Health, Plan, Problem, reason};
use jiff::Timestamp;
use serde_json::json;

use super::backend_state::{NOT_CHECKED_YET, NOT_PROBED_YET, NOT_RESOLVED_YET, State};
use super::pool::{Member, Pool, Sources, Unusable};
use super::remembered::Remembered;
use crate::api::BackendStatus;
use crate::probe::{Checked, Readiness};
use crate::scheduler::{Finding, Target, observers};

const BACKENDS: Gauge = Gauge {
    name: "flotilla_external_service_backends",
    help: "Backends in each state.",
    labels: &["namespace", "name", "state"],
};
const CERTIFICATE_EXPIRY: Gauge = Gauge {
    name: "flotilla_external_service_certificate_expiry_timestamp_seconds",
    help: "When a backend's verified certificate expires.",
    labels: &["namespace", "name", "address"],
};
const PROBES_LATE: Gauge = Gauge {
    name: "flotilla_external_service_probes_late",
    help: "1 while a resource's probes run late.",
    labels: &["namespace", "name"],
};

pub struct States {
    pool: Pool,
    /// Of the probe that was written for this pool.
    pub fingerprint: Option<String>,
    findings: BTreeMap<IpAddr, Finding>,
    has_primary: bool,
    pub is_failing_open: bool,
    is_late: bool,
    /// Why addresses wait for the guard, if any do.
    unchecked: Option<Problem>,
}

impl States {
    /// While the probe is an error nothing is probed, and every address stays as it was.
    pub fn probe(
        pool: Pool,
        probe: &Checked,
        fingerprint: Option<String>,
        sources: &Sources<'_, '_>,
    ) -> Self {
        let Sources {
            guard,
            known,
            scheduler,
            context,
        } = *sources;
        let last = |address: &IpAddr| {
            known
                .readiness
                .get(address)
                .cloned()
                .unwrap_or(Readiness::Pending)
        };
        let target = |(address, member): (&IpAddr, &Member)| {
            let listed = known
                .entries
                .get(&*address.to_string())
                .filter(|_| known.readiness.contains_key(address));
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
                found.of(*address).cloned().unwrap_or(Finding {
                    readiness,
                    certificate_expiry: None,
                }),
            )
        };
        let findings: BTreeMap<_, _> = pool.members.keys().map(find).collect();
        let is_healthy_primary = |(member, finding): (&Member, &Finding)| {
            finding.readiness == Readiness::Ready && !member.is_backup && !member.is_draining
        };
        let unknown = guard.unknown.filter(|_| {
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
                .zip(findings.values())
                .any(is_healthy_primary),
            pool,
            fingerprint,
            findings,
            is_failing_open: false,
        }
    }

    /// Fails open once every probe has failed. A backend that is added later does not end that until it passes.
    pub fn fail_open(&mut self, already: bool) {
        let mut candidates = self
            .each()
            .filter(|(_, member, _)| !member.is_draining)
            .map(|(.., finding)| &finding.readiness)
            .peekable();
        let is_hopeless = |readiness: &Readiness| {
            matches!(readiness, Readiness::Failing(_))
                || (already && *readiness == Readiness::Pending)
        };
        let fails_open = candidates.peek().is_some() && candidates.all(is_hopeless);
        drop(candidates);
        self.is_failing_open = fails_open;
    }

    /// Each address, and whether it takes traffic.
    pub fn endpoints(&self) -> impl Iterator<Item = (IpAddr, &Member, bool)> {
        self.each().map(|(address, member, finding)| {
            (
                address,
                member,
                self.state(member, finding) == State::Ready
                    || (self.is_failing_open && !member.is_draining),
            )
        })
    }

    pub fn health(&self) -> Health {
        let (ready, total) = (self.count(State::Ready), self.total());
        let is_pending = self.each().any(|(_, member, finding)| {
            !member.is_draining && finding.readiness == Readiness::Pending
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
                format!(
                    "every entry of spec.ips and spec.backends is refused: {}",
                    describe(first)
                ),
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

    pub fn report(&self, plan: &mut Plan, known: &Remembered<'_>, context: &Context<'_>) {
        let entry = |address: String, name: Option<&str>, state: State, reason: Option<&str>| {
            let unchanged = known
                .entries
                .get(&*address)
                .filter(|before| before.state == state.name() && !before.since.is_empty());
            let since =
                unchanged.map_or_else(|| timestamp(context.now()), |before| before.since.clone());
            BackendStatus {
                address,
                name: name.map(Into::into),
                state: state.name().into(),
                reason: reason.map(Into::into),
                since,
            }
        };
        let usable = self.each().map(|(address, member, finding)| {
            let reason = match &finding.readiness {
                Readiness::Ready => None,
                Readiness::Pending => Some(NOT_PROBED_YET),
                Readiness::Failing(cause) => cause.as_deref(),
            };
            entry(
                address.to_string(),
                member.names.first().map(|name| &**name),
                self.state(member, finding),
                reason,
            )
        });
        let unusable = self.pool.unusable.iter().map(|bad| {
            entry(
                bad.address.clone(),
                bad.name.as_deref(),
                bad.state,
                Some(&bad.cause),
            )
        });
        plan.set_status(
            "backends",
            json!((self.total() > 0).then(|| usable.chain(unusable).collect::<Vec<_>>())),
        );
        plan.set_status(
            "readyBackends",
            format!("{}/{}", self.count(State::Ready), self.total()),
        );
        plan.set_status("failingOpen", self.is_failing_open.then_some(true));

        let (namespace, name) = (context.resource().namespace(), context.resource().name());
        for state in State::ALL {
            plan.measure(
                &BACKENDS,
                &[namespace, name, state.name()],
                self.count(state),
            );
        }
        for (address, expiry) in self
            .findings
            .iter()
            .filter_map(|(address, finding)| Some((address, finding.certificate_expiry?)))
        {
            plan.measure(
                &CERTIFICATE_EXPIRY,
                &[namespace, name, &address.to_string()],
                expiry,
            );
        }
        if self.is_late {
            plan.measure(&PROBES_LATE, &[namespace, name], 1);
        }
        self.warn(plan);
    }

    fn warn(&self, plan: &mut Plan) {
        let refused: Vec<String> = self
            .pool
            .unusable
            .iter()
            .filter(|entry| entry.state == State::Refused)
            .map(describe)
            .collect();
        if !refused.is_empty() {
            plan.warn("AddressRefused", format!("left out {}", refused.join(", ")));
        }
        if !self.pool.unanswered.is_empty() {
            plan.warn(
                "DnsUnavailable",
                format!(
                    "DNS does not answer for {}, so any last good addresses stay",
                    Vec::from_iter(self.pool.unanswered.iter().cloned()).join(", ")
                ),
            );
        }
        if let Some(Problem {
            reason, message, ..
        }) = &self.unchecked
        {
            plan.warn(reason, message);
        }
        if self.is_late {
            plan.warn("ProbesLate", "probes run late, as they need more than this resource's share of the controller; raise spec.readinessProbe.periodSeconds or lower its timeoutSeconds");
        }
        if self.is_failing_open {
            plan.warn("FailingOpen", self.health().message());
        }
    }

    fn each(&self) -> impl Iterator<Item = (IpAddr, &Member, &Finding)> {
        self.pool
            .members
            .iter()
            .zip(self.findings.values())
            .map(|((address, member), finding)| (*address, member, finding))
    }

    fn state(&self, member: &Member, finding: &Finding) -> State {
        match finding.readiness {
            _ if member.is_draining => State::Draining,
            Readiness::Ready if member.is_backup && self.has_primary => State::Standby,
            Readiness::Ready => State::Ready,
            _ => State::NotReady,
        }
    }

    fn count(&self, wanted: State) -> usize {
        let usable = self
            .each()
            .map(|(_, member, finding)| self.state(member, finding));
        usable
            .chain(self.pool.unusable.iter().map(|entry| entry.state))
            .filter(|state| *state == wanted)
            .count()
    }

    fn total(&self) -> usize {
        self.pool.members.len() + self.pool.unusable.len()
    }
}

fn describe(entry: &Unusable) -> String {
    let origin = entry
        .name
        .as_ref()
        .map(|name| format!(" of {name}"))
        .unwrap_or_default();
    format!("{:?}{origin} ({})", entry.address, entry.cause)
}
