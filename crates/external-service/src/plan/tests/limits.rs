//! The limits on the size of a spec.

use flotilla_core::kind;
use serde_json::{Value, json};

use super::{preview, shop};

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
