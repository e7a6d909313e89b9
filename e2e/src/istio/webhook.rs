//! What Istio's admission webhook enforces beyond its CRDs, for the fields that we write.

use std::collections::BTreeSet;
use std::net::IpAddr;

use flotilla_core::shapes::json::{count, items, text};
use regex::Regex;
use serde_json::Value;

use super::hosts::covers;

type Checked = Result<(), String>;

macro_rules! require {
    ($holds:expr, $($fault:tt)+) => {
        if !$holds {
            return Err(format!($($fault)+));
        }
    };
}

/// Why the webhook would refuse `object`, if so.
pub fn admit(object: &Value) -> Checked {
    let spec = &object["spec"];
    let namespace = text(&object["metadata"]["namespace"]);
    let exports: Vec<&str> = items(&spec["exportTo"])
        .map(text)
        .map(|to| if to == "." { namespace } else { to })
        .collect();
    require!(
        are_unique(&exports) && exports.iter().all(|to| is_label(to) || exports == ["*"]),
        "exportTo {exports:?}"
    );
    match text(&object["kind"]) {
        "VirtualService" => virtual_service(spec),
        "ServiceEntry" => service_entry(spec),
        "DestinationRule" => destination_rule(spec),
        other => Err(format!("{other:?} is not one of Istio's kinds")),
    }
}

/// Every destination outside the cluster has an entry with its port, in the namespace of the route.
pub fn routes_have_entries(objects: &[&Value]) -> Checked {
    let of_kind = |kind: &'static str| objects.iter().filter(move |object| object["kind"] == kind);
    for route in of_kind("VirtualService") {
        for destination in rules(&route["spec"])
            .flat_map(|rule| items(&rule["route"]))
            .map(|to| &to["destination"])
        {
            let serves = |entry: &&&Value| {
                entry["metadata"]["namespace"] == route["metadata"]["namespace"]
                    && items(&entry["spec"]["hosts"]).any(|host| *host == destination["host"])
                    && items(&entry["spec"]["ports"])
                        .any(|port| port["number"] == destination["port"]["number"])
            };
            let is_local = text(&destination["host"]).ends_with(".svc.cluster.local");
            require!(
                is_local || of_kind("ServiceEntry").any(|entry| serves(&entry)),
                "{destination} has no entry"
            );
        }
    }
    Ok(())
}

fn virtual_service(spec: &Value) -> Checked {
    let hosts: Vec<&str> = items(&spec["hosts"]).map(text).collect();
    require!(!hosts.is_empty(), "no hosts");
    for (index, host) in hosts.iter().enumerate() {
        let is_valid = is_wildcard_domain(host) || is_ip(host);
        require!(
            is_valid && (*host != "*" || spec["gateways"].is_array()),
            "host {host:?}"
        );
        require!(
            !hosts[..index]
                .iter()
                .any(|other| covers(host, other) || covers(other, host)),
            "{host} overlaps"
        );
    }
    for gateway in items(&spec["gateways"]).map(text) {
        require!(gateway.splitn(2, '/').all(is_label), "gateway {gateway:?}");
    }
    require!(rules(spec).next().is_some(), "no rule");
    for rule in rules(spec) {
        require!(
            items(&rule["match"]).all(|only| only["port"].is_null() || is_port(&only["port"])),
            "match in {rule}"
        );
        for only in items(&rule["match"]) {
            for pattern in [
                &only["uri"],
                &only["authority"],
                &only["withoutHeaders"][":path"],
            ] {
                let regex = text(&pattern["regex"]);
                require!(
                    regex.len() <= 1024 && (regex.is_empty() || Regex::new(regex).is_ok()),
                    "regex {regex}"
                );
            }
        }
        let route: Vec<&Value> = items(&rule["route"]).collect();
        require!(
            route.is_empty() != rule["redirect"].is_null(),
            "a rule needs either a route or a redirect"
        );
        for destination in route.iter().map(|target| &target["destination"]) {
            let (host, port) = (text(&destination["host"]), &destination["port"]);
            require!(
                host != "*" && is_wildcard_domain(host),
                "destination {host:?}"
            );
            require!(
                port.is_null() || is_port(&port["number"]),
                "destination port {port}"
            );
        }
        let weights = || route.iter().map(|target| count(&target["weight"]));
        require!(
            weights().all(|weight| weight >= 0) && (route.len() <= 1 || weights().sum::<i64>() > 0),
            "weights"
        );
        require!(
            rule["timeout"].is_null() || is_duration(&rule["timeout"]),
            "timeout {}",
            rule["timeout"]
        );
    }
    Ok(())
}

