//! Which trials of one kind have been claimed, and how they ended.
//!
//! The workers are separate processes, so the ledger is a folder with a file for each claimed trial.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Outcome {
    Passed,
    /// All checks held, but the fault may not have been injected.
    Void,
    Failed,
}

impl Outcome {
    fn as_str(self) -> &'static str {
        match self {
            Self::Passed => "passed",
            Self::Void => "void",
            Self::Failed => "failed",
        }
    }
}

pub struct Ledger(PathBuf);

impl Ledger {
    pub fn open(folder: &Path) -> io::Result<Self> {
        fs::create_dir_all(folder)?;
        Ok(Self(folder.to_owned()))
    }

    /// Returns whether the caller is the first to claim this trial, and so has to run it.
    pub fn claim(&self, trial: &str) -> io::Result<bool> {
        match File::create_new(self.0.join(trial)) {
            Ok(_) => Ok(true),
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(false),
            Err(error) => Err(error),
        }
    }

    pub fn record(&self, trial: &str, outcome: Outcome) -> io::Result<()> {
        fs::write(self.0.join(trial), outcome.as_str())
    }

    /// A trial that was claimed and has no outcome counts as failed, because its worker died.
    pub fn outcomes(&self) -> io::Result<BTreeMap<String, Outcome>> {
        let read = |entry: io::Result<fs::DirEntry>| {
            let entry = entry?;
            let recorded = fs::read_to_string(entry.path())?;
            let outcome = [Outcome::Passed, Outcome::Void]
                .into_iter()
                .find(|outcome| outcome.as_str() == recorded);
            let name = entry.file_name().to_string_lossy().into_owned();
            Ok((name, outcome.unwrap_or(Outcome::Failed)))
        };
        fs::read_dir(&self.0)?.map(read).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_trial_is_claimed_once_and_fails_unless_its_worker_records_otherwise() {
        let folder = tempfile::tempdir().unwrap();
        let [first, second] = [(); 2].map(|()| Ledger::open(folder.path()).unwrap());
        assert!(first.claim("finished").unwrap());
        assert!(!second.claim("finished").unwrap());
        assert!(second.claim("abandoned").unwrap());
        first.record("finished", Outcome::Passed).unwrap();
        assert_eq!(
            Vec::from_iter(first.outcomes().unwrap()),
            [
                ("abandoned".to_owned(), Outcome::Failed),
                ("finished".to_owned(), Outcome::Passed)
            ]
        );
    }
}
