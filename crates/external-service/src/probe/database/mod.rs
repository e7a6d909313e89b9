//! Checks of a database's role. No server tells its role before the login, so each probe logs in and asks.

mod mysql;
mod mysql_packets;
mod postgres;
mod redis;
mod role;
#[cfg(test)]
mod tests;
mod wire;

use super::failure::Failure;
use super::settings::{DatabaseCheck, Protocol};
use super::target::Target;

pub async fn probe(target: &Target<'_>, check: &DatabaseCheck) -> Result<(), Failure> {
    let role = match &check.protocol {
        Protocol::Postgres { database } => postgres::ask(target, check, database).await?,
        Protocol::MySql => mysql::ask(target, check).await?,
        Protocol::Redis => redis::ask(target, check).await?,
    };
    role.judge(check)
}
