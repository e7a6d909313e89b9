//! Requests to one API server.

mod api;
mod apply;
mod child;
mod connection;
pub(crate) mod dry_run;
mod events;
mod field_claim;
mod lost_fields;
mod peer;
pub mod proxy;
mod served;
mod unknown_fields;

pub(crate) use self::api::{Api, parse, unreadable};
pub(crate) use self::apply::{Applier, delete_object};
pub(crate) use self::connection::{Target, config_of, connect, connect_for_command};
pub(crate) use self::events::EventRecorder;
pub(crate) use self::peer::connect_to_peer;
