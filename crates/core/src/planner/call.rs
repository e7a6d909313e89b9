//! Calls that change something outside Kubernetes. They are listed in the plan, and run as observers do.

use std::hash::Hash;

use super::context::Context;
use super::observer::{Observer, Publisher, TaskKey};
use super::plan::{Plan, PlannedCall};

/// A request to another system. What only looks, such as a probe, is an [`Observer`].
pub trait Call: Send + 'static {
    type Answer: Clone + PartialEq + Send + Sync + 'static;

    /// While plans list a call of the same identity, it is not started again.
    fn identity(&self) -> impl Hash;

    /// One line for `diff`. It must not contain a credential.
    fn describe(&self) -> String;

    /// Makes the call, with any retries, and publishes each answer. The runtime does not poll the future past the
    /// lease's write deadline, so it must not leave the sending to a task of its own.
    fn run(self, publisher: Publisher<Self::Answer>) -> impl Future<Output = ()> + Send;
}

impl<S> Plan<S> {
    /// Lists a call, and returns its latest answer. The call runs in the background, each new answer plans the
    /// resource again, and the first plan that leaves the call out cancels it. A paused resource makes no calls.
    ///
    /// Answers do not outlive the process, so record one on the resource if the call must not be made again.
    pub fn call<C: Call>(&mut self, call: C, context: &Context<'_>) -> Option<C::Answer> {
        let (description, task) = (call.describe(), CallTask(call));
        self.calls.push(PlannedCall {
            task: TaskKey::of(&task),
            description,
        });
        context.observations.borrow_mut().read(task, true)
    }
}

struct CallTask<C>(C);

impl<C: Call> Observer for CallTask<C> {
    type Report = C::Answer;

    fn identity(&self) -> impl Hash {
        self.0.identity()
    }

    fn run(self, publisher: Publisher<C::Answer>) -> impl Future<Output = ()> + Send {
        self.0.run(publisher)
    }
}
