//! The DRA driver's workloads: the kubelet plugins on each node, and the controller of compute domains.

use flotilla_core::shapes::json::fields;
use flotilla_core::shapes::quantity;
use flotilla_core::{Child, Problem, kind};
use serde_json::{Value, json};

use super::access::{self, APP, PLUGIN_ACCOUNT};
pub use super::access::{CONTROLLER, PLUGIN as NAME, STATE};
use super::setup::{CRITICAL, Setup, Workload, any_of, component};
use crate::api::{ComputeDomains, KubeletPlugin, Strings, given, or};
use crate::facts::GPU_PRESENT;
use crate::stack::lookup::Section;
use crate::stack::manifest::{
    Env, Mount, VALIDATIONS, append, container, env, host_dir, host_dir_or_create, host_path,
    host_root_mount, mount,
};
use crate::stack::scripts;

/// What differs between the two plugins.
struct Plugin<'a> {
    name: &'static str,
    program: &'static str,
    field: &'static str,
    metrics_port: u16,
    health_port: i32,
    liveness_period: u8,
    spec: &'a KubeletPlugin,
}

/// With the gate `PassthroughSupport`, the plugin binds GPUs to vfio-pci itself.
const PASSTHROUGH: [(&str, &str); 3] = [
    ("lib-modules", "/lib/modules/"),
    ("sysfs", "/sys/"),
    ("procfs", "/proc/"),
];

pub fn objects(setup: &Setup<'_>) -> Result<Vec<Child>, Problem> {
    let driver = setup.dra_driver()?;
    let mut objects = access::of_gpus(setup);
    objects.push(daemon_set(setup, &driver)?);
    if let Some(domains) = setup.spec.dra_driver.compute_domains() {
        objects.extend(access::of_compute_domains(setup));
        objects.push(controller(setup, &driver, domains)?);
    }
    Ok(objects)
}

fn daemon_set(setup: &Setup<'_>, driver: &Section<'_>) -> Result<Child, Problem> {
    let (spec, kubelet, driver_dir) = (
        &setup.spec.dra_driver,
        setup.kubelet_dir()?,
        setup.driver_dir()?,
    );
    let mut containers = vec![gpus(setup, driver)?];
    if let Some(domains) = spec.compute_domains() {
        let plugin = Plugin {
            name: "compute-domains",
            program: "compute-domain-kubelet-plugin",
            field: "computeDomains",
            metrics_port: 8081,
            health_port: 51515,
            liveness_period: 10,
            spec: &domains.kubelet_plugin,
        };
        let env = with_node(plugin.usual_env());
        let env = plugin
            .with_kubelet(env, kubelet)
            .set("GPU_CLIQUE_LABEL_ENABLED", "true");
        containers.push(plugin.container(setup, driver, env)?);
    }
    let validation = container(
        &setup.validator(NAME)?,
        json!({
            "name": "driver-validation",
            "command": ["nvidia-validator"],
            "env": env()
                .set("COMPONENT", "driver")
                .set("WITH_WAIT", "true")
                .set("DRIVER_VALIDATION_SKIP_GPU_INIT", "true")
                .set("DISABLE_DEV_CHAR_SYMLINK_CREATION", "true")
                .namespace("OPERATOR_NAMESPACE")
                .set("HOST_ROOT", "/")
                .set("DRIVER_INSTALL_DIR", driver_dir)
                .set("DRIVER_INSTALL_DIR_CTR_PATH", "/driver-root"),
            "resources": largest_resources(&containers),
            "volumeMounts": [host_root_mount(), driver_mount(), mount("validations", VALIDATIONS)],
            "securityContext": {"runAsUser": 0},
        }),
    );
    let mut pod = json!({
        "serviceAccountName": PLUGIN_ACCOUNT,
        "priorityClassName": or(&setup.spec.daemonsets.priority_class_name, CRITICAL),
        "affinity": any_of(&[
            ("feature.node.kubernetes.io/pci-10de.present", "true"),
            ("feature.node.kubernetes.io/cpu-model.vendor_id", "NVIDIA"),
            (GPU_PRESENT, "true"),
        ]),
        "initContainers": [validation],
        "containers": containers,
        "volumes": [
            host_path("plugins-registry", &format!("{kubelet}/plugins_registry")),
            host_path("plugins", &format!("{kubelet}/plugins")),
            host_path("cdi", "/var/run/cdi"),
            host_path("host-root", "/"),
            host_dir_or_create("driver-install-dir", driver_dir),
            host_dir_or_create("validations", VALIDATIONS),
        ],
    });
    if spec.has_gate("PassthroughSupport") {
        append(
            &mut pod["volumes"],
            PASSTHROUGH.map(|(name, path)| host_dir(name, path)),
        );
        let [modules, sys, proc] = PASSTHROUGH.map(|(name, path)| mount(name, path));
        let mounts = [
            modules.read_only().host_to_container(),
            sys.bidirectional(),
            proc.bidirectional(),
        ];
        append(&mut pod["containers"][0]["volumeMounts"], mounts);
    }
    setup.daemon_set(
        setup.manifest(workload(NAME, driver, pod)),
        "dra-driver",
        "100%",
    )
}

