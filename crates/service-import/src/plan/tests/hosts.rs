//! Which import has a host on an egress gateway.

use super::*;

#[test]
fn the_older_import_has_a_host_even_before_it_has_endpoints() {
    let made = |name: &str, year: u16, slice: &str| {
        let metadata = json!({"name": name, "uid": name, "creationTimestamp": format!("{year}-01-01T00:00:00Z")});
        import(json!({"metadata": metadata, "spec": {"slice": slice}}))
    };
    for (rival, reason) in [
        (made("z", 2020, "blue"), "HostConflict"),
        (made("a", 2022, "blue"), "Routed"),
        (made("z", 2020, "red"), "Routed"),
    ] {
        let plan = preview(egress())
            .with([rival])
            .plan(&made("m", 2021, "blue"))
            .unwrap();
        assert_eq!(plan.health.reason(), reason);
    }
}

#[test]
fn a_host_that_nobody_routes_is_for_the_import_that_it_is_named_after() {
    let made = |name: &str, created: &str| {
        import(json!({"metadata": {"name": name, "uid": name, "creationTimestamp": created}}))
    };
    let both = [
        made("older", "2020-01-01T00:00:00Z"),
        made("ledger", "2021-01-01T00:00:00Z"),
    ];
    let reasons = both.each_ref().map(|import| {
        preview(egress())
            .with(both.clone())
            .plan(import)
            .unwrap()
            .health
            .reason()
    });
    assert_eq!(reasons, ["HostConflict", "Routed"]);
}

#[test]
fn an_endpoint_cannot_redefine_that_of_another_import() {
    let mut theirs = preview(egress())
        .plan(&import(with_endpoints(1)))
        .unwrap()
        .manifests(kind::SERVICE_ENTRY)[0]
        .clone();
    theirs["metadata"]["annotations"]["flotilla.dev/owner"] =
        "networking.kubeslice.io/ServiceImport/team/shop/uid".into();
    let theirs = merged(
        theirs,
        &json!({"apiVersion": kind::SERVICE_ENTRY.api_version(), "kind": "ServiceEntry"}),
    );
    let entries = |patch: Value| {
        let endpoints = [merged(endpoint("pod-0"), &patch), endpoint("own")];
        let plan = preview(egress())
            .with([theirs.clone()])
            .plan(&import(json!({"status": {"endpoints": endpoints}})))
            .unwrap();
        (
            plan.manifests(kind::SERVICE_ENTRY).len(),
            plan.describe()["warnings"]
                .to_string()
                .contains("team/shop"),
        )
    };
    let patches = [json!({}), json!({"port": 9999}), json!({"ip": "10.77.6.6"})];
    assert_eq!(patches.map(entries), [(2, false), (1, true), (1, true)]);
}

/// The gateway's entry for an endpoint, as the import `owner` would have made it in `year`.
fn entry_of(owner: &str, year: u16, endpoint: &Value) -> Value {
    let made = objects(
        &preview(egress())
            .plan(&import(json!({"status": {"endpoints": [endpoint]}})))
            .unwrap(),
    );
    let metadata = json!({
        "name": format!("of-{year}"),
        "creationTimestamp": format!("{year}-01-01T00:00:00Z"),
        "annotations": {"flotilla.dev/owner": format!("networking.kubeslice.io/ServiceImport/{owner}")},
    });
    merged(
        made.into_iter()
            .find(|object| object["kind"] == "ServiceEntry")
            .unwrap(),
        &json!({"metadata": metadata}),
    )
}

#[test]
fn an_endpoint_is_for_the_import_that_it_is_named_after_and_one_that_is_left_with_none_is_an_error()
{
    let at = |ip: &str| merged(endpoint("a.east.ledger.default.svc"), &json!({"ip": ip}));
    let (true_one, false_one) = (at("10.77.2.10"), at("10.77.6.6"));
    let entries = [
        entry_of("default/early/early", 2020, &false_one),
        entry_of("default/ledger/ledger", 2021, &true_one),
    ];
    let cluster = preview(egress()).with(entries);

    let plan = cluster
        .plan(&import(json!({"status": {"endpoints": [true_one]}})))
        .unwrap();
    assert_eq!(
        (plan.manifests(kind::SERVICE_ENTRY).len(), &*warnings(&plan)),
        (1, "")
    );

    let early = import(json!({
        "metadata": {"name": "early", "uid": "early"},
        "spec": {"dnsName": "early.example.com"},
        "status": {"endpoints": [false_one]},
    }));
    let plan = cluster.plan(&early).unwrap();
    assert!(
        plan.manifests(kind::SERVICE_ENTRY).is_empty() && plan.describe()["kept"].is_null(),
        "{plan:?}"
    );
    assert!(
        plan.health.reason() == "HostConflict" && plan.health.message().contains("default/ledger"),
        "{plan:?}"
    );
    assert_eq!(cluster.status(&early).unwrap()["importStatus"], "ERROR");
}

/// An older import whose route on the gateway has the example's host as an alias, and that route.
fn import_with_alias(patch: &Value) -> [Value; 2] {
    let metadata =
        json!({"name": "early", "uid": "early", "creationTimestamp": "2020-01-01T00:00:00Z"});
    let spec =
        json!({"dnsName": "early.example.com", "aliases": ["ledger.default.svc.slice.local"]});
    let early = merged(
        import(json!({"metadata": metadata, "spec": spec})),
        &with_endpoints(1),
    );
    let made = objects(&preview(egress()).plan(&early).unwrap());
    let route = made
        .into_iter()
        .find(|object| object["metadata"]["name"] == "early-default")
        .unwrap();
    assert_eq!(route["spec"]["hosts"][2], "ledger.default.svc.slice.local");
    let owner =
        json!({"flotilla.dev/owner": "networking.kubeslice.io/ServiceImport/default/early/early"});
    [
        merged(early, patch),
        merged(route, &json!({"metadata": {"annotations": owner}})),
    ]
}

#[test]
fn the_import_that_a_host_is_named_after_takes_it_from_an_earlier_alias() {
    let ([early, route], ledger) = (import_with_alias(&json!({})), import(json!({})));
    let cluster = preview(egress()).with([early.clone(), route, ledger.clone()]);
    let (winner, loser) = (
        cluster.plan(&ledger).unwrap(),
        cluster.plan(&early).unwrap(),
    );
    let has_host = |plan: &Plan| {
        json!(plan.manifests(kind::VIRTUAL_SERVICE))
            .to_string()
            .contains("\"ledger.default.svc.slice")
    };
    assert!(has_host(&winner) && winner.health.problem().is_none() && warnings(&winner).is_empty());
    assert!(
        !has_host(&loser)
            && loser.health.problem().is_none()
            && warnings(&loser).contains("default/ledger")
    );
}

#[test]
fn an_invalid_import_gives_up_the_host_too_and_a_paused_one_is_named() {
    let ([invalid, route], ledger) = (
        import_with_alias(&json!({"spec": {"ports": []}})),
        import(json!({})),
    );
    let plan = preview(egress())
        .with([route, ledger.clone()])
        .plan(&invalid)
        .unwrap()
        .describe();
    let hosts =
        json!({"spec": {"hosts": ["early.example.com", "early.default.svc.cluster.local"]}});
    assert_eq!(plan["actions"][0]["patch"], hosts.to_string());

    let paused =
        import_with_alias(&json!({"metadata": {"annotations": {"flotilla.dev/paused": "true"}}}));
    let health = preview(egress()).with(paused).plan(&ledger).unwrap().health;
    assert!(
        health.problem().is_some() && health.message().contains("default/early is paused"),
        "{health:?}"
    );
}