fn service_entry(spec: &Value) -> Checked {
    const WITH_HOST: [&str; 7] = [
        "HTTP",
        "HTTP2",
        "HTTPS",
        "HTTP_PROXY",
        "GRPC",
        "GRPC-WEB",
        "TLS",
    ];
    const WITHOUT_HOST: [&str; 6] = ["", "TCP", "UDP", "MONGO", "REDIS", "MYSQL"];
    let (resolution, endpoints) = (text(&spec["resolution"]), items(&spec["endpoints"]));
    let hosts: Vec<&str> = items(&spec["hosts"]).map(text).collect();
    let is_resolved = resolution == "DNS" && endpoints.len() == 0;
    let is_valid =
        |host: &&str| is_domain(host) || (!is_resolved && *host != "*" && is_wildcard_domain(host));
    require!(
        !hosts.is_empty() && hosts.iter().all(is_valid),
        "hosts {hosts:?}"
    );
    require!(
        items(&spec["addresses"]).map(text).all(is_ip),
        "addresses {}",
        spec["addresses"]
    );

    let ports = || items(&spec["ports"]);
    let names: Vec<&str> = ports().map(|port| text(&port["name"])).collect();
    require!(
        are_unique(&names) && names.iter().all(|name| is_label(name)),
        "port names {names:?}"
    );
    require!(
        are_unique(
            &ports()
                .map(|port| count(&port["number"]))
                .collect::<Vec<_>>()
        ),
        "a repeated port number"
    );
    for port in ports() {
        require!(
            is_port(&port["number"])
                && (port["targetPort"].is_null() || is_port(&port["targetPort"])),
            "{port}"
        );
        let protocol = text(&port["protocol"]).to_ascii_uppercase();
        let has_host = WITH_HOST.contains(&&*protocol);
        require!(
            has_host || WITHOUT_HOST.contains(&&*protocol),
            "protocol {protocol}"
        );
        require!(
            has_host || hosts.len() == 1 || resolution == "NONE",
            "several hosts for {protocol}"
        );
    }

    require!(items(&spec["addresses"]).len() <= 256, "too many addresses");
    require!(
        resolution != "NONE" || endpoints.len() == 0,
        "endpoints without resolution"
    );
    for endpoint in endpoints {
        let address = text(&endpoint["address"]);
        require!(
            is_ip(address) || (resolution != "STATIC" && is_domain(address)),
            "endpoint {address:?}"
        );
        for (name, number) in endpoint["ports"].as_object().into_iter().flatten() {
            require!(
                names.contains(&name.as_str()) && is_port(number),
                "endpoint port {name}: {number}"
            );
        }
        for value in endpoint["labels"]
            .as_object()
            .into_iter()
            .flatten()
            .map(|(_, value)| text(value))
        {
            require!(
                value.is_empty() || is_label(&value.replace(['_', '.'], "-")),
                "endpoint label {value:?}"
            );
        }
    }
    Ok(())
}

fn destination_rule(spec: &Value) -> Checked {
    require!(
        is_wildcard_domain(text(&spec["host"])),
        "host {}",
        spec["host"]
    );
    let policy = &spec["trafficPolicy"];
    for block in [policy, &policy["connectionPool"]] {
        require!(
            block.as_object().is_none_or(|fields| !fields.is_empty()),
            "an empty block"
        );
    }
    let outliers = &policy["outlierDetection"];
    let connect_timeout = &policy["connectionPool"]["tcp"]["connectTimeout"];
    for duration in [
        &outliers["interval"],
        &outliers["baseEjectionTime"],
        connect_timeout,
    ] {
        require!(
            duration.is_null() || is_duration(duration),
            "duration {duration}"
        );
    }
    for percentage in [
        &outliers["maxEjectionPercent"],
        &outliers["minHealthPercent"],
    ] {
        require!(
            (0..=100).contains(&count(percentage)),
            "percentage {percentage}"
        );
    }
    let is_split = outliers["splitExternalLocalOriginErrors"] == true;
    require!(
        is_split || count(&outliers["consecutiveLocalOriginFailures"]) == 0,
        "local failures are not split off"
    );
    Ok(())
}

