//! The `match` list for a path prefix, less the longer prefixes that it leaves to other routes.

use std::collections::{BTreeMap, BTreeSet};

use regex_syntax::escape;
use serde_json::{Value, json};

use super::claim::{Claim, Place, encloses};

/// Istio's webhook refuses a longer regular expression.
const MAX_REGEX_BYTES: usize = 1024;
/// It keeps the annotation that lists them far below Kubernetes' limit.
const MAX_EXCLUSIONS: usize = 500;

/// The prefixes that a route leaves to others, by gateway and host.
#[derive(Debug, Default)]
pub struct Exclusions(BTreeMap<String, BTreeMap<String, BTreeSet<String>>>);

impl Exclusions {
    /// Returns false, and changes nothing, if there is no room for it.
    pub fn add(&mut self, place @ (gateway, host): Place<'_>, prefix: &str) -> bool {
        let mut prefixes = self.at(place).cloned().unwrap_or_default();
        if prefixes.iter().any(|excluded| encloses(excluded, prefix)) {
            return true;
        }
        prefixes.retain(|excluded| !encloses(prefix, excluded));
        prefixes.insert(prefix.to_owned());
        let fits = self.entries().count() < MAX_EXCLUSIONS
            && path_regex(&prefixes).len() <= MAX_REGEX_BYTES;
        if fits {
            self.0
                .entry(gateway.to_owned())
                .or_default()
                .insert(host.to_owned(), prefixes);
        }
        fits
    }

    pub fn annotation(&self) -> Option<String> {
        (!self.0.is_empty()).then(|| Value::from_iter(self.entries()).to_string())
    }

    /// Istio's `prefix` compares bytes, so `/rank` alone would take `/ranker` too.
    pub fn matches(&self, claim: &Claim) -> Vec<Value> {
        let below = |place: Place<'_>| {
            let without = self
                .at(place)
                .map(|prefixes| json!({":path": {"regex": path_regex(prefixes)}}));
            json!({"uri": {"prefix": format!("{}/", claim.prefix)}, "withoutHeaders": without})
        };
        let on_gateway = |gateway: &str| {
            let by_host = claim.hosts.iter().map(|host| {
                (
                    json!({"regex": host_regex(host)}),
                    vec![below((gateway, host))],
                )
            });
            narrowed("authority", by_host.collect())
        };
        let by_gateway = claim
            .gateways
            .iter()
            .map(|gateway| (json!([gateway]), on_gateway(gateway)));
        let exact = (!claim.prefix.is_empty()).then(|| json!({"uri": {"exact": claim.prefix}}));
        exact
            .into_iter()
            .chain(narrowed("gateways", by_gateway.collect()))
            .collect()
    }

    fn at(&self, (gateway, host): Place<'_>) -> Option<&BTreeSet<String>> {
        self.0.get(gateway)?.get(host)
    }

    fn entries(&self) -> impl Iterator<Item = [&str; 3]> {
        let places = self
            .0
            .iter()
            .flat_map(|(gateway, hosts)| hosts.iter().map(move |host| (gateway, host)));
        places.flat_map(|(gateway, (host, prefixes))| {
            prefixes
                .iter()
                .map(move |prefix| [&**gateway, host, prefix])
        })
    }
}

/// Limits each case's matches to its value of `field`, unless all cases have the same matches.
fn narrowed(field: &str, mut cases: Vec<(Value, Vec<Value>)>) -> Vec<Value> {
    if cases.windows(2).all(|pair| pair[0].1 == pair[1].1) {
        return cases.pop().map(|(_, matches)| matches).unwrap_or_default();
    }
    for (value, matches) in &mut cases {
        matches.iter_mut().for_each(|it| it[field] = value.clone());
    }
    cases.into_iter().flat_map(|(_, matches)| matches).collect()
}

/// The header `:path` includes the query.
fn path_regex(prefixes: &BTreeSet<String>) -> String {
    let alternatives = prefixes
        .iter()
        .map(|prefix| escape(prefix))
        .collect::<Vec<_>>()
        .join("|");
    match prefixes.len() {
        1 => format!("{alternatives}([/?].*)?"),
        _ => format!("({alternatives})([/?].*)?"),
    }
}

fn host_regex(host: &str) -> String {
    let name = host
        .strip_prefix('*')
        .map_or_else(|| escape(host), |domain| format!(".+{}", escape(domain)));
    format!("(?i){name}(:[0-9]+)?")
}
