use flotilla_core::shapes::json::items;
use flotilla_core::{Class, kind};
use flotilla_e2e::{merged, yaml};
use proptest::prelude::*;
use serde_json::{Value, json};

use super::*;

fn shop(patch: Value) -> Value {
    let example = merged(
        yaml(include_str!("../../../../examples/external-service.yaml")),
        &json!({"metadata": {"uid": "shop"}}),
    );
    merged(example, &patch)
}

fn child(kind: &flotilla_core::Kind, body: Value) -> Value {
    let owner = json!({"apiVersion": "eso.crowdfox.com/v1alpha1", "kind": "ExternalService", "name": "shop", "uid": "shop", "controller": true});
    let name = body["metadata"]["name"].as_str().unwrap_or("shop");
    let metadata = json!({"name": name, "namespace": "default", "resourceVersion": "1", "ownerReferences": [owner]});
    merged(
        body,
        &json!({"apiVersion": kind.api_version(), "kind": kind.name, "metadata": metadata}),
    )
}

type Preview = flotilla_core::Preview<ExternalServicePlanner>;

fn empty_cluster() -> Preview {
    Preview::new(ExternalServicePlanner {
        rules: Rules::default(),
        scheduler: Scheduler::new().unwrap(),
    })
}

/// A cluster in which the Service has been made.
fn preview() -> Preview {
    empty_cluster().with([child(kind::SERVICE, json!({"spec": {"clusterIP": "None"}}))])
}

#[test]
fn the_service_comes_before_anything_that_refers_to_it() {
    let plan = empty_cluster().plan(&shop(json!({}))).unwrap();
    assert_eq!(
        [kind::SERVICE, kind::ENDPOINT_SLICE, kind::INGRESS].map(|kind| plan.manifests(kind).len()),
        [1, 0, 0]
    );
}

#[test]
fn both_families_bad_entries_and_an_ingress() {
    let annotations =
        json!({"kubernetes.io/ingress.class": "nginx", "argocd.argoproj.io/tracking-id": "x"});
    let ips = [
        "10.77.1.10",
        "::ffff:10.77.1.10",
        "2001:DB8::1",
        "db.example.com",
    ];
    let hosts = json!([{"host": "*.example.com", "path": "/"}, {"host": "", "path": ""}]);
    let resource = shop(
        json!({"metadata": {"annotations": annotations}, "spec": {"ips": ips, "hosts": hosts, "readinessProbe": null}}),
    );
    insta::assert_yaml_snapshot!(preview().plan(&resource).unwrap().describe());
}

#[test]
fn readiness_is_taken_from_upstreams_endpoints_which_never_go_before_our_slice_exists() {
    let endpoints = child(
        kind::ENDPOINTS,
        json!({"subsets": [{"addresses": [{"ip": "10.77.1.11"}]}]}),
    );
    let resource = shop(json!({"spec": {"publishEndpoints": false}}));
    let before = preview().with([endpoints.clone()]).plan(&resource).unwrap();
    let slice = before.manifests(kind::ENDPOINT_SLICE)[0].clone();
    assert_eq!(
        [0, 1].map(|index| slice["endpoints"][index]["conditions"]["ready"].clone()),
        [false, true]
    );
    assert_eq!(before.describe()["kept"], json!(["Endpoints default/shop"]));

    let after = preview()
        .with([endpoints, child(kind::ENDPOINT_SLICE, slice)])
        .plan(&resource)
        .unwrap();
    assert_eq!(
        after.describe()["actions"],
        json!([{"delete": "Endpoints default/shop"}])
    );
}

#[test]
fn no_spec_is_a_service_with_no_backends() {
    let plan = preview().plan(&shop(json!({"spec": null}))).unwrap();
    assert_eq!(
        (plan.health.reason(), plan.manifests(kind::SERVICE).len()),
        ("NoBackends", 1)
    );
}

