//! The queue as informers, observers and the scheduler share it.

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::queue::{Priority, Queue};
use crate::k8s::Id;

#[derive(Default)]
pub(super) struct SharedQueue {
    /// `None` on a standby, which keeps its caches warm and plans nothing.
    queue: Mutex<Option<Queue>>,
    /// Is notified when a pass may be able to start.
    pub changed: Notify,
}

impl SharedQueue {
    /// Until this is called, whatever is added is dropped.
    pub fn open(&self) {
        *self.queue.lock() = Some(Queue::default());
    }

    /// Returns `None` on a standby.
    pub fn with<T>(&self, work: impl FnOnce(&mut Queue) -> T) -> Option<T> {
        self.queue.lock().as_mut().map(work)
    }

    pub fn add(&self, ids: impl IntoIterator<Item = Id>, priority: Priority) {
        if self
            .with(|queue| ids.into_iter().for_each(|id| queue.add(id, priority)))
            .is_some()
        {
            self.changed.notify_one();
        }
    }
}
