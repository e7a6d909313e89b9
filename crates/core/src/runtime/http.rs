//! `/healthz`, `/readyz` and `/metrics`.

use std::convert::Infallible;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use anyhow::Context;
use axum::Router;
use axum::body::Body;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use futures::stream;
use tokio::net::TcpListener;

use super::config::Config;
use super::manager::Manager;

pub(super) async fn serve(config: &Config, manager: &Arc<Manager>) -> anyhow::Result<()> {
    let health = Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(readiness));
    let scrape = Router::new().route("/metrics", get(metrics));
    let (health_address, metrics_address) = (config.health_address, config.metrics_address);
    let servers = if health_address == metrics_address {
        vec![(
            "--metrics-bind-address",
            metrics_address,
            health.merge(scrape),
        )]
    } else {
        vec![
            ("--health-probe-bind-address", health_address, health),
            ("--metrics-bind-address", metrics_address, scrape),
        ]
    };
    for (flag, address, router) in servers {
        let Some(address) = address else { continue };
        let listener = bind(address)
            .await
            .with_context(|| format!("cannot listen on {address}; choose another with {flag}"))?;
        let server = axum::serve(listener, router.with_state(manager.clone())).into_future();
        manager
            .cluster
            .supervisor
            .spawn(format!("the server on {address}"), server);
    }
    Ok(())
}

/// `:PORT` means every address of both families, or of IPv4 alone on a host without IPv6.
async fn bind(address: SocketAddr) -> std::io::Result<TcpListener> {
    match TcpListener::bind(address).await {
        Err(_) if address.is_ipv6() && address.ip().is_unspecified() => {
            TcpListener::bind((Ipv4Addr::UNSPECIFIED, address.port())).await
        }
        bound => bound,
    }
}

async fn readiness(State(manager): State<Arc<Manager>>) -> (StatusCode, String) {
    match manager.cluster.obstacles().as_slice() {
        [] => (StatusCode::OK, "ok\n".to_owned()),
        obstacles => (StatusCode::SERVICE_UNAVAILABLE, obstacles.join("\n") + "\n"),
    }
}

async fn metrics(State(manager): State<Arc<Manager>>) -> Response {
    match manager.metrics.render(
        manager.kind_metrics(),
        &manager.cluster.silences(),
        &manager.cluster.shared.cache,
    ) {
        Ok(pieces) => {
            let page = Body::from_stream(stream::iter(pieces.map(Ok::<_, Infallible>)));
            ([(header::CONTENT_TYPE, prometheus::TEXT_FORMAT)], page).into_response()
        }
        Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()).into_response(),
    }
}
