//! Which resource is in charge of the GPU nodes: a ClusterPolicy, a GPUCluster, or neither.

use std::sync::Arc;

use flotilla_core::{Context, Declaration, Object, Problem, Source};

use crate::api::{CLAIMS_FINALIZER, gpu_clusters, nvidia_drivers, policies};
use crate::support::CLUSTER_VERSION;

pub enum Authority {
    Policy(Arc<Object>),
    Cluster(Arc<Object>),
    Nobody,
}

impl Authority {
    /// The oldest of either kind, so that a new resource never stops one that works. A GPUCluster stays in charge while
    /// it is being deleted, as its operands stay too.
    pub fn read(context: &Context<'_>) -> Result<Self, Problem> {
        let oldest = |source: Source, counts: fn(&Object) -> bool| {
            let listed = context.optional(|| context.list(&source)).last_known()?;
            let all = listed.into_iter().flatten().map(|it| it.meta);
            Ok::<_, Problem>(all.filter(|it| counts(it)).min_by_key(|it| it.created()))
        };
        let policy = oldest(policies(), |policy| !policy.deleting)?;
        let cluster = oldest(gpu_clusters(), |cluster| {
            !cluster.deleting || cluster.has_finalizer(CLAIMS_FINALIZER)
        })?;
        // Ages are in whole seconds. Of two that are equally old, the one that was acted on goes on.
        let is_first = |cluster: &Object, policy: &Object| {
            cluster.created() < policy.created()
                || (cluster.created() == policy.created()
                    && cluster.has_finalizer(CLAIMS_FINALIZER))
        };
        Ok(match (policy, cluster) {
            (Some(policy), Some(cluster)) if !is_first(&cluster, &policy) => Self::Policy(policy),
            (_, Some(cluster)) => Self::Cluster(cluster),
            (Some(policy), None) => Self::Policy(policy),
            (None, None) => Self::Nobody,
        })
    }
}

/// Declares what every planner reads to learn whether it is to act.
pub fn watch_resources(declaration: Declaration) -> Declaration {
    declaration
        .watches(policies())
        .watches(gpu_clusters())
        .watches(nvidia_drivers())
        .watches(<Source>::new(CLUSTER_VERSION))
}
