use flotilla_core::kind;
use flotilla_e2e::conformance::Subject;
use flotilla_e2e::{
    Cluster, Handle, Kubelet, conformance_tests, crds, merged, output_of, run, sandbox, yaml,
};
use serde_json::{Value, json};

use crate::{BINARY, SERVING};

pub fn subject() -> Subject {
    Subject {
        binary: BINARY,
        kind: SERVING,
        env: &[],
        needs: &[],
        prepare: |cluster| Box::new(cluster.create(&Kubelet::node("worker"))),
        resource: merged(
            yaml(include_str!("../../../../examples/serving.yaml")),
            &json!({"spec": {"name": null}}),
        ),
        children: crate::workload_edits(),
        stranger: crate::strangers_service(),
        spoilers: vec![
            (
                json!({"spec": {"template": null}}),
                "spec.template.containers",
            ),
            (
                json!({"spec": {"service": {"ports": [{"port": 1_i64 << 40}]}}}),
                "spec.service.ports[0].port",
            ),
            (
                json!({"spec": {"template": {"containers": [{"name": "Upper", "image": "a"}]}}}),
                "containers[0].name",
            ),
            (
                json!({"spec": {"template": {"volumes": [{"name": "a", "emptyDir": {"sizeLimit": "1GB"}}]}}}),
                "ChildInvalid",
            ),
        ],
        inputs: Vec::new(),
        explains_in_status: true,
    }
}

/// `render` always shows the `preStop` sleep, which Kubernetes 1.29 lacks. With so short a grace period neither has it.
fn as_rendered(mut subject: Subject) -> Subject {
    if sandbox::predates(30) {
        subject.resource["spec"]["template"]["terminationGracePeriodSeconds"] = 1.into();
    }
    subject
}

// The conformance tests show that children are repaired, that one bad Serving harms no other, and that nothing is polled.
conformance_tests!(as_rendered(subject()));

#[track_caller]
pub fn wait_for_verdict(serving: &Handle, verdict: &str, ready_reason: &str) -> Value {
    serving.wait(&format!("to be {verdict} and {ready_reason}"), |now| {
        now["status"]["status"] == verdict
            && now["status"]["conditions"][0]["reason"] == ready_reason
    })
}

#[test]
fn the_verdict_waits_for_a_ready_pod_and_is_then_kept() {
    sandbox::test(|| {
        let subject = subject();
        let cluster = Cluster::start(&crds::ours(BINARY));
        cluster.create(&Kubelet::node("worker"));
        let _controller = subject.start(&cluster);
        let serving = subject.create(&cluster, "model", &json!({}));
        cluster
            .object(kind::DEPLOYMENT, "default", "model")
            .wait("to have a pod", |now| now["status"]["replicas"] == 1);
        wait_for_verdict(&serving, "Unknown", "Progressing");

        let kubelet = Kubelet::start(&cluster);
        let given = wait_for_verdict(&serving, "True", "Available");
        serving.wait_for_condition("Succeeded", "True");
        drop(kubelet);

        let pod = cluster.place_of(&cluster.list(kind::POD, "default")[0]);
        pod.set_status(json!({"conditions": [{"type": "Ready", "status": "False"}]}));
        let later = wait_for_verdict(&serving, "True", "MinimumReplicasUnavailable");
        serving.wait_for_condition("Available", "False");
        assert_eq!(
            later["status"]["completionTime"],
            given["status"]["completionTime"]
        );
    });
}

#[test]
fn diff_warns_of_a_restart_and_render_writes_what_kubectl_reads() {
    sandbox::test(|| {
        let subject = subject();
        let stage = subject.stage();
        let cluster = &stage.cluster;
        let awkward = [
            "on",
            "N",
            "1e3",
            "0644",
            "1_000",
            "1:20",
            "24.04",
            "~",
            "",
            " a: b #c",
            "two\nlines\n",
            "=",
            "2001-01-01",
            "0x1f",
            &"long  words ".repeat(30),
        ];
        let template = json!({"containers": [{"name": "a", "image": "a", "args": awkward}]});
        let file = sandbox::scratch_dir().join("edited.json");
        std::fs::write(
            &file,
            merged(
                subject.resource.clone(),
                &json!({"spec": {"template": template}}),
            )
            .to_string(),
        )
        .unwrap();
        let run = |command| {
            cluster
                .launch(BINARY)
                .args(&[command, "-f", file.to_str().unwrap()])
                .run()
                .0
        };

        let rendered = sandbox::scratch_dir().join("rendered.yaml");
        std::fs::write(&rendered, run("render").stdout).unwrap();
        let read = output_of(
            cluster
                .kubectl()
                .args([
                    "create",
                    "--dry-run=client",
                    "--validate=false",
                    "-o",
                    "jsonpath={.spec.template.spec.containers[0].args}",
                    "-f",
                ])
                .arg(rendered),
        );
        assert_eq!(
            serde_json::from_str::<Value>(&read).unwrap(),
            json!(awkward)
        );

        let _controller = subject.start(cluster);
        subject
            .create(cluster, "classifier", &json!({}))
            .wait_for_condition("Ready", "True");
        let diff = run("diff");
        assert!(
            diff.code == 1
                && diff
                    .stdout
                    .ends_with("0 to create, 1 to change, 0 to delete\n"),
            "{diff:?}"
        );
        assert_eq!(
            diff.stderr,
            "warning: Deployment default/classifier: this change restarts its pods\n"
        );
    });
}

#[test]
fn render_names_a_misspelt_field_even_in_the_pod_and_passes_a_new_one() {
    let render = |patch: Value| {
        let mut render = std::process::Command::new("sh");
        let resource = merged(subject().resource, &patch).to_string();
        run(render.args([
            "-c",
            r#"printf %s "$1" | "$0" render -f -"#,
            BINARY,
            &resource,
        ]))
    };
    for (patch, error) in [
        (
            json!({"spec": {"servce": {}}}),
            "spec.servce: unknown field; did you mean service?",
        ),
        (
            json!({"metadata": {"lables": {}}}),
            "metadata.lables: unknown field; did you mean labels?",
        ),
        (
            json!({"spec": {"template": {"containers": [{"name": "a", "imgae": "a"}]}}}),
            "spec.template.containers[0].imgae: unknown field; did you mean image?",
        ),
        (
            json!({"spec": {"service": {"ports": [{"port": "80"}]}}}),
            "spec.service.ports[0].port: expected a whole number",
        ),
        (
            json!({"spec": {"template": {"containers": [{"name": "a", "image": "a", "env": [{"name": "A", "value": 1}]}]}}}),
            "env[0].value: expected a string",
        ),
        (
            json!({"apiVersion": "v1alpha1"}),
            "did you mean kind Serving",
        ),
        (json!({"kind": "Servng"}), "did you mean kind Serving"),
    ] {
        let ran = render(patch);
        assert!(
            ran.code == 2
                && ran.stdout.is_empty()
                && ran.stderr.starts_with("error: standard input: ")
                && ran.stderr.contains(error),
            "{ran:?}"
        );
    }
    let ran = render(
        json!({"spec": {"template": {"fromTheFuture": true, "containers": [{"name": "a", "image": "a", "resources": {"limits": {"cpu": 0.5}}, "readinessProbe": {"tcpSocket": {"port": 80}}}]}}}),
    );
    assert!(
        ran.code == 0
            && ran.stdout.contains("fromTheFuture: true")
            && ran.stderr.starts_with("warning: "),
        "{ran:?}"
    );
}
