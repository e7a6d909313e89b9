//! Opens a connection to a server, through a proxy if one applies.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use anyhow::{Context as _, anyhow};
use base64::prelude::{BASE64_STANDARD, Engine};
use futures::future::BoxFuture;
use http::header::PROXY_AUTHORIZATION;
use http::{HeaderValue, Request, Uri};
use hyper::rt::{Read, ReadBufCursor, Write};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder, MaybeHttpsStream};
use hyper_util::client::legacy::connect::proxy::{SocksV5, Tunnel};
use hyper_util::client::legacy::connect::{Connected, Connection, HttpConnector};
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;
use tokio_rustls::rustls::ClientConfig;
use tokio_rustls::rustls::crypto::ring;
use tower::{BoxError, Service, ServiceExt};

use super::rules::{Proxies, Proxy, is_https};

/// Takes the place of hyper's `HttpConnector`, under the connector that speaks TLS to the server:
/// `HttpsConnectorBuilder::new()….wrap_connector(connector.clone())`. Pass each request to [`Connector::authorize`].
#[derive(Clone)]
pub struct Connector {
    choice: Arc<Choice>,
    /// The settings for TLS to the proxy itself. Without them, the system's CA roots are read if the proxy needs them.
    tls: Option<Arc<ClientConfig>>,
}

enum Choice {
    ByTarget(Proxies),
    Always(Proxy),
    Never,
}

impl Connector {
    pub fn new(proxies: Proxies) -> Self {
        Self {
            choice: Arc::new(Choice::ByTarget(proxies)),
            tls: None,
        }
    }

    pub(super) fn direct() -> Self {
        Self {
            choice: Arc::new(Choice::Never),
            tls: None,
        }
    }

    pub(super) fn through(proxy: Proxy, tls: ClientConfig) -> Self {
        Self {
            choice: Arc::new(Choice::Always(proxy)),
            tls: Some(Arc::new(tls)),
        }
    }

    /// Adds the proxy's credentials to a request that the proxy will forward. No other request gets them, as the
    /// server would see them.
    pub fn authorize<B>(&self, request: &mut Request<B>) {
        let proxy = self
            .choose(request.uri())
            .ok()
            .flatten()
            .filter(|proxy| forwards(proxy, request.uri()));
        if let Some(credentials) = proxy.as_ref().and_then(basic_credentials) {
            request
                .headers_mut()
                .insert(PROXY_AUTHORIZATION, credentials);
        }
    }

    fn choose(&self, target: &Uri) -> anyhow::Result<Option<Proxy>> {
        match &*self.choice {
            Choice::ByTarget(proxies) => proxies.choose(target),
            Choice::Always(proxy) => Ok(Some(proxy.clone())),
            Choice::Never => Ok(None),
        }
    }

    async fn connect(self, target: Uri) -> Result<Stream, BoxError> {
        let Some(proxy) = self.choose(&target)? else {
            return Ok(Stream {
                inner: tcp().oneshot(target).await?.into(),
                is_forwarded: false,
            });
        };
        // Callers show only an error's root cause, so the whole chain becomes one message.
        let inner = self
            .open(&proxy, &target)
            .await
            .map_err(|error| format!("proxy {}: {error:#}", proxy.url))?;
        Ok(Stream {
            inner,
            is_forwarded: forwards(&proxy, &target),
        })
    }

    async fn open(&self, proxy: &Proxy, target: &Uri) -> anyhow::Result<Socket> {
        if proxy.is_socks() {
            let mut socks = SocksV5::new(proxy.url.clone(), tcp());
            if let Some((user, password)) = proxy.credentials.clone() {
                socks = socks.with_auth(user, password);
            }
            return Ok(socks.oneshot(target.clone()).await?.into());
        }
        let socket = match is_https(&proxy.url) {
            true => self
                .tls_connector()?
                .oneshot(proxy.url.clone())
                .await
                .map_err(|error| anyhow!(error))?,
            false => tcp().oneshot(proxy.url.clone()).await?.into(),
        };
        if forwards(proxy, target) {
            return Ok(socket);
        }
        let mut socket = Some(socket);
        let connected = tower::service_fn(|_| {
            std::future::ready(socket.take().ok_or(io::Error::other("used twice")))
        });
        let mut tunnel = Tunnel::new(proxy.url.clone(), connected);
        if let Some(credentials) = basic_credentials(proxy) {
            tunnel = tunnel.with_auth(credentials);
        }
        Ok(tunnel.oneshot(target.clone()).await?)
    }

    #[expect(deprecated, reason = "ring is the one provider in the build")]
    fn tls_connector(&self) -> anyhow::Result<HttpsConnector<HttpConnector>> {
        let builder = match &self.tls {
            Some(tls) => HttpsConnectorBuilder::new().with_tls_config(ClientConfig::clone(tls)),
            None => HttpsConnectorBuilder::new()
                .with_provider_and_platform_verifier(ring::default_provider())
                .context("cannot read the system's CA roots")?,
        };
        Ok(builder.https_only().enable_http1().wrap_connector(tcp()))
    }
}

impl Service<Uri> for Connector {
    type Response = Stream;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<Stream, BoxError>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, target: Uri) -> Self::Future {
        Box::pin(self.clone().connect(target))
    }
}

/// An HTTP proxy is handed plain requests to forward. Most refuse a tunnel to any port but that of HTTPS.
fn forwards(proxy: &Proxy, target: &Uri) -> bool {
    !proxy.is_socks() && !is_https(target)
}

fn basic_credentials(proxy: &Proxy) -> Option<HeaderValue> {
    let (user, password) = proxy.credentials.as_ref()?;
    let encoded = BASE64_STANDARD.encode(format!("{user}:{password}"));
    let mut value = HeaderValue::try_from(format!("Basic {encoded}")).ok()?;
    value.set_sensitive(true);
    Some(value)
}

fn tcp() -> HttpConnector {
    let mut connector = HttpConnector::new();
    connector.enforce_http(false);
    connector
}

type Socket = MaybeHttpsStream<TokioIo<TcpStream>>;

/// A connection that tells hyper whether its requests must name the server in full, as a forwarding proxy needs.
pub struct Stream {
    inner: Socket,
    is_forwarded: bool,
}

impl Connection for Stream {
    fn connected(&self) -> Connected {
        self.inner.connected().proxy(self.is_forwarded)
    }
}

impl Read for Stream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: ReadBufCursor<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.inner).poll_read(cx, buffer)
    }
}

impl Write for Stream {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.inner).poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.inner).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.inner).poll_shutdown(cx)
    }
}
