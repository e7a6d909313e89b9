//! What the scheduler reports to a plan.

use std::net::IpAddr;

use crate::probe::Readiness;

#[derive(Clone, PartialEq)]
pub struct ProbeResult {
    pub readiness: Readiness,
    /// When the certificate that was last verified expires, in Unix seconds.
    pub certificate_expiry: Option<i64>,
}

/// What the probes of one resource have found.
#[derive(Default, PartialEq)]
pub struct ProbeResults {
    /// Sorted by address.
    pub(super) addresses: Box<[(IpAddr, ProbeResult)]>,
    pub is_late: bool,
}

impl ProbeResults {
    pub fn of(&self, address: IpAddr) -> Option<&ProbeResult> {
        let index = self
            .addresses
            .binary_search_by_key(&address, |(address, _)| *address)
            .ok()?;
        Some(&self.addresses[index].1)
    }
}
