//! The settings of a running controller.

use std::net::SocketAddr;
use std::time::Duration;

use crate::cache::Scope;
use crate::client::Target;

pub(crate) struct Config {
    /// The controller's name, such as `serving`.
    pub name: &'static str,
    pub target: Target,
    pub scope: Scope,
    /// Where to serve `/metrics`, if anywhere.
    pub metrics_address: Option<SocketAddr>,
    /// Where to serve `/healthz` and `/readyz`, if anywhere.
    pub health_address: Option<SocketAddr>,
    /// With `None` the controller writes without holding a lease.
    pub lease: Option<LeaseConfig>,
}

pub(crate) struct LeaseConfig {
    /// The default is the client's namespace.
    pub namespace: Option<String>,
    /// The default follows from the controller's name and scope.
    pub name: Option<String>,
    pub renew_deadline: Duration,
}
