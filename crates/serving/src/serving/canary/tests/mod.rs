mod knative;

use flotilla_core::marks::TEMPLATE;
use flotilla_core::shapes::json::{condition, text};
use flotilla_core::{Kind, Plan, Preview, kind};
use flotilla_e2e::{Gateway, merged};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::events::notice;
use crate::serving::ServingPlanner;
use crate::serving::api::{Phase, Rollout};
use crate::serving::tests::{child, serving};

fn at(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap()
}

/// A Serving whose canary holds at 50% for 60 s, since the start of 1970, and its children.
struct Trial {
    resource: Value,
    children: Vec<Value>,
}

impl Trial {
    fn new(spec: Value) -> Self {
        let spec = merged(
            json!({"canary": {"steps": [{"weight": 50, "seconds": 60}]}}),
            &spec,
        );
        let mut trial = Self {
            resource: serving(json!({"spec": spec})),
            children: Vec::new(),
        };
        let plan = trial.plan(0);
        let workload = [kind::DEPLOYMENT, kind::KNATIVE_SERVICE]
            .map(|kind| plan.manifests(kind))
            .concat()[0];
        let template = &workload["metadata"]["annotations"][TEMPLATE];
        let rollout = json!({"phase": "Holding", "step": 1, "weight": 50, "template": template, "previous": "old", "since": at(0)});
        trial.resource["status"] = json!({"status": "True", "startTime": at(0), "canary": rollout});
        trial
    }

    fn plain(spec: Value) -> Self {
        let mut trial = Self::new(merged(
            json!({"replicas": 4, "route": {"parentRefs": [{"name": "a"}]}}),
            &spec,
        ));
        let canary = json!({TEMPLATE: trial.resource["status"]["canary"]["template"], "flotilla.dev/part": "canary"});
        for (name, marks, pods) in [
            ("classifier", json!({TEMPLATE: "old"}), 4),
            ("classifier-canary", canary, 2),
        ] {
            let metadata = json!({"metadata": {"name": name, "annotations": marks}});
            let status = json!({"observedGeneration": 2, "replicas": pods, "updatedReplicas": pods, "availableReplicas": pods});
            let deployment = child(
                kind::DEPLOYMENT,
                json!({"spec": {"replicas": pods}, "status": status}),
            );
            let service = child(
                kind::SERVICE,
                json!({"spec": {"selector": {"flotilla.dev/track": "stable"}}}),
            );
            trial
                .children
                .extend([deployment, service].map(|it| merged(it, &metadata)));
        }
        let plan = trial.plan(0);
        for kind in [kind::HTTP_ROUTE, kind::VIRTUAL_SERVICE] {
            for route in plan
                .manifests(kind)
                .into_iter()
                .map(|route| child(kind, route.clone()))
            {
                trial.children.push(merged(
                    route.clone(),
                    &json!({"status": Gateway::answer(&route, true)}),
                ));
            }
        }
        trial.resource["status"]["route"] = json!({"generation": 2, "time": at(-60)});
        trial
    }

    fn knative() -> Self {
        let mut trial = Self::new(json!({"knative": {}}));
        let marks = json!({TEMPLATE: "old", "flotilla.dev/latest-template": trial.resource["status"]["canary"]["template"]});
        let spec = json!({"traffic": [{"revisionName": "rev-1", "percent": 50}, {"latestRevision": true, "percent": 50}]});
        let status = json!({
            "observedGeneration": 2,
            "conditions": knative_conditions(json!({"status": "True"})),
            "latestReadyRevisionName": "rev-2",
            "traffic": [{"revisionName": "rev-1", "percent": 50}, {"revisionName": "rev-2", "percent": 50}],
        });
        let service = json!({"metadata": {"annotations": marks}, "spec": spec, "status": status});
        trial.children.push(child(kind::KNATIVE_SERVICE, service));
        trial
    }

    fn edit(&mut self, kind: &Kind, name: &str, patch: Value) {
        let found = self
            .children
            .iter_mut()
            .find(|it| it["kind"] == kind.name && it["metadata"]["name"] == name);
        found.map(|it| *it = merged(it.take(), &patch)).unwrap();
    }

