//! The life of a service Operation.

use flotilla_core::kind;
use flotilla_e2e::output_of;
use serde_json::json;

use crate::BINARY;
use crate::jobs::wait_for_state;
use crate::pods::{self, TestEnv};
use crate::polyaxon::{ENV, Polyaxon, submission};

#[test]
fn only_real_trouble_counts_and_only_its_limits_end_it() {
    TestEnv::test(&[], |env| {
        let polyaxon = Polyaxon::start();
        let mut controller = env.launch(BINARY).env(ENV).start();
        let operation = env.create(&submission(
            "run",
            "serviceSpec",
            "manual",
            json!({"termination": {"backoffLimit": 2}}),
        ));
        let pod = env.pod("manual");
        controller.wait_until_quiet();
        pods::run(&pod);
        polyaxon.wait_for("run", &["Starting", "Running"]);

        pod.set_status(json!({"phase": "Failed", "reason": "Evicted", "conditions": []}));
        let replacement = env.pod("manual");
        wait_for_state(&operation, "Warning", "MinimumReplicasUnavailable");
        pods::run(&replacement);
        wait_for_state(&operation, "Running", "OperatorController");
        pods::crash_loop(&replacement, 2);
        assert!(wait_for_state(&operation, "Warning", "OOMKilled").contains("exit code 137"));
        pods::crash_loop(&replacement, 3);
        wait_for_state(&operation, "Failed", "BackoffLimitExceeded");
        replacement.wait_to_go();

        let timed = env.create(&submission("timed", "serviceSpec", "a", json!({})));
        polyaxon.wait_for("timed", &["Starting", "Running"]);
        controller.wait_until_quiet();
        let limits = json!({"termination": {"activeDeadlineSeconds": 6}});
        controller.crash_and_restart(|| drop(timed.patch(limits)));
        wait_for_state(&timed, "Stopped", "DeadlineExceeded");
        timed.patch(json!({"termination": {"ttlSecondsAfterFinished": 2}}));
        timed.wait_to_go();
        assert_eq!(
            polyaxon.story("timed"),
            ["Starting", "Running", "Stopped", "logs", "notify Stopped"]
        );
    });
}

#[test]
fn replicas_yield_to_an_autoscaler_and_the_switches_work() {
    TestEnv::test(&[], |env| {
        let polyaxon = Polyaxon::start();
        let switches = [
            ("POLYAXON_SET_AGENT", "false"),
            ("POLYAXON_LEADER_ELECTION", "true"),
        ];
        let controller = env.launch(BINARY).env(ENV).env(&switches).start();
        let operation = env.create(&submission("run", "serviceSpec", "a", json!({})));
        let deployment = env.object(kind::DEPLOYMENT, "default", "run");
        let wait_for_pods = |count: i64| {
            deployment.wait(&format!("to have {count} pods"), |now| {
                now["spec"]["replicas"] == count
            })
        };
        wait_for_pods(1);
        assert_eq!(env.list(kind::LEASE, "flotilla").len(), 1);
        operation.patch(
            json!({"metadata": {"annotations": {"team": "a"}}, "serviceSpec": {"replicas": 2}}),
        );
        assert_eq!(wait_for_pods(2)["metadata"]["annotations"]["team"], "a");
        output_of(
            env.kubectl()
                .args(["scale", "deployment", "run", "--replicas", "5"]),
        );
        wait_for_pods(2);

        let spec = json!({"scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "run"}, "minReplicas": 3, "maxReplicas": 4});
        let autoscaler = env.create(&json!({"apiVersion": "autoscaling/v2", "kind": "HorizontalPodAutoscaler", "metadata": {"name": "a"}, "spec": spec}));
        wait_for_pods(3);
        controller.wait_until_quiet();
        assert_eq!(deployment.get()["spec"]["replicas"], 3);
        autoscaler.delete();
        wait_for_pods(2);

        operation.delete();
        operation.wait_to_go();
        assert_eq!(polyaxon.attempts("run"), 0);
    });
}
