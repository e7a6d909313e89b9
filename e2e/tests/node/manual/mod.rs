//! A new user follows the manual, word for word, from a built clone and two empty clusters to each controller's first
//! working resource. The nodes pull every image from a registry, where those of other projects are stand-ins.

use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::Command;
use std::{env, fs, thread};

use flotilla_core::kind;
use flotilla_core::shapes::json::{items, text};
use flotilla_e2e::cluster_set::{EXPORT, IMPORT};
use flotilla_e2e::fleet::NAMES;
use flotilla_e2e::manual::{Terminal, blocks, section};
use flotilla_e2e::{Backend, Cluster, Daemon, Kubelet, Peer, crds, output_of, sandbox};
use serde_json::json;

use crate::start_node;

const GPU_NODE: &str = "gpu-1";

#[test]
#[ignore = "needs the Multi-Cluster Services API's CRDs from FLOTILLA_REFERENCE_DIR"]
fn each_controller_gets_from_nothing_to_its_first_working_resource() {
    // The first call may have to install it, which cannot be done inside the sandbox.
    let tool = sandbox::repository().join("hack/release/tool");
    let cosign = PathBuf::from(output_of(Command::new(tool).arg("cosign")).trim_end());
    sandbox::test(|| {
        start_the_outside();
        let west = Cluster::start(&[]);
        let mut node = script("../node.sh");
        node.envs([("NODE_NAME", GPU_NODE), ("CLUSTER_DNS", "10.77.0.53")]);
        start_node(&mut node, &west, GPU_NODE);
        let terminal = terminal_in_a_clone(cosign);

        thread::scope(|scope| {
            let stand_ins = scope.spawn(|| output_of(&mut script("stand-ins.sh")));
            terminal.follow(&section("installing.md", "Get a release"));
            stand_ins.join().unwrap();

            // The driver's probe starts after a minute, in which the other pages are followed.
            let (second, west) = (terminal.split(), &west);
            scope.spawn(move || install_the_gpu_stack(&second, west));

            let rule = &blocks("multicluster.md", "Setting up CoreDNS", "text")[1];
            let kubernetes = "kubernetes cluster.local {\nkubeconfig admin.conf test\n}";
            let _dns = Daemon::dns(&format!("{rule}{kubernetes}"));
            let _shops = ["192.0.2.10:8080", "192.0.2.11:8080"].map(shop);
            terminal.follow(&section("installing.md", "Install a controller"));
            terminal.follow(&section("external-service.md", ""));
            terminal.follow(&section("serving.md", ""));

            let east = start_east(west);
            name_both_contexts(&terminal, &east);
            terminal.follow(&section("multicluster.md", "From nothing"));
        });
        assert_that_the_published_images_run(&terminal, &west);
    });
}

fn path_of(script: &str) -> PathBuf {
    (sandbox::repository().join("e2e/tests/node/manual")).join(script)
}

fn script(name: &str) -> Command {
    let mut bash = Command::new("bash");
    bash.arg(path_of(name)).current_dir(sandbox::scratch_dir());
    bash.env("no_proxy", "*").env("NO_PROXY", "*");
    bash
}

fn start_the_outside() {
    let folder = sandbox::scratch_dir().join("github/kubernetes-sigs/mcs-api/v0.5.0/config/crd");
    fs::create_dir_all(&folder).unwrap();
    for kind in [EXPORT, IMPORT] {
        let file = folder.join(format!("{}_{}.yaml", kind.group, kind.plural));
        fs::write(file, crds::real(kind).to_string()).unwrap();
    }
    output_of(&mut script("outside.sh"));
}

fn shop(address: &str) -> Backend {
    let server = Backend::http(address);
    server.answer_raw(Some("HTTP/1.0 200 OK\r\n\r\nWelcome to the shop\n"));
    server
}

