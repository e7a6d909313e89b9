//! Time and memory at a larger count, for one controller or for several that share it.

use flotilla_core::kind;
use serde_json::json;

use crate::loaded_cluster::LoadedCluster;
use crate::plain::{Write, send};
use crate::usage;

const SERVICES: u32 = 200;

/// Kubernetes' own controllers stay frozen, as two cores cannot start this many pods.
pub fn measure(loaded: &LoadedCluster<'_>, instances: usize) {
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
            "Time to converge, s",
            loaded.time_taken(&controllers).as_secs_f64(),
        );
        for (shard, controller) in controllers.iter().enumerate() {
            loaded.report(
                &format!("Instance {shard}: RSS, MiB"),
                usage::resident_mib(controller),
            );
            loaded.report(
                &format!("Instance {shard}: RSS at its peak, MiB"),
                usage::peak_mib(controller),
            );
            loaded.report(
                &format!("Instance {shard}: CPU, s"),
                usage::cpu(controller).as_secs_f64(),
            );
            loaded.report(
                &format!("Instance {shard}: resources"),
                controller.metric("flotilla_resources", &[]),
            );
            loaded.report(
                &format!("Instance {shard}: writes"),
                controller.writes().len() as f64,
            );
        }
        // The more cluster IPs there are, the longer the server takes to give one out.
        drop(controllers);
        let service = |index| {
            let metadata = json!({"name": format!("plain-{index}"), "namespace": "default"});
            Write::create(
                kind::SERVICE,
                json!({"metadata": metadata, "spec": {"ports": [{"port": 80}]}}),
            )
        };
        let each = send(loaded.cluster, (0..SERVICES).map(service)) / SERVICES;
        loaded.report(
            "Time of the plain client for one more Service, ms",
            each.as_secs_f64() * 1000.0,
        );
    });
}
