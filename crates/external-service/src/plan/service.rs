//! The Service, and the EndpointSlices and Endpoints behind it.

use std::collections::BTreeMap;

use flotilla_core::shapes::port::{self, IntOrString};
use flotilla_core::{Child, Problem, kind, names};
use serde_json::{Value, json};

use super::families::{family, slice_name};
use super::notes::{NOTES, Notes};
use super::observed::INHERITED;
use super::states::States;
use super::views::EndpointPort;
use crate::api::{self, Spec};

pub const HEADLESS: &str = "service.kubernetes.io/headless";

/// Whether a resource has a v1 Endpoints, and why.
#[derive(Clone, Copy, PartialEq)]
pub enum Endpoints {
    None,
    Requested,
    /// Upstream made it, so something may still be reading it.
    Inherited,
}

impl Endpoints {
    pub fn choose(publish_endpoints: Option<bool>, is_inherited: bool) -> Self {
        match publish_endpoints {
            Some(false) => Self::None,
            _ if is_inherited => Self::Inherited,
            Some(true) => Self::Requested,
            None => Self::None,
        }
    }

    fn inherited_annotation(self) -> Option<&'static str> {
        (self == Self::Inherited).then_some("true")
    }
}

pub struct Port {
    name: String,
    pub number: u16,
    pub target: u16,
    protocol: String,
    app_protocol: Option<String>,
}

impl Port {
    pub fn endpoint_port(&self) -> EndpointPort {
        EndpointPort {
            name: Some(self.name.clone()),
            port: Some(IntOrString::Int(self.target.into())),
            protocol: Some(self.protocol.clone()),
            app_protocol: self.app_protocol.clone(),
        }
    }
}

/// The ports of a spec. A spec without backends or hosts may have none.
pub fn ports(spec: &Spec) -> Result<Vec<Port>, Problem> {
    match (spec.port, spec.ports.as_slice()) {
        (Some(number), []) => {
            let number = port::number("spec.port", number)?;
            Ok(vec![Port {
                name: String::new(),
                number,
                target: number,
                protocol: "TCP".into(),
                app_protocol: None,
            }])
        }
        (Some(_), _) => Err(Problem::invalid("spec.ports", "set either port or ports")),
        (None, []) if spec.ips.len() + spec.backends.len() + spec.hosts.len() > 0 => {
            Err(Problem::invalid("spec.port", "set port or ports"))
        }
        (None, given) => {
            let ports: Vec<Port> = (0..given.len())
                .map(|index| checked_port(given, index))
                .collect::<Result<_, _>>()?;
            port::check_distinct(
                "spec.ports",
                ports
                    .iter()
                    .map(|it| (&*it.name, it.number.into(), &*it.protocol)),
            )?;
            Ok(ports)
        }
    }
}

fn checked_port(all: &[api::Port], index: usize) -> Result<Port, Problem> {
    let (given, field) = (&all[index], |name: &str| {
        format!("spec.ports[{index}].{name}")
    });
    if !(names::is_label(&given.name) || (given.name.is_empty() && all.len() == 1)) {
        return Err(Problem::invalid(
            &field("name"),
            "must be a lower-case DNS label, and is required when there are several ports",
        ));
    }
    Ok(Port {
        name: given.name.clone(),
        number: port::number(&field("port"), given.port)?,
        target: port::number(
            &field("targetPort"),
            given.target_port.unwrap_or(given.port),
        )?,
        protocol: given.protocol.clone().unwrap_or_else(|| "TCP".to_owned()),
        app_protocol: given.app_protocol.clone(),
    })
}

pub fn labels(name: &str) -> Value {
    json!({"app": name, "serviceType": "external"})
}

pub fn is_headless(service: &api::Service) -> bool {
    service
        .r#type
        .as_deref()
        .is_none_or(|kind| kind == "Headless")
}

