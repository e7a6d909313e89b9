use serde::Deserialize;
use serde_json::{Value, json};

use super::manifest::Manifest;
use super::simulation::Simulation;
use crate::cache::Source;
use crate::k8s::{Id, Key, Kind, Metadata, Problem, kind, reason};
use crate::planner::{Child, Context, Declaration, Plan, Planner, Registered};

const OWNER: &Kind = &Kind::custom("test.flotilla.dev", "v1", "Owner", "owners");

/// Plans a ConfigMap for each item of its resource's list.
struct Stager;

#[derive(Deserialize)]
struct Stages {
    children: Vec<(String, u8)>,
}

impl Planner for Stager {
    type Resource = Stages;
    type Status = ();

    fn declare(&self) -> Declaration {
        Declaration::for_resource(OWNER)
            .owns(Source::<Metadata>::children(kind::CONFIG_MAP))
            .owns(Source::<Metadata>::children(kind::SERVICE))
    }

    fn plan(&self, resource: &Stages, _: &Context<'_>) -> Result<Plan, Problem> {
        let mut plan = Plan::default();
        for (name, stage) in &resource.children {
            plan.apply(
                Child::new(kind::CONFIG_MAP, json!({"metadata": {"name": name}})).stage(*stage),
            );
        }
        Ok(plan)
    }
}

fn manifest(kind: &'static Kind, object: &Value) -> Manifest {
    let id = Id {
        kind,
        key: Key::of(&object["metadata"]),
    };
    Manifest {
        id,
        source: "test".into(),
        is_served: kind == OWNER,
        json: object.to_string().into(),
    }
}

fn resource(children: Value) -> Manifest {
    manifest(
        OWNER,
        &json!({"metadata": {"namespace": "ns", "name": "a", "uid": "ours"}, "children": children}),
    )
}

fn owned() -> Value {
    json!([{"apiVersion": OWNER.api_version(), "kind": "Owner", "name": "a", "uid": "ours", "controller": true}])
}

/// Simulates a resource whose child `last` is planned before `first` and has a later stage. `existing` is the metadata
/// of a ConfigMap that is in the place of `first`. Returns the children's names, and the reasons of the problems.
async fn simulate(existing: Option<Value>) -> (Vec<String>, Vec<&'static str>) {
    let resource = resource(json!([["last", 1], ["first", 0]]));
    let existing = existing.map(|metadata| {
        let named = flotilla_e2e::merged(metadata, &json!({"namespace": "ns", "name": "first"}));
        manifest(kind::CONFIG_MAP, &json!({"metadata": named}))
    });
    let manifests: Vec<_> = existing.into_iter().chain([resource]).collect();
    let forecast = Simulation::offline("test", &[Registered::new(Stager)])
        .run(&manifests)
        .await
        .remove(0);
    let names = forecast
        .children
        .iter()
        .map(|child| child.desired.id.key.name.to_string());
    (
        names.collect(),
        forecast
            .problems
            .iter()
            .map(|problem| problem.reason)
            .collect(),
    )
}

#[tokio::test]
async fn every_stage_is_shown_in_the_order_of_the_plan() {
    assert_eq!(
        simulate(None).await,
        (vec!["last".to_owned(), "first".to_owned()], vec![])
    );
}

#[tokio::test]
async fn a_clash_holds_back_the_later_stages_as_it_does_in_a_cluster() {
    assert_eq!(
        simulate(Some(json!({}))).await,
        (vec![], vec![reason::NAME_CONFLICT])
    );
}

#[tokio::test]
async fn a_deletion_in_progress_holds_back_no_stage() {
    let deleting = json!({"ownerReferences": owned(), "deletionTimestamp": "2026-01-01T00:00:00Z"});
    assert_eq!(
        simulate(Some(deleting)).await,
        (vec!["last".to_owned()], vec![reason::PROGRESSING])
    );
}

#[tokio::test]
async fn pruned_children_are_shown_in_the_order_of_their_kinds() {
    let child = json!({"metadata": {"namespace": "ns", "name": "old", "ownerReferences": owned()}});
    let manifests = [
        manifest(kind::SERVICE, &child),
        manifest(kind::CONFIG_MAP, &child),
        resource(json!([])),
    ];
    let forecast = Simulation::offline("test", &[Registered::new(Stager)])
        .run(&manifests)
        .await
        .remove(0);
    assert_eq!(
        Vec::from_iter(forecast.removed.iter().map(|child| child.kind)),
        [kind::CONFIG_MAP, kind::SERVICE]
    );
}

#[tokio::test]
async fn a_child_that_is_made_once_is_shown_although_a_later_round_waits_for_a_watch() {
    struct Once;

    impl Planner for Once {
        type Resource = Stages;
        type Status = ();

        fn declare(&self) -> Declaration {
            Stager.declare()
        }

        fn plan(&self, _: &Stages, context: &Context<'_>) -> Result<Plan, Problem> {
            let mut plan = Plan::default();
            match context.child(&Source::<Metadata>::children(kind::CONFIG_MAP), "once")? {
                Some(made) => context
                    .list(&Source::<Metadata>::new(kind::POD))
                    .map(|_| plan.keep(&made.meta))?,
                None => plan.apply(
                    Child::new(kind::CONFIG_MAP, json!({"metadata": {"name": "once"}})).once(),
                ),
            }
            Ok(plan)
        }
    }

    let forecast = Simulation::offline("test", &[Registered::new(Once)])
        .run(&[resource(json!([]))])
        .await
        .remove(0);
    assert_eq!(
        Vec::from_iter(
            forecast
                .children
                .iter()
                .map(|child| &*child.desired.id.key.name)
        ),
        ["once"]
    );
}
