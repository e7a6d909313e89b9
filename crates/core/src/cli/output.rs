//! What the commands print.

use std::collections::HashMap;
use std::io::Write;

use anyhow::Context;
use serde::{Serialize, Serializer};
use serde_json::{Value, json};

use crate::k8s::Class;
use crate::simulate::{Forecast, Manifest};

/// The exit status for an error, as `diff` needs 1 to say that there are changes.
pub const ERROR: u8 = 2;

#[derive(Clone, Copy, Debug, Default, PartialEq, clap::ValueEnum)]
pub enum Format {
    #[default]
    Yaml,
    Json,
}

impl Format {
    /// Prints objects to standard output, so that `kubectl apply` can read them. In JSON they are one `List`.
    pub fn print(self, objects: &[Value]) -> anyhow::Result<()> {
        match self {
            Self::Yaml => objects
                .iter()
                .try_for_each(|object| print(&format!("---\n{}", yaml(object)?))),
            Self::Json => {
                self.print_one(&json!({"apiVersion": "v1", "kind": "List", "items": objects}))
            }
        }
    }

    /// Prints one document, which must be a map.
    pub fn print_one(self, document: &Value) -> anyhow::Result<()> {
        print(&match self {
            Self::Yaml => yaml(document)?,
            Self::Json => format!("{document:#}\n"),
        })
    }
}

/// The plan's notes, as comments.
pub(super) fn notes(forecast: &Forecast) -> String {
    forecast
        .notes
        .iter()
        .map(|note| format!("# {}: {}\n", forecast.resource, one_line(note)))
        .collect()
}

/// Prints each resource's problems. Returns whether any of them is an error.
pub(super) fn report_problems(forecasts: &[Forecast], manifests: &[Manifest]) -> bool {
    let sources: HashMap<_, _> = manifests
        .iter()
        .map(|manifest| (&manifest.id, &manifest.source))
        .collect();
    let mut failed = false;
    for Forecast {
        resource, problems, ..
    } in forecasts
    {
        let source = sources
            .get(resource)
            .map(|source| format!("{source}: "))
            .unwrap_or_default();
        for problem in problems {
            let is_error = problem.class >= Class::Transient;
            failed |= is_error;
            say(
                if is_error { "error" } else { "warning" },
                &format!("{source}{resource}: {}", problem.message),
            );
        }
    }
    failed
}

/// Prints a warning or an error as one line of standard error.
pub fn say(severity: &str, message: &str) {
    tell(&format!("{severity}: {}", one_line(message)));
}

/// Unlike `eprintln!`, this does not panic if standard error is a pipe that has been closed.
pub(super) fn tell(message: &str) {
    writeln!(std::io::stderr(), "{message}").ok();
}

/// Replaces control characters, as users' text must not start a line of its own, nor steer the terminal.
pub fn one_line(message: &str) -> String {
    message.replace(char::is_control, " ")
}

/// Writes a document as YAML, with the type and the metadata first, as people write it.
pub(super) fn yaml(document: &Value) -> anyhow::Result<String> {
    struct Headed<'a>(&'a Value);

    impl Serialize for Headed<'_> {
        fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
            let mut fields: Vec<_> = self.0.as_object().into_iter().flatten().collect();
            fields.sort_by_key(|(name, _)| {
                !["apiVersion", "kind", "metadata"].contains(&name.as_str())
            });
            serializer.collect_map(fields)
        }
    }

    Ok(serde_saphyr::to_string(&Headed(document))?)
}

/// Writes to standard output. A reader that has had enough, as `head` does, is no error.
pub fn print(text: &str) -> anyhow::Result<()> {
    match std::io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() == std::io::ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot write to standard output"),
    }
}
