//! Resources and nodes are created, changed and deleted under ever new names, so that a leak shows as growth.

use std::process::ExitCode;
use std::thread::sleep;
use std::time::{Duration, Instant};

use flotilla_core::kind;
use flotilla_e2e::fixtures::Fixture;
use flotilla_e2e::fleet::{Fleet, NAMES};
use flotilla_e2e::{Cluster, Controller, Kubelet, sandbox, yaml};

use crate::usage;

const TICK: Duration = Duration::from_secs(2);
const TICKS_A_MINUTE: u32 = 30;
/// How many ticks a resource exists for.
const LIFETIME: u32 = 9;
/// Each figure, and by how much it may vary with the work that happens to be in flight.
const FIGURES: [(&str, f64); 3] = [("RSS, MiB", 0.5), ("sockets", 4.0), ("series", 8.0)];

pub fn run(fleet: &Fleet<'_>, cluster: &Cluster, minutes: u32) -> ExitCode {
    let controllers = fleet.start(cluster, &sandbox::scratch_dir());
    let (fixtures, policies): (Vec<_>, Vec<_>) = Fixture::all()
        .into_iter()
        .partition(|it| it.kind.namespaced);
    cluster.create(&Kubelet::gpu_node("steady"));
    let (_kubelet, _policy) = (
        Kubelet::start(cluster),
        cluster.create(&policies[0].resource),
    );

    let (started, mut samples) = (Instant::now(), Vec::new());
    for tick in 1..=minutes * TICKS_A_MINUTE {
        turn_over(cluster, &fixtures, tick);
        sleep((TICK * tick).saturating_sub(started.elapsed()));
        if tick % TICKS_A_MINUTE == 0 {
            let sample = controllers.each_ref().map(sample);
            println!("minute {:>2}: {sample:.1?}", tick / TICKS_A_MINUTE);
            samples.push(sample);
        }
    }

    // The first third is left for the allocator and the pool of connections to fill.
    let (middle, last) = samples[samples.len() / 3..].split_at(samples.len() / 3);
    let mut outcome = ExitCode::SUCCESS;
    for (controller, name) in NAMES.iter().enumerate() {
        for (figure, (unit, slack)) in FIGURES.iter().enumerate() {
            let [before, after] = [middle, last].map(|third| {
                third
                    .iter()
                    .map(|it| it[controller][figure])
                    .fold(0.0, f64::max)
            });
            let is_flat = after <= before + slack;
            println!(
                "{name:<20} {unit:<10} {before:>6.1} {after:>6.1}  {}",
                if is_flat { "flat" } else { "GROWS" }
            );
            outcome = if is_flat { outcome } else { ExitCode::FAILURE };
        }
    }
    outcome
}

/// Of each kind one resource is made, one is updated, one changes its mode and one is deleted.
fn turn_over(cluster: &Cluster, fixtures: &[Fixture], tick: u32) {
    let name =
        |prefix: &str, age: u32| format!("{}-{}", prefix.to_lowercase(), tick.saturating_sub(age));
    for fixture in fixtures {
        let own = |age| name(fixture.kind.name, age);
        let resource =
            |age| (tick > age).then(|| cluster.object(fixture.kind, "default", &own(age)));
        cluster.create(&fixture.named(&own(0)));
        resource(LIFETIME / 3).map(|resource| resource.patch(fixture.update.clone()));
        // A Serving's change of mode renames its children, and no two may have one name.
        let change = fixture
            .change_of_mode
            .to_string()
            .replace("renamed", &name("renamed", 0));
        resource(2 * LIFETIME / 3).map(|resource| resource.patch(yaml(&change)));
        resource(LIFETIME).inspect(|resource| resource.delete());
    }
    if tick.is_multiple_of(LIFETIME) {
        cluster.create(&Kubelet::gpu_node(&name("node", 0)));
        cluster
            .object(kind::NODE, "", &name("node", LIFETIME))
            .delete_if_there();
    }
}

fn sample(controller: &Controller) -> [f64; 3] {
    [
        usage::resident_mib(controller),
        usage::sockets(controller) as f64,
        usage::series(controller) as f64,
    ]
}
