//! The rules by which the active backend is chosen.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};

use super::record::Record;
use crate::plan::backend_state::BackendId;
use crate::probe::{ProbeResult, Readiness};

/// The annotation by which a user forces a move.
pub const ACTIVATE: &str = "flotilla.dev/activate";

#[derive(Clone)]
pub struct Candidate<'a> {
    pub address: SocketAddr,
    pub result: &'a ProbeResult,
    pub is_backup: bool,
    pub is_draining: bool,
    /// It has left DNS, and stays only until its name's new addresses have a verdict.
    pub is_leaving: bool,
    /// The place of its entry in the spec.
    pub position: usize,
}

impl Candidate<'_> {
    fn passes(&self) -> bool {
        self.result.readiness == Readiness::Ready && !self.is_draining
    }

    /// It passes, and that is not only what an earlier process or another probe had found.
    fn surely_passes(&self) -> bool {
        self.passes() && self.result.is_confirmed
    }

    /// Its probe passes, even if it is draining.
    fn is_surely_healthy(&self) -> bool {
        self.result.readiness == Readiness::Ready && self.result.is_confirmed
    }

    fn is_probed(&self) -> bool {
        self.result.is_confirmed || self.result.no_verdict.is_some()
    }
}

/// All that a choice depends on, beside the record.
pub struct Selection<'a> {
    pub candidates: Vec<Candidate<'a>>,
    /// Backends that are listed, and cannot be chosen because of their address family.
    pub of_other_family: BTreeSet<SocketAddr>,
    /// Addresses that are listed, and that the guard denies.
    pub denied: &'a BTreeSet<IpAddr>,
    /// The backends that the slices now give traffic.
    pub published: &'a BTreeSet<SocketAddr>,
    /// The probe has `role: primary`.
    pub follows_primary: bool,
    /// More candidates may be about to appear, from DNS or from the guard.
    pub is_gathering: bool,
    /// Some entry of the spec stands for no usable address at the moment.
    pub has_gaps: bool,
    /// The value of [`ACTIVATE`].
    pub request: Option<&'a str>,
    pub target_port: u16,
}

#[derive(Debug)]
pub struct Choice {
    pub record: Record,
    /// The backend that takes traffic. Until there is a record, that may be one that had it before.
    pub serving: Option<SocketAddr>,
    /// Why none takes traffic although some pass.
    pub obstacle: Option<Obstacle>,
    pub activation: Option<Activation>,
}

#[derive(Debug, PartialEq)]
pub enum Obstacle {
    /// Some backends have yet to be probed.
    Waiting,
    SeveralPrimaries,
    NoSuccessor,
}

/// The answer to [`ACTIVATE`].
#[derive(Debug, PartialEq)]
pub enum Activation {
    Granted(SocketAddr),
    Refused(&'static str),
}

impl Selection<'_> {
    pub fn choose(&self, previous: Option<&Record>) -> Choice {
        // A choice that was made without regard to roles may have fallen on a replica, so it does not count for them.
        let mut record = match previous {
            Some(record) if self.follows_primary && record.follows_primary => record.clone(),
            _ => Record {
                active: previous
                    .and_then(|it| it.active)
                    .filter(|_| !self.follows_primary),
                follows_primary: self.follows_primary,
                ..Record::default()
            },
        };
        let activation = self.request.and_then(|request| self.answer(request));
        let next = match (&activation, record.active) {
            (Some(Activation::Granted(next)), _) => Ok(Some(*next)),
            (_, Some(active)) if self.find(active).is_some_and(Candidate::passes) => {
                Ok(Some(active))
            }
            (_, Some(active)) if self.follows_primary => self.successor(active, &record),
            (_, Some(_)) => Ok(best(self.passing().filter(|it| it.is_probed()))),
            (_, None) => self.first_choice(),
        };
        let all = (self.candidates.iter().map(|it| it.address))
            .chain(self.of_other_family.iter().copied())
            .collect();
        if let Ok(Some(next)) = next
            && record.active != Some(next)
        {
            // A rival that was promoted too has now lost, and must not get the traffic at the winner's first stall.
            for rival in &self.candidates {
                if rival.address != next && rival.is_surely_healthy() {
                    record.successors.remove(&rival.address);
                }
            }
            let is_former_listed = self.has_active(&record);
            record.activate(next, &all, is_former_listed);
        }
        if self.follows_primary {
            self.update_sets(&mut record, &all);
        }
        Choice {
            serving: match next {
                Ok(next) => next,
                Err(Obstacle::Waiting) if record.active.is_none() => self.incumbent(),
                Err(_) => None,
            },
            obstacle: next.err(),
            record,
            activation,
        }
    }

