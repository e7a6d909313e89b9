//! The time to converge, against a client that only writes.

use std::time::Duration;

use flotilla_core::{Kind, kind};
use flotilla_e2e::{Api, path_of};
use serde_json::{Value, json};

use crate::loaded_cluster::LoadedCluster;
use crate::plain::{self, Write, send};

/// The controller and the plain clients take turns, as the machine's speed drifts by more than their times differ.
pub fn measure(loaded: &LoadedCluster<'_>, rounds: usize) {
    let rounds = loaded
        .cluster
        .undisturbed(|| Vec::from_iter((0..rounds).map(|_| round(loaded))));
    let median = |figure: fn(&Round) -> f64| {
        let mut figures = Vec::from_iter(rounds.iter().map(figure));
        figures.sort_by(f64::total_cmp);
        figures[figures.len() / 2]
    };
    loaded.report("Time to converge, s", median(|it| it.ours.as_secs_f64()));
    loaded.check_goal(
        "The same, times the plain client's",
        median(|it| it.ours.div_duration_f64(it.creating)),
        1.3,
    );
    loaded.report(
        "The same, if that client applies as we do",
        median(|it| it.ours.div_duration_f64(it.applying)),
    );
}

struct Round {
    ours: Duration,
    creating: Duration,
    applying: Duration,
}

/// The controller and each plain client start from the same cluster, as a Service costs more the more there are.
fn round(loaded: &LoadedCluster<'_>) -> Round {
    let start_over = || {
        loaded.clear();
        loaded.populate(1);
    };
    start_over();
    let mut controllers = loaded.converge(vec![loaded.launch()]);
    let (ours, replay) = (
        loaded.time_taken(&controllers),
        Replay::of(loaded, controllers[0].account.client()),
    );
    controllers.remove(0).stop();
    let [creating, applying] = [Write::create, Write::apply].map(|make| {
        start_over();
        replay.run(loaded.fixture.kind, make)
    });
    Round {
        ours,
        creating,
        applying,
    }
}

/// What a controller has written, for a plain client to write again with the same account.
struct Replay {
    account: Api,
    children: Vec<(&'static Kind, Value)>,
    resources: Vec<Value>,
    nodes: Vec<Value>,
}

impl Replay {
    fn of(loaded: &LoadedCluster<'_>, account: Api) -> Self {
        let own = loaded.fixture.kind;
        let nodes = if own.namespaced {
            Vec::new()
        } else {
            loaded.cluster.list(kind::NODE, "")
        };
        Self {
            account,
            children: loaded.children(),
            resources: loaded.cluster.list(own, ""),
            nodes,
        }
    }

    fn run(&self, own: &Kind, make: fn(&Kind, Value) -> Write) -> Duration {
        let make = |(kind, child): &(&Kind, Value)| {
            make(kind, plain::without_server_fields(child.clone()))
        };
        // A binding is refused until its role exists.
        let (bindings, others): (Vec<_>, Vec<_>) = self
            .children
            .iter()
            .partition(|(kind, _)| kind.name.ends_with("Binding"));
        let statuses = self
            .resources
            .iter()
            .map(|resource| Write::status(own, resource, resource["status"].clone()));
        let marks = self.nodes.iter().map(|node| {
            let metadata =
                json!({"labels": node["metadata"]["labels"], "annotations": node["metadata"]["annotations"]});
            Write::patch(path_of(kind::NODE, node), json!({"metadata": metadata}))
        });
        send(
            &self.account,
            others.into_iter().map(make).chain(statuses).chain(marks),
        ) + send(&self.account, bindings.into_iter().map(make))
    }
}
