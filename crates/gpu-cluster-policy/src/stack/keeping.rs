//! Keeps the pod template of a DaemonSet that we took over, and the ConfigMaps that it mounts, until an edit reaches it.
//!
//! Our template differs but behaves the same, which is no reason to restart a pod. The DaemonSet carries the
//! fingerprint of the template that we would have made, and the keeping ends when that changes. So a change to our own
//! templates ends it too.

use std::collections::BTreeSet;

use flotilla_core::marks::TEMPLATE;
use flotilla_core::shapes::json::{drop_nulls, items, text};
use flotilla_core::{Context, Problem, Source, kind};
use serde_json::Value;

use super::cluster::Cluster;
use super::rollout;
use crate::driver::{OS, without_minor_version};
use crate::plan::{Plan, Pods};
use crate::release::{self, Release};
use crate::template;
use crate::views::DaemonSet;

/// The kept template without its placement, as JSON. It is stored so that an edit to the live one is still repaired.
const KEPT: &str = "flotilla.dev/kept-template";
/// Flotilla 0.1 kept only inline scripts, under this annotation.
const INHERITED: &str = "flotilla.dev/inherited-scripts";
const UPSTREAMS_HASH: &str = "nvidia.com/last-applied-hash";
const PLACEMENT: [&str; 3] = ["nodeSelector", "tolerations", "schedulingGates"];

/// Records what a DaemonSet's pods were planned as.
pub fn mark(manifest: &mut Value, release: Release) {
    let fingerprint = template::fingerprint(&manifest["spec"]["template"]);
    let annotations = &mut manifest["metadata"]["annotations"];
    annotations[TEMPLATE] = fingerprint.into();
    annotations[release::ANNOTATION] = release.to_string().into();
}

/// Puts the kept template, if `live` has or is to have one, in place of the planned one.
///
/// `as_newest` builds the manifest for the newest release, which is what Flotilla 0.1 gave to every image.
pub fn keep_template(
    manifest: &mut Value,
    live: &DaemonSet,
    cannot_run_newest: bool,
    as_newest: impl Fn() -> Option<Value>,
) {
    let has = |manifest: &Value| {
        manifest["metadata"]["annotations"][TEMPLATE].as_str() == live.annotation(TEMPLATE)
    };
    let stored = live
        .annotation(KEPT)
        .and_then(|copy| serde_json::from_str::<Value>(copy).ok());
    let stored = stored.filter(|copy| {
        copy["spec"].is_object() && copy["spec"].get("affinity").is_none_or(Value::is_object)
    });
    let kept = match (
        live.annotation(TEMPLATE),
        live.annotation(release::ANNOTATION),
    ) {
        (Some(_), Some(_)) => stored.filter(|_| has(manifest)),
        (Some(_), None) if has(manifest) => live.annotation(INHERITED).map(|_| copy_of(live)),
        (Some(_), None) => {
            (!cannot_run_newest && as_newest().is_some_and(|it| has(&it))).then(|| copy_of(live))
        }
        // Another image shows that the policy was edited after the old operator had stopped.
        (None, _) => stored
            .or_else(|| live.annotation(UPSTREAMS_HASH).map(|_| copy_of(live)))
            .filter(|copy| {
                has_image(copy, manifest) || as_newest().is_some_and(|it| has_image(copy, &it))
            }),
    };
    let Some(mut template) = kept else { return };
    manifest["metadata"]["annotations"][KEPT] = template.to_string().into();
    let planned = &mut manifest["spec"]["template"];
    for field in PLACEMENT {
        template["spec"][field] = planned["spec"][field].clone();
    }
    let node_affinity = &planned["spec"]["affinity"]["nodeAffinity"];
    if !node_affinity.is_null() {
        template["spec"]["affinity"]["nodeAffinity"] = node_affinity.clone();
    }
    *planned = template;
}

