//! The commands that all controllers share, and what each one's `--help` shows.

use std::path::PathBuf;

use clap::{Arg, Subcommand};

use super::output::Format;

#[derive(Subcommand)]
pub(super) enum Command<Own: Subcommand> {
    /// Print the CustomResourceDefinitions that this controller serves
    #[command(after_help = "crds | kubectl apply --server-side -f -")]
    Crds {
        /// How to print them
        #[arg(short, long, value_name = "FORMAT", default_value = "yaml")]
        output: Format,
    },
    /// Print what the resources in some files would become. Needs no cluster
    #[command(after_help = "render -f manifests/")]
    Render {
        /// Files or folders of YAML or JSON, with the resources and what they read. `-` is standard input
        #[arg(short, long = "filename", value_name = "FILE", num_args = 1.., required = true)]
        files: Vec<PathBuf>,
        /// How to print the children
        #[arg(short, long, value_name = "FORMAT", default_value = "yaml")]
        output: Format,
    },
    /// Show what would be created, changed and deleted in the cluster. Exits 0 for nothing, 1 for changes, 2 for an error
    #[command(after_help = "diff --context staging -f manifests/")]
    Diff {
        /// Show what would happen if these files or folders were applied. `-` is standard input
        #[arg(short, long = "filename", value_name = "FILE", num_args = 1..)]
        files: Vec<PathBuf>,
        /// Print the changes as data, and not as a summary with unified diffs
        #[arg(short, long, value_name = "FORMAT")]
        output: Option<Format>,
    },
    #[command(flatten)]
    Own(Own),
    /// Print a script that completes commands and flags in a shell
    #[command(after_help = "completion bash > ~/.local/share/bash-completion/completions/{bin}")]
    Completion {
        /// The shell that is to run the script
        shell: clap_complete::Shell,
    },
}

/// Every command accepts every flag, so that one set of arguments serves them all. This hides from a command's help
/// the flags for which `reads(command, flag)` is false, and turns its `after_help` into an example.
pub(super) fn with_short_help(
    parser: clap::Command,
    binary: &str,
    reads: impl Fn(&str, &str) -> bool,
) -> clap::Command {
    let flags: Vec<Arg> = parser.get_arguments().cloned().collect();
    parser.mut_subcommands(|command| {
        let name = command.get_name().to_owned();
        let unread = flags
            .iter()
            .filter(|flag| !reads(&name, flag.get_id().as_str()));
        let example = command.get_after_help().map(|example| {
            let arguments = example.to_string().replace("{bin}", binary);
            format!("Example:\n  {binary} {arguments}")
        });
        command
            .args(unread.map(|flag| flag.clone().hide(true)))
            .after_help(example.unwrap_or_default())
    })
}
