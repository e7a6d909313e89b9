//! Turns the results of probes into readiness, by the probe's success and failure thresholds.

use std::sync::Arc;

use super::Settings;

#[derive(Clone, Debug, PartialEq)]
pub enum Readiness {
    /// The address is new. It has not yet passed, and has not failed.
    Pending,
    Ready,
    /// Holds the cause, if that is known.
    Failing(Option<Arc<str>>),
}

pub struct ResultCounter {
    pub readiness: Readiness,
    /// How many results in a row have contradicted `readiness`.
    contrary_results: u32,
}

impl ResultCounter {
    pub fn new(readiness: Readiness) -> Self {
        Self {
            readiness,
            contrary_results: 0,
        }
    }

    /// The first cause of an outage stays, so that a backend which fails in changing ways causes no further writes.
    pub fn record(&mut self, result: Result<(), String>, settings: &Settings) {
        let contradicts = result.is_ok() != (self.readiness == Readiness::Ready);
        self.contrary_results = if contradicts {
            self.contrary_results.saturating_add(1)
        } else {
            0
        };
        self.readiness = match (result, &self.readiness) {
            (Ok(()), _) if self.contrary_results >= settings.success_threshold => Readiness::Ready,
            (Err(cause), Readiness::Ready)
                if self.contrary_results >= settings.failure_threshold =>
            {
                Readiness::Failing(Some(cause.into()))
            }
            (Err(cause), Readiness::Pending | Readiness::Failing(None)) => {
                Readiness::Failing(Some(cause.into()))
            }
            _ => return,
        };
        self.contrary_results = 0;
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
        let mut counter = ResultCounter::new(Readiness::Pending);
        let mut after = |result: char| {
            counter.record(
                if result == '+' {
                    Ok(())
                } else {
                    Err("down".into())
                },
                &settings,
            );
            if counter.readiness == Readiness::Ready {
                'R'
            } else {
                '.'
            }
        };
        let readiness: String = "+-++--+---+".chars().map(&mut after).collect();
        assert_eq!(readiness, "...RRRRRR..");
    }
}
