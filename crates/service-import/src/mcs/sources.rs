//! Which clusters offer a service, and how each of them is doing. An outage changes what is believed of a peer's
//! endpoints, and never its offer.

use std::collections::BTreeSet;

use flotilla_core::{Export, Member, Object, Outage, Plan};
use jiff::Timestamp;

use super::merge::{Merged, merge};
use super::offer::Offer;
use super::record::{Absence, Record};
use super::settings::{Settings, after};
use super::views::{Service, ServiceExport};

/// The cause of an outage in which no attempt has ended yet.
pub const NO_ANSWER: &str = "its API server cannot be reached";

pub struct SourceCluster<'a> {
    pub cluster: String,
    /// `None` once its Secret has gone.
    pub member: Option<&'a Member>,
    pub offer: Offer,
    pub absence: Option<Absence>,
    /// It has been lost for so long that its addresses may be other pods' by now.
    pub is_expired: bool,
    /// Its slices are in the cache. Otherwise our stored copies stand in for them.
    pub is_read: bool,
}

impl SourceCluster<'_> {
    pub fn is_local(&self) -> bool {
        self.member.is_some_and(|member| member.is_local)
    }

    pub fn has_endpoints(&self) -> bool {
        self.member.is_some() && !self.is_expired
    }
}

pub struct Sources<'a> {
    settings: &'a Settings,
    now: Timestamp,
    /// The oldest offer is first.
    pub all: Vec<SourceCluster<'a>>,
    /// When the next grace or expiry ends.
    due: Option<Timestamp>,
}

impl<'a> Sources<'a> {
    /// `exports` are the members' exports of the service, and `import` is its import in this cluster.
    pub fn gather(
        settings: &'a Settings,
        members: &'a [Member],
        exports: &[Export<ServiceExport, Service>],
        import: Option<&Object>,
        now: Timestamp,
    ) -> Self {
        let record = Record::of(import);
        let mut sources = Self {
            settings,
            now,
            all: Vec::new(),
            due: None,
        };
        for member in members {
            let export = exports.iter().find(|it| it.cluster == member.name);
            sources.add_member(member, export, &record);
        }
        for cluster in record.clusters() {
            if members.iter().all(|member| *member.name != *cluster) {
                sources.add_former(cluster, &record);
            }
        }
        sources.rank();
        sources
    }

    fn add_member(
        &mut self,
        member: &'a Member,
        export: Option<&Export<ServiceExport, Service>>,
        record: &Record,
    ) {
        let outage = member.outage.filter(|_| !member.is_local);
        let is_known = export.map_or(member.has_synced, |export| export.is_read);
        let export = export.filter(|export| export.is_read);
        let listed = || Some(Offer::of(export?).ok()?.0);
        // A list that broke off has left the cache half new, so during an outage the record comes first.
        let offer = match is_known && outage.is_none() {
            true => listed(),
            false => record.offer(&member.name).or_else(listed),
        };
        let Some(offer) = offer else { return };
        let absence = outage.and_then(|outage| self.loss(outage, record.absence(&member.name)));
        let is_expired = match (&absence, self.settings.expiry) {
            (Some(Absence::Lost { since, .. }), Some(expiry)) => {
                self.has_come(after(*since, expiry))
            }
            _ => false,
        };
        self.all.push(SourceCluster {
            cluster: member.name.to_string(),
            member: Some(member),
            offer,
            absence,
            is_expired,
            is_read: export.is_some(),
        });
    }

    /// A loss that is recorded goes on, so that a restart gives no second grace.
    fn loss(&mut self, outage: Outage, recorded: Option<&Absence>) -> Option<Absence> {
        let (since, earlier_cause) = match recorded {
            Some(Absence::Lost { since, cause }) => (*since, cause.as_str()),
            _ if self.has_come(self.settings.end_of_grace(outage)) => (outage.since, NO_ANSWER),
            _ => return None,
        };
        let cause = outage.cause.unwrap_or(earlier_cause).to_owned();
        Some(Absence::Lost { since, cause })
    }

    /// The offer outlasts the Secret by the grace, so that an import keeps its address if the Secret is made anew.
    fn add_former(&mut self, cluster: &str, record: &Record) {
        let since = match record.absence(cluster) {
            Some(Absence::Left { since }) => *since,
            _ => self.now,
        };
        if !self.has_come(after(since, self.settings.grace))
            && let Some(offer) = record.offer(cluster)
        {
            self.all.push(SourceCluster {
                cluster: cluster.to_owned(),
                member: None,
                offer,
                absence: Some(Absence::Left { since }),
                is_expired: false,
                is_read: false,
            });
        }
    }

    /// Whether `time` has come. If not, the plan is due again then.
    fn has_come(&mut self, time: Timestamp) -> bool {
        if time > self.now {
            self.due = Some(self.due.map_or(time, |due| due.min(time)));
        }
        time <= self.now
    }

    /// Puts the oldest first. One export under two names is one cluster, and counts under the name that serves best.
    fn rank(&mut self) {
        self.all.sort_by_cached_key(|source| {
            let SourceCluster { offer, cluster, .. } = source;
            let has_left = source.member.is_none();
            let worth = (!source.is_local(), has_left, source.absence.is_some());
            (offer.created, offer.uid.clone(), worth, cluster.clone())
        });
        let mut seen = BTreeSet::new();
        self.all.retain(|it| seen.insert(it.offer.uid.clone()));
    }

    pub fn merged(&self) -> Option<Merged<'_>> {
        let offers = self.all.iter();
        let offers = Vec::from_iter(offers.map(|it| (&*it.cluster, &it.offer.properties)));
        merge(&offers, &self.settings.families)
    }

    pub fn record(&self) -> Record {
        let mut record = Record::default();
        for source in &self.all {
            record.add(&source.cluster, &source.offer, source.absence.clone());
        }
        record
    }

    /// Has `plan` made again when a grace or an expiry ends.
    pub fn schedule<S>(&self, plan: &mut Plan<S>) {
        if let Some(due) = self.due {
            plan.requeue_at(due);
        }
    }
}
