//! Makes a pool from the entries of a spec, or from what was last published.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::sync::Arc;

use flotilla_core::shapes::port;
use flotilla_core::{Problem, names};

use super::members::{Inputs, Member, Pool};
use super::names::{dns_name, resolve, resolve_srv, srv_name};
use crate::api::{BackendSpec, Spec};
use crate::limits;
use crate::plan::sizes::backends_field;

pub fn of_spec(spec: &Spec, inputs: &Inputs<'_, '_>) -> Result<Pool, Problem> {
    let mut pool = Pool {
        target_port: inputs.observed.target_port,
        ..Pool::default()
    };
    for (position, entry) in spec.ips.iter().map(|entry| entry.trim()).enumerate() {
        let member = Member {
            position,
            ..Member::default()
        };
        match entry.parse() {
            Ok(address) => pool.add(address, member, inputs),
            Err(_) if dns_name(entry).is_none() => pool.refuse(entry, "not an IP address"),
            Err(_) => pool.refuse(
                entry,
                "not an IP address; a DNS name belongs in spec.backends",
            ),
        }
    }
    for (index, backend) in spec.backends.iter().enumerate() {
        let own_port = |number| port::number(&format!("spec.backends[{index}].port"), number);
        let member = Member {
            own_port: backend.port.map(own_port).transpose()?,
            hostname: hostname(&backend.hostname),
            is_backup: backend.backup,
            is_draining: backend.drain,
            position: spec.ips.len() + index,
            ..Member::default()
        };
        add_backend(&mut pool, backend, member, inputs);
        // The pool is checked as it grows, so that a thousand large answers are never held at once.
        check_limits(&pool, spec)?;
    }
    Ok(pool)
}

fn add_backend(pool: &mut Pool, backend: &BackendSpec, member: Member, inputs: &Inputs<'_, '_>) {
    let entry = backend.address.trim();
    if (member.hostname.as_ref()).is_some_and(|name| !names::is_label(name)) {
        return pool.refuse(entry, "its hostname is not a DNS label");
    }
    if backend.srv {
        return match srv_name(entry) {
            _ if backend.port.is_some() => pool.refuse(entry, "has a port, which SRV records give"),
            Some(name) => resolve_srv(pool, name, &member, inputs),
            None => pool.refuse(entry, "has srv set, and is not a DNS name"),
        };
    }
    match (entry.parse(), dns_name(entry)) {
        (Ok(address), _) => pool.add(address, member, inputs),
        (_, Some(name)) => resolve(pool, name, &member, inputs),
        _ if srv_name(entry).is_some() && entry.starts_with('_') => {
            pool.refuse(
                entry,
                "neither an IP address nor a host's name; for SRV records, set srv",
            );
        }
        _ => pool.refuse(entry, "neither an IP address nor a DNS name"),
    }
}

/// The messages give no count, which would change with each answer from DNS.
fn check_limits(pool: &Pool, spec: &Spec) -> Result<(), Problem> {
    let targets: usize = pool.srv.values().map(BTreeSet::len).sum();
    let (what, limit) = match pool.members.len() + pool.unusable.len() {
        _ if targets > limits::SRV_TARGETS => ("SRV targets", limits::SRV_TARGETS),
        backends if backends > limits::BACKENDS => ("backends", limits::BACKENDS),
        _ if pool.records > limits::DNS_RECORDS => ("DNS records", limits::DNS_RECORDS),
        _ => return Ok(()),
    };
    let cause =
        format_args!("once names are resolved, there are more {what} than the limit of {limit}");
    Err(Problem::invalid(backends_field(spec), cause))
}

/// The last good state, for as long as the spec cannot be used.
pub fn as_published(spec: &Spec, inputs: &Inputs<'_, '_>) -> Pool {
    let observed = inputs.observed;
    let mut pool = Pool {
        target_port: observed.target_port,
        srv: observed.notes.srv.clone(),
        ..Pool::default()
    };
    for (backend, published_hostname) in &observed.published {
        let listed_port = observed.backends.get(backend).and_then(|entry| entry.port);
        let member = Member {
            own_port: listed_port.or(pool.other_port(*backend)),
            hostname: hostname(published_hostname),
            is_backup: observed.is_backup(*backend),
            is_draining: observed.is_draining(*backend),
            ..Member::default()
        };
        pool.add(backend.ip(), member, inputs);
    }
    // Packed notes hold only a hash of each name.
    let given = spec
        .backends
        .iter()
        .filter_map(|it| dns_name(it.address.trim()));
    let targets = observed
        .notes
        .srv
        .values()
        .flatten()
        .map(|it| it.host.clone());
    let names = observed
        .notes
        .names
        .keys()
        .cloned()
        .chain(given)
        .chain(targets);
    for name in names.map(Arc::<str>::from) {
        for address in observed.notes.addresses_of(&name) {
            let ports = SocketAddr::new(address, 0)..=(address, u16::MAX).into();
            for (_, member) in pool.members.range_mut(ports) {
                member.names.insert(name.clone());
            }
        }
    }
    pool
}

fn hostname(given: &str) -> Option<String> {
    Some(given.trim().to_ascii_lowercase()).filter(|name| !name.is_empty())
}
