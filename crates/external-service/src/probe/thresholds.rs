//! Turns the results of probes into readiness, by the probe's success and failure thresholds.

use std::sync::Arc;

use super::failure::Failure;
use super::settings::Settings;

/// A new cause replaces the one that is shown once it has come this often in a row.
const STEADY_REPEATS: u8 = 3;
/// A cause that keeps changing is shown anew after this many probes.
const MAX_HELD_PROBES: u8 = 30;

/// The causes are `None` where they are not known.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Readiness {
    /// The backend is new. It has not yet passed, and has not failed.
    #[default]
    Pending,
    Ready,
    OtherRole(Option<Arc<str>>),
    Failing(Option<Arc<str>>),
}

/// What the probes of one backend have found.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ProbeResult {
    pub readiness: Readiness,
    /// Why probes give no verdict, which leaves `readiness` as it was.
    pub no_verdict: Option<Arc<str>>,
    /// A probe has borne `readiness` out. Until then it is only what an earlier process, or another probe, had found.
    pub is_confirmed: bool,
    /// When the certificate that the last probe verified expires, in Unix seconds.
    pub certificate_expiry: Option<i64>,
}

pub struct ResultCounter {
    pub result: ProbeResult,
    /// How many results in a row have contradicted the readiness.
    contrary_results: u32,
    /// Whether those were passes. Both passes and failures contradict another role, and they must not add up.
    were_passes: bool,
    has_verdict: bool,
    cause: Damper,
    no_verdict: Damper,
}

impl ResultCounter {
    pub fn new(result: ProbeResult) -> Self {
        Self {
            result,
            contrary_results: 0,
            were_passes: false,
            has_verdict: false,
            cause: Damper::default(),
            no_verdict: Damper::default(),
        }
    }

    pub fn record(&mut self, result: Result<(), Failure>, settings: &Settings) {
        let verdict = match result {
            Ok(()) => Readiness::Ready,
            Err(Failure::OtherRole(cause)) => Readiness::OtherRole(Some(cause.into())),
            Err(Failure::Backend(cause)) => Readiness::Failing(Some(cause.into())),
            Err(Failure::NoVerdict(cause)) => {
                return (self.no_verdict).offer(&mut self.result.no_verdict, Some(cause.into()));
            }
            Err(Failure::Ours) => return,
        };
        let is_first = !std::mem::replace(&mut self.has_verdict, true);
        if is_first {
            self.result.no_verdict = None;
        }
        self.no_verdict.offer(&mut self.result.no_verdict, None);

        let threshold = match (&verdict, &mut self.result.readiness) {
            (Readiness::Failing(latest), Readiness::Failing(shown)) if !is_first => {
                self.cause.offer(shown, latest.clone());
                return self.confirm();
            }
            (latest, shown) if latest == shown => return self.confirm(),
            (Readiness::Ready, _) => settings.success_threshold,
            (Readiness::Failing(_), Readiness::Ready | Readiness::OtherRole(_)) => {
                settings.failure_threshold
            }
            // A wrong role counts at once, as each write that reaches the server does harm.
            _ => 1,
        };
        let is_pass = verdict == Readiness::Ready;
        if std::mem::replace(&mut self.were_passes, is_pass) != is_pass {
            self.contrary_results = 0;
        }
        self.contrary_results = self.contrary_results.saturating_add(1);
        if self.contrary_results >= threshold {
            (self.result.readiness, self.result.no_verdict) = (verdict, None);
            self.cause = Damper::default();
            self.confirm();
        }
    }

    fn confirm(&mut self) {
        (self.contrary_results, self.result.is_confirmed) = (0, true);
    }
}

/// Follows the latest cause without changing at each probe, as every change is a write of the status.
/// It holds nothing while there is no cause, as with most backends.
#[derive(Default)]
struct Damper(Option<Box<Streak>>);

#[derive(Default)]
struct Streak {
    latest: Option<Arc<str>>,
    repeats: u8,
    /// The probes since the cause that is shown was last taken up or borne out.
    held: u8,
}

impl Damper {
    fn offer(&mut self, shown: &mut Option<Arc<str>>, latest: Option<Arc<str>>) {
        if shown.is_none() && latest.is_none() {
            self.0 = None;
            return;
        }
        let streak = self.0.get_or_insert_default();
        if latest != streak.latest {
            (streak.latest, streak.repeats) = (latest, 0);
        }
        streak.repeats = streak.repeats.saturating_add(1);
        streak.held = streak.held.saturating_add(1);
        if streak.repeats >= STEADY_REPEATS || streak.held >= MAX_HELD_PROBES || shown.is_none() {
            (*shown, streak.held) = (streak.latest.clone(), 0);
        }
    }
}
