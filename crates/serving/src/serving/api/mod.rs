//! The `Serving` resource. Doc comments here become the CRD's descriptions.

mod canary;
mod model;
mod status;

use flotilla_core::crd::{self, Column, Untyped};
use flotilla_core::shapes::json::Strings;
use flotilla_core::shapes::port::IntOrString;
use k8s_openapi::api::autoscaling::v2::MetricSpec;
use k8s_openapi::api::core::v1::PodSpec;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::canary::{Analysis, Canary, Check, Header, Step};
pub use self::model::Model;
pub use self::status::{
    CheckStatus, CheckVerdict, Phase, Rejection, Rollout, RouteChange, Status, Tally,
};
use crate::kinds::SERVING;

const DEFAULT_DEADLINE: i32 = 600;
const DEFAULT_DRAIN: i32 = 10;

pub fn crd() -> serde_json::Value {
    let columns = [
        Column::text("Ref", ".status.ref"),
        Column::text("Status", ".status.status"),
        Column::READY,
        Column::REASON,
        Column::number("Step", ".status.canary.step"),
        Column::number("Weight", ".status.canary.weight"),
        Column::number("Pods", ".status.readyReplicas").wide(),
        Column::text("URL", ".status.url").wide(),
        Column::MESSAGE,
    ];
    let mut crd = crd::define::<Serving>(SERVING, &["srv"], &columns);
    crd["spec"]["versions"][0]["subresources"]["scale"] = serde_json::json!({
        "specReplicasPath": ".spec.replicas",
        "statusReplicasPath": ".status.replicas",
        "labelSelectorPath": ".status.selector",
    });
    crd
}

/// A server, run as a Deployment with a Service, or as a Knative Service.
#[derive(Debug, Deserialize, JsonSchema)]
pub struct Serving {
    /// What to run, and on which backend.
    #[serde(default)]
    pub spec: Spec,
    /// The verdict on its first start, and its present health.
    #[serde(default)]
    pub status: Status,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    /// The name of the children. The default is the Serving's own.
    pub name: String,
    /// Replaces the template's service account, even when it is empty.
    pub service_account_name: Option<String>,
    /// A pod's spec, with no metadata level.
    pub template: Untyped<PodSpec>,
    /// Labels and annotations of the pods. They are part of the template, so a change replaces the pods.
    pub pod_metadata: PodMetadata,
    /// The files that each container gets, read-only, at /mnt/models. It is part of the template too.
    pub model: Option<Model>,
    /// An empty object here picks Knative, and wins over service.
    pub knative: Option<Untyped>,
    /// Picks a Deployment with a Service.
    pub service: Option<Service>,
    /// How many pods. When unset, the Deployment's count is left to others.
    #[schemars(range(min = 0))]
    pub replicas: Option<i32>,
    /// Runs no pods, and keeps everything else.
    pub suspend: bool,
    /// Has the number of pods follow the load. It wins over replicas.
    pub autoscaling: Option<Autoscaling>,
    /// How pods are replaced, as in a Deployment.
    pub strategy: Option<Strategy>,
    /// How long a rollout, or a step of a canary, may make no progress. The default is 600.
    #[schemars(range(min = 1))]
    pub progress_deadline_seconds: Option<i32>,
    /// How long a pod that is stopping, or a canary that has lost its traffic, goes on serving. The default is 10.
    #[schemars(range(min = 0))]
    pub drain_seconds: Option<i32>,
    /// Limits evictions, as in a PodDisruptionBudget.
    pub disruption_budget: Option<DisruptionBudget>,
    /// Publishes the Service's first port through a gateway.
    pub route: Option<Route>,
    /// Tries each new template beside the old one, with a growing share of the traffic.
    pub canary: Option<Canary>,
}

impl Spec {
    /// In seconds.
    pub fn deadline(&self) -> i64 {
        self.progress_deadline_seconds
            .unwrap_or(DEFAULT_DEADLINE)
            .into()
    }

    /// In seconds.
    pub fn drain(&self) -> i64 {
        self.drain_seconds.unwrap_or(DEFAULT_DRAIN).into()
    }

