//! `diff`: what the controller would create, change and delete in the cluster now. It writes nothing.

mod changes;
mod report;

use std::io::IsTerminal;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context;
use futures::{StreamExt, stream};
use serde_json::Value;

use self::changes::Shown;
use super::files::load;
use super::flags::Flags;
use super::output::{ERROR, Format, print, report_problems, say};
use super::snapshot::snapshot;
use crate::client::{config_of, connect_for_command, dry_run};
use crate::planner::Registered;
use crate::simulate::{Forecast, Simulation};

const CHANGES: u8 = 1;
const DRY_RUNS_AT_ONCE: usize = 8;

pub(crate) async fn run(
    controller: &'static str,
    files: &[PathBuf],
    format: Option<Format>,
    flags: &Flags,
    crds: &[Value],
    planners: &[Registered],
) -> anyhow::Result<ExitCode> {
    let (config, context) = config_of(&flags.target()).await?;
    let client = connect_for_command(config, controller)?;
    let manifests = load(
        files,
        crds,
        planners,
        flags
            .namespaces
            .first()
            .map_or(client.default_namespace(), String::as_str),
    )?;
    if !files.is_empty() && manifests.is_empty() {
        return show(format, &context, &[], &[]).map(|()| ExitCode::SUCCESS);
    }
    // Before its CRD is installed, a resource from a file can still be tried.
    let needs_crds = !manifests.iter().any(|manifest| manifest.is_served);
    let (cluster, cache) = snapshot(controller, client, flags.scope(), planners, needs_crds)
        .await
        .with_context(|| format!("context {context}"))?;
    let api = &cluster.shared.api;

    let mut forecasts = Simulation::of_cluster(planners, cache, api)
        .run(&manifests)
        .await;
    let mut changes = Vec::new();
    for forecast in &mut forecasts {
        let batch: Vec<_> = forecast
            .children
            .iter()
            .filter(|it| !it.is_current)
            .map(|it| &it.desired)
            .collect();
        let applies = batch
            .iter()
            .map(|desired| dry_run::apply(api, desired, &batch));
        let mut results: Vec<_> = stream::iter(applies)
            .buffered(DRY_RUNS_AT_ONCE)
            .collect()
            .await;
        for child in &forecast.removed {
            results.push(dry_run::delete(api, child).await);
        }
        results.extend(forecast.edits.iter().map(|edit| Ok(changes::of_edit(edit))));
        for result in results {
            match result {
                Ok(change) => changes.push(change),
                Err(problem) => forecast.problems.push(problem),
            }
        }
    }

    let changes = changes::sorted(changes);
    show(format, &context, &changes, &forecasts)?;
    for change in &changes {
        for warning in change.warnings() {
            say("warning", &format!("{}: {warning}", change.id));
        }
    }
    if changes.is_empty() && !forecasts.iter().any(|it| it.resource.kind.custom) {
        say(
            "warning",
            &format!("found no resource to serve {}", flags.scope_in_words()),
        );
    }
    Ok(match report_problems(&forecasts, &manifests) {
        true => ExitCode::from(ERROR),
        false if changes.is_empty() => ExitCode::SUCCESS,
        false => ExitCode::from(CHANGES),
    })
}

fn show(
    format: Option<Format>,
    context: &str,
    changes: &[Shown],
    forecasts: &[Forecast],
) -> anyhow::Result<()> {
    if let Some(format) = format {
        return format.print_one(&report::data(context, changes, forecasts));
    }
    let is_coloured = std::io::stdout().is_terminal()
        && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
    print(&report::text(context, changes, forecasts, is_coloured)?)
}
