//! The planners of nodes, policies and NVIDIADrivers against an imagined cluster, through seeded random sequences of what people do and what breaks.
//!
//! The cluster knows nothing of how the planners work. It holds them to one rule: while a pod uses a node's GPU,
//! nothing ends that node's driver or gives it another, unless the restart keeps the loaded driver or a person has
//! switched the driver off there. `SEEDS=100..200` runs other sequences.

mod cluster;
mod cohorts;
mod controller;
mod events;
mod scenario;

use fastrand::Rng;
use flotilla_core::shapes::json::text;
use serde_json::Value;

use self::cluster::{Cluster, image, is_terminating};
use self::controller::Controller;
use self::events::Event;

const EVENTS: usize = 10;
/// More than a fleet needs to come to rest.
const FINAL_TICKS: usize = 200;
/// Longer than any wait of the planners.
const RESTING_TICKS: usize = 14;

type Check = fn(&Cluster) -> Result<(), String>;

struct World {
    cluster: Cluster,
    controller: Controller,
    rng: Rng,
    has_owners: bool,
    /// It is asked of the cluster after each event, and after the ticks that follow.
    check: Check,
}

impl World {
    fn run(&mut self, ticks: usize) -> Result<(), String> {
        for _ in 0..ticks {
            self.controller.run(&mut self.cluster, &mut self.rng);
            self.cluster.tick(&mut self.rng);
            self.cluster.violation.take().map_or(Ok(()), Err)?;
        }
        Ok(())
    }

    fn play(&mut self, history: &mut Vec<String>) -> Result<(), String> {
        // With few kinds of event in each sequence, those that must meet in a certain order often do.
        let count = self.rng.usize(2..6);
        let kinds = match self.has_owners {
            true => Event::choose_with_owners(count, &mut self.rng),
            false => Event::choose(count, &mut self.rng),
        };
        self.run(8)?;
        for _ in 0..EVENTS {
            let event = kinds[self.rng.usize(..kinds.len())];
            history.push(event.happen(&mut self.cluster, &mut self.controller, &mut self.rng));
            let ticks = [0, 1, 2, 4, 8, 16][self.rng.usize(..6)];
            (self.check)(&self.cluster)?;
            self.run(ticks)?;
            (self.check)(&self.cluster)?;
        }
        history.push("all is mended, and the jobs end".into());
        scenario::mend(&mut self.cluster);
        let mut ticks_at_rest = 0;
        for _ in 0..FINAL_TICKS {
            scenario::retry_failed_nodes(&mut self.cluster);
            if self.has_owners {
                scenario::mend_owners(&mut self.cluster);
            }
            self.run(1)?;
            ticks_at_rest = if self.check_fleet().is_ok() {
                ticks_at_rest + 1
            } else {
                0
            };
            if ticks_at_rest == RESTING_TICKS {
                break;
            }
        }
        self.check_fleet()
    }

    fn check_fleet(&self) -> Result<(), String> {
        let mut drivers = self.cluster.nvidia_drivers.iter();
        if let Some((name, _)) = drivers.find(|(_, it)| is_terminating(it)) {
            return Err(format!("the deleted NVIDIADriver {name} stays"));
        }
        self.cluster
            .nodes
            .values()
            .try_for_each(|node| self.check_at_rest(node))
    }

    /// Checks progress, since a controller that did nothing would also keep the safety rule.
    fn check_at_rest(&self, node: &Value) -> Result<(), String> {
        let name = text(&node["metadata"]["name"]);
        if node["spec"]["unschedulable"] == true
            || node["spec"]["taints"].to_string().contains("flotilla")
        {
            return Err(format!("{name} is left out of service: {node}"));
        }
        let images: Vec<&str> = self.cluster.drivers_on(name).map(image).collect();
        let wanted = scenario::wanted_image(&self.cluster, node);
        let is_right = match (&images[..], &wanted) {
            ([], None) => true,
            ([image], Some(wanted)) => image.contains(wanted),
            _ => false,
        };
        if is_right {
            Ok(())
        } else {
            Err(format!(
                "{name} ends with {images:?}, not {wanted:?}: {node}"
            ))
        }
    }
}

fn seeds(usual: impl Iterator<Item = u64>) -> Vec<u64> {
    let Ok(range) = std::env::var("SEEDS") else {
        return usual.collect();
    };
    let (first, end) = range
        .split_once("..")
        .expect("SEEDS is a range such as 100..200");
    (first.parse().unwrap()..end.parse().unwrap()).collect()
}

fn play_all(seeds: Vec<u64>, has_owners: bool, check: Check) {
    let mut failures = 0;
    for seed in seeds {
        let mut rng = Rng::with_seed(seed);
        let (cluster, start) = match has_owners {
            true => scenario::start_with_owners(&mut rng),
            false => scenario::start(&mut rng),
        };
        let mut history = vec![start];
        let mut world = World {
            cluster,
            controller: Controller::default(),
            rng,
            has_owners,
            check,
        };
        if let Err(violation) = world.play(&mut history) {
            println!("seed {seed}: {}\n  => {violation}", history.join("; "));
            failures += 1;
        }
    }
    assert_eq!(failures, 0, "that many sequences went wrong");
}

#[test]
fn no_driver_ends_or_changes_under_a_gpu_pod_and_every_node_gets_its_driver_in_the_end() {
    // The last three cover a change from a digest to a tag, a new pod label, and a reverted switch to precompiled drivers.
    play_all(seeds((0..12).chain([18, 322, 743])), false, |_| Ok(()));
}

#[test]
fn no_driver_ends_under_a_gpu_pod_while_nodes_change_their_owners() {
    // Each of these faults fails one of the three: an owner label that changes at once, no finalizer, and claims that do not count.
    play_all(seeds(0..3), true, |_| Ok(()));
}

#[test]
fn a_plan_by_cohorts_is_the_same_as_one_that_reads_every_node() {
    play_all(seeds(3..4), false, cohorts::check);
    play_all(seeds(3..4), true, cohorts::check);
}
