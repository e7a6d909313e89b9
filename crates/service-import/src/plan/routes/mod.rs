//! An import's VirtualServices: one that picks an endpoint and, in egress mode, one that leads the sidecars to it. A live
//! route takes up a new destination only once the proxies have had time to learn of it.

mod remainder;
mod rules;

use std::collections::HashMap;

use flotilla_core::{Child, Key, Problem, kind};
use serde_json::{Value, json};

use self::rules::{Rules, object};
use super::claims;
use super::import::{Import, ROUTES_PART, stage};
use super::mode::Gateway;
use super::naming::name_at_gateway;
use super::status::Plan;
use super::stored::{Stored, StoredRoute};
use super::waits::{Drain, Propagation, WAITING_SINCE};
use crate::api::CONTROL_NAMESPACE;

pub(super) fn plan(
    import: &Import<'_>,
    hosts: &[String],
    stored: &Stored<'_, '_>,
    plan: &mut Plan,
) -> Result<(), Problem> {
    let route = stored.route.as_ref().map(|route| &*route.object);
    let mut routes = Routes {
        import,
        hosts,
        stored,
        propagation: Propagation::new(import.switch_wait, route, stored.context.now()),
        can_wait: !import.switch_wait.is_zero() && remainder::is_live(import, stored),
    };
    match &import.gateway {
        None if import.endpoints.is_empty() => {}
        None => routes.direct(plan),
        Some(gateway) => {
            if !import.endpoints.is_empty() {
                routes.at_gateway(gateway, plan)?;
            }
            routes.through_gateway(gateway, plan);
        }
    }
    Ok(())
}

struct Routes<'a, 'c> {
    import: &'a Import<'a>,
    hosts: &'a [String],
    stored: &'a Stored<'a, 'c>,
    propagation: Propagation,
    /// Whether the sidecars' route, as it is, still reaches an endpoint. If not, waiting would gain nothing.
    can_wait: bool,
}

impl Routes<'_, '_> {
    fn direct(mut self, plan: &mut Plan) {
        let (import, stored) = (self.import, self.stored);
        let backends = self.known_backends(stored.route.as_ref(), plan);
        if let Some(old) = &stored.gateway_route {
            let is_in_use = stored.gateway_in_use().is_some();
            let is_held = is_in_use && backends.is_empty();
            import.drain.retire(&old.object, is_in_use, plan);
            if let Some(rules) = is_held
                .then(|| remainder::of(old, import, stored))
                .flatten()
            {
                let mut spec = rules.into_spec(&old.spec.hosts);
                spec["gateways"] = json!(old.spec.gateways);
                plan.apply(self.child(&old.object.key, spec, None).stage(stage::FIRST));
            }
        }
        if backends.is_empty() {
            return self.hold(plan);
        }
        let stage = self.stage_for(&backends, stored.route.as_ref());
        let spec = import.rules_to_backends(&backends).into_spec(self.hosts);
        self.apply_to_sidecars(spec, stage, true, plan);
    }

    fn at_gateway(&mut self, gateway: &Gateway, plan: &mut Plan) -> Result<(), Problem> {
        let (import, stored) = (self.import, self.stored);
        let old = stored.gateway_route.as_ref();
        let mut backends = self.known_backends(old, plan);
        let held = old
            .filter(|_| backends.is_empty())
            .and_then(|old| remainder::of(old, import, stored));
        let (rules, stage) = match held {
            Some(rules) => (rules, stage::FIRST),
            None if backends.is_empty() && old.is_none() => return Ok(()),
            None => {
                if backends.is_empty() {
                    backends = import.backends();
                }
                (
                    import.rules_at_gateway(&backends),
                    self.stage_for(&backends, old),
                )
            }
        };
        let (old_host, old_gateway) = old
            .map(|old| self.draining(old, gateway, plan))
            .transpose()?
            .unwrap_or_default();
        let mut spec = rules.into_spec(
            &old_host
                .into_iter()
                .chain(self.hosts.iter().cloned())
                .collect::<Vec<_>>(),
        );
        spec["gateways"] = [gateway.reference()]
            .into_iter()
            .chain(old_gateway)
            .collect();

        let wanted = name_at_gateway(&import.resource.key);
        let name = match import.exporter_route {
            Some(_) => stored.unique(&wanted, ""),
            None => stored.name(kind::VIRTUAL_SERVICE, CONTROL_NAMESPACE, &wanted)?,
        };
        plan.apply(
            self.child(&Key::new(CONTROL_NAMESPACE, &name), spec, None)
                .stage(stage),
        );
        Ok(())
    }

