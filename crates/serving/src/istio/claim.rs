//! Which requests a VirtualService asks for, and the index that finds the others which ask for some of the same.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use flotilla_core::shapes::istio::service_host;
use flotilla_core::{Context, Object, Problem};

use super::view::{VirtualService, virtual_services};
use crate::kinds::SERVING;

/// The gateway that stands for all sidecars.
pub const MESH: &str = "mesh";
pub const DEFAULT_CLUSTER_DOMAIN: &str = "cluster.local";
/// Annotation on a VirtualService: each `[gateway, host, prefix]` that it leaves to another.
pub const YIELDS: &str = "flotilla.dev/yields";
/// Deeper paths share the terms of this depth, which bounds the index.
const INDEXED_SEGMENTS: usize = 8;

/// A gateway, and a host on it.
pub type Place<'a> = (&'a str, &'a str);

/// A value in the index of claims.
#[derive(Hash)]
pub enum Term {
    /// The claim is for exactly this prefix.
    At { host: String, path: String },
    /// The claim is for a prefix below this path.
    Under { host: String, path: String },
    /// The claim is for any prefix but `/`.
    BelowRoot { host: String },
    /// The claim is for this host in the sidecars of a namespace.
    Mesh { namespace: String, host: String },
}

impl Term {
    fn at(host: &str, path: &str) -> Self {
        Self::At {
            host: host.to_owned(),
            path: path.to_owned(),
        }
    }

    fn under(host: &str, path: &str) -> Self {
        Self::Under {
            host: host.to_owned(),
            path: path.to_owned(),
        }
    }
}

#[derive(Debug)]
pub struct Claim {
    pub namespace: String,
    /// Each is `NAMESPACE/NAME`, or [`MESH`].
    pub gateways: BTreeSet<String>,
    /// Short names are completed, as Istio completes them.
    pub hosts: BTreeSet<String>,
    /// It has no trailing slash, so that of `/` is empty.
    pub prefix: String,
}

impl Claim {
    pub fn new(namespace: &str, gateways: &[String], hosts: &[String], prefix: &str) -> Self {
        let complete = |host: &String| match host == "*" || host.contains('.') {
            true => host.clone(),
            false => service_host(host, namespace, DEFAULT_CLUSTER_DOMAIN),
        };
        Self {
            namespace: namespace.to_owned(),
            gateways: gateways
                .iter()
                .map(|gateway| qualified(gateway, namespace))
                .collect(),
            hosts: hosts.iter().map(complete).collect(),
            prefix: prefix.trim_end_matches('/').to_owned(),
        }
    }

    pub fn of(route: &VirtualService) -> Self {
        let spec = &route.spec;
        Self::new(
            route.namespace(),
            &spec.gateways,
            &spec.hosts,
            spec.prefix().unwrap_or_default(),
        )
    }

    pub fn has(&self, (gateway, host): Place<'_>) -> bool {
        self.gateways.contains(gateway) && self.hosts.contains(host)
    }

    /// The places where a gateway merges the two.
    pub fn shared_places<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = Place<'a>> {
        let gateways = self
            .gateways
            .intersection(&other.gateways)
            .filter(|gateway| *gateway != MESH);
        gateways.flat_map(|gateway| {
            self.hosts
                .intersection(&other.hosts)
                .map(move |host| (&**gateway, &**host))
        })
    }

    /// The routes of other resources that may overlap with this claim, the oldest first.
    pub fn neighbours(&self, context: &Context<'_>) -> Vec<Published> {
        Self::find(self.search_terms(), context)
    }

    /// The routes of other resources for its hosts and any prefix but `/`, the oldest first.
    pub fn neighbours_below_root(&self, context: &Context<'_>) -> Vec<Published> {
        let hosts = self.hosts.iter().cloned();
        Self::find(
            hosts.map(|host| Term::BelowRoot { host }).collect(),
            context,
        )
    }

    fn find(terms: Vec<Term>, context: &Context<'_>) -> Vec<Published> {
        let found = terms.into_iter().flat_map(|term| {
            context
                .optional(|| context.find(&virtual_services(), by_claim, term))
                .value
        });
        let others = found
            .filter(|route| !route.meta.deleting && !route.meta.is_owned_by(context.resource()));
        let distinct: BTreeMap<_, _> = others
            .map(|route| (route.meta.key.clone(), route))
            .collect();
        let mut neighbours: Vec<_> = distinct.into_values().map(Published::new).collect();
        neighbours.sort_by(|a, b| a.age().cmp(&b.age()));
        neighbours
    }

    /// The terms that a claim is indexed under.
    pub fn index_terms(&self) -> Vec<Term> {
        let paths = self.indexed_paths();
        let mut terms = Vec::new();
        if let Some((own, outer)) = paths.split_last() {
            for host in &self.hosts {
                terms.push(Term::at(host, own));
                terms.extend((!own.is_empty()).then(|| Term::BelowRoot { host: host.clone() }));
                terms.extend(
                    outer
                        .iter()
                        .map(|path| Term::under(host, path))
                        .chain(self.mesh_term(host)),
                );
            }
        }
        terms
    }

    /// The terms that find the claims which may overlap with this one.
    pub fn search_terms(&self) -> Vec<Term> {
        let paths = self.indexed_paths();
        let terms = self.hosts.iter().flat_map(|host| {
            let outer = paths.iter().map(move |path| Term::at(host, path));
            outer
                .chain(paths.last().map(|path| Term::under(host, path)))
                .chain(self.mesh_term(host))
        });
        terms.collect()
    }

    /// The prefix and those that enclose it, the shortest first. `/` encloses nothing, as it is tried last.
    fn indexed_paths(&self) -> Vec<&str> {
        let ends = self
            .prefix
            .match_indices('/')
            .skip(1)
            .map(|(at, _)| at)
            .chain([self.prefix.len()]);
        ends.take(INDEXED_SEGMENTS)
            .map(|end| &self.prefix[..end])
            .collect()
    }

    fn mesh_term(&self, host: &str) -> Option<Term> {
        self.gateways.contains(MESH).then(|| Term::Mesh {
            namespace: self.namespace.clone(),
            host: host.to_owned(),
        })
    }
}

