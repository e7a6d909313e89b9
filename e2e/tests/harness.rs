//! Tests of the harness: where it gets its programs, and that it leaves nothing behind.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};

use flotilla_core::kind;
use flotilla_e2e::{Backup, Cluster, Kubelet, eventually, sandbox};
use serde_json::json;
use tempfile::TempDir;

const KUBERNETES: [&str; 4] = [
    "kube-apiserver",
    "kube-controller-manager",
    "kube-scheduler",
    "kubectl",
];

/// A machine with the usual utilities and no Kubernetes or conda, and a mirror of the makers' releases on loopback.
struct Machine {
    root: TempDir,
    mirror: String,
}

impl Machine {
    fn new() -> Self {
        let root = TempDir::new().unwrap();
        let script = r#"
            set -eu
            mkdir bin
            for name in awk bash chmod curl dirname flock gzip mkdir mktemp mv realpath rm sha256sum tar touch uname; do
                ln -s "$(command -v $name)" bin/
            done
            case $(uname -m) in aarch64) arch=arm64 ;; *) arch=amd64 ;; esac
            mkdir -p "mirror/v1.34.3/bin/linux/$arch" mirror/v3.5.21 "etcd-v3.5.21-linux-$arch"
            for name in "$@"; do
                file=mirror/v1.34.3/bin/linux/$arch/$name
                echo "released $name" >"$file"
                sha256sum <"$file" | cut -d' ' -f1 | tr -d '\n' >"$file.sha256"
            done
            echo "released etcd" >"etcd-v3.5.21-linux-$arch/etcd"
            tar -czf "mirror/v3.5.21/etcd-v3.5.21-linux-$arch.tar.gz" "etcd-v3.5.21-linux-$arch"
            mkdir "linux-$arch" && echo "released helm" >"linux-$arch/helm"
            tar -czf "mirror/helm-v4.2.0-linux-$arch.tar.gz" "linux-$arch"
            (cd mirror && for file in helm-*.tar.gz; do sha256sum "$file" >"$file.sha256sum"; done)
            mkdir mirror/v1.8.4 && echo "released coredns" >coredns
            file=mirror/v1.8.4/coredns_1.8.4_linux_$arch.tgz
            tar -czf "$file" coredns && sha256sum "$file" >"$file.sha256"
            (cd mirror/v3.5.21 && sha256sum -- *.tar.gz >SHA256SUMS)
        "#;
        assert!(
            Command::new("sh")
                .args(["-c", script, "sh"])
                .args(KUBERNETES)
                .current_dir(&root)
                .status()
                .unwrap()
                .success()
        );
        Self {
            mirror: serve_files(root.path().join("mirror")),
            root,
        }
    }

    fn tools(&self) -> Output {
        let mut tools = Command::new(sandbox::repository().join("hack/tools"));
        tools
            .env_clear()
            .env("PATH", self.path("bin"))
            .env("CARGO_TARGET_DIR", self.path("target"))
            .env("KUBEBUILDER_ASSETS", self.path("assets"));
        tools
            .env("FLOTILLA_KUBERNETES_URL", &self.mirror)
            .env("FLOTILLA_ETCD_URL", &self.mirror)
            .env("FLOTILLA_HELM_URL", &self.mirror)
            .env("FLOTILLA_COREDNS_URL", &self.mirror)
            .output()
            .unwrap()
    }

    /// The content of each program that it names.
    fn programs(&self) -> Vec<String> {
        let output = self.tools();
        assert!(
            output.status.success(),
            "{}",
            String::from_utf8_lossy(&output.stderr)
        );
        let read = |line: &str| {
            fs::read_to_string(line.split_once('=').unwrap().1)
                .unwrap()
                .trim()
                .to_owned()
        };
        String::from_utf8(output.stdout)
            .unwrap()
            .lines()
            .map(read)
            .collect()
    }

    fn path(&self, relative: &str) -> PathBuf {
        self.root.path().join(relative)
    }

    fn program(&self, relative: &str, content: &str) {
        fs::create_dir_all(self.path(relative).parent().unwrap()).unwrap();
        fs::write(self.path(relative), content).unwrap();
        fs::set_permissions(self.path(relative), fs::Permissions::from_mode(0o755)).unwrap();
    }
}

fn serve_files(root: PathBuf) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let head: Vec<String> = BufReader::new(&stream)
                .lines()
                .map_while(Result::ok)
                .take_while(|line| !line.is_empty())
                .collect();
            let file =
                fs::read(root.join(head[0].split(' ').nth(1).unwrap().trim_start_matches('/')));
            write!(
                stream,
                "HTTP/1.0 {}\r\n\r\n",
                if file.is_ok() { 200 } else { 404 }
            )
            .unwrap();
            stream.write_all(&file.unwrap_or_default()).unwrap();
        }
    });
    url
}

