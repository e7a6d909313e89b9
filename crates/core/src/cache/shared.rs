//! The cache as informers and passes share it.

use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::Value;

use super::stores::Cache;
use crate::k8s::{Id, Kind, Object, marks};

pub(crate) struct SharedCache {
    /// The value of our label on children.
    pub controller: &'static str,
    cache: Mutex<Cache>,
    wake: Box<dyn Fn(Vec<Id>) + Send + Sync>,
}

impl SharedCache {
    /// `wake` is called with the resources that each change concerns.
    pub fn new(cache: Cache, wake: impl Fn(Vec<Id>) + Send + Sync + 'static) -> Self {
        Self {
            controller: cache.controller,
            cache: Mutex::new(cache),
            wake: Box::new(wake),
        }
    }

    /// Runs `work` under the lock, and then wakes the resources that its changes concern.
    pub fn with<T>(&self, work: impl FnOnce(&mut Cache) -> T) -> T {
        let mut cache = self.cache.lock();
        let result = work(&mut cache);
        let woken = cache.take_woken();
        drop(cache);
        if !woken.is_empty() {
            (self.wake)(woken);
        }
        result
    }

    pub fn get(&self, id: &Id) -> Option<Arc<Object>> {
        self.cache.lock().get(id)
    }

    /// Caches the response to a write, so that no later plan sees what was there before it.
    pub fn remember(&self, kind: &'static Kind, response: Value) -> Option<Arc<Object>> {
        self.with(|cache| cache.put_managed(kind, response))
    }

    /// Drops an object from the declared stores, without waiting for a watch to say that it has gone. The other stores
    /// keep it, because plans use those to wait until someone else's pod has really ended.
    pub fn forget(&self, object: &Object) {
        self.with(|cache| {
            for id in cache.stores_of(object.kind, |_, store| store.is_declared) {
                cache.remove(&id, &object.key, object.version);
            }
        });
    }

    /// The label selector for the objects that our watches of children do not see.
    pub fn without_our_label(&self) -> String {
        format!("{}!={}", marks::CONTROLLER, self.controller)
    }
}
