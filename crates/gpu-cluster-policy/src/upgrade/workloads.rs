//! Other people's pods on a node that is being upgraded, with the budgets and claims that concern them. Each has a
//! narrow watch that ends with the step, so memory does not follow the cluster's workloads.

use std::collections::BTreeMap;
use std::sync::Arc;

use flotilla_core::shapes::json::{count, items, text};
use flotilla_core::shapes::selector::Selector;
use flotilla_core::{Context, Object, Problem, Watch, kind};
use serde_json::Value;

use super::model::{Step, Workload};
use super::settings::Settings;

const SKIP_DRAIN: &str = "nvidia.com/gpu-driver-upgrade-drain.skip";
const MIRROR: &str = "kubernetes.io/config.mirror";

pub struct Workloads<'a, 'c> {
    context: &'a Context<'c>,
    /// The controller's own.
    namespace: &'a str,
    settings: Option<&'a Settings>,
    /// How many of the evictions that each budget allows this plan has used.
    spent: BTreeMap<String, i64>,
    pub by_name: BTreeMap<String, Arc<Object>>,
}

impl<'a, 'c> Workloads<'a, 'c> {
    pub fn new(context: &'a Context<'c>, namespace: &'a str, settings: Option<&'a Settings>) -> Self {
        Self { context, namespace, settings, spent: BTreeMap::new(), by_name: BTreeMap::new() }
    }

    pub fn on(&mut self, node: &str, step: Step) -> Result<Vec<Workload>, Problem> {
        let fields = [
            "spec.containers[].resources",
            "spec.initContainers[restartPolicy=Always].resources",
            "spec.resourceClaims",
            "spec.volumes[].emptyDir",
            "status.phase",
            "status.conditions[type=Ready].status",
        ];
        let running = format!("spec.nodeName={node},status.phase!=Succeeded,status.phase!=Failed");
        let pods = self.context.watch(Watch::fields(kind::POD, &fields).field_selector(running))?;
        pods.into_iter().map(|pod| self.describe(pod, step)).collect()
    }

    fn describe(&mut self, object: Arc<Object>, step: Step) -> Result<Workload, Problem> {
        let pod = object.body();
        // Waiting for our own pod, or evicting it onto nodes that may all be cordoned, would stall the upgrade.
        let is_ours = object.namespace() == self.namespace && object.label("app") == Some("gpu-operator");
        let is_selected = |selector: &Selector| !is_ours && selector.matches(|key| object.label(key));
        let mut workload = Workload {
            name: object.key.to_string(),
            uses_gpu: requests_gpu(&pod) || self.claims_gpu(&object, &pod)?,
            is_awaited: self.settings.and_then(|settings| settings.awaited.as_ref()).is_some_and(is_selected),
            is_drained: self.settings.is_some_and(|settings| is_selected(&settings.drained))
                && object.label(SKIP_DRAIN) != Some("true"),
            is_terminating: object.deleting,
            is_fixture: object.annotation(MIRROR).is_some()
                || object.controller().is_some_and(|(kind, _)| kind == "DaemonSet"),
            has_controller: object.controller().is_some(),
            has_empty_dir: items(&pod["spec"]["volumes"]).any(|volume| volume["emptyDir"].is_object()),
            budget: None,
        };
        let is_evicted = (step == Step::Evict && workload.uses_gpu) || (step == Step::Drain && workload.is_drained);
        if is_evicted && !workload.is_fixture && !object.deleting && pod["status"]["phase"] != "Pending" {
            workload.budget = self.budget_against(&object, pod["status"]["conditions"][0]["status"] == "True")?;
        }
        self.by_name.insert(workload.name.clone(), object);
        Ok(workload)
    }

    fn claims_gpu(&self, object: &Object, pod: &Value) -> Result<bool, Problem> {
        if items(&pod["spec"]["resourceClaims"]).next().is_none() {
            return Ok(false);
        }
        let watch = Watch::fields(kind::RESOURCE_CLAIM, &["status.allocation.devices.results", "status.reservedFor"]);
        let claims = self
            .context
            .optional(|| self.context.watch(watch.only_in(object.namespace()).keys_starting(&[]).optional()));
        // An eviction too many does less harm than a driver unloaded under a pod.
        let Some(claims) = claims.last_known()? else { return Ok(true) };
        let is_gpu = |device: &Value| device["driver"] == "gpu.nvidia.com" && device["adminAccess"] != true;
        Ok(claims.iter().map(|claim| claim.body()["status"].take()).any(|status| {
            items(&status["reservedFor"]).any(|holder| holder["uid"] == *object.uid)
                && items(&status["allocation"]["devices"]["results"]).any(is_gpu)
        }))
    }

    /// Foresees the Eviction API's answer, so that we can wait on a watch and need not ask again and again.
    fn budget_against(&mut self, pod: &Object, is_ready: bool) -> Result<Option<String>, Problem> {
        let fields = ["spec.selector", "spec.unhealthyPodEvictionPolicy", "status"];
        let watch = Watch::fields(kind::DISRUPTION_BUDGET, &fields).only_in(pod.namespace()).keys_starting(&[]);
        let mut budgets = self.context.watch(watch)?;
        budgets.retain(|budget| {
            let selector = budget.body()["spec"]["selector"].take();
            selector.is_object() && Selector::from_object(&selector).matches(|key| pod.label(key))
        });
        let name = budgets.iter().map(|budget| budget.key.to_string()).collect::<Vec<_>>().join(" and ");
        // The API evicts no pod that has more than one.
        let [budget] = &budgets[..] else { return Ok((!budgets.is_empty()).then_some(name)) };
        let body = budget.body();
        let [observed, allowed, healthy, desired] =
            ["observedGeneration", "disruptionsAllowed", "currentHealthy", "desiredHealthy"]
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

fn requests_gpu(pod: &Value) -> bool {
    let containers = items(&pod["spec"]["containers"]).chain(items(&pod["spec"]["initContainers"]));
    let amounts = containers.flat_map(|container| ["requests", "limits"].map(|bound| &container["resources"][bound]));
    let mut names = amounts.filter_map(Value::as_object).flat_map(|amounts| amounts.keys());
    names.any(|name| name.starts_with("nvidia.com/gpu") || name.starts_with("nvidia.com/mig-"))
}
