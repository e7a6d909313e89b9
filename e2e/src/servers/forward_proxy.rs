//! A real proxy, as `HTTPS_PROXY` names one. It tunnels CONNECT, forwards plain HTTP, and speaks SOCKS5 on the same port.

use std::io;
use std::sync::{Arc, Mutex};

use tokio::io::{
    AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader,
    copy_bidirectional,
};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinHandle;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};

use crate::cluster::api::RUNTIME;
use crate::{Received, sandbox};

type Log = Arc<Mutex<Vec<Received>>>;

pub struct ForwardProxy {
    log: Log,
    server: JoinHandle<()>,
}

impl ForwardProxy {
    pub fn http(address: &str) -> Self {
        Self::start(address, None)
    }

    /// Starts a proxy that serves TLS with the API server's certificate, so `address` must be on 10.77.0.1.
    #[expect(deprecated, reason = "ring is the one provider in the build")]
    pub fn https(address: &str) -> Self {
        let certificate = CertificateDer::from_pem_file(sandbox::scratch_dir().join("api.crt"))
            .expect("a cluster");
        let key = PrivateKeyDer::from_pem_file(sandbox::scratch_dir().join("api.key"))
            .expect("a cluster");
        let config = ServerConfig::builder()
            .with_no_client_auth()
            .with_single_cert(vec![certificate], key);
        Self::start(
            address,
            Some(Arc::new(config.expect("a usable certificate")).into()),
        )
    }

    /// The first request of each connection since the last call. One by SOCKS reads `SOCKS5 HOST:PORT`.
    pub fn take_received(&self) -> Vec<Received> {
        std::mem::take(&mut self.log.lock().expect("no panic"))
    }

    fn start(address: &str, tls: Option<TlsAcceptor>) -> Self {
        assert!(
            sandbox::is_inside(),
            "an open proxy may run only inside the sandbox"
        );
        let (listener, log) = (
            RUNTIME
                .block_on(TcpListener::bind(address))
                .expect("a free port"),
            Log::default(),
        );
        let shared = log.clone();
        let server = RUNTIME.spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                let (tls, log) = (tls.clone(), shared.clone());
                tokio::spawn(async move {
                    match tls {
                        Some(tls) => serve(tls.accept(client).await?, &log).await,
                        None => serve(client, &log).await,
                    }
                });
            }
        });
        Self { log, server }
    }
}

impl Drop for ForwardProxy {
    fn drop(&mut self) {
        self.server.abort();
    }
}

async fn serve(client: impl AsyncRead + AsyncWrite + Unpin, log: &Log) -> io::Result<()> {
    let mut client = BufReader::new(client);
    let is_socks = client.fill_buf().await?.starts_with(&[5]);
    let mut head = if is_socks {
        socks_request(&mut client).await?
    } else {
        String::new()
    };
    while !is_socks && client.read_line(&mut head).await? > 2 {}
    let request = Received {
        head: head.trim_end().replace('\r', ""),
        body: String::new(),
    };
    log.lock().expect("no panic").push(request.clone());

    let target: http::Uri = request.path().parse().map_err(io::Error::other)?;
    let mut server = TcpStream::connect((
        target.host().unwrap_or_default(),
        target.port_u16().unwrap_or(80),
    ))
    .await?;
    match target
        .path_and_query()
        .filter(|_| target.scheme().is_some())
    {
        Some(path) => {
            let is_for_server = |line: &&str| !line.to_lowercase().starts_with("proxy-");
            let head: String = head.split_inclusive('\n').filter(is_for_server).collect();
            server
                .write_all(head.replacen(request.path(), path.as_str(), 1).as_bytes())
                .await?;
        }
        None if is_socks => client.write_all(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0]).await?,
        None => {
            client
                .write_all(b"HTTP/1.1 200 Connection established\r\n\r\n")
                .await?
        }
    }
    copy_bidirectional(&mut client, &mut server).await.map(drop)
}

/// Answers a SOCKS5 handshake. It asks for no credentials, and accepts a host name but not an address.
async fn socks_request(client: &mut (impl AsyncRead + AsyncWrite + Unpin)) -> io::Result<String> {
    let methods = client.read_u16().await? & 0xff;
    client.read_exact(&mut vec![0; methods.into()]).await?;
    client.write_all(&[5, 0]).await?;
    client.read_u32().await?;
    let mut name = vec![0; client.read_u8().await?.into()];
    client.read_exact(&mut name).await?;
    Ok(format!(
        "SOCKS5 {}:{}",
        String::from_utf8_lossy(&name),
        client.read_u16().await?
    ))
}
