//! Connections to one backend, and whose fault it is when one fails.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::rc::Rc;

use rustix::io::Errno;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;

use super::trace::Metered;
use super::{Settings, Trace};

#[derive(Debug, PartialEq)]
pub enum Failure {
    /// The backend failed. The cause never holds anything that the backend sent.
    Backend(String),
    /// The controller could not carry out the probe, so the backend is not judged.
    Ours,
}

impl From<String> for Failure {
    fn from(cause: String) -> Self {
        Self::Backend(cause)
    }
}

pub trait Stream: AsyncRead + AsyncWrite + Unpin {}
impl<S: AsyncRead + AsyncWrite + Unpin> Stream for S {}

pub struct Target<'a> {
    pub address: IpAddr,
    /// The DNS name that the address came from.
    pub name: Option<&'a str>,
    pub settings: &'a Settings,
    pub trace: &'a Rc<Trace>,
}

impl Target<'_> {
    /// The backend's name in a request.
    pub fn authority(&self, port: u16) -> String {
        self.name.map_or_else(
            || SocketAddr::new(self.address, port).to_string(),
            |name| format!("{name}:{port}"),
        )
    }

    pub async fn connect(&self, port: u16, with_tls: bool) -> Result<Box<dyn Stream>, Failure> {
        let stream = TcpStream::connect((self.address, port))
            .await
            .map_err(|error| blame(error, (self.address, port).into()))?;
        let stream = Metered::new(
            stream,
            self.trace.clone(),
            self.settings.connection_bytes(with_tls),
        );
        if !with_tls {
            return Ok(Box::new(stream));
        }
        // Boxed, so that a probe without TLS does not carry the state of a handshake.
        let (stream, expiry) =
            Box::pin(self.settings.tls.handshake(stream, self.address, self.name)).await?;
        self.trace
            .certificate_expiry
            .update(|first| first.or(expiry));
        Ok(Box::new(stream))
    }
}

fn blame(error: io::Error, backend: SocketAddr) -> Failure {
    // We are out of descriptors, memory or local ports.
    const OURS: [Errno; 7] = [
        Errno::MFILE,
        Errno::NFILE,
        Errno::NOBUFS,
        Errno::NOMEM,
        Errno::NOSPC,
        Errno::ADDRNOTAVAIL,
        Errno::AGAIN,
    ];
    match Errno::from_io_error(&error) {
        Some(Errno::ADDRNOTAVAIL) if lacks_source_address(backend) => {
            "no local address of its family".to_owned().into()
        }
        Some(errno) if OURS.contains(&errno) => Failure::Ours,
        _ => error.kind().to_string().into(),
    }
}

/// A host that lacks an address family gives the same error as one that is short of ports, but for good. Connecting a
/// UDP socket tells the two apart, and sends nothing.
fn lacks_source_address(backend: SocketAddr) -> bool {
    let any: IpAddr = if backend.is_ipv4() {
        Ipv4Addr::UNSPECIFIED.into()
    } else {
        Ipv6Addr::UNSPECIFIED.into()
    };
    let routed = UdpSocket::bind((any, 0)).and_then(|socket| socket.connect(backend));
    routed.is_err_and(|error| {
        matches!(
            Errno::from_io_error(&error),
            Some(Errno::ADDRNOTAVAIL | Errno::NETUNREACH)
        )
    })
}

#[test]
fn a_family_that_the_host_lacks_is_a_verdict_and_no_endless_wait() {
    flotilla_e2e::sandbox::test(|| {
        // This is the sandbox's own network.
        std::fs::write("/proc/sys/net/ipv6/conf/all/disable_ipv6", "1").unwrap();
        let backend = "[2001:db8::1]:80".parse().unwrap();
        let failure = blame(std::net::TcpStream::connect(backend).unwrap_err(), backend);
        assert!(matches!(failure, Failure::Backend(_)));
    });
}