    fn store(&mut self, workload: &Kind, fingerprint: &str, revision: i64) {
        let labels = json!({"overseer.serving/name": "classifier"});
        let data = json!({"workload": workload.group, "template": {"stored": fingerprint}});
        let object = child(
            kind::CONTROLLER_REVISION,
            json!({"revision": revision, "data": data}),
        );
        let metadata =
            json!({"name": fingerprint, "labels": labels, "annotations": {TEMPLATE: fingerprint}});
        self.children
            .push(merged(object, &json!({"metadata": metadata})));
    }

    fn preview(&self, second: i64) -> Preview {
        Preview::new(ServingPlanner)
            .with(self.children.clone())
            .at(at(second))
    }

    fn plan(&self, second: i64) -> Plan {
        self.preview(second).plan(&self.resource).unwrap()
    }

    /// Stores the status of a pass at this time, and returns it.
    fn pass(&mut self, second: i64) -> Value {
        let status = self.preview(second).status(&self.resource).unwrap();
        self.resource = merged(self.resource.take(), &json!({"status": status}));
        self.resource["status"].clone()
    }

    fn step_at(&mut self, second: i64) -> Value {
        self.pass(second)["canary"]["step"].take()
    }

    fn canary_size(&self) -> Value {
        let plan = self.plan(1);
        let canary = plan
            .manifests(kind::DEPLOYMENT)
            .into_iter()
            .find(|it| it["metadata"]["name"] != "classifier");
        canary.unwrap()["spec"]["replicas"].clone()
    }
}

fn knative_conditions(routes: Value) -> Value {
    let of = |kind: &str| merged(routes.clone(), &json!({"type": kind}));
    json!([of("Ready"), of("RoutesReady"), {"type": "ConfigurationsReady", "status": "True"}])
}

fn answer(generation: i64, is_accepted: bool) -> Value {
    let route =
        json!({"metadata": {"generation": generation}, "spec": {"parentRefs": [{"name": "a"}]}});
    merged(
        route.clone(),
        &json!({"status": Gateway::answer(&route, is_accepted)}),
    )
}

#[test]
fn the_clock_of_a_step_stands_still_while_the_route_is_not_accepted() {
    let mut trial = Trial::plain(json!({}));
    trial.edit(kind::HTTP_ROUTE, "classifier", answer(2, false));
    assert_eq!(trial.pass(40)["url"], Value::Null);
    trial.edit(
        kind::HTTP_ROUTE,
        "classifier",
        json!({"metadata": {"generation": 3}}),
    );
    assert_eq!([trial.step_at(100), trial.step_at(900)], [1, 1]);
    trial.edit(kind::HTTP_ROUTE, "classifier", answer(3, true));
    assert_eq!(
        [1000, 1019, 1020].map(|second| trial.step_at(second)),
        [1, 1, 2]
    );
}

#[test]
fn a_step_that_ended_unseen_behind_a_refusal_counts_for_nothing() {
    let mut trial = Trial::plain(json!({}));
    trial.edit(kind::HTTP_ROUTE, "classifier", answer(2, false));
    trial.pass(500);
    trial.edit(kind::HTTP_ROUTE, "classifier", answer(2, true));
    assert_eq!(
        [1000, 1059, 1060].map(|second| trial.step_at(second)),
        [1, 1, 2]
    );
}

#[test]
fn a_gateway_that_falls_silent_costs_the_url_and_is_warned_of_only_after_a_while() {
    let mut trial = Trial::plain(json!({}));
    let url = trial.pass(1)["url"].take();
    trial.edit(
        kind::HTTP_ROUTE,
        "classifier",
        json!({"metadata": {"generation": 3}}),
    );
    let status = trial.pass(2);
    assert!(
        url.is_string()
            && status["url"] == url
            && status["conditions"][0]["reason"] == "CanaryProgressing"
    );
    assert!(
        trial
            .plan(17)
            .health
            .problem()
            .is_some_and(|it| it.is_warning() && it.reason == "RouteNotAccepted")
    );
    assert_eq!(trial.pass(17)["url"], Value::Null);
}

