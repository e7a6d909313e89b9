//! An import's VirtualServices: one that picks an endpoint and, in egress mode, one that leads the sidecars to it.

use std::collections::HashMap;

use flotilla_core::shapes::istio::destination;
use flotilla_core::{Child, Key, Plan, Problem, kind};
use serde_json::{Value, json};

use super::mode::Gateway;
use super::placement::{Stored, children_in};
use super::ports::Port;
use super::views::{Binding, destinations_of, spec_of};
use super::{Import, ROUTES_PART, Routing};

/// The one port on which KubeSlice's egress gateway listens.
const GATEWAY_HTTP_PORT: u16 = 80;

// A route must never name a host that has no entry, nor lead to a gateway that has no route.
const TO_ENDPOINTS_STAGE: u8 = 1;
const TO_GATEWAY_STAGE: u8 = 2;

pub(super) fn plan(
    import: &Import<'_>,
    hosts: &[String],
    stored: &Stored<'_, '_>,
    plan: &mut Plan,
) -> Result<(), Problem> {
    let (name, namespace) = (import.resource.name(), import.resource.namespace());
    let mut apply = |namespace: &str, name: &str, spec: Value, stage: u8| {
        let route = Child::new(kind::VIRTUAL_SERVICE, object([("metadata", json!({"name": name})), ("spec", spec)]));
        // While a stranger has its name, it needs none of our objects, and must not keep the old ones from going.
        let part = if stored.context.is_taken(kind::VIRTUAL_SERVICE, namespace, name) { "clash" } else { ROUTES_PART };
        plan.apply(route.in_namespace(namespace).part(part).stage(stage));
    };
    // At a sidecar, a lone port needs no match.
    let by_number = |port: &Port| (import.ports.len() > 1).then(|| json!({"port": port.number}));
    let shares = import.shares(stored);
    let to_endpoints = |port: &Port| {
        let share =
            |(host, weight): &(String, _)| json!({"destination": destination(host, port.number), "weight": weight});
        shares.iter().map(share).collect()
    };

    let Some(gateway) = &import.gateway else {
        if !import.endpoints.is_empty() {
            apply(namespace, name, import.route_spec(hosts, by_number, to_endpoints), TO_ENDPOINTS_STAGE);
        }
        return Ok(());
    };
    if !import.endpoints.is_empty() {
        let mut spec = import.route_spec(hosts, |port| import.match_at_gateway(port), to_endpoints);
        let gateways = [gateway.reference()].into_iter().chain(gateway_still_in_use(gateway, hosts, stored)?);
        spec["gateways"] = gateways.collect();
        let name = stored.name(kind::VIRTUAL_SERVICE, &name_at_gateway(&import.resource.key))?;
        apply(stored.namespace, &name, spec, TO_ENDPOINTS_STAGE);
    }
    let to_gateway = |port: &Port| {
        let number = if port.is_http() { GATEWAY_HTTP_PORT } else { port.number };
        json!([{"destination": destination(&gateway.host(), number)}])
    };
    apply(namespace, name, import.route_spec(hosts, by_number, to_gateway), TO_GATEWAY_STAGE);
    Ok(())
}

/// The name that the gateway's route has unless it is taken.
pub fn name_at_gateway(Key { namespace, name }: &Key) -> String {
    format!("{name}-{namespace}")
}

/// `json!` would copy each value, and the rules of a large route take megabytes.
fn object<const N: usize>(fields: [(&str, Value); N]) -> Value {
    fields.into_iter().collect()
}

/// After a move to another Slice, the old gateway keeps the route until the sidecars' own has left it. It gets no new
/// host, as that was not checked against the claims there.
fn gateway_still_in_use(new: &Gateway, hosts: &[String], stored: &Stored<'_, '_>) -> Result<Option<String>, Problem> {
    let sidecars = children_in(stored.context.resource().namespace(), kind::VIRTUAL_SERVICE, stored.context)?;
    let targets: Vec<_> = sidecars.iter().flat_map(|route| destinations_of(route)).collect();
    let is_in_use = |old: &Gateway| old.name != new.name && targets.iter().any(|(host, _)| *host == old.host());
    let old = stored.routes.iter().find_map(|route| {
        let binding: Binding = spec_of(route);
        let has_hosts = hosts.iter().all(|host| binding.hosts.contains(host));
        let bound = binding.gateways.iter().filter_map(|reference| Gateway::from_reference(reference));
        bound.filter(is_in_use).find(|_| has_hosts)
    });
    Ok(old.map(|old| old.reference()))
}

impl Import<'_> {
    /// The hosts that the traffic is split between, with their weights.
    fn shares(&self, stored: &Stored<'_, '_>) -> Vec<(String, Option<usize>)> {
        if self.routing == Routing::Failover {
            return vec![(self.pool_host(), None)];
        }
        let mut hosts: Vec<&String> = self.endpoints.iter().map(|endpoint| &endpoint.host).collect();
        // A reordered list is no reason to push new configuration to every proxy.
        for route in &stored.routes {
            let places: HashMap<String, usize> = destinations_of(route).map(|(host, _)| host).zip(0..).collect();
            if places.len() == hosts.len() && hosts.iter().all(|host| places.contains_key(*host)) {
                hosts.sort_by_key(|host| places.get(*host).copied());
            }
        }
        // Shares of 100, which Istio up to 1.14 insists on. Beyond 100 endpoints that cannot be, and each gets 1.
        let count = hosts.len();
        let weight = |index| if count > 100 { 1 } else { 100 / count + usize::from(index < 100 % count) };
        hosts.into_iter().enumerate().map(|(index, host)| (host.clone(), Some(weight(index)))).collect()
    }

    /// A rule for each port.
    fn route_spec(
        &self,
        hosts: &[String],
        matching: impl Fn(&Port) -> Option<Value>,
        route: impl Fn(&Port) -> Value,
    ) -> Value {
        let rule = |port: &&Port| object([("match", json!(matching(port).map(|only| [only]))), ("route", route(port))]);
        let rules = |is_http: bool| {
            let mut rules: Vec<Value> = self.ports.iter().filter(|port| port.is_http() == is_http).map(rule).collect();
            rules.sort_by_key(|rule| rule["match"].is_null());
            Value::from((!rules.is_empty()).then_some(rules))
        };
        object([("hosts", json!(hosts)), ("exportTo", json!(["."])), ("http", rules(true)), ("tcp", rules(false))])
    }

    /// All HTTP arrives on one port of the gateway, so only the Host header still says which port was meant. One port
    /// takes the requests that name none.
    fn match_at_gateway(&self, port: &Port) -> Option<Value> {
        if !port.is_http() {
            return Some(json!({"port": port.number}));
        }
        let default =
            self.ports.iter().filter(|port| port.is_http()).min_by_key(|port| port.number != GATEWAY_HTTP_PORT)?;
        (port.number != default.number).then(|| json!({"authority": {"regex": format!(".*:{}", port.number)}}))
    }
}