#[test]
fn a_bad_probe_or_host_is_named_and_the_addresses_are_still_published() {
    let probe = |probe: Value| json!({"spec": {"readinessProbe": probe}});
    for (patch, field) in [
        (
            json!({"spec": {"readinessProbe": {"httpGet": null, "exec": {"command": ["true"]}}}}),
            "spec.readinessProbe.exec",
        ),
        (
            json!({"spec": {"readinessProbe": {"httpGet": null}}}),
            "spec.readinessProbe",
        ),
        (
            probe(json!({"httpGet": {"port": "http"}})),
            "spec.readinessProbe.httpGet.port",
        ),
        (
            probe(json!({"httpGet": {"scheme": "ftp"}})),
            "spec.readinessProbe.httpGet.scheme",
        ),
        (
            probe(json!({"httpGet": {"path": "/a\r\nX: y"}})),
            "spec.readinessProbe.httpGet.path",
        ),
        (
            probe(json!({"httpGet": {"httpHeaders": [{"name": "a", "value": "secret\r\nX: y"}]}})),
            "spec.readinessProbe.httpGet.httpHeaders[0].value",
        ),
        (
            probe(json!({"tls": {"caBundle": "not PEM"}})),
            "spec.readinessProbe.tls.caBundle",
        ),
        (
            probe(json!({"periodSeconds": -1})),
            "spec.readinessProbe.periodSeconds",
        ),
        (
            json!({"spec": {"hosts": [{"host": "a.example.com", "path": "api"}]}}),
            "spec.hosts[0].path",
        ),
        (
            json!({"spec": {"hosts": [{"host": "10.0.0.1"}]}}),
            "spec.hosts[0].host",
        ),
    ] {
        let plan = preview().plan(&shop(patch)).unwrap();
        let problem = plan.health.problem().unwrap();
        assert!(
            problem.class == Class::Terminal && problem.message.starts_with(&format!("{field}: ")),
            "{problem}"
        );
        assert!(!problem.message.contains("secret"));
        assert_eq!(plan.manifests(kind::ENDPOINT_SLICE).len(), 1);
    }
}

#[test]
fn the_limit_on_backends_is_exact() {
    let with = |count: u32| {
        shop(
            json!({"spec": {"ips": (0..count).map(|n| format!("10.77.{}.{}", n / 250, n % 250 + 1)).collect::<Vec<_>>()}}),
        )
    };
    assert!(preview().plan(&with(1000)).unwrap().health.reason() == "Progressing");
    assert!(
        preview()
            .plan(&with(1001))
            .unwrap()
            .health
            .message()
            .contains("limit of 1000")
    );
}

