//! Keeps `--jobs` workers running until every kind's trials have been claimed, and then reports.

use std::path::Path;
use std::process::ExitCode;
use std::sync::Mutex;
use std::time::Instant;
use std::{fs, io, thread};

use flotilla_e2e::sandbox;

use crate::ledger::{Ledger, Outcome};
use crate::options::Options;

/// A worker that dies fails the campaign, but up to this many are replaced, so that the other trials still run.
const MAX_DEATHS: usize = 3;

#[derive(Default)]
struct Progress {
    kind: &'static str,
    workers: usize,
    deaths: usize,
    /// Whether a worker has found no more trials to claim.
    is_claimed: bool,
}

pub fn run(kinds: &[&'static str], options: &Options) -> io::Result<ExitCode> {
    let started = Instant::now();
    fs::create_dir_all(sandbox::target_dir())?;
    let ledgers = tempfile::TempDir::with_prefix_in("faults-", sandbox::target_dir())?;
    let progress = kinds.iter().map(|&kind| Progress {
        kind,
        ..Progress::default()
    });
    let progress = Mutex::new(progress.collect::<Vec<_>>());
    thread::scope(|scope| {
        for _ in 0..options.jobs.get() {
            scope.spawn(|| run_workers(&progress, ledgers.path(), options));
        }
    });

    let mut has_passed = true;
    for progress in progress.into_inner().expect("no panic") {
        let ledger = Ledger::open(&ledgers.path().join(progress.kind))?;
        has_passed &= report(&progress, &ledger, options)?;
    }
    println!("The campaign took {:.0?}.", started.elapsed());
    Ok(if has_passed {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}

/// Runs one worker after another, each for the kind that has the fewest.
fn run_workers(progress: &Mutex<Vec<Progress>>, ledgers: &Path, options: &Options) {
    let needs_worker = |progress: &Progress| {
        // A sample is too short to repay a second control plane and calm run.
        let is_full = options.sample.is_some() && progress.workers > 0;
        !progress.is_claimed && progress.deaths < MAX_DEATHS && !is_full
    };
    let next = || {
        let mut all = progress.lock().expect("no panic");
        let waiting = all
            .iter_mut()
            .enumerate()
            .filter(|(_, it)| needs_worker(it));
        let (index, chosen) = waiting.min_by_key(|(_, it)| it.workers)?;
        chosen.workers += 1;
        Some((index, chosen.kind))
    };
    while let Some((index, kind)) = next() {
        let part = ledgers.join(kind);
        let status = sandbox::run_part(part).expect(sandbox::HINT);
        let progress = &mut progress.lock().expect("no panic")[index];
        progress.workers -= 1;
        progress.is_claimed |= status.success();
        progress.deaths += usize::from(!status.success());
    }
}

/// Prints the results of one kind, and returns whether they are a pass.
fn report(progress: &Progress, ledger: &Ledger, options: &Options) -> io::Result<bool> {
    let (&Progress { kind, deaths, .. }, outcomes) = (progress, ledger.outcomes()?);
    let named = |wanted| {
        outcomes
            .iter()
            .filter(move |(_, outcome)| **outcome == wanted)
            .map(|(name, _)| name)
    };
    let [passed, void, failed] =
        [Outcome::Passed, Outcome::Void, Outcome::Failed].map(|outcome| named(outcome).count());
    println!("{kind}: {passed} passed, {void} void, {failed} failed");
    for name in named(Outcome::Failed) {
        println!(
            "  FAILED. To repeat it: hack/faults --seed {} {kind}/{name}",
            options.seed
        );
    }
    if deaths > 0 {
        println!("  FAILED: {deaths} of its workers died");
    } else if outcomes.is_empty() {
        println!("  FAILED: no trial's name starts with {:?}", options.only);
    }
    Ok(passed > 0 && failed == 0 && deaths == 0)
}