    /// Returns the old host and the old gateway that the gateway's route keeps until no sidecar can need them. The host
    /// is the route's first, which sidecars write into requests. The gateway is that of an earlier Slice, and is
    /// dropped if the route gains a host, because no new host was checked against the claims on it.
    fn draining(
        &self,
        old: &StoredRoute,
        gateway: &Gateway,
        plan: &mut Plan,
    ) -> Result<(Option<String>, Option<String>), Problem> {
        let mut host = old
            .spec
            .hosts
            .first()
            .filter(|host| !claims::includes(self.hosts, host));
        if host
            .map(|host| claims::is_wanted_by_another(gateway, host, self.stored.context))
            .transpose()?
            == Some(true)
        {
            host = None;
        }
        let in_use = self
            .stored
            .gateway_in_use()
            .filter(|used| used.name != gateway.name && old.is_bound_to(used));
        let earlier = old
            .spec
            .gateways
            .iter()
            .filter_map(|it| Gateway::from_reference(it))
            .find(|it| it.name != gateway.name);
        let sidecars = self
            .stored
            .route
            .as_ref()
            .and_then(|route| route.spec.hosts.first());
        let is_in_use = in_use.is_some() || (host.is_some() && host == sidecars);
        let earlier = in_use.or(earlier).filter(|_| old.has_hosts(self.hosts));
        if host.is_none() && earlier.is_none() {
            Drain::reset(&old.object, plan);
        } else if self.import.drain.retains(&old.object, is_in_use, plan) {
            return Ok((host.cloned(), earlier.map(|earlier| earlier.reference())));
        }
        Ok((None, None))
    }

    fn through_gateway(mut self, gateway: &Gateway, plan: &mut Plan) {
        let (import, stored, hosts) = (self.import, self.stored, self.hosts);
        let ports = import.port_numbers();
        let is_served = stored.gateway_route.as_ref().is_some_and(|route| {
            let served = route.destinations.iter().map(|(_, port)| *port).collect();
            route.is_bound_to(gateway) && route.has_hosts(hosts) && ports.is_subset(&served)
        });
        let is_sent_there = stored
            .gateway_in_use()
            .is_some_and(|used| used.name == gateway.name)
            && stored
                .route
                .as_ref()
                .is_some_and(|route| route.has_hosts(hosts) && route.spec.matches_ports(&ports));
        if self.can_wait && !(is_served && is_sent_there) {
            let subject = format!("{} {hosts:?} {ports:?}", gateway.name);
            if !self.propagation.is_over(&subject, is_served, plan) {
                return self.hold(plan);
            }
        }
        let spec = import.rules_to_gateway(gateway, hosts).into_spec(hosts);
        self.apply_to_sidecars(spec, stage::TO_GATEWAY, true, plan);
    }

    /// The hosts that the route which picks an endpoint may lead to by now.
    fn known_backends(
        &mut self,
        backend_route: Option<&StoredRoute>,
        plan: &mut Plan,
    ) -> Vec<String> {
        let (import, mut backends) = (self.import, self.import.backends());
        if self.can_wait {
            let (namespace, ports) = (import.backend_namespace(), import.port_numbers());
            let served = self.stored.served_in(namespace);
            let all_exist = backends.iter().all(|host| import.is_among(host, &served));
            backends.retain(|host| {
                backend_route.is_some_and(|route| import.is_among(host, &route.destinations))
                    || self.propagation.is_over(
                        &format!("{namespace} {host} {ports:?}"),
                        all_exist,
                        plan,
                    )
            });
        }
        // A reordered list is no reason to push new configuration to every proxy.
        let order = backend_route
            .into_iter()
            .flat_map(|route| route.spec.destinations());
        let places: HashMap<&str, usize> = order.map(|(host, _)| host).zip(0..).collect();
        if places.len() == backends.len()
            && backends.iter().all(|host| places.contains_key(&**host))
        {
            backends.sort_by_key(|host| places.get(&**host).copied());
        }
        backends
    }

    /// A route that gains no destination is written without waiting for the entries, so that a refused entry does not
    /// delay the withdrawal of an endpoint.
    fn stage_for(&self, backends: &[String], backend_route: Option<&StoredRoute>) -> u8 {
        let has_all = |route: &StoredRoute| {
            backends
                .iter()
                .all(|host| self.import.is_among(host, &route.destinations))
        };
        if backend_route.is_some_and(has_all) {
            stage::FIRST
        } else {
            stage::TO_BACKENDS
        }
    }

    /// Applies the sidecars' route as it is stored, without the endpoints that have been withdrawn.
    fn hold(self, plan: &mut Plan) {
        let Some(route) = &self.stored.route else {
            return;
        };
        let rules = remainder::of(route, self.import, self.stored)
            .unwrap_or_else(|| Rules::of(&route.spec));
        self.apply_to_sidecars(
            rules.into_spec(&route.spec.hosts),
            stage::FIRST,
            false,
            plan,
        );
    }

    fn apply_to_sidecars(self, spec: Value, stage: u8, is_moving: bool, plan: &mut Plan) {
        let clocks = self.propagation.annotation(is_moving);
        plan.apply(
            self.child(&self.import.resource.key, spec, clocks)
                .stage(stage),
        );
    }

    fn child(&self, key: &Key, spec: Value, clocks: Option<String>) -> Child {
        let (namespace, name) = (&key.namespace, &key.name);
        let metadata = json!({"name": **name, "annotations": clocks.map(|clocks| json!({WAITING_SINCE: clocks}))});
        // While someone else's route has this name, ours cannot be written. It gets a part of its own, so that this
        // failure does not keep old objects from being pruned.
        let is_taken = self
            .stored
            .context
            .is_taken(kind::VIRTUAL_SERVICE, namespace, name);
        Child::new(
            kind::VIRTUAL_SERVICE,
            object([("metadata", metadata), ("spec", spec)]),
        )
        .in_namespace(namespace)
        .part(if is_taken { "clash" } else { ROUTES_PART })
    }
}
