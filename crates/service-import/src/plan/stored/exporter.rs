//! KubeSlice's exporter also names its ingress route `NAME-NAMESPACE`, and writes its rule into any route of that name.
//! The controller then releases the route to the exporter, and makes its own under another name.

use std::sync::Arc;

use flotilla_core::{Context, Object, marks};
use serde_json::json;

use crate::api::CONTROL_NAMESPACE;
use crate::plan::endpoints::Endpoint;
use crate::plan::naming::name_at_gateway;
use crate::plan::status::Plan;
use crate::plan::waits::UNUSED_SINCE;
use crate::views::virtual_service::{Rule, VirtualService, is_overwritten, own_routes};

const INGRESS_SUFFIX: &str = "-istio-ingressgateway";

/// A route of ours that the exporter has written to.
pub struct ExporterRoute {
    pub object: Arc<Object>,
    /// The cluster that the exporter's pods are in. `None` if it has bound the route to its own gateway already.
    cluster: Option<String>,
}

impl ExporterRoute {
    pub fn find(endpoints: &[Endpoint], context: &Context<'_>) -> Option<Self> {
        let import = context.resource();
        let name = name_at_gateway(&import.key);
        let routes = context
            .optional(|| context.children(&own_routes().metadata()))
            .value;
        let object = routes
            .into_iter()
            .find(|route| route.namespace() == CONTROL_NAMESPACE && route.name() == name)?
            .meta;
        let spec = VirtualService::of(&object);
        if spec
            .gateways
            .iter()
            .any(|gateway| gateway.ends_with(INGRESS_SUFFIX))
        {
            return Some(Self {
                object,
                cluster: None,
            });
        }
        // The exporter writes one rule, which leads to the local pods as POD.CLUSTER.NAME.NAMESPACE.svc.slice.local.
        let domain = format!(".{}", slice_host(import));
        let cluster_of = |host: &str| {
            let is_imported = endpoints.iter().any(|endpoint| endpoint.host == host);
            host.strip_suffix(&domain)
                .filter(|_| !is_imported)?
                .rsplit('.')
                .next()
                .map(str::to_owned)
        };
        let exported_from = |(field, rules): (&str, &[Rule])| match rules {
            [rule] if is_overwritten(&object, field) => rule
                .destinations()
                .map(|(host, _)| cluster_of(host))
                .collect::<Option<Vec<_>>>()?
                .pop(),
            _ => None,
        };
        let cluster = spec.lists().into_iter().find_map(exported_from)?;
        Some(Self {
            object,
            cluster: Some(cluster),
        })
    }

    /// Removes our marks from the route, and gives it the hosts and gateways that the exporter sets only when it
    /// creates one. If the route stayed on the egress gateway, the exporter's rule would take the import's requests.
    pub fn release(&self, slice: &str, context: &Context<'_>, plan: &mut Plan) {
        let import = context.resource();
        let annotations =
            json!({marks::OWNER: null, marks::HASH: null, marks::PART: null, UNUSED_SINCE: null});
        let mut patch =
            json!({"metadata": {"labels": {marks::CONTROLLER: null}, "annotations": annotations}});
        if let Some(cluster) = &self.cluster {
            let ingress = format!(
                "{}-ingress.{cluster}.{}.svc.slice.local",
                import.name(),
                import.namespace()
            );
            let gateway = format!("{CONTROL_NAMESPACE}/{slice}{INGRESS_SUFFIX}");
            patch["spec"] = json!({"hosts": [ingress, slice_host(import)], "gateways": [gateway]});
            for list in ["http", "tcp"]
                .into_iter()
                .filter(|list| self.object.has_applied(&format!("spec.{list}")))
            {
                patch["spec"][list] = json!(null);
            }
        }
        plan.patch(&self.object, &patch);
        plan.keep(&self.object);
    }
}

fn slice_host(import: &Object) -> String {
    format!("{}.{}.svc.slice.local", import.name(), import.namespace())
}
