//! A ClusterPolicy on nodes as large as real ones, each with its six operand pods.
//!
//! Kubernetes' own controllers give the first node its pods. Two cores could not do so for thousands, so they are then
//! frozen, and the benchmark copies those pods and writes the DaemonSets' statuses. They run again for the upgrade.

mod copies;
mod render;

use std::thread::sleep;
use std::time::{Duration, Instant};

use flotilla_core::kind;
use flotilla_core::shapes::json::text;
use flotilla_e2e::fleet::GPU_NAMESPACE;
use flotilla_e2e::{Controller, Kubelet, within};
use serde_json::json;

use self::copies::{Copies, DRIVER};
use crate::loaded_cluster::LoadedCluster;
use crate::{repair, usage};

const POLICY: &str = "policy";
const PATIENCE: Duration = Duration::from_mins(60);
/// How many times a driver's pod fails and recovers.
const RESTARTS: u32 = 20;
/// Long enough for the passes that one event causes.
const BETWEEN_EVENTS: Duration = Duration::from_millis(400);
/// The real DaemonSet controller and scheduler take too long for more.
const MAX_UPGRADED: usize = 1000;

/// The controller's CPU time for one size of fleet.
struct Costs {
    labelling: Duration,
    starting_pods: Duration,
    pod_event: Duration,
}

pub fn measure(loaded: &LoadedCluster<'_>) {
    loaded.cluster.create(&copies::node(0));
    loaded.cluster.create(&loaded.fixture.named(POLICY));
    let first = loaded.converge(vec![loaded.launch()]).remove(0);
    loaded.run_pods(&first);
    first.stop();
    let copies = Copies::of_first_node(loaded.cluster);

    let controller = loaded.cluster.undisturbed(|| {
        let (controller, few) = serve(loaded, &copies, loaded.count.div_ceil(10));
        controller.stop();
        copies.delete();
        let (controller, many) = serve(loaded, &copies, loaded.count);
        compare(loaded, &few, &many);
        check_memory(loaded, &controller, "");
        controller.stop();

        let restarted = loaded.converge(vec![loaded.launch()]).remove(0);
        await_ready(loaded, &restarted);
        check_memory(loaded, &restarted, " after a restart");
        let writes = restarted.writes().len();
        loaded.check_goal("Writes after a restart", writes as f64, 0.0);
        repair::measure(loaded);
        render::measure(loaded);
        restarted
    });
    if loaded.count <= MAX_UPGRADED {
        upgrade(loaded, &controller);
    }
}

/// Starts a controller on `size` nodes that it has yet to label, and takes the fleet to rest.
fn serve(loaded: &LoadedCluster<'_>, copies: &Copies<'_>, size: usize) -> (Controller, Costs) {
    copies.create_nodes(size);
    let controller = loaded.converge(vec![loaded.launch()]).remove(0);
    let labelling = usage::cpu(&controller);

    let writes = controller.writes().len();
    copies.start_pods(size);
    await_ready(loaded, &controller);
    let starting_pods = usage::cpu(&controller) - labelling;
    let writes = (controller.writes().len() - writes) as f64;

    let before = usage::cpu(&controller);
    for restart in 0..RESTARTS {
        for is_ready in [false, true] {
            copies.set_driver_ready(restart as usize % size, is_ready, size);
            sleep(BETWEEN_EVENTS);
        }
    }
    let pod_event = (usage::cpu(&controller) - before) / (2 * RESTARTS);
    await_ready(loaded, &controller);

    for (figure, value) in [
        ("CPU to converge, s", labelling.as_secs_f64()),
        ("CPU while the pods start, s", starting_pods.as_secs_f64()),
        ("writes meanwhile", writes),
        ("CPU for a pod's event, ms", pod_event.as_secs_f64() * 1e3),
    ] {
        loaded.report(&format!("{size} nodes: {figure}"), value);
    }
    let costs = Costs {
        labelling,
        starting_pods,
        pod_event,
    };
    (controller, costs)
}

fn compare(loaded: &LoadedCluster<'_>, few: &Costs, many: &Costs) {
    let ratio = |cost: fn(&Costs) -> Duration| cost(many).div_duration_f64(cost(few));
    let figure = |what| format!("Ten times the nodes: {what}, times");
    loaded.check_goal(&figure("CPU to converge"), ratio(|it| it.labelling), 10.0);
    loaded.report(
        &figure("CPU while pods start"),
        ratio(|it| it.starting_pods),
    );
    // It should be 1, and times on a shared machine vary by half.
    loaded.check_goal(&figure("CPU for an event"), ratio(|it| it.pod_event), 1.5);
}

/// The goals are stated for 1,000 and for 5,000 nodes.
fn check_memory(loaded: &LoadedCluster<'_>, controller: &Controller, when: &str) {
    let goal = if loaded.count <= 1000 { 24.0 } else { 48.0 };
    let resident = usage::resident_mib(controller);
    loaded.check_goal(&format!("RSS{when}, MiB"), resident, goal);
    let peak = usage::peak_mib(controller);
    loaded.check_goal(&format!("RSS at its peak{when}, MiB"), peak, goal);
}

fn await_ready(loaded: &LoadedCluster<'_>, controller: &Controller) {
    loaded.await_silence();
    controller.wait_for_metric("flotilla_resources", &[r#"ready="true""#], |it| it == 1.0);
}

/// Gives every node another driver, a quarter of the fleet at a time. No node has a job.
fn upgrade(loaded: &LoadedCluster<'_>, controller: &Controller) {
    const VERSION: &str = "600.0.1";
    let _kubelet = Kubelet::start(loaded.cluster);
    await_ready(loaded, controller);
    let (started, cpu, writes) = (
        Instant::now(),
        usage::cpu(controller),
        controller.writes().len(),
    );
    let policy = loaded.cluster.object(loaded.fixture.kind, "", POLICY);
    let driver = json!({"version": VERSION, "upgradePolicy": {"maxParallelUpgrades": 0}});
    policy.patch(json!({"spec": {"driver": driver}}));
    within(PATIENCE, "the upgrade to end", || {
        sleep(Duration::from_secs(1));
        let policy = policy.get();
        let status = &policy["status"];
        let is_current = status["observedGeneration"] == policy["metadata"]["generation"];
        let is_done = is_current && status["state"] == "ready";
        is_done.then_some(()).ok_or_else(|| status.to_string())
    });
    let (time, cpu) = (started.elapsed(), usage::cpu(controller) - cpu);
    let writes = controller.writes().len() - writes;

    let pods = loaded.cluster.list(kind::POD, GPU_NAMESPACE);
    let upgraded = pods.iter().filter(|pod| {
        pod["metadata"]["labels"]["app"] == DRIVER
            && text(&pod["spec"]["containers"][0]["image"]).contains(VERSION)
    });
    assert_eq!(upgraded.count(), loaded.count, "nodes with the new driver");
    loaded.report("Driver upgrade: time, s", time.as_secs_f64());
    loaded.report("Driver upgrade: CPU, s", cpu.as_secs_f64());
    let each = writes as f64 / loaded.count as f64;
    loaded.report("Driver upgrade: writes for each node", each);
    loaded.report(
        "Driver upgrade: RSS at its peak, MiB",
        usage::peak_mib(controller),
    );
}
