//! The time to converge, against a client that only writes.

use std::time::Duration;

use flotilla_core::{Kind, kind};
use flotilla_e2e::{Api, Controller, path_of};
use serde_json::{Value, json};

use crate::loaded_cluster::LoadedCluster;
use crate::plain::{self, Write, send};
use crate::{scale, usage};

/// The plain clients that the controller races.
#[derive(Clone, Copy, PartialEq)]
enum Rivals {
    Creating,
    CreatingAndApplying,
}

/// The controller and the plain clients take turns, as the machine's speed drifts by more than their times differ.
pub fn measure(loaded: &LoadedCluster<'_>, rounds: usize) {
    let round = |_| round(loaded, Rivals::CreatingAndApplying, |_| ());
    let rounds = loaded
        .cluster
        .undisturbed(|| Vec::from_iter((0..rounds).map(round)));
    report(loaded, &rounds);
}

/// As [`scale::measure`] for one controller, which then races the plain client that creates.
pub fn measure_with_costs(loaded: &LoadedCluster<'_>) -> Duration {
    let mut cpu = Duration::ZERO;
    let inspect = |controllers: &[Controller]| cpu = scale::report(loaded, controllers);
    let round = loaded
        .cluster
        .undisturbed(|| round(loaded, Rivals::Creating, inspect));
    report(loaded, &[round]);
    cpu
}

fn report(loaded: &LoadedCluster<'_>, rounds: &[Round]) {
    let median = |figure: fn(&Round) -> f64| median_of(rounds.iter().map(figure).collect());
    loaded.report(
        "Time to converge, s",
        median(|it| it.ours.time.as_secs_f64()),
    );
    loaded.check_goal(
        "The same, times the plain client's",
        median(|it| it.ours.time.div_duration_f64(it.creating.time)),
        1.3,
    );
    let over_applying =
        |it: &Round| Some(it.ours.time.div_duration_f64(it.applying.as_ref()?.time));
    if let Some(ratios) = rounds.iter().map(over_applying).collect() {
        loaded.report(
            "The same, if that client applies as we do",
            median_of(ratios),
        );
    }
    loaded.report(
        "The servers' CPU, s",
        median(|it| it.ours.server_cpu.as_secs_f64()),
    );
    loaded.report(
        "The same, times that for the plain client",
        median(|it| it.ours.server_cpu.div_duration_f64(it.creating.server_cpu)),
    );
}

fn median_of(mut figures: Vec<f64>) -> f64 {
    figures.sort_by(f64::total_cmp);
    figures[figures.len() / 2]
}

struct Round {
    ours: Lap,
    creating: Lap,
    applying: Option<Lap>,
}

struct Lap {
    time: Duration,
    server_cpu: Duration,
}

/// The controller and each plain client start from the same cluster, as a Service costs more the more there are.
/// `inspect` is given the controller once it has converged.
fn round(loaded: &LoadedCluster<'_>, rivals: Rivals, inspect: impl FnOnce(&[Controller])) -> Round {
    let start_over = || {
        loaded.clear();
        loaded.populate(1);
    };
    start_over();
    let launch = loaded.launch();
    let (mut controllers, server_cpu) =
        usage::with_server_cpu(loaded.cluster, || loaded.converge(vec![launch]));
    let time = loaded.time_taken(&controllers);
    inspect(&controllers);
    let account = controllers[0].account.client();
    controllers.remove(0).stop();
    let replay = Replay::of(loaded, account);
    let lap = |make: fn(&Kind, Value) -> Write| {
        start_over();
        let (time, server_cpu) = usage::with_server_cpu(loaded.cluster, || {
            let time = replay.run(loaded.fixture.kind, make);
            // The controller's lap ends with this wait too, and the servers are never quite idle.
            loaded.await_silence();
            time
        });
        Lap { time, server_cpu }
    };
    Round {
        ours: Lap { time, server_cpu },
        creating: lap(Write::create),
        applying: (rivals == Rivals::CreatingAndApplying).then(|| lap(Write::apply)),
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
