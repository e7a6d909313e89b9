use std::time::Duration;

use flotilla_core::kind;
use flotilla_core::shapes::json::text;
use flotilla_e2e::conformance::Subject;
use flotilla_e2e::{Cluster, Handle, crds, eventually, holds_for, sandbox};
use serde_json::{Value, json};

use crate::scene::{DNS_FINALIZER, OUR_FINALIZER, set_gateways};
use crate::{CONTROL, SLICE, example, subject};

const DIRECT: &[&str] = &[
    "Service default/good",
    "ServiceEntry default/ledger-0-east",
    "ServiceEntry default/ledger-0-west",
    "VirtualService default/good",
];
const EGRESS: &[&str] = &[
    "Service default/good",
    "ServiceEntry kubeslice-system/ledger-0-east",
    "ServiceEntry kubeslice-system/ledger-0-west",
    "VirtualService default/good",
    "VirtualService kubeslice-system/good-default",
];

#[track_caller]
fn wait_for_objects(cluster: &Cluster, expected: &[&str]) {
    eventually(&format!("just {expected:?}"), || {
        let all = [kind::SERVICE, kind::SERVICE_ENTRY, kind::VIRTUAL_SERVICE]
            .into_iter()
            .flat_map(|kind| cluster.list(kind, ""));
        let describe = |object: Value| {
            format!(
                "{} {}/{}",
                text(&object["kind"]),
                text(&object["metadata"]["namespace"]),
                text(&object["metadata"]["name"])
            )
        };
        let seen: Vec<String> = all
            .map(describe)
            .filter(|object| object != "Service default/kubernetes")
            .collect();
        if seen == expected {
            Ok(())
        } else {
            Err(format!("{seen:?}"))
        }
    });
}

#[track_caller]
fn wait_for_state(import: &Handle, state: &str, finalizers: &[&str]) {
    import.wait(&format!("to be {state} with {finalizers:?}"), |now| {
        now["status"]["importStatus"] == state
            && now["metadata"]["finalizers"]
                == json!((!finalizers.is_empty()).then_some(finalizers))
    });
}

#[test]
fn each_mode_leaves_nothing_of_the_one_before() {
    sandbox::test(|| {
        let subject = subject();
        let stage = subject.stage();
        let cluster = &stage.cluster;
        let _controller = subject.start(cluster);
        let import = subject.create(
            cluster,
            "good",
            &json!({"metadata": {"finalizers": [DNS_FINALIZER]}}),
        );
        wait_for_objects(cluster, DIRECT);

        for (gateway, egress, objects, finalizers) in [
            ("istio", true, EGRESS, &[DNS_FINALIZER, OUR_FINALIZER][..]),
            ("istio", false, DIRECT, &[DNS_FINALIZER]),
            ("istio", true, EGRESS, &[DNS_FINALIZER, OUR_FINALIZER]),
            ("none", true, &[], &[DNS_FINALIZER]),
            ("istio", false, DIRECT, &[DNS_FINALIZER]),
        ] {
            set_gateways(cluster, gateway, egress);
            wait_for_objects(cluster, objects);
            wait_for_state(&import, "READY", finalizers);
        }

        cluster.object(SLICE, CONTROL, "blue").delete();
        wait_for_objects(cluster, &[]);
        wait_for_state(&import, "PENDING", &[DNS_FINALIZER]);
        import.wait_for_event(&["Warning SliceMissing", "blue"]);
        cluster.create(&example(0));
        wait_for_objects(cluster, DIRECT);
        assert_eq!(
            import.get()["status"]["endpoints"],
            example(1)["status"]["endpoints"]
        );
    });
}

#[test]
fn deletion_reaches_the_other_namespace_even_if_the_finalizer_was_skipped() {
    sandbox::test(|| {
        let subject = subject();
        let stage = subject.stage();
        let cluster = &stage.cluster;
        set_gateways(cluster, "istio", true);
        let controller = cluster
            .launch(subject.binary)
            .args(&["--namespace", "default"])
            .start();
        let import = subject.create(cluster, "good", &json!({}));
        wait_for_objects(cluster, EGRESS);
        import.delete();
        import.wait_to_go();
        assert_eq!(
            cluster.list(kind::SERVICE_ENTRY, CONTROL),
            [Value::Null; 0],
            "the finalizer came off too early"
        );
        wait_for_objects(cluster, &[]);

        let import = subject.create(cluster, "good", &json!({}));
        wait_for_objects(cluster, EGRESS);
        controller.stop();

        // To an instance that does not serve this import its children look just like orphans.
        let other_shard = cluster
            .launch(subject.binary)
            .args(&["--selector", "shard=other"])
            .start();
        other_shard.wait_until_quiet();
        assert_eq!(other_shard.writes(), []);
        other_shard.stop();

        import.patch(json!({"metadata": {"finalizers": null}}));
        import.delete();
        let _controller = subject.start(cluster);
        wait_for_objects(cluster, &[]);
    });
}

