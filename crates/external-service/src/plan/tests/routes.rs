//! The Ingress and the HTTPRoutes.

use flotilla_core::kind;
use flotilla_core::shapes::json::items;
use serde_json::{Value, json};

use super::{preview, shop};

#[test]
fn paths_are_spread_over_rules_and_routes_as_the_gateway_api_requires() {
    let routes = |paths: usize| {
        let hosts = Value::from_iter(
            (0..paths).map(|n| json!({"host": "a.test", "path": format!("/{n}")})),
        );
        let resource = shop(
            json!({"spec": {"hosts": hosts, "httpRoute": {"parentRefs": [{"name": "gateway"}]}}}),
        );
        Vec::from_iter(
            preview()
                .plan(&resource)
                .unwrap()
                .manifests(kind::HTTP_ROUTE)
                .into_iter()
                .cloned(),
        )
    };
    let matches = |route: &Value| {
        Vec::from_iter(items(&route["spec"]["rules"]).map(|rule| items(&rule["matches"]).count()))
    };
    let (few, many) = (routes(1), routes(193));
    assert_eq!(
        Vec::from_iter(many.iter().map(matches)),
        [[64, 64], [64, 1]]
    );
    assert!(many[0]["metadata"] == few[0]["metadata"] && many[1]["metadata"] != few[0]["metadata"]);
}

#[test]
fn a_host_name_may_have_capitals() {
    let plan = preview()
        .plan(&shop(
            json!({"spec": {"hosts": [{"host": " Wiki.Example.com"}]}}),
        ))
        .unwrap();
    assert_eq!(
        plan.manifests(kind::INGRESS)[0]["spec"]["rules"][0]["host"],
        "wiki.example.com"
    );
}
