//! etcd, kube-apiserver, kube-controller-manager and kube-scheduler, started inside the sandbox, which also ends them.

pub mod admission;
pub mod api;
mod credentials;
pub mod history;
pub mod kubeconfig;
pub mod peer;
mod programs;

use std::fs;
use std::ops::Deref;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU16, Ordering};

use flotilla_core::kind;
use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};
use serde_json::Value;

use self::credentials::write_credentials;
use self::peer::Peer;
use self::programs::{
    API_SERVER, ETCD, Process, Settings, emulated_minor, start_api_server, start_controllers,
    start_etcd,
};
use crate::process::isolated;
use crate::{Api, Launch, eventually, output_of, sandbox};

pub struct Cluster {
    api: Api,
    settings: Settings,
    launched: AtomicU16,
    processes: Mutex<Vec<Process>>,
}

impl Deref for Cluster {
    type Target = Api;

    fn deref(&self) -> &Api {
        &self.api
    }
}

/// A copy of etcd's data.
pub struct Snapshot(PathBuf);

impl Cluster {
    /// The CRDs go in before the garbage collector starts, which would otherwise take up to 30 s to notice them.
    pub fn start(crds: &[Value]) -> Self {
        Self::start_with(crds, &[])
    }

    /// Passes further flags to the API server. `--emulated-version=1.N` goes to the whole control plane, and is left out
    /// if the installed Kubernetes is no newer than 1.N.
    pub fn start_with(crds: &[Value], flags: &[&str]) -> Self {
        let is_needless =
            |flag: &str| emulated_minor(flag).is_some_and(|minor| sandbox::predates(minor + 1));
        let server_flags = flags.iter().filter(|flag| !is_needless(flag));
        let settings = Settings {
            server_flags: server_flags.map(|&flag| flag.to_owned()).collect(),
            is_tuned: true,
            log_suffix: String::new(),
        };
        Self::start_from(crds, settings)
    }

    /// Leaves Go's runtime at its defaults, so that a benchmark meets the API server that users have.
    pub fn start_untuned(crds: &[Value]) -> Self {
        let settings = Settings {
            server_flags: Vec::new(),
            is_tuned: false,
            log_suffix: String::new(),
        };
        Self::start_from(crds, settings)
    }

    fn start_from(crds: &[Value], settings: Settings) -> Self {
        assert!(
            sandbox::is_inside(),
            "a cluster can only start inside the sandbox"
        );
        write_credentials();
        let mut processes = vec![start_etcd(&settings), start_api_server(&settings)];
        let api = Api::connect(&Self::kubeconfig("admin"));
        await_api_server(&mut processes, &api);
        for crd in crds {
            api.install(crd);
        }
        processes.extend(start_controllers(&settings));
        await_start(&mut processes, "the controller manager", || {
            api.object(kind::SERVICE_ACCOUNT, "default", "default")
                .find()
                .is_some()
        });
        Self {
            api,
            settings,
            launched: AtomicU16::new(0),
            processes: Mutex::new(processes),
        }
    }

    /// Starts the API server of another cluster, with further `flags`. Each needs a `number` of its own, from 1.
    pub fn start_peer(&self, number: u16, crds: &[Value], flags: &[&str]) -> Peer {
        Peer::start(&self.settings, number, crds, flags)
    }

    /// Kills the API server, and waits until a new one is ready.
    pub fn restart_api_server(&self) {
        let mut processes = self.processes.lock().expect("no panic");
        let server = processes
            .iter_mut()
            .find(|(program, _)| *program == API_SERVER)
            .expect("it was started");
        server
            .1
            .kill()
            .and_then(|()| server.1.wait())
            .expect("our own child");
        *server = start_api_server(&self.settings);
        await_api_server(&mut processes, self);
    }

