//! The record of each address. The scheduler writes it, and plans read their results straight from it.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::time::Instant;

use crate::probe::{ProbeResult, ResultCounter};

/// A backend to probe.
pub struct Target {
    /// It has the backend's first traffic port.
    pub address: SocketAddr,
    /// The DNS name that the address came from.
    pub name: Option<Arc<str>>,
    /// The result to start from, if the address is new to the scheduler. One that is not confirmed is probed at once.
    pub known: ProbeResult,
    /// How much of the initial delay a pending address has served, under this process or another.
    pub waited: Duration,
}

pub struct Record {
    pub address: SocketAddr,
    pub name: Option<Arc<str>>,
    pub counter: ResultCounter,
    pub due: Instant,
    /// Its probe waits for room, or runs.
    pub is_submitted: bool,
    /// A new address is probed at once. Its later probes are spread over the period.
    pub is_new: bool,
    /// The memory that its last probe took.
    pub bytes: usize,
}

/// The records of one resource.
#[derive(Default)]
pub struct Records {
    /// Sorted by address.
    pub all: Box<[Record]>,
    pub is_late: bool,
    /// A plan has had to do without the record of some target, and is to be made again once that is there.
    pub is_awaited: bool,
}

impl Records {
    /// Returns the results to a plan that asks for `targets`.
    pub fn results_for(&mut self, targets: &[Target]) -> ProbeResults {
        let is_missing = |target: &Target| self.position(target.address).is_none();
        let lacks_any = targets.iter().any(is_missing);
        self.is_awaited |= lacks_any;
        self.results()
    }

    pub fn position(&self, address: SocketAddr) -> Option<usize> {
        (self
            .all
            .binary_search_by_key(&address, |record| record.address))
        .ok()
    }

    pub fn results(&self) -> ProbeResults {
        let result = |record: &Record| (record.address, record.counter.result.clone());
        ProbeResults {
            addresses: self.all.iter().map(result).collect(),
            is_late: self.is_late,
        }
    }
}

/// A plan holds the lock only while it copies the results, so a long plan delays no probe.
#[derive(Clone, Default)]
pub struct SharedRecords(Arc<Mutex<Records>>);

impl SharedRecords {
    pub fn lock(&self) -> MutexGuard<'_, Records> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// What the probes of one resource have found.
#[derive(Default)]
pub struct ProbeResults {
    /// Sorted by address.
    addresses: Box<[(SocketAddr, ProbeResult)]>,
    pub is_late: bool,
}

impl ProbeResults {
    pub fn of(&self, address: SocketAddr) -> Option<&ProbeResult> {
        let index = self
            .addresses
            .binary_search_by_key(&address, |(address, _)| *address)
            .ok()?;
        Some(&self.addresses[index].1)
    }
}
