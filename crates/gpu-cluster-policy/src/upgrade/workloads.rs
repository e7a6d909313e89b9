//! Other people's pods on a node whose driver is to change, with the budgets and claims that concern them. Each has a
//! narrow watch that ends with the step, so memory does not follow the cluster's workloads.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use flotilla_core::shapes::json::{count, items, text};
use flotilla_core::shapes::selector::Selector;
use flotilla_core::{Context, Object, Problem, Watch, kind};
use jiff::SignedDuration;
use serde_json::Value;

use super::Input;
use super::model::{Node, Workload};
use super::settings::Settings;
use crate::api::CLUSTER_POLICY;
use crate::driver::record::Step;
use crate::driver::{taints, users};

const SKIP_DRAIN: &str = "nvidia.com/gpu-driver-upgrade-drain.skip";
const MIRROR: &str = "kubernetes.io/config.mirror";
/// A pod's age is by the API server's clock, and a step's by ours.
const CLOCK_SLACK: SignedDuration = SignedDuration::from_secs(2);

pub struct Workloads<'a, 'c> {
    context: &'a Context<'c>,
    input: &'a Input<'a>,
    /// The names of the policy's DaemonSets.
    operands: BTreeSet<String>,
    settings: Option<&'a Settings>,
    /// How many of the evictions that each budget allows this plan has used.
    spent: BTreeMap<String, i64>,
    pub by_name: BTreeMap<String, Arc<Object>>,
}

impl<'a, 'c> Workloads<'a, 'c> {
    pub fn new(
        context: &'a Context<'c>,
        input: &'a Input<'a>,
        settings: Option<&'a Settings>,
    ) -> Result<Self, Problem> {
        let operands = context
            .children(kind::DAEMON_SET)?
            .iter()
            .map(|it| it.name().to_owned())
            .collect();
        Ok(Self {
            context,
            input,
            operands,
            settings,
            spent: BTreeMap::new(),
            by_name: BTreeMap::new(),
        })
    }

    pub fn on(&mut self, node: &Node) -> Result<Vec<Workload>, Problem> {
        let fields = [
            "spec.resourceClaims",
            "spec.tolerations",
            "spec.volumes[].emptyDir",
            "status.phase",
            "status.conditions[type=Ready].status",
        ];
        let running = format!(
            "spec.nodeName={},status.phase!=Succeeded,status.phase!=Failed",
            node.name
        );
        let watch = Watch::fields(kind::POD, &[&users::FIELDS[..], &fields].concat())
            .field_selector(running);
        self.context
            .watch(watch)?
            .into_iter()
            .map(|pod| self.describe(pod, node))
            .collect()
    }

    /// The operands let go of the GPUs when the driver tells them to. The validator gives its test pods its own owner.
    fn is_operand(&self, pod: &Object) -> bool {
        pod.namespace() == self.input.namespace
            && pod.controller().is_some_and(|(kind, name)| {
                kind == CLUSTER_POLICY.name || (kind == "DaemonSet" && self.operands.contains(name))
            })
    }

