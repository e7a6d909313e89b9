//! The two kinds that this controller serves.

use flotilla_core::Kind;

pub const SERVING: &Kind = &Kind::custom("overseer.quanxiang.cloud.io", "v1alpha1", "Serving", "servings");
pub const OPERATION: &Kind = &Kind::custom("core.polyaxon.com", "v1", "Operation", "operations");
