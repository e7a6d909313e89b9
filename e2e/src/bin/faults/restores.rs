//! The resource comes back: from Velero's backup, from its manifest after an orphaning delete, or with an old copy of etcd.

use std::collections::BTreeSet;

use flotilla_core::shapes::json::text;
use flotilla_core::{kind, marks};
use flotilla_e2e::{Backup, History, eventually, merged};
use serde_json::{Value, json};

use crate::lifecycle::{EXPOSURE, Lifecycle, Phase};
use crate::oracle::{self, State};
use crate::trial::Trial;

#[derive(Clone, Copy)]
enum Order {
    ChildrenFirst,
    ResourceFirst,
}

pub fn trials(_: &Lifecycle<'_>) -> Vec<Trial> {
    use Order::{ChildrenFirst, ResourceFirst};
    vec![
        in_each_mode("restore-children-first", |life, phase| {
            restore(life, phase, ChildrenFirst)
        }),
        in_each_mode("restore-resource-first", |life, phase| {
            restore(life, phase, ResourceFirst)
        }),
        in_each_mode("restore-controller-down", restore_unseen),
        in_each_mode("restore-orphans", orphan),
        in_each_mode("restore-etcd", restore_etcd).slow(),
    ]
}

/// The step after each shows whether what came back is wholly the controller's again.
fn in_each_mode(name: &str, fault: fn(&mut Lifecycle<'_>, Phase)) -> Trial {
    Trial::new(name, move |life| {
        life.endure(|life, phase| {
            life.begin(phase);
            if matches!(phase, Phase::Creation | Phase::ChangeOfMode) {
                life.expect_as_after(phase);
                fault(life, phase);
            }
        });
    })
}

fn restore(life: &mut Lifecycle<'_>, phase: Phase, order: Order) {
    let (resource, children) = back_up_and_lose(life);
    keeping_pods(life, phase, |life| match order {
        Order::ChildrenFirst => {
            let restored = children.restore(life.cluster);
            life.wait_for_quiet(EXPOSURE);
            resource.restore(life.cluster);
            restored
        }
        Order::ResourceFirst => {
            // Else the controller would make every child before Velero got to one.
            life.proxy.delay_write(1);
            resource.restore(life.cluster);
            life.wait_for_quiet(EXPOSURE);
            let restored = children.restore(life.cluster);
            life.proxy.heal();
            restored
        }
    });
}

/// The controller finds both at its start, so their order makes no difference.
fn restore_unseen(life: &mut Lifecycle<'_>, phase: Phase) {
    let (resource, children) = back_up_and_lose(life);
    keeping_pods(life, phase, |life| {
        let mut restored = Vec::new();
        life.controller.crash_and_restart(|| {
            resource.restore(life.cluster);
            restored = children.restore(life.cluster);
        });
        restored
    });
}

fn orphan(life: &mut Lifecycle<'_>, phase: Phase) {
    let (resource, children) = back_up(life);
    let (mut manifest, live) = (
        merged(resource.objects[0].clone(), &json!({"status": null})),
        &resource.objects[0],
    );
    manifest["metadata"] = life.fixture.resource["metadata"].clone();
    if phase == Phase::ChangeOfMode {
        json_patch::merge(&mut manifest, &life.fixture.change_of_mode);
    }
    life.destroyed.push(oracle::place(live));
    keeping_pods(life, phase, |life| {
        life.resource.delete_orphaning();
        life.resource.wait_to_go();
        life.wait_for_quiet(EXPOSURE);
        life.cluster.create(&manifest);
        children.objects
    });
}

/// The resource is deleted after the snapshot, and so returns with its old UID and a version that the controller has passed.
fn restore_etcd(life: &mut Lifecycle<'_>, phase: Phase) {
    let pods = pods_at_rest(life);
    let (before, snapshot) = (life.state(), life.cluster.snapshot_etcd());
    life.end();
    life.controller
        .wait_for_metric("flotilla_resources", &[], |served| served == 0.0);
    life.cluster.restore_etcd(snapshot);
    life.wait_for("the controller to serve the resource again", || {
        let ready = life
            .controller
            .metric("flotilla_resources", &[r#"ready="true""#]);
        if ready == 1.0 { Ok(()) } else { Err(ready) }
    });
    assert_eq!(
        life.expect_as_after(phase).survivors(&before),
        before.survivors(&before),
        "a child was replaced"
    );
    assert_eq!(pods_at_rest(life), pods, "a pod was restarted");
}

/// `bring_back` returns the children that were not the controller's work. Each must last, and so must every pod.
fn keeping_pods(
    life: &mut Lifecycle<'_>,
    phase: Phase,
    bring_back: impl FnOnce(&mut Lifecycle<'_>) -> Vec<Value>,
) {
    let mut pods = pods_at_rest(life);
    let history = History::record(life.cluster, &[kind::POD, life.fixture.kind]);
    let children = bring_back(life);
    if let status @ Value::Object(_) = &life.fixture.resource["status"] {
        // Another program writes this status, and takes a moment to do so again.
        life.wait_for_quiet(EXPOSURE);
        life.resource.set_status(status.clone());
    }
    let after: State = life.expect_as_after(phase);
    let replaced: Vec<_> = children
        .iter()
        .filter(|child| !after.has(child))
        .map(oracle::place)
        .collect();
    assert!(
        replaced.is_empty(),
        "{replaced:?} did not last through the restore after the {phase:?}"
    );
    history.replay(|objects| {
        let now = living_pods(objects.iter().copied());
        let lost = pods
            .difference(&now)
            .next()
            .map(|pod| format!("the pod {pod} was ended"));
        pods = now;
        lost.map_or(Ok(()), Err)
    });
}

fn back_up(life: &Lifecycle<'_>) -> (Backup, Backup) {
    let children = Backup::take(life.cluster, life.fixture.child_kinds, "");
    // Kubernetes copies a Service's labels to its own slices, but not its annotations.
    let children =
        children.only(|object| object["metadata"]["annotations"][marks::HASH].is_string());
    (
        Backup::take(life.cluster, &[life.fixture.kind], ""),
        children,
    )
}

/// Returns the backups of the resource and of its children, once nothing is left of either.
fn back_up_and_lose(life: &mut Lifecycle<'_>) -> (Backup, Backup) {
    let (backups, state) = (back_up(life), life.state());
    life.destroyed.extend(state.survivors(&state));
    life.end();
    eventually("the pods to go", || {
        life.cluster.list(kind::POD, "").pop().map_or(Ok(()), Err)
    });
    backups
}

fn pods_at_rest(life: &Lifecycle<'_>) -> BTreeSet<String> {
    eventually("every pod to run", || {
        let pods = life.cluster.list(kind::POD, "");
        let is_moving = |pod: &&Value| {
            pod["status"]["phase"] != "Running" || pod["metadata"]["deletionTimestamp"].is_string()
        };
        pods.iter().find(is_moving).map_or_else(
            || Ok(living_pods(pods.iter())),
            |pod| Err(oracle::place(pod)),
        )
    })
}

fn living_pods<'a>(objects: impl Iterator<Item = &'a Value>) -> BTreeSet<String> {
    let pods = objects.filter(|object| {
        object["kind"] == "Pod" && object["metadata"]["deletionTimestamp"].is_null()
    });
    pods.map(|pod| {
        format!(
            "{} ({})",
            text(&pod["metadata"]["name"]),
            text(&pod["metadata"]["uid"])
        )
    })
    .collect()
}
