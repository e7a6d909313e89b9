//! The cache that a controller's own command plans on.

use super::manifest::Manifest;
use super::overlay;
use crate::cache::{Cache, Scope};
use crate::planner::{Registered, cache_for};

/// `cluster` is a cache that was filled from a cluster. The objects of `manifests` replace those in it.
pub(crate) fn inspected_cache(
    controller: &'static str,
    planner: &Registered,
    cluster: Option<Cache>,
    manifests: &[Manifest],
) -> Cache {
    let mut cache = cluster.unwrap_or_else(|| {
        let mut cache = cache_for(controller, Scope::default(), [&planner.declaration]);
        overlay::fill_declared(&mut cache, &[], &[]);
        cache
    });
    for manifest in manifests {
        overlay::put(&mut cache, manifest.id.kind, manifest.decode());
    }
    cache
}
