//! The proxy between us and the API server: the kubeconfig's `proxy-url` whatever `NO_PROXY` says, or else the variables'.

use hyper_timeout::TimeoutConnector;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use kube::client::{Body, ConfigExt};
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};
use tower::{BoxError, ServiceBuilder};

use super::connector::Connector;
use super::rules::{Proxies, Setting};

/// A connection that has carried a list keeps its buffer, which would otherwise grow to half a megabyte. This also
/// limits the headers of a response.
const MAX_BUFFER: usize = 32 << 10;

/// Loads a kubeconfig so that `proxy_url` is the kubeconfig's own, or `None`. kube would fill it from `HTTPS_PROXY`,
/// and fail on a value that it cannot parse, even for a server that `NO_PROXY` exempts.
pub(crate) async fn config_from(
    mut kubeconfig: Kubeconfig,
    options: &KubeConfigOptions,
) -> anyhow::Result<Config> {
    const UNSET: &str = "unset:0";
    for cluster in kubeconfig
        .clusters
        .iter_mut()
        .filter_map(|named| named.cluster.as_mut())
    {
        cluster.proxy_url = cluster
            .proxy_url
            .take()
            .filter(|url| !url.is_empty())
            .or(Some(UNSET.to_owned()));
    }
    let mut config = Config::from_custom_kubeconfig(kubeconfig, options).await?;
    config
        .proxy_url
        .take_if(|url| url.authority().is_some_and(|authority| authority == UNSET));
    if let Some(cluster) = config
        .auth_info
        .exec
        .as_mut()
        .and_then(|plugin| plugin.cluster.as_mut())
    {
        cluster.proxy_url.take_if(|url| url == UNSET);
    }
    Ok(config)
}

/// kube's layers over our [`Connector`], which knows more kinds of proxy than kube's own.
pub(crate) fn api_client(config: Config) -> anyhow::Result<Client> {
    let proxy = match &config.proxy_url {
        Some(url) => Some(
            Setting {
                name: "the kubeconfig's proxy-url",
                url: url.to_string(),
            }
            .parse()?,
        ),
        None => Proxies::from_env().choose(&config.cluster_url)?,
    };
    let connector = match proxy {
        Some(proxy) => {
            tracing::info!(proxy = %proxy.url, "reaching the API server through a proxy");
            // kubectl too checks an HTTPS proxy against the cluster's CA.
            Connector::through(proxy, config.rustls_client_config()?)
        }
        None => Connector::direct(),
    };
    let mut timed =
        TimeoutConnector::new(config.rustls_https_connector_with_connector(connector.clone())?);
    timed.set_connect_timeout(config.connect_timeout);
    timed.set_read_timeout(config.read_timeout);
    timed.set_write_timeout(config.write_timeout);
    timed.set_reset_reader_on_write(config.reset_reader_on_write);
    let http = hyper_util::client::legacy::Builder::new(TokioExecutor::new())
        .pool_timer(TokioTimer::new())
        .http1_max_buf_size(MAX_BUFFER)
        .build(timed);
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .map_request(move |mut request: http::Request<Body>| {
            connector.authorize(&mut request);
            request
        })
        .map_err(BoxError::from)
        .service(http);
    Ok(Client::new(service, config.default_namespace))
}