/// A VirtualService of ours, as the cluster has it.
pub struct Published {
    pub object: Arc<Object>,
    pub claim: Claim,
    yields: Vec<(String, String, String)>,
}

impl Published {
    pub fn new(route: VirtualService) -> Self {
        let yields = route
            .annotation(YIELDS)
            .and_then(|list| serde_json::from_str(list).ok())
            .unwrap_or_default();
        Self {
            claim: Claim::of(&route),
            yields,
            object: route.meta,
        }
    }

    pub fn precedes(&self, other: &Self) -> bool {
        self.age() < other.age()
    }

    pub fn yields(&self, place: Place<'_>, path: &str) -> bool {
        self.yields
            .iter()
            .any(|(gateway, host, prefix)| place == (gateway, host) && encloses(prefix, path))
    }

    /// The order in which Istio tries VirtualServices.
    fn age(&self) -> impl Ord {
        (
            self.object.created(),
            self.object.name(),
            self.object.namespace(),
        )
    }
}

/// Whether the route for `prefix`, if it is tried first, takes all requests for `path`.
pub fn encloses(prefix: &str, path: &str) -> bool {
    path.strip_prefix(prefix)
        .is_some_and(|rest| rest.is_empty() || (rest.starts_with('/') && !prefix.is_empty()))
}

pub fn belongs_to_serving(route: &Object) -> bool {
    route
        .controller()
        .is_some_and(|(kind, _)| kind == SERVING.name)
}

/// The hosts, but for `*`, that Servings name on a gateway.
pub fn named_hosts(gateway: &str, context: &Context<'_>) -> Result<BTreeSet<String>, Problem> {
    let gateway = qualified(gateway, context.resource().namespace());
    let routes = context
        .optional(|| context.find(&virtual_services(), by_gateway_with_named_hosts, gateway))
        .last_known()?;
    Ok(routes
        .iter()
        .flatten()
        .flat_map(|route| Claim::of(route).hosts)
        .collect())
}

fn by_claim(route: &VirtualService) -> Vec<Term> {
    Claim::of(route).index_terms()
}

/// The gateways on which a Serving's route names its hosts.
fn by_gateway_with_named_hosts(route: &VirtualService) -> Vec<String> {
    let claim = Claim::of(route);
    if !belongs_to_serving(&route.meta) || claim.hosts.contains("*") {
        return Vec::new();
    }
    claim
        .gateways
        .into_iter()
        .filter(|gateway| gateway != MESH)
        .collect()
}

/// Istio also takes a bare name, which is in the route's namespace, and the older form `NAME.NAMESPACE`.
fn qualified(gateway: &str, namespace: &str) -> String {
    let mut labels = gateway.split('.');
    match gateway.split_once('/') {
        None if gateway == MESH => gateway.to_owned(),
        None => format!(
            "{1}/{0}",
            labels.next().unwrap_or_default(),
            labels.next().unwrap_or(namespace)
        ),
        Some((".", name)) => format!("{namespace}/{name}"),
        Some(_) => gateway.to_owned(),
    }
}
