//! `make bench`: what the release binaries cost on a real control plane.

mod churn;
mod gpu_fleet;
mod load;
mod loaded_cluster;
mod multicluster;
mod plain;
mod pools;
mod probes;
mod race;
mod repair;
mod runs;
mod scale;
mod usage;

use std::cell::Cell;
use std::num::NonZeroUsize;
use std::process::ExitCode;

use clap::{Parser, Subcommand};
use flotilla_e2e::fixtures::{EGRESS_SLICE, Fixture};
use flotilla_e2e::fleet::{Fleet, SERVICE_IMPORT};
use flotilla_e2e::sandbox;

use self::loaded_cluster::LoadedCluster;

/// Without a command, measures memory, requests, CPU and repairs under load. Exits with 1 if a goal is missed
#[derive(Parser)]
struct Options {
    #[command(subcommand)]
    run: Option<Run>,
    /// Measures only these kinds
    #[arg(long, global = true, value_delimiter = ',', value_parser = Fixture::all().map(|fixture| fixture.kind.name))]
    kinds: Vec<String>,
    /// How many resources, or for a ClusterPolicy how many nodes
    #[arg(long, global = true, default_value = "1000")]
    count: NonZeroUsize,
    /// Routes the imports through an egress gateway
    #[arg(long, global = true)]
    egress: bool,
}

#[derive(Subcommand)]
enum Run {
    /// The time to converge, against a plain client
    Race {
        /// The figures are the medians of this many rounds
        #[arg(long, default_value = "3")]
        rounds: NonZeroUsize,
    },
    /// Each of Polyaxon's four kinds against an Operation that runs the same, whatever --kinds says
    Runs {
        /// Measures only the runs of this example
        #[arg(value_parser = ["job", "service", "kfjob", "ray-cluster"])]
        example: Option<String>,
    },
    /// The memory of each controller with no resource
    Idle,
    /// Only the time and the memory to converge, which is quick enough for larger counts
    Scale {
        /// How many controllers share the resources, by selectors
        #[arg(long, default_value = "1")]
        instances: NonZeroUsize,
    },
    /// As `scale`, for --count and then for ten times as many, and how much more CPU those take
    Tenfold {
        /// Also races the plain client that creates, once at each size
        #[arg(long)]
        race: bool,
    },
    /// service-import with --api mcs, beside peers that export --count services between them
    Multicluster(multicluster::Options),
    /// The memory of a GPU fleet under 10 NVIDIADrivers, against a ClusterPolicy alone, whatever --kinds says
    Pools,
    /// The cost of probes, beside HAProxy's, and an outage of all backends, whatever --kinds says
    Probes(probes::Options),
    /// A ClusterPolicy on --count large nodes with their pods, and on a tenth of them, whatever --kinds says
    Fleet,
    /// All four controllers, while resources and nodes come and go, whatever --kinds and --count say
    Churn {
        #[arg(long, default_value_t = 30, value_parser = clap::value_parser!(u32).range(3..=1440))]
        minutes: u32,
    },
}

fn main() -> std::io::Result<ExitCode> {
    let Options {
        run,
        kinds,
        count,
        egress,
    } = Options::parse();
    if let Some(Run::Multicluster(options)) = &run {
        return multicluster::run(options, count.get());
    }
    let kinds = match run {
        Some(Run::Probes(_)) => vec!["ExternalService".to_owned()],
        Some(Run::Pools | Run::Fleet) => vec!["ClusterPolicy".to_owned()],
        _ => kinds,
    };
    let mut fixtures = Vec::from(Fixture::all());
    fixtures
        .retain(|fixture| kinds.is_empty() || kinds.iter().any(|kind| kind == fixture.kind.name));
    for import in fixtures
        .iter_mut()
        .filter(|it| egress && it.kind == SERVICE_IMPORT)
    {
        import.resource["spec"]["slice"] = EGRESS_SLICE.into();
    }
    if !sandbox::is_inside() {
        return match run {
            Some(Run::Churn { .. }) => sandbox::run_each(["churn"]),
            Some(Run::Runs { example }) => {
                let prefix = example.unwrap_or_default();
                sandbox::run_each(runs::PARTS.into_iter().filter(|it| it.starts_with(&prefix)))
            }
            _ => sandbox::run_each(fixtures.iter().map(|fixture| fixture.kind.name)),
        };
    }
    sandbox::enter();
    let binaries = sandbox::target_dir().join("release");
    let fleet = Fleet(&binaries);
    if let Some(Run::Runs { .. }) = run {
        return Ok(runs::measure(&fleet, count.get()));
    }
    let cluster = fleet.untuned_cluster();
    flotilla_e2e::fixtures::create_slices(&cluster);
    loaded_cluster::start_backends();
    if let Some(Run::Churn { minutes }) = run {
        return Ok(churn::run(&fleet, &cluster, minutes));
    }
    let fixture = fixtures
        .iter()
        .find(|fixture| fixture.kind.name == sandbox::part())
        .expect("a kind");
    let loaded = LoadedCluster {
        fleet: &fleet,
        cluster: &cluster,
        fixture,
        count: count.get(),
        missed_goals: Cell::new(0),
    };
    match run {
        Some(Run::Race { rounds }) => race::measure(&loaded, rounds.get()),
        Some(Run::Pools) => pools::measure(&loaded),
        Some(Run::Scale { instances }) => drop(scale::measure(&loaded, instances.get())),
        Some(Run::Idle) => load::measure_idle(&loaded),
        Some(Run::Tenfold { race }) => scale::measure_tenfold(&loaded, |sized| match race {
            true => race::measure_with_costs(sized),
            false => scale::measure(sized, 1),
        }),
        Some(Run::Probes(options)) => probes::measure(&loaded, &options),
        Some(Run::Fleet) => gpu_fleet::measure(&loaded),
        _ => load::measure(&loaded),
    }
    Ok(match loaded.missed_goals.get() {
        0 => ExitCode::SUCCESS,
        missed => {
            eprintln!("{} missed {missed} of its goals", fixture.kind.name);
            ExitCode::FAILURE
        }
    })
}
