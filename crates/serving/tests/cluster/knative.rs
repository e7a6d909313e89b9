//! Against Knative's CRD. The tests play its controller and its webhook.

use std::time::Duration;

use flotilla_core::kind;
use flotilla_core::shapes::json::{count, items};
use flotilla_e2e::conformance::Subject;
use flotilla_e2e::{
    Backend, Cluster, Handle, base64, crds, eventually, holds_for, merged, sandbox,
};
use serde_json::{Value, json};

use crate::BINARY;
use crate::canary::{promote, set_image, wait_for_canary};
use crate::pods::TestEnv;
use crate::serving::{subject, wait_for_verdict};

#[test]
fn knative_may_arrive_later_and_the_backend_may_change_either_way() {
    sandbox::test(|| {
        let subject = subject();
        let stage = subject.stage();
        let cluster = &stage.cluster;
        let _controller = subject.start(cluster);
        let serving = subject.create(
            cluster,
            "model",
            &json!({"spec": {"knative": {}, "template": {"restartPolicy": "Always"}}}),
        );
        wait_for_verdict(&serving, "Unknown", "KindMissing");

        cluster.install(&crds::third_party(kind::KNATIVE_SERVICE));
        let [knative, deployment, service] =
            [kind::KNATIVE_SERVICE, kind::DEPLOYMENT, kind::SERVICE]
                .map(|kind| cluster.object(kind, "default", "model"));
        let report = |ready: &str| {
            let conditions =
                json!([{"type": "Ready", "status": ready, "reason": "RevisionFailed"}]);
            knative.set_status(json!({"observedGeneration": knative.wait_to_exist()["metadata"]["generation"], "conditions": conditions}));
        };
        report("False");
        wait_for_verdict(&serving, "Unknown", "KnativeNotReady");
        report("True");
        wait_for_verdict(&serving, "True", "Available");
        serving.wait_for_event(&["FieldsDropped", "restartPolicy"]);

        knative
            .patch(json!({"spec": {"template": {"spec": {"containers": [{"image": "other"}]}}}}));
        knative.wait("to be restored", |now| {
            now["spec"]["template"]["spec"]["containers"][0]["name"] == "server"
        });

        serving.patch(json!({"spec": {"knative": null}}));
        knative.wait_to_go();
        assert_eq!(
            deployment.get()["status"]["availableReplicas"],
            1,
            "Knative's pods went before ours were ready"
        );
        service.wait_to_exist();

        serving.patch(json!({"spec": {"knative": {}}}));
        let hand_over = |configured: &str| {
            let not_owned = |kind| json!({"type": kind, "status": "False", "reason": "NotOwned"});
            let conditions = json!([not_owned("Ready"), not_owned("RoutesReady"), {"type": "ConfigurationsReady", "status": configured}]);
            knative.set_status(json!({"observedGeneration": knative.wait_to_exist()["metadata"]["generation"], "conditions": conditions}));
        };
        let wait_for_news = |news: &str| {
            let status =
                serving.wait(news, |now| now["status"].to_string().contains(news))["status"].take();
            assert_eq!(status["conditions"][0]["reason"], "Progressing");
        };
        hand_over("Unknown");
        wait_for_news("until the first revision is ready");
        serving.wait_for_condition("Available", "True");
        assert!(
            service.find().is_some(),
            "our Service went before Knative had a revision"
        );
        hand_over("True");
        service.wait_to_go();
        wait_for_news("yet to take over the name");
        assert!(deployment.find().is_some());
        assert!(
            !serving.events().concat().contains("NotOwned"),
            "{:?}",
            serving.events()
        );
        report("True");
        deployment.wait_to_go();
    });
}

