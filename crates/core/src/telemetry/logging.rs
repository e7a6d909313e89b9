//! Logs, on standard error.

use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub(crate) enum LogFormat {
    Json,
    Text,
}

pub(crate) fn init_logging(level: LevelFilter, format: LogFormat) {
    // Libraries stay silent: we log their errors with context, and their own lines can hold whole objects.
    let registry =
        tracing_subscriber::registry().with(Targets::new().with_target("flotilla", level));
    let layer = tracing_subscriber::fmt::layer()
        .with_writer(std::io::stderr)
        .with_target(false);
    match format {
        LogFormat::Json => registry.with(layer.json().flatten_event(true)).init(),
        LogFormat::Text => registry.with(layer).init(),
    }
    std::panic::set_hook(Box::new(|panic| tracing::error!("{panic}")));
}
