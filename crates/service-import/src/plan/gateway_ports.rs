//! Whether the egress gateway listens on an import's TCP ports. All HTTP shares one port, which it always has.

use flotilla_core::Problem;

use super::import::Import;
use super::mode::Gateway;
use super::status::Plan;
use super::stored::Stored;
use crate::api::CONTROL_NAMESPACE;
use crate::views::service::gateway_service;

const GATEWAY_NEEDS_PORT: &str = "GatewayNeedsPort";
/// KubeSlice puts these ports on the gateway's Service with no TCP server behind them, so they do not show that the
/// gateway listens.
const STOCK_PORTS: [u16; 3] = [80, 443, 15443];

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
    let found = context
        .optional(|| context.get(&gateway_service(name), CONTROL_NAMESPACE, name))
        .last_known()
        .map(Option::flatten);
    let service = found.as_ref().ok().and_then(Option::as_ref);
    // While the Service cannot be listed, a port counts as open if the entry for the DNS name already declares it.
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
        wanted.into_iter().partition(|&number| match service {
            Some(service) => service.spec.has_tcp_port(number) && !STOCK_PORTS.contains(&number),
            None => was_open(number),
        });

    let missing = service.and_then(|service| {
        unproven
            .iter()
            .find(|&&number| !service.spec.has_tcp_port(number))
    });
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
