//! A worker has a sandbox and a control plane of its own, and runs the trials of one kind that no other has claimed.

use std::any::Any;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use flotilla_core::kind;
use flotilla_e2e::fixtures::{self, Fixture};
use flotilla_e2e::fleet::{self, Fleet, GPU_NAMESPACE};
use flotilla_e2e::{Backend, Cluster, Gateway, Kubelet, sandbox};
use serde_json::json;

use crate::ledger::{Ledger, Outcome};
use crate::lifecycle::Lifecycle;
use crate::options::Options;
use crate::selection::{self, Choice};
use crate::trial::Trial;
use crate::{oracle, trials};

/// Returns once every trial has been claimed. The outcomes are in the ledger.
pub fn run(fixture: &Fixture, ledger: &Ledger, options: &Options) -> io::Result<()> {
    let binaries = options
        .binaries
        .clone()
        .unwrap_or(sandbox::target_dir().join("debug"));
    let fleet = Fleet(&binaries);
    let cluster = fleet.cluster();
    let _dependencies = prepare(&cluster);
    let patience = Duration::from_secs(options.patience);
    let mut lifecycle = Lifecycle::record(fixture, &fleet, &cluster, options.seed, patience);
    let trials = trials::all(&lifecycle);
    for choice in selection::choose(&trials, fixture.kind.name, options) {
        run_choice(&choice, ledger, |trial| run_trial(&mut lifecycle, trial))?;
    }
    Ok(())
}

/// Runs the candidates until one is not void.
fn run_choice(
    choice: &Choice<'_>,
    ledger: &Ledger,
    mut run: impl FnMut(&Trial) -> Outcome,
) -> io::Result<()> {
    for trial in &choice.candidates {
        if !ledger.claim(&trial.name)? {
            return Ok(());
        }
        let outcome = run(trial);
        ledger.record(&trial.name, outcome)?;
        if outcome != Outcome::Void {
            return Ok(());
        }
    }
    if let Some(family) = choice.required {
        eprintln!("FAILED: no {family} trial of the sample injected its fault");
        ledger.record(family, Outcome::Failed)?;
    }
    Ok(())
}

fn run_trial(lifecycle: &mut Lifecycle<'_>, trial: &Trial) -> Outcome {
    let label = format!("{}/{}", lifecycle.fixture.kind.name, trial.name);
    let (injected, missed_writes) = (lifecycle.proxy.injected(), lifecycle.missed_writes);
    if catch_unwind(AssertUnwindSafe(|| (trial.run)(lifecycle))).is_err() {
        eprintln!("{}\nFAILED {label}", lifecycle.log());
        lifecycle.start_over();
        Outcome::Failed
    } else if trial.is_by_proxy && lifecycle.proxy.injected() == injected {
        println!("void {label}: no request or event met its fault");
        Outcome::Void
    } else if lifecycle.missed_writes > missed_writes {
        println!("void {label}: in one of the steps there were fewer writes than in the calm run");
        Outcome::Void
    } else {
        println!("ok {label}");
        Outcome::Passed
    }
}

/// Creates what the resources need, and some objects of other people's. The result must be kept while trials run.
fn prepare(cluster: &Cluster) -> impl Any + use<> {
    cluster.create(&Kubelet::gpu_node(oracle::NODE));
    fixtures::create_slices(cluster);
    trials::prepare(cluster);
    cluster.namespace(oracle::NEIGHBOUR);
    // Anyone can set our label, so the controllers must leave these Services alone although they have it.
    for controller in fleet::NAMES {
        for namespace in ["default", GPU_NAMESPACE] {
            let name = format!("{}-{controller}", oracle::BYSTANDER);
            let metadata = json!({"name": name, "namespace": namespace, "labels": {"flotilla.dev/controller": controller}});
            cluster.create(
                &json!({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": {"ports": [{"port": 1}]}}),
            );
        }
    }
    let metadata = json!({"name": oracle::BYSTANDER, "namespace": "kubeslice-system", "labels": {"flotilla.dev/controller": "service-import"}});
    cluster.create(
        &json!({"apiVersion": kind::SERVICE_ENTRY.api_version(), "kind": "ServiceEntry", "metadata": metadata}),
    );
    (
        Kubelet::start(cluster),
        Gateway::start(cluster),
        ["10.77.1.10:8080", "10.77.1.11:8080"].map(Backend::http),
    )
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    /// Runs a sample of four in which the trials that `is_void` picks are void, and returns the others' outcomes.
    fn sample(names: &[&str], is_void: fn(&str) -> bool) -> Vec<(String, Outcome)> {
        let trial = |name: &&str| match *name {
            "rival-leader" | "rival-writer" => Trial::new(*name, |_| ()).slow(),
            _ => Trial::new(*name, |_| ()),
        };
        let trials: Vec<_> = names.iter().map(trial).collect();
        let folder = tempfile::tempdir().unwrap();
        let ledger = Ledger::open(folder.path()).unwrap();
        let options = Options::parse_from(["faults", "--sample", "4"]);
        let run = |trial: &Trial| {
            if is_void(&trial.name) {
                Outcome::Void
            } else {
                Outcome::Passed
            }
        };
        for choice in selection::choose(&trials, "Serving", &options) {
            run_choice(&choice, &ledger, run).unwrap();
        }
        let outcomes = ledger.outcomes().unwrap().into_iter();
        outcomes
            .filter(|(_, outcome)| *outcome != Outcome::Void)
            .collect()
    }

    const NAMES: [&str; 6] = [
        "crash-001",
        "crash-002",
        "restore-orphans",
        "rival-leader",
        "rival-writer",
        "walk-spec",
    ];

    #[test]
    fn a_sample_has_the_rival_leader_and_replaces_a_void_crash() {
        let passed = |crash: &str| {
            [crash, "restore-orphans", "rival-leader", "walk-spec"]
                .map(|name| (name.to_owned(), Outcome::Passed))
        };
        assert_eq!(
            sample(&NAMES, |name| name == "crash-001"),
            passed("crash-002")
        );
        assert_eq!(
            sample(&NAMES, |name| name == "crash-002"),
            passed("crash-001")
        );
    }

    #[test]
    fn a_sample_fails_if_its_crashes_are_void_or_missing() {
        let failed = ("crash".to_owned(), Outcome::Failed);
        assert!(sample(&NAMES, |name| name.starts_with("crash")).contains(&failed));
        assert!(sample(&NAMES[2..], |_| false).contains(&failed));
    }
}
