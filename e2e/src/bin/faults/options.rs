//! The command line.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::Parser;

#[derive(Parser)]
pub struct Options {
    /// Picks the sample, the requests that a failing API server refuses, and the generated resources
    #[arg(long, default_value_t = 1)]
    pub seed: u64,
    /// Runs only this many trials for each kind: a crash, the rival leader, a restore, and then others that take seconds
    #[arg(long)]
    pub sample: Option<NonZeroUsize>,
    /// How many trials run at once, each on a control plane of its own
    #[arg(long, default_value = "1")]
    pub jobs: NonZeroUsize,
    /// The folder of the controllers to try, such as target/released/debug [default: target/debug]
    #[arg(long)]
    pub binaries: Option<PathBuf>,
    /// How many seconds a controller has to recover. A token is read again once a minute, and the backoff may add 30 s
    #[arg(long, default_value_t = 120)]
    pub patience: u64,
    /// Runs only the trials whose name starts with one of these, as in Serving/crash, or /crash for every kind
    #[arg(default_value = "")]
    pub only: Vec<String>,
}

impl Options {
    pub fn includes_kind(&self, kind: &str) -> bool {
        let starts_kind =
            |only: &String| kind.starts_with(only.split('/').next().unwrap_or_default());
        self.only.iter().any(starts_kind)
    }

    pub fn includes_trial(&self, kind: &str, name: &str) -> bool {
        let labels = [format!("{kind}/{name}"), format!("/{name}")];
        let starts_label = |only: &String| labels.iter().any(|label| label.starts_with(only));
        self.only.iter().any(starts_label)
    }
}
