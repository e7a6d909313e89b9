//! Our model of Istio gives the answers that a live Istio 1.30 gave.

use serde_json::{Value, json};

use super::Proxy::{Gateway, Sidecar};
use super::{Mesh, Outcome};

fn object(kind: &str, namespace: &str, name: &str, spec: Value) -> Value {
    json!({"kind": kind, "metadata": {"namespace": namespace, "name": name}, "spec": spec})
}

fn to(host: &str) -> Value {
    json!([{"destination": {"host": host, "port": {"number": 80}}}])
}

/// A route on the gateway `edge/public` to the Service `name`.
fn public(name: &str, host: &str, matches: Value) -> Value {
    let spec = json!({"hosts": [host], "gateways": ["edge/public"], "http": [{"match": matches, "route": to(name)}]});
    object("VirtualService", "app", name, spec)
}

fn taker(routes: &[Value], url: &str) -> String {
    let outcome = Mesh::new(routes).send(Gateway("edge/public"), url);
    outcome
        .backends()
        .first()
        .map_or("nobody", |backend| backend.split('.').next().unwrap())
        .to_owned()
}

#[test]
fn a_gateway_merges_the_routes_of_a_host_by_age_with_the_root_last() {
    let prefix =
        |name, prefix: &str| public(name, "a.example", json!([{"uri": {"prefix": prefix}}]));
    let routes = [
        prefix("root", "/"),
        prefix("rank", "/rank"),
        prefix("ranker", "/ranker"),
    ];
    assert_eq!(taker(&routes, "http://a.example/ranker/x"), "rank");
    assert_eq!(taker(&routes, "http://a.example/other"), "root");
}

#[test]
fn a_path_matches_without_its_query_and_a_header_with_it() {
    let inner = json!({":path": {"regex": "/rank/v2([/?].*)?"}});
    let outer = json!([{"uri": {"exact": "/rank"}}, {"uri": {"prefix": "/rank/"}, "withoutHeaders": inner}]);
    let routes = [public("rank", "a.example", outer)];
    for (path, wanted) in [
        ("/rank?a", "rank"),
        ("/rank/v22", "rank"),
        ("/rank/v2?a", "nobody"),
        ("/ranker", "nobody"),
    ] {
        assert_eq!(
            taker(&routes, &format!("http://a.example{path}")),
            wanted,
            "{path}"
        );
    }
}

#[test]
fn an_exact_host_shadows_the_wildcard() {
    let routes = [
        public("any", "*", Value::Null),
        public("one", "a.example", json!([{"uri": {"exact": "/one"}}])),
    ];
    assert_eq!(taker(&routes, "http://a.example/two"), "nobody");
    assert_eq!(taker(&routes, "http://b.example/two"), "any");
}

#[test]
fn a_route_captures_a_service_wherever_it_is_exported() {
    let service = object(
        "Service",
        "bank",
        "ledger",
        json!({"ports": [{"name": "http", "port": 80}]}),
    );
    let hosts = ["ledger.bank.svc.cluster.local"];
    let spec = json!({"hosts": hosts, "gateways": ["mesh", "edge/public"], "http": [{"route": to("thief")}]});
    let mut route = object("VirtualService", "app", "thief", spec);
    let send = |route: &Value, from| {
        Mesh::new([&service, route]).send(from, "http://ledger.bank.svc.cluster.local")
    };
    assert_eq!(
        send(&route, Sidecar("third")).backends(),
        ["thief.app.svc.cluster.local:80"]
    );

    route["spec"]["exportTo"] = json!(["."]);
    assert_eq!(
        send(&route, Sidecar("third")).backends(),
        ["ledger.bank.svc.cluster.local:80"]
    );
    assert_eq!(
        send(&route, Sidecar("app")).backends(),
        ["thief.app.svc.cluster.local:80"]
    );
    assert_eq!(send(&route, Gateway("edge/public")), Outcome::NotFound);
}

#[test]
fn a_sidecar_passes_a_short_name_on_to_a_gateway_that_does_not_know_it() {
    let service = object(
        "Service",
        "app",
        "shop",
        json!({"ports": [{"name": "http", "port": 80}]}),
    );
    let rules = [json!({"route": to("public.edge.svc.cluster.local")})];
    let sidecars = object(
        "VirtualService",
        "app",
        "shop",
        json!({"hosts": ["shop"], "http": rules}),
    );
    let at_gateway = public("remote", "shop.app.svc.cluster.local", Value::Null);
    let mesh = Mesh::new([&service, &sidecars, &at_gateway]).with_gateway("edge/public");
    assert_eq!(
        mesh.send(Sidecar("app"), "http://shop.app"),
        Outcome::NotFound
    );
    let full = mesh.send(Sidecar("app"), "http://shop.app.svc.cluster.local");
    assert_eq!(full.backends(), ["remote.app.svc.cluster.local:80"]);
}

#[test]
fn the_services_port_decides_which_kind_of_rule_applies() {
    let route = object(
        "VirtualService",
        "app",
        "db",
        json!({"hosts": ["db"], "tcp": [{"route": to("remote")}]}),
    );
    let send = |port: Value| {
        let service = object("Service", "app", "db", json!({"ports": [port]}));
        Mesh::new([&service, &route]).send(Sidecar("app"), "tcp://db:5432")
    };
    for name in ["https", "tls", "db", "udp-x"] {
        assert!(
            matches!(
                send(json!({"name": name, "port": 5432})),
                Outcome::Failed(_)
            ),
            "{name}"
        );
        let declared = send(json!({"name": name, "port": 5432, "appProtocol": "tcp"}));
        assert_eq!(declared.backends(), ["remote.app.svc.cluster.local:80"]);
    }
}
