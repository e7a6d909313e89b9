//! An import that comes back without its status keeps every object, under its name, until the hub has filled that in.

use std::collections::BTreeMap;

use flotilla_core::shapes::json::{fields, items, text};
use flotilla_core::{Kind, kind, marks};
use flotilla_e2e::{Backup, Handle, eventually, merged, output_of};
use serde_json::{Value, json};

use crate::scene::{Scene, endpoint, import, wait_for_state, with_egress};
use crate::{CONTROL, SERVICE_IMPORT, example};

const CHILDREN: [&Kind; 4] = [
    kind::SERVICE,
    kind::SERVICE_ENTRY,
    kind::DESTINATION_RULE,
    kind::VIRTUAL_SERVICE,
];

fn children(scene: &Scene) -> Backup {
    Backup::take(scene, &CHILDREN, "")
        .only(|object| object["metadata"]["labels"][marks::CONTROLLER].is_string())
}

/// One field of each object, by its kind and place.
fn each(objects: &[Value], pointer: &str) -> BTreeMap<String, Value> {
    let place = |it: &Value| {
        format!(
            "{} {}/{}",
            it["kind"], it["metadata"]["namespace"], it["metadata"]["name"]
        )
    };
    objects
        .iter()
        .map(|object| {
            (
                place(object),
                object.pointer(pointer).cloned().unwrap_or_default(),
            )
        })
        .collect()
}

#[track_caller]
fn wait_until_adopted(scene: &Scene) {
    let imports = scene.list(SERVICE_IMPORT, "");
    eventually("every child to have an owner", || {
        let is_owned = |child: &Value| {
            let metadata = &child["metadata"];
            let owner = format!(
                "{}{}",
                metadata["ownerReferences"],
                metadata["annotations"][marks::OWNER]
            );
            imports
                .iter()
                .any(|import| owner.contains(text(&import["metadata"]["uid"])))
        };
        let orphans = children(scene).only(|child| !is_owned(child)).objects;
        orphans
            .is_empty()
            .then_some(())
            .ok_or(format!("{:?}", each(&orphans, "/metadata/annotations")))
    });
}

fn handle(scene: &Scene, import: &Value) -> Handle {
    scene.object(SERVICE_IMPORT, "default", text(&import["metadata"]["name"]))
}

/// Two imports in each mode, and one with failover. The later of a pair finds its entries' names taken, and in egress
/// mode also its alias and the name of its route. The entries of the two modes have the same names.
fn create_imports(scene: &Scene) -> Vec<Value> {
    scene.create(&merged(example(0), &json!({"metadata": {"name": "green"}})));
    let stranger = json!({"metadata": {"namespace": CONTROL, "name": "blue-a-default"}, "spec": {"hosts": ["a.test"]}});
    let route =
        json!({"apiVersion": kind::VIRTUAL_SERVICE.api_version(), "kind": "VirtualService"});
    scene.create(&merged(route, &stranger));
    let mut imports = Vec::new();
    for slice in ["blue", "green"] {
        for (suffix, routing) in [("b", "weighted"), ("a", "weighted"), ("pool", "failover")] {
            let name = format!("{slice}-{suffix}");
            let endpoints =
                ["web-0", "web-1", "web-2"].map(|pod| endpoint(pod, &format!("{pod}.{name}")));
            let own = json!({
                "metadata": {"annotations": {"flotilla.dev/routing": routing}},
                "spec": {"slice": slice, "aliases": ["shared.example.com"]},
                "status": {"endpoints": endpoints},
            });
            imports.push(merged(import("default", &name), &own));
            let created = scene.create(&imports[imports.len() - 1]);
            created.wait("to be routed", |now| {
                now["status"]["availableEndpoints"] == 3
            });
            wait_for_state(&created, "READY");
        }
    }
    imports
}

