//! Follows a request from proxy to proxy, as the configuration that istiod derives from some objects would.

use std::collections::BTreeMap;

use flotilla_core::shapes::json::{count, items, text};
use serde_json::Value;

use super::hosts::covers;
use super::registry::{self, Protocol, ServicePort, full_host, hosts, is_visible, namespace};
use super::rules::{self, Rule};
use super::{Outcome, Request};

/// Where a request enters the mesh.
#[derive(Clone, Copy, Debug)]
pub enum Proxy<'a> {
    /// A sidecar in this namespace.
    Sidecar(&'a str),
    /// The Gateway `NAMESPACE/NAME`. Its pods run in that namespace, and it takes every host.
    Gateway(&'a str),
}

impl<'a> Proxy<'a> {
    fn namespace(self) -> &'a str {
        match self {
            Self::Sidecar(namespace) => namespace,
            Self::Gateway(reference) => reference.split('/').next().unwrap_or_default(),
        }
    }

    fn is_bound_to(self, route: &Value) -> bool {
        let mut gateways = items(&route["spec"]["gateways"]).map(text);
        match self {
            Self::Sidecar(_) => gateways.len() == 0 || gateways.any(|gateway| gateway == "mesh"),
            Self::Gateway(wanted) => {
                gateways.any(|it| it == wanted || format!("{}/{it}", namespace(route)) == wanted)
            }
        }
    }
}

/// Services, ServiceEntries and VirtualServices. Other kinds are ignored.
pub struct Mesh {
    /// These are sorted by age, the oldest first.
    objects: Vec<Value>,
    /// The Gateway behind each Service that has one, by the Service's host.
    gateways: BTreeMap<String, String>,
}

