//! Each figure for one kind, beside its goal.

use std::thread::sleep;
use std::time::Duration;

use flotilla_core::kind;
use flotilla_e2e::fleet::EXTERNAL_SERVICE;
use flotilla_e2e::{Controller, path_of};
use serde_json::json;

use crate::loaded_cluster::LoadedCluster;
use crate::plain::{Write, send};
use crate::{repair, usage};

const REST: Duration = Duration::from_secs(20);
const UNRELATED_SERVICES: usize = 5000;

pub fn measure_idle(loaded: &LoadedCluster<'_>) {
    let idle = started(loaded);
    loaded.check_goal("RSS, idle, MiB", usage::resident_mib(&idle), 12.0);
    idle.stop();
}

pub fn measure(loaded: &LoadedCluster<'_>) {
    measure_idle(loaded);
    let controller = loaded.cluster.undisturbed(|| {
        loaded.populate(1);
        loaded.converge(vec![loaded.launch()]).remove(0)
    });
    loaded.run_pods(&controller);
    count_writes(loaded, &controller);
    rest(loaded, &controller);
    let goal = loaded.memory_goal();
    loaded.check_goal("RSS, loaded, MiB", usage::resident_mib(&controller), goal);
    loaded.report("RSS at its peak, MiB", usage::peak_mib(&controller));
    loaded.report("Pods", loaded.cluster.list(kind::POD, "").len() as f64);
    controller.stop();

    let restarted = started(loaded);
    let alone = usage::resident_mib(&restarted);
    // The first probes are spread over their period.
    sleep(REST);
    loaded.check_goal(
        "Writes after a restart",
        restarted.writes().len() as f64,
        0.0,
    );
    repair::measure(loaded);
    if loaded.fixture.kind == EXTERNAL_SERVICE {
        rest_without_probes(loaded, &restarted);
    }
    restarted.stop();

    loaded.cluster.undisturbed(|| {
        add_unrelated_services(loaded);
        let beside_services = started(loaded);
        loaded.check_goal(
            "RSS added by 5,000 unrelated Services, MiB",
            usage::resident_mib(&beside_services) - alone,
            1.0,
        );
    });
}

fn started(loaded: &LoadedCluster<'_>) -> Controller {
    let controller = loaded.launch().start();
    controller.wait_for_metric("flotilla_leader", &[], |leads| leads == 1.0);
    loaded.await_silence();
    controller.wait_until_quiet();
    controller
}

/// Counts the writes from the controller's start until the pods are ready.
fn count_writes(loaded: &LoadedCluster<'_>, controller: &Controller) {
    let (to_nodes, others): (Vec<_>, Vec<_>) = controller
        .writes()
        .into_iter()
        .partition(|it| it.uri.contains("/nodes/"));
    let extra = (others.len() as f64 - loaded.children().len() as f64) / loaded.resources() as f64;
    loaded.check_goal("Writes for each resource beyond its children", extra, 2.0);
    let statuses = others
        .iter()
        .filter(|it| it.uri.contains("/status"))
        .count();
    loaded.report(
        "Of those, to its status",
        statuses as f64 / loaded.resources() as f64,
    );
    if !to_nodes.is_empty() {
        loaded.check_goal(
            "Writes for each node",
            to_nodes.len() as f64 / loaded.count as f64,
            1.0,
        );
    }
}

fn rest(loaded: &LoadedCluster<'_>, controller: &Controller) {
    let (requests, probes, cpu) = (
        controller.requests().len(),
        usage::probes(controller),
        usage::cpu(controller),
    );
    sleep(REST);
    let (cpu, probes) = (
        usage::cpu(controller) - cpu,
        usage::probes(controller) - probes,
    );
    loaded.check_goal(
        "Requests at rest",
        (controller.requests().len() - requests) as f64,
        0.0,
    );
    if probes > 0.0 {
        loaded.report("Probes, each second", probes / REST.as_secs_f64());
        loaded.check_goal(
            "CPU for one HTTP probe, ms",
            cpu.as_secs_f64() * 1000.0 / probes,
            0.2,
        );
    } else {
        loaded.check_goal(
            "CPU at rest, s a minute",
            cpu.div_duration_f64(REST) * 60.0,
            0.1,
        );
    }
}

fn rest_without_probes(loaded: &LoadedCluster<'_>, controller: &Controller) {
    let kind = loaded.fixture.kind;
    let resources = loaded.cluster.list(kind, "");
    for probe in [json!(null), resources[0]["spec"]["readinessProbe"].clone()] {
        let patch = json!({"spec": {"readinessProbe": probe}});
        send(
            loaded.cluster,
            resources
                .iter()
                .map(|resource| Write::patch(path_of(kind, resource), patch.clone())),
        );
        loaded.await_silence();
        if probe.is_null() {
            rest(loaded, controller);
        }
    }
}

fn add_unrelated_services(loaded: &LoadedCluster<'_>) {
    let service = |index| {
        let metadata = json!({"name": format!("unrelated-{index}"), "namespace": "default"});
        Write::create(
            kind::SERVICE,
            json!({"metadata": metadata, "spec": {"clusterIP": "None", "ports": [{"port": 80}]}}),
        )
    };
    send(loaded.cluster, (0..UNRELATED_SERVICES).map(service));
}
