//! The `probe` command, which probes each backend once from where it is run, and prints what it found.

use std::fmt::Write as _;
use std::path::PathBuf;
use std::process::ExitCode;

use flotilla_core::output::{ERROR, one_line, print, say};
use flotilla_core::{Flags, Format, Inspected, Key, inspect};
use serde_json::{Value, json};

use crate::api;
use crate::plan::{Environment, Finding, Survey};

const NONE_PASSES: u8 = 1;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Probe each backend once, from here. Exits 0 if one passes, 1 if none does, 2 for an error
    #[command(after_help = "probe orders-db --namespace shop --probe-secrets")]
    Probe(Probe),
}

#[derive(clap::Args)]
pub struct Probe {
    /// An ExternalService in the cluster
    #[arg(required_unless_present = "files", conflicts_with = "files")]
    name: Option<String>,

    /// Files or folders with ExternalServices and their Secrets. `-` is standard input. A cluster is read too if --kubeconfig or --context names one
    #[arg(short, long = "filename", value_name = "FILE", num_args = 1..)]
    files: Vec<PathBuf>,

    /// Print the results as data, and not as a table
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
}

impl Probe {
    pub async fn run(
        self,
        controller: &'static str,
        environment: Environment,
        flags: &Flags,
    ) -> anyhow::Result<ExitCode> {
        let inspected = self
            .name
            .map_or(Inspected::Files(self.files), Inspected::Named);
        let surveys = inspect(
            controller,
            &[api::crd()],
            Survey(environment),
            &inspected,
            flags,
        )
        .await?;
        let (mut tables, mut results, mut status) = (Vec::new(), Vec::new(), 0);
        for (resource, findings) in surveys {
            match findings {
                Ok(findings) => {
                    if !findings.iter().any(Finding::passes) {
                        status = status.max(NONE_PASSES);
                    }
                    tables.push(format!("ExternalService {resource}\n{}", table(&findings)));
                    results.extend(findings.iter().map(|it| as_data(&resource, it)));
                }
                Err(problem) => {
                    say(
                        "error",
                        &format!("ExternalService {resource}: {}", problem.message),
                    );
                    status = ERROR;
                }
            }
        }
        match self.output {
            Some(format) => format.print_one(&json!({"results": results}))?,
            None => print(&tables.join("\n"))?,
        }
        Ok(status.into())
    }
}

fn as_data(resource: &Key, finding: &Finding) -> Value {
    json!({
        "resource": resource.to_string(),
        "backend": finding.backend,
        "name": finding.name,
        "result": finding.result,
        "seconds": finding.took.map(|took| took.as_secs_f64()),
        "cause": finding.cause,
    })
}

fn table(findings: &[Finding]) -> String {
    let row = |finding: &Finding| {
        let time = (finding.took).map(|took| format!("{:.1} ms", took.as_secs_f64() * 1000.0));
        let cells = [
            Some(&*finding.backend),
            finding.name.as_deref(),
            Some(finding.result),
            time.as_deref(),
        ];
        let [backend, name, result, time] = cells.map(|cell| one_line(cell.unwrap_or("-")));
        [backend, name, result, time, one_line(&finding.cause)]
    };
    let head = ["BACKEND", "NAME", "RESULT", "TIME", "CAUSE"].map(str::to_owned);
    let rows = Vec::from_iter([head].into_iter().chain(findings.iter().map(row)));
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max();
    let widths: [usize; 5] = std::array::from_fn(|column| width(column).unwrap_or(0));
    let mut table = String::new();
    for row in &rows {
        let mut line = String::new();
        for (cell, width) in row.iter().zip(widths) {
            write!(line, "{cell:width$}  ").ok();
        }
        table.extend([line.trim_end(), "\n"]);
    }
    table
}
