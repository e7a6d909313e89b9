//! Kubernetes' rules for names, and a way to make a valid name from any text.

use ring::digest::{SHA256, digest};
use serde_json::Value;

use super::problem::Problem;
use super::shapes::json::compact;

pub const MAX_LABEL: usize = 63;
pub const MAX_SUBDOMAIN: usize = 253;
const SUFFIX_DIGITS: usize = 10;

/// A hash that is stored in the cluster, so its algorithm must never change: the first 64 bits of SHA-256.
pub fn hash(text: &str) -> u64 {
    digest(&SHA256, text.as_bytes())
        .as_ref()
        .iter()
        .take(8)
        .fold(0, |sum, byte| sum << 8 | u64::from(*byte))
}

/// Tells one document from another. It is stored too, and is valid as a label's value.
pub fn fingerprint(document: &Value) -> String {
    format!("{:016x}", hash(&compact(document)))
}

fn is_word(text: &str) -> bool {
    !text.is_empty()
        && !text.starts_with('-')
        && !text.ends_with('-')
        && text
            .bytes()
            .all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
}

/// An RFC 1123 label, as namespaces and port names must be.
pub fn is_label(text: &str) -> bool {
    text.len() <= MAX_LABEL && is_word(text)
}

/// An RFC 1123 subdomain, as most objects' names must be.
pub fn is_subdomain(text: &str) -> bool {
    text.len() <= MAX_SUBDOMAIN && text.split('.').all(is_word)
}

/// A host name as DNS and Istio take it: in either case, without a wildcard, and not ending in a number.
pub fn is_host(text: &str) -> bool {
    let domain = text.strip_suffix('.').unwrap_or(text).to_ascii_lowercase();
    let is_number = |label: &str| label.bytes().all(|byte| byte.is_ascii_digit());
    domain.len() <= MAX_SUBDOMAIN
        && domain.split('.').all(is_label)
        && !domain.rsplit('.').next().is_some_and(is_number)
}

/// A host as an Ingress, an HTTPRoute and a VirtualService all take it: in lower case, and perhaps with one wildcard.
pub fn is_route_host(text: &str) -> bool {
    let domain = text.strip_prefix("*.").unwrap_or(text);
    is_subdomain(domain) && is_host(domain)
}

/// Checks the `name` in `field`. A Service's is stricter than a custom resource's.
pub fn check_service_name(field: &str, name: &str) -> Result<(), Problem> {
    if is_label(name) && name.starts_with(|first: char| first.is_ascii_lowercase()) {
        return Ok(());
    }
    let rule = format!(
        "use at most {MAX_LABEL} lower-case letters, digits and hyphens, starting with a letter"
    );
    Err(Problem::invalid(
        field,
        format_args!("{name:?} cannot name a Service: {rule}"),
    ))
}

/// A valid label that resembles `text` and ends in a hash of `identity`.
pub fn hashed(text: &str, identity: &str) -> String {
    let plain = |c: char| {
        if c.is_ascii_alphanumeric() {
            c.to_ascii_lowercase()
        } else {
            '-'
        }
    };
    let stem: String = text
        .chars()
        .map(plain)
        .take(MAX_LABEL - SUFFIX_DIGITS - 1)
        .collect();
    let suffix = format!("{:016x}", hash(identity));
    format!(
        "{}-{}",
        stem.trim_end_matches('-'),
        &suffix[..SUFFIX_DIGITS]
    )
    .trim_start_matches('-')
    .to_owned()
}

/// Any text as a label value: itself, if it is valid as one.
pub fn label_value(text: &str) -> String {
    let is_valid = text.len() <= MAX_LABEL
        && text
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
        && text.trim_matches(['-', '_', '.']) == text;
    if is_valid {
        text.to_owned()
    } else {
        hashed(text, text)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn the_stored_hash_never_changes() {
        assert_eq!(hash("abc"), 0xba78_16bf_8f01_cfea);
        assert_eq!(hashed("Web_0.A", "abc"), "web-0-a-ba7816bf8f");
    }

    #[test]
    fn service_names_are_stricter_than_subdomains() {
        assert!(check_service_name("", &"a".repeat(63)).is_ok());
        for name in ["1st", "db.prod", &"a".repeat(64)] {
            assert!(
                is_subdomain(name) && check_service_name("", name).is_err(),
                "{name}"
            );
        }
    }

    #[test]
    fn a_host_is_neither_an_address_nor_a_pattern() {
        for host in ["web", "Web-0.worker.svc.slice.local", "example.com."] {
            assert!(is_host(host), "{host}");
        }
        for host in [
            "",
            "*",
            "10.0.0.1",
            "a..b",
            "a_b.local",
            &format!("{}.local", "a".repeat(64)),
        ] {
            assert!(!is_host(host), "{host}");
        }
    }

    #[test]
    fn a_routes_host_has_one_wildcard_at_most_and_no_final_dot() {
        let hosts = [
            "a.example.com",
            "*.example.com",
            "*.*.example.com",
            "a.example.com.",
            "10.0.0.1",
        ];
        assert_eq!(hosts.map(is_route_host), [true, true, false, false, false]);
    }

    proptest! {
        #![proptest_config(flotilla_e2e::seeded())]

        #[test]
        fn any_text_gives_a_valid_label(text in "\\PC{0,300}", identity in "\\PC*") {
            prop_assert!(is_label(&hashed(&text, &identity)));
        }

        #[test]
        fn identities_that_differ_give_names_that_differ(text in "\\PC{0,300}", identity in "\\PC*") {
            prop_assert_ne!(hashed(&text, &identity), hashed(&text, &format!("{identity}/")));
        }
    }
}
