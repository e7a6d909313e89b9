//! A Serving whose canary the release rolled back, and its first canary after the upgrade.

use flotilla_core::kind;
use flotilla_core::shapes::json::{fields, text};
use flotilla_e2e::fleet::SERVING;
use flotilla_e2e::{Cluster, Handle, History};
use serde_json::{Value, json};

use crate::workloads::{BROKEN_IMAGE, PLAIN_NODE};

const NAME: &str = "rolled-back";
const STABLE_IMAGE: &str = "stable";

pub struct Rollback<'a> {
    cluster: &'a Cluster,
    serving: Handle,
}

impl<'a> Rollback<'a> {
    pub fn create(cluster: &'a Cluster) -> Self {
        let spec = json!({
            "replicas": 2,
            "template": template(STABLE_IMAGE),
            "service": {"ports": [{"port": 80}]},
            "route": {"parentRefs": [{"name": "public"}]},
            "canary": {"steps": [{"weight": 0}]},
        });
        let manifest = json!({"apiVersion": SERVING.api_version(), "kind": SERVING.name, "metadata": {"name": NAME}, "spec": spec});
        let serving = cluster.create(&manifest);
        serving.wait_for_condition("Ready", "True");
        serving.patch(
            json!({"spec": {"template": template(BROKEN_IMAGE), "progressDeadlineSeconds": 1}}),
        );
        serving.wait("to be rolled back", |now| {
            now["status"]["conditions"][0]["reason"] == "CanaryRolledBack"
                && now["status"]["canary"].is_null()
        });
        cluster
            .object(kind::DEPLOYMENT, "default", &format!("{NAME}-canary"))
            .wait_to_go();
        Self { cluster, serving }
    }

    /// A canary at weight 0 has the stable pods' label, and their Service never selects it.
    pub fn try_another_template(&self) {
        let history = History::record(self.cluster, &[kind::POD, kind::SERVICE]);
        self.serving.patch(
            json!({"spec": {"template": template("next"), "progressDeadlineSeconds": null}}),
        );
        self.serving.wait("to hold at 0%", |now| {
            now["status"]["conditions"][0]["reason"] == "AwaitingPromotion"
        });
        let labelled = self
            .cluster
            .list_selected(kind::POD, &format!("overseer.serving/name={NAME}"));
        assert_eq!(
            labelled.len(),
            3,
            "the canary's pod lacks the stable pods' label"
        );
        history.replay(|objects| {
            let service = objects
                .iter()
                .find(|it| it["kind"] == "Service" && it["metadata"]["name"] == NAME);
            let selector = &service.ok_or("the Service has gone")?["spec"]["selector"];
            let is_selected = |pod: &&&Value| {
                fields(selector).all(|(key, value)| pod["metadata"]["labels"][key] == *value)
            };
            let images: Vec<_> = objects
                .iter()
                .filter(|it| it["kind"] == "Pod")
                .filter(is_selected)
                .map(|it| image_of(it))
                .collect();
            if images == [STABLE_IMAGE; 2] {
                Ok(())
            } else {
                Err(format!("the Service selects {images:?}"))
            }
        });
    }

    /// The release stored no template, and the spec holds another.
    pub fn lose_the_stable_deployment(&self) {
        let deployment = self.cluster.object(kind::DEPLOYMENT, "default", NAME);
        deployment.delete();
        assert_eq!(
            image_of(&deployment.wait_to_exist()["spec"]["template"]),
            STABLE_IMAGE
        );
    }
}

fn template(image: &str) -> Value {
    json!({"containers": [{"name": "server", "image": image}], "nodeName": PLAIN_NODE})
}

fn image_of(pod: &Value) -> &str {
    text(&pod["spec"]["containers"][0]["image"])
}