/// The clone has a `target` of its own, with the images and the archive that `make e2e` has built.
fn terminal_in_a_clone(cosign: PathBuf) -> Terminal {
    let clone = sandbox::scratch_dir().join("clone");
    fs::create_dir_all(clone.join("target")).unwrap();
    for entry in fs::read_dir(sandbox::repository()).unwrap() {
        let name = entry.unwrap().file_name();
        if name != "target" && !name.to_string_lossy().starts_with("cosign.") {
            symlink(sandbox::repository().join(&name), clone.join(name)).unwrap();
        }
    }
    for built in ["dist", "images", "tools"] {
        let link = clone.join("target").join(built);
        symlink(sandbox::target_dir().join(built), link).unwrap();
    }
    let terminal = Terminal::open(&clone);
    terminal.run(&format!(
        "make() {{ :; }}; export -f make; export COSIGN_PASSWORD=secret PATH=\"$PATH:{}\"",
        cosign.parent().unwrap().display()
    ));
    // The manual waits 20 minutes for a real driver, which is too long for a test that fails.
    terminal.run(r#"kubectl() { timeout 5m kubectl "$@"; }; export -f kubectl"#);
    // The scripts must find the toolchain, and the control plane's programs, where this test did.
    let home = env::var("HOME").unwrap();
    for (name, default) in [
        ("CARGO_HOME", format!("{home}/.cargo")),
        ("RUSTUP_HOME", format!("{home}/.rustup")),
        ("FLOTILLA_KUBERNETES_VERSION", String::new()),
        ("KUBEBUILDER_ASSETS", String::new()),
    ] {
        let value = env::var(name).unwrap_or(default);
        terminal.run(&format!("export {name}='{value}'"));
    }
    terminal
}

/// The stand-ins cannot find or offer a GPU, so the test does for them what each would once its pod runs.
fn install_the_gpu_stack(terminal: &Terminal, cluster: &Cluster) {
    let steps = section("gpu-install.md", "From bare nodes");
    let [install @ .., find_nodes, wait_for_policy, count_gpus] = &steps[..] else {
        panic!("the page has too few steps");
    };
    let node = cluster.object(kind::NODE, "", GPU_NODE);
    let daemon_set = |name| cluster.object(kind::DAEMON_SET, "gpu-operator", name);
    let wait_to_run = |name| daemon_set(name).wait("to run", |it| it["status"]["numberReady"] == 1);

    terminal.follow(install);
    wait_to_run("flotilla-gpu-nfd-worker");
    node.patch(json!({"metadata": {"labels": Kubelet::gpu_node(GPU_NODE)["metadata"]["labels"]}}));
    terminal.follow([find_nodes]);
    wait_to_run("nvidia-device-plugin-daemonset");
    node.set_status(json!({"capacity": {"nvidia.com/gpu": "8"}}));
    terminal.follow([wait_for_policy, count_gpus]);
    assert_eq!(
        daemon_set("nvidia-driver-daemonset").get()["status"]["numberReady"],
        1
    );
}

fn start_east(west: &Cluster) -> Peer {
    // The certificate, which the two share, names the first address of this range.
    let east = west.start_peer(1, &[], &["--service-cluster-ip-range 10.96.0.0/16"]);
    let mut node = Command::new("unshare");
    node.args(["--net", "--mount", "--uts", "bash"]);
    node.arg(path_of("east.sh")).arg(&east.kubeconfig);
    node.env("KUBE_SCHEDULER", sandbox::tool("kube-scheduler"));
    let manager = sandbox::tool("kube-controller-manager");
    start_node(
        node.env("KUBE_CONTROLLER_MANAGER", manager),
        &east.api,
        "node",
    );
    east
}

fn name_both_contexts(terminal: &Terminal, east: &Peer) {
    terminal.run(&format!(
        "cp ~/admin.conf ~/both.conf; export KUBECONFIG=~/both.conf
        kubectl config rename-context test west
        kubectl config set-cluster east --server {} --certificate-authority ~/ca.crt
        kubectl config set-context east --cluster east --user admin",
        east.url
    ));
}

fn assert_that_the_published_images_run(terminal: &Terminal, cluster: &Cluster) {
    let published = terminal.run("sed 's/:[^:@]*@/@/' ../digests.txt");
    for name in NAMES {
        let pods = cluster.list_selected(kind::POD, &format!("app.kubernetes.io/component={name}"));
        let [pod] = &pods[..] else {
            panic!("{name} has {} pods", pods.len());
        };
        let status = items(&pod["status"]["containerStatuses"]).next().unwrap();
        let is_published = published.lines().any(|it| it == text(&status["imageID"]));
        assert!(is_published && status["restartCount"] == 0, "{status:#}");
    }
}