fn rules(spec: &Value) -> impl Iterator<Item = &Value> {
    items(&spec["http"]).chain(items(&spec["tcp"]))
}

fn are_unique<T: Ord>(all: &[T]) -> bool {
    all.iter().collect::<BTreeSet<_>>().len() == all.len()
}

fn is_label(text: &str) -> bool {
    (1..=63).contains(&text.len())
        && text.trim_matches('-') == text
        && text
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
}

fn is_domain(text: &str) -> bool {
    let labels: Vec<&str> = text.strip_suffix('.').unwrap_or(text).split('.').collect();
    text.len() <= 255
        && labels.iter().all(|label| is_label(label))
        && labels
            .last()
            .is_some_and(|last| !last.bytes().all(|byte| byte.is_ascii_digit()))
}

fn is_wildcard_domain(text: &str) -> bool {
    text.strip_prefix('*')
        .map_or_else(|| is_domain(text), |rest| is_domain(&format!("a{rest}")))
}

fn is_ip(text: &str) -> bool {
    text.parse::<IpAddr>().is_ok()
}

fn is_port(number: &Value) -> bool {
    (1..=65535).contains(&count(number))
}

fn is_duration(value: &Value) -> bool {
    let duration = text(value).parse::<jiff::SignedDuration>();
    duration
        .is_ok_and(|duration| duration.as_millis() >= 1 && duration.subsec_nanos() % 1_000_000 == 0)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::merged;

    #[test]
    fn it_refuses_what_the_webhook_would() {
        let to = |host: &str, weight: i64| json!({"destination": {"host": host}, "weight": weight});
        let route = (
            "VirtualService",
            json!({"hosts": ["a.b"], "tcp": [{"route": [to("c.d", 0)]}]}),
        );
        let port =
            |name: &str, protocol: &str| json!({"name": name, "number": 53, "protocol": protocol});
        let entry = (
            "ServiceEntry",
            json!({"hosts": ["a.b"], "resolution": "DNS", "ports": [port("a", "TCP")]}),
        );
        let rule = ("DestinationRule", json!({"host": "a.b"}));
        for ((kind, good), spoiler) in [
            (&route, json!({"hosts": ["a.b", "*.b"]})),
            (&route, json!({"hosts": ["*"]})),
            (&route, json!({"tcp": [{"route": []}]})),
            (
                &route,
                json!({"tcp": [{"route": [to("c", 0), to("d", 0)]}]}),
            ),
            (
                &route,
                json!({"gateways": [format!("ns/{}", "g".repeat(64))]}),
            ),
            (
                &route,
                json!({"http": [{"match": [{"uri": {"regex": "("}}], "route": [to("c", 0)]}]}),
            ),
            (&route, json!({"exportTo": [".", "ns"]})),
            (&entry, json!({"hosts": ["192.0.2.1"]})),
            (&entry, json!({"hosts": ["*.b"]})),
            (&entry, json!({"hosts": ["a.b", "c.d"]})),
            (&entry, json!({"addresses": [""]})),
            (
                &entry,
                json!({"ports": [port("a", "TCP"), port("b", "UDP")]}),
            ),
            (&entry, json!({"ports": [port("a", "SCTP")]})),
            (
                &entry,
                json!({"resolution": "STATIC", "endpoints": [{"address": "c.d"}]}),
            ),
            (
                &entry,
                json!({"endpoints": [{"address": "c.d", "ports": {"b": 1}}]}),
            ),
            (&rule, json!({"trafficPolicy": {}})),
            (
                &rule,
                json!({"trafficPolicy": {"outlierDetection": {"interval": "0s"}}}),
            ),
        ] {
            let object =
                |spec| json!({"kind": kind, "metadata": {"namespace": "ns"}, "spec": spec});
            assert_eq!(admit(&object(good.clone())), Ok(()));
            assert!(
                admit(&object(merged(good.clone(), &spoiler))).is_err(),
                "{spoiler}"
            );
        }
    }
}