    pub fn steps(&self) -> &[Step] {
        self.canary.as_ref().map_or(&[], |canary| &canary.steps)
    }

    pub fn max_extra_pods(&self) -> Option<i64> {
        self.canary.as_ref()?.max_extra_pods.map(i64::from)
    }

    /// The greatest weight of a canary beside `replicas` pods, at which none of its pods bears more than its usual load.
    pub fn greatest_weight(&self, replicas: i64) -> i32 {
        self.max_extra_pods()
            .and_then(|extra| (100 * extra).checked_div(replicas))
            .and_then(|weight| i32::try_from(weight.clamp(1, 100)).ok())
            .unwrap_or(100)
    }
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub struct PodMetadata {
    /// No selector uses them.
    #[serde(skip_serializing_if = "Strings::is_empty")]
    #[schemars(extend("maxProperties" = 1000, "x-kubernetes-validations" = [{
        "rule": "self.all(key, !key.startsWith('flotilla.dev/') && key != 'overseer.serving/name' && key != 'pod-template-hash')",
        "message": "overseer.serving/name, pod-template-hash and the labels under flotilla.dev/ are reserved",
    }]))]
    pub labels: Strings,
    /// Change one to try a rejected template again.
    #[serde(skip_serializing_if = "Strings::is_empty")]
    pub annotations: Strings,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Autoscaling {
    /// The fewest pods. The default is 1.
    #[schemars(range(min = 0))]
    pub min_replicas: Option<i32>,
    /// The most pods.
    #[schemars(range(min = 1))]
    pub max_replicas: i32,
    /// What to scale by, as in a HorizontalPodAutoscaler.
    #[serde(default)]
    pub metrics: Vec<Untyped<MetricSpec>>,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Strategy {
    /// RollingUpdate (the default), or Recreate, which needs no spare GPU but stops the old pods first.
    pub r#type: Option<String>,
    /// The pace of a rolling update.
    pub rolling_update: Option<RollingUpdate>,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct RollingUpdate {
    /// How many extra pods there may be. The default is 25%.
    pub max_surge: Option<IntOrString>,
    /// How many pods may be missing. The default is 25%.
    pub max_unavailable: Option<IntOrString>,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct DisruptionBudget {
    /// How many pods may be missing.
    pub max_unavailable: Option<IntOrString>,
    /// How many pods must stay, in place of maxUnavailable.
    pub min_available: Option<IntOrString>,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Route {
    /// The host names to answer for. The default is all.
    pub hosts: Vec<String>,
    /// The start of the paths to answer for. The default is /.
    pub path_prefix: Option<String>,
    /// What the server gets in place of pathPrefix. When unset, it gets the path unchanged.
    #[schemars(length(max = 1024), pattern(r"^/[^?# ]*$"))]
    pub rewrite_prefix: Option<String>,
    /// The time for a whole answer, such as 10m or 1h30m, or 0s for no limit. Traefik ignores it.
    #[schemars(length(max = 28), extend("x-kubernetes-validations" = [{
        "rule": "self.matches('^([0-9]{1,5}(h|m|s|ms)){1,4}$')",
        "message": "must be a duration of whole h, m, s and ms, such as 10m or 1h30m",
    }]))]
    pub timeout: Option<String>,
    /// The Gateways of an HTTPRoute.
    pub parent_refs: Vec<Untyped>,
    /// The gateways of an Istio VirtualService, each as NAMESPACE/NAME, in place of parentRefs.
    pub istio_gateways: Vec<String>,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Service {
    /// The Service's ports.
    pub ports: Vec<ServicePort>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ServicePort {
    /// The port that clients dial.
    pub port: i32,
    /// Required when there are several ports.
    pub name: Option<String>,
    /// TCP, UDP or SCTP.
    #[schemars(extend("default" = "TCP"))]
    pub protocol: Option<String>,
    /// The container's port, by number or name. The default is the same as port.
    pub target_port: Option<IntOrString>,
    /// The protocol spoken on it, as a hint for proxies.
    pub app_protocol: Option<String>,
    /// Refused, as the Service is of type ClusterIP.
    pub node_port: Option<i32>,
}
