//! A new template beside the stable one, with Kubernetes' own Deployment controller under both.

use flotilla_core::kind;
use flotilla_core::shapes::json::{count, items, text};
use flotilla_e2e::{Crashing, Handle, History, merged};
use serde_json::{Value, json};

use crate::BINARY;
use crate::pods::{self, TestEnv, image_of};
use crate::serving::{subject, wait_for_verdict};

pub fn set_image(serving: &Handle, image: &str) {
    serving
        .patch(json!({"spec": {"template": {"containers": [{"name": "server", "image": image}]}}}));
}

pub fn promote(serving: &Handle) {
    serving.patch(json!({"metadata": {"annotations": {"flotilla.dev/promote": "true"}}}));
}

/// Waits for this phase and weight, or for there to be no canary.
#[track_caller]
pub fn wait_for_canary(serving: &Handle, wanted: Option<(&str, i64)>) {
    serving.wait(&format!("to have the canary {wanted:?}"), |now| {
        let canary = &now["status"]["canary"];
        now["status"]["observedGeneration"] == now["metadata"]["generation"]
            && canary["phase"]
                .as_str()
                .map(|phase| (phase, count(&canary["weight"])))
                == wanted
    });
}

pub fn create(env: &TestEnv, spec: Value) -> Handle {
    let template = json!({"containers": [{"name": "server", "image": "1"}]});
    let serving = subject().create(
        env,
        "model",
        &json!({"spec": merged(json!({"template": template, "drainSeconds": 1}), &spec)}),
    );
    wait_for_verdict(&serving, "True", "Available");
    serving
}

#[track_caller]
pub fn wait_until_only(env: &TestEnv, image: &str) {
    for kind in [kind::DEPLOYMENT, kind::SERVICE] {
        env.object(kind, "default", "model-canary").wait_to_go();
    }
    assert_eq!(
        image_of(&env.object(kind::DEPLOYMENT, "default", "model").get()["spec"]["template"]),
        image
    );
}

/// What is true of the route and the two Deployments at one moment.
struct Moment<'a> {
    weight: i64,
    stable: &'a Value,
    canary: &'a Value,
}

