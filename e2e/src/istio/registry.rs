//! The services that a proxy knows of: Kubernetes' Services and Istio's ServiceEntries.

use flotilla_core::shapes::json::{items, text};
use serde_json::Value;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Protocol {
    Http,
    Tcp,
    /// The proxy detects the protocol from the client's first bytes.
    Sniffed,
    /// TLS and UDP, to which neither `http` nor `tcp` rules apply.
    Other,
}

/// One port of one host.
pub struct ServicePort<'a> {
    pub host: String,
    pub protocol: Protocol,
    object: &'a Value,
    port: &'a Value,
}

/// The ports with this number that a Service or ServiceEntry declares.
pub fn ports_of(object: &Value, number: u16) -> Vec<ServicePort<'_>> {
    let (hosts, field) = match text(&object["kind"]) {
        "Service" => (
            vec![full_host(
                text(&object["metadata"]["name"]),
                namespace(object),
            )],
            "port",
        ),
        "ServiceEntry" => (hosts(object), "number"),
        _ => return Vec::new(),
    };
    let is_proxied = |port: &&Value| {
        port[field] == number && !["UDP", "SCTP"].contains(&text(&port["protocol"]))
    };
    let Some(port) = items(&object["spec"]["ports"]).find(is_proxied) else {
        return Vec::new();
    };
    let declared = if field == "number" {
        &port["protocol"]
    } else {
        port.get("appProtocol").unwrap_or(&port["name"])
    };
    let protocol = match text(declared)
        .to_ascii_lowercase()
        .split('-')
        .next()
        .unwrap_or_default()
    {
        "http" | "http2" | "grpc" | "kubernetes.io/h2c" => Protocol::Http,
        "tcp" | "mongo" | "mysql" | "redis" => Protocol::Tcp,
        "https" | "tls" | "udp" => Protocol::Other,
        _ => Protocol::Sniffed,
    };
    hosts
        .into_iter()
        .map(|host| ServicePort {
            host,
            protocol,
            object,
            port,
        })
        .collect()
}

impl ServicePort<'_> {
    /// Whether a client in the namespace `from` that dials `target` arrives at one of this service's addresses.
    pub fn is_dialled_as(&self, target: &str, from: &str) -> bool {
        let spec = &self.object["spec"];
        if self.object["kind"] == "ServiceEntry" {
            return items(&spec["addresses"]).any(|address| address == target);
        }
        let (name, home) = (
            text(&self.object["metadata"]["name"]),
            namespace(self.object),
        );
        (target == name && from == home)
            || [
                format!("{name}.{home}"),
                format!("{name}.{home}.svc"),
                self.host.clone(),
            ]
            .iter()
            .any(|it| it == target)
            || spec["clusterIP"] == target
    }

    pub fn is_entry(&self) -> bool {
        self.object["kind"] == "ServiceEntry"
    }

    pub fn backends(&self) -> Vec<String> {
        if !self.is_entry() {
            return vec![format!("{}:{}", self.host, self.port["port"])];
        }
        let (spec, target) = (
            &self.object["spec"],
            self.port.get("targetPort").unwrap_or(&self.port["number"]),
        );
        if spec["resolution"] == "DNS" && spec["endpoints"].is_null() {
            return vec![format!("{}:{target}", self.host)];
        }
        let backend = |endpoint: &Value| {
            let port = endpoint["ports"]
                .get(text(&self.port["name"]))
                .unwrap_or(target);
            format!("{}:{port}", text(&endpoint["address"]))
        };
        items(&spec["endpoints"]).map(backend).collect()
    }
}

pub fn namespace(object: &Value) -> &str {
    text(&object["metadata"]["namespace"])
}

/// Whether `exportTo` lets the proxies of a namespace see the object.
pub fn is_visible(object: &Value, from: &str) -> bool {
    let mut exports = items(&object["spec"]["exportTo"]).map(text);
    exports.len() == 0
        || exports.any(|to| to == "*" || to == from || (to == "." && namespace(object) == from))
}

/// The hosts of a VirtualService or ServiceEntry, in full.
pub fn hosts(object: &Value) -> Vec<String> {
    items(&object["spec"]["hosts"])
        .map(|host| full_host(text(host), namespace(object)))
        .collect()
}

/// Istio takes a host without a dot for a Service beside the object that names it.
pub fn full_host(host: &str, namespace: &str) -> String {
    let host = host.to_ascii_lowercase();
    if host == "*" || host.contains('.') {
        host
    } else {
        format!("{host}.{namespace}.svc.cluster.local")
    }
}
