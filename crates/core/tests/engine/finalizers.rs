use flotilla_core::kind;
use flotilla_e2e::sandbox;
use serde_json::json;

use crate::{cluster, launch, note, puppet, wait_for_note};

#[test]
fn a_plan_holds_its_finalizer_through_a_deletion_and_makes_no_child_again() {
    sandbox::test(|| {
        let cluster = cluster();
        let controller = launch(&cluster).args(&["--finalizers"]).start();
        let children = [note("a", "one"), note("b", "one")];
        let resource = puppet(
            &cluster,
            "a",
            json!({"finalizer": true, "children": children}),
        );
        resource.wait_for_condition("Ready", "True");
        assert_eq!(
            resource.get()["metadata"]["finalizers"],
            json!(["test.flotilla.dev/held"])
        );

        resource.delete();
        resource.patch(json!({"spec": {"warn": "still planned"}}));
        resource.wait_for_event(&["still planned"]);
        let [deleted, kept] =
            ["a", "b"].map(|name| cluster.object(kind::CONFIG_MAP, "default", name));
        deleted.delete();
        controller.wait_until_quiet();
        assert_eq!((deleted.find(), kept.find().is_some()), (None, true));

        resource.patch(json!({"spec": {"finalizer": false}}));
        resource.wait_to_go();
    });
}

#[test]
fn a_planner_that_declares_no_finalizers_can_add_none_and_stops_at_a_deletion() {
    sandbox::test(|| {
        let cluster = cluster();
        let controller = launch(&cluster).start();
        let resource = puppet(&cluster, "a", json!({"finalizer": true}));
        resource.wait_for_condition("Stalled", "True");
        assert!(resource.get()["metadata"]["finalizers"].is_null());
        resource.patch(json!({"spec": {"finalizer": null, "children": [note("a", "one")]}}));
        wait_for_note(&cluster, "a", "one");
        resource.patch(json!({"metadata": {"finalizers": ["example.com/other"]}}));
        resource.wait_for_condition("Ready", "True");
        controller.wait_until_quiet();
        let writes = controller.writes();

        resource.delete();
        let target = sandbox::scratch_dir().join("target");
        resource.patch(
            json!({"spec": {"children": [note("a", "two")], "warn": "unseen", "call": target}}),
        );
        controller.wait_until_quiet();
        assert_eq!(controller.writes(), writes);
        assert!(!target.exists());
    });
}
