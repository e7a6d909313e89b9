//! Jobs of Kubernetes and of Kubeflow.

use super::*;

#[test]
fn both_spellings_of_a_setting_are_passed_on() {
    let roles = json!({"Worker": {"template": operation(json!({}))["serviceSpec"]["template"]}});
    for (field, given, passed) in [
        (
            "pytorchJobSpec",
            json!({"nProcPerNode": 4}),
            json!({"nprocPerNode": "4"}),
        ),
        (
            "pytorchJobSpec",
            json!({"nprocPerNode": "auto"}),
            json!({"nprocPerNode": "auto"}),
        ),
        (
            "mxJobSpec",
            json!({"JobMode": "MXTune"}),
            json!({"jobMode": "MXTune"}),
        ),
        (
            "mxJobSpec",
            json!({"jobMode": "MXTune"}),
            json!({"jobMode": "MXTune"}),
        ),
    ] {
        let resource = operation(
            json!({"serviceSpec": null, field: merged(given, &json!({"replicaSpecs": roles}))}),
        );
        let spec =
            preview().plan(&resource).unwrap().describe()["children"][0]["manifest"]["spec"].take();
        assert_eq!(flotilla_e2e::recorded::check_subset(&passed, &spec), Ok(()));
    }
}

#[test]
fn an_adopted_kubeflow_job_loses_its_ttl() {
    let kind = &flotilla_core::Kind::custom("kubeflow.org", "v1", "TFJob", "tfjobs");
    let policy = json!({"backoffLimit": 0, "ttlSecondsAfterFinished": 0});
    let job = owned(
        kind,
        &json!({"metadata": {"name": "notebook"}, "spec": {"runPolicy": policy}}),
    );
    let plan = preview()
        .with([job])
        .plan(&operation(json!({"serviceSpec": null, "tfJobSpec": {}})))
        .unwrap()
        .describe();
    assert!(
        text(&plan["actions"][0]["patch"])
            .contains(r#""runPolicy":{"ttlSecondsAfterFinished":null}"#),
        "{plan}"
    );
}

#[test]
fn a_restored_operation_waits_for_its_job_only_so_long_and_never_makes_it() {
    let batch = json!({"template": operation(json!({}))["serviceSpec"]["template"]});
    let metadata = json!({"creationTimestamp": "1970-01-01T00:00:00Z"});
    let job = operation(json!({"metadata": metadata, "batchJobSpec": batch}));
    let with_status = json!({"status": {"startTime": "1969-01-01T00:00:00Z", "conditions": [{"type": "Running"}]}});
    for trace in [
        json!({"metadata": {"annotations": {record::REPORTED: "starting-0123456789"}}}),
        with_status,
    ] {
        let resource = merged(job.clone(), &trace);
        let reasons = [599, 600].map(|second| {
            let preview = preview().at(Timestamp::from_second(second).unwrap());
            assert!(
                preview
                    .plan(&resource)
                    .unwrap()
                    .manifests(kind::JOB)
                    .is_empty()
            );
            items(&preview.status(&resource).unwrap()["conditions"])
                .next_back()
                .unwrap()["reason"]
                .clone()
        });
        assert_eq!(reasons, ["AwaitingRestore", "JobMissing"]);
    }
}

#[test]
fn a_kubeflow_job_with_a_malformed_policy_is_repaired_and_its_result_is_still_read() {
    let kind = &flotilla_core::Kind::custom("kubeflow.org", "v1", "TFJob", "tfjobs");
    let status = json!({"conditions": [{"type": "Succeeded", "status": "True"}]});
    let job = json!({"metadata": {"name": "notebook"}, "spec": {"runPolicy": {"backoffLimit": "many"}}, "status": status});
    let plan = preview()
        .with([owned(kind, &job)])
        .plan(&operation(json!({"serviceSpec": null, "tfJobSpec": {}})))
        .unwrap();
    assert_eq!(plan.status.ending.as_ref().unwrap().state, "Succeeded");
    assert!(
        text(&plan.describe()["actions"][0]["patch"]).contains(r#""runPolicy":{"backoffLimit":0}"#)
    );
}
