//! Background work that a plan depends on, such as a probe. It runs outside the pass and wakes its resource on change.

use std::any::{Any, TypeId};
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

/// A resource's place in something that the controller runs for all its resources, such as a scheduler of probes. It has
/// no task, and so takes some dozens of bytes where an [`Observer`] takes several hundred. A resource has one of each type.
pub trait Subscription: Send + 'static {
    /// It is kept between plans, and dropped after the first that does not subscribe.
    type Handle: Send + 'static;
    type Report;

    fn report(&self, handle: &Self::Handle) -> Self::Report;

    /// Follows each plan that has subscribed and succeeded. It must not block.
    fn renew(self, handle: Option<Self::Handle>, wake: &Wake) -> Self::Handle;
}

/// Plans one resource again.
pub type Wake = Arc<dyn Fn() + Send + Sync>;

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

/// The runtime, as one resource's observers and subscriptions see it.
pub(crate) trait Spawner: Sync {
    fn wake(&self) -> &Wake;

    /// The task ends when the handle is dropped.
    fn spawn(&self, task: ObserverTask) -> AbortOnDropHandle<()>;
}

/// The type and the identity of an observer or a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct TaskKey(TypeId, u64);

impl TaskKey {
    pub fn of<O: Observer>(observer: &O) -> Self {
        let mut identity = DefaultHasher::new();
        observer.identity().hash(&mut identity);
        Self(TypeId::of::<O>(), identity.finish())
    }
}

/// The observers, the calls and the subscriptions of one resource. Most have very few, so these are lists and not maps.
#[derive(Default)]
pub(crate) struct Observations {
    /// Sorted by key.
    tasks: Vec<Observation>,
    subscriptions: Vec<Box<dyn AnySubscription>>,
}

struct Observation {
    key: TaskKey,
    latest: Arc<dyn Any + Send + Sync>,
    asked_for: bool,
    is_call: bool,
    /// Planning only notes what it wants, and so stays pure. The engine starts it afterwards.
    start: Option<Start>,
    task: Option<AbortOnDropHandle<()>>,
    has_panicked: Arc<AtomicBool>,
}

impl Observation {
    fn new<O: Observer>(key: TaskKey, observer: O, is_call: bool) -> Self {
        let latest = Arc::new(Mutex::new(None::<O::Report>));
        let shared = latest.clone();
        let start = move |wake| -> BoxFuture<'static, ()> {
            Box::pin(observer.run(Publisher { latest, wake }))
        };
        Self {
            key,
            latest: shared,
            asked_for: true,
            is_call,
            start: Some(Box::new(start)),
            task: None,
            has_panicked: Arc::default(),
        }
    }
}

struct Subscribed<S: Subscription> {
    handle: Option<S::Handle>,
    /// What the current plan has asked for. The box keeps its size out of the resource's record.
    request: Option<Box<S>>,
}

/// Both methods return whether the subscription goes on.
trait AnySubscription: Any + Send {
    fn commit(&mut self, wake: &Wake) -> bool;
    fn discard(&mut self) -> bool;
}

impl<S: Subscription> AnySubscription for Subscribed<S> {
    fn commit(&mut self, wake: &Wake) -> bool {
        let (request, handle) = (self.request.take(), self.handle.take());
        self.handle = request.map(|request| request.renew(handle, wake));
        self.handle.is_some()
    }

    fn discard(&mut self) -> bool {
        self.request = None;
        self.handle.is_some()
    }
}

impl Observations {
    pub fn read<O: Observer>(&mut self, observer: O, is_call: bool) -> Option<O::Report> {
        let key = TaskKey::of(&observer);
        let found = self.tasks.binary_search_by_key(&key, |task| task.key);
        match found {
            Ok(index) if self.tasks[index].has_panicked.load(Ordering::Relaxed) => {
                self.tasks[index] = Observation::new(key, observer, is_call);
            }
            Ok(index) => self.tasks[index].asked_for = true,
            Err(index) => (self.tasks).insert(index, Observation::new(key, observer, is_call)),
        }
        let (Ok(index) | Err(index)) = found;
        self.tasks[index]
            .latest
            .downcast_ref::<Mutex<Option<O::Report>>>()?
            .lock()
            .clone()
    }

    pub fn subscribe<S: Subscription>(&mut self, subscription: S) -> Option<S::Report> {
        let mut all = self.subscriptions.iter_mut();
        let known = all.find_map(|it| (&mut **it as &mut dyn Any).downcast_mut::<Subscribed<S>>());
        let Some(known) = known else {
            self.subscriptions.reserve_exact(1);
            self.subscriptions.push(Box::new(Subscribed {
                handle: None,
                request: Some(Box::new(subscription)),
            }));
            return None;
        };
        let request = known.request.insert(Box::new(subscription));
        Some(request.report(known.handle.as_ref()?))
    }

    /// Cancels the calls that `is_listed` rejects, whether or not they have started.
    pub fn retain_calls(&mut self, is_listed: impl Fn(&TaskKey) -> bool) {
        self.tasks
            .retain(|observation| !observation.is_call || is_listed(&observation.key));
    }

    /// Follows a plan that succeeded: starts or renews what it asked for, and stops the rest.
    pub fn commit(&mut self, spawner: &dyn Spawner) {
        self.subscriptions
            .retain_mut(|subscription| subscription.commit(spawner.wake()));
        self.tasks
            .retain_mut(|observation| std::mem::take(&mut observation.asked_for));
        self.tasks.shrink_to_fit();
        for observation in &mut self.tasks {
            if let Some(run) = observation.start.take() {
                observation.task = Some(spawner.spawn(ObserverTask {
                    run,
                    is_call: observation.is_call,
                    has_panicked: observation.has_panicked.clone(),
                }));
            }
        }
    }

    /// Follows a plan that is thrown away: what it asked for was made from an incomplete view, and must not start.
    pub fn discard(&mut self) {
        self.subscriptions
            .retain_mut(|subscription| subscription.discard());
        self.tasks.retain_mut(|observation| {
            observation.asked_for = false;
            observation.start.is_none()
        });
    }
}
