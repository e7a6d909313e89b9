//! Runs models, notebooks and training jobs: Overseer's `Serving` and Polyaxon's kinds.

mod http;
mod identity;
mod istio;
mod kinds;
mod operation;
mod serving;
mod workload;

use std::process::ExitCode;
use std::sync::Arc;

use flotilla_core::{Controller, Flags, Registered};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum ServedKind {
    Serving,
    Operation,
    Polyaxon,
}

#[derive(clap::Args)]
struct ServingController {
    /// The APIs to serve, each once its CRD is installed
    #[arg(
        long,
        env = "FLOTILLA_KINDS",
        value_delimiter = ',',
        default_value = "serving,operation"
    )]
    kinds: Vec<ServedKind>,

    #[command(flatten)]
    serving: serving::Options,

    /// Give each service of Polyaxon an Istio VirtualService. The route has no login
    #[arg(long, env = "FLOTILLA_OPERATION_ROUTES", value_name = "BOOL", action = clap::ArgAction::Set, num_args = 0..=1, require_equals = true, default_value = "false", default_missing_value = "true", value_parser = clap::builder::BoolishValueParser::new())]
    operation_routes: bool,

    /// How long the deletion of a run that has ended waits for Polyaxon to take its last calls
    #[arg(
        long,
        env = "FLOTILLA_POLYAXON_PATIENCE",
        value_name = "DURATION",
        default_value = "5m"
    )]
    polyaxon_patience: jiff::SignedDuration,
}

impl ServingController {
    /// Those of Polyaxon's kinds that are served.
    fn variants(&self) -> Vec<&'static operation::Variant> {
        let apis = [
            (ServedKind::Operation, operation::OLD_KINDS),
            (ServedKind::Polyaxon, operation::NEW_KINDS),
        ];
        let served = apis.into_iter().filter(|(api, _)| self.kinds.contains(api));
        served.flat_map(|(_, variants)| variants).copied().collect()
    }
}

impl Controller for ServingController {
    const NAME: &'static str = identity::NAME;
    const ABOUT: &'static str = env!("CARGO_PKG_DESCRIPTION");
    const CRD_FLAGS: &'static [&'static str] = &["kinds"];

    type Command = flotilla_core::NoCommand;

    fn crds(&self) -> Vec<serde_json::Value> {
        let serving = self.kinds.contains(&ServedKind::Serving).then(serving::crd);
        let runs = self.variants().into_iter().map(operation::crd);
        serving.into_iter().chain(runs).collect()
    }

    fn planners(self, flags: &mut Flags) -> anyhow::Result<Vec<Registered>> {
        let (mut planners, variants) = (Vec::new(), self.variants());
        if self.kinds.contains(&ServedKind::Serving) {
            let settings = self.serving.into_settings(flags.is_offline)?;
            planners.push(Registered::new(serving::ServingPlanner { settings }));
        }
        if !variants.is_empty() {
            let settings = Arc::new(operation::Settings::from_environment(
                flags,
                self.operation_routes,
                self.polyaxon_patience,
            )?);
            planners.extend(variants.into_iter().map(|variant| {
                let settings = settings.clone();
                Registered::new(operation::OperationPlanner { variant, settings })
            }));
        }
        Ok(planners)
    }
}

fn main() -> ExitCode {
    flotilla_core::main::<ServingController>()
}
