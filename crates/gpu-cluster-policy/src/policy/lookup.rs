//! The user's objects that a policy names. Each has its own watch, so the state recovers as soon as it is created.

use flotilla_core::{Kind, Problem, kind, names};

use super::setup::Setup;

impl Setup<'_> {
    /// The sorted keys of the ConfigMap that `field` names.
    pub fn config_map(&self, field: &str, name: &str) -> Result<Vec<String>, Problem> {
        self.require(field, kind::CONFIG_MAP, name, || {
            self.cluster.config_map_keys(self.namespace, name)
        })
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

    /// Checks that a Secret exists, without reading its data.
    pub fn require_secret(&self, field: &str, name: &str) -> Result<(), Problem> {
        self.require(field, kind::SECRET, name, || {
            self.cluster.secret(self.namespace, name)
        })
        .map(drop)
    }

    fn require<T>(
        &self,
        field: &str,
        kind: &Kind,
        name: &str,
        read: impl FnOnce() -> Result<Option<T>, Problem>,
    ) -> Result<T, Problem> {
        if !names::is_subdomain(name) {
            return Err(invalid(field, format!("{name:?} cannot name a {kind}")));
        }
        read()?.ok_or_else(|| {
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
