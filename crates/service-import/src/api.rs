//! The `ServiceImport` resource. The doc comments of its types become the CRD's descriptions.

use flotilla_core::Kind;
use flotilla_core::crd::{self, Column};
use schemars::JsonSchema;
use serde::Deserialize;

const GROUP: &str = "networking.kubeslice.io";
pub const SERVICE_IMPORT: &Kind =
    &Kind::custom(GROUP, "v1beta1", "ServiceImport", "serviceimports");
pub const SLICE: &Kind = &Kind::custom(GROUP, "v1beta1", "Slice", "slices");

/// Where KubeSlice keeps its Slices and egress gateways.
pub const CONTROL_NAMESPACE: &str = "kubeslice-system";

pub fn crd() -> serde_json::Value {
    let columns = [
        Column::text("Slice", ".spec.slice"),
        Column::text("Port(s)", ".status.exposedPorts"),
        Column::number("Endpoints", ".status.availableEndpoints"),
        Column::text("Status", ".status.importStatus"),
        Column::text("Alias", ".spec.aliases"),
    ];
    crd::define::<ServiceImport>(SERVICE_IMPORT, &["svcim"], &columns)
}

/// A service that other clusters of a KubeSlice slice export. Its Events say why it is not READY.
#[derive(Debug, Deserialize, JsonSchema)]
pub struct ServiceImport {
    /// The service's names and ports.
    pub spec: Option<Spec>,
    /// Where the service runs, and whether it is routed.
    #[serde(default)]
    pub status: Status,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Spec {
    /// The name of a Slice in kubeslice-system.
    pub slice: String,
    /// The service's name in the slice's DNS.
    pub dns_name: String,
    /// The service's ports.
    pub ports: Vec<Port>,
    /// Further host names for the service.
    #[serde(default)]
    pub aliases: Vec<String>,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[expect(dead_code, reason = "KubeSlice stores fields that have no effect here")]
pub struct Port {
    /// The port's number.
    pub container_port: i32,
    /// Its name. One that is http, http2, grpc or grpc-web, alone or before a hyphen, is routed as HTTP.
    #[serde(default)]
    pub name: String,
    /// TCP (the default), UDP or SCTP. Only TCP is routed.
    #[serde(default)]
    pub protocol: String,
    /// Has no effect.
    pub service_port: Option<i64>,
    /// Has no effect.
    #[schemars(extend("default" = "HTTP"))]
    pub service_protocol: Option<String>,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    /// Where the service runs. KubeSlice's hub writes this, and the controller only reads it.
    pub endpoints: Vec<Endpoint>,
    /// The ports, as in 8080/TCP,53/UDP.
    pub exposed_ports: String,
    /// The number of endpoints that can be used.
    pub available_endpoints: i64,
    /// READY, PENDING, or ERROR when someone has to act.
    pub import_status: String,
    /// Unused.
    pub last_sync: i64,
    /// Unused.
    pub updated_on: i64,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Endpoint {
    /// The name of the pod or gateway.
    #[serde(default)]
    pub name: String,
    /// Its address in the slice's network.
    pub ip: String,
    /// Its port for the first of the service's ports.
    pub port: i32,
    /// The cluster that it is in.
    pub cluster_id: String,
    /// Its name in the slice's DNS.
    pub dns_name: String,
}