impl<'a> Moment<'a> {
    fn of(objects: &[&'a Value]) -> Self {
        let named = |kind: &str, name: &str| {
            objects
                .iter()
                .find(|it| it["kind"] == kind && it["metadata"]["name"] == name)
                .map_or(&Value::Null, |it| *it)
        };
        let targets = items(&named("HTTPRoute", "model")["spec"]["rules"][0]["backendRefs"]).chain(
            items(&named("VirtualService", "model")["spec"]["http"][0]["route"]),
        );
        let to_canary = targets.filter(|to| {
            to["name"] == "model-canary" || to["destination"]["host"] == "model-canary"
        });
        let weight = to_canary.map(|to| count(&to["weight"])).sum();
        Self {
            weight,
            stable: named("Deployment", "model"),
            canary: named("Deployment", "model-canary"),
        }
    }
}

#[test]
fn a_canary_goes_through_its_steps_in_order_though_the_controller_crashes_after_every_write() {
    TestEnv::test(&[kind::HTTP_ROUTE], |env| {
        let controller = Crashing::start(env.launch(BINARY));
        let steps = json!([{"weight": 10, "seconds": 1}, {"weight": 50}]);
        let serving = create(
            env,
            json!({"replicas": 4, "route": {"parentRefs": [{"name": "public"}]}, "canary": {"steps": steps}}),
        );
        let history = History::record(env, &[kind::DEPLOYMENT, kind::HTTP_ROUTE]);

        set_image(&serving, "2");
        wait_for_verdict(&serving, "True", "AwaitingPromotion");
        let canary = serving.get()["status"]["canary"].take();
        assert_eq!([&canary["step"], &canary["weight"]], [2, 50]);
        let selected = env.list_selected(kind::POD, text(&serving.get()["status"]["selector"]));
        assert_eq!(selected.iter().map(image_of).collect::<Vec<_>>(), ["1"; 4]);
        assert_eq!(
            env.list_selected(kind::POD, "overseer.serving/name=model")
                .len(),
            6
        );

        promote(&serving);
        wait_for_canary(&serving, None);
        wait_until_only(env, "2");
        assert_eq!(
            wait_for_verdict(&serving, "True", "Available")["metadata"]["annotations"]["flotilla.dev/promote"],
            Value::Null
        );
        assert!(controller.stop() > 20);

        let mut course = vec![(0, "1".to_owned())];
        history.replay(|objects| {
            let Moment {
                weight,
                stable,
                canary,
            } = Moment::of(objects);
            course.push((weight, image_of(&stable["spec"]["template"]).to_owned()));
            let needs = |side: &Value, share: i64| {
                count(&side["status"]["availableReplicas"]) * 100 >= share
            };
            let is_carried = needs(canary, 4 * weight)
                && needs(stable, 3 * (100 - weight))
                && stable["spec"]["replicas"] == 4;
            is_carried
                .then_some(())
                .ok_or(format!("too few pods for a weight of {weight}"))
        });
        course.dedup();
        let course: Vec<_> = course
            .iter()
            .map(|(weight, image)| (*weight, image.as_str()))
            .collect();
        assert_eq!(
            course,
            [
                (0, "1"),
                (10, "1"),
                (50, "1"),
                (100, "1"),
                (100, "2"),
                (0, "2")
            ]
        );
    });
}

#[test]
fn a_canary_that_crashes_or_is_late_is_rolled_back_and_not_tried_again() {
    TestEnv::test(&[kind::VIRTUAL_SERVICE], |env| {
        let mut controller = env.launch(BINARY).start();
        let serving = create(
            env,
            json!({"route": {"istioGateways": ["edge/public"]}, "canary": {"steps": [{"weight": 30}]}}),
        );
        let history = History::record(env, &[kind::DEPLOYMENT, kind::VIRTUAL_SERVICE]);
        let wait_for_rollback = |cause: &str| {
            let status = wait_for_verdict(&serving, "True", "CanaryRolledBack")["status"].take();
            assert!(
                text(&status["conditions"][0]["message"]).contains(cause),
                "{status}"
            );
            serving.wait_for_condition("Available", "True");
            wait_for_canary(&serving, None);
            wait_until_only(env, "1");
        };

        set_image(&serving, "manual-crashes");
        let pod = env.pod("manual-crashes");
        pods::run(&pod);
        wait_for_verdict(&serving, "True", "AwaitingPromotion");
        pods::crash_loop(&pod, 1);
        wait_for_rollback("exit code 137 (OOMKilled)");

        set_image(&serving, "manual-late");
        pods::fail_to_pull(&env.pod("manual-late"));
        wait_for_verdict(&serving, "True", "ImagePullBackOff");
        serving.patch(json!({"spec": {"progressDeadlineSeconds": 1}}));
        wait_for_rollback("deadline of 1 s: ImagePullBackOff");

        controller.crash_and_restart(|| set_image(&serving, "manual-crashes"));
        serving.patch(json!({"spec": {"replicas": 2, "progressDeadlineSeconds": null}}));
        let stable = env.object(kind::DEPLOYMENT, "default", "model");
        stable.wait("to be scaled", |now| {
            now["status"]["availableReplicas"] == 2
        });
        wait_for_canary(&serving, None);
        wait_for_rollback("OOMKilled");
        set_image(&serving, "1");
        wait_for_verdict(&serving, "True", "Available");

        let mut trials = Vec::new();
        history.replay(|objects| {
            let Moment { weight, canary, .. } = Moment::of(objects);
            trials.push((image_of(&canary["spec"]["template"]).to_owned(), weight));
            Ok(())
        });
        trials.dedup();
        let trials: Vec<_> = trials
            .iter()
            .filter(|(image, _)| !image.is_empty())
            .map(|(image, weight)| (&**image, *weight))
            .collect();
        assert_eq!(
            trials,
            [
                ("manual-crashes", 0),
                ("manual-crashes", 30),
                ("manual-crashes", 0),
                ("manual-late", 0)
            ]
        );

        // After the revert the template is tried again, and a reboot of its node is no crash.
        set_image(&serving, "manual-crashes");
        let pod = env.pod("manual-crashes");
        pods::run(&pod);
        wait_for_verdict(&serving, "True", "AwaitingPromotion");
        pods::reboot(&pod, false);
        wait_for_canary(&serving, Some(("Preparing", 0)));
        pods::reboot(&pod, true);
        wait_for_canary(&serving, Some(("Holding", 30)));
    });
}

#[test]
fn a_further_edit_starts_afresh_and_a_revert_ends_it_in_any_phase() {
    TestEnv::test(&[kind::HTTP_ROUTE], |env| {
        let _controller = env.launch(BINARY).start();
        let serving = create(
            env,
            json!({"route": {"parentRefs": [{"name": "public"}]}, "canary": {"steps": [{"weight": 30}]}}),
        );
        let history = History::record(env, &[kind::DEPLOYMENT, kind::HTTP_ROUTE]);
        let revert = || {
            set_image(&serving, "1");
            wait_for_canary(&serving, None);
            wait_for_verdict(&serving, "True", "Available");
            wait_until_only(env, "1");
        };

        // An annotation that is left from an earlier canary must not skip the pause.
        promote(&serving);
        serving.wait("to lose the annotation", |now| {
            now["metadata"]["annotations"]["flotilla.dev/promote"].is_null()
        });
        set_image(&serving, "2");
        wait_for_verdict(&serving, "True", "AwaitingPromotion");
        set_image(&serving, "manual-never");
        env.pod("manual-never");
        wait_for_canary(&serving, Some(("Preparing", 0)));
        promote(&serving);
        set_image(&serving, "manual-3");
        let canary = env.pod("manual-3");
        wait_for_canary(&serving, Some(("Preparing", 0)));
        pods::run(&canary);
        assert_eq!(
            wait_for_verdict(&serving, "True", "AwaitingPromotion")["metadata"]["annotations"]["flotilla.dev/promote"],
            Value::Null
        );
        revert();

        // The stable side's own pod of this image never gets ready.
        set_image(&serving, "manual-4");
        pods::run(&env.pod("manual-4"));
        wait_for_verdict(&serving, "True", "AwaitingPromotion");
        promote(&serving);
        env.object(kind::DEPLOYMENT, "default", "model")
            .wait("to change over", |now| {
                image_of(&now["spec"]["template"]) == "manual-4"
            });
        wait_for_canary(&serving, Some(("Promoting", 100)));
        revert();

        history.replay(|objects| {
            let Moment {
                weight,
                stable,
                canary,
            } = Moment::of(objects);
            let serves = |side: &Value| count(&side["status"]["availableReplicas"]) > 0;
            (serves(stable) && (weight == 0 || serves(canary)))
                .then_some(())
                .ok_or(format!("nobody takes {weight}%"))
        });
    });
}

#[test]
fn no_other_edit_lets_a_canary_harm_the_stable_side() {
    TestEnv::test(&[kind::HTTP_ROUTE], |env| {
        let _controller = env.launch(BINARY).start();
        let template = json!({"containers": [{"name": "server", "image": "1"}]});
        // A first mistake gives the verdict False for good, which must not switch the canary off.
        let serving = subject().create(
            env,
            "model",
            &json!({"spec": {"template": template, "canary": {"steps": [{"weight": 30}]}}}),
        );
        wait_for_verdict(&serving, "False", "InvalidSpec");
        serving.patch(json!({"spec": {"route": {"parentRefs": [{"name": "public"}]}}}));
        wait_for_verdict(&serving, "False", "Available");

        let template = json!({"containers": [{"name": "server", "image": "manual"}]});
        serving
            .patch(json!({"spec": {"template": template, "service": {"ports": [{"port": 81, "targetPort": 9000}]}}}));
        let pod = env.pod("manual");
        pods::run(&pod);
        let route = env.object(kind::HTTP_ROUTE, "default", "model");
        let wait_for_backends = |wanted: Value| {
            route.wait(&format!("to lead to {wanted}"), |now| {
                items(&now["spec"]["rules"][0]["backendRefs"])
                    .map(|to| json!([to["port"], to["weight"]]))
                    .collect::<Value>()
                    == wanted
            })
        };
        let generation =
            wait_for_backends(json!([[80, 70], [81, 30]]))["metadata"]["generation"].take();
        assert_eq!(
            env.object(kind::SERVICE, "default", "model").get()["spec"]["ports"][0]["targetPort"],
            8080
        );

        let refusal = json!({"type": "Accepted", "status": "False", "reason": "NotAllowed", "message": "", "observedGeneration": generation, "lastTransitionTime": "2020-01-01T00:00:00Z"});
        route.set_status(json!({"parents": [{"parentRef": {"name": "public"}, "controllerName": "example.com/gateway", "conditions": [refusal]}]}));
        wait_for_verdict(&serving, "False", "RouteNotAccepted");

        serving.patch(json!({"spec": {"name": "other"}}));
        wait_for_verdict(&serving, "False", "InvalidSpec");
        pods::crash_loop(&pod, 1);
        wait_for_backends(json!([[80, 100]]));
        serving.patch(json!({"spec": {"name": null}}));
        wait_for_verdict(&serving, "False", "CanaryRolledBack");
        pods::crash_loop(&env.pod("1"), 1);
        wait_for_verdict(&serving, "False", "OOMKilled");
    });
}

#[test]
fn a_healthy_canary_tells_of_each_step_and_warns_of_nothing() {
    TestEnv::test(&[kind::HTTP_ROUTE], |env| {
        let _controller = env.launch(BINARY).start();
        let steps = json!([{"weight": 25, "seconds": 0}, {"weight": 75, "seconds": 0}]);
        let spec = json!({"replicas": 4, "route": {"parentRefs": [{"name": "public"}]}, "canary": {"steps": steps}});
        let serving = create(env, spec);
        set_image(&serving, "2");
        serving.wait_for_event(&["Normal CanaryPromoted"]);
        wait_for_canary(&serving, None);
        let events = serving.events();
        for news in [
            "step 1 of 2, for 25%",
            "step 2 of 2, for 75%",
            "ready for 100%",
        ] {
            assert_eq!(
                events.iter().filter(|event| event.contains(news)).count(),
                1,
                "{news}: {events:#?}"
            );
        }
        assert!(
            events.iter().all(|event| event.starts_with("Normal")),
            "{events:#?}"
        );
    });
}
