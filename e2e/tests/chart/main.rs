//! What the chart renders, and what it refuses.

mod gitops;
mod gpu_install;
mod manual;
mod values;

use flotilla_core::shapes::json::{items, text};
use flotilla_e2e::chart::{key_of, template};
use flotilla_e2e::fleet::NAMES;
use flotilla_e2e::{merged, sandbox, yaml};
use serde_json::{Value, json};

fn render(values: Value) -> Vec<Value> {
    template("release", "ops", &values).unwrap()
}

fn of_kind<'a>(objects: &'a [Value], kind: &str) -> Vec<&'a Value> {
    objects
        .iter()
        .filter(|object| object["kind"] == kind)
        .collect()
}

fn granted(objects: &[Value], kind: &str) -> Vec<String> {
    let is_for_users = |role: &&Value| text(&role["metadata"]["name"]).contains("-view.");
    let rules = of_kind(objects, kind)
        .into_iter()
        .filter(|role| !is_for_users(role))
        .flat_map(|role| items(&role["rules"]));
    rules
        .flat_map(|rule| items(&rule["resources"]))
        .map(|resource| text(resource).to_owned())
        .collect()
}

#[test]
fn bad_values_are_refused_by_name() {
    for (values, complaint) in [
        (
            json!({}),
            "serving.enabled, externalService.enabled, serviceImport.enabled and gpuClusterPolicy.enabled",
        ),
        (
            json!({"serving": {"enabled": true, "replica": 2}}),
            "replica",
        ),
        (
            json!({"serving": {"enabled": true, "kinds": ["job"]}}),
            "kinds",
        ),
        (
            json!({"externalServices": {"enabled": true}}),
            "externalServices",
        ),
        (
            json!({"serviceImport": {"enabled": true, "kinds": ["serving"]}}),
            "kinds",
        ),
        (
            json!({"serving": {"enabled": true, "image": {"digest": "abc"}}}),
            "digest",
        ),
        (
            json!({"serving": {"enabled": true}, "fullnameOverride": "1st"}),
            "fullnameOverride",
        ),
        (
            json!({"gpuClusterPolicy": {"enabled": true, "policy": {"driver": {"verison": "1"}}}}),
            "verison",
        ),
        (
            json!({"gpuClusterPolicy": {"enabled": true, "namespaces": ["a"]}}),
            "neither namespaces nor a selector",
        ),
    ] {
        assert!(
            template("release", "ops", &values)
                .unwrap_err()
                .contains(complaint),
            "{values}"
        );
    }
}

#[test]
fn kinds_select_the_crds_the_rights_and_the_flag() {
    for (kinds, own, other) in [
        (json!({}), "serving", "operation"),
        (json!({"kinds": ["operation"]}), "operation", "serving"),
    ] {
        let objects = render(json!({"serving": merged(json!({"enabled": true}), &kinds)}));
        let [crd] = of_kind(&objects, "CustomResourceDefinition")[..] else {
            panic!("one CRD")
        };
        assert_eq!(
            (
                &crd["spec"]["names"]["singular"],
                &crd["metadata"]["annotations"]["helm.sh/resource-policy"]
            ),
            (&json!(own), &json!("keep"))
        );
        let rights = granted(&objects, "ClusterRole");
        assert!(rights.contains(&format!("{own}s")) && !rights.contains(&format!("{other}s")));
        let arguments = &of_kind(&objects, "Deployment")[0]["spec"]["template"]["spec"]["containers"]
            [0]["args"];
        assert_eq!(
            *arguments,
            json!([
                "--leader-elect",
                "--leader-elect-name=release-serving",
                format!("--kinds={own}")
            ])
        );
    }
    assert!(
        of_kind(
            &render(json!({"serving": {"enabled": true}, "crds": {"install": false}})),
            "CustomResourceDefinition"
        )
        .is_empty()
    );
}

#[test]
fn no_right_is_a_wildcard_and_namespaces_leave_only_what_has_none_in_the_cluster_role() {
    for name in NAMES {
        let objects = render(json!({key_of(name): {"enabled": true}}));
        let rules = objects
            .iter()
            .map(|object| object["rules"].to_string())
            .collect::<String>();
        assert!(
            rules.contains("leases")
                && ["*", "escalate", "\"bind\""]
                    .iter()
                    .all(|word| !rules.contains(word)),
            "{name}"
        );
        assert!(
            granted(&objects, "ClusterRole")
                .iter()
                .all(|resource| resource != "secrets"),
            "{name}"
        );
        if name != "gpu-cluster-policy" {
            assert!(!rules.contains("secrets"), "{name}");
            let scoped =
                render(json!({key_of(name): {"enabled": true, "namespaces": ["a", "ops"]}}));
            let without_namespace = ["customresourcedefinitions", "nodes", "servicecidrs"];
            assert!(
                granted(&scoped, "ClusterRole")
                    .iter()
                    .all(|resource| without_namespace.contains(&resource.as_str())),
                "{name}"
            );
        }
    }
}