impl Mesh {
    /// Objects without a `creationTimestamp` count as made in the given order.
    pub fn new<'a>(objects: impl IntoIterator<Item = &'a Value>) -> Self {
        let mut objects: Vec<Value> = objects.into_iter().cloned().collect();
        objects.sort_by_key(|object| {
            let created = object["metadata"]["creationTimestamp"].as_str();
            created.map(|at| {
                (
                    at.to_owned(),
                    format!(
                        "{}.{}",
                        text(&object["metadata"]["name"]),
                        namespace(object)
                    ),
                )
            })
        });
        Self {
            objects,
            gateways: BTreeMap::new(),
        }
    }

    /// Puts the Gateway `NAMESPACE/NAME` behind the Service of that name, so that a route to the Service goes on there.
    pub fn with_gateway(mut self, reference: &str) -> Self {
        let (namespace, name) = reference.split_once('/').unwrap();
        self.gateways
            .insert(full_host(name, namespace), reference.to_owned());
        self
    }

    /// Where a request, or a URL, ends up.
    pub fn send(&self, from: Proxy<'_>, request: impl Into<Request>) -> Outcome {
        let request = request.into();
        let outcome = match from {
            Proxy::Sidecar(_) => self.at_sidecar(from, &request),
            Proxy::Gateway(_) => self.at_gateway(from, &request),
        };
        outcome.unwrap_or_else(|outcome| outcome)
    }

    fn at_sidecar(&self, sidecar: Proxy<'_>, request: &Request) -> Result<Outcome, Outcome> {
        let (from, services) = (sidecar.namespace(), self.services(sidecar, request.port));
        let dialled = services
            .iter()
            .find(|service| service.is_dialled_as(&request.target, from));
        match dialled.map(|service| (service, service.protocol)) {
            Some((service, Protocol::Tcp)) => {
                let route = self.sidecar_route(sidecar, &service.host);
                return match rules::select(route.as_slice(), false, request) {
                    Some(rule) => self.follow(sidecar, &rule, request),
                    None => self.deliver(sidecar, &service.host, request),
                };
            }
            Some((_, Protocol::Other)) => return Err(failed("the port is taken for TLS or UDP")),
            Some((_, Protocol::Sniffed)) if !request.is_http => {
                return Err(failed("the port is sniffed"));
            }
            _ if !request.is_http => return Ok(Outcome::PassedThrough),
            _ => {}
        }
        // HTTP is told apart by its Host header alone.
        let (host, mut services) = (request.host(), services);
        services.retain(|service| {
            service.protocol == Protocol::Http || service.is_dialled_as(&request.target, from)
        });
        let named = services
            .iter()
            .find(|service| service.host == host || service.is_dialled_as(&host, from));
        // A host that is no service gets the HTTP ports of the services in the same VirtualService, or else port 80.
        let has_port = |route: &&Value| {
            let routed = hosts(route);
            request.port == 80
                || services
                    .iter()
                    .any(|service| routed.iter().any(|it| covers(it, &service.host)))
        };
        match (
            self.sidecar_route(sidecar, named.map_or(&host, |service| &service.host))
                .filter(has_port),
            named,
        ) {
            (Some(route), _) if rules::any_for_port(route, request.port) => self.follow(
                sidecar,
                &rules::select(&[route], true, request).ok_or(Outcome::NotFound)?,
                request,
            ),
            (_, Some(service)) => self.deliver(sidecar, &service.host, request),
            (_, None) => Ok(Outcome::PassedThrough),
        }
    }

    /// Sidecars merge nothing: one VirtualService has the host, and their own namespace's comes first.
    fn sidecar_route(&self, sidecar: Proxy<'_>, host: &str) -> Option<&Value> {
        self.routes(sidecar, host)
            .into_iter()
            .min_by_key(|route| namespace(route) != sidecar.namespace())
    }

    fn at_gateway(&self, gateway: Proxy<'_>, request: &Request) -> Result<Outcome, Outcome> {
        let (Proxy::Gateway(name) | Proxy::Sidecar(name)) = gateway;
        let request = &Request {
            gateway: name.to_owned(),
            ..request.clone()
        };
        // Only port 80 of a gateway behind a Service is HTTP. On any other, the port alone picks the rule.
        let is_behind_service = matches!(gateway, Proxy::Gateway(it) if self.gateways.values().any(|known| known == it));
        let rule = if request.port == 80 || !is_behind_service {
            let routes = if request.is_http {
                self.routes(gateway, &request.host())
            } else {
                Vec::new()
            };
            rules::select(&routes, true, request).ok_or(Outcome::NotFound)?
        } else {
            let routes: Vec<&Value> = self.bound_routes(gateway).collect();
            rules::select(&routes, false, request)
                .ok_or_else(|| failed("the gateway has no rule for the port"))?
        };
        self.follow(gateway, &rule, request)
    }

    fn bound_routes(&self, proxy: Proxy<'_>) -> impl Iterator<Item = &Value> {
        let routes = self
            .objects
            .iter()
            .filter(|object| object["kind"] == "VirtualService");
        routes.filter(move |route| proxy.is_bound_to(route) && is_visible(route, proxy.namespace()))
    }

    /// The VirtualServices that name `host` most exactly. They shadow those with a wider wildcard.
    fn routes(&self, proxy: Proxy<'_>, host: &str) -> Vec<&Value> {
        let exactness = |route: &Value| {
            hosts(route)
                .iter()
                .filter(|it| covers(it, host))
                .map(|it| (!it.starts_with('*'), it.len()))
                .max()
        };
        let best = self.bound_routes(proxy).filter_map(exactness).max();
        self.bound_routes(proxy)
            .filter(|route| best.is_some() && exactness(route) == best)
            .collect()
    }

    /// Services come before the entries of the same host or address.
    fn services(&self, proxy: Proxy<'_>, port: u16) -> Vec<ServicePort<'_>> {
        let visible = self
            .objects
            .iter()
            .filter(|object| is_visible(object, proxy.namespace()));
        let mut services: Vec<_> = visible
            .flat_map(|object| registry::ports_of(object, port))
            .collect();
        services.sort_by_key(ServicePort::is_entry);
        services
    }

    fn follow(
        &self,
        proxy: Proxy<'_>,
        rule: &Rule<'_>,
        request: &Request,
    ) -> Result<Outcome, Outcome> {
        if let Some(uri) = rule.body["redirect"]["uri"].as_str() {
            return Ok(Outcome::Redirected(uri.to_owned()));
        }
        let targets = || items(&rule.body["route"]);
        let weight = |target: &Value| {
            if targets().len() == 1 {
                1.0
            } else {
                count(&target["weight"]) as f64
            }
        };
        let total: f64 = targets().map(weight).sum();
        let (mut all, mut seen) = (BTreeMap::new(), (String::new(), String::new()));
        for target in targets().filter(|target| weight(target) > 0.0) {
            let host = full_host(
                text(&target["destination"]["host"]),
                namespace(rule.virtual_service),
            );
            let port = target["destination"]["port"]["number"]
                .as_u64()
                .map_or(request.port, |it| it.try_into().unwrap());
            let outcome = self.deliver(
                proxy,
                &host,
                &Request {
                    port,
                    ..rule.rewritten(request)
                },
            )?;
            let Outcome::Delivered {
                shares,
                authority,
                path,
            } = outcome
            else {
                return Ok(outcome);
            };
            for (backend, share) in shares {
                *all.entry(backend).or_default() += share * weight(target) / total;
            }
            seen = (authority, path);
        }
        Ok(Outcome::Delivered {
            shares: all,
            authority: seen.0,
            path: seen.1,
        })
    }

    /// A local Service that is not among the objects is taken to exist.
    fn deliver(&self, proxy: Proxy<'_>, host: &str, request: &Request) -> Result<Outcome, Outcome> {
        let mut services = self.services(proxy, request.port);
        services.retain(|service| service.host == host);
        let is_listed = |object: &Value| {
            object["kind"] == "Service"
                && full_host(text(&object["metadata"]["name"]), namespace(object)) == host
        };
        let is_assumed =
            host.ends_with(".svc.cluster.local") && !self.objects.iter().any(is_listed);
        let backends: Vec<String> = match is_assumed {
            true => vec![format!("{host}:{}", request.port)],
            false => services.iter().flat_map(ServicePort::backends).collect(),
        };
        if backends.is_empty() {
            return Err(failed(&format!("{host}:{} has no backend", request.port)));
        }
        if let (Proxy::Sidecar(_), Some(gateway)) = (proxy, self.gateways.get(host)) {
            return self.at_gateway(Proxy::Gateway(gateway), request);
        }
        let mut shares = BTreeMap::new();
        for backend in &backends {
            *shares.entry(backend.clone()).or_default() += 100.0 / backends.len() as f64;
        }
        Ok(Outcome::Delivered {
            shares,
            authority: request.authority.clone(),
            path: request.path.clone(),
        })
    }
}

fn failed(cause: &str) -> Outcome {
    Outcome::Failed(cause.to_owned())
}
