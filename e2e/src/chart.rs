//! The Helm chart, rendered by Helm.

use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::process::isolated;
use crate::{Ran, documents, run, sandbox};

pub fn path() -> PathBuf {
    sandbox::repository().join("charts/flotilla")
}

/// The key in the values of the controller that `flotilla-NAME` is.
pub fn key_of(name: &str) -> String {
    let capitalised = |word: &str| word[..1].to_uppercase() + &word[1..];
    name.split('-')
        .enumerate()
        .map(|(index, word)| {
            if index == 0 {
                word.to_owned()
            } else {
                capitalised(word)
            }
        })
        .collect()
}

/// Helm's arguments for these values.
pub fn set(values: &Value) -> impl Iterator<Item = String> {
    values
        .as_object()
        .into_iter()
        .flatten()
        .map(|(key, value)| format!("--set-json={key}={value}"))
}

/// The objects of a release, or Helm's complaint.
pub fn template(release: &str, namespace: &str, values: &Value) -> Result<Vec<Value>, String> {
    template_of(&path(), release, namespace, values)
}

/// As [`template`], for another version of the chart.
pub fn template_of(
    chart: &Path,
    release: &str,
    namespace: &str,
    values: &Value,
) -> Result<Vec<Value>, String> {
    let mut helm = isolated(sandbox::tool("helm"));
    match run(helm
        .args(["template", release, "--namespace", namespace])
        .arg(chart)
        .args(set(values)))
    {
        Ran {
            code: 0, stdout, ..
        } => Ok(documents(&stdout)),
        Ran { stderr, .. } => Err(stderr),
    }
}
