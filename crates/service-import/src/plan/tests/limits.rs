use super::*;

#[test]
fn each_list_and_text_has_a_limit_that_is_named_and_the_routes_stay() {
    let long = "x".repeat(1025);
    let in_port = |field: &str| json!({"spec": {"ports": [{"containerPort": 1, field: long}]}});
    let in_endpoint = |field: &str| json!({"status": {"endpoints": [endpoint("a"), merged(endpoint("b"), &json!({field: long}))]}});
    let ports = |count| {
        (1..=count)
            .map(|number| json!({"containerPort": number}))
            .collect::<Vec<_>>()
    };
    let host = |n| format!("{n:060}.{0}.{0}.{0}", "x".repeat(60));
    let long_hosts: Vec<_> = (0..1000)
        .map(|n| merged(endpoint("a"), &json!({"dnsName": host(n)})))
        .collect();
    for (patch, cause) in [
        (json!({"spec": {"slice": long}}), "spec.slice: 1025 bytes"),
        (
            json!({"spec": {"dnsName": long}}),
            "spec.dnsName: 1025 bytes",
        ),
        (
            json!({"spec": {"aliases": ["a", long]}}),
            "spec.aliases[1]: 1025 bytes",
        ),
        (
            json!({"spec": {"aliases": vec!["a"; 101]}}),
            "spec.aliases: 101 ",
        ),
        (
            json!({"spec": {"ports": ports(20_000)}}),
            "spec.ports: 20000 ",
        ),
        (
            json!({"metadata": {"annotations": {"flotilla.dev/routing": long}}}),
            "flotilla.dev/routing: 1025 bytes",
        ),
        (
            merged(
                failover(),
                &json!({"spec": {"ports": [{"containerPort": 1, "name": long[..63]}]}}),
            ),
            "[0].name, with",
        ),
        (in_port("name"), "spec.ports[0].name: 1025 bytes"),
        (in_port("protocol"), "spec.ports[0].protocol: 1025 bytes"),
        (
            in_port("serviceProtocol"),
            "spec.ports[0].serviceProtocol: 1025 bytes",
        ),
        (in_endpoint("name"), "status.endpoints[1].name: 1025 bytes"),
        (in_endpoint("ip"), "status.endpoints[1].ip: 1025 bytes"),
        (
            in_endpoint("clusterId"),
            "status.endpoints[1].clusterId: 1025 bytes",
        ),
        (
            in_endpoint("dnsName"),
            "status.endpoints[1].dnsName: 1025 bytes",
        ),
        (
            json!({"status": {"endpoints": vec![endpoint("a"); 10_001]}}),
            "status.endpoints: 10001 ",
        ),
        (
            json!({"spec": {"ports": ports(5)}, "status": {"endpoints": long_hosts}}),
            "dnsName times spec.ports",
        ),
    ] {
        let plan = preview(json!({}))
            .plan(&import(patch))
            .unwrap_or_else(Plan::unchanged);
        let (message, plan) = (plan.health.message(), plan.describe());
        assert!(
            message.contains(cause) && message.contains("more than the limit of"),
            "{cause}: {message}"
        );
        assert_eq!(plan["kept"], json!(["everything"]), "{cause}");
        assert!(
            plan.to_string().len() < 500,
            "{cause}: the status or an Event repeats the input"
        );
    }
}

#[test]
fn a_warning_names_only_the_first_faults() {
    let endpoints: Vec<_> = (0..1000)
        .map(|n| endpoint(&format!("bad {n}")))
        .chain([endpoint("good")])
        .collect();
    let warning =
        planned(json!({"status": {"endpoints": endpoints}})).describe()["warnings"][0].to_string();
    assert!(
        warning.contains("1000 skipped")
            && warning.contains("and 990 more")
            && warning.len() < 1000,
        "{warning}"
    );
}
