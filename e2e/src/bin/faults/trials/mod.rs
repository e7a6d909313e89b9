//! All trials, in one file for each family of faults.

mod api_faults;
mod bad_objects;
mod contention;
mod field_mutations;
mod forbidden;
mod neighbours;
mod patterns;
mod restores;
mod silence;

use std::collections::BTreeSet;

pub use self::field_mutations::prepare;
use crate::lifecycle::Lifecycle;
use crate::trial::Trial;

/// Returns the trials of one kind. Their number depends on the writes and the watches of the calm run.
pub fn all(lifecycle: &Lifecycle<'_>) -> Vec<Trial> {
    let families = [
        patterns::trials,
        api_faults::trials,
        contention::trials,
        restores::trials,
        forbidden::trials,
        silence::trials,
        neighbours::trials,
        field_mutations::trials,
        bad_objects::trials,
    ];
    let trials: Vec<Trial> = families
        .iter()
        .flat_map(|trials| trials(lifecycle))
        .collect();
    // Workers claim a trial by its name, so a second of the same name would never run.
    let mut names = BTreeSet::new();
    for Trial { name, .. } in &trials {
        assert!(names.insert(name), "two trials are named {name}");
    }
    trials
}
