use flotilla_core::kind;
use flotilla_e2e::{Cluster, Controller, sandbox};
use serde_json::json;

use crate::{PUPPET, cluster, launch, note, puppet, wait_for_note};

fn replica(cluster: &Cluster, arguments: &[&str]) -> Controller {
    launch(cluster)
        .args(&["--leader-elect"])
        .args(arguments)
        .start()
}

#[track_caller]
fn wait_to_lead(controller: &Controller) {
    controller.wait_for_metric("flotilla_leader", &[], |leading| leading == 1.0);
}

#[test]
fn only_the_leader_writes_and_a_standby_takes_over_however_it_ends() {
    sandbox::test(|| {
        let cluster = cluster();
        let lease = cluster.object(kind::LEASE, "default", "flotilla-puppet");
        // A lease that outlasts the test, so that the first takeover can only be due to its release.
        let first = replica(&cluster, &["--leader-lease-renew-deadline", "1h"]);
        wait_to_lead(&first);
        let second = replica(&cluster, &[]);
        let resource = puppet(&cluster, "a", json!({"children": [note("a", "one")]}));
        wait_for_note(&cluster, "a", "one");
        first.wait_until_quiet();
        assert_eq!(
            (second.writes(), second.metric("flotilla_leader", &[])),
            (vec![], 0.0)
        );

        first.stop();
        wait_to_lead(&second);
        second.wait_until_quiet();
        assert_eq!(second.writes(), [], "a change of leader needs no write");
        resource.patch(json!({"spec": {"children": [note("a", "two")]}}));
        wait_for_note(&cluster, "a", "two");

        let third = replica(&cluster, &[]);
        drop(second);
        resource.patch(json!({"spec": {"children": [note("a", "three")]}}));
        wait_for_note(&cluster, "a", "three");
        wait_to_lead(&third);
        assert_eq!(lease.get()["spec"]["leaseTransitions"], 2);
    });
}

#[test]
fn a_leader_that_was_frozen_past_its_lease_exits_without_a_write() {
    sandbox::test(|| {
        let cluster = cluster();
        let mut frozen = replica(&cluster, &[]);
        let resource = puppet(&cluster, "a", json!({"children": [note("a", "one")]}));
        resource.wait_for_condition("Ready", "True");
        frozen.wait_until_quiet();
        let writes = frozen.writes();
        let standby = replica(&cluster, &[]);

        frozen.freeze();
        resource.patch(json!({"spec": {"children": [note("a", "two")]}}));
        wait_for_note(&cluster, "a", "two");
        wait_to_lead(&standby);
        frozen.thaw();
        let status = frozen.wait_for_exit();
        assert_eq!(status.code(), Some(1), "{status}");
        assert_eq!(frozen.writes(), writes);
    });
}

#[test]
fn shards_share_neither_resources_nor_a_lease() {
    sandbox::test(|| {
        let cluster = cluster();
        ["east", "west"]
            .into_iter()
            .for_each(|namespace| cluster.namespace(namespace));
        let gold = replica(&cluster, &["--selector", "tier=gold"]);
        let east = replica(
            &cluster,
            &["--namespace", "east", "--namespace", "kube-public"],
        );
        let create = |namespace: &str, tier: &str| {
            let metadata = json!({"name": tier, "namespace": namespace, "labels": {"tier": tier}});
            cluster.create(&json!({"apiVersion": PUPPET.api_version(), "kind": "Puppet", "metadata": metadata, "spec": {"children": [note(tier, "x")]}}))
        };
        let unserved = create("west", "tin");
        create("west", "gold").wait_for_condition("Ready", "True");
        create("east", "tin").wait_for_condition("Ready", "True");

        for (shard, namespace) in [(&gold, "/west/"), (&east, "/east/")] {
            shard.wait_until_quiet();
            assert!(
                shard.writes().len() == 2
                    && shard
                        .writes()
                        .iter()
                        .all(|write| write.uri.contains(namespace)),
                "{:?}",
                shard.writes()
            );
        }
        assert!(unserved.get()["status"].is_null());
    });
}

#[test]
fn a_resource_that_moves_to_another_shard_brings_its_children() {
    sandbox::test(|| {
        let cluster = cluster();
        let [_tin, gold] =
            ["tier!=gold", "tier=gold"].map(|it| replica(&cluster, &["--selector", it]));
        let children = [note("kept", "x"), note("dropped", "x")];
        let resource = puppet(&cluster, "a", json!({"children": children}));
        resource.wait_for_condition("Ready", "True");
        gold.wait_until_quiet();

        resource.patch(
            json!({"metadata": {"labels": {"tier": "gold"}}, "spec": {"children": children[..1]}}),
        );
        resource.wait("to be observed", |now| {
            now["status"]["observedGeneration"] == 2
        });
        let verbs = Vec::from_iter(gold.writes().into_iter().map(|write| write.verb));
        assert_eq!(
            verbs,
            ["delete", "patch"],
            "only the dropped child and the status"
        );
    });
}