#[test]
fn the_applications_own_service_does_the_job_at_no_cost() {
    sandbox::test(|| {
        let subject = subject();
        let stage = subject.stage();
        let cluster = &stage.cluster;
        let service = cluster.create(&json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "good"}, "spec": {"ports": [{"name": "http", "port": 80, "targetPort": 8080}]}}));
        let before = service.get();
        let import = subject.create(cluster, "good", &json!({}));
        let controller = subject.start(cluster);
        wait_for_state(&import, "READY", &[]);
        let route = cluster.object(kind::VIRTUAL_SERVICE, "default", "good");
        assert_eq!(
            route.get()["spec"]["http"][0]["match"],
            json!([{"port": 8080}, {"port": 80}])
        );
        controller.wait_until_quiet();
        assert_eq!(import.events(), [""; 0]);
        controller.stop();

        let controller = subject.start(cluster);
        subject.wait_until_ready(&controller, 1.0);
        let requests = controller.wait_until_quiet();
        holds_for(Duration::from_secs(3), || {
            assert_eq!(controller.requests(), requests)
        });
        assert_eq!((controller.writes(), service.get()), (vec![], before));

        service
            .patch(json!({"spec": {"ports": [{"name": "http", "port": 81, "targetPort": 8080}]}}));
        route.wait("to follow the Service", |now| {
            now["spec"]["http"][0]["match"][1]["port"] == 81
        });
        service.delete();
        service.wait("to be ours", |now| now["spec"]["ports"][0]["port"] == 8080);
        wait_for_objects(cluster, DIRECT);
    });
}

#[test]
fn a_deleted_service_is_repaired_without_a_list_unless_the_application_has_taken_its_name() {
    sandbox::test(|| {
        let subject = subject();
        let stage = subject.stage();
        let cluster = &stage.cluster;
        let import = subject.create(cluster, "good", &json!({}));
        let controller = subject.start(cluster);
        wait_for_state(&import, "READY", &[]);
        let service = cluster.object(kind::SERVICE, "default", "good");
        let before = controller.wait_until_quiet().len();
        service.delete();
        service.wait("to be back", |now| now["spec"]["ports"][0]["port"] == 8080);
        for request in &controller.wait_until_quiet()[before..] {
            assert!(request.uri.contains("/services/good"), "{request:?}");
        }

        controller.freeze();
        service.delete();
        let theirs = cluster.create(&json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "good"}, "spec": {"ports": [{"name": "http", "port": 80, "targetPort": 8080}]}})).get();
        controller.thaw();
        let route = cluster.object(kind::VIRTUAL_SERVICE, "default", "good");
        route.wait("to follow the Service", |now| {
            now["spec"]["http"][0]["match"] == json!([{"port": 8080}, {"port": 80}])
        });
        let requests = controller.wait_until_quiet();
        holds_for(Duration::from_secs(2), || {
            assert_eq!(controller.requests(), requests)
        });
        assert_eq!((service.get(), import.events()), (theirs, vec![]));
    });
}

#[test]
fn istios_crds_may_arrive_leave_and_return() {
    sandbox::test(|| {
        let subject = Subject {
            needs: &[SLICE],
            ..subject()
        };
        let stage = subject.stage();
        let cluster = &stage.cluster;
        let controller = subject.start(cluster);
        let import = subject.create(cluster, "good", &json!({}));
        import.wait_for_event(&["Warning KindMissing", "serviceentries.networking.istio.io"]);
        wait_for_state(&import, "PENDING", &[]);
        let requests = controller.wait_until_quiet();
        holds_for(Duration::from_secs(2), || {
            assert_eq!(controller.requests(), requests)
        });

        // It has the finalizer, and there is no kind to clean.
        let doomed = subject.create(
            cluster,
            "doomed",
            &json!({"metadata": {"finalizers": [OUR_FINALIZER]}}),
        );
        doomed.delete();
        doomed.wait_to_go();

        cluster.install(&crds::third_party(kind::SERVICE_ENTRY));
        let routes = cluster.install(&crds::third_party(kind::VIRTUAL_SERVICE));
        wait_for_objects(cluster, DIRECT);
        wait_for_state(&import, "READY", &[]);

        routes.delete();
        routes.wait_to_go();
        import.wait_for_event(&["Warning KindMissing", "virtualservices.networking.istio.io"]);
        assert_eq!(controller.http("/readyz").unwrap().0, 200);
        cluster.install(&crds::third_party(kind::VIRTUAL_SERVICE));
        wait_for_objects(cluster, DIRECT);
    });
}
