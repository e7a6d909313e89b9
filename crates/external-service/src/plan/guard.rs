//! Which addresses may be probed and published. Whoever can do either could otherwise reach what NetworkPolicy hides.

use std::net::IpAddr;

use flotilla_core::shapes::json::{items, text};
use flotilla_core::{Context, Object, Problem, Watch, kind};
use ipnet::IpNet;

/// The administrator's.
#[derive(Default)]
pub struct Rules {
    pub allow: Vec<IpNet>,
    pub deny: Vec<IpNet>,
}

pub fn watches() -> [Watch; 2] {
    [Watch::fields(kind::SERVICE_CIDR, &["spec.cidrs"]), Watch::fields(kind::NODE, &["spec.podCIDRs"])]
        .map(|watch| watch.keys_starting(&[]).optional())
}

/// The term of a range that spans several blocks.
const WIDE: &str = "wide";

/// Nodes are found by the blocks of their pod ranges, so that a plan neither reads them all nor is woken by each.
pub fn blocks_of(node: &Object) -> Vec<String> {
    let term = |range: IpNet| match block(range.addr()) {
        block if block.contains(&range) => block.to_string(),
        _ => WIDE.to_owned(),
    };
    ranges(node, "podCIDRs").into_iter().map(term).collect()
}

/// Room for 256 nodes with ranges of the usual size.
fn block(address: IpAddr) -> IpNet {
    IpNet::new(address, if address.is_ipv4() { 16 } else { 56 }).map_or(address.into(), |block| block.trunc())
}

fn ranges(object: &Object, field: &str) -> Vec<IpNet> {
    items(&object.body()["spec"][field]).filter_map(|range| text(range).parse().ok()).collect()
}

pub struct Guard<'a> {
    rules: &'a Rules,
    services: Vec<IpNet>,
    /// The pod ranges that may hold an address.
    pods_near: Box<dyn Fn(IpAddr) -> Vec<IpNet> + 'a>,
}

impl<'a> Guard<'a> {
    pub fn new(rules: &'a Rules, context: &'a Context<'_>) -> Result<Self, Problem> {
        let services = context
            .optional(|| context.list(kind::SERVICE_CIDR))
            .last_known()?
            .unwrap_or_default()
            .iter()
            .flat_map(|it| ranges(it, "cidrs"))
            .collect();
        // The cache stands still during a plan, so if this look-up works then the later ones do.
        let wide = context.optional(|| context.find(kind::NODE, WIDE)).last_known()?.unwrap_or_default();
        let pods_near = move |address| {
            let near = context.optional(|| context.find(kind::NODE, &block(address).to_string())).value;
            near.iter().chain(&wide).flat_map(|node| ranges(node, "podCIDRs")).collect()
        };
        Ok(Self { rules, services, pods_near: Box::new(pods_near) })
    }

    /// Returns the address in the form that was checked.
    pub fn admit(&self, address: IpAddr) -> Result<IpAddr, &'static str> {
        let address = address.to_canonical();
        never_usable(address).map_or(Ok(()), Err)?;
        let Rules { allow, deny } = self.rules;
        if deny.iter().any(|range| range.contains(&address)) {
            return Err("denied by --deny-cidr");
        }
        let allowed = allow.iter().filter(|range| range.contains(&address)).map(IpNet::prefix_len).max();
        if allowed.is_none() && !allow.is_empty() {
            return Err("not in any --allow-cidr");
        }
        // Allowing 10.0.0.0/8 is not meant to open the cluster within it. A range that is as narrow as the cluster's is.
        let hides = |range: &IpNet| range.contains(&address) && allowed < Some(range.prefix_len());
        if self.services.iter().any(hides) {
            return Err("in the cluster's Service range");
        }
        if (self.pods_near)(address).iter().any(hides) { Err("in the cluster's Pod range") } else { Ok(address) }
    }
}

/// What an EndpointSlice refuses, where one such address fails the whole write. These are also the controller's own
/// host, and a cloud's metadata service.
fn never_usable(address: IpAddr) -> Option<&'static str> {
    let is_link_local = match address {
        IpAddr::V4(v4) => v4.is_link_local() || matches!(v4.octets(), [224, 0, 0, _]),
        IpAddr::V6(v6) => v6.is_unicast_link_local() || v6.segments()[0] & 0xff0f == 0xff02,
    };
    let causes = [
        (address.is_unspecified(), "the unspecified address cannot be a backend"),
        (address.is_loopback(), "a loopback address cannot be a backend"),
        (is_link_local, "a link-local address cannot be a backend"),
    ];
    causes.into_iter().find_map(|(applies, cause)| applies.then_some(cause))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn admits(allow: &[&str], deny: &[&str], address: &str) -> bool {
        let ranges = |list: &[&str]| list.iter().map(|range| range.parse().unwrap()).collect();
        let rules = Rules { allow: ranges(allow), deny: ranges(deny) };
        Guard { rules: &rules, services: ranges(&["10.96.0.0/16"]), pods_near: Box::new(|_| Vec::new()) }
            .admit(address.parse().unwrap())
            .is_ok()
    }

    #[test]
    fn the_ranges_that_the_api_refuses_are_refused_in_any_spelling_whatever_is_allowed() {
        for address in [
            "0.0.0.0",
            "::",
            "127.0.0.2",
            "::1",
            "::ffff:127.0.0.1",
            "169.254.0.1",
            "::ffff:169.254.0.1",
            "fe80::1",
            "224.0.0.1",
            "ff02::1",
        ] {
            assert!(
                !admits(&[], &[], address) && !admits(&["0.0.0.0/0", "::/0", "169.254.0.1/32"], &[], address),
                "{address}"
            );
        }
    }

    #[test]
    fn deny_beats_allow_and_only_a_narrow_allow_opens_the_cluster() {
        assert!(admits(&[], &[], "192.0.2.1") && !admits(&["198.51.100.0/24"], &[], "192.0.2.1"));
        assert!(!admits(&["192.0.2.1/32"], &["192.0.2.0/24"], "::ffff:192.0.2.1"));
        assert!(!admits(&[], &[], "10.96.0.9") && !admits(&["10.0.0.0/8"], &[], "10.96.0.9"));
        assert!(admits(&["10.96.0.0/16"], &[], "10.96.0.9"));
    }
}
