//! The part of a pod's spec that Knative 1.23 has. An apply that names any other field fails as a whole.

/// The fields of the object at `path`, or nothing for one that Knative keeps whole.
pub fn fields(path: &str) -> Option<&'static str> {
    let in_probe = ["liveness", "readiness", "startup"]
        .into_iter()
        .find_map(|probe| {
            path.strip_prefix("containers.")?
                .strip_prefix(probe)?
                .strip_prefix("Probe")
        });
    Some(match (path, in_probe) {
        ("", _) => {
            "affinity automountServiceAccountToken containerConcurrency containers dnsConfig dnsPolicy enableServiceLinks
             hostAliases hostIPC hostNetwork hostPID idleTimeoutSeconds imagePullSecrets initContainers nodeSelector
             priorityClassName responseStartTimeoutSeconds runtimeClassName schedulerName securityContext
             serviceAccountName shareProcessNamespace timeoutSeconds tolerations topologySpreadConstraints volumes"
        }
        ("containers", _) => {
            "args command env envFrom image imagePullPolicy livenessProbe name ports readinessProbe resources
             securityContext startupProbe terminationMessagePath terminationMessagePolicy volumeMounts workingDir"
        }
        (_, Some("")) => {
            "exec failureThreshold grpc httpGet initialDelaySeconds periodSeconds successThreshold tcpSocket timeoutSeconds"
        }
        (_, Some(".exec")) => "command",
        (_, Some(".grpc")) => "port service",
        (_, Some(".httpGet")) => "host httpHeaders path port scheme",
        (_, Some(".httpGet.httpHeaders")) => "name value",
        (_, Some(".tcpSocket")) => "host port",
        ("containers.env", _) => "name value valueFrom",
        ("containers.env.valueFrom", _) => "configMapKeyRef fieldRef resourceFieldRef secretKeyRef",
        ("containers.env.valueFrom.configMapKeyRef" | "containers.env.valueFrom.secretKeyRef", _) => "key name optional",
        ("containers.envFrom", _) => "configMapRef prefix secretRef",
        ("containers.envFrom.configMapRef" | "containers.envFrom.secretRef", _) => "name optional",
        ("containers.ports", _) => "containerPort name protocol",
        ("containers.resources", _) => "limits requests",
        ("containers.securityContext", _) => {
            "allowPrivilegeEscalation capabilities privileged readOnlyRootFilesystem runAsGroup runAsNonRoot runAsUser
             seccompProfile"
        }
        ("containers.securityContext.capabilities", _) => "add drop",
        ("containers.securityContext.seccompProfile", _) => "localhostProfile type",
        ("containers.volumeMounts", _) => "mountPath mountPropagation name readOnly subPath",
        ("imagePullSecrets", _) => "name",
        ("volumes", _) => "configMap csi emptyDir ephemeral hostPath image name persistentVolumeClaim projected secret",
        ("volumes.projected", _) => "defaultMode sources",
        ("volumes.projected.sources", _) => "configMap downwardAPI secret serviceAccountToken",
        _ => return fields_of_volume(path.strip_prefix("volumes.")?),
    })
}

fn fields_of_volume(path: &str) -> Option<&'static str> {
    Some(match (path, path.strip_prefix("projected.sources.")) {
        ("configMap", _) => "defaultMode items name optional",
        ("secret", _) => "defaultMode items optional secretName",
        ("configMap.items" | "secret.items", _) | (_, Some("configMap.items" | "secret.items")) => {
            "key mode path"
        }
        (_, Some("configMap" | "secret")) => "items name optional",
        (_, Some("downwardAPI")) => "items",
        (_, Some("downwardAPI.items")) => "fieldRef mode path resourceFieldRef",
        (_, Some("downwardAPI.items.fieldRef")) => "apiVersion fieldPath",
        (_, Some("downwardAPI.items.resourceFieldRef")) => "containerName divisor resource",
        (_, Some("serviceAccountToken")) => "audience expirationSeconds path",
        _ => return None,
    })
}

#[test]
#[ignore = "needs FLOTILLA_REFERENCE_DIR"]
fn the_table_agrees_with_knatives_crd() {
    fn compare(schema: &serde_json::Value, path: &str) -> usize {
        let schema = schema.get("items").unwrap_or(schema);
        let is_closed = schema["x-kubernetes-preserve-unknown-fields"] != true;
        let theirs = schema["properties"].as_object().filter(|_| is_closed);
        let ours = fields(path).map(|ours| Vec::from_iter(ours.split_whitespace()));
        assert_eq!(
            ours,
            theirs.map(|theirs| theirs.keys().map(String::as_str).collect()),
            "{path}"
        );
        let below =
            |(name, field)| compare(field, format!("{path}.{name}").trim_start_matches('.'));
        theirs.map_or(0, |theirs| 1 + theirs.iter().map(below).sum::<usize>())
    }
    let crd = flotilla_e2e::crds::real(flotilla_core::kind::KNATIVE_SERVICE);
    let pod = "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/template/properties/spec";
    assert_eq!(compare(crd.pointer(pod).unwrap(), ""), 50);
}
