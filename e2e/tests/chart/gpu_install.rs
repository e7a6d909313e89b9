//! The release that holds a ClusterPolicy and Node Feature Discovery (NFD), with real Helm on a real control plane.

use flotilla_core::shapes::json::{items, text};
use flotilla_core::{Kind, kind};
use flotilla_e2e::fleet::{CLUSTER_POLICY, Fleet, GPU_NAMESPACE};
use flotilla_e2e::recorded::check_subset;
use flotilla_e2e::{
    Cluster, History, Kubelet, chart, crds, eventually, merged, output_of, run, sandbox, yaml,
};
use serde_json::{Value, json};

use crate::{manual, of_kind, render};

const PAGE: &str = "gpu-install.md";
const DRIVER: &Kind =
    &Kind::custom("nvidia.com", "v1alpha1", "NVIDIADriver", "nvidiadrivers").cluster_scoped();
const GPU_CLUSTER: &Kind =
    &Kind::custom("nvidia.com", "v1alpha1", "GPUCluster", "gpuclusters").cluster_scoped();
const NODE_FEATURE: &Kind =
    &Kind::custom("nfd.k8s-sigs.io", "v1alpha1", "NodeFeature", "nodefeatures");

fn with_policy(policy: Value) -> Value {
    let policy = merged(policy, &json!({"create": true}));
    json!({"gpuClusterPolicy": {"enabled": true, "policy": policy}})
}

fn spec_of(values: Value) -> Value {
    of_kind(&render(values), "ClusterPolicy")[0]["spec"].clone()
}

fn images(value: &Value) -> Vec<String> {
    let Value::Object(fields) = value else {
        return Vec::new();
    };
    let own = value["repository"].as_str().map(|repository| {
        let (image, version) = (text(&value["image"]), text(&value["version"]));
        format!("{repository}/{image}:{version}")
    });
    fields.values().flat_map(images).chain(own).collect()
}

#[test]
fn the_policys_images_are_released_ones_and_follow_the_global_registry() {
    let released = regex::Regex::new(r"^nvcr\.io/nvidia/[^:]+:v?\d+\.\d+").unwrap();
    let defaults = images(&spec_of(with_policy(json!({}))));
    assert!(
        defaults.len() > 10 && defaults.iter().all(|image| released.is_match(image)),
        "{defaults:#?}"
    );

    let mirror = json!({"global": {"imageRegistry": "mirror.example.com"}});
    let mut objects = render(merged(with_policy(json!({})), &mirror));
    objects.retain(|object| object["kind"] != "CustomResourceDefinition");
    let all = Value::from(objects).to_string();
    assert!(!all.contains("\"nvcr.io") && !all.contains("registry.k8s.io"));
    assert!(all.contains("mirror.example.com/nfd/node-feature-discovery:v0.19.0"));
    assert!(all.contains("mirror.example.com/nvidia/gpu-operator:v"));
}

#[test]
fn options_go_over_the_spec_and_the_spec_over_the_defaults() {
    let spec = spec_of(with_policy(json!({
        "driver": {"version": 580, "upgradePolicy": {"maxParallelUpgrades": 0}},
        "toolkit": {"enabled": false},
        "spec": {"driver": {"version": "1", "usePrecompiled": true}, "gfd": {"version": null}},
    })));
    let expected = json!({
        "driver": {"image": "driver", "version": "580", "usePrecompiled": true, "upgradePolicy": {"autoUpgrade": true, "maxParallelUpgrades": 0}},
        "toolkit": {"enabled": false},
    });
    assert_eq!(check_subset(&expected, &spec), Ok(()));
    assert_eq!(spec["gfd"].get("version"), None);

    let own = json!({"operator": {}, "driver": {"enabled": false}});
    assert_eq!(
        spec_of(with_policy(json!({"defaults": false, "spec": own}))),
        own
    );

    let example = yaml(&manual::blocks(PAGE, "Changing the policy", "yaml")[0]);
    let expected =
        json!({"mig": {"strategy": "mixed"}, "gdrcopy": {"enabled": true, "image": "gdrdrv"}});
    assert_eq!(check_subset(&expected, &spec_of(example)), Ok(()));
}

#[test]
fn nfd_comes_only_with_the_policy_and_a_rendered_policy_is_no_hook() {
    let has_nfd = |objects: &[Value]| {
        let mut names = objects.iter().map(|it| text(&it["metadata"]["name"]));
        names.any(|name| name.contains("nfd"))
    };
    let objects = render(with_policy(json!({})));
    assert!(has_nfd(&objects));
    assert_eq!(
        of_kind(&objects, "ClusterPolicy")[0]["metadata"]["annotations"],
        json!({"helm.sh/resource-policy": "keep", "argocd.argoproj.io/sync-options": "Delete=false,Prune=false"})
    );

    let without = json!({"gpuClusterPolicy": {"nfd": {"enabled": false}}});
    assert!(!has_nfd(&render(merged(with_policy(json!({})), &without))));
    let alone = render(json!({"gpuClusterPolicy": {"enabled": true}}));
    assert!(!has_nfd(&alone) && of_kind(&alone, "ClusterPolicy").is_empty());
}

