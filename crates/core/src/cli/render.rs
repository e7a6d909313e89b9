//! `render`: what the resources in some files would become, with no cluster.

use std::fmt::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use serde_json::{Value, json};

use super::files::load;
use super::flags::Flags;
use super::output::{ERROR, Format, notes, one_line, print, report_problems, yaml};
use crate::k8s::marks;
use crate::k8s::shapes::json::text;
use crate::planner::Registered;
use crate::simulate::{PLACEHOLDER_UID, Simulation};

pub(crate) async fn run(
    controller: &'static str,
    files: &[PathBuf],
    format: Format,
    flags: &Flags,
    crds: &[Value],
    planners: &[Registered],
) -> anyhow::Result<ExitCode> {
    let manifests = load(
        files,
        crds,
        planners,
        flags.namespaces.first().map_or("default", String::as_str),
    )?;
    let forecasts = Simulation::offline(controller, planners)
        .run(&manifests)
        .await;
    // Half an answer must not reach a pipe into kubectl.
    if report_problems(&forecasts, &manifests) {
        return Ok(ExitCode::from(ERROR));
    }
    if format == Format::Json {
        let children = forecasts.iter().flat_map(|forecast| &forecast.children);
        let children = children.map(|child| without_made_up_fields(child.desired.object()));
        format.print(&Vec::from_iter(children))?;
        return Ok(ExitCode::SUCCESS);
    }
    for forecast in forecasts {
        let mut output = notes(&forecast);
        if !forecast.summary.is_empty() {
            writeln!(
                output,
                "# {}: {}",
                forecast.resource,
                one_line(&forecast.summary)
            )?;
        }
        // Comments, as a Node is not ours to print, and applying part of one would do harm.
        for edit in &forecast.edits {
            writeln!(
                output,
                "# {}",
                one_line(&format!("{} would be patched: {}", edit.id, edit.patch))
            )?;
        }
        for child in forecast.children {
            write!(
                output,
                "---\n# For {}\n{}",
                forecast.resource,
                yaml(&without_made_up_fields(child.desired.object()))?
            )?;
        }
        print(&output)?;
    }
    Ok(ExitCode::SUCCESS)
}

/// A resource in a file has no UID yet, nor a time of creation. The hash depends on the UID, and an annotation that
/// records the one may record the other too.
fn without_made_up_fields(mut child: Value) -> Value {
    let metadata = &mut child["metadata"];
    if let Some(owner) = metadata
        .pointer_mut("/ownerReferences/0")
        .filter(|owner| text(&owner["uid"]).starts_with(PLACEHOLDER_UID))
    {
        json_patch::merge(owner, &json!({"uid": null}));
    }
    if let Some(annotations) = metadata["annotations"].as_object_mut() {
        annotations.retain(|key, value| {
            key != marks::HASH
                && !(key.starts_with("flotilla.dev/") && text(value).contains(PLACEHOLDER_UID))
        });
        if annotations.is_empty() {
            json_patch::merge(metadata, &json!({"annotations": null}));
        }
    }
    child
}
