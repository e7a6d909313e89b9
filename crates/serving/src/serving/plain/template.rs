//! The pod that a Deployment runs: the user's, with a `preStop` sleep and a readiness probe where it has none.

use flotilla_core::marks::TEMPLATE;
use flotilla_core::names::fingerprint;
use flotilla_core::shapes::json::{items, items_mut};
use flotilla_core::shapes::port::IntOrString;
use flotilla_core::{Context, Object, Plan, Watch, kind};
use serde_json::{Value, json};

use crate::serving::api::{Service, Spec};

/// The minor version of Kubernetes that first took a `preStop` sleep by default.
const SLEEP_HOOK_SINCE: u32 = 30;
/// The sleep in templates that were made before `drainSeconds` existed.
const FORMER_SLEEP_SECONDS: i64 = 3;
const DEFAULT_GRACE_SECONDS: i64 = 30;
/// Kubernetes' default of 10 would hold up every rollout.
const PROBE_PERIOD_SECONDS: i64 = 2;

pub struct Template {
    pub pod: Value,
    pub fingerprint: String,
}

impl Template {
    fn new(pod: Value) -> Self {
        Self {
            fingerprint: fingerprint(&pod),
            pod,
        }
    }

    /// The user's pod may already run, or have been tried, in the form that an earlier release or an older cluster gave
    /// it. It keeps that form, so that no upgrade replaces a pod or starts a canary. `stable` is the stable template's
    /// fingerprint, and `is_known` tells the others.
    pub fn choose(
        pod: Value,
        (service, spec): (&Service, &Spec),
        (stable, is_known): (Option<&str>, impl Fn(&str) -> bool),
        context: &Context<'_>,
        plan: &mut Plan,
    ) -> Self {
        let grace = pod["terminationGracePeriodSeconds"]
            .as_i64()
            .unwrap_or(DEFAULT_GRACE_SECONDS);
        let needs_sleep = items(&pod["containers"]).any(lacks_hook);
        // The server is told to stop only after the sleep, and is killed when the grace period ends.
        let seconds = spec.drain().min(grace.saturating_sub(1));
        if needs_sleep && spec.drain_seconds.is_some() && seconds.max(0) < spec.drain() {
            let message = format!(
                "spec.drainSeconds does not fit in the grace period of {grace} s, so pods drain for {} s; raise spec.template.terminationGracePeriodSeconds",
                seconds.max(0)
            );
            plan.warn("DrainShortened", message);
        }
        let probed = with_probe(pod.clone(), service);
        // Without a hook the pod does not show the setting, and a later change to it would pass for an upgrade.
        let sleepless = |pod: Value| match spec.drain_seconds.filter(|_| needs_sleep) {
            Some(seconds) => Self {
                fingerprint: fingerprint(&json!([pod, seconds])),
                pod,
            },
            None => Self::new(pod),
        };
        let present = match seconds > 0 && !context.predates(SLEEP_HOOK_SINCE) {
            true => Self::new(with_sleep(probed.clone(), seconds)),
            false => sleepless(probed.clone()),
        };
        if stable == Some(&present.fingerprint) {
            return present;
        }

        let mut forms = vec![sleepless(probed), sleepless(pod.clone())];
        if spec.drain_seconds.is_none() && grace > FORMER_SLEEP_SECONDS {
            forms.push(Self::new(with_sleep(pod, FORMER_SLEEP_SECONDS)));
        }
        let running = forms
            .iter()
            .position(|form| stable == Some(&form.fingerprint));
        let known = || {
            forms
                .iter()
                .position(|form| is_known(&form.fingerprint) && !is_known(&present.fingerprint))
        };
        running
            .or_else(known)
            .map_or(present, |position| forms.swap_remove(position))
    }
}

