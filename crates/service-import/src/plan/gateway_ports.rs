//! Whether the egress gateway listens on an import's TCP ports. All HTTP shares one port, which it always has.

use flotilla_core::{Plan, Problem, Watch, kind};
use serde::Deserialize;

use super::import::Import;
use super::mode::Gateway;
use super::stored::Stored;
use super::stored::views::spec_of;
use crate::api::CONTROL_NAMESPACE;

const GATEWAY_NEEDS_PORT: &str = "GatewayNeedsPort";
/// KubeSlice gives the Service these although no TCP server is behind them, so that it has one proves nothing.
const STOCK_PORTS: [u16; 3] = [80, 443, 15443];

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    ports: Vec<ServicePort>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ServicePort {
    port: u16,
    protocol: Option<String>,
}

/// Returns the TCP ports that the gateway is known to listen on, and reports the others.
pub(super) fn check(
    import: &Import<'_>,
    gateway: &Gateway,
    stored: &Stored<'_, '_>,
    plan: &mut Plan,
) -> Vec<u16> {
    let wanted: Vec<u16> = import
        .ports
        .iter()
        .filter(|port| !port.is_http())
        .map(|port| port.number)
        .collect();
    if wanted.is_empty() {
        return wanted;
    }
    let (context, name) = (stored.context, &gateway.name);
    let watch = Watch::fields(
        kind::SERVICE,
        &["spec.ports[].port", "spec.ports[].protocol"],
    )
    .only_in(CONTROL_NAMESPACE)
    .field_selector(format!("metadata.name={name}"))
    .keys_starting(&[]);
    let found = context.optional(|| context.watch(watch)).last_known();
    let service = found
        .as_ref()
        .ok()
        .and_then(|found| found.as_ref()?.first())
        .map(|it| spec_of::<Spec>(it));
    let has = |service: &Spec, number: u16| {
        service
            .ports
            .iter()
            .any(|it| it.port == number && it.protocol.as_deref().is_none_or(|it| it == "TCP"))
    };
    // While the Service cannot be listed, what was true of it still counts.
    let was_open = |number: u16| {
        let mut declaring = stored
            .entries_in(import.resource.namespace())
            .filter(|entry| entry.served.is_empty());
        found.is_err()
            && declaring.any(|entry| {
                entry
                    .spec
                    .ports
                    .iter()
                    .any(|port| port.number == i64::from(number))
            })
    };
    let (open, unproven): (Vec<u16>, Vec<u16>) =
        wanted.into_iter().partition(|&number| match &service {
            Some(service) => has(service, number) && !STOCK_PORTS.contains(&number),
            None => was_open(number),
        });

    let missing =
        service.and_then(|service| unproven.iter().find(|&&number| !has(&service, number)));
    if let Some(number) = missing.filter(|_| plan.health.problem().is_none()) {
        let message = format!(
            "spec.ports: port {number} is TCP, and Service {CONTROL_NAMESPACE}/{name} lacks it; add it there and to the \
             Gateway of that name, for this import alone"
        );
        plan.health = Problem::waiting(GATEWAY_NEEDS_PORT, message).into();
    } else if let Some(number) = unproven.first() {
        plan.warn(
            GATEWAY_NEEDS_PORT,
            format!("port {number} is TCP, which works only once the Service and Gateway {name} listen on it, for this import alone"),
        );
    }
    open
}
