//! `make faults`: takes each resource through its life while the cluster misbehaves, and compares it with a calm run.

mod api_faults;
mod bad_objects;
mod contention;
mod field_mutations;
mod forbidden;
mod lifecycle;
mod neighbours;
mod oracle;
mod patterns;
mod restores;
mod schema;
mod silence;
mod trial;

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use clap::Parser;
use flotilla_core::{kind, names};
use flotilla_e2e::fixtures::{self, Fixture};
use flotilla_e2e::fleet::{self, Fleet, GPU_NAMESPACE};
use flotilla_e2e::{Backend, Cluster, Gateway, Kubelet, sandbox};
use serde_json::json;

use self::lifecycle::Lifecycle;
use self::trial::Trial;

#[derive(Parser)]
struct Options {
    /// Picks the sample, the requests that a sick API server refuses, and the generated resources
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// Runs only this many trials for each kind, from those that take seconds. One is a crash, and one a restore
    #[arg(long)]
    sample: Option<usize>,
    /// The folder of the controllers to try, such as target/released/debug [default: target/debug]
    #[arg(long)]
    binaries: Option<PathBuf>,
    /// How many seconds a controller has to recover. A token is read again once a minute, and the backoff may add 30 s
    #[arg(long, default_value_t = 120)]
    patience: u64,
    /// Runs only the trials whose name starts with one of these, as in Serving/crash, or /crash for every kind
    #[arg(default_value = "")]
    only: Vec<String>,
}

fn main() -> std::io::Result<ExitCode> {
    let options = Options::parse();
    let is_chosen = |fixture: &Fixture| {
        options.only.iter().any(|only| {
            fixture
                .kind
                .name
                .starts_with(only.split('/').next().unwrap_or_default())
        })
    };
    let fixtures: Vec<_> = Fixture::all().into_iter().filter(is_chosen).collect();
    if fixtures.is_empty() {
        eprintln!("no trial's name starts with {:?}", options.only);
        return Ok(ExitCode::from(2));
    }
    match fixtures
        .iter()
        .find(|fixture| fixture.kind.name == sandbox::part())
    {
        Some(fixture) => Ok(campaign(fixture, &options)),
        None => sandbox::run_each(fixtures.iter().map(|fixture| fixture.kind.name)),
    }
}

fn campaign(
    fixture: &Fixture,
    Options {
        seed,
        sample,
        binaries,
        patience,
        only,
    }: &Options,
) -> ExitCode {
    sandbox::enter();
    let (started, binaries) = (
        Instant::now(),
        binaries
            .clone()
            .unwrap_or(sandbox::target_dir().join("debug")),
    );
    let fleet = Fleet(&binaries);
    let cluster = fleet.cluster();
    let _surroundings = prepare(&cluster);
    let mut life = Lifecycle::record(
        fixture,
        &fleet,
        &cluster,
        *seed,
        Duration::from_secs(*patience),
    );

    let label = |trial: &Trial| format!("{}/{}", fixture.kind.name, trial.name);
    let patterns = [
        patterns::trials,
        api_faults::trials,
        contention::trials,
        restores::trials,
        forbidden::trials,
        silence::trials,
        neighbours::trials,
        field_mutations::trials,
        bad_objects::trials,
    ];
    let mut trials: Vec<Trial> = patterns.iter().flat_map(|trials| trials(&life)).collect();
    trials.retain(|trial| {
        only.iter().any(|only| {
            label(trial).starts_with(only) || format!("/{}", trial.name).starts_with(only)
        })
    });
    if let Some(sample) = sample {
        trials.retain(|trial| !trial.is_slow);
        // The calm run decides how many trials there are, so a shuffle would pick others from run to run.
        trials.sort_by_key(|trial| names::hash(&format!("{seed}/{}", label(trial))));
        // Walks are many, and a sample of them alone would have no fault in it.
        for pattern in ["restore", "crash"] {
            if let Some(first) = trials
                .iter()
                .position(|trial| trial.name.starts_with(pattern))
            {
                trials[..=first].rotate_right(1);
            }
        }
        trials.truncate(*sample);
    }
    if trials.is_empty() {
        eprintln!("no trial's name starts with {only:?}");
        return ExitCode::FAILURE;
    }

    let (mut passed, mut void, mut failed) = (0, 0, 0);
    for trial in &trials {
        let (harm, misses) = (life.proxy.harm(), life.misses);
        if catch_unwind(AssertUnwindSafe(|| (trial.run)(&mut life))).is_err() {
            failed += 1;
            eprintln!(
                "{}\nFAILED. To repeat it: hack/faults --seed {seed} {}",
                life.log(),
                label(trial)
            );
            life.start_over();
        } else if trial.is_by_proxy && life.proxy.harm() == harm {
            void += 1;
            println!(
                "void {}: there was nothing for its fault to strike",
                label(trial)
            );
        } else if life.misses > misses {
            void += 1;
            println!(
                "void {}: in one of the steps there were fewer writes than in the calm run",
                label(trial)
            );
        } else {
            passed += 1;
            println!("ok {}", label(trial));
        }
    }
    println!(
        "{}: {passed} passed, {void} void, {failed} failed, in {:.0?}",
        fixture.kind.name,
        started.elapsed()
    );
    if failed == 0 && passed > 0 {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    }
}

/// Makes what the resources need, and some objects of other people's. What it returns must live as long as they do.
fn prepare(cluster: &Cluster) -> impl Any + use<> {
    cluster.create(&Kubelet::gpu_node(oracle::NODE));
    fixtures::create_slices(cluster);
    field_mutations::prepare(cluster);
    cluster.namespace(oracle::NEIGHBOUR);
    // Our label proves nothing, so these must be as safe as those without it.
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
