//! A controller's `main`: parses the command line, and runs a command or the controller.

use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches};
use serde_json::Value;

use super::commands::{Command, with_short_help};
use super::flags::{Flags, without_empty_variable};
use super::output::{ERROR, print, tell};
use super::{diff, render};
use crate::k8s::crd;
use crate::planner::Registered;
use crate::runtime::run_controller;
use crate::telemetry::{VERSION, init_logging};

/// One binary. The implementing type holds the flags that are its own.
pub trait Controller: clap::Args {
    /// The binary's name without `flotilla-`.
    const NAME: &'static str;
    const ABOUT: &'static str;
    /// A lease to share with the operator that it replaces, in place of one of its own.
    const LEASE: Option<&'static str> = None;
    /// The fields of its flags that choose its CRDs, for the help of `crds`.
    const CRD_FLAGS: &'static [&'static str] = &[];

    /// The commands that only this binary has, or [`NoCommand`].
    type Command: OwnCommand<Self>;

    fn crds(&self) -> Vec<Value>;

    /// Its planners. It may fill in `flags` from upstream's variables, or refuse some.
    fn planners(self, flags: &mut Flags) -> anyhow::Result<Vec<Registered>>;
}

/// The commands that only one controller has. The `after_help` of each is an example, without the binary's name.
pub trait OwnCommand<C>: clap::Subcommand {
    /// The fields of [`Flags`] and of the controller that these commands read, and that their help therefore lists.
    const FLAGS: &'static [&'static str] = &[];

    /// An error is printed, and the process then exits with 2.
    fn run(self, controller: C, flags: Flags) -> impl Future<Output = anyhow::Result<ExitCode>>;
}

#[derive(clap::Subcommand)]
pub enum NoCommand {}

impl<C> OwnCommand<C> for NoCommand {
    async fn run(self, _: C, _: Flags) -> anyhow::Result<ExitCode> {
        match self {}
    }
}

#[derive(clap::Parser)]
struct Cli<C: Controller> {
    #[command(subcommand)]
    command: Option<Command<C::Command>>,
    #[command(flatten)]
    flags: Flags,
    #[command(flatten)]
    controller: C,
}

/// All that a controller's `main` does.
pub fn main<C: Controller>() -> ExitCode {
    let matches = parser::<C>().get_matches();
    let cli = Cli::<C>::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    let failure = if cli.command.is_some() {
        ExitCode::from(ERROR)
    } else {
        ExitCode::FAILURE
    };
    dispatch(cli).unwrap_or_else(|error| {
        if tracing::enabled!(tracing::Level::ERROR) {
            tracing::error!("{error:#}");
        } else {
            tell(&format!("error: {error:#}"));
        }
        failure
    })
}

fn parser<C: Controller>() -> clap::Command {
    let binary = format!("flotilla-{}", C::NAME);
    let parser = Cli::<C>::command()
        .display_name(&binary)
        .version(VERSION)
        .about(format!(
            "{}\n\nWith no command, runs the controller.",
            C::ABOUT
        ))
        .long_about(None)
        .mut_args(|flag| without_empty_variable(flag).global(true));
    let own_flags = C::augment_args(clap::Command::new(C::NAME));
    let is_own = |id: &str| own_flags.get_arguments().any(|flag| flag.get_id() == id);
    with_short_help(parser, &binary, |command, flag| match command {
        "crds" => C::CRD_FLAGS.contains(&flag),
        "render" => is_own(flag) || flag == "namespaces",
        "diff" => {
            is_own(flag) || ["kubeconfig", "context", "namespaces", "selector"].contains(&flag)
        }
        "completion" => false,
        _ => C::Command::FLAGS.contains(&flag),
    })
}

fn dispatch<C: Controller>(
    Cli {
        command,
        mut flags,
        controller,
    }: Cli<C>,
) -> anyhow::Result<ExitCode> {
    flags.is_dry_run = command.is_some();
    flags.is_offline = matches!(command, Some(Command::Render { .. }));
    flags.drop_empty_values();

    // The work is waiting on sockets, and each further thread would cost memory.
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    match command {
        Some(Command::Crds { output }) => {
            let crds = Vec::from_iter(controller.crds().iter().map(crd::published));
            output.print(&crds).map(|()| ExitCode::SUCCESS)
        }
        Some(Command::Completion { shell }) => {
            // The generator panics if it cannot write, as into a closed pipe.
            let (binary, mut script) = (format!("flotilla-{}", C::NAME), Vec::new());
            clap_complete::generate(shell, &mut parser::<C>(), binary, &mut script);
            print(&String::from_utf8(script)?).map(|()| ExitCode::SUCCESS)
        }
        Some(Command::Render { files, output }) => {
            let (crds, planners) = (controller.crds(), planners_of(controller, &mut flags)?);
            runtime.block_on(render::run(
                C::NAME,
                &files,
                output,
                &flags,
                &crds,
                &planners,
            ))
        }
        Some(Command::Diff { files, output }) => {
            let (crds, planners) = (controller.crds(), planners_of(controller, &mut flags)?);
            runtime.block_on(diff::run(C::NAME, &files, output, &flags, &crds, &planners))
        }
        Some(Command::Own(command)) => runtime.block_on(command.run(controller, flags)),
        None => {
            let planners = planners_of(controller, &mut flags)?;
            let (level, format) = flags.logging();
            init_logging(level, format);
            runtime
                .block_on(run_controller(flags.config(C::NAME, C::LEASE), planners))
                .map(|()| ExitCode::SUCCESS)
        }
    }
}

fn planners_of(controller: impl Controller, flags: &mut Flags) -> anyhow::Result<Vec<Registered>> {
    let planners = controller.planners(flags)?;
    // The controller may have filled in flags from variables that are empty.
    flags.drop_empty_values();
    Ok(planners)
}
