//! Runs observers and calls as tasks.

use std::future::poll_fn;
use std::panic::AssertUnwindSafe;
use std::sync::atomic::Ordering;
use std::task::Poll;
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use tokio_util::task::AbortOnDropHandle;

use crate::planner::{ObserverTask, Spawner, Wake};
use crate::reconcile::WriteDeadline;

const RESTART_DELAY: Duration = Duration::from_secs(1);

/// Starts the tasks of one resource, which `wake` queues.
pub(super) struct Tasks<'a> {
    pub wake: Wake,
    pub deadline: &'a WriteDeadline,
}

impl Spawner for Tasks<'_> {
    fn wake(&self) -> &Wake {
        &self.wake
    }

    fn spawn(&self, observer: ObserverTask) -> AbortOnDropHandle<()> {
        let (wake, has_panicked) = (self.wake.clone(), observer.has_panicked);
        let mut task = (observer.run)(wake.clone());
        if observer.is_call {
            task = while_leading(task, self.deadline.clone()).boxed();
        }
        AbortOnDropHandle::new(tokio::spawn(async move {
            // After a panic the last report is out of date, so the next plan starts the observer afresh.
            if AssertUnwindSafe(task).catch_unwind().await.is_err() {
                // Unboxed, the timer would take room in every task that never panics.
                Box::pin(tokio::time::sleep(RESTART_DELAY)).await;
                has_panicked.store(true, Ordering::Relaxed);
                wake();
            }
        }))
    }
}

/// Polls `call` only before the deadline, which holds back its retries and the ends of its waits too. A renewal of the
/// lease that is answered late lets it go on.
async fn while_leading(mut call: BoxFuture<'static, ()>, deadline: WriteDeadline) {
    loop {
        let has_ended = poll_fn(|context| {
            if deadline.has_passed() {
                return Poll::Ready(false);
            }
            call.poll_unpin(context).map(|()| true)
        });
        if has_ended.await {
            return;
        }
        deadline.renewed().await;
    }
}

#[cfg(test)]
mod tests {
    use std::hash::Hash;
    use std::sync::Arc;

    use tokio::sync::watch;
    use tokio::task::yield_now;
    use tokio::time::Instant;

    use super::*;
    use crate::planner::{Observations, Observer, Publisher, Subscription};

    #[test]
    fn a_subscription_is_renewed_by_each_plan_that_succeeds_and_ends_with_one_that_leaves_it_out() {
        /// Its handle has the letters of all its renewals.
        struct Letter(char);

        impl Subscription for Letter {
            type Handle = String;
            type Report = String;

            fn report(&self, handle: &String) -> String {
                handle.clone()
            }

            fn renew(self, handle: Option<String>, _: &Wake) -> String {
                format!("{}{}", handle.unwrap_or_default(), self.0)
            }
        }

        let (mut observations, deadline) = (Observations::default(), &WriteDeadline::default());
        let wake = Arc::new(|| {});
        let tasks = Tasks { wake, deadline };
        for (letter, succeeds, report) in [
            (Some('x'), false, None),
            (Some('a'), true, None),
            (Some('x'), false, Some("a")),
            (None, false, None),
            (Some('b'), true, Some("a")),
            (Some('c'), true, Some("ab")),
            (None, true, None),
            (Some('d'), true, None),
        ] {
            let found = letter.and_then(|letter| observations.subscribe(Letter(letter)));
            assert_eq!(found.as_deref(), report);
            match succeeds {
                true => observations.commit(&tasks),
                false => observations.discard(),
            }
        }
    }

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
            assert_eq!(observations.read(Flaky(works), false), None);
            observations.commit(&Tasks {
                wake: wake.clone(),
                deadline: &WriteDeadline::default(),
            });
            tokio::time::timeout(Duration::from_secs(60), woken.notified())
                .await
                .unwrap();
        }
        assert_eq!(observations.read(Flaky(true), false), Some(()));
    }

    #[tokio::test]
    async fn a_call_stops_at_the_write_deadline_until_a_renewal_and_an_observer_does_not() {
        /// Makes one attempt, and a second when it is told to.
        struct Repeating(&'static str, watch::Receiver<bool>);

        impl Observer for Repeating {
            type Report = u8;

            fn identity(&self) -> impl Hash {
                self.0
            }

            async fn run(mut self, publisher: Publisher<u8>) {
                publisher.publish(1);
                self.1.wait_for(|retry| *retry).await.unwrap();
                publisher.publish(2);
            }
        }

        let (retry, told) = watch::channel(false);
        // The runtime has one thread, so a yield lets every task that is ready run.
        let attempts = async |tasks: &mut Observations| {
            yield_now().await;
            let call = tasks.read(Repeating("call", told.clone()), true);
            [call, tasks.read(Repeating("observer", told.clone()), false)]
        };
        let (mut tasks, deadline) = (Observations::default(), WriteDeadline::default());
        assert_eq!(attempts(&mut tasks).await, [None, None]);
        tasks.commit(&Tasks {
            wake: Arc::new(|| {}),
            deadline: &deadline,
        });
        assert_eq!(attempts(&mut tasks).await, [Some(1), Some(1)]);

        deadline.set(Instant::now());
        retry.send_replace(true);
        assert_eq!(attempts(&mut tasks).await, [Some(1), Some(2)]);

        deadline.set(Instant::now() + Duration::from_secs(3600));
        assert_eq!(attempts(&mut tasks).await, [Some(2), Some(2)]);
    }
}
