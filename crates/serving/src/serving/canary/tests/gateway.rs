//! A canary advances only while the gateway follows its route.

use super::*;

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
fn a_dead_canary_loses_its_traffic_and_the_rest_of_the_rule_stays() {
    let istio = json!({"route": {"parentRefs": null, "istioGateways": ["edge/public"], "pathPrefix": "/v1"}});
    for (kind, spec, rules, backends) in [
        (kind::HTTP_ROUTE, json!({}), "rules", "backendRefs"),
        (kind::VIRTUAL_SERVICE, istio, "http", "route"),
    ] {
        let mut trial = Trial::plain(spec);
        let mut rule = trial.plan(1).manifests(kind)[0]["spec"][rules][0].clone();
        flotilla_core::shapes::json::drop_nulls(&mut rule);
        rule["fromTheFuture"] = 1.into();
        trial.edit(kind, "classifier", json!({"spec": {rules: [rule]}}));
        trial.edit(
            kind::DEPLOYMENT,
            "classifier-canary",
            json!({"status": {"availableReplicas": 0}}),
        );
        trial.resource["spec"]["drainSeconds"] = (-1).into();

        let plan = trial.plan(1).describe();
        let patch: Value = serde_json::from_str(text(&plan["actions"][0]["patch"])).unwrap();
        rule[backends] = json!([merged(rule[backends][0].clone(), &json!({"weight": 100}))]);
        assert_eq!(patch["spec"], json!({rules: [rule]}), "{kind}");
    }
}
