//! Resources that are unreadable, slow or noisy, beside others that are not.

use flotilla_core::kind;
use flotilla_core::shapes::json::{count, text};
use flotilla_e2e::{HangingWebhook, eventually, sandbox};
use serde_json::json;

use crate::{PUPPET, cluster, launch, note, puppet, wait_for_note};

#[test]
fn an_object_that_cannot_be_parsed_fails_alone_and_is_named() {
    sandbox::test(|| {
        let cluster = cluster();
        let nested = (0..300).fold(json!(1), |inner, _| json!({"a": inner}));
        let create_deep = |name: &str| {
            let deep = json!({"apiVersion": PUPPET.api_version(), "kind": "Puppet", "metadata": {"name": name}, "spec": {"extra": nested}});
            cluster.try_create(&deep).unwrap();
        };
        create_deep("listed");
        let entry = json!({"manager": "m", "operation": "Update", "apiVersion": PUPPET.api_version(), "time": "9999-12-31T23:59:59Z", "fieldsType": "FieldsV1", "fieldsV1": {"f:spec": {}}});
        let late = puppet(&cluster, "late", json!({"children": [note("late", "x")]}));
        let stored = late.patch(json!({"metadata": {"managedFields": [entry]}}));
        assert_eq!(
            stored["metadata"]["managedFields"][0]["time"],
            entry["time"]
        );

        let _controller = launch(&cluster).start();
        create_deep("watched");
        puppet(&cluster, "calm", json!({})).wait_for_condition("Ready", "True");
        wait_for_note(&cluster, "late", "x");
        for name in ["listed", "watched"] {
            // Our own client cannot parse it either, and so gives its text.
            let deep = cluster.object(PUPPET, "default", name);
            deep.wait("to be stalled", |now| {
                text(now).contains("spec: nested deeper than the limit")
            });
            deep.patch(json!({"spec": {"extra": null}}));
            deep.wait_for_condition("Ready", "True");
        }
    });
}

#[test]
fn a_namespace_whose_writes_hang_delays_no_other() {
    sandbox::test(|| {
        let cluster = cluster();
        let controller = launch(&cluster).start();
        cluster.namespace("slow");
        let webhook = HangingWebhook::start(&cluster, "slow");
        for index in 0..64 {
            let children: Vec<_> = (0..8)
                .map(|child| note(&format!("n{index}-{child}"), "x"))
                .collect();
            let metadata = json!({"name": format!("p{index}"), "namespace": "slow"});
            cluster.create(&json!({"apiVersion": PUPPET.api_version(), "kind": "Puppet", "metadata": metadata, "spec": {"children": children}}));
        }
        eventually("writes to hang", || {
            (webhook.held() >= 16).then_some(()).ok_or(webhook.held())
        });

        puppet(
            &cluster,
            "a",
            json!({"children": [note("a", "x"), note("b", "x")]}),
        )
        .wait_for_condition("Ready", "True");
        let answered = controller
            .writes()
            .into_iter()
            .filter(|request| request.uri.contains("/namespaces/slow/"));
        assert_eq!(
            answered.count(),
            0,
            "it had to wait for a hanging write to time out"
        );
    });
}

#[test]
fn repeats_of_an_event_are_counted_on_it_and_their_rate_is_capped() {
    sandbox::test(|| {
        let cluster = cluster();
        let controller = launch(&cluster).start();
        let resource = puppet(&cluster, "a", json!({}));
        for warning in (0..40).flat_map(|_| [Some("flapping"), None]) {
            let generation =
                resource.patch(json!({"spec": {"warn": warning}}))["metadata"]["generation"].take();
            resource.wait("to be observed", |now| {
                now["status"]["observedGeneration"] == generation
            });
        }
        controller.wait_until_idle();
        let events = cluster
            .list(kind::EVENT, "default")
            .into_iter()
            .filter(|event| event["reason"] == "AsTold");
        assert_eq!(
            events
                .map(|event| count(&event["count"]))
                .collect::<Vec<_>>(),
            [25]
        );
    });
}