/// The hub returns the endpoints in another order, and to the later import of each pair first.
fn sync_from_hub(scene: &Scene, imports: &[Value]) {
    for import in imports.iter().rev() {
        let import_now = handle(scene, import);
        import_now.set_status(
            json!({"endpoints": items(&import["status"]["endpoints"]).rev().collect::<Vec<_>>()}),
        );
        import_now.wait("to be routed", |now| {
            now["status"]["importStatus"] == "READY" && now["status"]["availableEndpoints"] == 3
        });
    }
}

#[test]
fn restored_imports_keep_every_object_in_either_order_and_so_do_orphaned_ones() {
    Scene::test(with_egress, |scene, ()| {
        let imports = create_imports(scene);
        scene.controller.wait_until_quiet();
        let (specs, objects) = (scene.specs(), children(scene));
        let resources = Backup::take(scene, &[SERVICE_IMPORT], "");
        let expect_untouched = |scene: &Scene, kept: &[Value]| {
            imports
                .iter()
                .for_each(|import| wait_for_state(&handle(scene, import), "PENDING"));
            wait_until_adopted(scene);
            sync_from_hub(scene, &imports);
            scene.controller.wait_until_quiet();
            let now = children(scene).objects;
            assert_eq!(each(&now, "/metadata/uid"), each(kept, "/metadata/uid"));
            fields(&scene.specs())
                .for_each(|(place, spec)| assert_eq!(*spec, specs[place], "{place}"));
            assert_eq!(now.len(), objects.objects.len());
        };

        for children_come_first in [true, false] {
            imports
                .iter()
                .for_each(|import| handle(scene, import).delete());
            imports
                .iter()
                .for_each(|import| handle(scene, import).wait_to_go());
            eventually("the children to go", || {
                children(scene).objects.first().cloned().map_or(Ok(()), Err)
            });
            let early = if children_come_first {
                objects.restore(scene)
            } else {
                Vec::new()
            };
            scene.controller.wait_until_quiet();
            resources.restore(scene);
            if !children_come_first {
                imports
                    .iter()
                    .for_each(|import| wait_for_state(&handle(scene, import), "READY"));
                scene.controller.wait_until_quiet();
                // The restore skips what has been made again by now: the Services, and the routes to the gateway.
                objects.restore(scene);
            }
            expect_untouched(
                scene,
                &if children_come_first {
                    early
                } else {
                    children(scene).objects
                },
            );
        }

        let kept = children(scene).objects;
        output_of(
            scene
                .kubectl()
                .args(["delete", "serviceimports", "--all", "--cascade=orphan"]),
        );
        scene.controller.wait_until_quiet();
        assert_eq!(
            each(&children(scene).objects, "/metadata/uid"),
            each(&kept, "/metadata/uid")
        );
        imports.iter().for_each(|import| {
            drop(scene.create(&merged(import.clone(), &json!({"status": null}))))
        });
        expect_untouched(scene, &kept);

        // Newer releases of Velero put `managedFields` back too.
        let objects = children(scene);
        imports
            .iter()
            .for_each(|import| handle(scene, import).delete());
        eventually("the children to go", || {
            children(scene).objects.first().cloned().map_or(Ok(()), Err)
        });
        imports
            .iter()
            .for_each(|import| handle(scene, import).wait_to_go());
        let restored = objects.restore(scene);
        for object in &objects.objects {
            let mut managed = object["metadata"]["managedFields"].clone();
            managed
                .as_array_mut()
                .into_iter()
                .flatten()
                .for_each(|entry| entry["time"] = "2020-01-01T00:00:00Z".into());
            scene
                .place_of(object)
                .patch(json!({"metadata": {"managedFields": managed}}));
        }
        resources.restore(scene);
        expect_untouched(scene, &restored);

        // Once the hub has written the status, an empty list means that there are no endpoints.
        imports
            .iter()
            .for_each(|import| drop(handle(scene, import).set_status(json!({"endpoints": null}))));
        eventually("the entries to go", || {
            scene
                .list(kind::SERVICE_ENTRY, "")
                .pop()
                .map_or(Ok(()), Err)
        });
    });
}
