//! How long a deleted child is missing.

use std::time::{Duration, Instant};

use flotilla_core::kind;
use flotilla_core::shapes::json::text;
use flotilla_e2e::{block_on, merged, path_of};
use futures::{AsyncBufReadExt, TryStreamExt};
use serde_json::{Value, json};

use crate::loaded_cluster::LoadedCluster;
use crate::plain::{self, Write, send};

const SAMPLES: usize = 200;
/// After more repairs of one child, the controller would assume a conflict with another writer and back off.
const MAX_REPAIRS_PER_CHILD: usize = 10;
const PATIENCE: Duration = Duration::from_secs(30);

/// Times each repair from the event of the child's deletion to that of its creation, as one watch sees them.
pub fn measure(loaded: &LoadedCluster<'_>) {
    // A ClusterPolicy has too few Services.
    let kind = if loaded.fixture.kind.namespaced {
        kind::SERVICE
    } else {
        kind::ROLE
    };
    let children: Vec<Value> = loaded
        .children()
        .into_iter()
        .filter(|(of, _)| *of == kind)
        .map(|(_, child)| child)
        .collect();
    let to_delete = children
        .iter()
        .cycle()
        .take(SAMPLES.min(MAX_REPAIRS_PER_CHILD * children.len()));

    let listed = loaded
        .cluster
        .request("GET", &(kind.collection_path("") + "?limit=1"), None)
        .expect("a list");
    let watch = format!(
        "{}?watch=true&resourceVersion={}",
        kind.collection_path(""),
        text(&listed["metadata"]["resourceVersion"])
    );
    let client = loaded.cluster.client();
    let mut events = Box::pin(
        block_on(client.request_stream(loaded.cluster.prepare("GET", &watch, None)))
            .expect("a watch")
            .lines(),
    );
    let mut next = async |change: &str| loop {
        let event = tokio::time::timeout(PATIENCE, events.try_next())
            .await
            .expect("an event in time");
        if event
            .ok()
            .flatten()
            .expect("the watch goes on")
            .starts_with(&format!(r#"{{"type":"{change}""#))
        {
            return Instant::now();
        }
    };
    // A repair and a plain create take turns, as the machine's speed drifts.
    let (mut repairs, mut creations) = (Vec::new(), Vec::new());
    for (index, child) in to_delete.enumerate() {
        let deletion = client.request_text(loaded.cluster.prepare(
            "DELETE",
            &path_of(kind, child),
            None,
        ));
        let (deleted, gap) = block_on(futures::future::join(deletion, async {
            let went = next("DELETED").await;
            next("ADDED").await - went
        }));
        repairs.push(deleted.map(|_| gap).expect("a deletion"));
        // This pause keeps the next timed request from waiting behind the passes that follow this repair.
        std::thread::sleep(10 * gap);

        let others = json!({"name": format!("once-{index}"), "labels": {"flotilla.dev/controller": "plain"}});
        let copy = merged(
            plain::without_server_fields(child.clone()),
            &json!({"metadata": others}),
        );
        creations.push(send(loaded.cluster, [Write::create(kind, copy.clone())]));
        loaded
            .cluster
            .request("DELETE", &path_of(kind, &copy), None)
            .expect("a deletion");
        block_on(next("DELETED"));
    }
    repairs.sort();
    creations.sort();

    let (median, p99) = (
        repairs[repairs.len() / 2],
        repairs[repairs.len() * 99 / 100],
    );
    loaded.report("Repair, median, ms", median.as_secs_f64() * 1000.0);
    loaded.check_goal(
        "Repair, times one create",
        median.div_duration_f64(creations[creations.len() / 2]),
        3.0,
    );
    loaded.check_goal("Repair, p99, ms", p99.as_secs_f64() * 1000.0, 100.0);
}
