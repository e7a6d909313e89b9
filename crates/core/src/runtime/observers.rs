//! Runs observers as tasks.

use std::panic::AssertUnwindSafe;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures::FutureExt;
use tokio_util::task::AbortOnDropHandle;

use crate::planner::{ObserverTask, Wake};

const RESTART_DELAY: Duration = Duration::from_secs(1);

/// The task ends when the handle is dropped. `wake` queues the observer's resource.
pub(super) fn spawn(
    ObserverTask { run, has_panicked }: ObserverTask,
    wake: Wake,
) -> AbortOnDropHandle<()> {
    let task = run(wake.clone());
    AbortOnDropHandle::new(tokio::spawn(async move {
        // After a panic the last report is out of date, so the next plan starts the observer afresh.
        if AssertUnwindSafe(task).catch_unwind().await.is_err() {
            tokio::time::sleep(RESTART_DELAY).await;
            has_panicked.store(true, Ordering::Relaxed);
            wake();
        }
    }))
}

#[cfg(test)]
mod tests {
    use std::hash::Hash;
    use std::sync::Arc;

    use super::*;
    use crate::planner::{Observations, Observer, Publisher};

    #[tokio::test]
    async fn an_observer_that_panics_is_started_again() {
        struct Flaky(bool);

        impl Observer for Flaky {
            type Report = ();

            fn identity(&self) -> impl Hash {}

            async fn run(self, publisher: Publisher<()>) {
                assert!(self.0, "told to panic");
                publisher.publish(());
            }
        }

        let (mut observations, woken) = (
            Observations::default(),
            Arc::new(tokio::sync::Notify::new()),
        );
        let notify = woken.clone();
        let wake: Wake = Arc::new(move || notify.notify_one());
        for works in [false, true] {
            assert_eq!(observations.read(Flaky(works)), None);
            observations.commit(|task| spawn(task, wake.clone()));
            tokio::time::timeout(Duration::from_secs(60), woken.notified())
                .await
                .unwrap();
        }
        assert_eq!(observations.read(Flaky(true)), Some(()));
    }
}
