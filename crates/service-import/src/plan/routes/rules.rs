//! The rules of an import's VirtualServices, as they are once no switch is under way.

use flotilla_core::shapes::istio::destination;
use serde_json::{Value, json};

use crate::plan::import::Import;
use crate::plan::mode::Gateway;
use crate::plan::ports::Port;
use crate::views::virtual_service::{Rule, VirtualService};

/// The one port on which KubeSlice's egress gateway listens.
const GATEWAY_HTTP_PORT: u16 = 80;
/// The longest regular expression that Istio's webhook accepts.
const MAX_REGEX_BYTES: usize = 1024;
/// For all of a route's regular expressions together, which keeps it within what etcd stores.
const MAX_ROUTE_REGEX_BYTES: usize = 400_000;

/// The rules of a manifest.
#[derive(Default)]
pub struct Rules {
    pub http: Vec<Value>,
    pub tcp: Vec<Value>,
}

impl Rules {
    /// The rules of a stored route, unchanged.
    pub fn of(route: &VirtualService) -> Self {
        let list = |rules: &[Rule]| rules.iter().map(|rule| json!(rule)).collect();
        Self {
            http: list(&route.http),
            tcp: list(&route.tcp),
        }
    }

    fn of_kind(&mut self, is_http: bool) -> &mut Vec<Value> {
        if is_http {
            &mut self.http
        } else {
            &mut self.tcp
        }
    }

    pub fn into_spec(self, hosts: &[String]) -> Value {
        let list = |rules: Vec<Value>| Value::from((!rules.is_empty()).then_some(rules));
        object([
            ("hosts", json!(hosts)),
            ("exportTo", json!(["."])),
            ("http", list(self.http)),
            ("tcp", list(self.tcp)),
        ])
    }
}

/// Builds an object by moving its values. `json!` would copy them, and the rules of a large route take megabytes.
pub fn object<const N: usize>(fields: [(&str, Value); N]) -> Value {
    fields.into_iter().collect()
}

/// The share of one of `count` endpoints. Istio up to 1.14 insists on a sum of 100, which more than 100 cannot have.
pub fn weight(index: usize, count: usize) -> usize {
    if count > 100 {
        1
    } else {
        100 / count + usize::from(index < 100 % count)
    }
}

impl Import<'_> {
    /// The sidecars' rules in direct mode.
    pub fn rules_to_backends(&self, backends: &[String]) -> Rules {
        let mut rules = Rules::default();
        for port in &self.ports {
            self.add_sidecar_rules(&mut rules, port, self.split(backends, port), None);
        }
        rules
    }

    /// The sidecars' rules in egress mode. The gateway knows only `hosts`, and tells HTTP ports apart by the Host
    /// header. A header that names such a host and port is passed on for the backend to see, and any other is replaced.
    pub fn rules_to_gateway(&self, gateway: &Gateway, hosts: &[String]) -> Rules {
        let mut rules = Rules::default();
        for port in &self.ports {
            let number = if port.is_http() {
                GATEWAY_HTTP_PORT
            } else {
                port.number
            };
            let route = json!([{"destination": destination(&gateway.host(), number)}]);
            let mut authority = None;
            if port.is_http() {
                let known = |regex| json!({"port": port.number, "authority": {"regex": regex}});
                let matches: Vec<Value> = self
                    .known_authorities(hosts, port)
                    .into_iter()
                    .map(known)
                    .collect();
                rules.http.push(json!({"match": matches, "route": route}));
                authority = hosts.first().map(|host| format!("{host}:{}", port.number));
            }
            self.add_sidecar_rules(&mut rules, port, route, authority);
        }
        rules
    }

    /// The gateway's rules. All HTTP arrives on one port there, so only the Host header still says which port was
    /// meant.
    pub fn rules_at_gateway(&self, backends: &[String]) -> Rules {
        let mut rules = Rules::default();
        for port in &self.ports {
            let condition = match port.is_http() {
                true if self.is_default(port) => Value::Null,
                true => json!([{"authority": {"regex": format!(".*:{}", port.number)}}]),
                false => json!([{"port": port.number}]),
            };
            rules.of_kind(port.is_http()).push(object([
                ("match", condition),
                ("route", self.split(backends, port)),
            ]));
        }
        rules.http.sort_by_key(|rule| rule["match"].is_null());
        rules
    }

    /// Even a lone rule names its ports, or it would also take the other ports of an existing Service.
    fn add_sidecar_rules(
        &self,
        rules: &mut Rules,
        port: &Port,
        route: Value,
        authority: Option<String>,
    ) {
        let access = self.service.access(port, &self.ports);
        let condition: Value = access
            .numbers
            .iter()
            .map(|number| json!({"port": number}))
            .collect();
        let mut rule = object([("match", condition), ("route", route)]);
        if access.needs_both_kinds {
            rules.of_kind(!port.is_http()).push(rule.clone());
        }
        rule["rewrite"] = authority
            .map(|authority| json!({"authority": authority}))
            .into();
        rules.of_kind(port.is_http()).push(rule);
    }

    fn split(&self, backends: &[String], port: &Port) -> Value {
        let share = |(index, host): (usize, &String)| {
            let weight = self.is_weighted().then(|| weight(index, backends.len()));
            json!({"destination": destination(host, port.number), "weight": weight})
        };
        backends.iter().enumerate().map(share).collect()
    }

    /// Whether the gateway takes a Host header without a port to mean this one.
    fn is_default(&self, port: &Port) -> bool {
        let http = self.ports.iter().filter(|port| port.is_http());
        http.min_by_key(|port| port.number != GATEWAY_HTTP_PORT)
            .is_some_and(|default| default.number == port.number)
    }

    /// Regular expressions for the Host headers that lead the gateway to `port`. A host for which there is no room is
    /// replaced like a short name, and so still works.
    fn known_authorities(&self, hosts: &[String], port: &Port) -> Vec<String> {
        let number = port.number;
        let suffix = if self.is_default(port) {
            format!("(:{number})?")
        } else {
            format!(":{number}")
        };
        let mut groups: Vec<String> = Vec::new();
        // A dot is the only character of a host that is special.
        for host in hosts.iter().map(|host| host.replace('.', r"\.")) {
            let has_room = |group: &&mut String| {
                group.len() + host.len() + "(|)".len() + suffix.len() <= MAX_REGEX_BYTES
            };
            match groups.last_mut().filter(has_room) {
                Some(group) => group.extend(["|", &host]),
                None => groups.push(host),
            }
        }
        groups.truncate(MAX_ROUTE_REGEX_BYTES / MAX_REGEX_BYTES / self.ports.len());
        groups
            .into_iter()
            .map(|group| format!("({group}){suffix}"))
            .collect()
    }
}