#[test]
fn settings_reach_the_pod_and_two_replicas_are_spread_and_guarded() {
    let pod =
        |objects: &[Value]| of_kind(objects, "Deployment")[0]["spec"]["template"]["spec"].clone();
    let single = render(json!({"externalService": {"enabled": true}}));
    assert!(
        of_kind(&single, "PodDisruptionBudget").is_empty()
            && pod(&single)["topologySpreadConstraints"].is_null()
    );

    let settings = json!({"enabled": true, "replicas": 2, "selector": "tier in (a, b)", "args": ["--log-format=text"], "env": [{"name": "A", "value": "1"}], "nodeSelector": {"pool": "1"}});
    let image =
        json!({"registry": "registry.example.com/team/", "tag": "7", "pullSecrets": ["pull"]});
    let double = render(json!({"externalService": settings, "image": image}));
    assert_eq!(of_kind(&double, "PodDisruptionBudget").len(), 1);
    let expected = json!({
        "topologySpreadConstraints": [{"topologyKey": "kubernetes.io/hostname"}],
        "nodeSelector": {"pool": "1"},
        "imagePullSecrets": [{"name": "pull"}],
        "containers": [{
            "image": "registry.example.com/team/flotilla-external-service:7",
            "args": ["--leader-elect", "--leader-elect-name=release-external-service", "--selector=tier in (a, b)", "--log-format=text"],
            "env": [{"name": "A", "value": "1"}],
            "securityContext": {"readOnlyRootFilesystem": true},
        }],
    });
    assert_eq!(
        flotilla_e2e::recorded::check_subset(&expected, &pod(&double)),
        Ok(())
    );
}

#[test]
fn only_the_gpu_controller_tolerates_the_nodes_that_it_takes_out_of_service() {
    let tolerated = |key: &str| {
        let objects = render(
            json!({key: {"enabled": true, "tolerations": [{"key": "own", "operator": "Exists"}]}}),
        );
        let pod = &of_kind(&objects, "Deployment")[0]["spec"]["template"]["spec"];
        items(&pod["tolerations"])
            .map(|toleration| text(&toleration["key"]).to_owned())
            .collect::<Vec<_>>()
    };
    assert_eq!(
        tolerated("gpuClusterPolicy"),
        [
            "own",
            "node.kubernetes.io/unschedulable",
            "flotilla.dev/driver-upgrade"
        ]
    );
    assert_eq!(tolerated("serving"), ["own"]);
}

#[test]
fn the_chart_has_the_crates_version_and_every_alert_has_its_paragraph() {
    let read = |path: &str| std::fs::read_to_string(sandbox::repository().join(path)).unwrap();
    let chart = yaml(&read("charts/flotilla/Chart.yaml"));
    assert!(
        chart["version"] == env!("CARGO_PKG_VERSION") && chart["appVersion"] == chart["version"]
    );
    assert!(read("docs/installing.md").contains(concat!("VERSION=", env!("CARGO_PKG_VERSION"))));

    let objects = render(merged(values::everything(), &values::multicluster()));
    let groups = items(&of_kind(&objects, "PrometheusRule")[0]["spec"]["groups"]);
    for rule in groups.flat_map(|group| items(&group["rules"])) {
        assert!(
            read("docs/operating.md").contains(&format!("### {}", text(&rule["alert"]))),
            "{}",
            rule["alert"]
        );
    }
}

#[test]
fn polyaxons_settings_become_its_variables() {
    let polyaxon = json!({
        "api": {"host": "polyaxon-api", "port": 443},
        "finalizers": {"status": true},
        "authToken": {"name": "polyaxon", "key": "token"},
    });
    let objects = template(
        "r",
        "ns",
        &json!({"serving": {"enabled": true, "polyaxon": polyaxon}}),
    )
    .unwrap();
    let deployment = objects
        .iter()
        .find(|object| object["kind"] == "Deployment")
        .unwrap();
    assert_eq!(
        deployment["spec"]["template"]["spec"]["containers"][0]["env"],
        json!([
            {"name": "POLYAXON_PROXY_API_HOST", "value": "polyaxon-api"},
            {"name": "POLYAXON_PROXY_API_PORT", "value": "443"},
            {"name": "POLYAXON_ENABLE_STATUS_FINALIZERS", "value": "true"},
            {"name": "POLYAXON_AUTH_TOKEN", "valueFrom": {"secretKeyRef": {"name": "polyaxon", "key": "token"}}},
        ])
    );
}
