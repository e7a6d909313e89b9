//! Whatever an import and its Slice say, Istio would accept what we plan.

use std::collections::BTreeSet;

use flotilla_core::shapes::json::text;
use flotilla_e2e::{Cluster, crds, istio, sandbox, seeded};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;

use super::*;

const ISTIO_KINDS: [&flotilla_core::Kind; 3] = [
    kind::SERVICE_ENTRY,
    kind::DESTINATION_RULE,
    kind::VIRTUAL_SERVICE,
];

/// Mostly `usual`, or too few plans would get as far as a route.
fn mostly(usual: &'static str, odd: &'static str) -> impl Strategy<Value = String> {
    prop_oneof![12 => usual, 1 => odd]
}

fn host() -> impl Strategy<Value = String> {
    mostly(
        r"[a-cA]{1,3}(\.slice\.local\.?|\.default\.svc\.cluster\.local\.example)?",
        r"|\*(\.a)?|a\.\.b|-a|a_b|é|192\.0\.2\.1|::1|a\.1|a{63,64}\.b|(a{50}\.){4,5}b",
    )
}

fn number() -> impl Strategy<Value = i32> {
    prop_oneof![20 => 1..=65535, 5 => select(&[53, 80, 8080]), 1 => select(&[-1, 0, 65536, i32::MAX])]
}

prop_compose! {
    fn port()(
        name in mostly("|(http|http2|https|grpc|grpc-web|tcp|db)(-[a-z])?", "HTTP|-|a{63,64}"),
        protocol in mostly("|TCP|TCP|tcp|UDP", "SCTP|HTTP"),
        number in number(),
    ) -> Value {
        json!({"name": name, "protocol": protocol, "containerPort": number})
    }
}

prop_compose! {
    fn any_endpoint()(
        name in mostly("[a-z]{1,2}", "|A_b|p{250}"),
        cluster in mostly("east|west", "|Worker_1|é /|c{70}"),
        host in prop_oneof![host(), r"[a-z]{6}\.slice\.local"],
        ip in mostly(r"10\.77\.[1-9]\.[1-9][0-9]?|2001:db8::[1-9]", r"|10\.0\.0\.0/8|nowhere"),
        port in prop_oneof![number(), Just(0)],
    ) -> Value {
        json!({"name": name, "clusterId": cluster, "dnsName": host, "ip": ip, "port": port})
    }
}

prop_compose! {
    /// The Istio objects that are planned for some import.
    fn istio_objects()(
        name in mostly("[a-c]{1,3}", "1a|a\\.b|a{63,64}"),
        namespace in mostly("default", "kubeslice-system|n{63}"),
        slice in mostly("blue", "a\\.b|s{43,44}|s{64}"),
        (dns_name, aliases) in (host(), vec(host(), 0..5)),
        ports in vec(port(), 1..5),
        endpoints in prop_oneof![8 => vec(any_endpoint(), 0..12), 1 => vec(any_endpoint(), 100..600)],
        gateway_type in mostly("istio", "none|envoy"),
        has_egress: bool,
        routing in "weighted|failover",
    ) -> Vec<Value> {
        let gateways = json!({"gatewayType": gateway_type, "egress": {"enabled": has_egress}});
        let of_slice = json!({"metadata": {"name": slice}, "status": {"sliceConfig": {"externalGatewayConfig": gateways}}});
        let import = import(json!({
            "metadata": {"name": name, "namespace": namespace, "annotations": {"flotilla.dev/routing": routing}},
            "spec": {"slice": slice, "dnsName": dns_name, "aliases": aliases, "ports": ports},
            "status": {"endpoints": endpoints},
        }));
        let plan = Preview::new(ImportPlanner::default()).with([merged(example(0), &of_slice)]).plan(&import).unwrap();
        let typed = |kind: &flotilla_core::Kind| {
            let kind_of = json!({"apiVersion": kind.api_version(), "kind": kind.name});
            plan.manifests(kind).into_iter().map(|manifest| merged(manifest.clone(), &kind_of)).collect::<Vec<_>>()
        };
        ISTIO_KINDS.into_iter().flat_map(typed).collect()
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn every_plan_passes_the_webhook(objects in istio_objects()) {
        let mut places = BTreeSet::new();
        for object in &objects {
            prop_assert_eq!(istio::admit(object), Ok(()), "{}", object);
            let [namespace, name] = ["namespace", "name"].map(|field| text(&object["metadata"][field]));
            prop_assert!(names::is_subdomain(name) && places.insert((text(&object["kind"]), namespace, name)));
        }
        prop_assert_eq!(istio::routes_have_entries(&objects.iter().collect::<Vec<_>>()), Ok(()));
    }
}

#[test]
#[ignore = "needs FLOTILLA_REFERENCE_DIR"]
fn a_sample_of_plans_is_accepted_by_istios_crds() {
    sandbox::test(|| {
        let cluster = Cluster::start(&ISTIO_KINDS.map(crds::real));
        let mut runner = TestRunner::new(seeded());
        let objects: Vec<Value> = (0..120)
            .flat_map(|_| istio_objects().new_tree(&mut runner).unwrap().current())
            .collect();
        for kind in ISTIO_KINDS {
            // Weighted entries are many and alike, so the largest of each kind go first.
            let mut sample: Vec<&Value> = objects
                .iter()
                .filter(|object| object["kind"] == kind.name)
                .collect();
            sample.sort_by_cached_key(|object| std::cmp::Reverse(object["spec"].to_string().len()));
            assert!(
                sample.len() >= 10,
                "only {} plans have a {kind}",
                sample.len()
            );
            for object in sample.into_iter().take(150) {
                let namespace = text(&object["metadata"]["namespace"]);
                cluster.namespace(namespace);
                let path = format!(
                    "{}?dryRun=All&fieldValidation=Strict",
                    kind.collection_path(namespace)
                );
                cluster
                    .request("POST", &path, Some(object))
                    .unwrap_or_else(|error| panic!("{error}: {object}"));
            }
        }
    });
}