fn gpus(setup: &Setup<'_>, driver: &Section<'_>) -> Result<Value, Problem> {
    let plugin = Plugin {
        name: "gpus",
        program: "gpu-kubelet-plugin",
        field: "gpus",
        metrics_port: 8080,
        health_port: 51516,
        liveness_period: 30,
        spec: &setup.spec.dra_driver.gpus.kubelet_plugin,
    };
    let env = with_node(plugin.usual_env().set("HOST_ROOT", "/host"));
    let env = plugin.with_kubelet(env.set("IMAGE_NAME", &driver.image), setup.kubelet_dir()?);
    plugin.container(setup, driver, env)
}

impl Plugin<'_> {
    fn usual_env(&self) -> Env {
        env()
            .set("HTTP_ENDPOINT", &format!(":{}", self.metrics_port))
            .set("METRICS_PATH", "/metrics")
            .set("LOG_VERBOSITY", "4")
            .set("MASK_NVIDIA_DRIVER_PARAMS", "")
            .set("NVIDIA_VISIBLE_DEVICES", "void")
            .set("CDI_ROOT", "/var/run/cdi")
    }

    fn with_kubelet(&self, env: Env, kubelet: &str) -> Env {
        env.set(
            "KUBELET_REGISTRAR_DIRECTORY_PATH",
            &format!("{kubelet}/plugins_registry"),
        )
        .set(
            "KUBELET_PLUGINS_DIRECTORY_PATH",
            &format!("{kubelet}/plugins"),
        )
        .set(
            "HEALTHCHECK_PORT",
            &self.health_port().unwrap_or(-1).to_string(),
        )
    }

    fn health_port(&self) -> Option<i32> {
        let check = &self.spec.healthcheck;
        (check.enabled != Some(false)).then(|| check.port.unwrap_or(self.health_port))
    }

    fn container(
        &self,
        setup: &Setup<'_>,
        driver: &Section<'_>,
        env: Env,
    ) -> Result<Value, Problem> {
        let (kubelet, resources) = (setup.kubelet_dir()?, json!(self.spec.container.resources));
        quantity::check_resources(
            &format!("spec.draDriver.{}.kubeletPlugin.resources", self.field),
            &resources,
        )?;
        let probe = |period: u8, failures: u16| {
            self.health_port().map(|port| {
                json!({"grpc": {"port": port, "service": "liveness"}, "timeoutSeconds": 10, "periodSeconds": period, "failureThreshold": failures})
            })
        };
        Ok(container(
            driver,
            json!({
                "name": self.name,
                "command": ["bash", "-c"],
                "args": [scripts::dra_plugin(self.program)],
                "env": with_gates(env, setup).user(&self.spec.container.env),
                "resources": resources,
                "volumeMounts": [
                    mount("plugins-registry", &format!("{kubelet}/plugins_registry")),
                    mount("plugins", &format!("{kubelet}/plugins")).bidirectional(),
                    mount("cdi", "/var/run/cdi"),
                    mount("validations", VALIDATIONS).read_only(),
                    host_root_mount(),
                    driver_mount(),
                ],
                "startupProbe": probe(1, 600),
                "livenessProbe": probe(self.liveness_period, 3),
            }),
        ))
    }
}

