//! A service that is imported first and exported later, so that KubeSlice's exporter wants the name of our route.

use flotilla_core::kind;
use flotilla_core::shapes::json::text;
use flotilla_e2e::istio::{Mesh, Proxy};
use flotilla_e2e::{eventually, merged};
use serde_json::{Value, json};

use crate::CONTROL;
use crate::scene::{ISTIO, Scene, import, wait_for_state, with_egress};

const EGRESS: &str = "kubeslice-system/blue-istio-egressgateway";

/// The route that the exporter would create for a service with one local pod.
fn exported(name: &str, rules: &str) -> Value {
    let pod = json!({"host": format!("web-0.home.{name}.default.svc.slice.local"), "port": {"number": 8080}});
    json!({
        "hosts": [format!("{name}-ingress.home.default.svc.slice.local"), format!("{name}.default.svc.slice.local")],
        "gateways": ["kubeslice-system/blue-istio-ingressgateway"],
        "exportTo": ["."],
        rules: [{"route": [{"destination": pod, "weight": 100}]}],
    })
}

#[test]
fn the_exporter_gets_the_name_and_its_route_outlives_the_import() {
    Scene::test(with_egress, |scene, ()| {
        let cases = [
            (
                "web",
                "http",
                json!({"spec": {"http": exported("web", "http")["http"]}}),
            ),
            (
                "db",
                "tcp",
                json!({"spec": {"tcp": exported("db", "tcp")["tcp"]}}),
            ),
            ("whole", "http", json!({"spec": exported("whole", "http")})),
        ];
        let served = cases.map(|(name, rules, change)| {
            let import = scene.create(&import("default", name));
            wait_for_state(&import, "READY");
            let route = scene.object(kind::VIRTUAL_SERVICE, CONTROL, &format!("{name}-default"));
            let path = kind::VIRTUAL_SERVICE.path(CONTROL, &format!("{name}-default"));
            let written = scene
                .named("manager")
                .request("PUT", &path, Some(&merged(route.get(), &change)))
                .unwrap();

            let theirs = route.wait("to be given up", |now| now["metadata"]["labels"].is_null());
            assert_eq!(
                [&theirs["spec"], &theirs["metadata"]["uid"]],
                [&exported(name, rules), &written["metadata"]["uid"]]
            );
            eventually("the import to be routed again", || {
                let objects: Vec<Value> = ISTIO
                    .into_iter()
                    .chain([kind::SERVICE])
                    .flat_map(|kind| scene.list(kind, ""))
                    .collect();
                let url = format!("http://{name}:8080");
                let outcome = Mesh::new(&objects)
                    .with_gateway(EGRESS)
                    .send(Proxy::Sidecar("default"), &*url);
                if outcome.backends() == ["10.77.2.10:8080"] {
                    Ok(())
                } else {
                    Err(format!("{outcome:?}"))
                }
            });
            (import, route, theirs)
        });

        scene.assert_restart_writes_nothing(3.0);
        for (import, route, theirs) in served {
            import.delete();
            import.wait_to_go();
            assert_eq!(route.get(), theirs);
        }
        let left = scene.list(kind::VIRTUAL_SERVICE, CONTROL);
        let left: Vec<&str> = left
            .iter()
            .map(|route| text(&route["metadata"]["name"]))
            .collect();
        assert_eq!(left, ["db-default", "web-default", "whole-default"]);
    });
}
