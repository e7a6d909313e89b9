//! The reads of other objects that an operand can make.

use std::sync::Arc;

use flotilla_core::{Context, Kind, Object, Problem, Watch};

/// What the operands need of a [`Context`], without its lifetime.
pub trait Cluster {
    fn find(&self, watch: Watch, name: &str) -> Result<Option<Arc<Object>>, Problem>;
    fn child(&self, kind: &'static Kind, name: &str) -> Result<Option<Arc<Object>>, Problem>;
    fn is_taken(&self, kind: &'static Kind, namespace: &str, name: &str) -> bool;
}

impl Cluster for Context<'_> {
    fn find(&self, watch: Watch, name: &str) -> Result<Option<Arc<Object>>, Problem> {
        Ok(self
            .watch(watch.field_selector(format!("metadata.name={name}")))?
            .pop())
    }

    fn child(&self, kind: &'static Kind, name: &str) -> Result<Option<Arc<Object>>, Problem> {
        Context::child(self, kind, name)
    }

    fn is_taken(&self, kind: &'static Kind, namespace: &str, name: &str) -> bool {
        Context::is_taken(self, kind, namespace, name)
    }
}
