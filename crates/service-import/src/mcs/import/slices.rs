//! Reads a source's slices, or our stored copies in their place, and keeps what this import can use of them.

use std::net::IpAddr;

use flotilla_core::{Cached, Context, Key, Problem, names};

use super::service::Derived;
use super::status::Plan;
use crate::mcs::settings::Settings;
use crate::mcs::sources::SourceCluster;
use crate::mcs::views::{
    Conditions, Endpoint, EndpointSlice, Family, Port, SERVICE_NAME, SOURCE_CLUSTER,
    imported_slices,
};

/// An annotation of a copy whose endpoints are the last resort. All of them were ready at their source.
pub const LAST_RESORT: &str = "flotilla.dev/last-resort";
/// An annotation of a copy: for each of its ports the Service's number, by which it is matched again if names change.
pub const SERVICE_PORTS: &str = "flotilla.dev/service-ports";

/// The limits for one service in one cluster.
const MAX_ENDPOINTS: usize = 5000;
const MAX_SLICES: usize = 500;

pub struct Slice<'a> {
    /// The name of our copy.
    pub name: String,
    pub source: &'a SourceCluster<'a>,
    pub family: Family,
    /// Each port of the derived Service that these endpoints serve, with the number on which they do.
    pub ports: Vec<(&'a Port, u16)>,
    pub endpoints: Vec<Endpoint>,
    pub is_last_resort: bool,
}

impl Slice<'_> {
    pub fn ready(&self) -> impl Iterator<Item = &Endpoint> {
        self.endpoints.iter().filter(|it| it.conditions.is_ready())
    }
}

/// The import's copies. Those that a restore has left without an owner are adopted, so that they stand in or are pruned.
pub fn stored(context: &Context<'_>) -> Result<Vec<Cached>, Problem> {
    fn by_import(slice: &Cached) -> Vec<Key> {
        Vec::from_iter(
            slice
                .label(SERVICE_NAME)
                .map(|it| Key::new(slice.namespace(), it)),
        )
    }
    let source = imported_slices().metadata();
    for slice in context.find(&source, by_import, context.resource().key.clone())? {
        context.child(&source, slice.name())?;
    }
    context.children(&source)
}

/// Returns the slices of one source. What is wrong with them is a warning, so that it harms no other source.
pub fn of<'a>(
    source: &'a SourceCluster<'a>,
    stored: &[Cached],
    derived: &'a Derived<'_>,
    settings: &Settings,
    context: &Context<'_>,
    plan: &mut Plan,
) -> Result<Vec<Slice<'a>>, Problem> {
    let (service, cluster) = (&context.resource().key, source.cluster.as_str());
    let read: Box<dyn Iterator<Item = Result<Read, Problem>>> = if source.is_read {
        let listed = settings.set.slices_of(context, cluster, service)?;
        Box::new(listed.map(|slice| Ok(Read::listed(slice?, source, service))))
    } else {
        let copies = stored.iter();
        let copies = copies.filter(|copy| copy.label(SOURCE_CLUSTER) == Some(cluster));
        Box::new(copies.map(Read::stored))
    };
    let (mut slices, mut count, mut fault) = (Vec::new(), 0, None);
    for read in read {
        let mut slice = match read.map(|read| read.into_slice(source, derived)) {
            Ok(Some(slice)) => slice,
            Ok(None) => continue,
            Err(problem) => {
                fault.get_or_insert(problem.message);
                continue;
            }
        };
        count += slice.endpoints.len();
        if count > MAX_ENDPOINTS || slices.len() == MAX_SLICES {
            fault = Some(format!(
                "the limit is {MAX_ENDPOINTS} endpoints in {MAX_SLICES} slices"
            ));
            break;
        }
        for endpoint in &mut slice.endpoints {
            endpoint.addresses.retain(|address| {
                let cause = address_fault(address, slice.family, source);
                fault = fault
                    .take()
                    .or_else(|| Some(format!("{address} {}", cause?)));
                cause.is_none()
            });
        }
        slice.endpoints.retain(|it| !it.addresses.is_empty());
        slices.push(slice);
    }
    if let Some(fault) = fault {
        plan.warn(
            "EndpointSkipped",
            format!("endpoints of {cluster} are skipped: {fault}"),
        );
    }
    Ok(slices)
}

/// The API server would refuse a whole slice for one address that is not a pod's.
fn address_fault(
    address: &str,
    family: Family,
    source: &SourceCluster<'_>,
) -> Option<&'static str> {
    let is_usable = |address: &IpAddr| {
        let fits = match address {
            IpAddr::V4(v4) => family == Family::IPv4 && !v4.is_link_local(),
            IpAddr::V6(v6) => {
                family == Family::IPv6
                    && !v6.is_unicast_link_local()
                    && v6.to_ipv4_mapped().is_none()
            }
        };
        fits && !(address.is_loopback() || address.is_unspecified() || address.is_multicast())
    };
    match address.parse().ok().filter(is_usable) {
        None => Some("is not an address that a pod can have"),
        Some(address) if source.member.is_some_and(|member| member.allows(address)) => None,
        Some(_) => Some("is outside the cidrs of the peer's Secret"),
    }
}

/// A slice in the form that a source's and a stored one have in common.
struct Read {
    name: String,
    slice: EndpointSlice,
    /// For each of its ports, the number that the source's Service has for it.
    numbers: Vec<Option<u16>>,
}

impl Read {
    fn listed(slice: Cached<EndpointSlice>, source: &SourceCluster<'_>, service: &Key) -> Self {
        let stem = format!("{}-{}", service.name, source.cluster);
        let identity = format!("{}/{}/{}", service.name, source.cluster, slice.name());
        let offered = &source.offer.properties.spec.ports;
        let numbers = slice.ports.iter().map(|port| {
            let is_it = |it: &&Port| it.name == port.name && it.protocol == port.protocol;
            offered.iter().find(is_it).map(|it| it.port)
        });
        Self {
            name: names::hashed(&stem, &identity),
            numbers: numbers.collect(),
            slice: slice.into_view(),
        }
    }

    fn stored(copy: &Cached) -> Result<Self, Problem> {
        let mut slice: EndpointSlice = copy.meta.decode()?;
        if copy.annotation(LAST_RESORT).is_some() {
            for endpoint in &mut slice.endpoints {
                endpoint.conditions = Conditions::READY;
            }
        }
        let numbers = copy
            .annotation(SERVICE_PORTS)
            .unwrap_or_default()
            .split(',');
        Ok(Self {
            name: copy.name().to_owned(),
            numbers: numbers.map(|number| number.parse().ok()).collect(),
            slice,
        })
    }

    /// A port is matched by its protocol and number, so that it reaches only the clusters that expose it. Returns `None`
    /// for a slice of a family that the import lacks.
    fn into_slice<'a>(
        self,
        source: &'a SourceCluster<'a>,
        derived: &'a Derived<'_>,
    ) -> Option<Slice<'a>> {
        let family = self.slice.family();
        let family = family.filter(|it| derived.spec.ip_families.contains(it))?;
        let ports = self
            .slice
            .ports
            .iter()
            .zip(self.numbers)
            .filter_map(|(port, number)| {
                let (number, target) = (number?, u16::try_from(port.port?).ok()?);
                let merged = derived
                    .ports
                    .iter()
                    .find(|it| it.is(&port.protocol, number))?;
                (target > 0).then_some((merged, target))
            });
        Some(Slice {
            name: self.name,
            source,
            family,
            ports: ports.collect(),
            endpoints: self.slice.endpoints,
            is_last_resort: false,
        })
    }
}
