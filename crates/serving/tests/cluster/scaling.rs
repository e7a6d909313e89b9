//! Who decides the number of a Serving's pods.

use flotilla_core::kind;
use flotilla_e2e::{History, output_of};
use serde_json::{Value, json};

use crate::BINARY;
use crate::pods::TestEnv;
use crate::serving::{subject, wait_for_verdict};

#[test]
fn the_count_passes_between_the_spec_an_autoscaler_and_others_without_a_dip() {
    TestEnv::test(&[], |env| {
        let controller = env.launch(BINARY).start();
        let serving = subject().create(
            env,
            "model",
            &json!({"spec": {"disruptionBudget": {"maxUnavailable": 1}}}),
        );
        let [deployment, autoscaler, budget] =
            [kind::DEPLOYMENT, kind::AUTOSCALER, kind::DISRUPTION_BUDGET]
                .map(|kind| env.object(kind, "default", "model"));
        let wait_for_pods = |count: i64| {
            serving.wait(&format!("to have {count} pods"), |now| {
                now["status"]["observedGeneration"] == now["metadata"]["generation"]
                    && [&now["status"]["replicas"], &now["status"]["readyReplicas"]] == [count; 2]
            });
        };
        let scale = |kind: &str, count: i64| {
            output_of(env.kubectl().args([
                "scale",
                kind,
                "model",
                "--replicas",
                &count.to_string(),
            ]))
        };
        let edit = |spec: Value| serving.patch(json!({"spec": spec}));
        wait_for_pods(1);
        let history = History::record(env, &[kind::DEPLOYMENT]);

        scale("servings", 3);
        wait_for_pods(3);
        budget.wait("to cover them", |now| now["status"]["expectedPods"] == 3);
        edit(json!({"replicas": null, "strategy": {"type": "Recreate"}}));
        deployment.wait("to have the strategy", |now| {
            now["spec"]["strategy"] == json!({"type": "Recreate"})
        });
        scale("deployment", 4);
        wait_for_pods(4);

        edit(json!({"suspend": true, "strategy": null}));
        wait_for_pods(0);
        wait_for_verdict(&serving, "True", "Suspended");
        assert!(
            budget.find().is_some()
                && env
                    .object(kind::SERVICE, "default", "model")
                    .find()
                    .is_some()
        );
        edit(json!({"suspend": null}));
        wait_for_pods(4);

        edit(json!({"replicas": 2}));
        wait_for_pods(2);
        // Even without metrics, Kubernetes' autoscaler enforces its minimum.
        edit(json!({"replicas": null, "autoscaling": {"minReplicas": 5, "maxReplicas": 8}}));
        wait_for_pods(5);
        edit(json!({"autoscaling": null, "disruptionBudget": null}));
        autoscaler.wait_to_go();
        budget.wait_to_go();
        controller.wait_until_quiet();

        let mut counts = vec![json!(1)];
        history.replay(|deployments| {
            counts.push(deployments[0]["spec"]["replicas"].clone());
            Ok(())
        });
        counts.dedup();
        assert_eq!(counts, [1, 3, 4, 0, 4, 2, 5]);
    });
}
