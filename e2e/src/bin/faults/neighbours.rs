//! Other tenants whose writes hang, or whose objects cannot be read.

use std::time::{Duration, Instant};

use flotilla_e2e::{HangingWebhook, Kubelet, eventually, merged, within};
use serde_json::{Value, json};

use crate::lifecycle::{EXPOSURE, Lifecycle, Phase, home, remove_neighbours};
use crate::oracle::NEIGHBOUR;
use crate::schema;
use crate::trial::Trial;

const CROWD: usize = 64;
/// Less than the 30 s for which a write hangs, so a controller that waits for one to end is too late.
const PROMPT: Duration = Duration::from_secs(25);
/// More than the 128 levels that serde_json reads.
const DEPTH: usize = 140;

pub fn trials(life: &Lifecycle<'_>) -> Vec<Trial> {
    let mut trials = vec![
        Trial::new("neighbour-webhook", |life| {
            life.endure_in(Phase::Update, update_beside_a_crowd)
        })
        .slow(),
        Trial::new("neighbour-time", |life| {
            endure_beside(life, create_from_the_year_9999)
        }),
    ];
    let is_open =
        |field: &schema::Field| field.schema["x-kubernetes-preserve-unknown-fields"] == true;
    // A schema that names every field prunes whatever is too deep.
    if let Some(field) = schema::fields(&life.schema()).into_iter().rfind(is_open) {
        trials.push(Trial::new("neighbour-deep", move |life| {
            endure_beside(life, |life| create_too_deep(life, &field.path));
        }));
    }
    trials
}

/// A resource of the same kind, in another namespace if it has one.
pub fn resource(life: &Lifecycle<'_>, number: usize) -> Value {
    let namespace = life.fixture.kind.namespaced.then_some(NEIGHBOUR);
    let metadata = json!({"namespace": namespace, "labels": {NEIGHBOUR: "true"}});
    merged(
        life.fixture.named(&format!("{NEIGHBOUR}-{number}")),
        &json!({"metadata": metadata}),
    )
}

/// A cluster has one policy, so its neighbours are new GPU nodes, which the controller has to label.
fn update_beside_a_crowd(life: &mut Lifecycle<'_>) {
    let is_namespaced = life.fixture.kind.namespaced;
    let webhook = match is_namespaced {
        true => HangingWebhook::start(life.cluster, NEIGHBOUR),
        false => HangingWebhook::matching(
            life.cluster,
            &format!("has(request.name) && request.name.startsWith('{NEIGHBOUR}')"),
        ),
    };
    // The controller learns of them all at once, so that the first write has its whole timeout ahead of it.
    life.proxy.hold_events("");
    for number in 0..CROWD {
        let node = Kubelet::gpu_node(&format!("{NEIGHBOUR}-{number}"));
        let node = merged(node, &json!({"metadata": {"labels": {NEIGHBOUR: "true"}}}));
        life.cluster.create(&if is_namespaced {
            resource(life, number)
        } else {
            node
        });
    }
    life.proxy.heal();
    eventually("a write to hang", || {
        (webhook.held() > 0).then_some(()).ok_or("none")
    });
    let first_hung = Instant::now();
    life.wait_for_quiet(EXPOSURE);

    let (expected, started) = (&life.calm[Phase::Update as usize].state, Instant::now());
    life.begin(Phase::Update);
    within(
        PROMPT.saturating_sub(first_hung.elapsed()),
        "the update to pass the writes that hang",
        || {
            life.state()
                .children()
                .compare(&expected.clone().children())
        },
    );
    println!(
        "the update took {:.1?} while {} writes hung",
        started.elapsed(),
        webhook.held()
    );
    remove_neighbours(life);
}

/// The neighbour comes first by a watch, and then in each list.
fn endure_beside(life: &mut Lifecycle<'_>, create: impl Fn(&Lifecycle<'_>)) {
    life.endure(|life, phase| {
        match phase {
            Phase::Creation => {}
            Phase::Update => create(life),
            Phase::ChangeOfMode => life.controller.crash_and_restart(|| ()),
            // A second policy would take over from ours.
            Phase::Deletion => {
                assert_eq!(
                    life.controller.http("/readyz").map(|(status, _)| status),
                    Ok(200)
                );
                remove_neighbours(life);
            }
        }
        life.begin(phase);
    });
}

/// One of the resource's kind, and a Service that has our label.
fn create_from_the_year_9999(life: &Lifecycle<'_>) {
    let labels = json!({NEIGHBOUR: "true", "flotilla.dev/controller": life.fixture.controller});
    let metadata = json!({"name": NEIGHBOUR, "namespace": home(life), "labels": labels});
    let service = json!({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": {"ports": [{"port": 1}]}});
    for manifest in [resource(life, 0), service] {
        life.cluster.create(&manifest);
        let time = "9999-12-31T23:59:59Z";
        // The API server ignores a write that changes only a time.
        let edited = life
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

fn create_too_deep(life: &Lifecycle<'_>, field: &str) {
    let mut manifest = resource(life, 0);
    let deep = (0..DEPTH).fold(json!(1), |inner, _| json!({"a": inner}));
    schema::set(&mut manifest, &format!("{field}.extra"), deep);
    life.cluster.create(&manifest);
    life.wait_for("the neighbour to be named", || {
        let unready = life.controller.metric(
            "flotilla_resource_unready",
            &[&format!(r#"name="{NEIGHBOUR}-0""#)],
        );
        (unready > 0.0)
            .then_some(())
            .ok_or("flotilla_resource_unready does not have it")
    });
}
