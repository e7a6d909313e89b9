//! A controller's life from start-up to shutdown.

use std::sync::Arc;

use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use super::config::Config;
use super::election::Election;
use super::manager::Manager;
use super::{http, scheduler};
use crate::cache::Scope;
use crate::client::connect;
use crate::k8s::names;
use crate::planner::Registered;
use crate::telemetry::{Metrics, VERSION};

/// Runs until a signal, the loss of the lease, or the end of a task that the controller cannot do without.
pub(crate) async fn run_controller(
    config: Config,
    planners: Vec<Registered>,
) -> anyhow::Result<()> {
    let Config { name, scope, .. } = &config;
    let shutdown = shutdown_on_signal()?;
    let metrics = Arc::new(Metrics::new()?);
    let client = connect(&config.target, name, metrics.clone()).await?;
    tracing::info!(controller = name, version = VERSION, namespaces = ?scope.namespaces, selector = scope.selector, "starting");
    let election = config.lease.as_ref().map(|lease| {
        let namespace = lease
            .namespace
            .clone()
            .unwrap_or_else(|| client.default_namespace().to_owned());
        let lease_name = lease
            .name
            .clone()
            .unwrap_or_else(|| lease_name(name, scope));
        Election::new(client.clone(), namespace, lease_name, lease.renew_deadline)
    });
    let manager = Manager::start(name, client, scope.clone(), planners, metrics);
    http::serve(&config, &manager).await?;
    tokio::select! {
        result = lead_when_elected(&manager, election, &shutdown) => result,
        failure = manager.cluster.supervisor.failure() => Err(failure),
    }
}

async fn lead_when_elected(
    manager: &Arc<Manager>,
    mut election: Option<Election>,
    shutdown: &CancellationToken,
) -> anyhow::Result<()> {
    if shutdown
        .run_until_cancelled(manager.cluster.wait_for_sync())
        .await
        .is_none()
    {
        return Ok(());
    }
    let lead = async {
        tracing::info!("leading");
        manager.metrics.leader.set(1);
        scheduler::lead(manager, shutdown).await;
    };
    let Some(election) = &mut election else {
        lead.await;
        return Ok(());
    };
    if let Some(deadline) = shutdown.run_until_cancelled(election.acquire()).await {
        manager.cluster.shared.api.write_deadline.set(deadline);
        tokio::select! {
            () = lead => {}
            lost = election.hold(deadline, &manager.cluster.shared.api) => return Err(lost),
        }
    }
    // Calls outlive their passes, and the next leader may start as soon as the lease is released.
    let api = &manager.cluster.shared.api;
    api.write_deadline.set(tokio::time::Instant::now());
    election.release().await;
    Ok(())
}

/// Instances that serve different resources must not wait for each other.
fn lease_name(name: &str, scope: &Scope) -> String {
    let base = format!("flotilla-{name}");
    if scope.namespaces.is_empty() && scope.selector.is_none() {
        return base;
    }
    let namespaces: Vec<&str> = scope.namespaces.iter().map(String::as_str).collect();
    names::hashed(
        &base,
        &format!(
            "{}/{}",
            namespaces.join(","),
            scope.selector.as_deref().unwrap_or_default()
        ),
    )
}

fn shutdown_on_signal() -> std::io::Result<CancellationToken> {
    let shutdown = CancellationToken::new();
    for kind in [SignalKind::terminate(), SignalKind::interrupt()] {
        let (mut signals, shutdown) = (signal(kind)?, shutdown.clone());
        tokio::spawn(async move {
            signals.recv().await;
            tracing::info!("stopping");
            shutdown.cancel();
        });
    }
    Ok(shutdown)
}