/// The pod's spec in a Deployment, while that has this fingerprint. The cache of all Deployments does not keep it.
pub fn copy(deployment: &Object, fingerprint: &str, context: &Context<'_>) -> Option<Value> {
    let watch = Watch::fields(kind::DEPLOYMENT, &["spec.template.spec"])
        .only_in(deployment.namespace())
        .field_selector(format!("metadata.name={}", deployment.name()))
        .optional();
    let found = context.optional(|| context.watch(watch)).value.pop()?;
    (found.annotation(TEMPLATE) == Some(fingerprint))
        .then(|| found.body()["spec"]["template"]["spec"].take())
}

fn lacks_hook(container: &Value) -> bool {
    let hooks = &container["lifecycle"];
    (hooks.is_null() || hooks.is_object()) && hooks["preStop"].is_null()
}

/// Kubernetes signals a pod and withdraws its address at the same moment, so a server that stops at once refuses the
/// requests that are still sent to it.
fn with_sleep(mut pod: Value, seconds: i64) -> Value {
    for container in items_mut(&mut pod, "containers").filter(|container| lacks_hook(container)) {
        container["lifecycle"]["preStop"] = json!({"sleep": {"seconds": seconds}});
    }
    pod
}

/// Without a probe a pod is ready, and gets requests, before its server listens.
fn with_probe(mut pod: Value, service: &Service) -> Value {
    if let Some((index, port)) = unprobed_server(&pod, service) {
        pod["containers"][index]["readinessProbe"] =
            json!({"tcpSocket": {"port": port}, "periodSeconds": PROBE_PERIOD_SECONDS});
    }
    pod
}

/// The container behind the Service's first TCP port and the number of its port, unless it has a probe.
fn unprobed_server(pod: &Value, service: &Service) -> Option<(usize, i64)> {
    let first = service
        .ports
        .iter()
        .find(|port| ["", "TCP"].contains(&port.protocol.as_deref().unwrap_or_default()))?;
    let target = match &first.target_port {
        None | Some(IntOrString::Int(0)) => json!(first.port),
        Some(target) => json!(target),
    };
    let is_target = |port: &&Value| port["containerPort"] == target || port["name"] == target;
    let lacks_probe = |container: &Value| container["readinessProbe"].is_null();
    for (index, container) in items(&pod["containers"]).enumerate() {
        if let Some(port) = items(&container["ports"]).find(is_target) {
            return lacks_probe(container).then_some((index, port["containerPort"].as_i64()?));
        }
    }
    // No container declares the port, so any of them may be the server.
    items(&pod["containers"])
        .all(lacks_probe)
        .then_some((0, target.as_i64()?))
}

#[cfg(test)]
mod tests {
    use flotilla_core::Preview;
    use flotilla_e2e::merged;

    use super::*;
    use crate::serving::ServingPlanner;
    use crate::serving::tests::{child, serving};

    fn plan(patch: Value, running: Option<&str>) -> Plan {
        let live = running.map(|it| {
            child(
                kind::DEPLOYMENT,
                json!({"metadata": {"annotations": {TEMPLATE: it}}}),
            )
        });
        Preview::new(ServingPlanner)
            .with(live)
            .plan(&serving(patch))
            .unwrap()
    }

    fn containers(plan: &Plan) -> Value {
        plan.manifests(kind::DEPLOYMENT)[0]["spec"]["template"]["spec"]["containers"].clone()
    }

    fn sleep(plan: &Plan) -> Option<i64> {
        containers(plan)[0]["lifecycle"]["preStop"]["sleep"]["seconds"].as_i64()
    }

    #[test]
    fn the_sleep_fits_in_the_grace_period() {
        for (drain, grace, seconds, warns) in [
            (None, None, Some(10), false),
            (Some(20), None, Some(20), false),
            (Some(0), None, None, false),
            (Some(60), None, Some(29), true),
            (Some(60), Some(90), Some(60), false),
            (None, Some(5), Some(4), false),
            (None, Some(0), None, false),
        ] {
            let spec = json!({"drainSeconds": drain, "template": {"terminationGracePeriodSeconds": grace}});
            let plan = plan(json!({"spec": spec}), None);
            assert_eq!(
                (sleep(&plan), plan.describe()["warnings"].is_array()),
                (seconds, warns),
                "{spec}"
            );
        }
    }

