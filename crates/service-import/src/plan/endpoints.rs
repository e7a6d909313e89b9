//! Selects the endpoints that can be routed to. An invalid one is left out, so that the others still work.

use std::collections::BTreeSet;
use std::net::IpAddr;

use flotilla_core::names;

use crate::api;

/// The domain of the hosts that we make up. No import may name one, so no import can pose as another's.
pub const OWN_DOMAIN: &str = "import.flotilla.internal";

#[derive(Clone, Debug)]
pub struct Endpoint {
    /// The name that upstream gives the endpoint's ServiceEntry. It may be invalid, or the same as another's.
    pub entry_name: String,
    pub cluster: String,
    pub host: String,
    pub address: IpAddr,
    pub port: Option<u16>,
}

/// The usable endpoints in their given order, and what is wrong with each of the others.
pub fn select(given: &[api::Endpoint]) -> (Vec<Endpoint>, Vec<String>) {
    let (mut usable, mut faults) = (Vec::new(), Vec::new());
    let mut hosts = BTreeSet::new();
    for api::Endpoint {
        name,
        ip,
        port,
        cluster_id,
        dns_name: host,
    } in given
    {
        match (host_fault(host), ip.trim().parse(), u16::try_from(*port)) {
            (Some(fault), ..) => faults.push(format!("dnsName {fault}")),
            // Istio would take either for a Service of this cluster.
            _ if !canonical(host).contains('.')
                || canonical(host).ends_with(".svc.cluster.local") =>
            {
                faults.push(format!(
                    "dnsName {host:?} is not a name outside this cluster"
                ));
            }
            (_, Err(_), _) => faults.push(format!("ip {ip:?} of {host} is not an address")),
            (.., Err(_)) => faults.push(format!("port {port} of {host} is not a port")),
            (_, Ok(address), Ok(port)) if hosts.insert(canonical(host)) => usable.push(Endpoint {
                entry_name: format!("{name}-{cluster_id}"),
                cluster: cluster_id.clone(),
                host: host.clone(),
                address,
                port: (port > 0).then_some(port),
            }),
            _ => {}
        }
    }
    (usable, faults)
}

/// Returns the reason why an import may not name this host, if there is one.
pub fn host_fault(host: &str) -> Option<String> {
    if !names::is_host(host) {
        return Some(format!("{host:?} is not a host name"));
    }
    let is_reserved = format!(".{}", canonical(host)).ends_with(&format!(".{OWN_DOMAIN}"));
    is_reserved.then(|| format!("{host:?} is in {OWN_DOMAIN}, which is reserved"))
}

/// Returns the host in lower case and without a final dot, for comparing.
pub fn canonical(host: &str) -> String {
    host.trim_end_matches('.').to_ascii_lowercase()
}
