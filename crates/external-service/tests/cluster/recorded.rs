use flotilla_core::kind;
use flotilla_core::shapes::json::{items, text};
use flotilla_e2e::recorded::{self, wait_for_superset};
use flotilla_e2e::{Backend, Cluster, crds, documents, eventually, merged, sandbox};
use serde_json::{Value, json};

use crate::{EXTERNAL_SERVICE, published, subject, wait_for_published};

fn replay(crds: &[Value]) {
    let cluster = Cluster::start(crds);
    let _controller = subject().start(&cluster);
    for recorded::Case {
        input, expected, ..
    } in recorded::cases("external-service", "")
    {
        let serve = |(address, answer): (&String, &Value)| {
            let backend = Backend::http(address);
            backend.answer_status(
                text(answer)
                    .strip_prefix("HTTP ")
                    .map_or(200, |code| code.parse().unwrap()),
            );
            backend
        };
        let _backends: Vec<Backend> = expected["backends"]
            .as_object()
            .unwrap()
            .iter()
            .map(serve)
            .collect();
        cluster.create(&input[0]);
        let name = text(&input[0]["metadata"]["name"]);

        let subset = &expected["endpoints"]["subsets"][0];
        let listed =
            |list, ready| items(&subset[list]).map(move |address| (text(&address["ip"]), ready));
        wait_for_published(
            &cluster,
            name,
            &listed("addresses", true)
                .chain(listed("notReadyAddresses", false))
                .collect::<Vec<_>>(),
        );
        let slice = cluster
            .object(kind::ENDPOINT_SLICE, "default", &format!("{name}-ipv4"))
            .get();
        assert_eq!(
            slice["ports"],
            expected["mirroredEndpointSlices"][0]["ports"]
        );
        wait_for_superset(&cluster, &expected["service"]);
        match &expected["ingress"] {
            Value::Null => assert_eq!(cluster.object(kind::INGRESS, "default", name).find(), None),
            ingress => wait_for_superset(&cluster, ingress),
        }
    }
}

#[test]
#[ignore = "needs FLOTILLA_REFERENCE_DIR"]
fn cases_hold_under_our_crd() {
    sandbox::test(|| replay(&crds::ours(subject().binary)));
}

#[test]
#[ignore = "needs FLOTILLA_REFERENCE_DIR"]
fn cases_hold_under_upstreams_crd() {
    sandbox::test(|| replay(&[crds::real(EXTERNAL_SERVICE)]));
}

#[test]
#[ignore = "needs FLOTILLA_REFERENCE_DIR"]
fn upstreams_children_are_taken_over_in_place() {
    sandbox::test(|| {
        let cluster = Cluster::start(&[crds::real(EXTERNAL_SERVICE)]);
        let _backends = ["10.77.1.51:8080", "10.77.1.52:8080"].map(Backend::http);
        let fresh = json!({"metadata": {"uid": null, "resourceVersion": null, "creationTimestamp": null, "managedFields": null}});
        let mut left = documents(&recorded::read("cases/external-service/takeover.yaml"))
            .into_iter()
            .map(|object| merged(object, &fresh));
        let resource = cluster.create(&left.next().unwrap());
        for mut child in left.filter(|child| child["kind"] != "EndpointSlice") {
            child["metadata"]["ownerReferences"][0]["uid"] =
                resource.get()["metadata"]["uid"].take();
            cluster.named("external-service-operator").create(&child);
        }
        let addresses = [
            ("10.77.1.51", true),
            ("10.77.1.52", true),
            ("10.77.1.53", false),
        ];
        wait_for_published(&cluster, "legacy", &addresses);
        let [service, ingress, endpoints] = [kind::SERVICE, kind::INGRESS, kind::ENDPOINTS]
            .map(|kind| cluster.object(kind, "default", "legacy"));
        let uid = service.get()["metadata"]["uid"].take();

        let (diff, _) = cluster.launch(subject().binary).args(&["diff"]).run();
        assert!(
            diff.stdout
                .ends_with("1 to create, 3 to change, 0 to delete\n"),
            "{diff:?}"
        );
        let removed = diff.stdout.lines().filter(|line| line.starts_with("- "));
        assert!(
            removed.clone().count() > 0
                && removed
                    .clone()
                    .all(|line| line.contains("last-applied") || line.contains("ExternalService")),
            "{}",
            diff.stdout
        );

        let controller = subject().start(&cluster);
        eventually("upstream's Endpoints to be no longer mirrored", || {
            assert_eq!(
                published(&cluster, "legacy")
                    .into_values()
                    .collect::<Vec<_>>(),
                addresses.map(|(_, ready)| ready)
            );
            let labels = endpoints.get()["metadata"]["labels"].take();
            (labels["endpointslice.kubernetes.io/skip-mirror"] == "true")
                .then_some(())
                .ok_or(labels)
        });
        // Our slice was right from its first version, and came before upstream's went.
        let writes = controller.wait_until_quiet().into_iter().filter(|request| {
            request.verb == "delete"
                || (request.uri.contains("/endpoints") && request.uri.contains("force=true"))
        });
        assert_eq!(
            writes
                .map(|write| (write.uri.contains("/endpointslices"), write.code))
                .collect::<Vec<_>>(),
            [(true, 201), (false, 200)]
        );
        wait_for_published(&cluster, "legacy", &addresses);

        // Neither of these can happen while upstream's manager owns the fields.
        ingress.wait("to lose kubectl's annotation", |now| {
            now["metadata"]["annotations"]["kubectl.kubernetes.io/last-applied-configuration"]
                .is_null()
        });
        resource.patch(json!({"spec": {"port": 81}}));
        let changed = service.wait("to have the new port", |now| {
            now["spec"]["ports"][0]["port"] == 81
        });
        assert_eq!(changed["metadata"]["uid"], uid);
    });
}
