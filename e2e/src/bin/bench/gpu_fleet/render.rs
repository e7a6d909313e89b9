//! The time of `render` for a policy and its nodes.

use std::process::Command;
use std::time::{Duration, Instant};

use flotilla_e2e::{Kubelet, output_of, sandbox};

use crate::loaded_cluster::LoadedCluster;

pub fn measure(loaded: &LoadedCluster<'_>) {
    let [few, many] = [1000, 10_000].map(|size| {
        let time = time(loaded, size);
        loaded.report(&format!("render for {size} nodes, s"), time.as_secs_f64());
        time
    });
    loaded.check_goal(
        "The second, times the first",
        many.div_duration_f64(few),
        30.0,
    );
}

/// One node in ten has another container runtime, which makes each node's plan depend on the others. The nodes have few
/// labels, as 10,000 with 150 each would be over the limit for the input.
fn time(loaded: &LoadedCluster<'_>, size: usize) -> Duration {
    let node = |index| {
        let mut node = Kubelet::gpu_node(&format!("node-{index}"));
        if index % 10 == 0 {
            node["status"]["nodeInfo"]["containerRuntimeVersion"] = "cri-o://1.34.0".into();
        }
        node
    };
    let objects = (0..size).map(node).chain([loaded.fixture.resource.clone()]);
    let file = sandbox::scratch_dir().join("fleet.json");
    std::fs::write(&file, String::from_iter(objects.map(|it| it.to_string()))).expect("a file");

    let mut command = Command::new(loaded.fleet.binary(loaded.fixture.controller));
    let started = Instant::now();
    let output = output_of(command.args(["render", "-f"]).arg(&file));
    let time = started.elapsed();
    assert_eq!(output.matches("would be patched").count(), size);
    time
}
