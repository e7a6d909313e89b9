//! Helm takes over from upstream, restarts the controllers and removes them, all with one image. `make upgrade` tests the
//! step from the last release.

use std::collections::BTreeMap;
use std::time::Duration;

use flotilla_core::shapes::json::text;
use flotilla_core::{Kind, kind};
use flotilla_e2e::fleet::{self, NAMES, SLICE};
use flotilla_e2e::{
    Cluster, Handle, Kubelet, Request, audit, crds, eventually, merged, output_of, sandbox,
};
use serde_json::{Value, json};

use crate::{NAMESPACE, RELEASE, all_enabled, cluster, example, helm_install, model, web_server};

const SERVED: [&Kind; 5] = [
    fleet::SERVING,
    fleet::OPERATION,
    fleet::EXTERNAL_SERVICE,
    fleet::SERVICE_IMPORT,
    fleet::CLUSTER_POLICY,
];
const CHILDREN: [&Kind; 11] = [
    kind::DAEMON_SET,
    kind::ENDPOINT_SLICE,
    kind::SERVICE,
    kind::DEPLOYMENT,
    kind::POD,
    kind::INGRESS,
    kind::SERVICE_ENTRY,
    kind::VIRTUAL_SERVICE,
    kind::RUNTIME_CLASS,
    kind::CLUSTER_ROLE,
    kind::CONFIG_MAP,
];

/// One field of the metadata of each CRD, resource and child, with the pods that run for users.
fn inventory(cluster: &Cluster, kinds: &[&Kind], field: &str) -> BTreeMap<String, Value> {
    let is_users = |object: &Value| {
        let is_the_releases = object["metadata"]["labels"]["app.kubernetes.io/name"] == "flotilla"
            && object["kind"] != kind::CRD.name;
        !is_the_releases
            && (object["metadata"]["ownerReferences"].is_array()
                || !CHILDREN.iter().any(|kind| object["kind"] == kind.name))
    };
    // Kubernetes' own slices follow the controllers' pods, and their Services.
    let is_built_in = |object: &Value| {
        object["kind"] == "EndpointSlice"
            && object["metadata"]["labels"]["flotilla.dev/controller"] != "external-service"
    };
    let objects = kinds
        .iter()
        .flat_map(|kind| cluster.list(kind, ""))
        .filter(|object| is_users(object) && !is_built_in(object));
    objects
        .map(|object| {
            (
                format!(
                    "{} {}",
                    text(&object["kind"]),
                    text(&object["metadata"]["name"])
                ),
                object["metadata"][field].clone(),
            )
        })
        .collect()
}

fn writes_once_quiet() -> Vec<Request> {
    let users = NAMES.map(|name| format!("system:serviceaccount:{NAMESPACE}:{RELEASE}-{name}"));
    let requests = audit::once_quiet(Duration::from_secs(4), || {
        users
            .iter()
            .flat_map(|user| audit::requests(user))
            .collect()
    });
    requests.into_iter().filter(Request::is_write).collect()
}

#[test]
fn taking_over_restarting_and_uninstalling_touch_nothing_of_the_users() {
    sandbox::test(|| {
        let others = [SLICE, kind::SERVICE_ENTRY, kind::VIRTUAL_SERVICE];
        let cluster = cluster(
            &SERVED
                .iter()
                .chain(&others)
                .map(|kind| crds::third_party(kind))
                .collect::<Vec<_>>(),
        );
        cluster.namespace("kubeslice-system");
        cluster.object(kind::NODE, "", "node").patch(
            json!({"metadata": {"labels": Kubelet::gpu_node("node")["metadata"]["labels"]}}),
        );
        let notebook = merged(
            example("operation").remove(0),
            &json!({"serviceSpec": {"template": {"spec": web_server()}}}),
        );
        let manifests = [
            vec![model(), notebook],
            example("external-service"),
            example("service-import"),
            example("gpu-cluster-policy"),
        ]
        .concat();
        let resources: Vec<Handle> = manifests
            .iter()
            .map(|manifest| cluster.create(manifest))
            .collect();
        let owner = json!({"apiVersion": SERVED[2].api_version(), "kind": "ExternalService", "name": "shop", "uid": resources[2].get()["metadata"]["uid"], "controller": true});
        let upstreams_child = json!({"metadata": {"name": "shop", "ownerReferences": [owner]}, "spec": {"clusterIP": "None", "ports": [{"port": 8080}]}});
        let upstreams_child = cluster.named("external-service-operator").create(&merged(
            upstreams_child,
            &json!({"apiVersion": "v1", "kind": "Service"}),
        ));

        let everything = [&SERVED[..], &CHILDREN, &[kind::CRD]].concat();
        let (uids, generations) = (
            inventory(&cluster, &everything, "uid"),
            inventory(&cluster, &SERVED, "generation"),
        );
        let specs: Vec<Value> = resources
            .iter()
            .map(|resource| merged(resource.get(), &json!({"metadata": null, "status": null})))
            .collect();

        helm_install(
            &cluster,
            &all_enabled(),
            &["--take-ownership", "--force-conflicts"],
        );
        resources[0].wait_for_condition("Ready", "True");
        resources[1].wait_for_condition("Running", "True");
        resources[2].wait("to have a status that only our CRD can hold", |now| {
            now["status"]["readyBackends"] == "0/2"
        });
        resources[4].wait("to be routed", |now| {
            now["status"]["importStatus"] == "READY"
        });
        // Pod Security keeps the GPU operands from running, and they could not work on this node anyway.
        cluster
            .object(kind::DAEMON_SET, NAMESPACE, "nvidia-driver-daemonset")
            .wait_to_exist();
        resources[2].wait_for_event(&["NoBackendReady"]);
        let writes_before = writes_once_quiet();
        upstreams_child.wait("to be adopted", |now| {
            now["metadata"]["labels"]["flotilla.dev/controller"].is_string()
        });
        let after_takeover = inventory(&cluster, &everything, "uid");
        assert!(
            uids.iter()
                .all(|(object, uid)| after_takeover.get(object) == Some(uid)),
            "{uids:#?} became {after_takeover:#?}"
        );
        assert_eq!(inventory(&cluster, &SERVED, "generation"), generations);
        assert_eq!(
            resources
                .iter()
                .map(|resource| merged(resource.get(), &json!({"metadata": null, "status": null})))
                .collect::<Vec<_>>(),
            specs
        );

        let holders = || {
            cluster
                .list(kind::LEASE, NAMESPACE)
                .into_iter()
                .map(|mut lease| lease["spec"]["holderIdentity"].take())
        };
        let former_leaders: Vec<Value> = holders().chain(["".into()]).collect();
        let restarted = NAMES
            .iter()
            .map(|name| {
                (
                    flotilla_e2e::chart::key_of(name),
                    json!({"args": ["--log-level=debug"]}),
                )
            })
            .collect();
        helm_install(&cluster, &merged(all_enabled(), &restarted), &[]);
        eventually("new pods to lead", || {
            holders()
                .find(|holder| former_leaders.contains(holder))
                .map_or(Ok(()), Err)
        });
        assert_eq!(writes_once_quiet(), writes_before);
        assert_eq!(inventory(&cluster, &everything, "uid"), after_takeover);

        output_of(
            cluster
                .helm()
                .args(["uninstall", RELEASE, "--namespace", NAMESPACE, "--wait"]),
        );
        eventually("the controllers to go", || {
            cluster.list(kind::POD, NAMESPACE).pop().map_or(Ok(()), Err)
        });
        assert_eq!(inventory(&cluster, &everything, "uid"), after_takeover);
        assert_eq!(writes_once_quiet(), writes_before);
    });
}
