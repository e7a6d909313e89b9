//! The two choices that shape an import's objects: the way that its Slice prescribes, and how an endpoint is picked.

use clap::ValueEnum;
use flotilla_core::shapes::istio;
use flotilla_core::{Context, Object, Problem};

use crate::api::CONTROL_NAMESPACE;
use crate::views::slice::slices;

pub const ROUTING: &str = "flotilla.dev/routing";

#[derive(Clone, Copy, Debug, Default, PartialEq, ValueEnum)]
pub enum Routing {
    /// A fixed share for each endpoint, as KubeSlice gives
    #[default]
    Weighted,
    /// One pool, from which the proxies eject endpoints that fail
    Failover,
}

impl Routing {
    pub(super) fn unless_annotated(self, import: &Object) -> Result<Self, Problem> {
        let Some(wanted) = import.annotation(ROUTING) else {
            return Ok(self);
        };
        let field = format!("annotation {ROUTING}");
        Self::from_str(wanted.trim(), true).map_err(|_| {
            Problem::invalid(
                &field,
                format_args!("{wanted:?} is neither weighted nor failover"),
            )
        })
    }
}

pub enum Mode {
    Waiting(Problem),
    NoIstio,
    Direct,
    Egress,
}

impl Mode {
    pub fn of(slice: &str, context: &Context<'_>) -> Result<Self, Problem> {
        let waiting = |reason, cause| {
            let message = format!("spec.slice: Slice {slice:?} in {CONTROL_NAMESPACE} {cause}");
            Ok(Self::Waiting(Problem::waiting(reason, message)))
        };
        let Some(found) = context.get(&slices(), CONTROL_NAMESPACE, slice)? else {
            return waiting("SliceMissing", "does not exist");
        };
        if !found.is_configured() {
            return waiting("SliceNotConfigured", "has no status.sliceConfig yet");
        }
        Ok(match (found.uses_istio(), found.has_egress_gateway()) {
            (true, true) => Self::Egress,
            (true, false) => Self::Direct,
            (false, _) => Self::NoIstio,
        })
    }
}

/// A slice's egress gateway. Its Service and its Istio Gateway have the same name.
pub struct Gateway {
    pub name: String,
}

impl Gateway {
    const SUFFIX: &str = "-istio-egressgateway";

    pub fn of(slice: &str) -> Self {
        Self {
            name: format!("{slice}{}", Self::SUFFIX),
        }
    }

    pub fn from_reference(reference: &str) -> Option<Self> {
        let name = reference
            .strip_prefix(CONTROL_NAMESPACE)?
            .strip_prefix('/')?;
        name.strip_suffix(Self::SUFFIX).map(Self::of)
    }

    pub fn from_host(host: &str) -> Option<Self> {
        host.strip_suffix(&Self::of("").host()).map(Self::of)
    }

    pub fn is_valid(&self) -> bool {
        istio::is_label(&self.name)
    }

    /// The name by which a VirtualService lists the gateway in `gateways`.
    pub fn reference(&self) -> String {
        format!("{CONTROL_NAMESPACE}/{}", self.name)
    }

    /// The host by which a route leads to the gateway.
    pub fn host(&self) -> String {
        local_host(&self.name, CONTROL_NAMESPACE)
    }
}

/// KubeSlice assumes the default cluster domain throughout.
pub fn local_host(name: &str, namespace: &str) -> String {
    istio::service_host(name, namespace, "cluster.local")
}

/// Istio takes a host without a dot for a Service beside the object that names it.
pub fn expanded(host: &str, namespace: &str) -> String {
    if host.contains(['.', '*']) {
        host.to_owned()
    } else {
        local_host(host, namespace)
    }
}
