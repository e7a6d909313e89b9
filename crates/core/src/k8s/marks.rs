//! The labels, annotations and field manager that we leave on objects. Later releases must go on reading all of them.

/// Our name in `managedFields`.
pub const FIELD_MANAGER: &str = "flotilla";

/// The name in `managedFields` of the fields that a restore wrote, and that we do not set ourselves.
pub const RESTORED_MANAGER: &str = "flotilla-restored";

/// Label on every child, holding the controller's name. It narrows watches and proves nothing.
pub const CONTROLLER: &str = "flotilla.dev/controller";

/// Annotation on every child: the hash of what we last applied.
pub const HASH: &str = "flotilla.dev/hash";

/// Annotation on a workload: the fingerprint of the template that it was made from.
pub const TEMPLATE: &str = "flotilla.dev/template";

/// Annotation on a workload: the paths of the pod fields that the cluster does not know and we left out, as JSON.
pub const DROPPED: &str = "flotilla.dev/dropped-fields";

/// Annotation naming the part of its plan that a child belongs to.
pub const PART: &str = "flotilla.dev/part";

/// Annotation that stands in for an owner reference across namespaces: `GROUP/KIND/NAMESPACE/NAME/UID`. After an
/// orphaning delete the UID is empty.
pub const OWNER: &str = "flotilla.dev/owner";

/// Annotation that users set to `true` on a resource to stop all writes for it but its status.
pub const PAUSED: &str = "flotilla.dev/paused";

/// Whether an annotation records which tool manages an object. Copied to a child, it would make that tool claim
/// the child, and then prune it.
pub fn is_bookkeeping(key: &str) -> bool {
    const DOMAINS: [&str; 6] = [
        "argocd.argoproj.io",
        "helm.sh",
        "fluxcd.io",
        "config.k8s.io",
        "config.kubernetes.io",
        "flotilla.dev",
    ];
    // The rest of kubectl's domain, such as `default-container`, is meant for pods.
    if let Some(name) = key.strip_prefix("kubectl.kubernetes.io/") {
        return name == "last-applied-configuration";
    }
    let Some((domain, _)) = key.split_once('/') else {
        return false;
    };
    DOMAINS.iter().any(|tool| {
        domain
            .strip_suffix(tool)
            .is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
    })
}

#[cfg(test)]
mod tests {
    use super::is_bookkeeping;

    #[test]
    fn bookkeeping_is_told_by_its_domain() {
        for key in [
            "kubectl.kubernetes.io/last-applied-configuration",
            "argocd.argoproj.io/tracking-id",
            "meta.helm.sh/release-name",
            "kustomize.toolkit.fluxcd.io/prune",
            "flotilla.dev/paused",
        ] {
            assert!(is_bookkeeping(key), "{key}");
        }
        for key in [
            "kubernetes.io/ingress.class",
            "kubectl.kubernetes.io/default-container",
            "overwhelm.sh/x",
            "helm.sh",
        ] {
            assert!(!is_bookkeeping(key), "{key}");
        }
    }
}
