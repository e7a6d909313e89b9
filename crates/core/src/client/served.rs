//! Which version the cluster serves of each kind that has several.

use std::collections::BTreeMap;

use tokio::sync::watch;

use crate::k8s::Kind;

type Versions = BTreeMap<&'static Kind, &'static str>;

/// A kind counts as served at its preferred version until a list has shown otherwise.
#[derive(Default)]
pub(crate) struct ServedVersions(watch::Sender<Versions>);

impl ServedVersions {
    pub fn of(&self, kind: &Kind) -> Kind {
        self.0
            .borrow()
            .get(kind)
            .map_or(*kind, |version| kind.at(version))
    }

    pub fn set(&self, kind: &'static Kind, version: &'static str) {
        if self.of(kind).version != version {
            tracing::info!(%kind, version, "using the first version that the cluster serves");
            self.0.send_modify(|versions| {
                versions.insert(kind, version);
            });
        }
    }

    pub fn changes(&self) -> watch::Receiver<Versions> {
        self.0.subscribe()
    }
}
