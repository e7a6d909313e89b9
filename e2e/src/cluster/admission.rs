//! Has the API server refuse chosen requests, as a cluster's own policies do.

use serde_json::{Value, json};

use crate::{Api, Handle, sandbox};

impl Api {
    /// Denies the requests that match `rule` and fail `validation`, from a moment later until the returned binding is deleted.
    pub fn deny(&self, name: &str, rule: &Value, validation: &Value) -> Handle {
        let version = format!(
            "admissionregistration.k8s.io/{}",
            if is_beta() { "v1beta1" } else { "v1" }
        );
        let create = |kind: &str, spec: Value| {
            self.create(&json!({"apiVersion": version, "kind": kind, "metadata": {"name": name}, "spec": spec}))
        };
        create(
            "ValidatingAdmissionPolicy",
            json!({"matchConstraints": {"resourceRules": [rule]}, "validations": [validation]}),
        );
        create(
            "ValidatingAdmissionPolicyBinding",
            json!({"policyName": name, "validationActions": ["Deny"]}),
        )
    }
}

/// What the API server needs in order to serve admission policies.
pub(crate) fn server_flags() -> &'static str {
    match is_beta() {
        true => {
            "--feature-gates ValidatingAdmissionPolicy=true --runtime-config admissionregistration.k8s.io/v1beta1=true"
        }
        false => "",
    }
}

/// Admission policies are stable from Kubernetes 1.30, and later servers refuse to start with their feature gate.
fn is_beta() -> bool {
    sandbox::predates(30)
}
