//! An import beside other imports, a user's own route, and KubeSlice's hub.

use flotilla_core::kind;
use flotilla_core::shapes::json::items;
use flotilla_e2e::{Cluster, History, eventually, istio, merged};
use serde_json::{Value, json};

use crate::scene::{
    DNS_FINALIZER, ISTIO, OUR_FINALIZER, Scene, endpoint, import, names_in_control, wait_for_state,
    with_egress,
};
use crate::{CONTROL, SERVICE_IMPORT, subject};

#[test]
fn imports_whose_names_collide_are_all_served() {
    let prepare = |cluster: &Cluster| {
        with_egress(cluster);
        [("b-c", "a"), ("c", "a-b"), ("c", "other")].map(|(namespace, name)| {
            cluster.namespace(namespace);
            cluster.create(&import(namespace, name))
        })
    };
    Scene::test(prepare, |scene, imports| {
        imports
            .iter()
            .for_each(|import| wait_for_state(import, "READY"));
        let names = names_in_control(scene);
        assert!(
            names.len() == 6
                && ["web-0-east", "a-b-c"]
                    .iter()
                    .all(|name| names.contains(&name.to_string())),
            "{names:?}"
        );
        let mut targets: Vec<String> = names[3..]
            .iter()
            .flat_map(|route| scene.targets(CONTROL, route))
            .collect();
        targets.sort();
        assert_eq!(
            targets,
            [
                "web-0.a-b.c.slice.local",
                "web-0.a.b-c.slice.local",
                "web-0.other.c.slice.local"
            ]
        );
        let objects: Vec<Value> = ISTIO
            .into_iter()
            .flat_map(|kind| scene.list(kind, ""))
            .collect();
        assert_eq!(
            istio::routes_have_entries(&objects.iter().collect::<Vec<_>>()),
            Ok(())
        );
        scene.controller.wait_until_quiet();
    });
}

#[test]
fn no_import_can_take_the_host_of_another() {
    Scene::test(with_egress, |scene, ()| {
        let history = History::record(scene, &[kind::VIRTUAL_SERVICE]);
        let [older, holder, newer] = ["a", "b", "c"].map(|namespace| {
            scene.namespace(namespace);
            let import = scene.create(&import(namespace, "shop"));
            wait_for_state(&import, "READY");
            import
        });
        let host = "shop.b.svc.slice.local";
        newer.patch(json!({"spec": {"dnsName": host}}));
        newer.wait_for_event(&["Warning HostConflict", "spec.dnsName", "b/shop"]);
        wait_for_state(&newer, "ERROR");
        older
            .patch(json!({"spec": {"aliases": ["SHOP.b.svc.cluster.local.", "free.example.com"]}}));
        older.wait_for_event(&["Warning HostConflict", "spec.aliases", "b/shop"]);
        scene
            .object(kind::VIRTUAL_SERVICE, CONTROL, "shop-a")
            .wait("to have its other alias", |route| {
                items(&route["spec"]["hosts"]).any(|has| has == "free.example.com")
            });

        history.replay(|routes| {
            let names_it = |route: &&&Value| {
                route["spec"]["hosts"]
                    .to_string()
                    .to_lowercase()
                    .contains("shop.b.")
            };
            let is_holders = |route: &&&Value| {
                route["metadata"]["namespace"] == "b" || route["metadata"]["name"] == "shop-b"
            };
            routes
                .iter()
                .filter(names_it)
                .find(|route| !is_holders(route))
                .map_or(Ok(()), |route| Err(route.to_string()))
        });
        holder.delete();
        holder.wait_to_go();
        wait_for_state(&newer, "READY");
        let hosts_of = |route: &str| {
            scene.object(kind::VIRTUAL_SERVICE, CONTROL, route).get()["spec"]["hosts"].take()
        };
        assert!(items(&hosts_of("shop-c")).any(|has| has == host));

        // The import that both hosts are named after comes back, and has them again.
        wait_for_state(&scene.create(&import("b", "shop")), "READY");
        wait_for_state(&newer, "ERROR");
        eventually("the others to let go", || {
            let others = json!([hosts_of("shop-a"), hosts_of("shop-c")])
                .to_string()
                .to_lowercase();
            if others.contains("shop.b.") {
                Err(others)
            } else {
                Ok(())
            }
        });
        assert_eq!(
            hosts_of("shop-b"),
            json!([host, "shop.b.svc.cluster.local"])
        );
    });
}

/// As KubeSlice's hub does: reads the import, and replaces all of it, and then all of its status.
fn sync_from_hub(cluster: &Cluster, endpoints: &Value) {
    let path = SERVICE_IMPORT.path("default", "good");
    let aliases =
        json!({"spec": {"aliases": [format!("v{}.example.com", items(endpoints).len())]}});
    for (subresource, change) in [
        ("", aliases),
        ("/status", json!({"status": {"endpoints": endpoints}})),
    ] {
        eventually("a write without a conflict", || {
            let import = cluster.request("GET", &path, None)?;
            let replacement = merged(
                merged(import, &change),
                &json!({"metadata": {"managedFields": null}}),
            );
            cluster
                .named("hub")
                .request("PUT", &format!("{path}{subresource}"), Some(&replacement))
        });
    }
}

#[test]
fn the_hub_may_keep_replacing_the_import() {
    Scene::test(with_egress, |scene, ()| {
        let (imports, objects) = (
            History::record(scene, &[SERVICE_IMPORT]),
            History::record(scene, &ISTIO),
        );
        let import = subject().create(
            scene,
            "good",
            &json!({"metadata": {"finalizers": [DNS_FINALIZER]}, "status": null}),
        );
        let mut sent = vec![Value::Null];
        for round in 0..60 {
            let pods = (round..=round + round % 4)
                .map(|n| endpoint(&format!("pod-{}", n % 5), &format!("host-{n}")));
            sent.push(pods.collect());
            sync_from_hub(scene, &sent[round + 1]);
        }
        scene.wait_until_as_if_new(&import);
        let settled = import.wait("to count them", |now| {
            now["status"]["availableEndpoints"] == 4
        });
        assert_eq!(settled["status"]["importStatus"], "READY");
        assert_eq!(
            settled["metadata"]["finalizers"],
            json!([DNS_FINALIZER, OUR_FINALIZER])
        );

        objects.replay(istio::routes_have_entries);
        let mut latest = 0;
        imports.replay(|imports| {
            let stored = &imports[0]["status"]["endpoints"];
            latest += sent[latest..]
                .iter()
                .position(|sent| sent == stored)
                .ok_or("the endpoints went back")?;
            Ok(())
        });
    });
}

#[test]
fn a_users_route_of_the_same_name_lets_nothing_pile_up() {
    let prepare = |cluster: &Cluster| {
        with_egress(cluster);
        cluster.create(&subject().stranger);
    };
    Scene::test(prepare, |scene, ()| {
        let import = scene.create(&import("default", "good"));
        wait_for_state(&import, "ERROR");
        import.set_status(json!({"endpoints": [endpoint("next", "next")]}));
        let wait_for_names = |wanted: &[&str]| {
            eventually(&format!("{wanted:?}"), || {
                Some(names_in_control(scene))
                    .filter(|names| names == wanted)
                    .ok_or("others")
            })
        };
        wait_for_names(&["next-east", "good-default"]);
        crate::scene::set_gateways(scene, "istio", false);
        wait_for_names(&[]);
    });
}