fn controller(
    setup: &Setup<'_>,
    driver: &Section<'_>,
    domains: &ComputeDomains,
) -> Result<Child, Problem> {
    const CONTROL_PLANE: &str = "node-role.kubernetes.io/control-plane";
    let resources = json!(domains.controller.resources);
    quantity::check_resources(
        "spec.draDriver.computeDomains.controller.resources",
        &resources,
    )?;
    let env = env()
        .set("HTTP_ENDPOINT", ":8080")
        .set("METRICS_PATH", "/metrics")
        .set("PPROF_PATH", "")
        .set("LOG_VERBOSITY", "4")
        .set("LOG_VERBOSITY_CD_DAEMON", "4")
        .field("POD_NAME", "metadata.name")
        .namespace("NAMESPACE")
        .set("IMAGE_NAME", &driver.image)
        .set("NVIDIA_VISIBLE_DEVICES", "void")
        .set("LEADER_ELECTION_ENABLED", "false")
        .set("LEADER_ELECTION_LEASE_LOCK_NAME", CONTROLLER)
        .set("LEADER_ELECTION_LEASE_LOCK_NAMESPACE", setup.namespace)
        .set("LEADER_ELECTION_LEASE_DURATION", "15s")
        .set("LEADER_ELECTION_RENEW_DEADLINE", "10s")
        .set("LEADER_ELECTION_RETRY_PERIOD", "2s");
    let pod = json!({
        "serviceAccountName": CONTROLLER,
        "priorityClassName": or(&setup.spec.daemonsets.priority_class_name, CRITICAL),
        "affinity": {
            "nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [
                {"weight": 100, "preference": {"matchExpressions": [{"key": CONTROL_PLANE, "operator": "Exists"}]}},
            ]},
            "podAntiAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [{
                "weight": 100,
                "podAffinityTerm": {"labelSelector": {"matchLabels": {"app": CONTROLLER}}, "topologyKey": "kubernetes.io/hostname"},
            }]},
        },
        "tolerations": [
            {"key": CONTROL_PLANE, "operator": "Exists", "effect": "NoSchedule"},
            {"key": "node-role.kubernetes.io/master", "operator": "Exists", "effect": "NoSchedule"},
            {"key": "CriticalAddonsOnly", "operator": "Exists"},
        ],
        "containers": [{
            "name": "compute-domain",
            "image": driver.image,
            "imagePullPolicy": given(&driver.operand.image_pull_policy),
            "command": ["compute-domain-controller", "-v", "$(LOG_VERBOSITY)"],
            "env": with_gates(env, setup).user(&domains.controller.env),
            "resources": resources,
        }],
    });
    let mut manifest = setup.manifest(workload(CONTROLLER, driver, pod));
    manifest["spec"]["replicas"] = 1.into();
    Ok(Child::new(kind::DEPLOYMENT, manifest).stage(2))
}

fn workload<'a>(name: &'static str, driver: &Section<'a>, pod: Value) -> Workload<'a> {
    Workload {
        name,
        state: STATE,
        operand: driver.operand,
        labels: component(APP, name),
        pod_annotations: Strings::new(),
        pod,
    }
}

fn driver_mount() -> Mount {
    mount("driver-install-dir", "/driver-root").host_to_container()
}

fn with_node(env: Env) -> Env {
    env.set("NVIDIA_MIG_CONFIG_DEVICES", "all")
        .node_name()
        .namespace("NAMESPACE")
}

fn with_gates(env: Env, setup: &Setup<'_>) -> Env {
    let gates = setup.spec.dra_driver.feature_gates.iter();
    let gates = Vec::from_iter(gates.map(|(name, is_on)| format!("{name}={is_on}")));
    env.set_some("FEATURE_GATES", given(&gates.join(",")))
}

/// For each resource, the most that any of the containers has. A quota then admits the init container too, and the pod
/// needs no more room for it.
fn largest_resources(containers: &[Value]) -> Value {
    let mut largest = Value::Null;
    let exceeds =
        |amount: &Value, other: &Value| quantity::value_of(amount) > quantity::value_of(other);
    for container in containers {
        for list in ["requests", "limits"] {
            for (name, amount) in fields(&container["resources"][list]) {
                if exceeds(amount, &largest[list][name]) {
                    largest[list][name] = amount.clone();
                }
            }
        }
    }
    for (name, request) in fields(&largest["requests"].clone()) {
        let limit = &largest["limits"][name];
        if !limit.is_null() && exceeds(request, limit) {
            largest["limits"][name] = request.clone();
        }
    }
    largest
}