/// What Knative's webhook adds to a Service, as a JSON patch.
fn defaults(service: &Value) -> Vec<Value> {
    let mut defaults = vec![
        ("/spec/template/spec/timeoutSeconds".to_owned(), json!(300)),
        (
            "/spec/template/spec/containerConcurrency".to_owned(),
            json!(0),
        ),
        (
            "/spec/template/spec/containers/0/readinessProbe".to_owned(),
            json!({"successThreshold": 1, "tcpSocket": {"port": 0}}),
        ),
        (
            "/spec/traffic".to_owned(),
            json!([{"latestRevision": true, "percent": 100}]),
        ),
        (
            "/metadata/annotations/serving.knative.dev~1creator".to_owned(),
            json!("someone"),
        ),
    ];
    for (index, target) in items(&service["spec"]["traffic"]).enumerate() {
        defaults.push((
            format!("/spec/traffic/{index}/latestRevision"),
            target["revisionName"].is_null().into(),
        ));
    }
    let missing = defaults
        .into_iter()
        .filter(|(path, _)| service.pointer(path).is_none());
    missing
        .map(|(path, value)| json!({"op": "add", "path": path, "value": value}))
        .collect()
}

fn start_webhook(cluster: &Cluster) -> Backend {
    let identity = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let webhook = Backend::https_as("127.0.0.1:8443", &identity.cert, &identity.signing_key);
    webhook.answer_with(|request| {
        let review: Value = serde_json::from_str(&request.body).ok()?;
        let patch = base64(json!(defaults(&review["request"]["object"])).to_string());
        let response = json!({"uid": review["request"]["uid"], "allowed": true, "patchType": "JSONPatch", "patch": patch});
        let body = merged(review, &json!({"request": null, "response": response})).to_string();
        Some(format!("HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-type: application/json\r\ncontent-length: {}\r\n\r\n{body}", body.len()))
    });
    cluster.create(&json!({
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": "MutatingWebhookConfiguration",
        "metadata": {"name": "knative"},
        "webhooks": [{
            "name": "defaults.example.com",
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "clientConfig": {"url": "https://127.0.0.1:8443/", "caBundle": base64(identity.cert.pem())},
            "rules": [{"apiGroups": ["serving.knative.dev"], "apiVersions": ["*"], "operations": ["CREATE", "UPDATE"], "resources": ["services"]}],
        }],
    }));
    let spec = json!({"template": {"spec": {"containers": [{"image": "a"}]}}});
    let trial = json!({"apiVersion": "serving.knative.dev/v1", "kind": "Service", "metadata": {"name": "trial", "annotations": {"a": "b"}}, "spec": spec});
    eventually("the webhook to come into force", || {
        let path = format!(
            "{}?dryRun=All",
            kind::KNATIVE_SERVICE.collection_path("default")
        );
        let stored = cluster
            .request("POST", &path, Some(&trial))
            .map_err(|error| error.to_string())?;
        stored["spec"]["traffic"]
            .as_array()
            .map(drop)
            .ok_or("no defaults".to_owned())
    });
    webhook
}

/// Waits for a spec with this image and this share for the latest revision, and answers it as Knative's controller would.
#[track_caller]
pub fn reconcile(
    knative: &Handle,
    image: &str,
    share: i64,
    ready_revision: &str,
    failure: Option<&str>,
) -> Value {
    let service = knative.wait(&format!("to have {image} at {share}%"), |now| {
        let latest = items(&now["spec"]["traffic"]).find(|target| target["latestRevision"] == true);
        // Without Knative's webhook, nothing spells out that all traffic goes to the latest.
        now["spec"]["template"]["spec"]["containers"][0]["image"] == image
            && latest.map_or(100, |it| count(&it["percent"])) == share
    });
    let status = if failure.is_some() { "False" } else { "True" };
    let condition = |kind, status| json!({"type": kind, "status": status, "reason": "RevisionFailed", "message": failure});
    let pinned =
        items(&service["spec"]["traffic"]).find_map(|target| target["revisionName"].as_str());
    let latest = json!({"revisionName": ready_revision, "latestRevision": true, "percent": share});
    let traffic = pinned
        .map(|pinned| json!({"revisionName": pinned, "percent": 100 - share}))
        .into_iter()
        .chain([latest]);
    knative.set_status(json!({
        "traffic": traffic.collect::<Value>(),
        "observedGeneration": service["metadata"]["generation"],
        "conditions": [condition("Ready", status), condition("ConfigurationsReady", status), condition("RoutesReady", "True")],
        "latestCreatedRevisionName": format!("rev-{image}"),
        "latestReadyRevisionName": ready_revision,
        "url": "https://model.example.com",
    }));
    service["spec"]["traffic"].clone()
}