#[test]
fn one_gateway_is_enough_and_another_that_never_answers_is_named() {
    let mut trial =
        Trial::plain(json!({"route": {"parentRefs": [{"name": "a"}, {"name": "mistyped"}]}}));
    assert_eq!(trial.plan(1).describe()["warnings"], Value::Null);
    trial.edit(kind::HTTP_ROUTE, "classifier", answer(2, true));
    assert!(text(&trial.plan(1).describe()["warnings"][0]).contains("mistyped"));
    assert_eq!(trial.step_at(60), 2);
}

#[test]
fn a_virtual_service_counts_as_accepted_two_seconds_after_its_write() {
    let mut trial =
        Trial::plain(json!({"route": {"parentRefs": null, "istioGateways": ["edge/public"]}}));
    trial.edit(
        kind::VIRTUAL_SERVICE,
        "classifier",
        json!({"metadata": {"generation": 3}}),
    );
    assert_eq!(
        [0, 1, 2].map(|second| trial.pass(second)["canary"]["since"].is_string()),
        [false, false, true]
    );
    assert_eq!([61, 62].map(|second| trial.step_at(second)), [1, 2]);
}

#[test]
fn a_withdrawn_canary_stays_for_its_drain_once_the_gateway_has_followed() {
    for (spec, drain) in [(json!({}), 10), (json!({"drainSeconds": 25}), 25)] {
        let mut trial = Trial::plain(spec);
        let withdrawing =
            json!({"status": {"canary": {"phase": "Withdrawing", "weight": 0, "since": null}}});
        trial.resource = merged(trial.resource, &withdrawing);
        let unrouted = json!({"metadata": {"generation": 3, "annotations": {"flotilla.dev/canary-weight": "0"}}});
        trial.edit(kind::HTTP_ROUTE, "classifier", unrouted);
        let stays = |trial: &mut Trial, second| {
            trial.pass(second);
            trial.plan(second).describe()["kept"]
                .to_string()
                .contains("classifier-canary")
        };
        assert!(stays(&mut trial, 0) && stays(&mut trial, 90));
        trial.edit(kind::HTTP_ROUTE, "classifier", answer(3, true));
        assert_eq!(
            [0, drain - 1, drain].map(|second| stays(&mut trial, 100 + second)),
            [true, true, false]
        );
    }
}

#[test]
fn available_follows_the_traffic() {
    for (weight, is_accepted, down, available) in [
        (0, true, "classifier", "False"),
        (50, true, "classifier", "False"),
        (100, false, "classifier", "False"),
        (100, true, "classifier", "True"),
        (100, true, "classifier-canary", "False"),
        (0, true, "classifier-canary", "True"),
    ] {
        let mut trial = Trial::plain(json!({}));
        let weighted = json!({"metadata": {"annotations": {"flotilla.dev/canary-weight": weight.to_string()}}});
        trial.edit(
            kind::HTTP_ROUTE,
            "classifier",
            merged(answer(2, is_accepted), &weighted),
        );
        trial.edit(
            kind::DEPLOYMENT,
            down,
            json!({"status": {"availableReplicas": 0}}),
        );
        assert_eq!(
            condition(&trial.pass(1), "Available").unwrap()["status"],
            available,
            "{weight}% without {down}"
        );
    }
}

#[test]
fn a_canary_that_stands_in_for_the_stable_side_gets_all_its_pods() {
    let mut trial = Trial::plain(json!({}));
    trial.edit(
        kind::DEPLOYMENT,
        "classifier",
        json!({"status": {"availableReplicas": 0}}),
    );
    assert_eq!(
        [
            trial.canary_size(),
            trial.pass(1)["canary"]["weight"].take()
        ],
        [4, 100]
    );
    trial.edit(
        kind::DEPLOYMENT,
        "classifier",
        json!({"status": {"availableReplicas": 4}}),
    );
    assert_eq!(
        [
            trial.canary_size(),
            trial.pass(1)["canary"]["weight"].take()
        ],
        [2, 50]
    );
}

#[test]
fn a_deleted_stable_service_is_no_outage_of_its_pods() {
    let mut trial = Trial::plain(json!({}));
    trial
        .children
        .retain(|it| it["kind"] != "Service" || it["metadata"]["name"] != "classifier");
    assert_eq!(
        [
            trial.canary_size(),
            trial.pass(1)["canary"]["weight"].take()
        ],
        [2, 50]
    );
}

