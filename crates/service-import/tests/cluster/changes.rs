//! An import's objects follow every change, at little cost and without a gap.

use flotilla_core::kind;
use flotilla_core::shapes::json::{items, text};
use flotilla_e2e::{History, eventually, istio, merged};
use serde_json::{Value, json};

use crate::scene::{ISTIO, Scene, endpoint, import, set_gateways, wait_for_state, with_egress};
use crate::{CONTROL, SLICE, example, subject};

fn pods(numbers: std::ops::Range<usize>) -> Value {
    json!({"endpoints": numbers.map(|n| format!("pod-{n}")).map(|pod| endpoint(&pod, &pod)).collect::<Vec<_>>()})
}

#[test]
fn a_large_import_takes_one_pass_and_a_new_endpoint_a_few_writes() {
    let prepare = |cluster: &_| {
        with_egress(cluster);
        let import = subject().create(cluster, "good", &json!({"status": pods(0..200)}));
        (import, History::record(cluster, &[crate::SERVICE_IMPORT]))
    };
    Scene::test(prepare, |scene, (import, status)| {
        wait_for_state(&import, "READY");
        let writes = || {
            scene
                .controller
                .wait_until_quiet()
                .iter()
                .filter(|sent| sent.is_write() && !sent.uri.contains("/events"))
                .count()
        };
        let mut before = writes();
        assert!(before <= 206, "{before} writes");
        assert_eq!(scene.targets(CONTROL, "good-default").len(), 200);

        let mut rehosted = pods(1..201);
        rehosted["endpoints"][7] = endpoint("pod-8", "moved");
        let mut reordered = rehosted.clone();
        reordered["endpoints"].as_array_mut().unwrap().reverse();
        for endpoints in [pods(1..201), rehosted] {
            import.set_status(endpoints);
            scene.wait_until_as_if_new(&import);
            let spent = writes() - before;
            assert!(spent <= 10, "{spent} writes");
            before += spent;
        }
        import.set_status(reordered);
        assert_eq!(writes(), before);
        // Each pass ends by writing the status, so one that left work undone would show.
        status.replay(
            |imports| match text(&imports[0]["status"]["importStatus"]) {
                "" | "READY" => Ok(()),
                other => Err(other.to_owned()),
            },
        );
    });
}

#[test]
fn every_change_ends_as_a_new_import_would_and_leaves_no_gap() {
    let prepare = |cluster: &flotilla_e2e::Cluster| {
        let gateways = json!({"externalGatewayConfig": {"egress": {"enabled": true}}});
        cluster.create(&merged(
            example(0),
            &json!({"metadata": {"name": "red"}, "status": {"sliceConfig": gateways}}),
        ));
    };
    Scene::test(prepare, |scene, ()| {
        let history = History::record(scene, &ISTIO);
        let import = scene.create(&import("default", "good"));
        let hosts =
            |first, second| json!({"endpoints": [endpoint("a", first), endpoint("b", second)]});
        let port =
            |name, number| json!({"spec": {"ports": [{"name": name, "containerPort": number}]}});
        let routing =
            |routing| json!({"metadata": {"annotations": {"flotilla.dev/routing": routing}}});
        let swapped =
            json!({"endpoints": [endpoint("a", "y"), endpoint("b", "x"), endpoint("c", "w")]});
        let restarted = json!({"endpoints": [merged(endpoint("a", "y"), &json!({"ip": "10.77.9.9", "port": 0}))]});

        for (egress, way) in [
            (false, "weighted"),
            (true, "weighted"),
            (true, "failover"),
            (false, "failover"),
        ] {
            set_gateways(scene, "istio", egress);
            for patch in [
                routing(way),
                port("http", 9090),
                port("tcp", 9090),
                json!({"spec": {"slice": "red"}}),
            ] {
                import.patch(patch);
                scene.wait_until_as_if_new(&import);
            }
            import.patch(json!({"spec": {"slice": "blue"}}));
            for endpoints in [
                hosts("x", "y"),
                swapped.clone(),
                hosts("z", "y"),
                restarted.clone(),
                pods(0..3),
            ] {
                import.set_status(endpoints);
                scene.wait_until_as_if_new(&import);
            }
            for patch in [
                json!({"spec": {"dnsName": format!("{way}.example.com")}}),
                routing("weighted"),
                port("http", 80),
            ] {
                import.patch(patch);
                scene.wait_until_as_if_new(&import);
            }
        }
        history.replay(|objects| {
            objects.iter().try_for_each(|object| istio::admit(object))?;
            istio::routes_have_entries(objects)?;
            gateway_has_the_route(objects)
        });

        let history = History::record(scene, &ISTIO);
        for (egress, endpoints) in [(false, 0), (true, 0), (true, 2), (true, 0)] {
            set_gateways(scene, "istio", egress);
            import.set_status(pods(0..endpoints));
            scene.wait_until_as_if_new(&import);
        }
        history.replay(istio::routes_have_entries);
    });
}

