//! The stable template and the one before it, each in a ControllerRevision. Only a Serving with a canary has them.
//!
//! They are children, as a backup drops the status, and the Serving has no room for two more templates.

use std::cmp::Reverse;
use std::sync::Arc;

use flotilla_core::marks::TEMPLATE;
use flotilla_core::{Child, Context, Kind, Object, Plan, Problem, Watch, kind, names};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::api::Spec;
use super::canary::{Orders, Scene};
use crate::workload::children;
use crate::workload::claim::SERVING_LABEL;

const KIND: &Kind = kind::CONTROLLER_REVISION;
/// Annotation that holds a revision's [`Data`] as JSON, unless that is too long for one. The field `data` is immutable
/// byte for byte, so a revision that a restore has spaced or escaped otherwise than Go does could never be adopted.
const DATA: &str = "flotilla.dev/stored-template";
const MAX_ANNOTATION_BYTES: usize = 200 << 10;

pub fn watch() -> Watch {
    Watch::fields(KIND, &["revision", "data"]).optional()
}

/// The index term of the Serving that a revision was made for. A restored Serving cannot know their names.
pub fn made_for(revision: &Object) -> Vec<String> {
    revision
        .label(SERVING_LABEL)
        .map(|serving| term(revision, serving))
        .into_iter()
        .collect()
}

fn term(object: &Object, serving: &str) -> String {
    format!("{}/{serving}", object.namespace())
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Data {
    /// The API group of the workload that it is a template for.
    workload: String,
    /// A pod's spec or a Knative template. It is absent if the template had left the spec and could not be copied.
    pub template: Option<Value>,
    /// It was copied from the workload, with the server's defaults and whatever others had added.
    pub is_copy: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct View {
    revision: i64,
    data: Data,
}

pub struct Revision {
    object: Arc<Object>,
    number: i64,
    pub data: Data,
}

impl Revision {
    pub fn fingerprint(&self) -> &str {
        self.object.annotation(TEMPLATE).unwrap_or_default()
    }
}

pub struct History {
    workload: &'static Kind,
    /// The newest first.
    revisions: Vec<Revision>,
    is_recorded: bool,
}

impl History {
    /// Adopts the revisions that a restore has brought, and reads those for this kind of workload.
    pub fn read(
        workload: &'static Kind,
        spec: &Spec,
        context: &Context<'_>,
        plan: &mut Plan,
    ) -> Result<Self, Problem> {
        let mut history = Self {
            workload,
            revisions: Vec::new(),
            is_recorded: false,
        };
        if spec.canary.is_none() {
            return Ok(history);
        }
        let term = term(
            context.resource(),
            &names::label_value(context.resource().name()),
        );
        let Some(found) = context
            .optional(|| context.find(KIND, &term))
            .last_known()?
        else {
            let message = "the controller may not list controllerrevisions, so a return to the previous template takes \
                           every step, and a deleted stable workload returns with spec.template";
            plan.warn("TemplatesNotStored", message);
            return Ok(history);
        };
        for object in found
            .iter()
            .filter_map(|found| children::adopt(KIND, found.name(), |_| true, context))
        {
            let View { revision, data } = object.view();
            let data = object
                .annotation(DATA)
                .and_then(|json| serde_json::from_str(json).ok())
                .unwrap_or(data);
            history
                .revisions
                .extend((data.workload == workload.group).then_some(Revision {
                    object,
                    number: revision,
                    data,
                }));
        }
        history
            .revisions
            .sort_by_key(|revision| Reverse(revision.number));
        Ok(Self {
            is_recorded: true,
            ..history
        })
    }

    pub fn latest(&self) -> Option<&Revision> {
        self.revisions.first()
    }

    pub fn get(&self, fingerprint: &str) -> Option<&Revision> {
        self.revisions
            .iter()
            .find(|revision| revision.fingerprint() == fingerprint)
    }

    /// The template that was stable before `stable`. One that was left by going back is newer, and so does not count.
    pub fn previous(&self, stable: &str) -> Option<&str> {
        self.revisions
            .get(self.position(stable).map_or(0, |position| position + 1))
            .map(Revision::fingerprint)
    }

    /// Keeps the stable template and the one before it, and stores the stable one once it has run or has a rival.
    /// A copy gives way to the spec's own template once the spec holds that again.
    /// `wanted` is the template in the spec, and `copy` reads the stable one from its workload: null if the workload
    /// no longer has it, and `None` if it cannot be read for now.
    pub fn record(
        &self,
        (scene, orders): (&Scene<'_>, &Orders),
        wanted: &Value,
        copy: impl FnOnce(&str) -> Option<Value>,
        context: &Context<'_>,
        plan: &mut Plan,
    ) {
        let position = scene
            .stable
            .as_ref()
            .and_then(|stable| self.position(&stable.template));
        self.revisions
            .iter()
            .skip(position.unwrap_or(0))
            .take(2)
            .for_each(|revision| plan.keep(&revision.object));
        let Some(stable) = scene.stable.as_ref().filter(|_| self.is_recorded) else {
            return;
        };
        let stored = self.get(&stable.template);
        // One pod is enough for the first, as from then on the next template is tried against it.
        let has_run = stable.ready.is_some() || (stable.is_available && self.revisions.is_empty());
        let (template, is_copy) = match (stored, stable.template == scene.wanted) {
            (Some(stored), true) if stored.data.is_copy => (wanted.clone(), false),
            (None, true) if has_run => (wanted.clone(), false),
            (None, false)
                if !orders.updates_stable
                    && let Some(copied) = copy(&stable.template) =>
            {
                (copied, true)
            }
            _ => return,
        };
        let serving = context.resource().name();
        // Numbered by the time, a revision that is made during a restore is newer than those that are yet to come back.
        let number = self
            .latest()
            .map_or(1, |latest| latest.number.saturating_add(1))
            .max(context.now().as_second());
        let data = json!(Data {
            workload: self.workload.group.to_owned(),
            template: Some(template),
            is_copy
        });
        let annotated = Some(data.to_string()).filter(|json| json.len() <= MAX_ANNOTATION_BYTES);
        // Only an annotation can change, so the copy of a very long template stays.
        if stored
            .is_some_and(|stored| stored.object.annotation(DATA).is_none() || annotated.is_none())
        {
            return;
        }
        let manifest = json!({
            "metadata": {
                "name": names::hashed(serving, &format!("{serving}/{}", stable.template)),
                "labels": {SERVING_LABEL: names::label_value(serving)},
                "annotations": {TEMPLATE: stable.template, DATA: annotated},
            },
            "revision": stored.map_or(number, |stored| stored.number),
            "data": if annotated.is_some() { json!({}) } else { data },
        });
        plan.apply(Child::new(KIND, manifest).part("history").optional());
    }

    fn position(&self, fingerprint: &str) -> Option<usize> {
        self.revisions
            .iter()
            .position(|revision| revision.fingerprint() == fingerprint)
    }
}
