//! Background work that a plan depends on, such as a probe. It runs outside the pass and wakes its resource on change.

use std::any::{Any, TypeId};
use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;

const RESTART_DELAY: Duration = Duration::from_secs(1);

pub trait Observer: Send + 'static {
    type Report: Clone + PartialEq + Send + Sync + 'static;

    /// While plans ask for the same identity, the task that is running goes on undisturbed.
    fn identity(&self) -> impl Hash;

    fn run(self, publisher: Publisher<Self::Report>) -> impl Future<Output = ()> + Send;
}

pub(crate) type Wake = Arc<dyn Fn() + Send + Sync>;

pub struct Publisher<R> {
    latest: Arc<Mutex<Option<R>>>,
    wake: Wake,
}

impl<R: PartialEq> Publisher<R> {
    /// Plans the resource again, unless `report` is the same as the last.
    pub fn publish(&self, report: R) {
        let mut latest = self.latest.lock();
        if latest.as_ref() != Some(&report) {
            *latest = Some(report);
            drop(latest);
            (self.wake)();
        }
    }
}

/// The observers of one resource.
#[derive(Default)]
pub(crate) struct Observations(HashMap<(TypeId, u64), Observation>);

struct Observation {
    latest: Arc<dyn Any + Send + Sync>,
    asked_for: bool,
    /// Planning only notes what it wants, and so stays pure. The engine starts it afterwards.
    start: Option<Box<dyn FnOnce(Wake) -> BoxFuture<'static, ()> + Send>>,
    task: Option<AbortOnDropHandle<()>>,
    has_panicked: Arc<AtomicBool>,
}

impl Observations {
    pub fn read<O: Observer>(&mut self, observer: O) -> Option<O::Report> {
        let mut identity = DefaultHasher::new();
        observer.identity().hash(&mut identity);
        let key = (TypeId::of::<O>(), identity.finish());
        if self.0.get(&key).is_some_and(|running| running.has_panicked.load(Ordering::Relaxed)) {
            self.0.remove(&key);
        }
        let observation = self.0.entry(key).or_insert_with(|| {
            let latest = Arc::new(Mutex::new(None::<O::Report>));
            let shared = latest.clone();
            let start = move |wake| -> BoxFuture<'static, ()> { Box::pin(observer.run(Publisher { latest, wake })) };
            Observation {
                latest: shared,
                asked_for: true,
                start: Some(Box::new(start)),
                task: None,
                has_panicked: Arc::default(),
            }
        });
        observation.asked_for = true;
        observation.latest.downcast_ref::<Mutex<Option<O::Report>>>()?.lock().clone()
    }

    /// Follows a plan that succeeded: starts what it asked for, and stops the rest.
    pub fn settle(&mut self, wake: &Wake) {
        self.0.retain(|_, observation| std::mem::take(&mut observation.asked_for));
        for observation in self.0.values_mut() {
            if let Some(start) = observation.start.take() {
                let (task, wake, has_panicked) = (start(wake.clone()), wake.clone(), observation.has_panicked.clone());
                observation.task = Some(AbortOnDropHandle::new(tokio::spawn(async move {
                    // Its last report must not pass for the present, so the next plan starts it afresh.
                    if AssertUnwindSafe(task).catch_unwind().await.is_err() {
                        tokio::time::sleep(RESTART_DELAY).await;
                        has_panicked.store(true, Ordering::Relaxed);
                        wake();
                    }
                })));
            }
        }
    }

    /// Follows a plan that is thrown away: what it asked for was made from an incomplete view, and must not start.
    pub fn discard(&mut self) {
        self.0.retain(|_, observation| observation.start.is_none());
        self.0.values_mut().for_each(|observation| observation.asked_for = false);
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

    let (mut observations, woken) = (Observations::default(), Arc::new(tokio::sync::Notify::new()));
    let notify = woken.clone();
    let wake: Wake = Arc::new(move || notify.notify_one());
    for works in [false, true] {
        assert_eq!(observations.read(Flaky(works)), None);
        observations.settle(&wake);
        tokio::time::timeout(Duration::from_secs(60), woken.notified()).await.unwrap();
    }
    assert_eq!(observations.read(Flaky(true)), Some(()));
}
