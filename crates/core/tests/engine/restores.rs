//! Restores from a backup, orphaning deletes and rollbacks.

use flotilla_core::{kind, marks};
use flotilla_e2e::{Backup, Cluster, Handle, eventually, merged, output_of, sandbox};
use serde_json::{Value, json};

use crate::{
    PUPPET, cluster, container, launch, note, puppet, reason_with, service, wait_for_note, workload,
};

fn variables(workload: &Value) -> Vec<&str> {
    container(workload)["env"]
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(|it| it["name"].as_str())
        .collect()
}

fn kubectl(cluster: &Cluster, line: &str) {
    output_of(cluster.kubectl().args(line.split(' ')));
}

/// Waits for the ReplicaSet of the present template, without which there would be nothing to go back to.
fn wait_for_revision(deployment: &Handle) {
    deployment.wait("to be observed", |now| {
        now["status"]["observedGeneration"] == now["metadata"]["generation"]
    });
}

#[test]
fn children_are_adopted_in_place_after_a_restore_and_after_an_orphaning_delete() {
    sandbox::test(|| {
        let cluster = cluster();
        let controller = launch(&cluster).start();
        let probed =
            json!({"env": [{"name": "OURS"}], "readinessProbe": {"tcpSocket": {"port": 80}}});
        let ports = |numbers: &[u16]| {
            let ports = numbers
                .iter()
                .map(|number| json!({"name": format!("p{number}"), "port": number}));
            service(json!({"ports": ports.collect::<Value>()}))
        };
        let resource = puppet(
            &cluster,
            "a",
            json!({"children": [workload(probed.clone()), ports(&[80, 81])]}),
        );
        resource.wait_for_condition("Ready", "True");
        kubectl(&cluster, "set env deployment/a RELOADED=1");
        kubectl(&cluster, "rollout restart deployment/a");
        let places =
            [kind::DEPLOYMENT, kind::SERVICE].map(|kind| cluster.object(kind, "default", "a"));
        let identities = || {
            places
                .each_ref()
                .map(|it| it.get())
                .map(|it| json!([it["metadata"]["uid"], it["spec"]]))
        };
        let assert_adopted = |before: [Value; 2]| {
            let owner = resource.get()["metadata"]["uid"].take();
            resource.wait_for_condition("Ready", "True");
            assert!(
                places
                    .iter()
                    .all(|it| it.get()["metadata"]["ownerReferences"][0]["uid"] == owner)
            );
            assert_eq!(identities(), before);
        };

        let backup = Backup::take(
            &cluster,
            &[kind::DEPLOYMENT, kind::SERVICE, PUPPET],
            "default",
        );
        resource.delete();
        places.iter().for_each(Handle::wait_to_go);
        backup
            .only(|object| object["kind"] != "Puppet")
            .restore(&cluster);
        let restored = identities();
        backup.restore(&cluster);
        assert_adopted(restored.clone());

        resource.delete_orphaning();
        resource.wait_to_go();
        backup.restore(&cluster);
        assert_adopted(restored);

        // What we stop setting goes, although the restore wrote it too.
        assert_eq!(
            reason_with(&resource, &[workload(probed), ports(&[80])]),
            "Reconciled"
        );
        assert_eq!(
            places[1].get()["spec"]["ports"].as_array().unwrap().len(),
            1
        );
        assert_eq!(variables(&places[0].get()), ["OURS", "RELOADED"]);
        assert_eq!(
            reason_with(&resource, &[workload(json!({})), ports(&[80])]),
            "Reconciled"
        );
        let bare = places[0].get();
        assert!(
            !variables(&bare).contains(&"OURS") && container(&bare)["readinessProbe"].is_null(),
            "{bare}"
        );
        assert!(
            controller
                .writes()
                .iter()
                .all(|request| request.verb != "delete")
        );
    });
}