#[test]
fn each_limit_is_exact_and_a_spec_past_it_deletes_nothing() {
    fn text(bytes: usize) -> String {
        format!("/{}", "x".repeat(bytes - 1))
    }
    fn list(count: usize, item: impl Fn(usize) -> Value) -> Value {
        (0..count).map(item).collect()
    }
    fn map(count: usize) -> Value {
        (0..count).map(|n| (format!("k{n}"), "")).collect()
    }
    fn hosts(count: usize) -> Value {
        list(count, |n| json!({"host": format!("h{n}.test")}))
    }
    fn http(check: Value) -> Value {
        json!({"readinessProbe": {"httpGet": check}})
    }
    fn routed(hosts: Value, parents: usize) -> Value {
        json!({"hosts": hosts, "httpRoute": {"parentRefs": list(parents, |n| json!({"name": format!("g{n}")}))}})
    }
    type Case = (&'static str, usize, fn(usize) -> Value);
    let cases: [Case; 21] = [
        ("hosts", 1000, |n| json!({"hosts": hosts(n)})),
        (
            "hosts[0].host",
            253,
            |n| json!({"hosts": [{"host": "a.".repeat(126) + &"a".repeat(n - 252)}]}),
        ),
        (
            "hosts[0].path",
            4096,
            |n| json!({"hosts": [{"path": text(n)}]}),
        ),
        ("hosts[0].path", 1024, |n| {
            routed(json!([{"path": text(n)}]), 1)
        }),
        ("httpRoute.parentRefs", 32, |n| routed(hosts(1), n)),
        ("httpRoute.parentRefs", 4000, |n| {
            routed(hosts(n.div_ceil(8)), 8)
        }),
        (
            "ingress.className",
            253,
            |n| json!({"ingress": {"className": text(n)}}),
        ),
        (
            "ingress.tls",
            1000,
            |n| json!({"ingress": {"tls": list(n, |_| json!({}))}}),
        ),
        (
            "ingress.tls[0].hosts",
            1000,
            |n| json!({"ingress": {"tls": [{"hosts": vec!["a"; n]}]}}),
        ),
        (
            "ingress.tls[0].secretName",
            253,
            |n| json!({"ingress": {"tls": [{"secretName": text(n)}]}}),
        ),
        (
            "ports",
            100,
            |n| json!({"port": null, "ports": list(n, |n| json!({"name": format!("p{n}"), "port": n + 1}))}),
        ),
        (
            "ports[0].appProtocol",
            317,
            |n| json!({"port": null, "ports": [{"port": 1, "appProtocol": text(n)}]}),
        ),
        (
            "service.labels",
            256,
            |n| json!({"service": {"labels": map(n)}}),
        ),
        (
            "service.annotations",
            256,
            |n| json!({"service": {"annotations": map(n)}}),
        ),
        (
            "service.annotations",
            250 << 10,
            |n| json!({"service": {"annotations": {"a": text(n - 1)}}}),
        ),
        ("readinessProbe.httpGet.path", 8 << 10, |n| {
            http(json!({"path": text(n)}))
        }),
        ("readinessProbe.httpGet.host", 1024, |n| {
            http(json!({"host": text(n)}))
        }),
        ("readinessProbe.httpGet.httpHeaders", 100, |n| {
            http(json!({"httpHeaders": vec![json!({"name": "a", "value": ""}); n]}))
        }),
        ("readinessProbe.httpGet.httpHeaders", 32 << 10, |n| {
            http(json!({"httpHeaders": [{"name": "a", "value": text(n - 1)}]}))
        }),
        (
            "readinessProbe.grpc.service",
            1024,
            |n| json!({"readinessProbe": {"httpGet": null, "grpc": {"port": 1, "service": text(n)}}}),
        ),
        (
            "backends",
            1000,
            |n| json!({"ips": null, "backends": vec![json!({"address": "192.0.2.1"}); n]}),
        ),
    ];
    for (field, limit, spec) in cases {
        let plan = |size| preview().plan(&shop(json!({"spec": spec(size)}))).unwrap();
        assert_eq!(plan(limit).health.reason(), "Progressing", "{field}");
        let refused = plan(limit + 1);
        let message = refused.health.message();
        assert!(
            message.starts_with(&format!("spec.{field}: "))
                && message.ends_with(&format!(" {limit}")),
            "{message}"
        );
        assert!(
            refused.manifests(kind::INGRESS).len() == 1
                || refused.describe()["kept"].to_string().contains("ingress")
        );
    }

    let message = |patch: Value| {
        preview()
            .plan(&shop(patch))
            .unwrap()
            .health
            .message()
            .to_owned()
    };
    assert!(message(json!({"spec": {"ips": [text(600_000)]}})).starts_with("spec: "));
    assert!(message(json!({"spec": {"hosts": hosts(30_000)}})).starts_with("spec.hosts: "));
    let bundle = message(json!({"spec": {"readinessProbe": {"tls": {"caBundle": text(300_000)}}}}));
    assert!(
        bundle.starts_with("spec.readinessProbe.tls.caBundle: 300000 bytes"),
        "{bundle}"
    );
    let copied =
        json!({"metadata": {"annotations": {"a": text(3000)}}, "spec": routed(hosts(1000), 1)});
    assert!(message(copied).starts_with("metadata.annotations: "));
}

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
fn an_endpoints_that_was_only_asked_for_goes_when_the_field_is_unset() {
    let asked = preview()
        .plan(&shop(json!({"spec": {"publishEndpoints": true}})))
        .unwrap();
    let made = [kind::ENDPOINT_SLICE, kind::ENDPOINTS].map(|kind| {
        let applied = json!({"metadata": {"annotations": {flotilla_core::marks::HASH: "0"}}});
        child(kind, merged(asked.manifests(kind)[0].clone(), &applied))
    });
    let plan = preview().with(made).plan(&shop(json!({}))).unwrap();
    assert_eq!(
        plan.describe()["actions"],
        json!([{"delete": "Endpoints default/shop"}])
    );
}

#[test]
fn a_resource_that_has_lost_its_status_goes_on_failing_open() {
    let failing = json!(
        ["10.77.1.10", "10.77.1.11"]
            .map(|address| json!({"address": address, "state": "NotReady"}))
    );
    let before = preview()
        .plan(&shop(
            json!({"spec": {"failOpen": true}, "status": {"backends": failing}}),
        ))
        .unwrap();
    let slice = child(
        kind::ENDPOINT_SLICE,
        before.manifests(kind::ENDPOINT_SLICE)[0].clone(),
    );
    let after = preview()
        .with([slice])
        .plan(&shop(json!({"spec": {"failOpen": true}})))
        .unwrap();
    assert_eq!(
        [before.health.reason(), after.health.reason()],
        ["FailingOpen"; 2]
    );
}

#[test]
fn every_added_field_of_the_service_and_the_routes() {
    let ports = json!([{"name": "http", "port": 80, "targetPort": 8080, "appProtocol": "http"}, {"name": "dns", "port": 53, "protocol": "UDP"}]);
    let backends = json!([
        {"address": " 192.0.2.1 ", "hostname": "DB-1"},
        {"address": "192.0.2.2", "backup": true},
        {"address": "192.0.2.3", "drain": true},
        {"address": "192.0.2.4", "hostname": "no_label"},
        {"address": "192.0.2.300"},
        {"address": "DB.Example.com."},
    ]);
    let spec = json!({
        "port": null, "ports": ports, "ips": null, "backends": backends, "readinessProbe": null, "publishEndpoints": true,
        "service": {"labels": {"team": "a"}, "annotations": {"note": "b"}},
        "hosts": [{"host": "a.example.com", "path": "/x"}, {"host": "", "path": ""}, {"host": "a.example.com", "path": "/y"}],
        "httpRoute": {"parentRefs": [{"name": "gateway"}]},
    });
    insta::assert_yaml_snapshot!(
        preview()
            .plan(&shop(json!({"spec": spec})))
            .unwrap()
            .describe()
    );
}

#[test]
fn a_pod_range_of_any_size_and_family_is_refused() {
    let ranges = [
        "10.8.0.0/14",
        "10.244.1.0/24",
        "fd00:1::/48",
        "fd00:2:0:7::/64",
    ];
    let node = json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "a"}, "spec": {"podCIDRs": ranges}});
    let is_refused = |address: &str| {
        let plan = preview()
            .with([node.clone()])
            .plan(&shop(json!({"spec": {"ips": [address]}})))
            .unwrap();
        plan.describe()["status"]["backends"][0]["state"] == "Refused"
    };
    assert_eq!(
        [
            "10.11.0.1",
            "10.244.1.7",
            "fd00:1:0:ff00::1",
            "fd00:2:0:7::1"
        ]
        .map(is_refused),
        [true; 4]
    );
    assert_eq!(
        ["10.12.0.1", "10.244.2.7", "fd00:2:0:8::1"].map(is_refused),
        [false; 3]
    );
}

