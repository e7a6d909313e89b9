//! One health check of one address. The scheduler decides when it runs, and for how long.

mod connection;
mod field;
mod grpc;
mod http;
mod settings;
mod target;
#[cfg(test)]
mod tests;
mod thresholds;
mod tls;
mod trace;

use std::net::IpAddr;
use std::rc::Rc;
use std::sync::Arc;

use self::settings::Check;
pub use self::settings::{Checked, Settings, check_limits};
pub use self::target::Failure;
use self::target::Target;
pub use self::thresholds::{Readiness, ResultCounter};
use self::trace::MAX_RECEIVED_BYTES;
pub use self::trace::Trace;

/// `name` is the DNS name that the address came from.
pub async fn run(
    settings: Arc<Settings>,
    address: IpAddr,
    name: Option<Arc<str>>,
    trace: Rc<Trace>,
) -> Result<(), Failure> {
    let target = Target {
        address,
        name: name.as_deref(),
        settings: &settings,
        trace: &trace,
    };
    let result = match &settings.check {
        Check::Tcp { port, tls } => target.connect(*port, *tls).await.map(drop),
        Check::Grpc { port, tls, service } => {
            Box::pin(grpc::probe(&target, *port, *tls, service)).await
        }
        Check::Http(check) => http::probe(&target, check).await,
    };
    let flooded = || format!("the answer is longer than {} KiB", MAX_RECEIVED_BYTES >> 10).into();
    result.map_err(|failure| {
        if trace.is_flooded.get() {
            flooded()
        } else {
            failure
        }
    })
}