    fn describe(&mut self, object: Arc<Object>, node: &Node) -> Result<Workload, Problem> {
        let step = node.record.step();
        let cordoned_at = node
            .record
            .since
            .and_then(|since| since.checked_add(CLOCK_SLACK).ok());
        let pod = object.body();
        // Waiting for our own pod, or evicting it onto nodes that may all be cordoned, would stall the upgrade.
        let is_ours = object.namespace() == self.input.namespace
            && object.label("app") == Some("gpu-operator");
        let is_selected =
            |selector: &Selector| !is_ours && selector.matches(|key| object.label(key));
        let mut workload = Workload {
            name: object.key.to_string(),
            uses_gpu: !self.is_operand(&object)
                && (users::has_gpu(&object, node.kind, &self.input.runtime)
                    || self.claims_gpu(&object, &pod)?),
            is_awaited: self
                .settings
                .and_then(|settings| settings.awaited.as_ref())
                .is_some_and(is_selected),
            is_drained: self
                .settings
                .is_some_and(|settings| is_selected(&settings.drained))
                && object.label(SKIP_DRAIN) != Some("true"),
            is_terminating: object.deleting,
            is_fixture: object.annotation(MIRROR).is_some()
                || object
                    .controller()
                    .is_some_and(|(kind, _)| kind == "DaemonSet"),
            has_controller: object.controller().is_some(),
            has_empty_dir: items(&pod["spec"]["volumes"])
                .any(|volume| volume["emptyDir"].is_object()),
            tolerates_cordon: items(&pod["spec"]["tolerations"])
                .any(|it| taints::tolerates(it, &taints::cordon())),
            is_newcomer: object
                .created
                .zip(cordoned_at)
                .is_some_and(|(created, cordoned_at)| created > cordoned_at),
            budget: None,
        };
        let is_evicted = (step == Step::Evict && workload.uses_gpu)
            || (step == Step::Drain && workload.is_drained);
        if is_evicted
            && !workload.is_fixture
            && !object.deleting
            && pod["status"]["phase"] != "Pending"
        {
            workload.budget =
                self.budget_against(&object, pod["status"]["conditions"][0]["status"] == "True")?;
        }
        self.by_name.insert(workload.name.clone(), object);
        Ok(workload)
    }

    fn claims_gpu(&self, object: &Object, pod: &Value) -> Result<bool, Problem> {
        if items(&pod["spec"]["resourceClaims"]).next().is_none() {
            return Ok(false);
        }
        let watch = Watch::fields(
            kind::RESOURCE_CLAIM,
            &["status.allocation.devices.results", "status.reservedFor"],
        );
        let claims = self.context.optional(|| {
            self.context.watch(
                watch
                    .only_in(object.namespace())
                    .keys_starting(&[])
                    .optional(),
            )
        });
        // An eviction too many does less harm than a driver unloaded under a pod.
        let Some(claims) = claims.last_known()? else {
            return Ok(true);
        };
        let is_gpu =
            |device: &Value| device["driver"] == "gpu.nvidia.com" && device["adminAccess"] != true;
        Ok(claims
            .iter()
            .map(|claim| claim.body()["status"].take())
            .any(|status| {
                items(&status["reservedFor"]).any(|holder| holder["uid"] == *object.uid)
                    && items(&status["allocation"]["devices"]["results"]).any(is_gpu)
            }))
    }

    /// Foresees the Eviction API's answer, so that we can wait on a watch and need not ask again and again.
    fn budget_against(&mut self, pod: &Object, is_ready: bool) -> Result<Option<String>, Problem> {
        let fields = ["spec.selector", "spec.unhealthyPodEvictionPolicy", "status"];
        let watch = Watch::fields(kind::DISRUPTION_BUDGET, &fields)
            .only_in(pod.namespace())
            .keys_starting(&[]);
        let mut budgets = self.context.watch(watch)?;
        budgets.retain(|budget| {
            let selector = budget.body()["spec"]["selector"].take();
            selector.is_object() && Selector::from_object(&selector).matches(|key| pod.label(key))
        });
        let name = budgets
            .iter()
            .map(|budget| budget.key.to_string())
            .collect::<Vec<_>>()
            .join(" and ");
        // The API evicts no pod that has more than one.
        let [budget] = &budgets[..] else {
            return Ok((!budgets.is_empty()).then_some(name));
        };
        let body = budget.body();
        let [observed, allowed, healthy, desired] = [
            "observedGeneration",
            "disruptionsAllowed",
            "currentHealthy",
            "desiredHealthy",
        ]
        .map(|field| count(&body["status"][field]));
        if !is_ready
            && (text(&body["spec"]["unhealthyPodEvictionPolicy"]) == "AlwaysAllow"
                || (desired > 0 && healthy >= desired))
        {
            return Ok(None);
        }
        let spent = self.spent.entry(name.clone()).or_default();
        *spent += 1;
        Ok((observed < budget.generation || *spent > allowed).then_some(name))
    }
}
