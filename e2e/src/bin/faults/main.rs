//! `make faults`: creates, changes and deletes each resource while the cluster misbehaves, and compares the result with
//! that of a calm run, which has no faults.

mod campaign;
mod ledger;
mod lifecycle;
mod options;
mod oracle;
mod schema;
mod selection;
mod trial;
mod trials;
mod worker;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use flotilla_e2e::fixtures::Fixture;
use flotilla_e2e::sandbox;

use self::ledger::Ledger;
use self::options::Options;

fn main() -> std::io::Result<ExitCode> {
    let (options, fixtures) = (Options::parse(), Fixture::all());
    if sandbox::is_inside() {
        sandbox::enter();
        // A worker is given the folder of its ledger, which is named after its kind.
        let folder = PathBuf::from(sandbox::part());
        let fixture = fixtures
            .iter()
            .find(|fixture| folder.ends_with(fixture.kind.name));
        worker::run(fixture.expect("a kind"), &Ledger::open(&folder)?, &options)?;
        return Ok(ExitCode::SUCCESS);
    }
    let mut kinds = Vec::from(fixtures.map(|fixture| fixture.kind.name));
    kinds.retain(|kind| options.includes_kind(kind));
    if kinds.is_empty() {
        eprintln!("no trial's name starts with {:?}", options.only);
        return Ok(ExitCode::from(2));
    }
    campaign::run(&kinds, &options)
}
