//! Picks the trials to run: all that the command line names, or a sample of those.

use flotilla_core::names;

use crate::options::Options;
use crate::trial::Trial;

/// A sample starts with one trial of each of these families. Most trials are walks, which inject no fault.
const REQUIRED: [&str; 3] = ["crash", "rival-leader", "restore"];
/// How many trials of a required family may be void before the sample fails.
const ATTEMPTS: usize = 5;

/// One trial, and those that run in its place if it is void.
pub struct Choice<'a> {
    pub candidates: Vec<&'a Trial>,
    /// The family, if the run must fail when all candidates are void.
    pub required: Option<&'static str>,
}

pub fn choose<'a>(trials: &'a [Trial], kind: &str, options: &Options) -> Vec<Choice<'a>> {
    let optional = |trial| Choice {
        candidates: vec![trial],
        required: None,
    };
    let mut trials: Vec<&Trial> = trials
        .iter()
        .filter(|trial| options.includes_trial(kind, &trial.name))
        .collect();
    let Some(size) = options.sample else {
        return trials.into_iter().map(optional).collect();
    };

    // The calm run decides how many trials there are, so a shuffle would pick others from run to run.
    trials.sort_by_key(|trial| names::hash(&format!("{}/{kind}/{}", options.seed, trial.name)));
    let is_quick = |trial: &Trial| !trial.is_slow;
    let mut choices = Vec::new();
    for family in REQUIRED {
        let mut candidates: Vec<_> = trials
            .extract_if(.., |trial| {
                trial.name.starts_with(family) && (is_quick(trial) || trial.name == family)
            })
            .collect();
        candidates.truncate(ATTEMPTS);
        if !candidates.is_empty() || options.includes_trial(kind, family) {
            choices.push(Choice {
                candidates,
                required: Some(family),
            });
        }
    }
    choices.extend(
        trials
            .into_iter()
            .filter(|trial| is_quick(trial))
            .map(optional),
    );
    choices.truncate(size.get());
    choices
}
