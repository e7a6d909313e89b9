//! A running controller: the queue, passes, observers, the election, HTTP and shutdown.

mod config;
mod election;
mod http;
mod manager;
mod observers;
mod process;
mod queue;
mod records;
mod scheduler;
mod shared_queue;

pub(crate) use self::config::{Config, LeaseConfig};
pub(crate) use self::process::run_controller;
