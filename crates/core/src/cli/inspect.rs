//! Lets a controller's own command look at resources as a planner does: through its sources and its observers.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::slice;
use std::sync::Arc;

use anyhow::{Context as _, ensure};
use jiff::Timestamp;
use serde_json::Value;
use tokio::sync::Notify;
use tokio_util::task::AbortOnDropHandle;

use super::files::load;
use super::flags::Flags;
use super::snapshot::snapshot;
use crate::cache::{Cache, Scope};
use crate::client::{config_of, connect_for_command};
use crate::k8s::{Class, Id, Key, Object, Problem};
use crate::planner::{
    AnyPlan, Context, LastWrites, Observations, ObserverTask, Planner, Registered, Spawner, Wake,
};
use crate::simulate::inspected_cache;

/// The resources that a command looks at.
pub enum Inspected {
    /// Those in these files. A cluster is read only if `--kubeconfig` or `--context` names one.
    Files(Vec<PathBuf>),
    /// This one in the cluster, in the first `--namespace` or else in the context's.
    Named(String),
}

/// Plans each resource until its plan is no longer progressing, and returns that plan's status. Nothing is written.
pub async fn inspect<P: Planner>(
    controller: &'static str,
    crds: &[Value],
    planner: P,
    inspected: &Inspected,
    flags: &Flags,
) -> anyhow::Result<Vec<(Key, Result<P::Status, Problem>)>> {
    let planner = Registered::new(planner);
    let (files, name) = match inspected {
        Inspected::Files(files) => (files.as_slice(), None),
        Inspected::Named(name) => (&[][..], Some(name)),
    };
    let client = if name.is_some() || flags.kubeconfig.is_some() || flags.context.is_some() {
        let (config, _) = config_of(&flags.target()).await?;
        Some(connect_for_command(config, controller)?)
    } else {
        None
    };
    let namespace = (flags.namespaces.first().map(String::as_str))
        .or(client.as_ref().map(kube::Client::default_namespace))
        .unwrap_or("default");
    let manifests = load(files, crds, slice::from_ref(&planner), namespace)?;
    let kind = planner.declaration.kind();
    let ids: BTreeSet<Id> = (manifests.iter())
        .filter(|manifest| manifest.is_served)
        .map(|manifest| manifest.id.key.clone())
        .chain(name.map(|name| Key::new(namespace, name)))
        .map(|key| Id { kind, key })
        .collect();
    ensure!(!ids.is_empty(), "the files hold no {kind}");

    let cluster = match client {
        Some(client) => {
            Some(read_cluster(controller, client, &planner, &ids, name.is_some()).await?)
        }
        None => None,
    };
    let mut cache = inspected_cache(controller, &planner, cluster, &manifests);
    let mut statuses = Vec::new();
    for id in ids {
        let resource = cache
            .get(&id)
            .with_context(|| format!("{id} does not exist"))?;
        let plan = plan_with_observers(&planner, &resource, &mut cache).await;
        statuses.push((id.key, plan.map(|plan| plan.status.typed())));
    }
    Ok(statuses)
}

/// Plans `resource` after each report of an observer, until the plan is no longer progressing.
async fn plan_with_observers(
    planner: &Registered,
    resource: &Object,
    cache: &mut Cache,
) -> Result<AnyPlan, Problem> {
    let (mut observations, reported) = (Observations::default(), Arc::new(Notify::new()));
    let notify = reported.clone();
    let tasks = Tasks(Arc::new(move || notify.notify_one()));
    loop {
        let plan = planner.plan(&Context::new(
            resource,
            Timestamp::now(),
            &LastWrites::new(),
            cache,
            &mut observations,
        ))?;
        let class = plan.health.problem().map(|problem| problem.class);
        if class != Some(Class::Progressing) {
            return Ok(plan);
        }
        observations.retain_calls(|_| false);
        observations.commit(&tasks);
        reported.notified().await;
    }
}

struct Tasks(Wake);

impl Spawner for Tasks {
    fn wake(&self) -> &Wake {
        &self.0
    }

    fn spawn(&self, ObserverTask { run, .. }: ObserverTask) -> AbortOnDropHandle<()> {
        AbortOnDropHandle::new(tokio::spawn(run(self.0.clone())))
    }
}

/// Reads only the namespaces of `resources`, so that the rights of their author are enough.
async fn read_cluster(
    controller: &'static str,
    client: kube::Client,
    planner: &Registered,
    resources: &BTreeSet<Id>,
    needs_crd: bool,
) -> anyhow::Result<Cache> {
    let scope = Scope {
        namespaces: resources
            .iter()
            .map(|id| id.key.namespace.to_string())
            .collect(),
        ..Scope::default()
    };
    let planners = slice::from_ref(planner);
    let (_, cache) = snapshot(controller, client, scope, planners, needs_crd).await?;
    Ok(cache)
}