#[test]
fn the_webhooks_defaults_cause_no_write_and_a_canary_is_a_split_between_revisions() {
    sandbox::test(|| {
        let subject = Subject {
            needs: &[kind::KNATIVE_SERVICE],
            ..subject()
        };
        let stage = subject.stage();
        let cluster = &stage.cluster;
        let _webhook = start_webhook(cluster);
        let controller = subject.start(cluster);
        let spec = json!({"knative": {}, "drainSeconds": 1, "canary": {"steps": [{"weight": 20}]}, "template": {"containers": [{"name": "server", "image": "1"}]}});
        let serving = subject.create(cluster, "model", &json!({"spec": spec}));
        let knative = cluster.object(kind::KNATIVE_SERVICE, "default", "model");
        reconcile(&knative, "1", 100, "rev-1", None);
        assert_eq!(
            wait_for_verdict(&serving, "True", "Available")["status"]["url"],
            "https://model.example.com"
        );

        set_image(&serving, "2");
        assert_eq!(
            reconcile(&knative, "2", 0, "rev-2", None)[0]["revisionName"],
            "rev-1"
        );
        reconcile(&knative, "2", 20, "rev-2", None);
        wait_for_verdict(&serving, "True", "AwaitingPromotion");
        controller.wait_until_quiet();
        controller.stop();
        let controller = subject.start(cluster);
        controller.wait_until_quiet();
        holds_for(Duration::from_secs(1), || {
            assert_eq!(controller.writes(), [])
        });

        promote(&serving);
        reconcile(&knative, "2", 100, "rev-2", None);
        knative.wait("to be unpinned", |now| {
            items(&now["spec"]["traffic"]).len() == 1
        });
        reconcile(&knative, "2", 100, "rev-2", None);
        wait_for_canary(&serving, None);

        set_image(&serving, "3");
        reconcile(
            &knative,
            "3",
            0,
            "rev-2",
            Some("Revision \"rev-3\" failed with message: Container failed with: no model"),
        );
        wait_for_verdict(&serving, "True", "CanaryRolledBack");
        wait_for_canary(&serving, None);
        set_image(&serving, "2");
        assert_eq!(
            reconcile(&knative, "2", 0, "rev-2", None)[0]["revisionName"],
            "rev-2"
        );
        wait_for_verdict(&serving, "True", "Available");
    });
}

#[test]
fn a_template_that_is_always_refused_gets_its_verdict_at_the_deadline() {
    TestEnv::test(&[kind::KNATIVE_SERVICE], |env| {
        let rule = json!({"apiGroups": ["serving.knative.dev"], "apiVersions": ["*"], "operations": ["CREATE"], "resources": ["services"]});
        env.deny(
            "knative",
            &rule,
            &json!({"expression": "false", "message": "must not set tolerations"}),
        );
        let trial = json!({"apiVersion": "serving.knative.dev/v1", "kind": "Service", "metadata": {"name": "trial"}});
        eventually("the policy to come into force", || {
            let path = format!(
                "{}?dryRun=All",
                kind::KNATIVE_SERVICE.collection_path("default")
            );
            let answer = format!("{:?}", env.request("POST", &path, Some(&trial)));
            if answer.contains("tolerations") {
                Ok(())
            } else {
                Err(answer)
            }
        });
        let _controller = env.launch(BINARY).start();
        let [patient, hasty] = [("patient", 600), ("hasty", 2)].map(|(name, deadline)| {
            subject().create(
                env,
                name,
                &json!({"spec": {"knative": {}, "progressDeadlineSeconds": deadline}}),
            )
        });
        let verdict = hasty.wait_for_condition("Succeeded", "False");
        assert!(
            verdict["message"]
                .to_string()
                .contains("must not set tolerations"),
            "{verdict}"
        );
        wait_for_verdict(&hasty, "False", "Refused");
        wait_for_verdict(&patient, "Unknown", "Refused");
    });
}