fn copy_of(live: &DaemonSet) -> Value {
    let mut template = live.spec.template.json.clone();
    let placement = PLACEMENT.map(|field| format!("/spec/{field}"));
    // `kubectl rollout restart` owns its annotation, and to put the old value back would restart the pods again.
    let others = [
        "/spec/affinity/nodeAffinity",
        "/metadata/annotations/kubectl.kubernetes.io~1restartedAt",
    ];
    for pointer in placement.iter().map(String::as_str).chain(others) {
        template.pointer_mut(pointer).map(Value::take);
    }
    drop_nulls(&mut template);
    template
}

fn has_image(template: &Value, manifest: &Value) -> bool {
    let [image, planned] = [template, &manifest["spec"]["template"]]
        .map(|it| text(&it["spec"]["containers"][0]["image"]));
    let is_built_for_an_os = manifest["metadata"]["annotations"][OS].is_string();
    image == planned || (is_built_for_an_os && without_minor_version(image) == planned)
}

/// What is kept, as far as the plan has come. A DaemonSet that it does not apply counts as it is in the cluster.
#[derive(Default)]
pub struct Kept {
    pub daemon_sets: BTreeSet<String>,
    /// The policy's ConfigMaps that kept templates mount. An old operand may read one at any time, or need a file we lack.
    pub config_maps: BTreeSet<String>,
}

impl Kept {
    pub fn of(
        plan: &Plan,
        daemon_sets: &[DaemonSet],
        cluster: &dyn Cluster,
    ) -> Result<Self, Problem> {
        let (manifests, mut kept) = (plan.manifests(kind::DAEMON_SET), Self::default());
        for live in daemon_sets {
            let is_kept = match manifests
                .iter()
                .find(|manifest| manifest["metadata"]["name"] == live.name())
            {
                Some(manifest) => manifest["metadata"]["annotations"][KEPT].is_string(),
                None => {
                    live.annotation(KEPT).is_some()
                        || (live.annotation(TEMPLATE).is_none()
                            && live.annotation(UPSTREAMS_HASH).is_some())
                }
            };
            if is_kept {
                kept.daemon_sets.insert(live.name().to_owned());
                for name in mounted_config_maps(live) {
                    kept.config_maps
                        .extend(cluster.own_config_map(&name)?.map(|_| name));
                }
            }
        }
        Ok(kept)
    }

    pub fn report(
        &self,
        daemon_sets: &[DaemonSet],
        context: &Context<'_>,
        plan: &mut Plan,
    ) -> Result<(), Problem> {
        let config_maps = context.children(&<Source>::children(kind::CONFIG_MAP))?;
        config_maps
            .iter()
            .filter(|it| self.config_maps.contains(it.name()))
            .for_each(|it| plan.keep(&it.meta));
        keep_script_of_old_pods(daemon_sets, context, plan)?;
        let names = Vec::from_iter(self.daemon_sets.iter().cloned());
        plan.status.kept_daemon_sets = (!names.is_empty()).then(|| names.clone()).into();
        if !names.is_empty() {
            plan.note(format!(
                "these DaemonSets keep their pod templates until an edit reaches them: {}",
                names.join(", ")
            ));
        }
        Ok(())
    }
}

/// A VFIO manager of 25.10 or earlier mounts a script that is named like its DaemonSet. Its pod outlasts the kept
/// template for as long as a virtual machine runs, and could not start again without that.
fn keep_script_of_old_pods(
    daemon_sets: &[DaemonSet],
    cluster: &dyn Cluster,
    plan: &mut Plan,
) -> Result<(), Problem> {
    for live in daemon_sets {
        let Some(script) = cluster.own_config_map(live.name())? else {
            continue;
        };
        let pods = Pods::of(live);
        if live.annotation(KEPT).is_some()
            || !rollout::is_observed(live)
            || pods.updated < pods.desired
        {
            plan.keep(&script.meta);
        }
    }
    Ok(())
}

/// The stored copy counts, as the live template may have been edited.
fn mounted_config_maps(live: &DaemonSet) -> Vec<String> {
    let template = live
        .annotation(KEPT)
        .and_then(|copy| serde_json::from_str(copy).ok())
        .unwrap_or_else(|| copy_of(live));
    items(&template["spec"]["volumes"])
        .filter_map(|volume| Some(volume["configMap"]["name"].as_str()?.to_owned()))
        .collect()
}