    /// With no record, a choice made before every backend has been probed could miss a second primary.
    fn first_choice(&self) -> Result<Option<SocketAddr>, Obstacle> {
        if self.is_gathering || !self.candidates.iter().all(Candidate::is_probed) {
            return Err(Obstacle::Waiting);
        }
        match self.incumbent() {
            Some(incumbent) if self.published.len() == 1 => Ok(Some(incumbent)),
            _ if self.follows_primary => sole(self.passing().filter(|it| it.surely_passes())),
            _ => Ok(best(self.passing())),
        }
    }

    /// The backend that keeps the traffic which it had before there was a record. Of several primaries, none does.
    fn incumbent(&self) -> Option<SocketAddr> {
        let published = self
            .passing()
            .filter(|it| self.published.contains(&it.address));
        best(published).filter(|_| !self.follows_primary || self.published.len() == 1)
    }

    /// Passing is not enough to follow a primary. Otherwise a short stall would move the traffic for good to a former
    /// primary, or to an empty server.
    fn successor(
        &self,
        active: SocketAddr,
        record: &Record,
    ) -> Result<Option<SocketAddr>, Obstacle> {
        let has_left = !self.is_listed(active);
        let eligible = || {
            self.candidates.iter().filter(|it| {
                let takes_its_place = has_left && record.is_new(it.address);
                !it.is_draining && (record.successors.contains(&it.address) || takes_its_place)
            })
        };
        let others = || self.passing().filter(|it| it.result.is_confirmed);
        match sole(eligible().filter(|it| it.surely_passes()))? {
            // After a restart the first to answer may not be the only one that was promoted.
            Some(_) if self.is_gathering || !eligible().all(Candidate::is_probed) => {
                Err(Obstacle::Waiting)
            }
            None if others().next().is_some() => Err(Obstacle::NoSuccessor),
            next => Ok(next),
        }
    }

    fn update_sets(&self, record: &mut Record, all: &BTreeSet<SocketAddr>) {
        for Candidate {
            address, result, ..
        } in &self.candidates
        {
            if result.is_confirmed && matches!(result.readiness, Readiness::OtherRole(_)) {
                record.add_successor(*address);
            }
        }
        // A backend that is missing only because its name cannot be resolved has not left.
        if !self.has_gaps {
            record.successors.retain(|backend| all.contains(backend));
        }
        if !self.has_active(record) {
            return;
        }
        let mut staying = self.candidates.iter().filter(|it| !it.is_leaving);
        record.has_had_replica |= staying.any(|it| record.successors.contains(&it.address));
        record.note_returns(all);
        if !self.has_gaps {
            record.note_departures(all);
        }
    }

    /// Returns `None` while the backend has yet to be probed.
    fn answer(&self, request: &str) -> Option<Activation> {
        let refuse = |cause| Some(Activation::Refused(cause));
        let Ok(id) = request.trim().parse::<BackendId>() else {
            return refuse("it is not of the form ADDRESS or ADDRESS:PORT");
        };
        let exact = id.at(self.target_port);
        let is_named = |it: &&Candidate<'_>| match id.port {
            Some(_) => it.address == exact,
            None => it.address.ip() == exact.ip(),
        };
        match Vec::from_iter(self.candidates.iter().filter(is_named))[..] {
            [] if self.is_gathering => None,
            [] => refuse("it is not a backend that can be used"),
            [named] if named.is_draining => refuse("it is draining"),
            [named] if named.surely_passes() => Some(Activation::Granted(named.address)),
            [named] if named.is_probed() => refuse("it does not pass its probe"),
            [_] => None,
            _ => refuse("several backends have that address, so add the port"),
        }
    }

    fn find(&self, address: SocketAddr) -> Option<&Candidate<'_>> {
        self.candidates.iter().find(|it| it.address == address)
    }

    /// Whether the spec or DNS still names this backend.
    fn is_listed(&self, address: SocketAddr) -> bool {
        self.find(address).is_some_and(|it| !it.is_leaving)
            || self.of_other_family.contains(&address)
            || self.denied.contains(&address.ip())
    }

    fn has_active(&self, record: &Record) -> bool {
        record.active.is_some_and(|active| self.is_listed(active))
    }

    fn passing(&self) -> impl Iterator<Item = &Candidate<'_>> {
        self.candidates.iter().filter(|it| it.passes())
    }
}

/// The first in the spec's order and then by address, with backups last.
fn best<'a>(candidates: impl Iterator<Item = &'a Candidate<'a>>) -> Option<SocketAddr> {
    let best = candidates.min_by_key(|it| (it.is_backup, it.position, it.address));
    best.map(|it| it.address)
}

fn sole<'a>(
    mut primaries: impl Iterator<Item = &'a Candidate<'a>>,
) -> Result<Option<SocketAddr>, Obstacle> {
    match (primaries.next(), primaries.next()) {
        (first, None) => Ok(first.map(|it| it.address)),
        _ => Err(Obstacle::SeveralPrimaries),
    }
}