fn linux(node: Value) -> Value {
    let labels = json!({"kubernetes.io/os": "linux"});
    merged(node, &json!({"metadata": {"labels": labels}}))
}

fn node_feature(owner: &Value) -> Value {
    let metadata = &owner["metadata"];
    let owner = json!({"apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": metadata["name"], "uid": metadata["uid"]});
    json!({
        "apiVersion": NODE_FEATURE.api_version(),
        "kind": NODE_FEATURE.name,
        "metadata": {"name": "gpu-1", "namespace": GPU_NAMESPACE, "ownerReferences": [owner]},
        "spec": {"labels": Kubelet::gpu_node("gpu-1")["metadata"]["labels"]},
    })
}

/// NFD's image cannot be run here, so this makes the requests of its worker and its master, each with its own account.
fn play_nfd(node: &Value) {
    manual::shell(&format!(
        r#"as() {{ kubectl --as "system:serviceaccount:gpu-operator:flotilla-gpu-nfd-$1" "${{@:2}}"; }}
        as worker get node gpu-1
        as worker create --filename - <<<'{}'
        as master get nodes,nodefeaturerules
        labels=$(as master get nodefeatures --all-namespaces -o 'jsonpath={{.items[0].spec.labels}}')
        as master patch node gpu-1 --patch "{{\"metadata\": {{\"labels\": $labels}}}}""#,
        node_feature(node)
    ));
}

fn helm(cluster: &Cluster, arguments: &[&str]) -> std::process::Command {
    let mut helm = cluster.helm();
    helm.args(arguments).args(["--namespace", GPU_NAMESPACE]);
    helm
}

fn upgrade(cluster: &Cluster, values: &Value) -> std::process::Command {
    let mut helm = helm(cluster, &["upgrade", "--install", "flotilla-gpu"]);
    helm.arg(chart::path()).args(chart::set(values));
    helm
}

#[test]
fn one_install_runs_the_stack_and_helm_never_replaces_the_policy() {
    sandbox::test(|| {
        let cluster = Cluster::start(&[]);
        let node = cluster.create(&linux(Kubelet::node("gpu-1")));
        let _kubelet = Kubelet::start(&cluster);
        manual::follow(PAGE, "From bare nodes");

        play_nfd(&node.get());
        let controller = Fleet(&sandbox::target_dir().join("debug"))
            .launch(&cluster, "gpu-cluster-policy")
            .as_account(GPU_NAMESPACE, "flotilla-gpu-gpu-cluster-policy")
            .start();
        let driver = cluster.object(kind::DAEMON_SET, GPU_NAMESPACE, "nvidia-driver-daemonset");
        let running = driver.wait("to run", |now| now["status"]["numberReady"] == 1);
        assert_eq!(
            running["spec"]["template"]["spec"]["containers"][0]["image"],
            "nvcr.io/nvidia/driver:595.91.07-ubuntu24.04"
        );
        let policy = cluster.object(CLUSTER_POLICY, "", "cluster-policy");
        policy.wait_for_condition("Ready", "True");
        controller.stop();

        let uid = policy.get()["metadata"]["uid"].take();
        let after = |mut command: std::process::Command, strategy: &str| {
            output_of(&mut command);
            let now = policy.get();
            assert_eq!(
                (
                    &now["metadata"]["uid"],
                    text(&now["spec"]["mig"]["strategy"])
                ),
                (&uid, strategy),
                "{command:?}"
            );
        };
        let set = |strategy| {
            upgrade(
                &cluster,
                &with_policy(json!({"mig": {"strategy": strategy}})),
            )
        };
        let rollback = |revision| helm(&cluster, &["rollback", "flotilla-gpu", revision]);
        after(set("mixed"), "mixed");
        after(rollback("1"), "single");
        after(rollback("2"), "mixed");
        let off = json!({"gpuClusterPolicy": {"enabled": true}});
        after(upgrade(&cluster, &off), "mixed");
        after(set("none"), "none");
        after(helm(&cluster, &["uninstall", "flotilla-gpu"]), "none");
        assert_eq!(cluster.list(NODE_FEATURE, "").len(), 1);
        after(set("mixed"), "mixed");
        assert_eq!(driver.get()["metadata"]["uid"], running["metadata"]["uid"]);

        let renamed = run(&mut upgrade(
            &cluster,
            &with_policy(json!({"name": "other"})),
        ));
        assert!(renamed.stderr.contains("a second one would be ignored"));
    });
}