/// Checks that the gateway to which the sidecars are sent has a route for their requests.
fn gateway_has_the_route(objects: &[&Value]) -> Result<(), String> {
    let routes = || {
        objects
            .iter()
            .filter(|object| object["kind"] == "VirtualService")
    };
    let at_gateway = routes()
        .find(|route| route["metadata"]["namespace"] == CONTROL)
        .unwrap_or(&&Value::Null);
    let rules = routes()
        .flat_map(|route| items(&route["spec"]["http"]).chain(items(&route["spec"]["tcp"])));
    let targets = rules.map(|rule| text(&rule["route"][0]["destination"]["host"]));
    for gateway in
        targets.filter_map(|host| host.strip_suffix(".kubeslice-system.svc.cluster.local"))
    {
        if !items(&at_gateway["spec"]["gateways"])
            .any(|bound| *bound == format!("{CONTROL}/{gateway}"))
        {
            return Err(format!("{gateway} has no route"));
        }
    }
    Ok(())
}

#[test]
fn a_late_slice_is_followed_and_the_status_and_gauge_are_honest() {
    let prepare = |cluster: &flotilla_e2e::Cluster| cluster.object(SLICE, CONTROL, "blue").delete();
    Scene::test(prepare, |scene, ()| {
        let import = subject().create(scene, "good", &json!({"status": null}));
        import.wait_for_event(&["Warning SliceMissing"]);
        scene.create(&merged(example(0), &json!({"status": null})));
        import.wait_for_event(&["Warning SliceNotConfigured"]);
        wait_for_state(&import, "PENDING");
        scene
            .object(SLICE, CONTROL, "blue")
            .set_status(example(0)["status"].take());
        wait_for_state(&import, "READY");
        import.wait_for_event(&["Warning NoEndpoints"]);
        assert_eq!(scene.list(kind::EVENT, CONTROL), [Value::Null; 0]);

        let wait_for_gauge = |scene: &Scene, wanted: &[String]| {
            eventually(&format!("{wanted:?}"), || {
                let (_, all) = scene.controller.http("/metrics")?;
                let seen: Vec<&str> = all
                    .lines()
                    .filter(|line| line.starts_with("kubeslice_"))
                    .collect();
                if seen == wanted {
                    Ok(())
                } else {
                    Err(format!("{seen:?}"))
                }
            });
        };
        let series = |cluster: &str, project: &str, value: u8| {
            let rest = r#"slice_reporting_controller="workerOperator",slice_service="good""#;
            [format!(
                r#"kubeslice_serviceimport_endpoints{{slice="blue",{cluster}slice_namespace="default",{project}{rest}}} {value}"#
            )]
        };
        wait_for_gauge(scene, &series("", "", 0));
        import.set_status(pods(0..3));
        wait_for_gauge(scene, &series("", "", 3));

        let variables = [
            ("CLUSTER_NAME", "west"),
            ("HUB_PROJECT_NAMESPACE", "kubeslice_shop"),
        ];
        scene.controller = scene.launch(subject().binary).env(&variables).start();
        wait_for_gauge(
            scene,
            &series(r#"slice_cluster="west","#, r#"slice_project="shop","#, 3),
        );
        import.delete();
        wait_for_gauge(scene, &[]);
    });
}

#[test]
fn edits_in_the_other_namespace_are_undone() {
    Scene::test(with_egress, |scene, ()| {
        let import = scene.create(&import("default", "good"));
        scene.wait_until_as_if_new(&import);
        for (kind, namespace, name, path, value) in [
            (
                kind::SERVICE_ENTRY,
                CONTROL,
                "web-0-east",
                "/spec/ports/0/number",
                json!(1),
            ),
            (
                kind::VIRTUAL_SERVICE,
                CONTROL,
                "good-default",
                "/spec/hosts",
                json!(["other.example.com"]),
            ),
            (
                kind::VIRTUAL_SERVICE,
                "default",
                "good",
                "/spec/http/0/route/0/destination/host",
                json!("other"),
            ),
        ] {
            scene
                .object(kind, namespace, name)
                .patch(json!([{"op": "replace", "path": path, "value": value}]));
            scene.wait_until_as_if_new(&import);
        }
        let entry = scene.object(kind::SERVICE_ENTRY, CONTROL, "web-0-east");
        entry.patch(json!({"metadata": {"labels": null}}));
        entry.wait("to get its labels back", |now| {
            now["metadata"]["labels"]["kubeslice-service"] == "good"
        });
        scene.wait_until_as_if_new(&import);
    });
}
