//! Probes that send some bytes by TCP or UDP, and look for others in the answer.

use std::net::SocketAddr;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UdpSocket;
use tokio::time::{Instant, timeout_at};

use super::failure::{CLOSED, Failure};
use super::settings::{Exchange, MAX_SEARCHED_BYTES};
use super::target::{Target, any_source, blame};

const UNEXPECTED: &str = "the answer lacks the expected bytes";
const MAX_DATAGRAM_BYTES: usize = 64 << 10;

pub async fn tcp(target: &Target<'_>, Exchange { send, expect }: &Exchange) -> Result<(), Failure> {
    let started = Instant::now();
    let mut stream = target.connect().await?;
    let sent = async {
        stream.write_all(send).await?;
        stream.flush().await
    };
    // A server that has hung up may have sent what is expected first.
    if sent.await.is_err() && expect.is_empty() {
        return Err("the connection closed before anything was sent".into());
    }
    if expect.is_empty() {
        if target.settings.uses_tls {
            // By TLS 1.3 a rejection comes after the handshake. A server that says nothing at all has not rejected us.
            let reply = async {
                stream.shutdown().await.ok();
                stream.read_u8().await.ok();
            };
            let patience = target.settings.timeout * 3 / 4;
            timeout_at(started + patience, reply).await.ok();
        }
        return (target.trace.tls_failure.get()).map_or(Ok(()), |cause| Err(cause.into()));
    }
    let (mut seen, mut chunk) = (Vec::new(), vec![0; 1024]);
    while seen.len() < MAX_SEARCHED_BYTES {
        match stream.read(&mut chunk).await.unwrap_or(0) {
            0 if seen.is_empty() => return Err(CLOSED.into()),
            0 => break,
            read if expect.ends_in(&chunk[..read], &mut seen) => {
                stream.shutdown().await.ok();
                return Ok(());
            }
            // More may follow. If it never does, this says more than "timed out".
            _ => target.trace.timeout_cause.set(Some(UNEXPECTED)),
        }
    }
    Err(UNEXPECTED.into())
}

pub async fn udp(target: &Target<'_>, Exchange { send, expect }: &Exchange) -> Result<(), Failure> {
    if target.address.is_multicast() {
        return Err("a multicast address cannot reply".into());
    }
    let backend = SocketAddr::new(target.address, target.port);
    target.trace.hold(target.settings.expected_bytes());
    let ask = async {
        let socket = UdpSocket::bind(any_source(backend)).await?;
        // A connected socket takes only this backend's replies, and hears that its port is closed.
        socket.connect(backend).await?;
        socket.send(send).await?;
        let mut reply = Vec::with_capacity(MAX_DATAGRAM_BYTES);
        socket.recv_buf(&mut reply).await.map(|_| reply)
    };
    let reply = ask.await.map_err(|error| blame(error, backend))?;
    if expect.is_in(&reply) {
        Ok(())
    } else {
        Err(UNEXPECTED.into())
    }
}
