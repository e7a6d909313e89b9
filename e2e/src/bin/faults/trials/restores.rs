//! The resource comes back: from Velero's backup, from its manifest after an orphaning delete, or with an old copy of etcd.

use std::collections::BTreeSet;

use flotilla_core::shapes::json::text;
use flotilla_core::{kind, marks};
use flotilla_e2e::{Backup, History, eventually, merged};
use serde_json::{Value, json};

use crate::lifecycle::{FAULT_WINDOW, Lifecycle, Phase};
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
        in_each_mode("restore-children-first", |lifecycle, phase| {
            restore(lifecycle, phase, ChildrenFirst)
        }),
        in_each_mode("restore-resource-first", |lifecycle, phase| {
            restore(lifecycle, phase, ResourceFirst)
        }),
        in_each_mode("restore-controller-down", restore_while_down),
        in_each_mode("restore-orphans", orphan),
        in_each_mode("restore-etcd", restore_etcd).slow(),
    ]
}

/// Restores after the creation and after the change of mode. The next phase then shows that the controller can
/// change and delete what was restored.
fn in_each_mode(name: &str, fault: fn(&mut Lifecycle<'_>, Phase)) -> Trial {
    Trial::new(name, move |lifecycle| {
        lifecycle.run_phases(|lifecycle, phase| {
            lifecycle.begin(phase);
            if matches!(phase, Phase::Creation | Phase::ChangeOfMode) {
                lifecycle.expect_as_after(phase);
                fault(lifecycle, phase);
            }
        });
    })
}

fn restore(lifecycle: &mut Lifecycle<'_>, phase: Phase, order: Order) {
    let (resource, children) = back_up_and_lose(lifecycle);
    keeping_pods(lifecycle, phase, |lifecycle| match order {
        Order::ChildrenFirst => {
            let restored = children.restore(lifecycle.cluster);
            lifecycle.wait_for_quiet(FAULT_WINDOW);
            resource.restore(lifecycle.cluster);
            restored
        }
        Order::ResourceFirst => {
            // Else the controller would make every child before Velero got to one.
            lifecycle.proxy.delay_write(1);
            resource.restore(lifecycle.cluster);
            lifecycle.wait_for_quiet(FAULT_WINDOW);
            let restored = children.restore(lifecycle.cluster);
            lifecycle.proxy.heal();
            restored
        }
    });
}

/// The controller finds the resource and its children when it starts, so their order makes no difference.
fn restore_while_down(lifecycle: &mut Lifecycle<'_>, phase: Phase) {
    let (resource, children) = back_up_and_lose(lifecycle);
    keeping_pods(lifecycle, phase, |lifecycle| {
        let mut restored = Vec::new();
        lifecycle.controller.crash_and_restart(|| {
            resource.restore(lifecycle.cluster);
            restored = children.restore(lifecycle.cluster);
        });
        restored
    });
}

fn orphan(lifecycle: &mut Lifecycle<'_>, phase: Phase) {
    let (resource, children) = back_up(lifecycle);
    let (mut manifest, live) = (
        merged(resource.objects[0].clone(), &json!({"status": null})),
        &resource.objects[0],
    );
    manifest["metadata"] = lifecycle.fixture.resource["metadata"].clone();
    if phase == Phase::ChangeOfMode {
        json_patch::merge(&mut manifest, &lifecycle.fixture.change_of_mode);
    }
    lifecycle.destroyed.push(oracle::place(live));
    keeping_pods(lifecycle, phase, |lifecycle| {
        lifecycle.resource.delete_orphaning();
        lifecycle.resource.wait_to_go();
        lifecycle.wait_for_quiet(FAULT_WINDOW);
        lifecycle.cluster.create(&manifest);
        children.objects
    });
}

/// The resource is deleted after the snapshot, and so returns with its old UID and a version that the controller has passed.
fn restore_etcd(lifecycle: &mut Lifecycle<'_>, phase: Phase) {
    let pods = pods_at_rest(lifecycle);
    let (before, snapshot) = (lifecycle.state(), lifecycle.cluster.snapshot_etcd());
    lifecycle.end();
    lifecycle
        .controller
        .wait_for_metric("flotilla_resources", &[], |served| served == 0.0);
    lifecycle.cluster.restore_etcd(snapshot);
    lifecycle.wait_for("the controller to serve the resource again", || {
        let ready = lifecycle
            .controller
            .metric("flotilla_resources", &[r#"ready="true""#]);
        if ready == 1.0 { Ok(()) } else { Err(ready) }
    });
    assert_eq!(
        lifecycle.expect_as_after(phase).survivors(&before),
        before.survivors(&before),
        "a child was replaced"
    );
    assert_eq!(pods_at_rest(lifecycle), pods, "a pod was restarted");
}

/// `bring_back` returns the children that it restored. The controller must replace none of them, and end no pod.
fn keeping_pods(
    lifecycle: &mut Lifecycle<'_>,
    phase: Phase,
    bring_back: impl FnOnce(&mut Lifecycle<'_>) -> Vec<Value>,
) {
    let mut pods = pods_at_rest(lifecycle);
    let history = History::record(lifecycle.cluster, &[kind::POD, lifecycle.fixture.kind]);
    let children = bring_back(lifecycle);
    if let status @ Value::Object(_) = &lifecycle.fixture.resource["status"] {
        // Another program writes this status, and takes a moment to do so again.
        lifecycle.wait_for_quiet(FAULT_WINDOW);
        lifecycle.resource.set_status(status.clone());
    }
    let after: State = lifecycle.expect_as_after(phase);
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

fn back_up(lifecycle: &Lifecycle<'_>) -> (Backup, Backup) {
    let children = Backup::take(lifecycle.cluster, lifecycle.fixture.child_kinds, "");
    // Kubernetes copies a Service's labels to its own slices, but not its annotations.
    let children =
        children.only(|object| object["metadata"]["annotations"][marks::HASH].is_string());
    (
        Backup::take(lifecycle.cluster, &[lifecycle.fixture.kind], ""),
        children,
    )
}

/// Returns the backups of the resource and of its children, once nothing is left of either.
fn back_up_and_lose(lifecycle: &mut Lifecycle<'_>) -> (Backup, Backup) {
    let (backups, state) = (back_up(lifecycle), lifecycle.state());
    lifecycle.destroyed.extend(state.survivors(&state));
    lifecycle.end();
    eventually("the pods to go", || {
        lifecycle
            .cluster
            .list(kind::POD, "")
            .pop()
            .map_or(Ok(()), Err)
    });
    backups
}

fn pods_at_rest(lifecycle: &Lifecycle<'_>) -> BTreeSet<String> {
    eventually("every pod to run", || {
        let pods = lifecycle.cluster.list(kind::POD, "");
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