#[test]
fn nvidias_release_can_be_held_and_then_left_with_all_that_matters_in_place() {
    sandbox::test(|| {
        let kinds = [CLUSTER_POLICY, DRIVER, GPU_CLUSTER, NODE_FEATURE];
        let cluster = Cluster::start(&kinds.map(crds::stand_in));
        cluster.create(&linux(Kubelet::gpu_node("gpu-1")));
        let _kubelet = Kubelet::start(&cluster);
        let nvidia = |flags: &[&str]| {
            let stand_in = sandbox::repository().join("e2e/tests/chart/nvidia");
            let mut helm = helm(&cluster, &["upgrade", "--install", "gpu-operator"]);
            output_of(helm.arg(stand_in).args(flags));
        };
        // As Helm 3 wrote it, which made most of the releases that there are.
        nvidia(&["--create-namespace", "--server-side=false", "--wait"]);
        let worker = cluster.object(kind::DAEMON_SET, GPU_NAMESPACE, "worker");
        let feature = cluster.create(&node_feature(&worker.get()));
        let kept = || {
            let resources = kinds[..3].iter().flat_map(|kind| cluster.list(kind, ""));
            let settings = cluster.object(kind::CONFIG_MAP, GPU_NAMESPACE, "time-slicing");
            let crds = kinds.map(|kind| cluster.object(kind::CRD, "", &kind.resource_name()).get());
            let identity = |it: Value| json!([it["metadata"]["uid"], it["metadata"]["generation"]]);
            let uids = crds.map(|mut crd| crd["metadata"]["uid"].take());
            Vec::from_iter(resources.chain([settings.get()]).map(identity).chain(uids))
        };
        let before = kept();
        let is_ours = |crd: &str| {
            let labels = cluster.object(kind::CRD, "", crd).get()["metadata"]["labels"].take();
            labels["app.kubernetes.io/name"] == "flotilla"
        };
        let take_over = ["--take-ownership", "--force-conflicts"];

        manual::follow(PAGE, "Keeping NVIDIA's release");
        let switched = json!({"gpuClusterPolicy": {"enabled": true}});
        output_of(upgrade(&cluster, &switched).args(take_over));
        assert!(!is_ours(&DRIVER.resource_name()));
        for flags in [
            &["--server-side=false"][..],
            &["--server-side=true", "--force-conflicts"],
        ] {
            nvidia(flags);
            eventually("the operator's pod to be held", || {
                let pods = cluster.list_selected(kind::POD, "role=gpu-operator");
                let reason = |pod: &Value| pod["status"]["conditions"][0]["reason"].clone();
                let reasons: Value = pods.iter().map(reason).collect();
                (reasons == json!(["SchedulingGated"]))
                    .then_some(())
                    .ok_or(reasons)
            });
        }

        let careless = run(upgrade(&cluster, &with_policy(json!({}))).args(take_over));
        assert!(careless.stderr.contains("these values would change it"));

        let history = History::record(&cluster, &[kind::POD, NODE_FEATURE]);
        manual::follow(PAGE, "Leaving NVIDIA's Helm release");
        feature.wait_to_go();
        history.replay(|objects| {
            let has_master = objects
                .iter()
                .any(|it| it["metadata"]["labels"]["role"] == "master");
            let has_feature = objects.iter().any(|it| it["kind"] == NODE_FEATURE.name);
            (has_feature || !has_master)
                .then_some(())
                .ok_or("NVIDIA's master would remove the node's labels".to_owned())
        });
        assert_eq!(kept(), before);
        assert_eq!(
            output_of(&mut helm(&cluster, &["list", "--short"])),
            "flotilla-gpu\n"
        );
        let left = "kubectl get deployments,daemonsets,serviceaccounts,clusterroles,configmaps,jobs \
            --all-namespaces --selector app.kubernetes.io/instance=gpu-operator -o name";
        assert_eq!(manual::shell(left), "configmap/time-slicing\n");
        assert!(cluster.list(kind::JOB, "").is_empty());
        assert!(!is_ours(&NODE_FEATURE.resource_name()));
        for crd in of_kind(&render(switched), "CustomResourceDefinition") {
            assert!(is_ours(text(&crd["metadata"]["name"])));
        }
        let ours = cluster.object(
            kind::DEPLOYMENT,
            GPU_NAMESPACE,
            "flotilla-gpu-gpu-cluster-policy",
        );
        let env = ours.get()["spec"]["template"]["spec"]["containers"][0]["env"].take();
        assert!(items(&env).any(|variable| variable["name"] == "VALIDATOR_IMAGE"));

        manual::shell(
            "helm upgrade flotilla-gpu $CHART --namespace gpu-operator --values controller.json \
            --values policy.json --set gpuClusterPolicy.policy.driver.version=580.1.2",
        );
        let policy = cluster.object(CLUSTER_POLICY, "", "cluster-policy").get();
        assert_eq!(
            policy["spec"]["driver"],
            json!({"repository": "mirror.example.com/nvidia", "image": "driver", "version": "580.1.2"})
        );
    });
}
