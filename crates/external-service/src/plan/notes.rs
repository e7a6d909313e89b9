//! Facts about addresses that an EndpointSlice has no field for. They are kept in an annotation of the slice, so that they
//! change in the same write as the addresses.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::ops::Not;

use flotilla_core::{Object, names};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::active::Record;
use super::backend_state::BackendId;
use crate::dns::SrvTarget;

pub const NOTES: &str = "flotilla.dev/backends";
/// Longer notes are packed, as an object's annotations may take 256 KiB in all.
const MAX_PLAIN_BYTES: usize = 64 << 10;

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Notes {
    /// The addresses that each DNS name stood for.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub names: BTreeMap<String, BTreeSet<IpAddr>>,
    /// In place of `names`, where those are too long.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub packed: Vec<Packed>,
    /// The targets that each SRV name stood for.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub srv: BTreeMap<String, BTreeSet<SrvTarget>>,
    /// The port of the slice's addresses, if that is not the Service's `targetPort`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub port: Option<u16>,
    /// It is there with `activeBackends: One`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub one: Option<Record<BackendId>>,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub backups: BTreeSet<BackendId>,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub draining: BTreeSet<BackendId>,
    /// The addresses take traffic although their probes fail.
    #[serde(skip_serializing_if = "Not::not")]
    pub failing_open: bool,
    /// The fingerprint of the probe that was in the spec with these addresses.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub probe: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Packed {
    addresses: Vec<IpAddr>,
    /// For the hash of each name, the positions of its addresses.
    names: BTreeMap<String, Vec<usize>>,
}

impl Notes {
    pub fn of(slice: &Object) -> Self {
        slice
            .annotation(NOTES)
            .and_then(|json| serde_json::from_str(json).ok())
            .unwrap_or_default()
    }

    pub fn merge(&mut self, other: Self) {
        for (name, addresses) in other.names {
            self.names.entry(name).or_default().extend(addresses);
        }
        for (name, targets) in other.srv {
            self.srv.entry(name).or_default().extend(targets);
        }
        self.one = self.one.take().or(other.one);
        self.packed.extend(other.packed);
        self.backups.extend(other.backups);
        self.draining.extend(other.draining);
        self.failing_open |= other.failing_open;
        self.probe = other.probe;
    }

    pub fn addresses_of(&self, name: &str) -> BTreeSet<IpAddr> {
        let packed = self.packed.iter().flat_map(|packed| {
            let positions = packed.names.get(&digest(name)).into_iter().flatten();
            positions.filter_map(|position| packed.addresses.get(*position))
        });
        self.names
            .get(name)
            .into_iter()
            .flatten()
            .chain(packed)
            .copied()
            .collect()
    }

    pub fn into_annotation(mut self) -> String {
        let plain = json!(self).to_string();
        if plain.len() <= MAX_PLAIN_BYTES || self.names.is_empty() {
            return plain;
        }
        let names = std::mem::take(&mut self.names);
        let addresses = Vec::from_iter(names.values().flatten().copied().collect::<BTreeSet<_>>());
        let positions = |of: &BTreeSet<IpAddr>| {
            of.iter()
                .filter_map(|it| addresses.binary_search(it).ok())
                .collect()
        };
        let names = names
            .iter()
            .map(|(name, of)| (digest(name), positions(of)))
            .collect();
        self.packed = vec![Packed { addresses, names }];
        json!(self).to_string()
    }
}

fn digest(name: &str) -> String {
    format!("{:016x}", names::hash(name))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::limits;

    #[test]
    fn the_longest_notes_fit_an_annotation_and_lose_nothing() {
        let address = |n: usize| {
            format!(
                "2001:1db8:ffff:ffff:ffff:ffff:ffff:f{:03}",
                n % limits::BACKENDS
            )
            .parse()
            .unwrap()
        };
        let each = limits::DNS_RECORDS / limits::BACKENDS;
        let name = |n: usize| (format!("{n:0>253}"), (n..n + each).map(address).collect());
        let names: BTreeMap<String, BTreeSet<IpAddr>> = (0..limits::BACKENDS).map(name).collect();
        let id = |n| BackendId {
            address: address(n),
            port: None,
        };
        let all: BTreeSet<BackendId> = (0..limits::BACKENDS).map(id).collect();
        let notes = Notes {
            names: names.clone(),
            backups: all.clone(),
            draining: all,
            ..Notes::default()
        };

        let annotation = notes.into_annotation();
        assert!(
            annotation.len() <= limits::ANNOTATION_BYTES,
            "{}",
            annotation.len()
        );
        let read: Notes = serde_json::from_str(&annotation).unwrap();
        assert!(
            names
                .iter()
                .all(|(name, addresses)| read.addresses_of(name) == *addresses)
        );
    }

    #[test]
    fn short_notes_are_read_and_written_as_the_first_release_did() {
        let stored =
            r#"{"backups":["192.0.2.1"],"names":{"db.test":["192.0.2.1"]},"probe":"probe-1"}"#;
        let notes: Notes = serde_json::from_str(stored).unwrap();
        let backups = notes.backups.iter().map(|backup| backup.address);
        assert_eq!(notes.addresses_of("db.test"), backups.collect());
        assert_eq!(notes.into_annotation(), stored);
    }
}
