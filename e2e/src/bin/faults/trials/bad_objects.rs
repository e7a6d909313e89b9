//! Resources at and past each stated limit, and generated ones that the schema accepts.

use fastrand::Rng;
use flotilla_core::shapes::json::{self, items, text};
use flotilla_e2e::{eventually, merged, path_of};
use serde_json::{Value, json};

use crate::lifecycle::{Lifecycle, Phase, QUIET};
use crate::schema;
use crate::trial::Trial;

const BATCHES: u64 = 5;
const BATCH: usize = 20;

struct Limit {
    kind: &'static str,
    name: &'static str,
    field: &'static str,
    most: usize,
    item: fn(usize) -> Value,
    /// A merge patch that makes room for the field.
    context: fn() -> Value,
}

const fn limit(
    kind: &'static str,
    field: &'static str,
    most: usize,
    item: fn(usize) -> Value,
) -> Limit {
    Limit {
        kind,
        name: field,
        field,
        most,
        item,
        context: || json!({}),
    }
}

const LIMITS: [Limit; 7] = [
    Limit {
        context: || json!({"spec": {"route": {"istioGateways": ["edge/public"]}}}),
        ..limit(
            "Serving",
            "spec.canary.steps",
            100,
            |n| json!({"weight": (n + 1).min(100)}),
        )
    },
    Limit {
        context: || json!({"spec": {"readinessProbe": null}}),
        ..limit("ExternalService", "spec.ips", 1000, |n| json!(address(n)))
    },
    Limit {
        context: || json!({"spec": {"port": null, "ports": [{"name": "web", "port": 1}]}}),
        ..limit(
            "ExternalService",
            "spec.ports",
            100,
            |n| json!({"name": format!("p{n}"), "port": n + 1}),
        )
    },
    limit(
        "ServiceImport",
        "spec.ports",
        100,
        |n| json!({"name": format!("http-{n}"), "containerPort": n + 1}),
    ),
    limit("ServiceImport", "spec.aliases", 100, |n| {
        json!(format!("alias-{n}.example.com"))
    }),
    limit("ServiceImport", "status.endpoints", 1000, endpoint),
    Limit {
        name: "destinations",
        context: || {
            let port = |number| json!({"name": format!("tcp-{number}"), "containerPort": number});
            json!({"spec": {"ports": (1..=50).map(port).collect::<Value>()}})
        },
        ..limit("ServiceImport", "status.endpoints", 100, endpoint)
    },
];

fn endpoint(n: usize) -> Value {
    let (name, host) = (format!("pod-{n}"), format!("pod-{n}.slice.local"));
    json!({"name": name, "clusterId": "east", "dnsName": host, "ip": address(n), "port": 80})
}

fn address(n: usize) -> String {
    format!("10.77.{}.{}", 10 + n / 250, 1 + n % 250)
}

pub fn trials(lifecycle: &Lifecycle<'_>) -> Vec<Trial> {
    let limits = LIMITS
        .iter()
        .filter(|limit| limit.kind == lifecycle.fixture.kind.name);
    let limits = limits.map(|limit| {
        Trial::new(format!("limit-{}", limit.name), move |lifecycle| {
            exceed(lifecycle, limit)
        })
        .slow()
    });
    let batch = |batch| {
        Trial::new(format!("generated-{batch}"), move |lifecycle| {
            generate(lifecycle, batch)
        })
    };
    limits.chain((1..=BATCHES).map(batch)).collect()
}

/// A resource at the limit is served. With one more item the API server or the controller refuses it, and no child changes.
fn exceed(lifecycle: &Lifecycle<'_>, limit: &Limit) {
    let with = |count: usize, mut resource: Value| {
        schema::set(
            &mut resource,
            limit.field,
            (0..count).map(limit.item).collect(),
        );
        resource
    };
    let await_ready = |wanted: f64| {
        lifecycle
            .controller
            .wait_for_metric("flotilla_resources", &[r#"ready="true""#], |ready| {
                ready == wanted
            });
        lifecycle.wait_for_quiet(3 * QUIET);
        // A pass that writes a thousand children may pause for longer than that, if the API server does.
        lifecycle.wait_for("the pass to end", || {
            let depth = lifecycle.controller.metric("flotilla_queue_depth", &[]);
            (depth == 0.0).then_some(()).ok_or(depth)
        });
    };
    let created = lifecycle
        .cluster
        .create(&with(
            limit.most,
            merged(lifecycle.fixture.resource.clone(), &(limit.context)()),
        ))
        .get();
    await_ready(1.0);
    let served = lifecycle.state().children();

    let path = lifecycle
        .fixture
        .kind
        .path("default", text(&created["metadata"]["name"]));
    let path = if limit.field.starts_with("status") {
        path + "/status"
    } else {
        path
    };
    match lifecycle
        .cluster
        .request("PATCH", &path, Some(&with(limit.most + 1, json!({}))))
    {
        Ok(_) => {
            await_ready(0.0);
            lifecycle.resource.wait_for_event(&[
                "Warning",
                limit.field.rsplit('.').next().unwrap_or_default(),
            ]);
        }
        Err(error) => assert!(
            matches!(&error, kube::Error::Api(status) if status.code == 422),
            "{error}"
        ),
    }
    assert_eq!(lifecycle.state().children().compare(&served), Ok(()));
    lifecycle.end();
}

