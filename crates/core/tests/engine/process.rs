use std::time::Duration;

use flotilla_core::kind;
use flotilla_core::shapes::json::text;
use flotilla_e2e::{Cluster, audit, crds, eventually, holds_for, sandbox};
use serde_json::json;

use crate::{PUPPET, cluster, launch, note, puppet, wait_for_note};

#[test]
fn it_is_alive_without_its_crd_and_ready_once_that_arrives() {
    sandbox::test(|| {
        let cluster = Cluster::start(&[]);
        let controller = launch(&cluster).spawn();
        eventually("/readyz to name the CRD", || {
            match controller.http("/readyz") {
                Ok((503, body)) if body.contains("puppets.test.flotilla.dev is not installed") => {
                    Ok(())
                }
                other => Err(format!("{other:?}")),
            }
        });
        assert_eq!(controller.http("/healthz").unwrap().0, 200);

        cluster.install(&crds::stand_in(PUPPET));
        puppet(&cluster, "a", json!({})).wait_for_condition("Ready", "True");
        assert_eq!(controller.http("/readyz").unwrap().0, 200);
    });
}

#[test]
fn an_empty_variable_is_the_same_as_none() {
    sandbox::test(|| {
        let (cluster, log) = (cluster(), sandbox::scratch_dir().join("log"));
        let empty = [
            "FLOTILLA_LEADER_ELECT",
            "FLOTILLA_LEADER_ELECT_NAME",
            "FLOTILLA_LOG_FORMAT",
            "FLOTILLA_LOG_LEVEL",
        ];
        let file = std::fs::File::create(&log).unwrap();
        let _controller = launch(&cluster)
            .env(&empty.map(|name| (name, "")))
            .log_to(file)
            .start();
        puppet(&cluster, "a", json!({})).wait_for_condition("Ready", "True");
        assert!(std::fs::read_to_string(log).unwrap().contains("leading"));
    });
}

#[test]
fn a_panic_stalls_one_resource_and_shows_in_the_metrics_until_it_goes() {
    sandbox::test(|| {
        let cluster = cluster();
        let controller = launch(&cluster).start();
        let bomb = puppet(&cluster, "bomb", json!({"panic": true}));
        assert_eq!(
            bomb.wait_for_condition("Stalled", "True")["reason"],
            "InternalError"
        );
        puppet(&cluster, "calm", json!({"children": [note("a", "one")]}))
            .wait_for_condition("Ready", "True");

        let unready = [
            "kind=\"Puppet\"",
            "namespace=\"default\"",
            "name=\"bomb\"",
            "reason=\"InternalError\"",
        ];
        for (name, labels) in [
            ("flotilla_resource_unready", &unready[..]),
            ("flotilla_resources", &["ready=\"true\""]),
            ("flotilla_resources", &["ready=\"false\""]),
            (
                "flotilla_api_requests_total",
                &["verb=\"patch\"", "code=\"201\""],
            ),
            (
                "flotilla_build_info",
                &[concat!("version=\"", env!("CARGO_PKG_VERSION"))],
            ),
            ("flotilla_leader", &[]),
        ] {
            controller.wait_for_metric(name, labels, |value| value == 1.0);
        }
        for (name, labels) in [
            ("flotilla_reconcile_total", &["result=\"stalled\""][..]),
            (
                "flotilla_reconcile_duration_seconds_count",
                &["kind=\"Puppet\""],
            ),
            ("process_resident_memory_bytes", &[]),
        ] {
            controller.wait_for_metric(name, labels, |value| value > 0.0);
        }
        bomb.delete();
        controller.wait_for_metric_to_go("flotilla_resource_unready", &[]);
    });
}

#[test]
fn under_narrow_rights_it_is_ready_rests_and_names_what_it_lacks() {
    sandbox::test(|| {
        let cluster = cluster();
        let rule = |group: &str, resources: &[&str], verbs: &[&str]| json!({"apiGroups": [group], "resources": resources, "verbs": verbs});
        let mut rules = vec![
            rule(
                PUPPET.group,
                &["puppets", "puppets/status", "puppets/finalizers"],
                &["*"],
            ),
            rule("", &["configmaps", "services"], &["*"]),
            rule("apps", &["deployments"], &["list", "watch"]),
        ];
        let controller = launch(&cluster)
            .with_role(json!(rules))
            .args(&["--namespace", "default"])
            .start();
        let role = cluster.object(kind::ROLE, "default", "controller-0");
        let resource = puppet(&cluster, "a", json!({"children": [note("a", "one")]}));
        resource.wait_for_condition("Ready", "True");
        // The watches of CRDs are refused, and are tried again until that has lasted for half a minute.
        let requests = audit::once_quiet(audit::PACED, || controller.requests());
        holds_for(Duration::from_secs(3), || {
            assert_eq!(controller.requests(), requests)
        });

        let wait_for_cause = |cause: &str| {
            resource.wait(&format!("to say {cause}"), |now| {
                text(&now["status"]["conditions"][0]["message"]).contains(cause)
            })
        };
        let monitor = json!({"manifest": {"kind": "ServiceMonitor", "metadata": {"name": "a"}, "spec": {"selector": {}}}});
        resource.patch(json!({"spec": {"children": [note("a", "two"), monitor]}}));
        wait_for_note(&cluster, "a", "two");
        wait_for_cause("install the CRD servicemonitors.monitoring.coreos.com");

        cluster.install(&crds::stand_in(kind::SERVICE_MONITOR));
        wait_for_cause("cannot list resource \"servicemonitors\"");
        assert_eq!(controller.http("/readyz").unwrap().0, 200);
        rules.push(rule(
            kind::SERVICE_MONITOR.group,
            &["servicemonitors"],
            &["*"],
        ));
        role.patch(json!({"rules": rules}));
        resource.wait_for_condition("Ready", "True");
    });
}
