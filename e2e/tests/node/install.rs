use std::process::Command;

use flotilla_core::kind;
use flotilla_core::shapes::json::text;
use flotilla_e2e::fleet::NAMES;
use flotilla_e2e::{Backend, Kubelet, crds, documents, merged, output_of, sandbox};
use serde_json::json;

use crate::{NAMESPACE, VERSION, all_enabled, cluster, example, helm_install, model, monitoring};

#[test]
fn all_four_come_up_under_pod_security_and_are_scraped() {
    sandbox::test(|| {
        let cluster =
            cluster(&[kind::SERVICE_MONITOR, monitoring::PROMETHEUS_RULE].map(crds::third_party));
        let monitored = json!({"monitoring": {"serviceMonitor": {"enabled": true}, "prometheusRule": {"enabled": true}, "dashboard": {"enabled": true}}});
        helm_install(&cluster, &merged(all_enabled(), &monitored), &[]);
        assert_eq!(
            cluster
                .list(kind::POD, NAMESPACE)
                .iter()
                .filter(|pod| pod["status"]["containerStatuses"][0]["ready"] == true)
                .count(),
            4
        );

        cluster.create(&model()).wait_for_condition("Ready", "True");
        let service = cluster.object(kind::SERVICE, "default", "classifier");

        let _backend = Backend::http("10.77.1.10:8080");
        cluster
            .create(&example("external-service")[0])
            .wait_for_condition("Ready", "True");
        cluster
            .create(&example("service-import")[1])
            .wait_for_event(&["KindMissing", "slices.networking.kubeslice.io"]);
        cluster.object(kind::NODE, "", "node").patch(
            json!({"metadata": {"labels": Kubelet::gpu_node("node")["metadata"]["labels"]}}),
        );
        let policy = cluster.create(&example("gpu-cluster-policy")[0]);
        policy.wait("to blame Pod Security", |now| {
            text(&now["status"]["conditions"][1]["message"])
                .contains("violates PodSecurity \"restricted")
        });

        service.delete();
        service.wait_to_exist();
        monitoring::assert_that_prometheus_sees_everything(&cluster);
    });
}

#[test]
fn the_unpacked_archive_has_working_binaries() {
    let (dist, elsewhere) = (
        sandbox::target_dir().join("dist"),
        tempfile::tempdir().unwrap(),
    );
    let unpack = r#"sha256sum --check --strict SHA256SUMS && tar -xzf flotilla-*.tar.gz --strip-components 1 -C "$0""#;
    assert_eq!(
        output_of(
            Command::new("sh")
                .args(["-c", unpack])
                .arg(elsewhere.path())
                .current_dir(dist)
        )
        .matches(": OK")
        .count(),
        2
    );
    for name in NAMES {
        let run = |arguments: &[&str]| {
            output_of(
                Command::new(elsewhere.path().join(format!("flotilla-{name}")))
                    .args(arguments)
                    .current_dir(&elsewhere)
                    .env_clear(),
            )
        };
        assert_eq!(run(&["--version"]), format!("flotilla-{name} {VERSION}\n"));
        // The advanced examples need flags, and some of them exclude each other.
        let example = format!("examples/{name}.yaml");
        assert!(
            !documents(&run(&["render", "-f", &example])).is_empty(),
            "{name}"
        );
    }
}
