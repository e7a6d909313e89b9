//! Istio's routes, and the rules of its admission webhook that its CRDs do not express.

use serde_json::{Value, json};

/// A route's destination.
pub fn destination(host: &str, port: u16) -> Value {
    json!({"host": host, "port": {"number": port}})
}

/// The name that a Service has in the cluster's DNS.
pub fn service_host(name: &str, namespace: &str, cluster_domain: &str) -> String {
    format!("{name}.{namespace}.svc.{cluster_domain}")
}

/// Istio's idea of a DNS label, which unlike Kubernetes' allows capitals.
pub fn is_label(text: &str) -> bool {
    crate::k8s::names::is_label(&text.to_ascii_lowercase())
}

/// Whether a host, which may begin with a wildcard, stands for `host`.
pub fn covers(pattern: &str, host: &str) -> bool {
    pattern
        .strip_prefix('*')
        .map_or(pattern == host, |suffix| host.ends_with(suffix))
}

/// What Istio takes a Service's port for, which decides the kind of rule that applies to it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Protocol {
    Http,
    Tcp,
    Tls,
    Udp,
    /// HTTP or TCP, by the first bytes of each connection.
    Sniffed,
}

impl Protocol {
    /// `declared` is the port's `appProtocol`, or else its name.
    pub fn of_service_port(declared: &str, number: u16) -> Self {
        /// SMTP, DNS, MySQL and MongoDB, which Istio never sniffs.
        const KNOWN_TCP_PORTS: [u16; 4] = [25, 53, 3306, 27017];
        match declared
            .to_ascii_lowercase()
            .split('-')
            .next()
            .unwrap_or_default()
        {
            "http" | "http2" | "grpc" | "kubernetes.io/h2c" => Self::Http,
            "tcp" | "mongo" | "mysql" | "redis" => Self::Tcp,
            "https" | "tls" => Self::Tls,
            "udp" => Self::Udp,
            _ if KNOWN_TCP_PORTS.contains(&number) => Self::Tcp,
            _ => Self::Sniffed,
        }
    }
}
