//! The tests that apply to every resource, written once. A crate describes its resource as a [`Subject`], and
//! [`conformance_tests!`](crate::conformance_tests) makes the tests.

mod render_diff;

use std::time::Duration;

use flotilla_core::Kind;
use flotilla_core::kind::{DAEMON_SET, DEPLOYMENT};
use serde_json::{Value, json};

use crate::{Cluster, Controller, Handle, Kubelet, audit, crds, holds_for, merged};

const NAME: &str = "good";
const OBSERVATION: Duration = Duration::from_secs(3);

pub struct Subject {
    pub binary: &'static str,
    pub kind: &'static Kind,
    pub env: &'static [(&'static str, &'static str)],
    /// Other projects' kinds that it needs.
    pub needs: &'static [&'static Kind],
    /// Creates the other objects and servers that the resource needs. The result is kept until the test ends.
    pub prepare: fn(&Cluster) -> Box<dyn std::any::Any>,
    /// A resource that becomes ready. The tests give it its name.
    pub resource: Value,
    /// What `prepare` makes that the resource's plan reads, as `render` needs it in a file.
    pub inputs: Vec<Value>,
    /// The children of the resource named `good`, each with a patch that damages a field of ours.
    pub children: Vec<Edit>,
    /// Someone else's object, in the place of one of those children.
    pub stranger: Value,
    /// Merge patches that make the resource invalid or unreadable, each with what the report must name.
    pub spoilers: Vec<(Value, &'static str)>,
    /// False for a resource whose status has no room for a cause.
    pub explains_in_status: bool,
}

pub struct Edit {
    pub kind: &'static Kind,
    pub namespace: &'static str,
    pub name: &'static str,
    pub patch: Value,
}

