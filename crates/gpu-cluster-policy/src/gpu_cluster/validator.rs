//! The validator, which is ready once a pod on its node has got a GPU through a claim.

use flotilla_core::{Child, Problem};
use serde_json::json;

use super::setup::{
    APP_NAME, AdminClaim, CRITICAL, Setup, Workload, any_of, component, service_account,
};
use crate::api::{Strings, given};
use crate::facts::GPU_PRESENT;
use crate::runtime::VALIDATOR;
use crate::stack::scripts;

pub const STATE: &str = "state-dra-validation";
pub const NAME: &str = "nvidia-dra-validator";

const CLAIM: AdminClaim = AdminClaim {
    name: "validation-gpu",
    template: "nvidia-dra-validator-gpu",
    takes_all: false,
};

pub fn objects(setup: &Setup<'_>) -> Result<Vec<Child>, Problem> {
    let validator = setup.validator(NAME)?;
    let shell = |name: &str, script: &str| {
        json!({
            "name": name,
            "image": validator.image,
            "imagePullPolicy": given(&validator.operand.image_pull_policy),
            "command": ["sh", "-c", script],
        })
    };
    let mut pod = json!({
        "serviceAccountName": NAME,
        "priorityClassName": CRITICAL,
        "affinity": any_of(&[(GPU_PRESENT, "true")]),
        "initContainers": [shell("gpu-validation", "nvidia-smi -L")],
        "containers": [shell(NAME, &scripts::inline(scripts::VALIDATOR_IDLE))],
    });
    CLAIM.add_to(&mut pod, "initContainers");
    let mut manifest = setup.manifest(Workload {
        name: NAME,
        state: STATE,
        operand: validator.operand,
        labels: component(NAME, NAME),
        pod_annotations: Strings::new(),
        pod,
    });
    // A driver upgrade finds a node's validator by this label.
    manifest["spec"]["template"]["metadata"]["labels"]["app"] = VALIDATOR.into();
    manifest["spec"]["selector"]["matchLabels"] = json!({APP_NAME: NAME});
    Ok(vec![
        service_account(NAME, STATE, component(NAME, NAME)),
        CLAIM.template(STATE),
        setup.daemon_set(manifest, "dra-validator", "100%")?,
    ])
}
