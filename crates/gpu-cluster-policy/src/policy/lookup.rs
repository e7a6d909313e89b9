//! The user's objects that a policy names. Each has a watch of its own, so that its arrival mends the state at once.

use std::sync::Arc;

use flotilla_core::shapes::json::fields;
use flotilla_core::{Kind, Object, Problem, Watch, kind, names};

use super::setup::Setup;

impl Setup<'_> {
    /// The sorted keys of the ConfigMap that `field` names.
    pub fn config_map(&self, field: &str, name: &str) -> Result<Vec<String>, Problem> {
        let watch = Watch::fields(kind::CONFIG_MAP, &["data", "binaryData"]);
        let body = self.named(field, kind::CONFIG_MAP, watch, name)?.body();
        let mut keys: Vec<String> = fields(&body["data"])
            .chain(fields(&body["binaryData"]))
            .map(|(key, _)| key.clone())
            .collect();
        keys.sort();
        Ok(keys)
    }

    /// A pod that mounts a key which is not there never starts.
    pub fn require_keys(&self, field: &str, name: &str, wanted: &[&str]) -> Result<(), Problem> {
        let keys = self.config_map(field, name)?;
        match wanted
            .iter()
            .find(|wanted| !keys.iter().any(|key| key == *wanted))
        {
            Some(key) => Err(invalid(
                field,
                format!("ConfigMap {}/{name} has no key {key}", self.namespace),
            )),
            None => Ok(()),
        }
    }

    /// Only its name is read.
    pub fn require_secret(&self, field: &str, name: &str) -> Result<(), Problem> {
        self.named(field, kind::SECRET, Watch::metadata(kind::SECRET), name)
            .map(drop)
    }

    fn named(
        &self,
        field: &str,
        kind: &Kind,
        watch: Watch,
        name: &str,
    ) -> Result<Arc<Object>, Problem> {
        if !names::is_subdomain(name) {
            return Err(invalid(field, format!("{name:?} cannot name a {kind}")));
        }
        let found = self
            .cluster
            .find(watch.only_in(self.namespace).keys_starting(&[]), name)?;
        found.ok_or_else(|| {
            invalid(
                field,
                format!("{kind} {}/{name} does not exist", self.namespace),
            )
        })
    }
}

fn invalid(field: &str, cause: String) -> Problem {
    Problem::invalid(&format!("spec.{field}"), cause)
}
