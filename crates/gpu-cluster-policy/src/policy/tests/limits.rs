use super::*;

fn variables(count: usize, bytes: usize) -> Value {
    (0..count)
        .map(|n| json!({"name": format!("V{n}"), "value": "x".repeat(bytes)}))
        .collect()
}

#[test]
fn a_policy_at_the_limits_is_served() {
    let spec =
        json!({"driver": {"env": variables(256, 200)}, "toolkit": {"env": variables(3, 16 << 10)}});
    let plan = preview().plan(&policy(spec)).unwrap();
    assert!(
        daemon_set(&plan, "nvidia-driver-daemonset")
            .unwrap()
            .to_string()
            .contains("V255")
    );
}

#[test]
fn a_policy_over_a_limit_is_refused_by_field_and_keeps_its_operands() {
    let labels: Value = (0..257).map(|n| (format!("l{n}"), "")).collect();
    let toleration = json!({"key": "a", "operator": "Equal", "value": "b"});
    for (spec, message) in [
        (
            json!({"driver": {"env": variables(257, 1)}}),
            "spec.driver.env: 257 entries",
        ),
        (
            json!({"daemonsets": {"labels": labels}}),
            "spec.daemonsets.labels: 257 entries",
        ),
        (
            json!({"gfd": {"env": variables(1, 16_385)}}),
            "spec.gfd.env[0].value: 16385 bytes",
        ),
        (
            json!({"validator": {"env": variables(4, 16 << 10)}}),
            "of JSON are more than the limit of 65536",
        ),
        (
            json!({"daemonsets": {"tolerations": vec![toleration; 256]}}),
            "values are more than the limit of 1024",
        ),
    ] {
        let plan = preview().plan(&policy(spec)).unwrap();
        assert!(
            plan.health.message().contains(message),
            "{}",
            plan.health.message()
        );
        let plan = plan.describe();
        assert_eq!(
            (&plan["children"], &plan["kept"]),
            (&Value::Null, &json!(["everything"]))
        );
    }
}