#[test]
fn a_canary_whose_template_has_become_the_stable_one_is_not_called_withdrawn() {
    let holding = Rollout {
        phase: Phase::Holding,
        template: "new".into(),
        ..Rollout::default()
    };
    let withdrawing = Rollout {
        phase: Phase::Withdrawing,
        ..holding.clone()
    };
    let reasons = ["old", "new"].map(|stable| {
        notice(Some(&holding), &withdrawing, Some(stable), 1)
            .unwrap()
            .reason
    });
    assert_eq!(reasons, ["CanaryWithdrawn", "CanaryPromoted"]);
}

#[test]
fn a_canary_shrinks_with_the_serving_but_not_with_an_autoscaled_stable_side() {
    let mut trial = Trial::plain(json!({}));
    trial.pass(1);
    trial.edit(
        kind::DEPLOYMENT,
        "classifier",
        json!({"spec": {"replicas": 1}}),
    );
    let mut size_with = |spec: Value| {
        trial.resource = merged(trial.resource.take(), &json!({"spec": spec}));
        trial.canary_size()
    };
    assert_eq!(size_with(json!({"autoscaling": {"maxReplicas": 8}})), 2);
    assert_eq!(size_with(json!({"autoscaling": {"maxReplicas": 2}})), 1);
    assert_eq!(size_with(json!({"autoscaling": null, "replicas": 2})), 1);

    let promoting = json!({"spec": {"replicas": 1}, "status": {"canary": {"phase": "Promoting", "weight": 100}}});
    trial.resource = merged(trial.resource, &promoting);
    let shrink = json!({"edit": "Deployment default/classifier-canary", "patch": r#"{"spec":{"replicas":1}}"#});
    assert!(
        trial.plan(1).describe()["actions"]
            .as_array()
            .unwrap()
            .contains(&shrink)
    );
}

#[test]
fn a_stable_deployment_that_others_had_scaled_returns_with_its_count() {
    let mut trial = Trial::plain(json!({"replicas": null}));
    trial.pass(1);
    trial.store(kind::DEPLOYMENT, "old", 1);
    trial
        .children
        .retain(|it| it["kind"] != "Deployment" || it["metadata"]["name"] != "classifier");
    let counts: Vec<_> = trial
        .plan(2)
        .manifests(kind::DEPLOYMENT)
        .iter()
        .map(|it| it["spec"]["replicas"].clone())
        .collect();
    assert_eq!(counts, [4, 4]);
}

#[test]
fn a_disruption_is_no_crash() {
    let ended =
        |code: u8, reason: &str| json!({"terminated": {"exitCode": code, "reason": reason}});
    let (running, looping) = (
        json!({"running": {}}),
        json!({"waiting": {"reason": "CrashLoopBackOff"}}),
    );
    for (state, last, restarts, pod_condition, is_crash) in [
        (&running, ended(255, "Unknown"), 1, "Ready", false),
        (&running, ended(255, "Unknown"), 2, "Ready", false),
        (&running, ended(255, "Error"), 1, "Ready", false),
        (
            &running,
            ended(137, "ContainerStatusUnknown"),
            1,
            "Ready",
            false,
        ),
        (
            &ended(143, "Error"),
            json!({}),
            0,
            "DisruptionTarget",
            false,
        ),
        (&running, ended(1, "Error"), 1, "Ready", true),
        (&running, ended(255, "Error"), 2, "Ready", true),
        (&looping, ended(255, "Error"), 1, "Ready", true),
        (&looping, ended(255, "Unknown"), 3, "Ready", true),
    ] {
        let mut trial = Trial::plain(json!({}));
        let template = &trial.resource["status"]["canary"]["template"];
        let labels = json!({"overseer.serving/name": "classifier", "flotilla.dev/track": "canary", TEMPLATE: template, "pod-template-hash": "a"});
        let owner =
            json!({"kind": "ReplicaSet", "name": "classifier-canary-a", "controller": true});
        let container = json!({"state": state, "lastState": last, "restartCount": restarts});
        trial.children.push(json!({
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {"name": "a", "namespace": "default", "labels": labels, "ownerReferences": [owner]},
            "status": {"conditions": [{"type": pod_condition, "status": "True"}], "containerStatuses": [container]},
        }));
        assert_eq!(
            trial.pass(1)["rejectedTemplates"].is_array(),
            is_crash,
            "{container}"
        );
    }
}

#[test]
fn only_the_template_before_the_stable_one_takes_no_steps() {
    for workload in [kind::DEPLOYMENT, kind::KNATIVE_SERVICE] {
        // The stable template has the number 5, and another one 3.
        for (number, takes_steps) in [(4, false), (2, true), (6, true)] {
            let mut trial = if workload == kind::DEPLOYMENT {
                Trial::plain(json!({}))
            } else {
                Trial::knative()
            };
            let wanted = text(&trial.resource["status"]["canary"].take()["template"]).to_owned();
            for (fingerprint, number) in [("old", 5), ("other", 3), (&wanted, number)] {
                trial.store(workload, fingerprint, number);
            }
            let stable =
                trial.plan(1).manifests(workload)[0]["metadata"]["annotations"][TEMPLATE].clone();
            assert_eq!(
                stable,
                if takes_steps { "old" } else { &wanted },
                "{workload} {number}"
            );
            assert_eq!(
                trial.pass(1)["canary"].is_object(),
                takes_steps,
                "{workload} {number}"
            );
        }
    }
}

#[test]
fn a_stored_template_of_any_size_brings_the_stable_deployment_back() {
    for bytes in [10, 250 << 10] {
        let mut trial = Trial::plain(json!({"template": {"hostname": "a".repeat(bytes)}}));
        let running = trial.resource["status"]["canary"].take()["template"].take();
        trial.edit(
            kind::DEPLOYMENT,
            "classifier",
            json!({"metadata": {"annotations": {TEMPLATE: running}}}),
        );
        let revision = trial.plan(1).manifests(kind::CONTROLLER_REVISION)[0].clone();
        assert!(revision["metadata"].to_string().len() < 250 << 10);
        trial.children = vec![merged(
            child(kind::CONTROLLER_REVISION, json!({})),
            &revision,
        )];
        trial.resource["spec"]["template"]["hostname"] = "next".into();
        let plan = trial.plan(2);
        assert_eq!(
            text(&plan.manifests(kind::DEPLOYMENT)[0]["spec"]["template"]["spec"]["hostname"])
                .len(),
            bytes
        );
    }
}

#[test]
fn the_first_template_is_stored_as_soon_as_one_pod_serves() {
    for (pods, revisions) in [(0, 0), (1, 1)] {
        let mut trial = Trial::plain(json!({}));
        let running = trial.resource["status"]["canary"].take()["template"].take();
        let starting = json!({"metadata": {"annotations": {TEMPLATE: running}}, "status": {"availableReplicas": pods}});
        trial.edit(kind::DEPLOYMENT, "classifier", starting);
        assert_eq!(
            trial.plan(1).manifests(kind::CONTROLLER_REVISION).len(),
            revisions
        );
    }
}

#[test]
fn a_revert_puts_the_template_itself_in_the_place_of_its_copy() {
    const STORED: &str = "flotilla.dev/stored-template";
    for workload in [kind::DEPLOYMENT, kind::KNATIVE_SERVICE] {
        let mut trial = if workload == kind::DEPLOYMENT {
            Trial::plain(json!({}))
        } else {
            Trial::knative()
        };
        let running = text(&trial.resource["status"]["canary"].take()["template"]).to_owned();
        trial.edit(
            workload,
            "classifier",
            json!({"metadata": {"annotations": {TEMPLATE: running}}}),
        );
        trial.store(workload, &running, 7);
        let copy = json!({"workload": workload.group, "isCopy": true}).to_string();
        trial.edit(
            kind::CONTROLLER_REVISION,
            &running,
            json!({"metadata": {"annotations": {STORED: copy}}}),
        );

        let revision = trial.plan(1).manifests(kind::CONTROLLER_REVISION)[0].clone();
        let annotations = &revision["metadata"]["annotations"];
        assert!(
            revision["revision"] == 7 && text(&annotations[STORED]).contains("containers"),
            "{revision}"
        );
        trial.edit(
            kind::CONTROLLER_REVISION,
            &running,
            json!({"metadata": {"annotations": annotations}}),
        );
        assert!(
            trial
                .plan(2)
                .manifests(kind::CONTROLLER_REVISION)
                .is_empty()
        );
    }
}
