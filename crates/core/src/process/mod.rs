//! A controller as a process: its commands, and its life from start-up to shutdown.

pub(crate) mod cli;
pub(crate) mod client;
mod http;
mod leader;
mod logging;
pub(crate) mod metrics;

use std::process::ExitCode;
use std::sync::Arc;

use clap::{CommandFactory, FromArgMatches};
use serde_json::Value;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use self::cli::{Command, Flags};
use self::leader::Election;
use self::metrics::Metrics;
use crate::cache::Scope;
use crate::commands::{self, diff, render};
use crate::engine::Engine;
use crate::engine::retry::DENIAL_PATIENCE;
use crate::{Registered, names};

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// One binary. The implementing type holds the flags that are its own.
pub trait Controller: clap::Args {
    /// The binary's name without `flotilla-`.
    const NAME: &'static str;
    const ABOUT: &'static str;
    /// A lease to share with the operator that it replaces, in place of one of its own.
    const LEASE: Option<&'static str> = None;

    fn crds(&self) -> Vec<Value>;

    /// Its planners. It may fill in `flags` from upstream's variables, or refuse some.
    fn planners(self, flags: &mut Flags) -> anyhow::Result<Vec<Registered>>;
}

#[derive(clap::Parser)]
struct Cli<C: clap::Args> {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    flags: Flags,
    #[command(flatten)]
    controller: C,
}

/// All that a controller's `main` does.
pub fn main<C: Controller>() -> ExitCode {
    let about = format!("{}\n\nWith no command, runs the controller.", C::ABOUT);
    let parser = Cli::<C>::command()
        .display_name(format!("flotilla-{}", C::NAME))
        .version(VERSION)
        .about(about)
        .long_about(None);
    let matches = parser.mut_args(|flag| cli::without_empty_variable(flag).global(true)).get_matches();
    let cli = Cli::<C>::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    let failure = if cli.command.is_some() { ExitCode::from(commands::ERROR) } else { ExitCode::FAILURE };
    dispatch(cli).unwrap_or_else(|error| {
        if tracing::enabled!(tracing::Level::ERROR) {
            tracing::error!("{error:#}");
        } else {
            eprintln!("error: {error:#}");
        }
        failure
    })
}

fn dispatch<C: Controller>(Cli { command, mut flags, controller }: Cli<C>) -> anyhow::Result<ExitCode> {
    // Running needs no schema, and would keep the memory that building one took.
    let crds = if command.is_some() { controller.crds() } else { Vec::new() };
    if matches!(command, Some(Command::Crds)) {
        return commands::print_crds(&crds).map(|()| ExitCode::SUCCESS);
    }
    flags.is_dry_run = command.is_some();
    flags.is_offline = matches!(command, Some(Command::Render { .. }));
    flags.drop_empty_values();
    let planners = controller.planners(&mut flags)?;
    flags.drop_empty_values();

    // The work is waiting on sockets, and each further thread would cost memory.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    match command {
        Some(Command::Render { files }) => runtime.block_on(render::run(C::NAME, &files, &flags, &crds, &planners)),
        Some(Command::Diff { files }) => runtime.block_on(diff::run(C::NAME, &files, &flags, &crds, planners)),
        _ => {
            logging::init(&flags);
            runtime.block_on(run(C::NAME, C::LEASE, &flags, planners)).map(|()| ExitCode::SUCCESS)
        }
    }
}

async fn run(
    name: &'static str,
    shared_lease: Option<&str>,
    flags: &Flags,
    planners: Vec<Registered>,
) -> anyhow::Result<()> {
    let shutdown = shutdown_on_signal()?;
    let metrics = Arc::new(Metrics::new()?);
    let client = client::connect(flags, name, metrics.clone()).await?;
    let scope = flags.scope();
    tracing::info!(controller = name, version = VERSION, namespaces = ?scope.namespaces, selector = scope.selector, "starting");
    let election = (flags.leader_elect == Some(true)).then(|| {
        let namespace = flags.leader_elect_namespace.clone().unwrap_or_else(|| client.default_namespace().to_owned());
        let lease =
            flags.leader_elect_name.as_deref().or(shared_lease).map_or_else(|| lease_name(name, &scope), str::to_owned);
        Election::new(client.clone(), namespace, lease, flags.leader_lease_renew_deadline)
    });
    let engine = Engine::start(name, client, scope, planners, metrics, DENIAL_PATIENCE);
    http::serve(flags, &engine).await?;
    tokio::select! {
        result = lead_when_elected(&engine, election, &shutdown) => result,
        failure = engine.supervisor.failure() => Err(failure),
    }
}

async fn lead_when_elected(
    engine: &Arc<Engine>,
    mut election: Option<Election>,
    shutdown: &CancellationToken,
) -> anyhow::Result<()> {
    if shutdown.run_until_cancelled(engine.settled()).await.is_none() {
        return Ok(());
    }
    let lead = async {
        tracing::info!("leading");
        engine.metrics.leader.set(1);
        engine.lead(shutdown).await;
    };
    let Some(election) = &mut election else {
        lead.await;
        return Ok(());
    };
    if let Some(deadline) = shutdown.run_until_cancelled(election.acquire()).await {
        engine.api.allow_writes_until(deadline);
        tokio::select! {
            () = lead => {}
            lost = election.hold(deadline, &engine.api) => return Err(lost),
        }
    }
    election.release().await;
    Ok(())
}

/// Instances that serve different resources must not wait for each other.
fn lease_name(name: &str, scope: &Scope) -> String {
    let base = format!("flotilla-{name}");
    if scope.namespaces.is_empty() && scope.selector.is_none() {
        return base;
    }
    let namespaces: Vec<&str> = scope.namespaces.iter().map(String::as_str).collect();
    names::hashed(&base, &format!("{}/{}", namespaces.join(","), scope.selector.as_deref().unwrap_or_default()))
}

fn shutdown_on_signal() -> std::io::Result<CancellationToken> {
    let shutdown = CancellationToken::new();
    for kind in [SignalKind::terminate(), SignalKind::interrupt()] {
        let (mut signals, shutdown) = (signal(kind)?, shutdown.clone());
        tokio::spawn(async move {
            signals.recv().await;
            tracing::info!("stopping");
            shutdown.cancel();
        });
    }
    Ok(shutdown)
}
