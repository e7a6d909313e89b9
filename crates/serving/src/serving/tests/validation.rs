//! Specs that are refused before anything is changed.

use super::*;

#[test]
fn no_pod_starts_beside_a_service_that_would_be_refused() {
    for (ports, field) in [
        (
            json!([{"name": "a", "port": 80}, {"name": "a", "port": 81}]),
            "ports[1]: repeats",
        ),
        (
            json!([{"name": "a", "port": 80}, {"name": "b", "port": 80, "protocol": "TCP"}]),
            "ports[1]: repeats",
        ),
        (
            json!([{"port": 80, "targetPort": 70_000}]),
            "ports[0].targetPort",
        ),
    ] {
        let resource = serving(json!({"spec": {"service": {"ports": ports}}}));
        let plan = Preview::new(ServingPlanner)
            .plan(&resource)
            .unwrap_or_else(Plan::unchanged);
        assert!(
            plan.health.message().contains(field) && plan.manifests(kind::DEPLOYMENT).is_empty(),
            "{plan:?}"
        );
    }
}

#[test]
fn what_cannot_work_is_refused_by_its_field() {
    for (spec, field) in [
        (json!({"name": "../secrets"}), "spec.name"),
        (json!({"template": null}), "spec.template.containers"),
        (
            json!({"template": {"containers": ["text"]}}),
            "spec.template.containers[0]",
        ),
        (
            json!({"template": {"containers": [{"resources": {"limits": {"memory": "1GB"}}}]}}),
            "spec.template.containers[0].resources.limits.memory",
        ),
        (json!({"service": null}), "spec"),
        (
            json!({"canary": {"steps": [{"weight": 10}]}}),
            "spec.canary",
        ),
        (
            json!({"canary": {"steps": []}, "route": {"istioGateways": ["a/b"]}}),
            "spec.canary.steps",
        ),
        (
            json!({"canary": {"steps": [{"weight": 101}]}}),
            "spec.canary.steps[0].weight",
        ),
        (json!({"drainSeconds": -1}), "spec.drainSeconds"),
        (json!({"route": {}}), "spec.route"),
        (
            json!({"route": {"istioGateways": ["a/b"], "hosts": ["a b"]}}),
            "spec.route.hosts",
        ),
        (
            json!({"route": {"istioGateways": ["a/b"], "pathPrefix": "v1"}}),
            "spec.route.pathPrefix",
        ),
        (
            json!({"autoscaling": {"minReplicas": 0, "maxReplicas": 2}}),
            "spec.autoscaling.minReplicas",
        ),
        (
            json!({"autoscaling": {"minReplicas": 3, "maxReplicas": 2}}),
            "spec.autoscaling.maxReplicas",
        ),
        (
            json!({"strategy": {"type": "BlueGreen"}}),
            "spec.strategy.type",
        ),
        (
            json!({"strategy": {"rollingUpdate": {"maxSurge": 0, "maxUnavailable": "0%"}}}),
            "spec.strategy.rollingUpdate",
        ),
        (
            json!({"service": {"ports": [{"port": 80, "nodePort": 30001}]}}),
            "spec.service.ports[0].nodePort",
        ),
        (json!({"disruptionBudget": {}}), "spec.disruptionBudget"),
        (json!({"knative": {}, "suspend": true}), "spec.suspend"),
        (json!({"knative": {}, "strategy": {}}), "spec.strategy"),
        (
            json!({"knative": {}, "route": {"istioGateways": ["a/b"]}}),
            "spec.route",
        ),
        (
            json!({"knative": {}, "autoscaling": {"maxReplicas": 2, "metrics": [{"type": "External"}]}}),
            "spec.autoscaling.metrics",
        ),
        (json!({"service": {"ports": null}}), "spec.service.ports"),
        (
            json!({"service": {"ports": [{"port": 80}, {"port": 81}]}}),
            "spec.service.ports[0].name",
        ),
    ] {
        let plan = Preview::new(ServingPlanner)
            .plan(&serving(json!({"spec": spec})))
            .unwrap()
            .describe();
        assert!(
            text(&plan["message"]).starts_with(&format!("{field}: ")),
            "{plan}"
        );
        assert_eq!(
            (&plan["children"], &plan["kept"]),
            (&Value::Null, &json!(["everything"]))
        );
    }
}

#[test]
fn each_limit_names_its_field() {
    let list = |count: usize, item: Value| Value::from(vec![item; count]);
    let text_of = |kibibytes: usize| "a".repeat(kibibytes << 10);
    let hosts: Vec<_> = (0..17)
        .map(|index| format!("host-{index}.example.com"))
        .collect();
    let deep = (0..40).fold(json!(1), |inner, _| json!([inner]));
    let reference = |index| json!({"name": format!("B{index}"), "value": "$(A)"});
    let env = [json!({"name": "A", "value": text_of(100)})]
        .into_iter()
        .chain((0..6).map(reference));
    let env: Value = env.chain([json!({"name": "A"})]).collect();
    for (spec, message) in [
        (
            json!({"service": {"ports": list(1_001, json!({"port": 1}))}}),
            "spec.service.ports: has 1001 entries",
        ),
        (
            json!({"template": {"hostname": text_of(257)}}),
            "spec.template.hostname: has 263168 bytes",
        ),
        (
            json!({"template": {"a": list(3, text_of(200).into())}}),
            "bytes of text, and the limit is 524288",
        ),
        (
            json!({"template": {"a": list(21, list(1_000, json!(1)))}}),
            "and maps, and the limit is 20000",
        ),
        (
            json!({"template": {"a": deep}}),
            "[0]: has 33 levels of nesting",
        ),
        (
            json!({"route": {"parentRefs": [{"name": "a"}], "hosts": hosts}}),
            "spec.route.hosts: has 17 entries",
        ),
        (
            json!({"route": {"parentRefs": list(33, json!({"name": "a"}))}}),
            "spec.route.parentRefs: has 33 entries",
        ),
        (
            json!({"route": {"istioGateways": ["a/b"], "pathPrefix": text_of(2)}}),
            "spec.route.pathPrefix: has 2048",
        ),
        (
            json!({"template": {"containers": [{"image": "a", "env": env}]}}),
            "spec.template.containers[0].env: references",
        ),
    ] {
        let plan = Preview::new(ServingPlanner)
            .plan(&serving(json!({"spec": spec})))
            .unwrap()
            .describe();
        assert!(
            plan["reason"] == "InvalidSpec" && text(&plan["message"]).contains(message),
            "{}",
            plan["message"]
        );
        assert_eq!(
            (&plan["children"], &plan["kept"]),
            (&Value::Null, &json!(["everything"]))
        );
    }
}
