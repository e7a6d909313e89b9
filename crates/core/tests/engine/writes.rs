use flotilla_core::kind;
use flotilla_core::shapes::json::text;
use flotilla_e2e::{Kubelet, merged, sandbox};
use serde_json::json;

use crate::{cluster, deployment, launch, note, puppet, reason_with, service, wait_for_note};

#[test]
fn a_refused_child_holds_back_later_stages_and_pruning_but_no_sibling() {
    sandbox::test(|| {
        let cluster = cluster();
        let controller = launch(&cluster).start();
        let resource = puppet(&cluster, "a", json!({"children": [note("old", "x")]}));
        wait_for_note(&cluster, "old", "x");
        let [old, later] =
            ["old", "later"].map(|name| cluster.object(kind::CONFIG_MAP, "default", name));
        let with = |port: u32| {
            [
                service(json!({"ports": [{"port": port}]})),
                note("sibling", "x"),
                merged(note("later", "x"), &json!({"stage": 1})),
            ]
        };

        assert_eq!(reason_with(&resource, &with(70_000)), "ChildInvalid");
        assert!(
            text(&resource.wait_for_condition("Stalled", "True")["message"])
                .contains("spec.ports[0].port")
        );
        wait_for_note(&cluster, "sibling", "x");
        assert!(old.find().is_some() && later.find().is_none());
        let refusals = controller
            .wait_until_quiet()
            .into_iter()
            .filter(|request| request.code == 422);
        assert_eq!(refusals.count(), 1, "a terminal refusal is not retried");

        assert_eq!(reason_with(&resource, &with(80)), "Reconciled");
        assert!(old.find().is_none() && later.find().is_some());
        assert_eq!(
            resource.get()["status"]["conditions"]
                .as_array()
                .unwrap()
                .len(),
            1,
            "Stalled must go"
        );
        assert_eq!(
            reason_with(&resource, &[note("../secrets/x", "x")]),
            "ChildInvalid"
        );
    });
}

#[test]
fn an_immutable_field_replaces_a_service_and_stalls_a_deployment() {
    sandbox::test(|| {
        let cluster = cluster();
        let _controller = launch(&cluster).start();
        let resource = puppet(&cluster, "a", json!({}));
        let uid = |kind| cluster.object(kind, "default", "a").get()["metadata"]["uid"].take();
        assert_eq!(
            reason_with(&resource, &[service(json!({})), deployment("one")]),
            "Reconciled"
        );
        let (first_service, first_deployment) = (uid(kind::SERVICE), uid(kind::DEPLOYMENT));

        let invalid_too = service(json!({"clusterIP": "None", "sessionAffinity": "Sticky"}));
        assert_eq!(
            reason_with(&resource, &[invalid_too, deployment("one")]),
            "ChildInvalid"
        );
        assert_eq!(
            uid(kind::SERVICE),
            first_service,
            "a child must not make way for one that would be refused"
        );

        assert_eq!(
            reason_with(
                &resource,
                &[service(json!({"clusterIP": "None"})), deployment("two")]
            ),
            "ImmutableField"
        );
        assert!(uid(kind::SERVICE) != first_service && uid(kind::DEPLOYMENT) == first_deployment);
        cluster.object(kind::DEPLOYMENT, "default", "a").delete();
        resource.wait_for_condition("Ready", "True");
    });
}

#[test]
fn a_paused_resource_gets_only_a_status() {
    sandbox::test(|| {
        let cluster = cluster();
        let controller = launch(&cluster).start();
        let resource = puppet(&cluster, "a", json!({"children": [note("a", "one")]}));
        resource.wait_for_condition("Ready", "True");
        resource.patch(json!({"metadata": {"annotations": {"flotilla.dev/paused": "true"}}}));
        resource.wait_for_condition("Ready", "False");
        let before = controller.wait_until_quiet().len();

        cluster
            .object(kind::CONFIG_MAP, "default", "a")
            .patch(json!({"data": {"text": "edited"}}));
        assert_eq!(reason_with(&resource, &[note("b", "two")]), "Paused");
        assert!(
            controller.wait_until_quiet()[before..]
                .iter()
                .all(|request| request.uri.contains("/puppets/a/status"))
        );

        resource.patch(json!({"metadata": {"annotations": null}}));
        wait_for_note(&cluster, "b", "two");
        cluster
            .object(kind::CONFIG_MAP, "default", "a")
            .wait_to_go();
    });
}

#[test]
fn a_fight_is_slowed_down_and_names_the_rival() {
    sandbox::test(|| {
        let cluster = cluster();
        let _controller = launch(&cluster).start();
        let resource = puppet(&cluster, "a", json!({"children": [note("a", "ours")]}));
        let child = cluster
            .named("rival-operator")
            .object(kind::CONFIG_MAP, "default", "a");
        for _ in 0..13 {
            wait_for_note(&cluster, "a", "ours");
            child.patch(json!({"data": {"text": "theirs"}}));
        }
        let fight = resource.wait_for_condition("Ready", "False");
        assert!(
            fight["reason"] == "FieldConflict"
                && text(&fight["message"]).contains("rival-operator"),
            "{fight}"
        );

        resource.wait_for_condition("Ready", "True");
        wait_for_note(&cluster, "a", "ours");
        assert_eq!(
            resource
                .events()
                .iter()
                .filter(|event| event.contains("FieldConflict"))
                .count(),
            1
        );
    });
}

#[test]
fn a_resource_made_again_under_its_name_gets_children_of_its_own() {
    sandbox::test(|| {
        let cluster = cluster();
        let _controller = launch(&cluster).start();
        let first = puppet(&cluster, "a", json!({"children": [note("a", "first")]}));
        wait_for_note(&cluster, "a", "first");
        first.delete();
        let second = puppet(&cluster, "a", json!({"children": [note("a", "second")]}));
        assert_eq!(
            wait_for_note(&cluster, "a", "second")["metadata"]["ownerReferences"][0]["uid"],
            second.get()["metadata"]["uid"]
        );

        let rival = puppet(&cluster, "b", json!({"children": [note("a", "rival")]}));
        assert!(
            text(&rival.wait_for_condition("Stalled", "True")["message"])
                .contains("belongs to Puppet a")
        );
        second.delete();
        wait_for_note(&cluster, "a", "rival");
    });
}

#[test]
fn an_eviction_comes_from_a_narrow_watch_and_respects_the_budget() {
    sandbox::test(|| {
        let cluster = cluster();
        cluster.create(&Kubelet::node("worker"));
        let _kubelet = Kubelet::start(&cluster);
        let pod = |name: &str| {
            let spec = json!({"containers": [{"name": "a", "image": "a"}]});
            cluster.create(&json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "labels": {"role": name}}, "spec": spec}))
        };
        let (victim, bystander) = (pod("victim"), pod("bystander"));
        victim.wait_for_condition("Ready", "True");
        let budget = json!({"minAvailable": 1, "selector": {"matchLabels": {"role": "victim"}}});
        let budget = cluster.create(&json!({"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": "a"}, "spec": budget}));
        budget.wait("to count its pod", |now| {
            now["status"]["currentHealthy"] == 1
        });

        let _controller = launch(&cluster).start();
        let resource = puppet(&cluster, "a", json!({"evict": "role=victim"}));
        assert!(
            text(&resource.wait_for_condition("Ready", "False")["message"])
                .contains("disruption budget")
        );
        budget.delete();
        victim.wait_to_go();
        assert!(bystander.get()["metadata"]["deletionTimestamp"].is_null());
    });
}