    /// etcd is frozen while its files are copied, so the copy is what a crash would have left.
    pub fn snapshot_etcd(&self) -> Snapshot {
        let processes = self.processes.lock().expect("no panic");
        let etcd = Pid::from_child(
            &processes
                .iter()
                .find(|(program, _)| *program == ETCD)
                .expect("it was started")
                .1,
        );
        let copy =
            sandbox::scratch_dir().join(format!("etcd-{}", jiff::Timestamp::now().as_nanosecond()));
        kill_process(etcd, Signal::STOP).expect("our own child");
        waitpid(Some(etcd), WaitOptions::UNTRACED).expect("our own child");
        output_of(
            Command::new("cp")
                .arg("-a")
                .arg(sandbox::scratch_dir().join(ETCD))
                .arg(&copy),
        );
        kill_process(etcd, Signal::CONT).expect("our own child");
        Snapshot(copy)
    }

    /// Puts the data back, so that versions go backwards, and restarts the whole control plane, as Kubernetes' manual says to.
    pub fn restore_etcd(&self, snapshot: Snapshot) {
        let mut processes = self.processes.lock().expect("no panic");
        for (_, mut process) in processes.drain(..).rev() {
            process
                .kill()
                .and_then(|()| process.wait())
                .expect("our own child");
        }
        let data = sandbox::scratch_dir().join(ETCD);
        fs::remove_dir_all(&data)
            .and_then(|()| fs::rename(snapshot.0, data))
            .expect("the sandbox is writable");
        processes.extend([start_etcd(&self.settings), start_api_server(&self.settings)]);
        await_api_server(&mut processes, self);
        processes.extend(start_controllers(&self.settings));
    }

    /// Runs `work` while Kubernetes' own controllers and its scheduler are frozen.
    pub fn undisturbed<T>(&self, work: impl FnOnce() -> T) -> T {
        let signal = |signal| {
            let processes = self.processes.lock().expect("no panic");
            for (_, process) in processes
                .iter()
                .filter(|(program, _)| ![ETCD, API_SERVER].contains(program))
            {
                kill_process(Pid::from_child(process), signal).expect("our own child");
            }
        };
        signal(Signal::STOP);
        let result = work();
        signal(Signal::CONT);
        result
    }

    /// The process IDs of etcd and the API server.
    pub fn server_ids(&self) -> Vec<u32> {
        let processes = self.processes.lock().expect("no panic");
        processes
            .iter()
            .filter(|(program, _)| [ETCD, API_SERVER].contains(program))
            .map(|(_, process)| process.id())
            .collect()
    }

    /// Prepares to run one of our binaries against this cluster.
    pub fn launch(&self, binary: impl Into<PathBuf>) -> Launch {
        Launch::new(
            self.api.clone(),
            binary.into(),
            self.launched.fetch_add(1, Ordering::SeqCst),
        )
    }

    /// `admin` may do anything, and is left out of the audit log.
    pub fn kubeconfig(user: &str) -> PathBuf {
        kubeconfig::path(user)
    }

    /// `kubectl` as the administrator. It sees nothing of the user's own configuration.
    pub fn kubectl(&self) -> Command {
        let mut kubectl = isolated(sandbox::tool("kubectl"));
        kubectl.env("KUBECONFIG", Self::kubeconfig("admin"));
        kubectl
    }

    /// `helm` as the administrator.
    pub fn helm(&self) -> Command {
        let mut helm = isolated(sandbox::tool("helm"));
        helm.env("KUBECONFIG", Self::kubeconfig("admin"));
        helm
    }
}

fn await_api_server(processes: &mut [Process], api: &Api) {
    await_start(processes, "the API server", || {
        api.request("GET", "/readyz", None).is_ok()
    });
}

fn await_start(processes: &mut [Process], what: &str, is_up: impl Fn() -> bool) {
    eventually(what, || {
        for (program, process) in &mut *processes {
            if let Ok(Some(status)) = process.try_wait() {
                let log = fs::read_to_string(sandbox::scratch_dir().join(format!("{program}.log")))
                    .unwrap_or_default();
                panic!("{program} ended with {status}:\n{log}");
            }
        }
        is_up().then_some(()).ok_or("not up")
    });
}
