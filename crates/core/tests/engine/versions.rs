//! A kind with several versions: Istio's, which is `v1` where that is served and else `v1beta1`.

use std::time::Duration;

use flotilla_core::kind::VIRTUAL_SERVICE;
use flotilla_core::shapes::json::{items, text};
use flotilla_core::{kind, marks};
use flotilla_e2e::proxy::Fate;
use flotilla_e2e::{Cluster, Controller, Handle, Proxy, crds, holds_for, merged, sandbox};
use serde_json::{Value, json};

use crate::{PUPPET, cluster, launch, puppet, reason_with};

const V1: &str = "networking.istio.io/v1";
const V1BETA1: &str = "networking.istio.io/v1beta1";

fn old_istio() -> Value {
    crds::with_only("v1beta1", crds::third_party(VIRTUAL_SERVICE))
}

fn upgrade_istio(cluster: &Cluster) {
    let versions = crds::third_party(VIRTUAL_SERVICE)["spec"]["versions"].take();
    cluster
        .object(kind::CRD, "", &VIRTUAL_SERVICE.resource_name())
        .patch(json!({"spec": {"versions": versions}}));
}

/// A VirtualService as a puppet's child, with a rule for each of these protocols.
fn route(name: &str, protocols: &[&str]) -> Value {
    let mut spec = json!({"hosts": [name]});
    protocols.iter().for_each(|protocol| {
        spec[protocol] = json!([{"route": [{"destination": {"host": name}}]}])
    });
    json!({"manifest": {"kind": "VirtualService", "metadata": {"name": name}, "spec": spec}})
}

fn stored(cluster: &Cluster, name: &str) -> Handle {
    cluster.object(&VIRTUAL_SERVICE.at("v1beta1"), "default", name)
}

fn our_entry(object: &Value) -> &Value {
    let mut entries = items(&object["metadata"]["managedFields"]);
    entries
        .find(|entry| entry["manager"] == marks::FIELD_MANAGER)
        .unwrap_or(&Value::Null)
}

#[track_caller]
fn wait_until_applied_as(route: &Handle, version: &str) -> Value {
    route.wait(&format!("to be applied as {version}"), |now| {
        our_entry(now)["apiVersion"] == version
    })
}

/// As istiod writes what its analysis found: as `v1`, and with an empty spec. Returns the route afterwards.
fn write_finding(cluster: &Cluster, name: &str, code: &str) -> Value {
    let route = cluster
        .object(VIRTUAL_SERVICE, "default", name)
        .wait_to_exist();
    let mut finding = merged(
        route,
        &json!({"status": {"validationMessages": [{"type": {"code": code}}]}}),
    );
    finding["spec"] = json!({});
    let path = VIRTUAL_SERVICE.path("default", name) + "/status";
    cluster
        .named("pilot-discovery")
        .request("PUT", &path, Some(&finding))
        .unwrap()
}

#[track_caller]
fn assert_at_rest(controller: &Controller) {
    let requests = controller.wait_until_quiet();
    holds_for(Duration::from_secs(2), || {
        assert_eq!(controller.requests(), requests)
    });
}

