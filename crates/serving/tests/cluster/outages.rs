//! A stable side that is down, damaged or gone, and the way back to an earlier template.

use flotilla_core::kind;
use flotilla_core::shapes::json::items;
use flotilla_e2e::{Handle, History, merged};
use serde_json::{Value, json};

use crate::BINARY;
use crate::canary::{create, promote, set_image, wait_for_canary, wait_until_only};
use crate::pods::{self, TestEnv, image_of};
use crate::serving::wait_for_verdict;

#[track_caller]
fn wait_for_weights(route: &Handle, weights: &[i64]) {
    route.wait(&format!("to have the weights {weights:?}"), |now| {
        items(&now["spec"]["rules"][0]["backendRefs"])
            .map(|to| &to["weight"])
            .eq(weights)
    });
}

fn guarded(weight: i64) -> Value {
    json!({"route": {"parentRefs": [{"name": "public"}]}, "canary": {"steps": [{"weight": weight}]}})
}

#[test]
fn the_canary_takes_all_traffic_for_as_long_as_no_stable_pod_is_ready() {
    TestEnv::test(&[kind::HTTP_ROUTE], |env| {
        let mut controller = env.launch(BINARY).start();
        let serving = create(env, guarded(10));
        let (route, stable) = (
            env.object(kind::HTTP_ROUTE, "default", "model"),
            env.pod("1"),
        );
        pods::crash_loop(&stable, 3);
        serving.wait_for_condition("Available", "False");

        set_image(&serving, "fix");
        wait_for_weights(&route, &[0, 100]);
        serving.wait_for_condition("Available", "True");
        serving.wait_for_event(&["Normal CanaryFailover"]);
        controller.crash_and_restart(|| pods::run(&stable));
        wait_for_weights(&route, &[90, 10]);
        wait_for_canary(&serving, Some(("Holding", 10)));

        // Neither an invalid spec nor a revert sends the traffic to the dead side.
        serving.patch(json!({"spec": {"strategy": {"type": "Unheard"}}}));
        wait_for_verdict(&serving, "True", "InvalidSpec");
        pods::crash_loop(&stable, 4);
        wait_for_weights(&route, &[0, 100]);
        set_image(&serving, "1");
        serving.patch(json!({"spec": {"strategy": null}}));
        wait_for_canary(&serving, Some(("Withdrawing", 100)));
        wait_for_weights(&route, &[0, 100]);

        set_image(&serving, "second-fix");
        wait_until_only(env, "second-fix");
        wait_for_weights(&route, &[100]);
        wait_for_verdict(&serving, "True", "Available");
    });
}

#[test]
fn the_stable_template_is_stored_for_repairs_and_for_the_way_back() {
    TestEnv::test(&[kind::HTTP_ROUTE], |env| {
        let mut controller = env.launch(BINARY).start();
        let serving = create(env, json!({}));
        let stable = env.object(kind::DEPLOYMENT, "default", "model");
        let wait_to_run = |image: &str| {
            stable.wait(&format!("to run {image}"), |now| {
                image_of(&now["spec"]["template"]) == image
                    && now["status"]["availableReplicas"] == 1
            })
        };

        // The canary comes in one edit with the template, so the stable one is in the Deployment alone.
        let template = json!({"containers": [{"name": "server", "image": "manual"}]});
        serving.patch(json!({"spec": merged(guarded(30), &json!({"template": template}))}));
        pods::crash_loop(&env.pod("manual"), 1);
        wait_for_verdict(&serving, "True", "CanaryRolledBack");
        wait_for_canary(&serving, None);
        controller.crash_and_restart(|| stable.delete());
        wait_to_run("1");
        wait_for_verdict(&serving, "True", "CanaryRolledBack");

        set_image(&serving, "2");
        wait_for_verdict(&serving, "True", "AwaitingPromotion");
        promote(&serving);
        wait_for_canary(&serving, None);
        set_image(&serving, "3");
        wait_for_verdict(&serving, "True", "AwaitingPromotion");
        let edit = json!([{"op": "replace", "path": "/spec/template/spec/containers/0/image", "value": "edited"}]);
        env.named("editor")
            .object(kind::DEPLOYMENT, "default", "model")
            .patch(edit.clone());
        wait_to_run("2");
        stable.delete();
        wait_to_run("2");
        wait_for_canary(&serving, Some(("Holding", 30)));

        controller.wait_until_quiet();
        let history = History::record(env, &[kind::DEPLOYMENT]);
        controller.crash_and_restart(|| set_image(&serving, "1"));
        wait_to_run("1");
        wait_until_only(env, "1");
        history.replay(|deployments| {
            let is_trial = |it: &&Value| {
                it["metadata"]["name"] != "model" && image_of(&it["spec"]["template"]) == "1"
            };
            if deployments.iter().any(is_trial) {
                Err("the way back took a step".to_owned())
            } else {
                Ok(())
            }
        });
        set_image(&serving, "2");
        wait_for_verdict(&serving, "True", "AwaitingPromotion");
        assert_eq!(image_of(&stable.get()["spec"]["template"]), "1");
        assert_eq!(env.list(kind::CONTROLLER_REVISION, "default").len(), 1);

        // The first template was only a copy until the spec held it again.
        env.named("editor")
            .object(kind::DEPLOYMENT, "default", "model")
            .patch(edit);
        wait_to_run("1");
    });
}
