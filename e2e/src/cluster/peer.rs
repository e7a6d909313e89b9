//! A further control plane in the same sandbox. It keeps its data in the first one's etcd, under a prefix of its own, and
//! shares that one's certificate and audit log.

use std::path::PathBuf;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use super::kubeconfig::{ADDRESS, write_kubeconfig};
use super::programs::{Process, Settings, start_api_server, start_peer_controllers};
use crate::{Api, eventually};

pub struct Peer {
    pub api: Api,
    pub url: String,
    /// The administrator's.
    pub kubeconfig: PathBuf,
    settings: Settings,
    server: Process,
    controllers: Option<Process>,
}

impl Peer {
    /// `number` counts from 1, and gives it its port and its Service range. `first` are the first control plane's settings.
    pub(super) fn start(first: &Settings, number: u16, crds: &[Value], flags: &[&str]) -> Self {
        let (port, range) = (6443 + number, 96 + number);
        let own = format!(
            "--etcd-prefix /peer-{number} --secure-port {port} --service-cluster-ip-range 10.{range}.0.0/16 {}",
            flags.join(" ")
        );
        let settings = Settings {
            server_flags: vec![own],
            is_tuned: first.is_tuned,
            log_suffix: format!("-{number}"),
        };
        let url = format!("https://{ADDRESS}:{port}");
        let (user, token) = (format!("admin-{number}"), json!({"token": "admin"}));
        let kubeconfig = write_kubeconfig(&user, &token, "default", Some(&url));
        let mut peer = Self {
            api: Api::connect(&kubeconfig),
            server: start_api_server(&settings),
            controllers: None,
            url,
            kubeconfig,
            settings,
        };
        peer.await_ready();
        for crd in crds {
            peer.api.install(crd);
        }
        peer
    }

    /// Adds the garbage collector and the namespace controller, which a cluster that imports services needs.
    pub fn with_controllers(mut self) -> Self {
        self.controllers = Some(start_peer_controllers(&self.settings, &self.kubeconfig));
        self
    }

    /// Stops the API server without closing its connections.
    pub fn freeze(&self) {
        self.signal(Signal::STOP);
    }

    pub fn thaw(&self) {
        self.signal(Signal::CONT);
    }

    fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.server.1), signal).expect("our own child");
    }

    fn await_ready(&mut self) {
        eventually("the peer's API server", || {
            let ended = self.server.1.try_wait().expect("our own child");
            assert_eq!(ended, None, "the peer's API server has ended");
            self.api.request("GET", "/readyz", None)
        });
    }
}

/// Dropping a peer kills it.
impl Drop for Peer {
    fn drop(&mut self) {
        for (_, process) in self.controllers.iter_mut().chain([&mut self.server]) {
            process.kill().ok();
            process.wait().ok();
        }
    }
}
