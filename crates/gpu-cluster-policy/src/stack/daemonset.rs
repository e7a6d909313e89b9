//! The rules that hold for every operand's DaemonSet.

use flotilla_core::Problem;
use flotilla_core::shapes::json::strings;
use flotilla_core::shapes::json::text;
use serde_json::{Value, json};

use super::keeping;
use super::manifest::host_paths;
use super::setup::Setup;
use crate::api::{DaemonSets, Operand, Strings, or};
use crate::driver::OS;
use crate::facts::{DEPLOY, Os};
use crate::release::Release;
use crate::runtime::RUNTIME;
use crate::{template, views};

pub const PART_OF: &str = "app.kubernetes.io/part-of";

/// `live` is the DaemonSet of this name as it is now.
pub fn manifest<'a>(
    name: &str,
    setup: &Setup<'a>,
    live: Option<&views::DaemonSet>,
    build: impl Fn(&Setup<'a>) -> Result<DaemonSet<'a>, Problem>,
) -> Result<Value, Problem> {
    let daemon_set = build(setup)?;
    let cannot_run_newest = daemon_set.cannot_run_newest;
    let mut manifest = daemon_set.manifest(name, setup)?;
    if let Some(live) = live {
        let newest = Setup {
            release: Release::NEWEST,
            ..*setup
        };
        let as_newest = || {
            build(&newest)
                .and_then(|it| it.manifest(name, &newest))
                .ok()
        };
        keeping::keep_template(&mut manifest, live, cannot_run_newest, as_newest);
    }
    Ok(manifest)
}

/// What differs from one operand to the next.
pub struct DaemonSet<'a> {
    /// The section of the policy that configures it.
    pub operand: &'a Operand,
    /// The sections that its other images come from. Their pull secrets go first.
    pub helpers: Vec<&'a Operand>,
    /// It runs where `nvidia.com/gpu.deploy.` followed by this is `true`.
    pub deploy_label: &'static str,
    /// The value of `app`, if that is not its name.
    pub app: Option<&'static str>,
    /// The label that holds that value on its pods.
    pub selects_by: &'static str,
    /// The value of `app.kubernetes.io/part-of`, where upstream's selector, which is immutable, has one.
    pub part_of: Option<&'static str>,
    /// Further labels, for the DaemonSet and its pods.
    pub labels: Vec<(&'static str, &'static str)>,
    /// The security context constraint that OpenShift is to use.
    pub scc: Option<&'static str>,
    /// The container that needs the GPUs, if one does.
    pub gpu_container: Option<&'static str>,
    pub takes_args: bool,
    /// The field that its arguments come from, if they go to `sh -c`.
    pub shell_args: Option<&'static str>,
    pub is_on_delete: bool,
    /// Its image is too old to start in the pod of the newest release.
    pub cannot_run_newest: bool,
    pub pod_annotations: Strings,
    /// The OS that its image is built for.
    pub os: Option<Os>,
    /// A last change to the pod, once the common rules are through.
    pub seal: fn(&mut Value),
    /// The main container comes first.
    pub pod: Value,
}

impl<'a> DaemonSet<'a> {
    pub fn new(operand: &'a Operand, deploy_label: &'static str, pod: Value) -> Self {
        Self {
            operand,
            helpers: Vec::new(),
            deploy_label,
            app: None,
            selects_by: "app",
            part_of: None,
            labels: Vec::new(),
            os: None,
            seal: |_| {},
            scc: None,
            gpu_container: None,
            takes_args: true,
            shell_args: None,
            is_on_delete: false,
            cannot_run_newest: false,
            pod_annotations: Strings::new(),
            pod,
        }
    }

    fn manifest(mut self, name: &str, setup: &Setup<'_>) -> Result<Value, Problem> {
        let common = &setup.spec.daemonsets;
        self.check_args()?;
        self.finish_pod(setup);
        host_paths::apply(&mut self.pod, setup)?;
        (self.seal)(&mut self.pod);

        let (app, part_of) = (
            self.app.unwrap_or(name),
            self.part_of.map(|value| (PART_OF, value)),
        );
        let selector = strings([(self.selects_by, app)].into_iter().chain(part_of));
        let mut pod_labels = strings(self.labels.iter().copied());
        pod_labels.extend(
            common
                .labels
                .clone()
                .into_iter()
                .filter(|(key, _)| key != "app" && key != PART_OF),
        );
        pod_labels.extend(selector.clone());
        self.pod_annotations.extend(common.annotations.clone());
        let pod_annotations = (!self.pod_annotations.is_empty()).then_some(&self.pod_annotations);
        let template = json!({"metadata": {"labels": pod_labels, "annotations": pod_annotations}});

        let mut labels = strings(
            [("app", app)]
                .into_iter()
                .chain(part_of)
                .chain(self.labels.iter().copied()),
        );
        labels.extend(common.labels.clone());
        let mut annotations = strings(self.scc.map(|scc| ("openshift.io/scc", scc)));
        annotations.extend(common.annotations.clone());
        annotations.extend(strings(self.os.as_ref().map(|os| (OS, os.tag.as_str()))));
        annotations.insert(RUNTIME.into(), setup.fleet.runtime.name().into());

        let strategy = match self.is_on_delete {
            true => json!({"type": "OnDelete"}),
            false => update_strategy(common, "1")?,
        };
        let mut manifest = json!({
            "metadata": {"name": name, "namespace": setup.namespace, "labels": labels, "annotations": annotations},
            "spec": {"selector": {"matchLabels": selector}, "updateStrategy": strategy, "template": template},
        });
        // `json!` would copy the pod.
        manifest["spec"]["template"]["spec"] = self.pod;
        keeping::mark(&mut manifest, setup.release);
        Ok(manifest)
    }

