//! What the DRA driver may do and offers: its accounts and roles, its admission policy, and its device classes.

use flotilla_core::{Child, Kind, kind};
use serde_json::{Value, json};

use super::kinds::{ADMISSION_BINDING, ADMISSION_POLICY, DEVICE_CLASS};
use super::setup::{Setup, component, metadata, service_account};
use crate::stack::manifest::rbac::{READ, grant, rule};

pub const STATE: &str = "state-dra-driver";
pub const APP: &str = "nvidia-dra-driver";
pub const PLUGIN: &str = "nvidia-dra-driver-kubelet-plugin";
pub const PLUGIN_ACCOUNT: &str = "nvidia-dra-driver-kubeletplugin";
pub const CONTROLLER: &str = "nvidia-dra-driver-controller";

const DRA: &str = "resource.k8s.io";
const NVIDIA: &str = "resource.nvidia.com";
const WRITE: &str = "get list watch create update patch delete";

pub fn of_gpus(setup: &Setup<'_>) -> Vec<Child> {
    let mut objects = vec![service_account(
        PLUGIN_ACCOUNT,
        STATE,
        component(APP, PLUGIN),
    )];
    let mut allow = |role, suffix: &str, rules: &[Value]| {
        objects.extend(role_of(
            setup,
            role,
            &format!("{PLUGIN_ACCOUNT}{suffix}"),
            PLUGIN_ACCOUNT,
            rules,
        ));
    };
    allow(
        kind::CLUSTER_ROLE,
        "",
        &[
            rule(NVIDIA, "computedomains", READ),
            rule(DRA, "resourceclaims", READ),
            rule(DRA, "resourceslices", "get list watch create update delete"),
            rule("", "nodes", "get list watch update patch"),
            rule("", "pods", READ),
        ],
    );
    allow(
        kind::ROLE,
        "-driver-validation",
        &[rule("apps", "daemonsets", "list")],
    );
    if setup.spec.dra_driver.has_gate("MPSSupport") {
        allow(kind::ROLE, "-mps", &[rule("apps", "deployments", WRITE)]);
    }
    for (name, device_type) in [
        ("gpu.nvidia.com", "gpu"),
        ("mig.nvidia.com", "mig"),
        ("vfio.gpu.nvidia.com", "vfio"),
    ] {
        objects.push(device_class(
            name,
            "gpu.nvidia.com",
            &[format!("type == '{device_type}'")],
        ));
    }
    objects.extend(admission(setup.namespace));
    objects
}

pub fn of_compute_domains(setup: &Setup<'_>) -> Vec<Child> {
    const DAEMON: &str = "compute-domain-daemon";
    const DAEMON_ACCOUNT: &str = "compute-domain-daemon-service-account";
    const DRIVER: &str = "compute-domain.nvidia.com";
    let mut objects = vec![
        service_account(CONTROLLER, STATE, component(APP, CONTROLLER)),
        service_account(DAEMON_ACCOUNT, STATE, component(APP, DAEMON)),
        device_class(
            "compute-domain-daemon.nvidia.com",
            DRIVER,
            &["type == 'daemon'".into()],
        ),
        device_class(
            "compute-domain-default-channel.nvidia.com",
            DRIVER,
            &["type == 'channel'".into(), "id == 0".into()],
        ),
    ];
    let mut allow = |role, name, account, rules: &[Value]| {
        objects.extend(role_of(setup, role, name, account, rules))
    };
    allow(
        kind::ROLE,
        PLUGIN_ACCOUNT,
        PLUGIN_ACCOUNT,
        &[rule(NVIDIA, "computedomaincliques", "get")],
    );
    allow(
        kind::ROLE,
        CONTROLLER,
        CONTROLLER,
        &[
            rule("apps", "daemonsets", WRITE),
            rule(NVIDIA, "computedomaincliques", "get list watch update"),
        ],
    );
    allow(
        kind::CLUSTER_ROLE,
        CONTROLLER,
        CONTROLLER,
        &[
            rule(NVIDIA, "computedomains", "get list watch update"),
            rule(NVIDIA, "computedomains/status", "update"),
            rule(
                DRA,
                "resourceclaimtemplates",
                "get list watch create update delete",
            ),
            rule("coordination.k8s.io", "leases", "get create update"),
            rule("", "nodes", "get list watch update"),
            rule("", "pods", READ),
        ],
    );
    allow(
        kind::CLUSTER_ROLE,
        DAEMON,
        DAEMON_ACCOUNT,
        &[
            rule(
                NVIDIA,
                "computedomains computedomains/status",
                "get list watch update patch",
            ),
            rule(
                NVIDIA,
                "computedomaincliques",
                "get list watch create update patch",
            ),
            rule("", "pods", "get list watch patch"),
        ],
    );
    objects
}

fn role_of(
    setup: &Setup<'_>,
    role: &'static Kind,
    name: &str,
    account: &str,
    rules: &[Value],
) -> [Child; 2] {
    grant(
        role,
        &metadata(name, STATE),
        rules,
        account,
        setup.namespace,
    )
}

/// It sets only the selector, so an `extendedResourceName` that a user adds stays.
fn device_class(name: &str, driver: &str, tests: &[String]) -> Child {
    let mut expression = format!("device.driver == '{driver}'");
    expression.extend(
        tests
            .iter()
            .map(|test| format!(" && device.attributes['{driver}'].{test}")),
    );
    let spec = json!({"selectors": [{"cel": {"expression": expression}}]});
    Child::new(
        DEVICE_CLASS,
        json!({"metadata": metadata(name, STATE), "spec": spec}),
    )
}

/// RBAC lets every node's plugin write every ResourceSlice. This confines each to its own node's.
fn admission(namespace: &str) -> [Child; 2] {
    const NAME: &str = "resourceslices-policy-nvidia-dra-driver";
    let is_plugin = format!(
        r#"request.userInfo.username == "system:serviceaccount:{namespace}:{PLUGIN_ACCOUNT}""#
    );
    let policy = json!({
        "failurePolicy": "Fail",
        "matchConstraints": {"resourceRules": [{
            "apiGroups": [DRA],
            "apiVersions": ["v1", "v1beta1", "v1beta2"],
            "operations": ["CREATE", "UPDATE", "DELETE"],
            "resources": ["resourceslices"],
        }]},
        "matchConditions": [{"name": "isRestrictedUser", "expression": is_plugin}],
        "variables": [
            {"name": "callerNodes", "expression": "request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([])"},
            {"name": "slice", "expression": "(request.operation == 'DELETE' ? oldObject : object).spec"},
        ],
        "validations": [
            {
                "expression": "variables.callerNodes.exists(node, node != '')",
                "message": "the plugin's token must be bound to a pod on a node",
            },
            {
                "expression": "variables.slice.?nodeName.orValue('') in variables.callerNodes \
                               || variables.slice.?allNodes.orValue(false) || has(variables.slice.nodeSelector)",
                "message": "the plugin may change only the ResourceSlices of its own node",
            },
        ],
    });
    let binding = json!({"policyName": NAME, "validationActions": ["Deny"]});
    [(ADMISSION_POLICY, policy), (ADMISSION_BINDING, binding)].map(|(kind, spec)| {
        Child::new(
            kind,
            json!({"metadata": metadata(NAME, STATE), "spec": spec}),
        )
    })
}
