//! What a resource names beyond itself: images, and the user's objects. Each of those objects has its own watch, so
//! the state recovers as soon as it is created.

use std::collections::BTreeMap;

use flotilla_core::shapes::quantity;
use flotilla_core::{Kind, Problem, kind, names};
use serde_json::json;

use super::cluster::Cluster;
use crate::api::Operand;
use crate::image;

#[derive(Clone, Copy)]
pub struct Lookup<'a> {
    /// The namespace of the operands.
    pub namespace: &'a str,
    /// The variables that name an image for a section that gives none.
    pub default_images: &'a BTreeMap<String, String>,
    pub cluster: &'a dyn Cluster,
}

/// One section of a spec, with its image resolved.
pub struct Section<'a> {
    pub operand: &'a Operand,
    pub image: String,
    field: &'static str,
}

impl<'a> Section<'a> {
    /// `field` is its path below `spec`, which is empty for the spec itself.
    pub fn new(field: &'static str, operand: &'a Operand, image: String) -> Result<Self, Problem> {
        let resources = format!("{}.resources", path(field));
        quantity::check_resources(&resources, &json!(operand.resources))?;
        image::check(&image).map_err(|cause| invalid(field, cause))?;
        Ok(Self {
            operand,
            image,
            field,
        })
    }

    /// For an image that is built for each OS or kernel. One that is pinned by its digest stays as it is.
    pub fn built_for(self, suffix: &str) -> Result<Self, Problem> {
        if image::is_pinned(&self.image) {
            return Ok(self);
        }
        Self::new(self.field, self.operand, format!("{}-{suffix}", self.image))
    }
}

impl Lookup<'_> {
    /// `variable` is the controller's own, which names the image when the section at `field` does not.
    pub fn section<'s>(
        &self,
        field: &'static str,
        operand: &'s Operand,
        variable: &str,
    ) -> Result<Section<'s>, Problem> {
        let image = image::reference(operand, variable, self.default_images)
            .map_err(|cause| invalid(field, cause))?;
        Section::new(field, operand, image)
    }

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

fn path(field: &str) -> String {
    match field {
        "" => "spec".to_owned(),
        field => format!("spec.{field}"),
    }
}

fn invalid(field: &str, cause: String) -> Problem {
    Problem::invalid(&path(field), cause)
}