#[macro_export]
macro_rules! conformance_tests {
    ($subject:expr) => {
        $crate::conformance_tests!(@test $subject, children_are_repaired_and_others_marks_survive);
        $crate::conformance_tests!(@test $subject, a_strangers_object_is_left_alone_until_it_goes);
        $crate::conformance_tests!(@test $subject, bad_resources_are_explained_and_harm_nothing);
        $crate::conformance_tests!(@test $subject, nothing_is_asked_at_rest_or_written_after_a_restart);
        $crate::conformance_tests!(@test $subject, render_and_diff_predict_what_the_controller_does);
        $crate::conformance_tests!(@test $subject, upstreams_crd_is_covered_by_ours_and_causes_no_loop, ignore = "needs FLOTILLA_REFERENCE_DIR");
    };
    (@test $subject:expr, $name:ident $(, $attribute:meta)?) => {
        #[test]
        $(#[$attribute])?
        fn $name() {
            $crate::sandbox::test(|| $subject.$name());
        }
    };
}

/// A cluster with all that a subject needs.
pub struct Stage {
    pub cluster: Cluster,
    _kubelet: Kubelet,
    _prepared: Box<dyn std::any::Any>,
}

impl Subject {
    /// Starts a cluster with our CRDs.
    pub fn stage(&self) -> Stage {
        self.stage_under(crds::ours(self.binary))
    }

    fn stage_under(&self, mut own_crds: Vec<Value>) -> Stage {
        own_crds.extend(self.needs.iter().map(|kind| crds::third_party(kind)));
        let cluster = Cluster::start(&own_crds);
        Stage {
            _kubelet: Kubelet::start(&cluster),
            _prepared: (self.prepare)(&cluster),
            cluster,
        }
    }

    pub fn start(&self, cluster: &Cluster) -> Controller {
        cluster.launch(self.binary).env(self.env).start()
    }

    /// Creates the resource under `name`, changed by a merge patch.
    pub fn create(&self, cluster: &Cluster, name: &str, patch: &Value) -> Handle {
        cluster.create(&merged(
            merged(self.resource.clone(), patch),
            &json!({"metadata": {"name": name}}),
        ))
    }

    /// Reads readiness from the metrics, which unlike the status are the same for every kind and under every CRD.
    #[track_caller]
    pub fn wait_until_ready(&self, controller: &Controller, count: f64) {
        controller.wait_for_metric(
            "flotilla_resources",
            &[&format!("kind=\"{}\"", self.kind.name), "ready=\"true\""],
            |ready| ready == count,
        );
    }

    pub fn children_are_repaired_and_others_marks_survive(&self) {
        let Stage { cluster, .. } = &self.stage();
        let controller = self.start(cluster);
        self.create(cluster, NAME, &json!({}));
        let marks = json!({"metadata": {"labels": {"example.com/team": "a"}, "annotations": {"example.com/note": "b"}}});

        for Edit {
            kind,
            namespace,
            name,
            patch,
        } in &self.children
        {
            self.wait_until_ready(&controller, 1.0);
            let child = cluster.named("editor").object(kind, namespace, name);
            let original = content(child.patch(marks.clone()));
            let is_restored = |now: &Value| content(now.clone()) == original;

            assert!(
                !is_restored(&child.patch(patch.clone())),
                "the edit of {kind} {name} changes nothing"
            );
            child.wait("to be restored, with the other writer's marks", is_restored);
            child.patch(json!({"metadata": {"labels": {"flotilla.dev/controller": null}}}));
            let restored = child.wait("to get its label back", is_restored);

            child.delete();
            child.wait("to be made again", |now| {
                now["metadata"]["uid"] != restored["metadata"]["uid"]
            });
            let kind = format!("kind=\"{}\"", kind.name);
            controller.wait_for_metric("flotilla_drift_repairs_total", &[&kind], |repairs| {
                repairs >= 3.0
            });
        }
        self.wait_until_ready(&controller, 1.0);
    }

    pub fn a_strangers_object_is_left_alone_until_it_goes(&self) {
        let Stage { cluster, .. } = &self.stage();
        let stranger = cluster.create(&self.stranger);
        let before = stranger.get();
        let controller = self.start(cluster);
        let resource = self.create(cluster, NAME, &json!({}));

        self.wait_for_report(&resource, "already exists and was made by someone else");
        controller.wait_for_metric(
            "flotilla_resource_unready",
            &["reason=\"NameConflict\"", "name=\"good\""],
            |series| series == 1.0,
        );
        // The other children roll out regardless, and their progress may reach the status seconds later.
        for kind in [DEPLOYMENT, DAEMON_SET] {
            let is_ours =
                |it: &Value| it["metadata"]["labels"]["flotilla.dev/controller"].is_string();
            for workload in cluster.list(kind, "").into_iter().filter(is_ours) {
                cluster
                    .place_of(&workload)
                    .wait("to roll out", has_rolled_out);
            }
        }
        audit::once_quiet(audit::PACED, || controller.requests());
        self.assert_at_rest(&controller, &resource);
        assert_eq!(stranger.get(), before);

        stranger.delete();
        stranger.wait("to become ours", |now| {
            now["metadata"]["labels"]["flotilla.dev/controller"].is_string()
        });
        self.wait_until_ready(&controller, 1.0);
        resource.wait_for_event(&["Normal"]);
    }

    pub fn bad_resources_are_explained_and_harm_nothing(&self) {
        let Stage { cluster, .. } = &self.stage();
        let neighbour = self.create(cluster, NAME, &json!({}));
        let spoilt = self
            .spoilers
            .iter()
            .enumerate()
            .map(|(index, (patch, cause))| {
                (
                    self.create(cluster, &format!("spoilt-{index}"), patch),
                    cause,
                )
            });
        let spoilt: Vec<_> = spoilt.collect();
        let controller = self.start(cluster);
        for (resource, cause) in &spoilt {
            self.wait_for_report(resource, cause);
        }
        self.wait_until_ready(&controller, 1.0);

        let children = || {
            self.children.iter().map(|child| {
                cluster
                    .object(child.kind, child.namespace, child.name)
                    .get()["metadata"]["uid"]
                    .take()
            })
        };
        let before: Vec<Value> = children().collect();
        let (patch, cause) = &self.spoilers[0];
        let good = neighbour.get();
        neighbour.patch(patch.clone());
        self.wait_for_report(&neighbour, cause);
        let fields = patch
            .as_object()
            .into_iter()
            .flatten()
            .map(|(field, _)| json!({"op": "replace", "path": format!("/{field}"), "value": good[field]}));
        neighbour.patch(fields.collect());
        self.wait_until_ready(&controller, 1.0);
        assert_eq!(
            children().collect::<Vec<_>>(),
            before,
            "a bad edit must replace no child"
        );
    }

    pub fn nothing_is_asked_at_rest_or_written_after_a_restart(&self) {
        self.rest_and_restart(&self.stage());
    }

    pub fn upstreams_crd_is_covered_by_ours_and_causes_no_loop(&self) {
        let theirs = crds::real(self.kind);
        let ours = crds::ours(self.binary)
            .into_iter()
            .find(|crd| crd["metadata"]["name"] == theirs["metadata"]["name"]);
        crds::assert_superset(&ours.expect("we ship this CRD"), &theirs);
        self.rest_and_restart(&self.stage_under(vec![theirs]));
    }

    fn rest_and_restart(&self, Stage { cluster, .. }: &Stage) {
        let first = self.start(cluster);
        let resource = self.create(cluster, NAME, &json!({}));
        self.wait_until_ready(&first, 1.0);
        self.assert_at_rest(&first, &resource);
        assert!(
            !first.writes().is_empty(),
            "the audit log must show this controller's writes"
        );
        first.stop();

        let second = self.start(cluster);
        self.wait_until_ready(&second, 1.0);
        self.assert_at_rest(&second, &resource);
        assert_eq!(second.writes(), []);
    }

    /// Neither time nor a pass that has nothing to do may cause a request.
    fn assert_at_rest(&self, controller: &Controller, resource: &Handle) {
        let requests = controller.wait_until_quiet();
        let passes = controller.metric("flotilla_reconcile_total", &[]);
        resource.patch(json!({"metadata": {"annotations": {"flotilla.dev/touched": resource.get()["metadata"]["resourceVersion"]}}}));
        controller.wait_for_metric("flotilla_reconcile_total", &[], |now| now > passes);
        holds_for(OBSERVATION, || {
            assert_eq!(controller.requests()[requests.len()..], [])
        });
    }

    #[track_caller]
    fn wait_for_report(&self, resource: &Handle, cause: &str) {
        resource.wait_for_event(&["Warning", cause]);
        if self.explains_in_status {
            resource.wait(&format!("to name {cause:?} in its status"), |now| {
                now["status"].to_string().contains(cause)
            });
        }
    }
}

fn has_rolled_out(workload: &Value) -> bool {
    let status = &workload["status"];
    status["observedGeneration"] == workload["metadata"]["generation"]
        && status["unavailableReplicas"].is_null()
        && status["numberUnavailable"].is_null()
}

/// Returns the object without the fields that Kubernetes changes by itself.
fn content(mut object: Value) -> Value {
    let mut metadata = object["metadata"].take();
    let kept = json!({"uid": metadata["uid"], "labels": metadata["labels"], "annotations": metadata["annotations"].take()});
    object["metadata"] = merged(
        kept,
        &json!({"annotations": {"deployment.kubernetes.io/revision": null, "deprecated.daemonset.template.generation": null}}),
    );
    merged(object, &json!({"status": null}))
}