#[test]
fn an_object_with_our_label_is_not_adopted_under_another_name_label_or_owner() {
    sandbox::test(|| {
        let cluster = cluster();
        let _controller = launch(&cluster).start();
        let other = puppet(&cluster, "other", json!({"panic": true})).get();
        let owner = json!({"apiVersion": PUPPET.api_version(), "kind": "Puppet", "name": "other", "uid": other["metadata"]["uid"]});
        let strangers = [
            json!({"name": "unasked"}),
            json!({"name": "theirs", "labels": {marks::CONTROLLER: "serving"}}),
            json!({"name": "controlled", "ownerReferences": [merged(owner.clone(), &json!({"controller": true}))]}),
            json!({"name": "owned", "ownerReferences": [owner]}),
        ]
        .map(|metadata| {
            let metadata = merged(json!({"labels": {marks::CONTROLLER: "puppet"}}), &metadata);
            cluster.create(&json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata}))
        });
        let before = strangers.each_ref().map(Handle::get);
        let resource = puppet(&cluster, "a", json!({}));
        for name in ["theirs", "controlled", "owned"] {
            assert_eq!(
                reason_with(&resource, &[note(name, "x")]),
                "NameConflict",
                "{name}"
            );
        }
        assert_eq!(strangers.each_ref().map(Handle::get), before);
    });
}

#[test]
fn a_rollout_undo_is_undone_whole_and_other_writers_fields_survive() {
    sandbox::test(|| {
        let cluster = cluster();
        let mut controller = launch(&cluster).start();
        let resource = puppet(&cluster, "a", json!({}));
        // Like an Operation's, this one has no fingerprint of its template.
        let workload = |fields| {
            merged(
                workload(fields),
                &json!({"manifest": {"metadata": {"annotations": null}}}),
            )
        };
        let deployment = cluster.object(kind::DEPLOYMENT, "default", "a");
        reason_with(
            &resource,
            &[workload(
                json!({"image": "old", "args": ["--old"], "env": [{"name": "OLD"}]}),
            )],
        );
        kubectl(&cluster, "set env deployment/a RELOADED=1");
        kubectl(&cluster, "rollout restart deployment/a");
        wait_for_revision(&deployment);
        reason_with(&resource, &[workload(json!({"image": "new"}))]);
        wait_for_revision(&deployment);
        let wanted = deployment.get()["spec"]["template"].take();
        assert_eq!(variables(&deployment.get()), ["RELOADED"]);

        let undo = || kubectl(&cluster, "rollout undo deployment/a");
        for is_down in [false, true] {
            if is_down {
                controller.crash_and_restart(undo)
            } else {
                undo()
            }
            let repaired = deployment.wait("to have its image back", |now| {
                container(now)["image"] == "new"
            });
            assert_eq!(repaired["spec"]["template"], wanted);
            wait_for_revision(&deployment);
        }
    });
}

#[test]
fn a_resource_that_a_restore_of_etcd_brings_back_is_served_again() {
    sandbox::test(|| {
        let cluster = cluster();
        let controller = launch(&cluster).start();
        let resource = puppet(&cluster, "a", json!({"children": [note("a", "one")]}));
        resource.wait_for_condition("Ready", "True");
        let snapshot = cluster.snapshot_etcd();
        // So many that the versions do not catch up by themselves.
        for count in 0..200 {
            cluster
                .object(kind::NAMESPACE, "", "default")
                .patch(json!({"metadata": {"labels": {"n": count.to_string()}}}));
        }
        resource.delete();
        cluster
            .object(kind::CONFIG_MAP, "default", "a")
            .wait_to_go();
        controller.wait_for_metric("flotilla_resources", &[], |count| count == 0.0);

        // Frozen, it meets no refused connection that would tell it of the restore.
        controller.freeze();
        cluster.restore_etcd(snapshot);
        controller.thaw();
        resource.patch(json!({"spec": {"children": [note("a", "two")]}}));
        wait_for_note(&cluster, "a", "two");
        eventually("/readyz", || {
            controller
                .http("/readyz")
                .ok()
                .filter(|(code, _)| *code == 200)
                .ok_or("not ready")
        });
    });
}
