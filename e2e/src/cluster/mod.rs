//! etcd, kube-apiserver, kube-controller-manager and kube-scheduler, started inside the sandbox, which also ends them.

pub mod admission;
pub mod api;
pub mod history;
pub mod kubeconfig;

use std::fs::{self, File};
use std::ops::Deref;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::Mutex;
use std::sync::atomic::{AtomicU16, Ordering};

use flotilla_core::kind;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};
use serde_json::{Value, json};

use self::kubeconfig::{ADDRESS, write_kubeconfig};
use crate::process::isolated;
use crate::{Api, Launch, eventually, output_of, sandbox};

const ETCD: &str = "etcd";
const API_SERVER: &str = "kube-apiserver";

pub struct Cluster {
    api: Api,
    flags: Vec<String>,
    launched: AtomicU16,
    processes: Mutex<Vec<Process>>,
}

type Process = (&'static str, Child);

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

    /// With further flags for the API server. `--emulated-version=1.N` goes to the whole control plane, and is left out
    /// if that is no newer.
    pub fn start_with(crds: &[Value], flags: &[&str]) -> Self {
        assert!(
            sandbox::is_inside(),
            "a cluster can only start inside the sandbox"
        );
        write_credentials();
        let is_needless =
            |flag: &str| emulated_minor(flag).is_some_and(|minor| sandbox::predates(minor + 1));
        let flags: Vec<String> = flags
            .iter()
            .filter(|flag| !is_needless(flag))
            .map(|&flag| flag.to_owned())
            .collect();
        let mut processes = vec![start_etcd(), start_api_server(&flags)];
        let api = Api::connect(&Self::kubeconfig("admin"));
        await_api_server(&mut processes, &api);
        for crd in crds {
            api.install(crd);
        }
        processes.extend(start_controllers(&flags));
        await_start(&mut processes, "the controller manager", || {
            api.object(kind::SERVICE_ACCOUNT, "default", "default")
                .find()
                .is_some()
        });
        Self {
            api,
            flags,
            launched: AtomicU16::new(0),
            processes: Mutex::new(processes),
        }
    }

    /// Kills it, and waits until another is up.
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
        *server = start_api_server(&self.flags);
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
        processes.extend([start_etcd(), start_api_server(&self.flags)]);
        await_api_server(&mut processes, self);
        processes.extend(start_controllers(&self.flags));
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

fn emulated_minor(flag: &str) -> Option<u32> {
    flag.strip_prefix("--emulated-version=1.")?.parse().ok()
}

fn start_etcd() -> Process {
    start(
        ETCD,
        "--data-dir etcd --unsafe-no-fsync --listen-client-urls http://127.0.0.1:2379 --advertise-client-urls http://127.0.0.1:2379",
    )
}

/// Unless they emulate the same version, they wait for ever for kinds that the API server does not serve.
fn start_controllers(server_flags: &[String]) -> [Process; 2] {
    let version = server_flags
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
            "kube-controller-manager",
            &format!("{client} {controllers}"),
        ),
        start("kube-scheduler", &client),
    ]
}

fn start_api_server(flags: &[String]) -> Process {
    start(
        API_SERVER,
        &format!(
            "--etcd-servers http://127.0.0.1:2379 --advertise-address {ADDRESS} --secure-port 6443 --cert-dir . \
             --tls-cert-file api.crt --tls-private-key-file api.key --token-auth-file tokens.csv --authorization-mode RBAC \
             --service-account-issuer https://kubernetes.default.svc --service-account-key-file accounts.pub \
             --service-account-signing-key-file accounts.key --service-cluster-ip-range 10.96.0.0/16 --allow-privileged --kubelet-preferred-address-types InternalIP \
             --audit-policy-file audit.json --audit-log-path audit.log --audit-log-maxsize 4000 \
             --enable-admission-plugins OwnerReferencesPermissionEnforcement --disable-admission-plugins TaintNodesByCondition {} {}",
            admission::server_flags(),
            flags.join(" ")
        ),
    )
}

fn start(program: &'static str, arguments: &str) -> Process {
    let log =
        File::create(sandbox::scratch_dir().join(format!("{program}.log"))).expect("a log file");
    let mut command = isolated(sandbox::tool(program));
    command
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

fn write_credentials() {
    let write = |name: &str, content: String| {
        fs::write(sandbox::scratch_dir().join(name), content).expect("the sandbox is writable")
    };
    let key = || KeyPair::generate().expect("a key");
    let mut authority = CertificateParams::default();
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    authority
        .distinguished_name
        .push(DnType::CommonName, "test authority");
    let authority = CertifiedIssuer::self_signed(authority, key()).expect("an authority");
    let server_key = key();
    let names = [ADDRESS, "10.96.0.1", "kubernetes.default.svc"].map(str::to_owned);
    let server = CertificateParams::new(names)
        .and_then(|params| params.signed_by(&server_key, &authority))
        .expect("a certificate");
    write("ca.crt", authority.pem());
    write("api.crt", server.pem());
    write("api.key", server_key.serialize_pem());
    let accounts_key = key();
    write("accounts.key", accounts_key.serialize_pem());
    write("accounts.pub", accounts_key.public_key_pem());

    // Nothing outside the sandbox can reach the server, so the token need not be secret.
    write(
        "tokens.csv",
        "admin,admin,admin,system:masters\n".to_owned(),
    );
    write_kubeconfig("admin", &json!({"token": "admin"}), "default", None);
    let rules =
        json!([{"level": "None", "users": ["admin", "system:apiserver"]}, {"level": "Metadata"}]);
    write(
        "audit.json",
        json!({"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "omitStages": ["RequestReceived"], "rules": rules})
            .to_string(),
    );
}