/// No generated resource may make the controller panic, or leave anything behind.
fn generate(lifecycle: &Lifecycle<'_>, batch: u64) {
    let schema = lifecycle.schema();
    let (fields, mut rng) = (
        schema::fields(&schema),
        Rng::with_seed(lifecycle.seed * BATCHES + batch),
    );
    // The count of replicas is generated too, so a quota limits the pods.
    let spec = json!({"hard": {"pods": "5"}});
    let quota = lifecycle
        .cluster
        .create(&json!({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "pods"}, "spec": spec}));
    let (collection, logged) = (
        lifecycle.fixture.kind.collection_path("default"),
        lifecycle.whole_log().len(),
    );
    for _ in 0..BATCH {
        let resource = eventually("a resource that the schema accepts", || {
            let mut resource = lifecycle.fixture.resource.clone();
            for _ in 0..rng.usize(1..=2 + fields.len() / 8) {
                let field = &fields[rng.usize(..fields.len())];
                schema::set(&mut resource, &field.path, any(&field.schema, &mut rng));
            }
            lifecycle
                .cluster
                .request("POST", &format!("{collection}?dryRun=All"), Some(&resource))
                .map(|_| resource)
        });
        lifecycle.await_pass(|| lifecycle.cluster.create(&resource));
        let status = write_any_status(lifecycle, &schema, &mut rng);
        lifecycle.wait_for_quiet(QUIET / 3);
        let has_panicked = lifecycle.whole_log()[logged..].contains("panicked");
        assert!(
            !has_panicked,
            "the controller panicked on {resource} with {status}"
        );
        lifecycle.resource.delete_if_there();
        lifecycle.resource.wait_to_go();
    }
    quota.delete();
    lifecycle.expect_as_after(Phase::Deletion);
}

/// Where the fixture comes with a status, another program writes those fields, and they are input too.
fn write_any_status(lifecycle: &Lifecycle<'_>, schema: &Value, rng: &mut Rng) -> Value {
    let (fixture, schemas) = (
        &lifecycle.fixture.resource,
        &schema["properties"]["status"]["properties"],
    );
    let path = path_of(lifecycle.fixture.kind, fixture) + "/status";
    eventually("a status that the schema accepts", || {
        let status = json::fields(&fixture["status"])
            .map(|(name, _)| (name.clone(), any(&schemas[name], rng)));
        let patch = json!({"status": status.collect::<serde_json::Map<_, _>>()});
        lifecycle
            .cluster
            .request("PATCH", &path, Some(&patch))
            .map(|_| patch)
    })
}

/// A value of this schema's type, and most often an awkward one.
fn any(schema: &Value, rng: &mut Rng) -> Value {
    let pick = |choices: &Value, rng: &mut Rng| {
        rng.choice(items(choices).collect::<Vec<_>>())
            .cloned()
            .unwrap_or_default()
    };
    let numbers = json!([0, 1, -1, 80, 65_536, i32::MAX, i32::MIN, i64::MAX]);
    let texts = json!([
        "",
        "a",
        "A_b",
        "é☃",
        "*",
        "/",
        "../..",
        "a\nb",
        "10.77.1.10",
        "::",
        "100%",
        "a=b,c",
        "a".repeat(64),
        "é".repeat(300)
    ]);
    match text(&schema["type"]) {
        _ if schema["enum"].is_array() => pick(&schema["enum"], rng),
        "boolean" => rng.bool().into(),
        "integer" => pick(&numbers, rng),
        "string" => pick(&texts, rng),
        "array" => (0..rng.usize(..3))
            .map(|_| any(&schema["items"], rng))
            .collect(),
        "object" if schema["properties"].is_object() => {
            let is_required =
                |name: &str| items(&schema["required"]).any(|required| required == name);
            let chosen: Vec<_> = schema::properties(schema)
                .filter(|(name, _)| is_required(name) || rng.bool())
                .collect();
            chosen
                .into_iter()
                .map(|(name, inner)| (name.clone(), any(inner, rng)))
                .collect()
        }
        "object" if schema["additionalProperties"].is_object() => {
            json!({text(&pick(&texts, rng)): any(&schema["additionalProperties"], rng)})
        }
        // Most of what a schema leaves open is a pod.
        "object" => {
            let mut part = || {
                any(
                    &json!({"type": rng.choice(["string", "integer", "array", "boolean"])}),
                    rng,
                )
            };
            let container = json!({"name": "a", "image": "a", "ports": [{"containerPort": part()}], "env": [{"name": part()}]});
            pick(
                &json!([{}, {"containers": part()}, {"containers": [part()]}, {"containers": [container], "volumes": part()}]),
                rng,
            )
        }
        _ => pick(if rng.bool() { &numbers } else { &texts }, rng),
    }
}
