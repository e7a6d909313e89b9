//! `diff`: what the controller would create, change and delete in the cluster now. It writes nothing.

use std::fmt::Write;
use std::io::IsTerminal;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use futures::{StreamExt, stream};
use serde_json::{Value, json};
use similar::TextDiff;

use super::files::load;
use super::flags::Flags;
use super::output::{ERROR, notes, one_line, print, report_problems, say, yaml};
use crate::cache::health;
use crate::client::dry_run::Change;
use crate::client::{connect, dry_run};
use crate::cluster::Cluster;
use crate::k8s::{kind, marks};
use crate::planner::Registered;
use crate::simulate::{Forecast, Simulation};
use crate::telemetry::Metrics;

const CHANGES: u8 = 1;
const DRY_RUNS_AT_ONCE: usize = 8;
const SYNC_DEADLINE: Duration = Duration::from_secs(300);

pub(crate) async fn run(
    controller: &'static str,
    files: &[PathBuf],
    flags: &Flags,
    crds: &[Value],
    planners: &[Registered],
) -> anyhow::Result<ExitCode> {
    let client = connect(&flags.target(), controller, Arc::new(Metrics::new()?)).await?;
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
        return print(&summary(&[])).map(|()| ExitCode::SUCCESS);
    }
    // A command cannot wait to learn whether a refusal will last.
    let cluster = Cluster::start(
        controller,
        client,
        flags.scope(),
        planners,
        Duration::ZERO,
        drop,
    );
    let api = &cluster.shared.api;
    api.get::<Value>("/api")
        .await
        .map_err(|error| anyhow::anyhow!("cannot reach the API server: {error}"))?;
    let cache = tokio::time::timeout(SYNC_DEADLINE, cluster.snapshot(planners))
        .await
        .context("the cluster was not read in time")??;
    // Before its CRD is installed, a resource from a file can still be tried.
    let obstacles = health::obstacles(&cache, !manifests.iter().any(|manifest| manifest.is_served));
    ensure!(obstacles.is_empty(), obstacles.join("\nerror: "));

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
        results.extend(forecast.edits.iter().map(|edit| Ok(dry_run::edit(edit))));
        for result in results {
            match result {
                Ok(change) => changes.push(change),
                Err(problem) => forecast.problems.push(problem),
            }
        }
    }

    let changes: Vec<Change> = changes
        .into_iter()
        .map(tidied)
        .filter(|change| change.before != change.after)
        .collect();
    let is_coloured = std::io::stdout().is_terminal()
        && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
    print(
        &(changes
            .iter()
            .map(|change| unified(change, is_coloured))
            .collect::<anyhow::Result<String>>()?
            + &forecasts.iter().map(notes).collect::<String>()
            + &forecasts.iter().map(calls).collect::<String>()
            + &summary(&changes)),
    )?;
    for change in &changes {
        effect_on_pods(change)
            .into_iter()
            .chain(change.caveat)
            .for_each(|warning| say("warning", &format!("{}: {warning}", change.id)));
    }
    Ok(match report_problems(&forecasts, &manifests) {
        true => ExitCode::from(ERROR),
        false if changes.is_empty() => ExitCode::SUCCESS,
        false => ExitCode::from(CHANGES),
    })
}

/// Removes the fields that every write changes, and those that a dry run only makes up.
fn tidied(mut change: Change) -> Change {
    let annotations = json!({marks::HASH: null, "deprecated.daemonset.template.generation": null});
    let metadata = json!({"uid": null, "resourceVersion": null, "generation": null, "creationTimestamp": null, "managedFields": null, "annotations": annotations});
    for object in [&mut change.before, &mut change.after]
        .into_iter()
        .flatten()
    {
        json_patch::merge(object, &json!({"metadata": metadata, "status": null}));
        if object["metadata"]["annotations"] == json!({}) {
            json_patch::merge(object, &json!({"metadata": {"annotations": null}}));
        }
    }
    if let (None, Some(created)) = (&change.before, &mut change.after)
        && change.id.kind == kind::SERVICE
        && created["spec"]["clusterIP"] != "None"
    {
        json_patch::merge(
            created,
            &json!({"spec": {"clusterIP": null, "clusterIPs": null}}),
        );
    }
    change
}

fn unified(change: &Change, is_coloured: bool) -> anyhow::Result<String> {
    let side = |object: &Option<Value>, label: &str| match object {
        Some(object) => yaml(object).map(|text| (text, format!("{} ({label})", change.id))),
        None => Ok((String::new(), "/dev/null".to_owned())),
    };
    let ((before, from), (after, to)) = (
        side(&change.before, "live")?,
        side(&change.after, "planned")?,
    );
    let mut output = String::new();
    for line in TextDiff::from_lines(&before, &after)
        .unified_diff()
        .header(&from, &to)
        .to_string()
        .lines()
    {
        let colour = [("--- ", 1), ("+++ ", 1), ("@@", 36), ("-", 31), ("+", 32)]
            .into_iter()
            .find(|(start, _)| line.starts_with(start));
        match colour.filter(|_| is_coloured) {
            Some((_, code)) => writeln!(output, "\x1b[{code}m{line}\x1b[0m")?,
            None => writeln!(output, "{line}")?,
        }
    }
    Ok(output)
}

/// The pending calls, as comments.
fn calls(forecast: &Forecast) -> String {
    let line = |call: &String| format!("# {}: would call {}\n", forecast.resource, one_line(call));
    forecast.calls.iter().map(line).collect()
}

fn summary(changes: &[Change]) -> String {
    let count = |sides| {
        changes
            .iter()
            .filter(|change| (change.before.is_some(), change.after.is_some()) == sides)
            .count()
    };
    format!(
        "{} to create, {} to change, {} to delete\n",
        count((false, true)),
        count((true, true)),
        count((true, false))
    )
}

fn effect_on_pods(change: &Change) -> Option<&'static str> {
    let before = change
        .before
        .as_ref()
        .filter(|before| change.id.kind == kind::POD || before["spec"]["template"].is_object())?;
    match &change.after {
        None => Some("deleting it ends running pods"),
        Some(after) if after["spec"]["template"] == before["spec"]["template"] => None,
        Some(after) if after["spec"]["updateStrategy"]["type"] == "OnDelete" => {
            Some("its pods are out of date until they are restarted")
        }
        Some(_) => Some("this change restarts its pods"),
    }
}
