//! From the results of probes to a verdict, by the thresholds.

use std::sync::Arc;

use super::Settings;

#[derive(Clone, Debug, PartialEq)]
pub enum Readiness {
    /// New, and so not ready, with no failure yet.
    Pending,
    Ready,
    /// With the cause, where it is known.
    Failing(Option<Arc<str>>),
}

pub struct Tally {
    pub readiness: Readiness,
    /// Results in a row that contradict it.
    against: u32,
}

impl Tally {
    pub fn new(readiness: Readiness) -> Self {
        Self {
            readiness,
            against: 0,
        }
    }

    /// The first cause of an outage stays, so that a backend which fails in changing ways causes no further writes.
    pub fn record(&mut self, result: Result<(), String>, settings: &Settings) {
        let contradicts = result.is_ok() != (self.readiness == Readiness::Ready);
        self.against = if contradicts {
            self.against.saturating_add(1)
        } else {
            0
        };
        self.readiness = match (result, &self.readiness) {
            (Ok(()), _) if self.against >= settings.success_threshold => Readiness::Ready,
            (Err(cause), Readiness::Ready) if self.against >= settings.failure_threshold => {
                Readiness::Failing(Some(cause.into()))
            }
            (Err(cause), Readiness::Pending | Readiness::Failing(None)) => {
                Readiness::Failing(Some(cause.into()))
            }
            _ => return,
        };
        self.against = 0;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn thresholds_count_results_in_a_row() {
        let probe = serde_json::json!({"tcpSocket": {"port": 1}, "successThreshold": 2});
        let settings = Settings::new(&serde_json::from_value(probe).unwrap())
            .unwrap()
            .unwrap();
        let mut tally = Tally::new(Readiness::Pending);
        let mut after = |result: char| {
            tally.record(
                if result == '+' {
                    Ok(())
                } else {
                    Err("down".into())
                },
                &settings,
            );
            if tally.readiness == Readiness::Ready {
                'R'
            } else {
                '.'
            }
        };
        let readiness: String = "+-++--+---+".chars().map(&mut after).collect();
        assert_eq!(readiness, "...RRRRRR..");
    }
}
