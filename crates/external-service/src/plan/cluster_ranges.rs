//! The address ranges of the cluster's own Services and pods.

use std::net::IpAddr;

use flotilla_core::{Availability, Cached, Context, Kind, Source, kind};
use ipnet::IpNet;
use serde::{Deserialize, Serialize};

pub fn service_cidrs() -> Source<ServiceCidrView> {
    Source::new(kind::SERVICE_CIDR)
        .keys_starting(&[])
        .optional()
        .skipping_unreadable()
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
pub struct ServiceCidrView {
    spec: ServiceCidrSpec,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
struct ServiceCidrSpec {
    cidrs: Vec<String>,
}

pub fn nodes() -> Source<NodeView> {
    Source::new(kind::NODE)
        .keys_starting(&[])
        .optional()
        .skipping_unreadable()
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
pub struct NodeView {
    spec: NodeSpec,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
struct NodeSpec {
    #[serde(rename = "podCIDRs")]
    pod_cidrs: Vec<String>,
}

impl NodeView {
    fn pod_ranges(&self) -> impl Iterator<Item = IpNet> {
        parse(&self.spec.pod_cidrs)
    }
}

fn parse(cidrs: &[String]) -> impl Iterator<Item = IpNet> {
    cidrs.iter().filter_map(|cidr| cidr.parse().ok())
}

/// Where a pod range lies. Nodes are indexed by this, so that a plan neither reads them all nor is woken by each.
#[derive(Hash)]
enum Location {
    InBlock(IpNet),
    AcrossBlocks,
}

fn by_location(node: &Cached<NodeView>) -> Vec<Location> {
    let locate = |range: IpNet| match block(range.addr()) {
        block if block.contains(&range) => Location::InBlock(block),
        _ => Location::AcrossBlocks,
    };
    node.pod_ranges().map(locate).collect()
}

/// The block around an address. It has room for 256 nodes with ranges of the usual size.
fn block(address: IpAddr) -> IpNet {
    IpNet::new(address, if address.is_ipv4() { 16 } else { 56 })
        .map_or(address.into(), |block| block.trunc())
}

pub struct ClusterRanges<'a> {
    pub services: Vec<IpNet>,
    /// Returns the pod ranges that may hold an address.
    pub pods_near: Box<dyn Fn(IpAddr) -> Vec<IpNet> + 'a>,
    /// A kind whose watch is failing, so that some ranges may be missing.
    pub unknown: Option<&'static Kind>,
}

impl<'a> ClusterRanges<'a> {
    pub fn read(context: &'a Context<'_>) -> Self {
        let nodes = nodes();
        let nodes_at =
            move |location| context.optional(|| context.find(&nodes, by_location, location));
        let services = context.optional(|| context.list(&service_cidrs()));
        let wide = nodes_at(Location::AcrossBlocks);
        let unknown = [
            (kind::SERVICE_CIDR, &services.availability),
            (kind::NODE, &wide.availability),
        ]
        .into_iter()
        .find_map(|(kind, availability)| {
            matches!(availability, Availability::Unknown(_)).then_some(kind)
        });
        let pods_near = move |address| {
            let near = nodes_at(Location::InBlock(block(address))).value;
            near.iter()
                .chain(&wide.value)
                .flat_map(|node| node.pod_ranges())
                .collect()
        };
        Self {
            services: services
                .value
                .iter()
                .flat_map(|it| parse(&it.spec.cidrs))
                .collect(),
            pods_near: Box::new(pods_near),
            unknown,
        }
    }
}
