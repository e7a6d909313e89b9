//! Whether a driver's pod is what its DaemonSet would make now.
//!
//! Kubernetes calls a pod outdated after any change to the template, even one to where it may run. So we look up the
//! template that the pod was made from, in its ControllerRevision, and compare the rest.

use std::cell::LazyCell;
use std::collections::BTreeMap;

use flotilla_core::Cached;

use super::sources::{REVISION, RevisionView};
use super::{DriverSet, digest_of};
use crate::template::normalized;

/// How a driver's pod differs from the one that would replace it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Drift {
    None,
    /// The same driver, which stays loaded while its pod restarts.
    Pod,
    Driver,
}

/// How each revision of a DaemonSet differs from its present template.
pub struct History {
    is_retired: bool,
    /// The revision of the present template, once it is among them.
    pub latest: Option<String>,
    drifts: BTreeMap<String, Drift>,
}

impl History {
    pub fn of(set: &DriverSet, revisions: &[Cached]) -> Self {
        let present = &set.template().json;
        let wanted = LazyCell::new(|| normalized(present));
        let own = revisions.iter().filter(|it| {
            it.meta
                .controller()
                .is_some_and(|(_, owner)| owner == set.name())
        });
        let mut latest = None;
        let drifts = own.filter_map(|revision| {
            // Templates are large, so they are decoded one at a time. The API server does not validate a revision's
            // data, and skipping an odd one is safe, as its pods never count as current.
            let view = revision.meta.decode::<RevisionView>().ok()?;
            let (hash, past) = (revision.label(REVISION)?, view.template());
            // A revision's template also has a patch directive, so the two are never equal as a whole.
            let is_latest = ["spec", "metadata"]
                .iter()
                .all(|part| past.json[part] == present[part]);
            if is_latest {
                latest = Some(hash.to_owned());
            }
            let drift = match digest_of(&past.spec) {
                _ if is_latest || normalized(&past.json) == *wanted => Drift::None,
                Some(digest) if Some(digest) == set.digest.as_deref() => Drift::Pod,
                _ => Drift::Driver,
            };
            Some((hash.to_owned(), drift))
        });
        let drifts = drifts.collect();
        Self {
            is_retired: set.is_retired(),
            latest,
            drifts,
        }
    }

    /// That of a pod of this revision. `None` while the revision may not have reached us yet.
    pub fn drift(&self, revision: Option<&str>) -> Option<Drift> {
        if self.is_retired {
            return Some(Drift::Driver);
        }
        revision
            .and_then(|hash| self.drifts.get(hash))
            .copied()
            .or_else(|| {
                // Every revision reaches us in order, so if the latest has, this pod's was deleted.
                self.latest.is_some().then_some(Drift::Driver)
            })
    }
}
