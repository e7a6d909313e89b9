//! Which peers there are. That follows from the Secrets in the same step as they are cached, so no plan can see a Secret
//! without its peer, and take that peer for gone.

use std::collections::BTreeMap;
use std::sync::Arc;

use tokio::sync::watch;

use super::access::Access;
use super::exported::{ExportedObjects, MAX_PEER_BYTES};
use super::member::MemberState;
use super::spec::{ClusterSetSpec, PEER_LABEL};
use crate::cache::store::StoreId;
use crate::k8s::{Object, names};

const MAX_PEERS: usize = 32;

/// What became of a Secret that has the peers' label.
#[derive(Clone, Debug, PartialEq)]
pub enum SecretUse {
    /// It gives access to the peer of this name.
    Peer(Arc<str>),
    /// It names this cluster, so that all clusters can have the same Secrets.
    Own,
    /// Holds the cause, which quotes none of the Secret's data.
    Refused(String),
}

pub(crate) struct Members {
    pub spec: Arc<ClusterSetSpec>,
    pub secrets: StoreId,
    /// The namespaces that are watched in each member. The empty one stands for all.
    pub namespaces: Vec<String>,
    pub by_name: BTreeMap<Arc<str>, MemberState>,
    pub uses: BTreeMap<Arc<str>, SecretUse>,
    /// Is notified when a member comes or goes, or its access or its contact changes.
    pub changes: watch::Sender<()>,
}

impl Members {
    pub fn new(spec: Arc<ClusterSetSpec>, secrets: StoreId, namespaces: Vec<String>) -> Self {
        let objects = ExportedObjects::new(&spec, &namespaces, usize::MAX);
        let local = MemberState::new(spec.local.clone(), true, objects);
        Self {
            by_name: [(spec.local.clone(), local)].into(),
            uses: BTreeMap::new(),
            changes: watch::Sender::new(()),
            spec,
            secrets,
            namespaces,
        }
    }

    /// Makes the peers agree with all the labelled `secrets`.
    pub fn follow<'a>(&mut self, secrets: impl Iterator<Item = &'a Arc<Object>>) {
        let mut secrets: Vec<_> = secrets.filter(|secret| !secret.deleting).collect();
        secrets.sort_by_key(|secret| (secret.created(), secret.name()));
        let mut chosen = BTreeMap::<&str, &str>::new();
        self.uses.clear();
        for secret in secrets {
            let Some(peer) = secret.label(PEER_LABEL) else {
                continue;
            };
            let used = if *self.spec.local == *peer {
                SecretUse::Own
            } else if !names::is_label(peer) {
                SecretUse::Refused(format!(
                    "the label {PEER_LABEL} must be one lower-case DNS label, and is {peer:?}"
                ))
            } else if let Some(older) = chosen.get(peer) {
                SecretUse::Refused(format!("the older Secret {older} also names {peer}"))
            } else if chosen.len() == MAX_PEERS {
                SecretUse::Refused(format!("the limit is {MAX_PEERS} peers"))
            } else {
                chosen.insert(peer, secret.name());
                self.admit(peer.into(), secret)
            };
            self.uses.insert(secret.key.name.clone(), used);
        }
        self.by_name
            .retain(|name, state| state.member.is_local || chosen.contains_key(&**name));
        self.changes.send_replace(());
    }

    /// A refused Secret still names its peer, which keeps the access that it had.
    fn admit(&mut self, name: Arc<str>, secret: &Object) -> SecretUse {
        let state = self.by_name.entry(name.clone()).or_insert_with(|| {
            let objects = ExportedObjects::new(&self.spec, &self.namespaces, MAX_PEER_BYTES);
            MemberState::new(name.clone(), false, objects)
        });
        let view = secret.decode().map_err(|problem| problem.message);
        match view.and_then(|view| Access::from_secret(&view)) {
            Ok(access) => {
                state.set_access(access);
                SecretUse::Peer(name)
            }
            Err(cause) => {
                if let (None, Some(outage)) = (&state.access, &mut state.member.outage) {
                    outage.cause = Some("its Secret is refused");
                }
                SecretUse::Refused(cause)
            }
        }
    }
}
