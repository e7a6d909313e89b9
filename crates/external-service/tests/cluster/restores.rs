//! An inherited Endpoints, and the readiness of addresses, outlast deletions and restores.

use flotilla_core::shapes::json::{items, text};
use flotilla_core::{Kind, kind};
use flotilla_e2e::backup::Backup;
use flotilla_e2e::{Backend, Cluster, sandbox};
use serde_json::{Value, json};

use crate::{EXTERNAL_SERVICE, subject, wait_for_published};

const CHILD_KINDS: [&Kind; 4] = [
    kind::SERVICE,
    kind::ENDPOINTS,
    kind::ENDPOINT_SLICE,
    kind::INGRESS,
];

/// A resource and its children as the operator that we replace leaves them.
fn leave_upstreams_objects(cluster: &Cluster) {
    // With this delay, an address that we took for new would never be ready.
    let spec =
        json!({"ips": ["10.77.2.1", "10.77.2.2"], "readinessProbe": {"initialDelaySeconds": 3600}});
    let uid = subject()
        .create(cluster, "shop", &json!({"spec": spec}))
        .get()["metadata"]["uid"]
        .take();
    let owner = json!({"apiVersion": EXTERNAL_SERVICE.api_version(), "kind": "ExternalService", "name": "shop", "uid": uid, "controller": true});
    let metadata = json!({"name": "shop", "labels": {"app": "shop"}, "ownerReferences": [owner]});
    let (upstream, ports) = (
        cluster.named("external-service-operator"),
        json!([{"port": 8080}]),
    );
    upstream.create(&json!({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": {"clusterIP": "None", "ports": ports}}));
    let subsets =
        json!([{"addresses": [{"ip": "10.77.2.1"}, {"ip": "10.77.2.2"}], "ports": ports}]);
    upstream.create(
        &json!({"apiVersion": "v1", "kind": "Endpoints", "metadata": metadata, "subsets": subsets}),
    );
}

/// The first backend is always up. A mirror of the Endpoints would be a second slice.
#[track_caller]
fn wait_for_second_backend(cluster: &Cluster, is_ready: bool) {
    wait_for_published(
        cluster,
        "shop",
        &[("10.77.2.1", true), ("10.77.2.2", is_ready)],
    );
    cluster
        .object(kind::ENDPOINTS, "default", "shop")
        .wait("to follow, unmirrored", |now| {
            items(&now["subsets"][0]["addresses"]).count() == 1 + usize::from(is_ready)
                && now["metadata"]["labels"]["endpointslice.kubernetes.io/skip-mirror"] == "true"
        });
}

#[test]
fn an_inherited_endpoints_stays_current_until_it_is_turned_off() {
    sandbox::test(|| {
        let stage = subject().stage();
        let cluster = &stage.cluster;
        let [_first, second] = ["10.77.2.1:8080", "10.77.2.2:8080"].map(Backend::http);
        leave_upstreams_objects(cluster);
        let [resource, service, endpoints] = [EXTERNAL_SERVICE, kind::SERVICE, kind::ENDPOINTS]
            .map(|kind| cluster.object(kind, "default", "shop"));
        let uid = endpoints.get()["metadata"]["uid"].take();
        let mut controller = subject().start(cluster);
        wait_for_second_backend(cluster, true);
        second.answer_status(503);
        wait_for_second_backend(cluster, false);
        assert_eq!(endpoints.get()["metadata"]["uid"], uid);

        // The API server deletes the Endpoints with its Service.
        for child in [&endpoints, &service] {
            controller.crash_and_restart(|| child.delete());
            wait_for_second_backend(cluster, false);
        }
        for setting in [json!(true), Value::Null] {
            let generation =
                resource.patch(json!({"spec": {"publishEndpoints": setting}}))["metadata"]["generation"].take();
            resource.wait("to be seen", |now| {
                now["status"]["observedGeneration"] == generation
            });
            wait_for_second_backend(cluster, false);
        }

        resource.patch(json!({"spec": {"publishEndpoints": false}}));
        endpoints.wait_to_go();
        controller.wait_until_quiet();
        resource.patch(json!({"spec": {"publishEndpoints": null}}));
        controller.wait_until_quiet();
        assert_eq!(endpoints.find(), None);
    });
}

#[test]
fn a_restored_resource_keeps_its_children_and_their_readiness() {
    sandbox::test(|| {
        let stage = subject().stage();
        let cluster = &stage.cluster;
        let [_first, second] = ["10.77.2.1:8080", "10.77.2.2:8080"].map(Backend::http);
        leave_upstreams_objects(cluster);
        let mut controller = subject().start(cluster);
        wait_for_second_backend(cluster, true);
        controller.wait_until_quiet();
        let children = Backup::take(cluster, &CHILD_KINDS, "default")
            .only(|child| child["metadata"]["labels"]["app"] == "shop");
        let resource = Backup::take(cluster, &[EXTERNAL_SERVICE], "default");
        let only = |kind: &Kind| children.only(|child| child["kind"] == kind.name);
        let lose_everything = || {
            cluster.object(EXTERNAL_SERVICE, "default", "shop").delete();
            children
                .objects
                .iter()
                .for_each(|child| cluster.place_of(child).wait_to_go());
        };
        let check = |restored: Vec<Value>| {
            let resource = cluster.object(EXTERNAL_SERVICE, "default", "shop");
            let now = resource.wait("to be ready", |now| {
                now["status"]["conditions"][0]["status"] == "True"
            });
            assert_eq!(now["status"]["readyBackends"], "2/2");
            wait_for_second_backend(cluster, true);
            for child in restored
                .iter()
                .filter(|object| object["kind"] != "ExternalService")
            {
                let adopted = cluster.place_of(child).wait("to be adopted", |child| {
                    child["metadata"]["ownerReferences"][0]["uid"] == now["metadata"]["uid"]
                });
                assert_eq!(
                    adopted["metadata"]["uid"],
                    child["metadata"]["uid"],
                    "{}",
                    text(&child["kind"])
                );
            }
            for (status, is_ready) in [(503, false), (200, true)] {
                second.answer_status(status);
                wait_for_second_backend(cluster, is_ready);
            }
        };

        // The resource is restored before all of its children, except one that records readiness.
        for first in [kind::ENDPOINT_SLICE, kind::ENDPOINTS] {
            lose_everything();
            let mut restored = only(first).restore(cluster);
            controller.wait_until_quiet();
            resource.restore(cluster);
            controller.wait_until_quiet();
            restored.extend(children.restore(cluster));
            check(restored);
        }

        // Everything is restored before the controller starts.
        lose_everything();
        let mut restored = Vec::new();
        controller.crash_and_restart(|| {
            restored = [resource.restore(cluster), children.restore(cluster)].concat()
        });
        assert_eq!(restored.len(), 5);
        check(restored);
    });
}
