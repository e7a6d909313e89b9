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
        let cpu = controllers
            .iter()
            .map(|it| report_instance(loaded, it))
            .sum();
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
        "CPU for ten times as many",
        many.div_duration_f64(few),
        10.0,
    );
    loaded.missed_goals.swap(&larger.missed_goals);
}

/// Reports on a controller that has just converged, and returns the CPU time that this took it.
pub fn report_instance(loaded: &LoadedCluster<'_>, controller: &Controller) -> Duration {
    let whole = usage::cpu(controller);
    let cpu = whole.saturating_sub(spent_on_probes(controller));
    let served = controller.metric("flotilla_resources", &[]);
    let name = |figure| format!("{}, serving {served}: {figure}", loaded.count);
    loaded.report(&name("CPU, s"), whole.as_secs_f64());
    if cpu != whole {
        loaded.report(&name("CPU less probes, s"), cpu.as_secs_f64());
    }
    loaded.report(&name("writes"), controller.writes().len() as f64);
    loaded.report(&name("RSS, MiB"), usage::resident_mib(controller));
    loaded.check_goal(
        &name("RSS at its peak, MiB"),
        usage::peak_mib(controller),
        loaded.memory_goal(),
    );
    cpu
}

/// Probes go on by the clock, so ten times the backends for ten times as long make a hundred times as many. They are
/// priced at what one costs at rest.
fn spent_on_probes(controller: &Controller) -> Duration {
    let so_far = usage::probes(controller);
    if so_far == 0.0 {
        return Duration::ZERO;
    }
    let before = usage::cpu(controller);
    sleep(PROBE_PERIOD);
    let at_rest = usage::cpu(controller) - before;
    at_rest.mul_f64(so_far / (usage::probes(controller) - so_far))
}
