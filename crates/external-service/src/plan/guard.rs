//! Which addresses may be probed and published. Whoever can do either could otherwise reach what NetworkPolicy hides.

use std::net::IpAddr;

use flotilla_core::shapes::json::{items, text};
use flotilla_core::{Availability, Context, Kind, Object, Watch, kind};
use ipnet::IpNet;

use super::remembered::Remembered;

/// The administrator's.
#[derive(Default)]
pub struct Rules {
    pub allow: Vec<IpNet>,
    pub deny: Vec<IpNet>,
}

pub fn watches() -> [Watch; 2] {
    [
        Watch::fields(kind::SERVICE_CIDR, &["spec.cidrs"]),
        Watch::fields(kind::NODE, &["spec.podCIDRs"]),
    ]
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
    IpNet::new(address, if address.is_ipv4() { 16 } else { 56 })
        .map_or(address.into(), |block| block.trunc())
}

fn ranges(object: &Object, field: &str) -> Vec<IpNet> {
    items(&object.body()["spec"][field])
        .filter_map(|range| text(range).parse().ok())
        .collect()
}

const IN_SERVICE_RANGE: &str = "in the cluster's Service range";
const IN_POD_RANGE: &str = "in the cluster's Pod range";

/// Why an address may not be probed or published.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Denial {
    Refused(&'static str),
    /// It might be in a range that we cannot see at the moment.
    Unchecked,
}

pub struct Guard<'a> {
    rules: &'a Rules,
    services: Vec<IpNet>,
    /// The pod ranges that may hold an address.
    pods_near: Box<dyn Fn(IpAddr) -> Vec<IpNet> + 'a>,
    /// A kind of which we may not know all objects.
    pub unknown: Option<&'static Kind>,
}

impl<'a> Guard<'a> {
    pub fn new(rules: &'a Rules, context: &'a Context<'_>) -> Self {
        let services = context.optional(|| context.list(kind::SERVICE_CIDR));
        let wide = context.optional(|| context.find(kind::NODE, WIDE));
        let unknown = [
            (kind::SERVICE_CIDR, &services.availability),
            (kind::NODE, &wide.availability),
        ]
        .into_iter()
        .find_map(|(kind, availability)| {
            matches!(availability, Availability::Unknown(_)).then_some(kind)
        });
        let pods_near = move |address| {
            let near = context
                .optional(|| context.find(kind::NODE, &block(address).to_string()))
                .value;
            near.iter()
                .chain(&wide.value)
                .flat_map(|node| ranges(node, "podCIDRs"))
                .collect()
        };
        let services = services
            .value
            .iter()
            .flat_map(|object| ranges(object, "cidrs"))
            .collect();
        Self {
            rules,
            services,
            pods_near: Box::new(pods_near),
            unknown,
        }
    }

    /// Returns the address in the form that was checked. While a range may be unknown, only what is published passes.
    pub fn admit(&self, address: IpAddr, known: &Remembered<'_>) -> Result<IpAddr, Denial> {
        let address = self.check(address).map_err(Denial::Refused)?;
        // No range of the cluster's can be narrower than one address.
        let is_allowed_anyway = || self.rules.allow.contains(&address.into());
        if self.unknown.is_none() || known.published.contains_key(&address) || is_allowed_anyway() {
            return Ok(address);
        }
        // After a restart the status is all that remembers a refusal.
        let earlier = known
            .entries
            .get(&*address.to_string())
            .and_then(|entry| entry.reason.as_deref());
        let refusal = [IN_SERVICE_RANGE, IN_POD_RANGE]
            .into_iter()
            .find(|cause| earlier == Some(cause));
        Err(refusal.map_or(Denial::Unchecked, Denial::Refused))
    }

    fn check(&self, address: IpAddr) -> Result<IpAddr, &'static str> {
        let address = address.to_canonical();
        never_usable(address).map_or(Ok(()), Err)?;
        let Rules { allow, deny } = self.rules;
        if deny.iter().any(|range| range.contains(&address)) {
            return Err("denied by --deny-cidr");
        }
        let allowed = allow
            .iter()
            .filter(|range| range.contains(&address))
            .map(IpNet::prefix_len)
            .max();
        if allowed.is_none() && !allow.is_empty() {
            return Err("not in any --allow-cidr");
        }
        // Allowing 10.0.0.0/8 is not meant to open the cluster within it. A range that is as narrow as the cluster's is.
        let hides = |range: &IpNet| range.contains(&address) && allowed < Some(range.prefix_len());
        if self.services.iter().any(hides) {
            return Err(IN_SERVICE_RANGE);
        }
        if (self.pods_near)(address).iter().any(hides) {
            Err(IN_POD_RANGE)
        } else {
            Ok(address)
        }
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
        (
            address.is_unspecified(),
            "the unspecified address cannot be a backend",
        ),
        (
            address.is_loopback(),
            "a loopback address cannot be a backend",
        ),
        (is_link_local, "a link-local address cannot be a backend"),
    ];
    causes
        .into_iter()
        .find_map(|(applies, cause)| applies.then_some(cause))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn admits(allow: &[&str], deny: &[&str], address: &str) -> bool {
        let ranges = |list: &[&str]| list.iter().map(|range| range.parse().unwrap()).collect();
        let rules = Rules {
            allow: ranges(allow),
            deny: ranges(deny),
        };
        Guard {
            rules: &rules,
            services: ranges(&["10.96.0.0/16"]),
            pods_near: Box::new(|_| Vec::new()),
            unknown: None,
        }
        .check(address.parse().unwrap())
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
                !admits(&[], &[], address)
                    && !admits(&["0.0.0.0/0", "::/0", "169.254.0.1/32"], &[], address),
                "{address}"
            );
        }
    }

    #[test]
    fn deny_beats_allow_and_only_a_narrow_allow_opens_the_cluster() {
        assert!(admits(&[], &[], "192.0.2.1") && !admits(&["198.51.100.0/24"], &[], "192.0.2.1"));
        assert!(!admits(
            &["192.0.2.1/32"],
            &["192.0.2.0/24"],
            "::ffff:192.0.2.1"
        ));
        assert!(!admits(&[], &[], "10.96.0.9") && !admits(&["10.0.0.0/8"], &[], "10.96.0.9"));
        assert!(admits(&["10.96.0.0/16"], &[], "10.96.0.9"));
    }
}
