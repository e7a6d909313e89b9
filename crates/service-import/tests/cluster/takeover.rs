//! The controller takes over what upstream left in `kubeslice-system`, and leaves the exporter's objects there alone.

use flotilla_core::kind;
use flotilla_e2e::{Cluster, Handle, History, istio, merged};
use serde_json::{Value, json};

use crate::scene::{
    ISTIO, OUR_FINALIZER, Scene, endpoint, import, names_in_control, wait_for_state, with_egress,
};
use crate::{CONTROL, subject};

fn entry_in_control(name: &str, service: &str, resolution: &str) -> Value {
    let labels = json!({"kubeslice-service": service, "kubeslice-service-ns": "default", "kubeslice-slice": "blue"});
    json!({
        "apiVersion": "networking.istio.io/v1beta1",
        "kind": "ServiceEntry",
        "metadata": {"name": name, "namespace": CONTROL, "labels": labels},
        "spec": {
            "hosts": [format!("web-0.{service}.default.slice.local")],
            "resolution": resolution,
            "ports": [{"name": "http", "number": 8080, "protocol": "TCP"}],
        },
    })
}

fn route_in_control(service: &str, gateway: &str) -> Value {
    let destination =
        json!({"host": format!("web-0.{service}.default.slice.local"), "port": {"number": 8080}});
    json!({
        "apiVersion": "networking.istio.io/v1beta1",
        "kind": "VirtualService",
        "metadata": {"name": format!("{service}-default"), "namespace": CONTROL},
        "spec": {
            "hosts": [format!("{service}.default.svc.cluster.local")],
            "gateways": [format!("{CONTROL}/blue-istio-{gateway}gateway")],
            "tcp": [{"route": [{"destination": destination}]}],
        },
    })
}

#[test]
fn the_exporters_objects_and_odd_entries_are_left_alone() {
    let prepare = |cluster: &Cluster| {
        with_egress(cluster);
        let theirs = [
            entry_in_control("web-0-east", "good", "STATIC"),
            entry_in_control("odd", "good", "DNS_ROUND_ROBIN"),
            route_in_control("good", "ingress"),
        ];
        let theirs = theirs.map(|object| cluster.create(&object));
        let before = theirs.each_ref().map(Handle::get);
        (theirs, before, cluster.create(&import("default", "good")))
    };
    Scene::test(prepare, |scene, (theirs, before, import)| {
        wait_for_state(&import, "READY");
        assert_eq!(names_in_control(scene).len(), 5);

        scene.assert_restart_writes_nothing(1.0);

        import.delete();
        import.wait_to_go();
        assert_eq!(
            (
                theirs.each_ref().map(Handle::get),
                names_in_control(scene).len()
            ),
            (before, 3)
        );
    });
}

#[test]
fn what_upstream_left_is_adopted_or_removed_as_its_import_needs() {
    let prepare = |cluster: &Cluster| {
        with_egress(cluster);
        let upstream = cluster.named("manager");
        let [_, direct, deleted] = ["good", "direct", "deleted"].map(|name| {
            upstream.create(&entry_in_control(&format!("{name}-east"), name, "DNS"));
            upstream.create(&route_in_control(name, "egress"));
            let endpoints = [endpoint(name, &format!("web-0.{name}.default"))];
            let patch = json!({"metadata": {"finalizers": [OUR_FINALIZER]}, "status": {"endpoints": endpoints}});
            cluster.create(&merged(import("default", name), &patch))
        });
        cluster.create(&merged(
            crate::example(0),
            &json!({"metadata": {"name": "plain"}}),
        ));
        direct.patch(json!({"spec": {"slice": "plain"}}));
        deleted.delete();

        let (diff, writes) = cluster.launch(subject().binary).args(&["diff"]).run();
        assert!(
            diff.code == 1
                && writes.is_empty()
                && diff.stdout.contains("-    kubeslice-slice: blue"),
            "{diff:?}"
        );
        let kept = [
            (kind::SERVICE_ENTRY, "good-east"),
            (kind::VIRTUAL_SERVICE, "good-default"),
        ];
        let kept = kept.map(|(kind, name)| cluster.object(kind, CONTROL, name));
        (
            kept.each_ref().map(Handle::get),
            kept,
            deleted,
            History::record(cluster, &ISTIO),
        )
    };
    Scene::test(prepare, |scene, (before, kept, deleted, history)| {
        deleted.wait_to_go();
        subject().wait_until_ready(&scene.controller, 2.0);
        assert_eq!(names_in_control(scene), ["good-east", "good-default"]);
        let [entry, route] = kept.each_ref().map(Handle::get);
        assert_eq!(
            [&entry, &route].map(|now| &now["metadata"]["uid"]),
            before.each_ref().map(|was| &was["metadata"]["uid"])
        );
        assert_eq!(
            [
                &entry["metadata"]["labels"]["kubeslice-slice"],
                &route["spec"]["tcp"]
            ],
            [&Value::Null; 2]
        );
        history.replay(istio::routes_have_entries);
    });
}