#[test]
fn the_clusters_own_ranges_are_refused_also_behind_a_name() {
    let services = json!({"apiVersion": "networking.k8s.io/v1", "kind": "ServiceCIDR", "metadata": {"name": "a"}, "spec": {"cidrs": ["10.96.0.0/16"]}});
    let node = json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "a"}, "spec": {"podCIDRs": ["10.244.1.0/24"]}});
    let status = json!({"backends": [{"address": "10.244.1.7", "name": "db.example.com", "state": "Ready"}]});
    let resource = shop(
        json!({"spec": {"ips": ["10.96.0.1"], "backends": [{"address": "db.example.com"}]}, "status": status}),
    );
    let plan = preview().with([services, node]).plan(&resource).unwrap();
    assert_eq!(
        [0, 1].map(|index| plan.describe()["status"]["backends"][index]["reason"].take()),
        [
            "in the cluster's Pod range",
            "in the cluster's Service range"
        ]
    );
    assert!(plan.manifests(kind::ENDPOINT_SLICE).is_empty());
    assert_eq!(
        preview()
            .without(kind::SERVICE_CIDR)
            .plan(&resource)
            .unwrap()
            .manifests(kind::ENDPOINT_SLICE)
            .len(),
        1
    );
}

fn settings(probe: Value) -> Arc<Settings> {
    Settings::new(&serde_json::from_value(probe).unwrap())
        .unwrap()
        .unwrap()
}

