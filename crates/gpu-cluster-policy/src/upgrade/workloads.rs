//! Other people's pods on a node whose driver is to change, with the budgets and claims that concern them. Each has a
//! watch that ends with the step, so memory does not follow the cluster's workloads.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use flotilla_core::shapes::selector::Selector;
use flotilla_core::{Cached, Context, Object, Problem};
use jiff::SignedDuration;

use super::model::{Node, Workload};
use super::settings::Settings;
use super::views::{self, PodView};
use super::{Input, gpu_use};
use crate::api::CLUSTER_POLICY;
use crate::driver::record::Step;
use crate::driver::{OTHER_OPERANDS, taints};
use crate::runtime::VALIDATOR;
use crate::views::daemon_sets;

const SKIP_DRAIN: &str = "nvidia.com/gpu-driver-upgrade-drain.skip";
const MIRROR: &str = "kubernetes.io/config.mirror";
/// A pod's age is by the API server's clock, and a step's by ours.
const CLOCK_SLACK: SignedDuration = SignedDuration::from_secs(2);

pub struct Workloads<'a, 'c> {
    context: &'a Context<'c>,
    input: &'a Input<'a>,
    /// The names of the operands' DaemonSets.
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
            .list(&daemon_sets().metadata())?
            .iter()
            .map(|it| it.name().to_owned())
            // An NVIDIADriver's first pass may come before the policy has taken its DaemonSets over.
            .chain(
                OTHER_OPERANDS
                    .into_iter()
                    .chain([VALIDATOR])
                    .map(str::to_owned),
            )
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
        let pods = self.context.list(&views::pods_on(&node.name).metadata())?;
        pods.iter().map(|pod| self.describe(pod, node)).collect()
    }

    /// Operands are not evicted, as the driver manager stops them. The validator's test pods are owned by the policy.
    fn is_operand(&self, pod: &Object) -> bool {
        pod.namespace() == self.input.namespace
            && pod.controller().is_some_and(|(kind, name)| {
                kind == CLUSTER_POLICY.name || (kind == "DaemonSet" && self.operands.contains(name))
            })
    }

    fn describe(&mut self, pod: &Cached, node: &Node) -> Result<Workload, Problem> {
        // A pod that cannot be read may have a GPU and local data. Failing the read would stall the fleet for one tenant.
        let view = pod.meta.decode::<PodView>();
        let (is_unreadable, view) = (view.is_err(), view.unwrap_or_default());
        let step = node.record.step();
        let cordoned_at = node
            .record
            .since
            .and_then(|since| since.checked_add(CLOCK_SLACK).ok());
        let object = &pod.meta;
        // Waiting for our own pod, or evicting it onto nodes that may all be cordoned, would stall the upgrade.
        let is_ours = object.namespace() == self.input.namespace
            && object.label("app") == Some("gpu-operator");
        let is_selected =
            |selector: &Selector| !is_ours && selector.matches(|key| object.label(key));
        let mut workload = Workload {
            name: object.key.to_string(),
            uses_gpu: !self.is_operand(object)
                && (is_unreadable
                    || gpu_use::has_gpu(object, &view.spec, node.kind, &self.input.runtime)
                    || gpu_use::claims_gpu(object, &view.spec, self.context)?),
            is_awaited: self
                .settings
                .and_then(|settings| settings.awaited.as_ref())
                .is_some_and(is_selected),
            is_drained: self
                .settings
                .is_some_and(|settings| is_selected(&settings.drained))
                && object.label(SKIP_DRAIN) != Some("true"),
            is_terminating: object.deleting,
            is_bound_to_node: object.annotation(MIRROR).is_some()
                || object
                    .controller()
                    .is_some_and(|(kind, _)| kind == "DaemonSet"),
            has_controller: object.controller().is_some(),
            has_empty_dir: is_unreadable || view.spec.has_empty_dir(),
            tolerates_cordon: view
                .spec
                .tolerations
                .iter()
                .any(|it| it.tolerates(&taints::cordon())),
            came_after_cordon: object
                .created()
                .zip(cordoned_at)
                .is_some_and(|(created, cordoned_at)| created > cordoned_at),
            budget: None,
        };
        let is_evicted = (step == Step::Evict && workload.uses_gpu)
            || (step == Step::Drain && workload.is_drained);
        if is_evicted
            && !workload.is_bound_to_node
            && !object.deleting
            && view.status.phase != "Pending"
        {
            workload.budget = self.budget_against(object, view.status.conditions.is_ready())?;
        }
        self.by_name.insert(workload.name.clone(), object.clone());
        Ok(workload)
    }

    /// The budget for which the Eviction API would refuse this pod. Predicting that lets us wait on a watch and not poll.
    fn budget_against(&mut self, pod: &Object, is_ready: bool) -> Result<Option<String>, Problem> {
        let mut budgets = self.context.list(&views::budgets(pod.namespace()))?;
        budgets.retain(|budget| budget.selects(pod));
        let name = budgets
            .iter()
            .map(|budget| budget.meta.key.to_string())
            .collect::<Vec<_>>()
            .join(" and ");
        // The API evicts no pod that has more than one.
        let [budget] = &budgets[..] else {
            return Ok((!budgets.is_empty()).then_some(name));
        };
        if !is_ready && budget.lets_unready_pods_go() {
            return Ok(None);
        }
        let is_stale = budget.status.observed_generation < budget.meta.generation;
        let spent = self.spent.entry(name.clone()).or_default();
        *spent += 1;
        Ok((is_stale || *spent > budget.status.disruptions_allowed).then_some(name))
    }
}
