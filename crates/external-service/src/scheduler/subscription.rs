//! How a plan asks for probes. A resource keeps its group in the scheduler while its probe is unchanged, so an edit of
//! the addresses loses no count and no result.

use std::hash::BuildHasher;
use std::sync::Arc;

use flotilla_core::{Context, Subscription, Wake};

use super::records::{ProbeResults, SharedRecords, Target};
use super::schedule::Subscriber;
use super::worker::Command;
use super::{Owner, Scheduler};
use crate::probe::Settings;

/// Has these addresses probed for as long as plans go on asking, and returns what has been found so far.
/// When `confirms` changes, the probes start afresh from what the targets know.
pub fn probe(
    scheduler: &Arc<Scheduler>,
    settings: &Arc<Settings>,
    confirms: bool,
    targets: Vec<Target>,
    context: &Context<'_>,
) -> ProbeResults {
    if targets.is_empty() {
        return ProbeResults::default();
    }
    let resource = context.resource();
    let settings_id = scheduler.hasher.hash_one(settings);
    let request = Probes {
        scheduler: scheduler.clone(),
        owner: scheduler.owner(resource, (settings_id, confirms)),
        settings: settings.clone(),
        settings_id,
        targets,
    };
    context.subscribe(request).flatten().unwrap_or_default()
}

struct Probes {
    scheduler: Arc<Scheduler>,
    owner: Owner,
    settings: Arc<Settings>,
    settings_id: u64,
    targets: Vec<Target>,
}

/// Keeps a group in the scheduler until it is dropped.
struct GroupHandle {
    scheduler: Arc<Scheduler>,
    owner: Owner,
    records: SharedRecords,
    /// A hash of the addresses and names that the scheduler was last given.
    assigned: u64,
}

impl Subscription for Probes {
    type Handle = GroupHandle;
    /// `None` if the group is that of another probe.
    type Report = Option<ProbeResults>;

    fn report(&self, group: &GroupHandle) -> Self::Report {
        (group.owner == self.owner).then(|| group.records.lock().results_for(&self.targets))
    }

    fn renew(self, group: Option<GroupHandle>, wake: &Wake) -> GroupHandle {
        let Self {
            scheduler,
            owner,
            targets,
            ..
        } = self;
        let addresses = Vec::from_iter(targets.iter().map(|it| (it.address, &it.name)));
        let assigned = scheduler.hasher.hash_one(addresses);
        let records = match group.filter(|group| group.owner == owner) {
            Some(mut group) => {
                if std::mem::replace(&mut group.assigned, assigned) != assigned {
                    scheduler.send(Command::Assign(owner, targets));
                }
                return group;
            }
            None => SharedRecords::default(),
        };
        let subscriber = Subscriber {
            settings: self.settings,
            settings_id: self.settings_id,
            records: records.clone(),
            wake: wake.clone(),
        };
        scheduler.send(Command::Add(owner, subscriber, targets));
        GroupHandle {
            scheduler,
            owner,
            records,
            assigned,
        }
    }
}

impl Drop for GroupHandle {
    fn drop(&mut self) {
        self.scheduler.send(Command::Remove(self.owner));
    }
}
