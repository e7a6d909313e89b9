//! Connections to one backend, and whose fault it is when one fails.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::rc::Rc;

use rustix::io::Errno;
use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpSocket, TcpStream};

use super::failure::Failure;
use super::settings::{Check, Settings};
use super::tls::{Handshake, NO_COMMON_CIPHER};
use super::trace::{Metered, Trace};

pub trait Stream: AsyncRead + AsyncWrite + Unpin {}
impl<S: AsyncRead + AsyncWrite + Unpin> Stream for S {}

pub struct Target<'a> {
    pub address: IpAddr,
    /// The port to probe.
    pub port: u16,
    /// The DNS name that the address came from.
    pub name: Option<&'a str>,
    pub settings: &'a Settings,
    pub trace: &'a Rc<Trace>,
}

impl Target<'_> {
    /// The backend's name in a request.
    pub fn authority(&self) -> String {
        self.name.map_or_else(
            || SocketAddr::new(self.address, self.port).to_string(),
            |name| format!("{name}:{}", self.port),
        )
    }

    /// Connects as the settings say, for a protocol whose TLS starts at once.
    pub async fn connect(&self) -> Result<Box<dyn Stream>, Failure> {
        self.connect_to(self.port, self.settings.uses_tls).await
    }

    pub async fn connect_to(&self, port: u16, with_tls: bool) -> Result<Box<dyn Stream>, Failure> {
        let stream = self.open(port, with_tls).await?;
        if !with_tls {
            return Ok(Box::new(stream));
        }
        match self.secure(stream, self.handshake()).await {
            Err(Failure::Backend(cause))
                if cause == NO_COMMON_CIPHER && !self.settings.tls.verifies() =>
            {
                let again = Handshake {
                    claims_p521: true,
                    ..self.handshake()
                };
                Ok(self.secure(self.open(port, true).await?, again).await?.0)
            }
            secured => Ok(secured?.0),
        }
    }

    /// Opens a TCP connection. `for_tls` charges it for a handshake that is to follow.
    pub async fn open(&self, port: u16, for_tls: bool) -> Result<Metered, Failure> {
        let backend = SocketAddr::new(self.address, port);
        let is_one_write = !for_tls && matches!(self.settings.check, Check::Http(_));
        let stream = connect(backend, is_one_write).await;
        let stream = stream.map_err(|error| blame(error, backend))?;
        let bytes = self.settings.connection_bytes(for_tls);
        Ok(Metered::new(stream, self.trace.clone(), bytes))
    }

    pub fn handshake(&self) -> Handshake<'_> {
        Handshake {
            address: self.address,
            name: self.name,
            trace: self.trace,
            goes_on: false,
            claims_p521: false,
        }
    }

    /// Starts TLS. A handshake that goes on with an untrusted server also returns the cause of the distrust.
    pub async fn secure(
        &self,
        stream: Metered,
        handshake: Handshake<'_>,
    ) -> Result<(Box<dyn Stream>, Option<&'static str>), Failure> {
        // Boxed, so that a probe without TLS does not carry the state of a handshake.
        let (stream, distrust) = Box::pin(self.settings.tls.handshake(stream, handshake)).await?;
        Ok((Box::new(stream), distrust))
    }
}

/// With `is_one_write`, we speak first and only once.
async fn connect(backend: SocketAddr, is_one_write: bool) -> io::Result<TcpStream> {
    let socket = match backend {
        SocketAddr::V4(_) => TcpSocket::new_v4()?,
        SocketAddr::V6(_) => TcpSocket::new_v6()?,
    };
    if is_one_write {
        // The request then carries the handshake's last acknowledgement, and our close that of the answer.
        SockRef::from(&socket).set_tcp_quickack(false).ok();
    } else {
        // Without this, the second of two small writes would wait for the first to be acknowledged.
        socket.set_nodelay(true).ok();
    }
    socket.connect(backend).await
}

/// The local address from which to reach `backend` by UDP.
pub fn any_source(backend: SocketAddr) -> SocketAddr {
    match backend {
        SocketAddr::V4(_) => (Ipv4Addr::UNSPECIFIED, 0).into(),
        SocketAddr::V6(_) => (Ipv6Addr::UNSPECIFIED, 0).into(),
    }
}

pub fn blame(error: io::Error, backend: SocketAddr) -> Failure {
    // We are out of descriptors, memory or local ports.
    const OURS: [Errno; 8] = [
        Errno::ADDRINUSE,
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
            "no local address of its family".into()
        }
        Some(errno) if OURS.contains(&errno) => Failure::Ours,
        _ => error.kind().to_string().into(),
    }
}

/// A host that lacks an address family gives the same error as one that is short of ports, but for good. Connecting a
/// UDP socket tells the two apart, and sends nothing.
fn lacks_source_address(backend: SocketAddr) -> bool {
    let routed = UdpSocket::bind(any_source(backend)).and_then(|socket| socket.connect(backend));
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
