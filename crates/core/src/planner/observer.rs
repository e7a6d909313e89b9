//! Background work that a plan depends on, such as a probe. It runs outside the pass and wakes its resource on change.

use std::any::{Any, TypeId};
use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use futures::future::BoxFuture;
use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;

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

/// An observer that a plan has asked for, and that the runtime is to start.
pub(crate) struct ObserverTask {
    pub run: Start,
    /// A call runs only while this replica may write.
    pub is_call: bool,
    /// The runtime sets this after a panic, so that the next plan starts the observer afresh.
    pub has_panicked: Arc<AtomicBool>,
}

type Start = Box<dyn FnOnce(Wake) -> BoxFuture<'static, ()> + Send>;

/// The type and the identity of an observer or a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct TaskKey(TypeId, u64);

impl TaskKey {
    pub fn of<O: Observer>(observer: &O) -> Self {
        let mut identity = DefaultHasher::new();
        observer.identity().hash(&mut identity);
        Self(TypeId::of::<O>(), identity.finish())
    }
}

/// The observers and the calls of one resource.
#[derive(Default)]
pub(crate) struct Observations(HashMap<TaskKey, Observation>);

struct Observation {
    latest: Arc<dyn Any + Send + Sync>,
    asked_for: bool,
    is_call: bool,
    /// Planning only notes what it wants, and so stays pure. The engine starts it afterwards.
    start: Option<Start>,
    task: Option<AbortOnDropHandle<()>>,
    has_panicked: Arc<AtomicBool>,
}

impl Observations {
    pub fn read<O: Observer>(&mut self, observer: O, is_call: bool) -> Option<O::Report> {
        let key = TaskKey::of(&observer);
        if self
            .0
            .get(&key)
            .is_some_and(|running| running.has_panicked.load(Ordering::Relaxed))
        {
            self.0.remove(&key);
        }
        let observation = self.0.entry(key).or_insert_with(|| {
            let latest = Arc::new(Mutex::new(None::<O::Report>));
            let shared = latest.clone();
            let start = move |wake| -> BoxFuture<'static, ()> {
                Box::pin(observer.run(Publisher { latest, wake }))
            };
            Observation {
                latest: shared,
                asked_for: true,
                is_call,
                start: Some(Box::new(start)),
                task: None,
                has_panicked: Arc::default(),
            }
        });
        observation.asked_for = true;
        observation
            .latest
            .downcast_ref::<Mutex<Option<O::Report>>>()?
            .lock()
            .clone()
    }

    /// Cancels the calls that `is_listed` rejects, whether or not they have started.
    pub fn retain_calls(&mut self, is_listed: impl Fn(&TaskKey) -> bool) {
        self.0
            .retain(|key, observation| !observation.is_call || is_listed(key));
    }

    /// Follows a plan that succeeded: starts the observers that it asked for, and stops the rest.
    pub fn commit(&mut self, spawn: impl Fn(ObserverTask) -> AbortOnDropHandle<()>) {
        self.0
            .retain(|_, observation| std::mem::take(&mut observation.asked_for));
        for observation in self.0.values_mut() {
            if let Some(run) = observation.start.take() {
                observation.task = Some(spawn(ObserverTask {
                    run,
                    is_call: observation.is_call,
                    has_panicked: observation.has_panicked.clone(),
                }));
            }
        }
    }

    /// Follows a plan that is thrown away: what it asked for was made from an incomplete view, and must not start.
    pub fn discard(&mut self) {
        self.0.retain(|_, observation| observation.start.is_none());
        self.0
            .values_mut()
            .for_each(|observation| observation.asked_for = false);
    }
}
