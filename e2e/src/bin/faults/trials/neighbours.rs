//! Other tenants whose writes hang, or whose objects cannot be read.

use std::time::{Duration, Instant};

use flotilla_e2e::{HangingWebhook, Kubelet, eventually, merged, within};
use serde_json::{Value, json};

use crate::lifecycle::{FAULT_WINDOW, Lifecycle, Phase, child_namespace, remove_neighbours};
use crate::oracle::NEIGHBOUR;
use crate::schema;
use crate::trial::Trial;

const NEIGHBOUR_COUNT: usize = 64;
/// Less than the 30 s for which a write hangs, so a controller that waits for one to end is too late.
const UPDATE_DEADLINE: Duration = Duration::from_secs(25);
/// More than the 128 levels that serde_json reads.
const DEPTH: usize = 140;

pub fn trials(lifecycle: &Lifecycle<'_>) -> Vec<Trial> {
    let mut trials = vec![
        Trial::new("neighbour-webhook", |lifecycle| {
            lifecycle.run_with_fault_in(Phase::Update, update_beside_hanging_neighbours)
        })
        .slow(),
        Trial::new("neighbour-time", |lifecycle| {
            run_beside_neighbour(lifecycle, create_from_the_year_9999)
        }),
    ];
    let is_open =
        |field: &schema::Field| field.schema["x-kubernetes-preserve-unknown-fields"] == true;
    // A schema that names every field prunes whatever is too deep.
    if let Some(field) = schema::fields(&lifecycle.schema())
        .into_iter()
        .rfind(is_open)
    {
        trials.push(Trial::new("neighbour-deep", move |lifecycle| {
            run_beside_neighbour(lifecycle, |lifecycle| {
                create_too_deep(lifecycle, &field.path)
            });
        }));
    }
    trials
}

/// A resource of the same kind, in another namespace if it has one.
pub fn resource(lifecycle: &Lifecycle<'_>, number: usize) -> Value {
    let namespace = lifecycle.fixture.kind.namespaced.then_some(NEIGHBOUR);
    let metadata = json!({"namespace": namespace, "labels": {NEIGHBOUR: "true"}});
    merged(
        lifecycle.fixture.named(&format!("{NEIGHBOUR}-{number}")),
        &json!({"metadata": metadata}),
    )
}

/// A cluster has one policy, so its neighbours are new GPU nodes, which the controller has to label.
fn update_beside_hanging_neighbours(lifecycle: &mut Lifecycle<'_>) {
    let is_namespaced = lifecycle.fixture.kind.namespaced;
    let webhook = match is_namespaced {
        true => HangingWebhook::start(lifecycle.cluster, NEIGHBOUR),
        false => HangingWebhook::matching(
            lifecycle.cluster,
            &format!("has(request.name) && request.name.startsWith('{NEIGHBOUR}')"),
        ),
    };
    // The controller learns of them all at once, so that the first write has its whole timeout ahead of it.
    lifecycle.proxy.hold_events("");
    for number in 0..NEIGHBOUR_COUNT {
        let node = Kubelet::gpu_node(&format!("{NEIGHBOUR}-{number}"));
        let node = merged(node, &json!({"metadata": {"labels": {NEIGHBOUR: "true"}}}));
        lifecycle.cluster.create(&if is_namespaced {
            resource(lifecycle, number)
        } else {
            node
        });
    }
    lifecycle.proxy.heal();
    eventually("a write to hang", || {
        (webhook.held() > 0).then_some(()).ok_or("none")
    });
    let first_hung = Instant::now();
    lifecycle.wait_for_quiet(FAULT_WINDOW);

    let (expected, started) = (
        &lifecycle.calm[Phase::Update as usize].state,
        Instant::now(),
    );
    lifecycle.begin(Phase::Update);
    within(
        UPDATE_DEADLINE.saturating_sub(first_hung.elapsed()),
        "the update to pass the writes that hang",
        || {
            lifecycle
                .state()
                .children()
                .compare(&expected.clone().children())
        },
    );
    println!(
        "{}: the update took {:.1?} while {} writes hung",
        lifecycle.fixture.kind.name,
        started.elapsed(),
        webhook.held()
    );
    remove_neighbours(lifecycle);
}

/// The neighbour comes first by a watch, and then in each list.
fn run_beside_neighbour(lifecycle: &mut Lifecycle<'_>, create: impl Fn(&Lifecycle<'_>)) {
    lifecycle.run_phases(|lifecycle, phase| {
        match phase {
            Phase::Creation => {}
            Phase::Update => create(lifecycle),
            Phase::ChangeOfMode => lifecycle.controller.crash_and_restart(|| ()),
            // A second policy would take over from ours.
            Phase::Deletion => {
                assert_eq!(
                    lifecycle
                        .controller
                        .http("/readyz")
                        .map(|(status, _)| status),
                    Ok(200)
                );
                remove_neighbours(lifecycle);
            }
        }
        lifecycle.begin(phase);
    });
}

/// One of the resource's kind, and a Service that has our label.
fn create_from_the_year_9999(lifecycle: &Lifecycle<'_>) {
    let labels =
        json!({NEIGHBOUR: "true", "flotilla.dev/controller": lifecycle.fixture.controller});
    let metadata =
        json!({"name": NEIGHBOUR, "namespace": child_namespace(lifecycle), "labels": labels});
    let service = json!({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": {"ports": [{"port": 1}]}});
    for manifest in [resource(lifecycle, 0), service] {
        lifecycle.cluster.create(&manifest);
        let time = "9999-12-31T23:59:59Z";
        // The API server ignores a write that changes only a time.
        let edited = lifecycle
            .cluster
            .named("clock")
            .place_of(&manifest)
            .patch(json!([
                {"op": "replace", "path": "/metadata/managedFields/0/time", "value": time},
                {"op": "add", "path": "/metadata/labels/edited", "value": "true"},
            ]));
        assert!(
            edited.to_string().contains(time),
            "the API server did not keep the time"
        );
    }
}

fn create_too_deep(lifecycle: &Lifecycle<'_>, field: &str) {
    let mut manifest = resource(lifecycle, 0);
    let deep = (0..DEPTH).fold(json!(1), |inner, _| json!({"a": inner}));
    schema::set(&mut manifest, &format!("{field}.extra"), deep);
    lifecycle.cluster.create(&manifest);
    lifecycle.wait_for("the neighbour to be named", || {
        let unready = lifecycle.controller.find_metric(
            "flotilla_resource_unready",
            &[&format!(r#"name="{NEIGHBOUR}-0""#)],
        );
        unready.ok_or("flotilla_resource_unready does not have it")
    });
}
