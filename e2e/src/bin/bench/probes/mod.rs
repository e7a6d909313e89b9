//! What probes cost, beside HAProxy's health checks, and how soon they withdraw backends that all die at once.

mod checks;
mod fleet;
mod haproxy;
mod web_server;

use clap::ValueEnum;

use crate::loaded_cluster::LoadedCluster;

#[derive(clap::Args)]
pub struct Options {
    /// Measures only these parts
    #[arg(long, value_delimiter = ',')]
    parts: Vec<Part>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    /// The CPU and the memory for HTTP probes, over HAProxy's
    Haproxy,
    /// All backends die at once
    Outage,
    /// The CPU for one probe by HTTP, HTTPS, gRPC and each database's protocol, whatever --count says
    Checks,
}

pub fn measure(loaded: &LoadedCluster<'_>, Options { parts }: &Options) {
    let wants = |part| parts.is_empty() || parts.contains(&part);
    if wants(Part::Checks) {
        checks::measure(loaded);
    }
    if wants(Part::Haproxy) || wants(Part::Outage) {
        loaded.cluster.undisturbed(|| {
            let fleet = fleet::ProbedFleet::start(loaded);
            if wants(Part::Haproxy) {
                fleet.compare_with_haproxy();
            }
            if wants(Part::Outage) {
                fleet.measure_outage();
            }
        });
    }
}
