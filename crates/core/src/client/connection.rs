//! The connection to the API server.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Context;
use http::{HeaderValue, Method, Request, Response, StatusCode, header};
use kube::client::Body;
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};

use super::proxy::{api_client, config_from};
use crate::telemetry::{Metrics, VERSION};

/// The longest wait after a 429. It is well within the time that a request, or a renewal of the lease, may take.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(5);

/// Watches that died together are noticed within a few seconds of each other, and one new pool serves them all.
const MIN_POOL_AGE: Duration = Duration::from_secs(5);

/// Marks a request that is to go over a new connection. All later requests use new connections too.
#[derive(Clone)]
pub(crate) struct Reconnect;

/// Which cluster to connect to. By default it is the one that kubectl would choose, or else the pod's own.
pub(crate) struct Target {
    pub kubeconfig: Option<PathBuf>,
    pub context: Option<String>,
}

/// Makes a client that counts its requests, and waits when it is told to.
pub(crate) async fn connect(
    target: &Target,
    controller: &str,
    metrics: Arc<Metrics>,
) -> anyhow::Result<Client> {
    let (config, _) = config_of(target).await?;
    connect_with(config, controller, metrics)
}

/// Returns the configuration, and the name of the context that it came from.
pub(crate) async fn config_of(target: &Target) -> anyhow::Result<(Config, String)> {
    let choose = async |kubeconfig: Kubeconfig| {
        let context = (target.context.clone()).or_else(|| kubeconfig.current_context.clone());
        let options = KubeConfigOptions {
            context,
            ..KubeConfigOptions::default()
        };
        let config = config_from(kubeconfig, &options).await?;
        anyhow::Ok((config, options.context.unwrap_or_default()))
    };
    if let Some(path) = &target.kubeconfig {
        let kubeconfig = Kubeconfig::read_from(path)
            .with_context(|| format!("cannot read {}", path.display()))?;
        return choose(kubeconfig)
            .await
            .with_context(|| format!("cannot use {}", path.display()));
    }
    match async { choose(Kubeconfig::read()?).await }.await {
        Ok(chosen) => Ok(chosen),
        Err(error) if target.context.is_some() => Err(error.context("cannot use the kubeconfig")),
        Err(error) => {
            let config = Config::incluster().with_context(|| {
                format!("no cluster to talk to: run in a pod, or give --kubeconfig: {error}")
            })?;
            Ok((config, "in-cluster".to_owned()))
        }
    }
}

/// Makes a client for a command, which serves no metrics.
pub(crate) fn connect_for_command(config: Config, controller: &str) -> anyhow::Result<Client> {
    connect_with(config, controller, Arc::new(Metrics::new()?))
}

/// Gives `config` the settings that all our clients have.
pub(super) fn configure(config: &mut Config, controller: &str) -> anyhow::Result<()> {
    // The built-in retry can hold one call for minutes. Ours is per child, and shows in the status.
    config.default_retry = false;
    let agent = HeaderValue::from_str(&format!("flotilla-{controller}/{VERSION}"))?;
    config.headers.push((header::USER_AGENT, agent));
    Ok(())
}

fn connect_with(
    mut config: Config,
    controller: &str,
    metrics: Arc<Metrics>,
) -> anyhow::Result<Client> {
    configure(&mut config, controller)?;
    let namespace = config.default_namespace.clone();
    let mut inner = api_client(config.clone()).context("cannot set up the API client")?;
    let mut connected = Instant::now();
    let counting = tower::service_fn(move |request: Request<Body>| {
        if request.extensions().get::<Reconnect>().is_some()
            && connected.elapsed() > MIN_POOL_AGE
            && let Ok(fresh) = api_client(config.clone())
        {
            (inner, connected) = (fresh, Instant::now());
        }
        let (inner, metrics, verb) = (inner.clone(), metrics.clone(), verb(&request));
        // A disruption budget answers 429 too, which says nothing of the server's load.
        let is_eviction = request.uri().path().ends_with("/eviction");
        async move {
            let response = inner.send(request).await;
            let code = response.as_ref().map_or("error".to_owned(), |response| {
                response.status().as_str().to_owned()
            });
            metrics.api_requests.with_label_values(&[verb, &code]).inc();
            // The pass keeps its slot while we wait, so an overloaded server gets fewer requests from all passes.
            if let Some(delay) = response
                .as_ref()
                .ok()
                .and_then(retry_after)
                .filter(|_| !is_eviction)
            {
                tokio::time::sleep(delay).await;
            }
            response
        }
    });
    Ok(Client::new(counting, namespace))
}

fn retry_after(response: &Response<Body>) -> Option<Duration> {
    let seconds = response
        .headers()
        .get(header::RETRY_AFTER)?
        .to_str()
        .ok()?
        .parse()
        .ok()?;
    (response.status() == StatusCode::TOO_MANY_REQUESTS)
        .then(|| Duration::from_secs(seconds).min(MAX_RETRY_AFTER))
}

/// The verb as RBAC and the audit log know it. A running controller's lists are all paged, so a limit tells them from gets.
fn verb(request: &Request<Body>) -> &'static str {
    let has = |parameter: &str| {
        request
            .uri()
            .query()
            .is_some_and(|query| query.split('&').any(|pair| pair.starts_with(parameter)))
    };
    match *request.method() {
        Method::GET if has("watch=") => "watch",
        Method::GET if has("limit=") => "list",
        Method::POST => "create",
        Method::PUT => "update",
        Method::PATCH => "patch",
        Method::DELETE => "delete",
        _ => "get",
    }
}
