//! Logs and metrics.

mod logging;
mod metrics;

pub(crate) use self::logging::{LogFormat, init_logging};
pub(crate) use self::metrics::{KindMetrics, Metrics, ResourceMetrics, VERSION};
