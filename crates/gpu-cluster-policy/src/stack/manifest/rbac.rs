//! An operand's ServiceAccount, with its roles and their bindings.

use flotilla_core::{Child, Kind, kind};
use serde_json::{Value, json};

pub const READ: &str = "get list watch";

/// Resources and verbs are separated by spaces.
pub fn rule(group: &str, resources: &str, verbs: &str) -> Value {
    let [resources, verbs] = [resources, verbs].map(|list| Vec::from_iter(list.split(' ')));
    json!({"apiGroups": [group], "resources": resources, "verbs": verbs})
}

/// The right to run privileged pods on OpenShift. Elsewhere it means nothing.
pub fn privileged() -> Value {
    let mut rule = rule("security.openshift.io", "securitycontextconstraints", "use");
    rule["resourceNames"] = json!(["privileged"]);
    rule
}

/// The right to read the cluster's version, which only OpenShift has.
pub fn cluster_versions() -> Value {
    rule("config.openshift.io", "clusterversions", "get list")
}

#[derive(Default)]
pub struct Account {
    pub name: &'static str,
    /// Whether the namespaced objects are labelled `app`.
    pub is_labelled: bool,
    pub role: Vec<Value>,
    /// With no rules there is no ClusterRole.
    pub cluster_role: Vec<Value>,
}

impl Account {
    pub fn objects(self, namespace: &str) -> Vec<Child> {
        let name = self.name;
        let labelled =
            json!({"name": name, "labels": self.is_labelled.then(|| json!({"app": name}))});
        let mut objects = vec![Child::new(
            kind::SERVICE_ACCOUNT,
            json!({"metadata": labelled}),
        )];
        let roles = [
            (kind::ROLE, labelled, self.role),
            (kind::CLUSTER_ROLE, json!({"name": name}), self.cluster_role),
        ];
        for (role, metadata, rules) in roles.into_iter().filter(|(.., rules)| !rules.is_empty()) {
            objects.extend(grant(role, &metadata, &rules, name, namespace));
        }
        objects
    }
}

/// A Role or ClusterRole, and its binding to an account.
pub fn grant(
    role: &'static Kind,
    metadata: &Value,
    rules: &[Value],
    account: &str,
    namespace: &str,
) -> [Child; 2] {
    let binding = json!({
        "metadata": metadata,
        "roleRef": {"apiGroup": role.group, "kind": role.name, "name": metadata["name"]},
        "subjects": [{"kind": "ServiceAccount", "name": account, "namespace": namespace}],
    });
    [
        Child::new(role, json!({"metadata": metadata, "rules": rules})),
        // The API server checks that we hold a role's rights before we bind it, so the role must exist first.
        Child::new(
            if role.namespaced {
                kind::ROLE_BINDING
            } else {
                kind::CLUSTER_ROLE_BINDING
            },
            binding,
        )
        .stage(1),
    ]
}
