//! Resources that want one name for their children.

use flotilla_core::shapes::json::text;
use flotilla_core::{Kind, kind};
use flotilla_e2e::{Handle, eventually};
use serde_json::{Value, json};

use crate::BINARY;
use crate::canary::set_image;
use crate::jobs::wait_for_state;
use crate::pods::TestEnv;
use crate::polyaxon::submission;
use crate::serving::{subject, wait_for_verdict};

fn serving(env: &TestEnv, name: &str, spec: Value) -> Handle {
    subject().create(env, name, &json!({"spec": spec}))
}

#[track_caller]
fn wait_for_owner(env: &TestEnv, kinds: &[&Kind], name: &str, owner: &Handle) {
    let uid = owner.get()["metadata"]["uid"].take();
    for kind in kinds {
        let child = env.object(kind, "default", name);
        child.wait("to have its owner", |now| {
            now["metadata"]["ownerReferences"][0]["uid"] == uid
        });
    }
}

/// Creation times are in whole seconds.
fn wait_to_be_older(resource: &Handle) {
    let created: jiff::Timestamp = text(&resource.get()["metadata"]["creationTimestamp"])
        .parse()
        .unwrap();
    eventually("the next second", || {
        (jiff::Timestamp::now().as_second() > created.as_second())
            .then_some(())
            .ok_or("no")
    });
}

#[test]
fn the_owner_of_the_workload_or_else_the_oldest_gets_all_the_children() {
    TestEnv::test(&[kind::HTTP_ROUTE, kind::KNATIVE_SERVICE], |env| {
        let all = [kind::DEPLOYMENT, kind::SERVICE, kind::DISRUPTION_BUDGET];
        let wanting = |name: &str| json!({"name": name, "disruptionBudget": {"maxUnavailable": 1}});
        let paused = json!({"metadata": {"annotations": {"flotilla.dev/paused": "true"}}, "spec": wanting("split")});
        let older = subject().create(env, "older", &paused);
        let first = serving(env, "z-first", wanting("fresh"));
        wait_to_be_older(&first);
        let later = [
            serving(env, "a-later", wanting("fresh")),
            serving(env, "b-later", json!({"name": "fresh", "knative": {}})),
        ];
        let notebook = env.create(&submission(
            "fresh",
            "serviceSpec",
            "a",
            json!({"serviceSpec": {"isExternal": true}}),
        ));
        let mut controller = env.launch(BINARY).start();
        wait_for_owner(env, &all, "fresh", &first);
        for loser in &later {
            let status = wait_for_verdict(loser, "Unknown", "NameConflict")["status"].take();
            assert!(
                text(&status["conditions"][0]["message"]).contains("Serving z-first"),
                "{status}"
            );
        }
        wait_for_state(&notebook, "Warning", "NameConflict");
        assert_eq!(
            env.object(kind::KNATIVE_SERVICE, "default", "fresh").find(),
            None
        );
        assert_eq!(
            env.object(kind::SERVICE, "default", "fresh-ext").find(),
            None
        );
        later.iter().chain([&first]).for_each(Handle::delete);
        wait_for_owner(env, &all[..1], "fresh", &notebook);

        // The younger has the Deployment and the older the rest, as two passes at once could leave them.
        older.patch(json!({"spec": {"name": "elsewhere"}}));
        let younger = serving(env, "younger", wanting("split"));
        wait_for_verdict(&younger, "True", "Available");
        controller.crash_and_restart(|| {
            let older = older.patch(json!({"metadata": {"annotations": null}, "spec": {"name": "split"}}));
            let owner = json!({"apiVersion": older["apiVersion"], "kind": "Serving", "name": "older", "uid": older["metadata"]["uid"], "controller": true});
            for kind in &all[1..] {
                env.object(kind, "default", "split").patch(json!({"metadata": {"ownerReferences": [owner]}}));
            }
        });
        wait_for_verdict(&older, "Unknown", "NameConflict");
        wait_for_owner(env, &all, "split", &younger);
        wait_for_verdict(&younger, "True", "Available");

        let namesake = serving(env, "split-canary", json!({}));
        wait_for_verdict(&namesake, "True", "Available");
        younger.patch(
            json!({"spec": {"route": {"parentRefs": [{"name": "public"}]}, "canary": {"steps": [{"weight": 10}]}}}),
        );
        set_image(&younger, "2");
        wait_for_verdict(&younger, "True", "NameConflict");
        env.object(kind::SERVICE, "default", "split-canary")
            .delete();
        wait_for_owner(env, &all[..2], "split-canary", &namesake);
        namesake.delete();
        wait_for_verdict(&younger, "True", "AwaitingPromotion");
    });
}
