//! Carries plans out on a list of objects under a clock of its own, so that a test can see when each write comes.

use std::collections::BTreeMap;

use flotilla_core::shapes::json::text;
use jiff::{SignedDuration, Timestamp};

use crate::plan::tests::*;

pub const WAITS: Waits = Waits {
    switch: SignedDuration::from_secs(2),
    drain: SignedDuration::from_secs(15),
};

/// Objects by `KIND NAMESPACE/NAME`.
pub type State = BTreeMap<String, Value>;

pub struct Timeline {
    pub import: Value,
    /// The Slices, and other people's objects.
    pub inputs: Vec<Value>,
    pub objects: State,
    /// The state after each plan that changed it, with its second.
    pub history: Vec<(i64, State)>,
    now: i64,
}

impl Timeline {
    pub fn new(gateways: Value, import: Value) -> Self {
        Self::among(vec![slice(gateways)], import)
    }

    /// With the import's first objects in place, and no history.
    pub fn among(inputs: Vec<Value>, import: Value) -> Self {
        let mut timeline = Self {
            import,
            inputs,
            objects: State::new(),
            history: Vec::new(),
            now: 0,
        };
        timeline.run_for(0);
        timeline.forget();
        timeline
    }

    pub fn set_gateways(&mut self, gateways: Value) {
        self.inputs[0] = slice(gateways);
    }

    pub fn patch(&mut self, patch: &Value) {
        self.import = merged(self.import.take(), patch);
    }

    /// Starts the history, and the clock, again.
    pub fn forget(&mut self) {
        self.history = vec![(0, self.objects.clone())];
        self.now = 0;
    }

    /// Plans now, and then only when a plan asks to be woken.
    pub fn run_for(&mut self, seconds: i64) {
        let end = self.now + seconds;
        while let Some(next) = self.settle().filter(|next| *next <= end) {
            assert!(next > self.now, "it asks to be woken in the past");
            self.now = next;
        }
        self.now = end;
    }

    /// What has changed beside annotations, as in `2: ~VirtualService default/ledger`.
    pub fn changes(&self) -> Vec<String> {
        let mut changes = Vec::new();
        for ((_, before), (second, after)) in self.history.iter().zip(&self.history[1..]) {
            for (place, object) in after {
                match before.get(place) {
                    None => changes.push(format!("{second}: +{place}")),
                    Some(old) if old["spec"] != object["spec"] => {
                        changes.push(format!("{second}: ~{place}"))
                    }
                    Some(_) => {}
                }
            }
            let gone = before.keys().filter(|place| !after.contains_key(*place));
            changes.extend(gone.map(|place| format!("{second}: -{place}")));
        }
        changes
    }

    fn settle(&mut self) -> Option<i64> {
        for _ in 0..8 {
            let (before, requeue_at) = (self.objects.clone(), self.step());
            if self.objects == before {
                return requeue_at;
            }
            self.history.push((self.now, self.objects.clone()));
        }
        panic!("the plans do not settle: {:#?}", self.changes());
    }

    fn step(&mut self) -> Option<i64> {
        let cluster = Preview::new(ImportPlanner {
            waits: WAITS,
            ..Default::default()
        })
        .with(self.inputs.iter().chain(self.objects.values()).cloned())
        .at(Timestamp::from_second(self.now).unwrap());
        let plan = cluster.plan(&self.import).unwrap();
        let described = plan.describe();
        assert_eq!(described["ready"], true, "{}", described["message"]);
        for action in items(&described["actions"]) {
            let object = self.objects.get_mut(text(&action["edit"])).unwrap();
            *object = merged(
                object.take(),
                &serde_json::from_str(text(&action["patch"])).unwrap(),
            );
        }
        let mut old = std::mem::take(&mut self.objects);
        for object in objects(&plan) {
            let place = format!("{} {}", text(&object["kind"]), Key::of(&object["metadata"]));
            // An apply leaves the annotation that an edit wrote.
            let unused = old
                .remove(&place)
                .map(|mut old| old["metadata"]["annotations"][waits::UNUSED_SINCE].take());
            let owner = "networking.kubeslice.io/ServiceImport/default/ledger/ledger";
            let annotations = json!({"flotilla.dev/owner": owner, waits::UNUSED_SINCE: unused});
            let marks = json!({"labels": {"flotilla.dev/controller": "service-import"}, "annotations": annotations});
            self.objects
                .insert(place, merged(object, &json!({"metadata": marks})));
        }
        self.objects.extend(
            old.into_iter()
                .filter(|(place, _)| items(&described["kept"]).any(|kept| kept == place)),
        );
        text(&described["requeueAt"])
            .parse()
            .ok()
            .map(Timestamp::as_second)
    }
}
