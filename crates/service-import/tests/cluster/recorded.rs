use flotilla_core::kind;
use flotilla_core::shapes::json::{items, text};
use flotilla_e2e::recorded::{self, wait_for_superset};
use flotilla_e2e::{Cluster, crds, eventually, sandbox};
use serde_json::Value;

use crate::{CONTROL, SERVICE_IMPORT, SLICE, subject};

fn replay(own_crd: Value) {
    let cluster = Cluster::start(&[
        own_crd,
        crds::real(SLICE),
        crds::real(kind::SERVICE_ENTRY),
        crds::real(kind::VIRTUAL_SERVICE),
    ]);
    let _controller = subject().start(&cluster);
    let children = || {
        let all = [kind::SERVICE, kind::SERVICE_ENTRY, kind::VIRTUAL_SERVICE]
            .into_iter()
            .flat_map(|kind| cluster.list(kind, ""));
        all.filter(|child| child["metadata"]["name"] != "kubernetes")
            .count()
    };
    for recorded::Case {
        name,
        input,
        expected,
    } in recorded::cases("service-import", "")
    {
        let (namespaces, objects): (Vec<_>, Vec<_>) = input
            .iter()
            .partition(|object| object["kind"] == "Namespace");
        namespaces
            .iter()
            .for_each(|namespace| cluster.namespace(text(&namespace["metadata"]["name"])));
        let created: Vec<_> = objects
            .into_iter()
            .map(|object| cluster.create(object))
            .collect();

        let has_remote_children =
            items(&expected).any(|object| object["metadata"]["namespace"] == CONTROL);
        for object in items(&expected) {
            wait_for_superset(
                &cluster,
                &with_our_differences(object.clone(), has_remote_children),
            );
        }
        assert_eq!(
            children(),
            items(&expected)
                .filter(|object| object["kind"] != "ServiceImport")
                .count(),
            "{name}"
        );

        created.iter().rev().for_each(|object| object.delete());
        eventually("the children to go", || {
            if children() == 0 {
                Ok(())
            } else {
                Err(children())
            }
        });
    }
}

/// The differences that `docs/service-import.md` lists.
fn with_our_differences(mut object: Value, has_remote_children: bool) -> Value {
    if object["kind"] == "ServiceImport" && !has_remote_children {
        object["metadata"]["finalizers"] = Value::Null;
    }
    if object["kind"] == "VirtualService" && object["metadata"]["namespace"] != CONTROL {
        // In egress mode an HTTP port has a second rule, with the same destination.
        let is_egress = |rule: &&Value| {
            text(&rule["route"][0]["destination"]["host"]).contains("egressgateway")
        };
        if let Some(rule) = items(&object["spec"]["http"]).find(is_egress).cloned() {
            object["spec"]["http"] = vec![rule; 2].into();
        }
    }
    if object["kind"] == "ServiceEntry" {
        object["spec"]["resolution"] = "STATIC".into();
        if object["spec"]["addresses"].is_null() {
            object["spec"]["ports"][0]["protocol"] = "HTTP".into();
        }
        if object["metadata"]["namespace"] == CONTROL {
            object["metadata"]["labels"]["kubeslice-slice"] = Value::Null;
        }
    }
    object
}

#[test]
#[ignore = "needs FLOTILLA_REFERENCE_DIR"]
fn cases_hold_under_our_crd() {
    sandbox::test(|| replay(crds::ours(subject().binary).remove(0)));
}

#[test]
#[ignore = "needs FLOTILLA_REFERENCE_DIR"]
fn cases_hold_under_upstreams_crd() {
    sandbox::test(|| replay(crds::real(SERVICE_IMPORT)));
}