#[test]
fn programs_come_from_the_assets_then_the_path_then_one_download() {
    let machine = Machine::new();
    machine.program("assets/kube-apiserver", "from assets");
    machine.program("bin/kube-apiserver", "from PATH");
    machine.program("bin/kubectl", "from PATH");
    // If conda fails, the script must fall back to downloading.
    symlink("/bin/false", machine.path("bin/mamba")).unwrap();
    let expected = [
        "released etcd",
        "from assets",
        "released kube-controller-manager",
        "released kube-scheduler",
        "from PATH",
        "released helm",
        "released coredns",
    ];
    assert_eq!(machine.programs(), expected);

    fs::remove_dir_all(machine.path("mirror")).unwrap();
    assert_eq!(machine.programs(), expected);
}

#[test]
fn a_download_with_the_wrong_checksum_is_refused_and_not_kept() {
    for (tampered, program) in [
        ("etcd-*.tar.gz", "etcd"),
        ("helm-*.tar.gz", "helm"),
        ("kube-scheduler", "kube-scheduler"),
    ] {
        let machine = Machine::new();
        let tamper = Command::new("find")
            .arg(machine.path("mirror"))
            .args([
                "-name",
                tampered,
                "-exec",
                "truncate",
                "--size=+1",
                "{}",
                "+",
            ])
            .status();
        assert!(tamper.unwrap().success());
        let output = machine.tools();
        assert!(
            !output.status.success()
                && String::from_utf8_lossy(&output.stderr).contains("the checksum of"),
            "{output:?}"
        );
        assert!(
            !machine
                .path("target/tools/release-1.34.3")
                .join(program)
                .exists()
        );
    }
}

#[test]
fn the_sandbox_has_no_route_out() {
    sandbox::test(|| {
        let interfaces = fs::read_to_string("/proc/net/dev").unwrap();
        assert!(
            interfaces.contains("lo:") && !interfaces.contains("eth"),
            "{interfaces}"
        );
        assert_eq!(
            fs::read_to_string("/proc/net/route")
                .unwrap()
                .lines()
                .skip(1)
                .filter(|route| !route.starts_with("lo\t"))
                .count(),
            0
        );
    });
}

#[test]
fn killing_the_outer_process_ends_the_whole_cluster() {
    const NAME: &str = "killing_the_outer_process_ends_the_whole_cluster";
    const REPORT: &str = "FLOTILLA_TEST_REPORT";
    if let Some(report) = std::env::var_os(REPORT) {
        return sandbox::test(|| {
            let _cluster = Cluster::start(&[]);
            symlink(fs::read_link("/proc/self/ns/pid").unwrap(), report).unwrap();
            std::thread::park();
        });
    }
    let directory = TempDir::new().unwrap();
    let report = directory.path().join("namespace");
    let mut outer = Command::new(std::env::current_exe().unwrap())
        .args(["--exact", NAME])
        .env(REPORT, &report)
        .stdout(Stdio::null())
        .spawn()
        .unwrap();
    let namespace = eventually("the cluster to start", || fs::read_link(&report));
    assert!(processes_in(&namespace) >= 5);

    outer.kill().unwrap();
    outer.wait().unwrap();
    eventually("its processes to end", || {
        if processes_in(&namespace) == 0 {
            Ok(())
        } else {
            Err(processes_in(&namespace))
        }
    });
}

#[test]
fn an_older_version_is_emulated_and_restores_lose_what_real_ones_lose() {
    sandbox::test(|| {
        let cluster = Cluster::start_with(&[], &["--emulated-version=1.32"]);
        assert!(
            cluster
                .request("GET", &kind::SERVICE_CIDR.collection_path(""), None)
                .is_err()
        );
        let node = cluster.create(&Kubelet::node("node")).get();
        let owner = json!({"apiVersion": "v1", "kind": "Node", "name": "node", "uid": node["metadata"]["uid"]});
        let spec = json!({"template": {"spec": {"restartPolicy": "Never", "containers": [{"name": "a", "image": "a"}]}}});
        let metadata = json!({"name": "job", "ownerReferences": [owner]});
        let job = cluster.create(
            &json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": spec}),
        );
        eventually("a pod to be scheduled", || {
            cluster
                .list(kind::POD, "default")
                .into_iter()
                .find(|pod| pod["spec"]["nodeName"] == "node")
                .ok_or("none")
        });
        let (original, snapshot) = (job.get(), cluster.snapshot_etcd());

        let backup = Backup::take(&cluster, &[kind::JOB, kind::SERVICE], "default");
        job.delete_orphaning();
        job.wait_to_go();
        let [restored] = backup
            .restore(&cluster)
            .try_into()
            .expect("the Service exists, and is skipped");
        assert_ne!(restored["metadata"]["uid"], original["metadata"]["uid"]);
        assert!(restored["metadata"]["ownerReferences"].is_null());
        assert_eq!(
            restored["metadata"]["managedFields"][0]["manager"],
            "velero"
        );

        cluster.restore_etcd(snapshot);
        assert_eq!(job.get()["metadata"]["uid"], original["metadata"]["uid"]);
    });
}

fn processes_in(namespace: &Path) -> usize {
    fs::read_dir("/proc")
        .unwrap()
        .flatten()
        .filter(|entry| {
            fs::read_link(entry.path().join("ns/pid")).is_ok_and(|link| link == namespace)
        })
        .count()
}
