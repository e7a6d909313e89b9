//! An import's ports, checked, named and classed as Istio would.

use flotilla_core::shapes::port;
use flotilla_core::{Problem, names};

use crate::api;

#[derive(Debug)]
pub struct Port {
    pub name: String,
    pub number: u16,
    /// TCP, UDP or SCTP.
    pub transport: String,
    /// Whether this is the import's first port, which is the only one that an endpoint's own port applies to.
    pub is_first: bool,
}

impl Port {
    /// Istio proxies neither UDP nor SCTP.
    pub fn is_routed(&self) -> bool {
        self.transport == "TCP"
    }

    /// The protocol for a ServiceEntry. Istio reads it from the name, up to the first hyphen.
    pub fn protocol(&self) -> &'static str {
        match self.name.split('-').next() {
            _ if self.name.starts_with("grpc-web") => "GRPC-Web",
            Some("http") => "HTTP",
            Some("http2") => "HTTP2",
            Some("grpc") => "GRPC",
            _ => "TCP",
        }
    }

    pub fn is_http(&self) -> bool {
        self.protocol() != "TCP"
    }
}

pub fn check(ports: &[api::Port]) -> Result<Vec<Port>, Problem> {
    if ports.is_empty() {
        return Err(Problem::invalid(
            "spec.ports",
            "at least one port is required",
        ));
    }
    let mut checked = Vec::<Port>::new();
    for (index, given) in ports.iter().enumerate() {
        let field = |name: &str| format!("spec.ports[{index}].{name}");
        let number = port::number(&field("containerPort"), given.container_port)?;
        let transport = transport(given).to_ascii_uppercase();
        if !["TCP", "UDP", "SCTP"].contains(&transport.as_str()) {
            return Err(Problem::invalid(
                &field("protocol"),
                format_args!("{:?} is not TCP, UDP or SCTP", given.protocol),
            ));
        }
        let name = match given.name.as_str() {
            "" => format!("{}-{number}", transport.to_ascii_lowercase()),
            name if names::is_label(name) => name.to_owned(),
            name => {
                return Err(Problem::invalid(
                    &field("name"),
                    format_args!("{name:?} is not a lower-case DNS label"),
                ));
            }
        };
        checked.push(Port {
            name,
            number,
            transport,
            is_first: index == 0,
        });
    }
    port::check_distinct(
        "spec.ports",
        checked
            .iter()
            .map(|it| (&*it.name, it.number.into(), &*it.transport)),
    )?;
    Ok(checked)
}

/// The value of `status.exposedPorts`.
pub fn summary(ports: &[api::Port]) -> String {
    ports
        .iter()
        .map(|port| format!("{}/{}", port.container_port, transport(port)))
        .collect::<Vec<_>>()
        .join(",")
}

fn transport(port: &api::Port) -> &str {
    if port.protocol.is_empty() {
        "TCP"
    } else {
        &port.protocol
    }
}