pub fn service(
    name: &str,
    settings: &api::Service,
    ports: &[Port],
    endpoints: Endpoints,
    states: &States,
) -> Child {
    let mut labels = labels(name);
    for (key, value) in &settings.labels {
        labels[key] = value.as_str().into();
    }
    let port = |port: &Port| {
        let name = (!port.name.is_empty()).then_some(&port.name);
        json!({"name": name, "port": port.number, "targetPort": port.target, "protocol": port.protocol, "appProtocol": port.app_protocol})
    };
    let mut spec = match is_headless(settings) {
        true => json!({"type": "ClusterIP", "clusterIP": "None"}),
        // A cluster IP reaches only backends of its own family, and naming a family that the cluster lacks is refused.
        false => {
            json!({"type": settings.r#type, "ipFamilyPolicy": states.endpoints().any(|(address, ..)| address.is_ipv6()).then_some("PreferDualStack")})
        }
    };
    spec["ports"] = json!((!ports.is_empty()).then(|| ports.iter().map(port).collect::<Vec<_>>()));
    let mut annotations = settings.annotations.clone();
    annotations.extend(
        endpoints
            .inherited_annotation()
            .map(|mark| (INHERITED.to_owned(), mark.to_owned())),
    );
    let annotations = (!annotations.is_empty()).then_some(annotations);
    Child::new(
        kind::SERVICE,
        json!({"metadata": {"name": name, "labels": labels, "annotations": annotations}, "spec": spec}),
    )
}

/// One slice for each address family that has a backend.
pub fn slices(
    name: &str,
    ports: Option<&[EndpointPort]>,
    is_headless: bool,
    legacy: Endpoints,
    states: &States,
) -> Vec<Child> {
    let mut families = BTreeMap::<&str, (Vec<Value>, Notes)>::new();
    for (address, member, ready) in states.endpoints() {
        let (endpoints, notes) = families.entry(family(address)).or_default();
        // Consumers disagree on what an unset condition means, so all three are written.
        let conditions = json!({"ready": ready, "serving": ready, "terminating": false});
        endpoints.push(
            json!({"addresses": [address], "hostname": member.hostname, "conditions": conditions}),
        );
        for name in &member.names {
            notes
                .names
                .entry(name.to_string())
                .or_default()
                .insert(address);
        }
        notes.backups.extend(member.is_backup.then_some(address));
        notes.draining.extend(member.is_draining.then_some(address));
    }
    let mut labels = labels(name);
    labels["kubernetes.io/service-name"] = name.into();
    labels["endpointslice.kubernetes.io/managed-by"] = "external-service.flotilla.dev".into();
    // This label makes kube-proxy skip the slice.
    labels[HEADLESS] = json!(is_headless.then_some(""));
    let slice = |(family, (endpoints, notes)): (&str, (Vec<Value>, Notes))| {
        let notes = Notes {
            probe: states.fingerprint.clone(),
            failing_open: states.is_failing_open,
            ..notes
        };
        let annotations =
            json!({NOTES: notes.into_annotation(), INHERITED: legacy.inherited_annotation()});
        let metadata =
            json!({"name": slice_name(name, family), "labels": labels, "annotations": annotations});
        Child::new(
            kind::ENDPOINT_SLICE,
            json!({"metadata": metadata, "addressType": family, "ports": ports, "endpoints": endpoints}),
        )
    };
    families.into_iter().map(slice).collect()
}

pub fn endpoints(
    name: &str,
    ports: Option<&[EndpointPort]>,
    why: Endpoints,
    states: &States,
) -> Child {
    let listed = |wanted: bool| {
        let chosen = states.endpoints().filter(|(.., ready)| *ready == wanted);
        chosen
            .map(|(address, member, _)| json!({"ip": address, "hostname": member.hostname}))
            .collect::<Vec<_>>()
    };
    let mut labels = labels(name);
    // A mirror would be a second slice of the same addresses.
    labels["endpointslice.kubernetes.io/skip-mirror"] = "true".into();
    // An empty list, unlike an absent one, also clears the addresses that a restore wrote.
    let subset =
        |_| json!({"addresses": listed(true), "notReadyAddresses": listed(false), "ports": ports});
    let subsets = Vec::from_iter(states.endpoints().next().map(subset));
    let annotations = why
        .inherited_annotation()
        .map(|mark| json!({INHERITED: mark}));
    let metadata = json!({"name": name, "labels": labels, "annotations": annotations});
    Child::new(
        kind::ENDPOINTS,
        json!({"metadata": metadata, "subsets": subsets}),
    )
}
