//! Time and memory at a larger count, for one controller or for several that share it.

use std::cell::Cell;
use std::time::Duration;

use flotilla_e2e::Controller;

use crate::loaded_cluster::LoadedCluster;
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
        let cpu = controllers.iter().map(usage::cpu).sum();
        for controller in controllers {
            report_instance(loaded, &controller);
            controller.stop();
        }
        cpu
    })
}

pub fn measure_tenfold(loaded: &LoadedCluster<'_>) {
    let few = measure(loaded, 1);
    loaded.cluster.undisturbed(|| loaded.clear());
    let larger = LoadedCluster {
        count: 10 * loaded.count,
        missed_goals: Cell::new(loaded.missed_goals.get()),
        ..*loaded
    };
    let many = measure(&larger, 1);
    larger.check_goal(
        "CPU for ten times as many",
        many.div_duration_f64(few),
        10.0,
    );
    loaded.missed_goals.swap(&larger.missed_goals);
}

fn report_instance(loaded: &LoadedCluster<'_>, controller: &Controller) {
    let served = controller.metric("flotilla_resources", &[]);
    let name = |figure| format!("{}, serving {served}: {figure}", loaded.count);
    loaded.report(&name("CPU, s"), usage::cpu(controller).as_secs_f64());
    loaded.report(&name("writes"), controller.writes().len() as f64);
    loaded.report(&name("RSS, MiB"), usage::resident_mib(controller));
    loaded.check_goal(
        &name("RSS at its peak, MiB"),
        usage::peak_mib(controller),
        loaded.memory_goal(),
    );
}
