//! Time and memory at a larger count, for one controller or for several that share it.

use std::cell::Cell;
use std::thread::sleep;
use std::time::Duration;

use flotilla_e2e::Controller;

use crate::loaded_cluster::{LoadedCluster, PROBE_PERIOD};
use crate::usage;

/// Returns the controllers' CPU time. Kubernetes' own controllers stay frozen, as two cores cannot start this many pods.
pub fn measure(loaded: &LoadedCluster<'_>, instances: usize) -> Duration {
    // A ClusterPolicy cannot be shared.
    let instances = instances.min(loaded.resources());
    let launch = |shard| match instances {
        1 => loaded.launch(),
        _ => loaded
            .launch()
            .args(&["--selector", &format!("shard={shard}")]),
    };
    loaded.cluster.undisturbed(|| {
        loaded.populate(instances);
        let controllers = loaded.converge((0..instances).map(launch).collect());
        loaded.report(
            &format!("{}: time to converge, s", loaded.count),
            loaded.time_taken(&controllers).as_secs_f64(),
        );
        let cpu = report(loaded, &controllers);
        controllers.into_iter().for_each(Controller::stop);
        cpu
    })
}

/// `cpu` converges a cluster, and returns the controller's CPU time.
pub fn measure_tenfold(loaded: &LoadedCluster<'_>, cpu: impl Fn(&LoadedCluster<'_>) -> Duration) {
    let few = cpu(loaded);
    loaded.cluster.undisturbed(|| loaded.clear());
    let larger = LoadedCluster {
        count: 10 * loaded.count,
        missed_goals: Cell::new(loaded.missed_goals.get()),
        ..*loaded
    };
    let many = cpu(&larger);
    larger.check_goal(
        "CPU less probes, for ten times as many",
        many.div_duration_f64(few),
        10.0,
    );
    loaded.missed_goals.swap(&larger.missed_goals);
}

/// Reports on controllers that have just converged, and returns the CPU time that this took them.
pub fn report(loaded: &LoadedCluster<'_>, controllers: &[Controller]) -> Duration {
    let whole: Duration = controllers.iter().map(usage::cpu).sum();
    let probes: f64 = controllers.iter().map(usage::probes).sum();
    loaded.report(&format!("{}: CPU, s", loaded.count), whole.as_secs_f64());
    controllers
        .iter()
        .for_each(|it| report_instance(loaded, it));
    if probes == 0.0 {
        return whole;
    }
    // Probes go on by the clock, so ten times the backends for ten times as long make a hundred times as many.
    let cpu = whole.checked_sub(cost_of_a_probe(&controllers[0]).mul_f64(probes));
    let cpu = cpu.expect("the probes cost less than the whole");
    loaded.report(
        &format!("{}: CPU less probes, s", loaded.count),
        cpu.as_secs_f64(),
    );
    cpu
}

fn report_instance(loaded: &LoadedCluster<'_>, controller: &Controller) {
    let served = controller.metric("flotilla_resources", &[]);
    let name = |figure| format!("{}, serving {served}: {figure}", loaded.count);
    loaded.report(&name("writes"), controller.writes().len() as f64);
    loaded.report(&name("RSS, MiB"), usage::resident_mib(controller));
    loaded.check_goal(
        &name("RSS at its peak, MiB"),
        usage::peak_mib(controller),
        loaded.memory_goal(),
    );
}

/// The CPU time at rest, in the cheapest of a few periods, as other work may fall into some of them.
fn cost_of_a_probe(controller: &Controller) -> Duration {
    let cost = |_| {
        let (probes, cpu) = (usage::probes(controller), usage::cpu(controller));
        sleep(PROBE_PERIOD);
        (usage::cpu(controller) - cpu).as_secs_f64() / (usage::probes(controller) - probes)
    };
    let cheapest = (0..3).map(cost).fold(f64::INFINITY, f64::min);
    Duration::try_from_secs_f64(cheapest).expect("probes go on at rest")
}
