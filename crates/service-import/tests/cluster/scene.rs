//! A running controller, and what the tests ask of the cluster around it.

use std::ops::Deref;

use flotilla_core::shapes::json::{items, text};
use flotilla_core::{Kind, kind};
use flotilla_e2e::conformance::Stage;
use flotilla_e2e::{Cluster, Controller, Handle, eventually, merged, sandbox};
use serde_json::{Value, json};

use crate::{CONTROL, SLICE, example, subject};

pub const ISTIO: [&Kind; 3] = [
    kind::SERVICE_ENTRY,
    kind::DESTINATION_RULE,
    kind::VIRTUAL_SERVICE,
];
pub const OUR_FINALIZER: &str = "networking.kubeslice.io/serviceimport-finalizer";
pub const DNS_FINALIZER: &str = "networking.kubeslice.io/dns-finalizer";

pub struct Scene {
    pub controller: Controller,
    stage: Stage,
}

impl Deref for Scene {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.stage.cluster
    }
}

impl Scene {
    /// Restarts the controller at rest, and waits until it has this many imports ready.
    #[track_caller]
    pub fn assert_restart_writes_nothing(&mut self, imports: f64) {
        self.controller.wait_until_quiet();
        self.controller = subject().start(self);
        subject().wait_until_ready(&self.controller, imports);
        let requests = self.controller.wait_until_quiet();
        assert_eq!(requests.iter().find(|request| request.is_write()), None);
    }

    /// `prepare` runs before the controller starts.
    pub fn test<T>(prepare: impl FnOnce(&Cluster) -> T, body: impl FnOnce(&mut Self, T)) {
        sandbox::test(|| {
            let stage = subject().stage();
            let prepared = prepare(&stage.cluster);
            body(
                &mut Self {
                    controller: subject().start(&stage.cluster),
                    stage,
                },
                prepared,
            );
        });
    }

    /// The specs of all Istio objects, and of the Services, by `KIND NAMESPACE/NAME`.
    pub fn specs(&self) -> Value {
        let objects = ISTIO
            .into_iter()
            .chain([kind::SERVICE])
            .flat_map(|kind| self.list(kind, ""));
        objects
            .filter(|object| object["metadata"]["name"] != "kubernetes")
            .map(spec_by_place)
            .collect()
    }

    /// Waits until the cluster has just what `render` makes of this import and its Slice, as if both were new.
    #[track_caller]
    pub fn wait_until_as_if_new(&self, import: &Handle) {
        let import = import.get();
        let inputs = [
            self.object(SLICE, CONTROL, text(&import["spec"]["slice"]))
                .get(),
            import,
        ];
        let file = sandbox::scratch_dir().join("inputs.json");
        std::fs::write(
            &file,
            json!({"apiVersion": "v1", "kind": "List", "items": inputs}).to_string(),
        )
        .unwrap();
        let rendered = flotilla_e2e::output_of(
            std::process::Command::new(subject().binary)
                .args(["render", "-f"])
                .arg(file),
        );
        let wanted: Value = flotilla_e2e::documents(&rendered)
            .into_iter()
            .map(spec_by_place)
            .collect();
        eventually(&format!("{wanted:#}"), || {
            Some(self.specs())
                .filter(|seen| *seen != wanted)
                .map_or(Ok(()), Err)
        });
    }

    /// The hosts that a route leads to.
    pub fn targets(&self, namespace: &str, name: &str) -> Vec<String> {
        let route = self
            .object(kind::VIRTUAL_SERVICE, namespace, name)
            .find()
            .unwrap_or_default();
        items(&route["spec"]["http"][0]["route"])
            .map(|to| text(&to["destination"]["host"]).to_owned())
            .collect()
    }
}

fn spec_by_place(object: Value) -> (String, Value) {
    let (kind, metadata) = (text(&object["kind"]), &object["metadata"]);
    let spec = if kind == "Service" {
        &object["spec"]["ports"]
    } else {
        &object["spec"]
    };
    (
        format!(
            "{kind} {}/{}",
            text(&metadata["namespace"]),
            text(&metadata["name"])
        ),
        spec.clone(),
    )
}

pub fn set_gateways(cluster: &Cluster, kind: &str, egress: bool) {
    let gateways = json!({"gatewayType": kind, "egress": {"enabled": egress}});
    cluster
        .object(SLICE, CONTROL, "blue")
        .set_status(json!({"sliceConfig": {"externalGatewayConfig": gateways}}));
}

pub fn with_egress(cluster: &Cluster) {
    set_gateways(cluster, "istio", true);
}

/// The pod `name`, under a host that starts with `host`.
pub fn endpoint(name: &str, host: &str) -> Value {
    json!({"name": name, "clusterId": "east", "dnsName": format!("{host}.slice.local"), "ip": "10.77.2.10", "port": 8080})
}

/// An import with a host of its own, and one endpoint, the pod `web-0`.
pub fn import(namespace: &str, name: &str) -> Value {
    let own = json!({
        "metadata": {"namespace": namespace, "name": name},
        "spec": {"dnsName": format!("{name}.{namespace}.svc.slice.local")},
        "status": {"endpoints": [endpoint("web-0", &format!("web-0.{name}.{namespace}"))]},
    });
    merged(example(1), &own)
}

#[track_caller]
pub fn wait_for_state(import: &Handle, state: &str) {
    import.wait(&format!("to be {state}"), |now| {
        now["status"]["importStatus"] == state
    });
}

pub fn names_in_control(cluster: &Cluster) -> Vec<String> {
    let objects = ISTIO
        .into_iter()
        .flat_map(|kind| cluster.list(kind, CONTROL));
    objects
        .map(|object| text(&object["metadata"]["name"]).to_owned())
        .collect()
}