    #[test]
    fn the_port_that_gets_the_requests_is_probed_unless_its_container_has_a_probe() {
        let container = |patch| merged(json!({"name": "a", "image": "a"}), &patch);
        let (bare, probed) = (
            container(json!({})),
            container(json!({"readinessProbe": {"exec": {}}})),
        );
        let server = container(
            json!({"ports": [{"containerPort": 9090}, {"name": "web", "containerPort": 8080}]}),
        );
        for (given, port, expected) in [
            (json!([bare]), json!({"port": 80}), json!([80])),
            (
                json!([bare, bare]),
                json!({"port": 80, "targetPort": 8080}),
                json!([8080, null]),
            ),
            (
                json!([probed, server]),
                json!({"port": 80, "targetPort": "web"}),
                json!([null, 8080]),
            ),
            (
                json!([bare, probed]),
                json!({"port": 80}),
                json!([null, null]),
            ),
            (
                json!([merged(server.clone(), &probed)]),
                json!({"port": 8080}),
                json!([null]),
            ),
            (
                json!([bare]),
                json!({"port": 80, "targetPort": "web"}),
                json!([null]),
            ),
            (
                json!([bare]),
                json!({"port": 53, "protocol": "UDP"}),
                json!([null]),
            ),
        ] {
            let spec = json!({"template": {"containers": given}, "service": {"ports": [port]}});
            let containers = containers(&plan(json!({"spec": spec}), None));
            let ports: Value = items(&containers)
                .map(|it| it["readinessProbe"]["tcpSocket"]["port"].clone())
                .collect();
            assert_eq!(ports, expected, "{spec}");
        }
    }

    #[test]
    fn a_template_of_the_last_release_stays_as_it_is_until_the_user_changes_it() {
        // Release 0.1.0 gave the example this fingerprint.
        const RELEASED: &str = "1d33e2dfff7f16fc";
        let upgraded = plan(json!({}), Some(RELEASED));
        assert_eq!(
            upgraded.manifests(kind::DEPLOYMENT)[0]["metadata"]["annotations"][TEMPLATE],
            RELEASED
        );
        assert_eq!(
            (
                sleep(&upgraded),
                &containers(&upgraded)[0]["readinessProbe"]
            ),
            (Some(3), &Value::Null)
        );
        for spec in [
            json!({"template": {"hostname": "new"}}),
            json!({"drainSeconds": 10}),
        ] {
            let edited = plan(json!({"spec": spec}), Some(RELEASED));
            assert!(
                sleep(&edited) == Some(10) && containers(&edited)[0]["readinessProbe"].is_object(),
                "{spec}"
            );
        }

        let spec = json!({"route": {"istioGateways": ["edge/public"]}, "canary": {"steps": [{"weight": 10}]}});
        let after = |status: Value| {
            plan(
                json!({"spec": spec, "status": merged(status, &json!({"status": "True"}))}),
                Some("other"),
            )
            .describe()
        };
        let rejected = after(json!({"rejectedTemplates": [{"template": RELEASED}]}));
        assert!(
            rejected["reason"] == "CanaryRolledBack" && rejected["status"]["canary"].is_null(),
            "{rejected}"
        );
        let on_trial = after(json!({"canary": {"template": RELEASED, "step": 1}}));
        assert_eq!(on_trial["status"]["canary"]["phase"], "Preparing");
    }

    #[test]
    fn a_change_from_no_drain_is_not_taken_for_an_upgrade() {
        let undrained = plan(json!({"spec": {"drainSeconds": 0}}), None);
        let running =
            undrained.manifests(kind::DEPLOYMENT)[0]["metadata"]["annotations"][TEMPLATE].as_str();
        let sleeps = [None, Some(5)]
            .map(|drain| sleep(&plan(json!({"spec": {"drainSeconds": drain}}), running)));
        assert_eq!(sleeps, [Some(10), Some(5)]);
    }
}
