//! One HTTP server for every address of the sandbox. It counts each prober's requests, so that neither is taken at its word.

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use axum::Router;
use axum::routing::get;
use tokio::net::TcpSocket;
use tokio::runtime::{Builder, Runtime};

pub const PORT: u16 = 8081;
/// This one server stands for thousands, and must not drop a connection that each of those would take.
const BACKLOG: u32 = 4096;

pub const OUR_PATH: &str = "/healthz";
pub const HAPROXY_PATH: &str = "/haproxy";

/// Dropping it closes its port.
pub struct WebServer {
    requests: [Arc<AtomicU32>; 2],
    _runtime: Runtime,
}

impl WebServer {
    pub fn start() -> Self {
        let (mut router, requests) = (Router::new(), <[Arc<AtomicU32>; 2]>::default());
        for (path, count) in [OUR_PATH, HAPROXY_PATH].into_iter().zip(requests.clone()) {
            let answer = move || {
                count.fetch_add(1, Ordering::Relaxed);
                async { "ok" }
            };
            router = router.route(path, get(answer));
        }
        let runtime = Builder::new_multi_thread()
            .worker_threads(1)
            .enable_all()
            .build();
        let runtime = runtime.expect("a runtime");
        let listener = runtime.block_on(async {
            let socket = TcpSocket::new_v4()?;
            socket.bind((Ipv4Addr::UNSPECIFIED, PORT).into())?;
            socket.listen(BACKLOG)
        });
        runtime.spawn(axum::serve(listener.expect("a free port"), router).into_future());
        Self {
            requests,
            _runtime: runtime,
        }
    }

    /// Returns the number of our requests so far, and of HAProxy's.
    pub fn requests(&self) -> [u32; 2] {
        self.requests
            .each_ref()
            .map(|count| count.load(Ordering::Relaxed))
    }
}
