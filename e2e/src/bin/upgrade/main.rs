//! `make upgrade`: the last release sets a cluster up, and the present chart and binaries take it over.

mod installation;
mod interface;
mod inventory;
mod rollback;
mod workloads;

use std::process::ExitCode;

use flotilla_core::{Kind, kind};
use flotilla_e2e::fleet::{GPU_NAMESPACE, SLICE};
use flotilla_e2e::{Cluster, crds, sandbox};

use self::installation::{Installation, Version};
use self::inventory::Inventory;
use self::rollback::Rollback;
use self::workloads::{PYTORCH_JOB, Workloads};

const PROMETHEUS_RULE: &Kind = &Kind::custom(
    "monitoring.coreos.com",
    "v1",
    "PrometheusRule",
    "prometheusrules",
);
/// The kinds of other projects that the examples and the chart need.
const THIRD_PARTY: [&Kind; 8] = [
    SLICE,
    PYTORCH_JOB,
    PROMETHEUS_RULE,
    kind::SERVICE_MONITOR,
    kind::HTTP_ROUTE,
    kind::DESTINATION_RULE,
    kind::SERVICE_ENTRY,
    kind::VIRTUAL_SERVICE,
];

fn main() -> std::io::Result<ExitCode> {
    if !sandbox::is_inside() {
        return sandbox::run_each(["upgrade"]);
    }
    sandbox::enter();
    let (release, present) = (Version::released(), Version::present());

    step("The release's flags, variables and chart values are still there");
    interface::assert_flags_kept(&release, &present);
    interface::assert_values_kept(&release, &present);

    step("The release makes its examples");
    let cluster = Cluster::start(&THIRD_PARTY.map(crds::stand_in));
    cluster.namespace(GPU_NAMESPACE);
    cluster.namespace("kubeslice-system");
    let old = Installation::install(&cluster, &release);
    let workloads = Workloads::create(&cluster, &release);

    step("It rolls one canary back, and starts two more and a driver upgrade");
    let rollback = Rollback::create(&cluster);
    workloads.add_fields();
    workloads.start_rollouts();
    workloads.undo_a_change();
    old.wait_until_quiet();
    let (before, old_series) = (Inventory::take(&cluster), interface::series(&old));

    step("The present version takes over, with no child replaced and no pod restarted");
    let new = old.upgrade(&cluster, &present);
    new.wait_until_quiet();
    Inventory::take(&cluster).assert_continues(&before);
    workloads.undo_a_change();
    let mut new_series = interface::series(&new);

    step("The canaries and the driver upgrade go on from where they were");
    workloads.finish_rollouts();
    new.wait_until_quiet();
    Inventory::take(&cluster).assert_keeps(&before, |object| !workloads::is_rolled_out(object));

    step("A canary shares the label of the release's pods, and gets none of their requests");
    rollback.try_another_template();
    rollback.lose_the_stable_deployment();

    step("Fields that the release set can be removed");
    workloads.remove_fields();

    step("The release's metrics are still there");
    new_series.extend(interface::series(&new));
    interface::assert_series_kept(&old_series, &new_series);

    println!("The upgrade test passed.");
    Ok(ExitCode::SUCCESS)
}

fn step(title: &str) {
    println!("== {title}");
}
