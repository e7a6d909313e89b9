//! Resources at the limits, and beyond them.

use flotilla_core::kind;
use flotilla_core::shapes::json::{items, text};
use flotilla_e2e::merged;
use serde_json::{Value, json};

use crate::BINARY;
use crate::jobs::wait_for_state;
use crate::pods::TestEnv;
use crate::polyaxon::submission;
use crate::serving::{subject, wait_for_verdict};

#[test]
fn a_template_at_the_limits_runs_and_one_beyond_them_is_refused_while_the_last_runs_on() {
    TestEnv::test(&[], |env| {
        let _controller = env.launch(BINARY).start();
        let containers = |count: usize, variables: usize| {
            let variable = |index| json!({"name": format!("VARIABLE_{index:05}"), "value": "v".repeat(60_000 / variables)});
            let env: Value = (0..variables).map(variable).collect();
            let container = |index| json!({"name": format!("c{index}"), "image": "a", "env": env});
            json!({"containers": (0..count).map(container).collect::<Value>()})
        };
        let serving = subject().create(
            env,
            "model",
            &json!({"spec": {"template": containers(6, 1_000)}}),
        );
        let spec = json!({"serviceSpec": {"template": {"spec": containers(1, 1_000)}, "ports": (1..=1_000).collect::<Value>()}});
        let notebook = env.create(&submission(
            "notebook",
            "serviceSpec",
            "a",
            merged(spec, &json!({"syncStatuses": false})),
        ));
        wait_for_verdict(&serving, "True", "Available");
        wait_for_state(&notebook, "Running", "OperatorController");

        let excessive = containers(1, 30_000);
        serving.patch(json!({"spec": {"template": excessive}}));
        notebook.patch(json!({"serviceSpec": {"template": {"spec": excessive}}}));
        let refusal = "containers[0].env: has 30000 entries, and the limit is 1000";
        let status = wait_for_verdict(&serving, "True", "InvalidSpec")["status"].take();
        assert_eq!(
            text(&status["conditions"][0]["message"]),
            format!("spec.template.{refusal}")
        );
        assert_eq!(
            wait_for_state(&notebook, "Warning", "InvalidSpec"),
            format!("serviceSpec.template.spec.{refusal}")
        );
        serving.wait_for_condition("Available", "True");
        for deployment in env.list(kind::DEPLOYMENT, "default") {
            assert_eq!(
                items(&deployment["spec"]["template"]["spec"]["containers"][0]["env"]).len(),
                1_000
            );
        }
    });
}