#[test]
fn a_probe_without_a_period_runs_every_ten_seconds() {
    assert_eq!(
        settings(json!({"tcpSocket": {"port": 1}, "periodSeconds": 0}))
            .period
            .as_secs(),
        10
    );
}

#[test]
fn a_probe_without_a_timeout_has_one_second() {
    assert_eq!(
        settings(json!({"tcpSocket": {"port": 1}}))
            .timeout
            .as_secs(),
        1
    );
}

#[test]
fn a_probe_without_thresholds_has_the_kubelets() {
    let settings = settings(json!({"tcpSocket": {"port": 1}}));
    assert_eq!(
        (settings.success_threshold, settings.failure_threshold),
        (1, 3)
    );
}

#[test]
fn a_probe_without_a_scheme_is_plain_http() {
    assert!(
        format!("{:?}", settings(json!({"httpGet": {"port": 1}})).check).contains("tls: false")
    );
}

#[test]
fn a_name_that_no_service_can_have_is_refused() {
    assert!(
        preview()
            .plan(&shop(json!({"metadata": {"name": "shop.prod"}})))
            .unwrap_err()
            .message
            .starts_with("metadata.name: ")
    );
}

proptest! {
    #![proptest_config(flotilla_e2e::seeded())]

    #[test]
    fn the_order_and_repetition_of_addresses_change_no_child(
        (ips, shuffled) in prop::collection::vec("10\\.77\\.[01]\\.[1-9]|2001:db8::[1-9]|\\PC{0,8}", 0..12)
            .prop_flat_map(|ips| (Just(ips.clone()), Just([ips.clone(), ips].concat()).prop_shuffle()))
    ) {
        let plan = |ips| preview().plan(&shop(json!({"spec": {"ips": ips}}))).unwrap().describe();
        prop_assert_eq!(plan(ips), plan(shuffled));
    }
}

#[test]
fn the_examples_in_the_manual_are_planned_without_a_warning() {
    let blocks = include_str!("../../../../docs/external-service.md")
        .split("```yaml\n")
        .skip(1);
    let examples: Vec<Value> = blocks
        .map(|block| yaml(block.split("```").next().unwrap()))
        .collect();
    assert!(!examples.is_empty());
    for example in examples {
        let in_place = merged(
            example,
            &json!({"metadata": {"name": "shop", "namespace": "default", "uid": "shop"}}),
        );
        let plan = preview().plan(&in_place).unwrap().describe();
        assert!(
            plan["warnings"].is_null() && plan["reason"] != "InvalidSpec",
            "{plan:#}"
        );
    }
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

#[test]
fn a_request_is_well_formed_whatever_its_path_and_headers() {
    let headers = json!([{"name": "Content-Length", "value": "50"}]);
    let check = format!(
        "{:?}",
        settings(json!({"httpGet": {"port": 1, "path": "/é", "httpHeaders": headers}})).check
    );
    assert!(
        check.contains("/%C3%A9") && !check.contains("content-length"),
        "{check}"
    );
}

#[test]
fn backends_that_the_cluster_ip_cannot_reach_are_named() {
    let service = child(
        kind::SERVICE,
        json!({"spec": {"clusterIP": "10.96.0.9", "ipFamilies": ["IPv4"]}}),
    );
    let warnings = |ip: &str| {
        let resource = shop(json!({"spec": {"ips": [ip], "service": {"type": "ClusterIP"}}}));
        empty_cluster()
            .with([service.clone()])
            .plan(&resource)
            .unwrap()
            .describe()["warnings"]
            .to_string()
    };
    assert_eq!(
        ["192.0.2.1", "2001:db8::1"].map(|ip| warnings(ip).contains("FamilyUnreachable")),
        [false, true]
    );
}