    fn check_args(&self) -> Result<(), Problem> {
        let flag = self
            .operand
            .args
            .first()
            .filter(|first| first.starts_with('-'));
        self.shell_args.zip(flag).map_or(Ok(()), |(field, flag)| {
            let cause = format_args!(
                "{flag:?} cannot work, as the first argument is run as a shell script; set the option in env"
            );
            Err(Problem::invalid(field, cause))
        })
    }

    fn has_own_args(&self) -> bool {
        self.takes_args && !self.operand.args.is_empty()
    }

    fn finish_pod(&mut self, setup: &Setup<'_>) {
        let (common, operand) = (&setup.spec.daemonsets, self.operand);
        let secrets = pull_secrets(self.helpers.iter().copied().chain([operand]));
        let has_own_args = self.has_own_args();
        let pod = &mut self.pod;
        pod["nodeSelector"][format!("{DEPLOY}{}", self.deploy_label)] = "true".into();
        pod["imagePullSecrets"] = secrets;
        pod["priorityClassName"] = or(&common.priority_class_name, "system-node-critical").into();
        pod["securityContext"] = json!(common.pod_security_context);
        pod["tolerations"] = setup.tolerations();
        set_network(pod, operand);
        if let Some(container) = self.gpu_container {
            pod["runtimeClassName"] = json!(setup.gpu_pod_class());
            if setup.uses_nri() {
                self.pod_annotations.insert(
                    format!("nvidia.cdi.k8s.io/container.{container}"),
                    "management.nvidia.com/gpu=all".into(),
                );
            }
        }

        if let Some(resources) = &operand.resources {
            let own = template::containers_mut(pod)
                .filter(|container| !text(&container["name"]).ends_with("-validation"));
            own.for_each(|container| container["resources"] = json!(resources));
        }

        let main = &mut pod["containers"][0];
        if !["Always", "Never"].contains(&text(&main["imagePullPolicy"])) {
            main["imagePullPolicy"] = "IfNotPresent".into();
        }
        if has_own_args {
            main["args"] = json!(operand.args);
        }
    }
}

/// `usual` is the operand's own pace, which holds while the setting is at its default of 1.
pub fn update_strategy(common: &DaemonSets, usual: &str) -> Result<Value, Problem> {
    if common.update_strategy == "OnDelete" {
        return Ok(json!({"type": "OnDelete"}));
    }
    let limit = match common.rolling_update.max_unavailable.as_str() {
        "" | "1" => usual,
        limit => limit,
    };
    let max_unavailable = match limit.strip_suffix('%').unwrap_or(limit).parse::<u16>() {
        Ok(_) if limit.ends_with('%') => json!(limit),
        Ok(count) => json!(count),
        Err(_) => {
            return Err(Problem::invalid(
                "spec.daemonsets.rollingUpdate.maxUnavailable",
                format_args!("{limit:?} is neither a count nor a percentage"),
            ));
        }
    };
    Ok(json!({"type": "RollingUpdate", "rollingUpdate": {"maxUnavailable": max_unavailable}}))
}

/// A pod's `imagePullSecrets`, without duplicates.
pub fn pull_secrets<'a>(sections: impl IntoIterator<Item = &'a Operand>) -> Value {
    let mut secrets = Vec::new();
    for name in sections.into_iter().flat_map(|it| &it.image_pull_secrets) {
        let secret = json!({"name": name});
        if !secrets.contains(&secret) {
            secrets.push(secret);
        }
    }
    json!((!secrets.is_empty()).then_some(secrets))
}

pub fn set_network(pod: &mut Value, operand: &Operand) {
    if operand.host_network || pod["hostNetwork"] == true {
        pod["hostNetwork"] = true.into();
        pod["dnsPolicy"] = "ClusterFirstWithHostNet".into();
    }
}
