//! The address families, each of which has an EndpointSlice of its own.

use std::net::IpAddr;

pub const FAMILIES: [&str; 2] = ["IPv4", "IPv6"];

pub fn family(address: IpAddr) -> &'static str {
    FAMILIES[usize::from(address.is_ipv6())]
}

pub fn slice_name(name: &str, family: &str) -> String {
    format!("{name}-{}", family.to_lowercase())
}