#[test]
fn ownership_moves_to_v1_in_place_and_a_rule_that_had_lost_its_owner_goes() {
    sandbox::test(|| {
        let cluster = Cluster::start(&[crds::stand_in(PUPPET), old_istio()]);
        let both = ["http", "tcp"];
        let names = ["whole", "disowned", "stale", "shared"];
        let resource = puppet(
            &cluster,
            "a",
            json!({"children": names.map(|name| route(name, &both))}),
        );
        let diff = || launch(&cluster).args(&["diff"]).run().0;
        let creations = diff();
        assert_eq!(
            creations
                .stdout
                .matches(&format!("+apiVersion: {V1BETA1}\n"))
                .count(),
            4,
            "{creations:?}"
        );
        let controller = launch(&cluster).start();
        resource.wait_for_condition("Ready", "True");
        assert_at_rest(&controller);
        controller.stop();

        upgrade_istio(&cluster);
        stored(&cluster, "stale").patch(json!({"spec": {"exportTo": ["."]}}));
        for name in &names[1..] {
            let entry = our_entry(&write_finding(&cluster, name, "IST0101")).clone();
            assert!(
                entry["apiVersion"] == V1BETA1 && entry["fieldsV1"]["f:spec"].is_null(),
                "{entry}"
            );
        }
        let their_rule = json!([{"route": [{"destination": {"host": "theirs"}}]}]);
        cluster
            .object(VIRTUAL_SERVICE, "default", "shared")
            .patch(json!({"spec": {"tcp": their_rule}}));
        let mut children = [
            route("whole", &both),
            route("disowned", &both),
            route("stale", &["http"]),
            route("shared", &["http"]),
        ];
        resource.patch(json!({"spec": {"children": children}}));
        let before = names.map(|name| stored(&cluster, name).get());
        let changes = diff();
        assert!(
            changes
                .stdout
                .ends_with("0 to create, 1 to change, 0 to delete\n"),
            "{changes:?}"
        );
        assert!(
            changes.stdout.contains("default/stale") && changes.stdout.contains("\n-  tcp:"),
            "{changes:?}"
        );

        let controller = launch(&cluster).start();
        stored(&cluster, "stale").wait("to lose its TCP rule", |now| now["spec"]["tcp"].is_null());
        for (name, before) in names.into_iter().zip(before) {
            let after = wait_until_applied_as(&stored(&cluster, name), V1);
            assert_eq!(after["metadata"]["uid"], before["metadata"]["uid"]);
            if name == "stale" {
                assert_eq!(
                    after["spec"],
                    merged(before["spec"].clone(), &json!({"tcp": null}))
                );
            } else {
                assert_eq!(after["spec"], before["spec"], "{name}");
                assert_eq!(
                    after["metadata"]["generation"], before["metadata"]["generation"],
                    "{name}"
                );
            }
        }
        controller.wait_until_quiet();
        assert_eq!(
            controller.find_metric("flotilla_drift_repairs_total", &[]),
            None
        );
        controller.stop();

        let controller = launch(&cluster).start();
        for name in names {
            assert!(our_entry(&write_finding(&cluster, name, "IST0102"))["fieldsV1"]["f:spec"]["f:http"].is_object());
        }
        controller.wait_until_quiet();
        assert_eq!(controller.writes(), []);
        assert!(
            controller
                .requests()
                .iter()
                .all(|request| !request.uri.contains("v1beta1"))
        );
        children[0] = route("whole", &["http"]);
        assert_eq!(reason_with(&resource, &children), "Reconciled");
        assert!(stored(&cluster, "whole").get()["spec"]["tcp"].is_null());
    });
}

#[test]
fn an_istio_that_arrives_and_is_upgraded_is_followed_with_and_without_the_right_to_watch_crds() {
    sandbox::test(|| {
        let (cluster, proxy) = (cluster(), Proxy::start());
        proxy.set_rule(|call| match call.plural() {
            "customresourcedefinitions" => Fate::Refused(403),
            _ => Fate::Passes,
        });
        let _controllers = [
            launch(&cluster).args(&["--selector", "crds=seen"]).start(),
            launch(&cluster)
                .args(&["--selector", "crds=hidden"])
                .through(&proxy)
                .start(),
        ];
        let resources = ["seen", "hidden"].map(|name| {
            let resource = puppet(
                &cluster,
                name,
                json!({"children": [route(name, &["http"])]}),
            );
            resource.patch(json!({"metadata": {"labels": {"crds": name}}}));
            let missing = resource.wait_for_condition("Ready", "False");
            assert!(
                text(&missing["message"]).contains(&format!("({V1} or {V1BETA1})")),
                "{missing}"
            );
            (resource, stored(&cluster, name))
        });

        cluster.install(&old_istio());
        for (resource, route) in &resources {
            wait_until_applied_as(route, V1BETA1);
            resource.wait_for_condition("Ready", "True");
        }
        upgrade_istio(&cluster);
        for (_, route) in &resources {
            assert_eq!(
                wait_until_applied_as(route, V1)["metadata"]["generation"],
                1
            );
            route.delete();
            wait_until_applied_as(route, V1);
        }

        // Istio is rolled back, which leaves `v1` in the CRD, as objects are stored in it, but no longer served.
        let definition = cluster.object(kind::CRD, "", &VIRTUAL_SERVICE.resource_name());
        definition
            .patch(json!([{"op": "replace", "path": "/spec/versions/0/served", "value": false}]));
        for (resource, route) in &resources {
            wait_until_applied_as(route, V1BETA1);
            resource.wait_for_condition("Ready", "True");
        }
    });
}
