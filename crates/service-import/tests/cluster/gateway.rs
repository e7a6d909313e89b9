//! An import follows what others do to the egress gateway: its Service's ports, and the DestinationRules that name it.

use flotilla_core::kind;
use flotilla_e2e::{Cluster, eventually, merged, sandbox};
use serde_json::{Value, json};

use crate::scene::{Scene, import, wait_for_state, with_egress};
use crate::{CONTROL, subject};

fn administrators_rule(cluster: &Cluster) -> Value {
    cluster.namespace("istio-system");
    json!({
        "apiVersion": kind::DESTINATION_RULE.api_version(),
        "kind": "DestinationRule",
        "metadata": {"namespace": "istio-system", "name": "mutual"},
        "spec": {"host": "*.local", "trafficPolicy": {"tls": {"mode": "ISTIO_MUTUAL"}}},
    })
}

#[test]
fn tcp_is_pending_and_bypasses_the_gateway_for_as_long_as_its_service_lacks_the_port() {
    Scene::test(with_egress, |scene, ()| {
        let tcp = json!({"spec": {"ports": [{"name": "db", "containerPort": 5432}]}});
        let import = scene.create(&merged(import("default", "good"), &tcp));
        wait_for_state(&import, "READY");
        import.wait_for_event(&["Warning GatewayNeedsPort", "works only once"]);

        let ports = |number: u16| json!({"spec": {"ports": [{"port": number}]}});
        let metadata = json!({"namespace": CONTROL, "name": "blue-istio-egressgateway"});
        let gateway = scene.create(&merged(
            json!({"apiVersion": "v1", "kind": "Service", "metadata": metadata}),
            &ports(80),
        ));
        wait_for_state(&import, "PENDING");
        import.wait_for_event(&["Warning GatewayNeedsPort", "5432", "lacks it"]);
        let entry = scene.object(kind::SERVICE_ENTRY, "default", "good-dns");
        assert_eq!(entry.find(), None);

        gateway.patch(ports(5432));
        wait_for_state(&import, "READY");
        assert_eq!(entry.get()["spec"]["addresses"], json!(["10.77.2.10"]));
        gateway.patch(ports(80));
        wait_for_state(&import, "PENDING");
        entry.wait_to_go();
    });
}

#[test]
fn our_rules_for_the_gateway_give_way_to_any_other_and_an_import_is_ready_without_one() {
    Scene::test(with_egress, |scene, ()| {
        let imports = ["one", "two"].map(|name| scene.create(&import("default", name)));
        let rules = ["one-egress", "two-egress"]
            .map(|name| scene.object(kind::DESTINATION_RULE, "default", name));
        rules.iter().for_each(|rule| drop(rule.wait_to_exist()));

        let theirs = scene.create(&administrators_rule(scene));
        rules.iter().for_each(|rule| rule.wait_to_go());
        imports[0].wait_for_event(&["Warning GatewayRuleSkipped", "istio-system/mutual"]);
        assert_eq!(imports[0].get()["status"]["importStatus"], "READY");
        theirs.delete();
        rules.iter().for_each(|rule| drop(rule.wait_to_exist()));

        let rule = json!({"apiGroups": ["networking.istio.io"], "apiVersions": ["*"], "operations": ["CREATE"], "resources": ["destinationrules"]});
        scene.deny("no-rules", &rule, &json!({"expression": "false"}));
        let probe = administrators_rule(scene);
        let path = format!(
            "{}?dryRun=All",
            kind::DESTINATION_RULE.collection_path("istio-system")
        );
        eventually("the policy to be in force", || {
            scene
                .request("POST", &path, Some(&probe))
                .err()
                .ok_or("accepted")
        });
        let refused = scene.create(&import("default", "three"));
        refused.wait_for_event(&["Warning GatewayRuleSkipped", "refuses"]);
        wait_for_state(&refused, "READY");
        scene
            .object(kind::VIRTUAL_SERVICE, "default", "three")
            .get();
    });
}

#[test]
fn an_instance_that_cannot_see_every_namespace_makes_no_rule_for_the_gateway() {
    sandbox::test(|| {
        let stage = subject().stage();
        let cluster = &stage.cluster;
        with_egress(cluster);
        let _controller = cluster
            .launch(subject().binary)
            .args(&["--namespace", "default"])
            .start();
        let import = cluster.create(&import("default", "good"));
        wait_for_state(&import, "READY");
        import.wait_for_event(&["Warning GatewayRuleSkipped", "all namespaces"]);
        assert_eq!(cluster.list(kind::DESTINATION_RULE, ""), [Value::Null; 0]);
    });
}
