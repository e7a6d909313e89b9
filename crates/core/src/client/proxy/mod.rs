//! `HTTPS_PROXY` and its like, as kubectl reads them.

mod api_server;
mod connector;
mod rules;

pub(crate) use self::api_server::{api_client, config_from};
pub use self::connector::{Connector, Stream};
pub use self::rules::Proxies;
