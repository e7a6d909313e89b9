//! The service-import controller on a real API server.

mod changes;
mod exporter;
mod gateway;
mod limits;
mod modes;
mod multicluster;
mod neighbours;
mod recorded;
mod restores;
mod scene;
mod switching;
mod takeover;
mod watches;

use flotilla_core::kind;
use flotilla_e2e::conformance::{Edit, Subject};
use flotilla_e2e::fleet::{SERVICE_IMPORT, SLICE};
use flotilla_e2e::{conformance_tests, documents};
use serde_json::{Value, json};

const CONTROL: &str = "kubeslice-system";

/// The Slice, and then the import.
fn example(index: usize) -> Value {
    documents(include_str!("../../../../examples/service-import.yaml")).remove(index)
}

fn subject() -> Subject {
    let edit = |kind, name, patch| Edit {
        kind,
        namespace: "default",
        name,
        patch,
    };
    Subject {
        binary: env!("CARGO_BIN_EXE_flotilla-service-import"),
        kind: SERVICE_IMPORT,
        env: &[
            ("FLOTILLA_SWITCH_WAIT", "50ms"),
            ("FLOTILLA_DRAIN_WAIT", "100ms"),
        ],
        needs: &[
            SLICE,
            kind::DESTINATION_RULE,
            kind::SERVICE_ENTRY,
            kind::VIRTUAL_SERVICE,
        ],
        prepare: |cluster| {
            cluster.namespace(CONTROL);
            Box::new(cluster.create(&example(0)))
        },
        resource: example(1),
        children: vec![
            edit(
                kind::SERVICE,
                "good",
                json!([{"op": "replace", "path": "/spec/ports/0/port", "value": 81}]),
            ),
            edit(
                kind::SERVICE_ENTRY,
                "ledger-0-east",
                json!({"metadata": {"labels": {"kubeslice-slice": null}}, "spec": {"hosts": ["other.example.com"]}}),
            ),
            edit(
                kind::VIRTUAL_SERVICE,
                "good",
                json!([{"op": "replace", "path": "/spec/http/0/route/0/weight", "value": 99}]),
            ),
        ],
        stranger: json!({
            "apiVersion": "networking.istio.io/v1beta1",
            "kind": "VirtualService",
            "metadata": {"name": "good"},
            "spec": {"hosts": ["theirs.example.com"]},
        }),
        spoilers: vec![
            (
                json!({"spec": {"ports": []}}),
                "spec.ports: at least one port",
            ),
            (
                json!({"spec": {"ports": [{"containerPort": 1_i64 << 40}]}}),
                "spec.ports[0].containerPort",
            ),
        ],
        inputs: vec![example(0)],
        explains_in_status: false,
    }
}

conformance_tests!(subject());
