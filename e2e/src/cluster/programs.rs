//! The command lines of the control plane's programs.

use std::fs::File;
use std::path::Path;
use std::process::{Child, Stdio};

use super::admission;
use super::kubeconfig::ADDRESS;
use crate::process::isolated;
use crate::sandbox;

pub const ETCD: &str = "etcd";
pub const API_SERVER: &str = "kube-apiserver";

/// Go's defaults make a small control plane spend much of its CPU time on garbage collection and on waking idle threads.
/// Its monitor thread also wakes every 20 µs while there is work, unless the kernel may let timers be late.
const TUNED: &str = r#"echo 2000000 >/proc/self/timerslack_ns; export GOGC=600 GOMEMLIMIT=1GiB GOMAXPROCS=1; exec "$@""#;

pub type Process = (&'static str, Child);

pub struct Settings {
    pub server_flags: Vec<String>,
    pub is_tuned: bool,
    /// Tells the logs of a peer from those of the first control plane.
    pub log_suffix: String,
}

pub fn emulated_minor(flag: &str) -> Option<u32> {
    flag.strip_prefix("--emulated-version=1.")?.parse().ok()
}

pub fn start_etcd(settings: &Settings) -> Process {
    start(
        settings,
        ETCD,
        "--data-dir etcd --unsafe-no-fsync --listen-client-urls http://127.0.0.1:2379 --advertise-client-urls http://127.0.0.1:2379",
    )
}

/// Starts the controller manager and the scheduler. They must emulate the API server's version, or they would wait for
/// ever for kinds that it does not serve.
pub fn start_controllers(settings: &Settings) -> [Process; 2] {
    let version = settings
        .server_flags
        .iter()
        .find(|flag| emulated_minor(flag).is_some())
        .map_or("", String::as_str);
    let client = format!(
        "--kubeconfig admin.conf --leader-elect=false --secure-port 0 --kube-api-qps 500 --kube-api-burst 1000 {version}"
    );
    // No kubelet sends heartbeats, so the node lifecycle controller would evict every pod.
    let controllers = "--controllers *,-node-lifecycle-controller --service-account-private-key-file accounts.key --root-ca-file ca.crt";
    [
        start(
            settings,
            "kube-controller-manager",
            &format!("{client} {controllers}"),
        ),
        start(settings, "kube-scheduler", &client),
    ]
}

pub fn start_peer_controllers(settings: &Settings, kubeconfig: &Path) -> Process {
    let file = kubeconfig.file_name().unwrap_or_default().display();
    let arguments = format!(
        "--kubeconfig {file} --leader-elect=false --secure-port 0 --controllers garbage-collector-controller,namespace-controller"
    );
    start(settings, "kube-controller-manager", &arguments)
}

pub fn start_api_server(settings: &Settings) -> Process {
    start(
        settings,
        API_SERVER,
        &format!(
            "--etcd-servers http://127.0.0.1:2379 --advertise-address {ADDRESS} --secure-port 6443 --cert-dir . \
             --tls-cert-file api.crt --tls-private-key-file api.key --token-auth-file tokens.csv --authorization-mode RBAC \
             --service-account-issuer https://kubernetes.default.svc --service-account-key-file accounts.pub \
             --service-account-signing-key-file accounts.key --service-cluster-ip-range 10.96.0.0/16 --allow-privileged --kubelet-preferred-address-types InternalIP \
             --audit-policy-file audit.json --audit-log-path audit.log --audit-log-maxsize 4000 \
             --enable-admission-plugins OwnerReferencesPermissionEnforcement --disable-admission-plugins TaintNodesByCondition {} {}",
            admission::server_flags(),
            settings.server_flags.join(" ")
        ),
    )
}

fn start(settings: &Settings, program: &'static str, arguments: &str) -> Process {
    let name = format!("{program}{}.log", settings.log_suffix);
    let log = File::create(sandbox::scratch_dir().join(name)).expect("a log file");
    let script = if settings.is_tuned {
        TUNED
    } else {
        r#"exec "$@""#
    };
    let mut command = isolated("/bin/sh".into());
    command
        .args(["-c", script, program])
        .arg(sandbox::tool(program))
        .args(arguments.split_whitespace())
        .current_dir(sandbox::scratch_dir())
        .stdout(Stdio::null())
        .stderr(log);
    (
        program,
        command
            .spawn()
            .unwrap_or_else(|error| panic!("cannot start {program}: {error}")),
    )
}
