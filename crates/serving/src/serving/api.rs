//! The `Serving` resource. Doc comments here become the CRD's descriptions.

use flotilla_core::crd::{self, Column, Untyped};
use flotilla_core::shapes::port::IntOrString;
use flotilla_core::status;
use jiff::Timestamp;
use k8s_openapi::api::autoscaling::v2::MetricSpec;
use k8s_openapi::api::core::v1::PodSpec;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::kinds::SERVING;

pub fn crd() -> serde_json::Value {
    let columns = [
        Column::text("Ref", ".status.ref"),
        Column::text("Status", ".status.status"),
        Column::READY,
        Column::REASON,
        Column::number("Pods", ".status.readyReplicas").wide(),
        Column::number("Canary", ".status.canary.weight").wide(),
        Column::text("URL", ".status.url").wide(),
        Column::MESSAGE,
    ];
    let mut crd = crd::define::<Serving>(SERVING, &[], &columns);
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
    /// The start of the paths to answer for, which is passed on unchanged. The default is /.
    pub path_prefix: Option<String>,
    /// The Gateways of an HTTPRoute.
    pub parent_refs: Vec<Untyped>,
    /// The gateways of an Istio VirtualService, each as NAMESPACE/NAME, in place of parentRefs.
    pub istio_gateways: Vec<String>,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Canary {
    /// After the last of these, the new template takes all traffic and becomes the stable one.
    pub steps: Vec<Step>,
}

#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
pub struct Step {
    /// The new template's share of the traffic, in percent.
    #[schemars(range(min = 0, max = 100))]
    pub weight: i32,
    /// How long it lasts. When unset, it lasts until the Serving gets the annotation flotilla.dev/promote.
    #[schemars(range(min = 0))]
    pub seconds: Option<i32>,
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

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    /// The verdict. It is Unknown until the Serving is first ready (True) or cannot become so (False), and is then kept.
    pub status: String,
    /// The name of the Service or Knative Service.
    pub r#ref: String,
    /// When the children were first planned.
    #[schemars(extend("format" = "date-time"))]
    pub start_time: Option<String>,
    /// When the verdict was given.
    #[schemars(extend("format" = "date-time"))]
    pub completion_time: Option<String>,
    /// Where clients reach it. It is absent while no Gateway accepts the HTTPRoute.
    pub url: String,
    /// The number of pods, a canary's included.
    pub replicas: i32,
    /// How many of them are ready.
    pub ready_replicas: i32,
    /// The label selector of the stable pods.
    pub selector: String,
    /// When the route last changed.
    pub route: Option<RouteChange>,
    /// The canary that is under way.
    pub canary: Option<Rollout>,
    /// The latest templates that failed as canaries, and are not tried again before a revert.
    pub rejected_templates: Vec<Rejection>,
    #[serde(flatten)]
    pub standard: status::Standard,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct RouteChange {
    /// The generation of the HTTPRoute or VirtualService.
    pub generation: i64,
    /// When it was written.
    #[schemars(with = "String")]
    pub time: Timestamp,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Rollout {
    /// Preparing and Holding for each step, Promoting after the last, and Withdrawing at any end.
    pub phase: Phase,
    /// The step, counted from 1. The one after the last moves all traffic.
    pub step: i32,
    /// The canary's share of the traffic, in percent.
    pub weight: i32,
    /// A hash of the template on trial.
    pub template: String,
    /// A hash of the stable template when the trial began.
    pub previous: String,
    /// The number of pods that carries all traffic.
    pub replicas: i64,
    /// When the clock of this phase last started. It stands still while the weight is not confirmed.
    #[schemars(with = "Option<String>")]
    pub since: Option<Timestamp>,
    /// What that clock had counted before.
    pub elapsed_seconds: i64,
    /// The canary has all the traffic only because no stable pod is ready.
    pub failed_over: bool,
    /// This step has been promoted, and ends once the annotation is removed.
    pub promoted: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Phase {
    #[default]
    Preparing,
    Holding,
    Promoting,
    Withdrawing,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Rejection {
    /// A hash of the template.
    pub template: String,
    /// Why it failed.
    pub cause: String,
}
