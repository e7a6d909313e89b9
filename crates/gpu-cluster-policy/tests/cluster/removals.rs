//! A driver that is switched off, and one under virtual machines, goes or changes only on nodes that are idle.

use flotilla_core::kind;
use flotilla_core::shapes::json::items;
use flotilla_e2e::{eventually, merged, sandbox};
use serde_json::{Value, json};

use crate::rig::{DRIVER, node};
use crate::training::Training;
use crate::{NAMESPACE, wait_for_state};

const VFIO: &str = "nvidia-vfio-manager";

fn assert_is_in_service(node: &Value) {
    let is_ours = |taint: &&Value| taint["key"] == "flotilla.dev/driver-upgrade";
    assert!(
        node["spec"]["unschedulable"].is_null()
            && items(&node["spec"]["taints"]).find(is_ours).is_none(),
        "{node}"
    );
}

#[test]
fn a_driver_that_is_switched_off_or_loses_its_toleration_waits_for_each_nodes_pods_and_names_them()
{
    sandbox::test(|| {
        let taint = json!([{"key": "dedicated", "effect": "NoExecute"}]);
        let tainted = merged(
            node("tainted", "24.04", "6"),
            &json!({"spec": {"taints": taint}}),
        );
        let tolerations = json!({"tolerations": [{"key": "dedicated", "operator": "Exists"}]});
        let nodes = [
            node("busy", "24.04", "6"),
            node("idle", "24.04", "6"),
            tainted,
        ];
        let fleet = Training::start(nodes, json!({"daemonsets": tolerations}));
        fleet.job("busy", json!({}));
        fleet.job("tainted", tolerations);
        let mut drivers = fleet.drivers();

        fleet
            .policy
            .patch(json!({"spec": {"daemonsets": {"tolerations": null}}}));
        fleet.wait_for_message("tainted waits for pod default/job-tainted-");
        fleet.controller.wait_until_quiet();
        assert_eq!(fleet.drivers(), drivers);
        fleet.end_job("tainted");
        wait_for_state(&fleet.policy, "ready");
        drivers.remove("tainted");
        assert_eq!(fleet.drivers(), drivers);

        let warnings = fleet.diff(json!({"driver": {"enabled": false}}));
        assert!(
            warnings.contains("2 nodes would lose a driver, each once no pod uses its GPUs"),
            "{warnings}"
        );
        fleet.set_driver(json!({"enabled": false}));
        fleet.wait_for_driver_to_end("idle");
        fleet.wait_for_message(
            "driver removal: 0 done, 0 in progress, 1 pending, 0 failed; busy waits for pod default/job-busy-",
        );
        drivers.remove("idle");
        assert_eq!(fleet.drivers(), drivers);
        assert_is_in_service(&fleet.node("busy").get());
        let account = fleet
            .cluster
            .object(kind::SERVICE_ACCOUNT, NAMESPACE, "nvidia-driver");
        assert!(account.find().is_some());

        fleet.end_job("busy");
        account.wait_to_go();
        wait_for_state(&fleet.policy, "ready");
        assert!(
            fleet
                .cluster
                .object(kind::DAEMON_SET, NAMESPACE, DRIVER)
                .find()
                .is_none()
        );
        for node in fleet.cluster.list(kind::NODE, "") {
            assert_is_in_service(&node);
            assert!(
                !node["metadata"]["labels"].to_string().contains("flotilla"),
                "{node}"
            );
        }
    });
}

#[test]
fn the_vfio_and_vgpu_managers_change_and_go_only_where_no_virtual_machine_runs() {
    sandbox::test(|| {
        const MODEL: &str = "nvidia.com/GA102GL_A10";
        let host = |name: &str, version: &str, workload: &str| {
            let labels = json!({"nvidia.com/gpu.workload.config": workload});
            let room = json!({MODEL: "1"});
            merged(
                node(name, version, "6"),
                &json!({"metadata": {"labels": labels}, "status": {"capacity": room, "allocatable": room}}),
            )
        };
        let nodes = [
            host("vfio", "24.04", "vm-passthrough"),
            host("vfio-idle", "24.04", "vm-passthrough"),
            host("vgpu", "24.04", "vm-vgpu"),
            host("vgpu-idle", "22.04", "vm-vgpu"),
        ];
        let image =
            |name: &str| json!({"repository": "example.com", "image": name, "version": "1"});
        let manager = |name: &str| {
            merged(
                image(name),
                &json!({"enabled": true, "driverManager": image("manager")}),
            )
        };
        let spec = json!({"sandboxWorkloads": {"enabled": true}, "vfioManager": manager("vfio"), "vgpuManager": manager("vgpu")});
        let fleet = Training::start(nodes, spec);
        let machine = json!({"containers": [{"name": "compute", "image": "a", "resources": {"limits": {MODEL: 1}}}]});
        ["vfio", "vgpu"]
            .iter()
            .for_each(|node| drop(fleet.job(node, machine.clone())));
        let under_machines = || ["vfio", "vgpu"].map(|node| fleet.drivers().remove(node));
        let before = under_machines();
        let wait_for_image = |node: &str, wanted: &str| {
            eventually(&format!("{wanted} on {node}"), || {
                let is_it = |pod: &Value| {
                    pod["spec"]["nodeName"] == node
                        && pod["spec"]["containers"][0]["image"] == wanted
                };
                fleet
                    .cluster
                    .list(kind::POD, NAMESPACE)
                    .into_iter()
                    .find(is_it)
                    .ok_or("not there")
            })
        };

        // To Kubernetes this is another template, though it means the same.
        let daemon_set = fleet.cluster.object(kind::DAEMON_SET, NAMESPACE, VFIO);
        daemon_set.wait("to be left to roll", |now| {
            now["spec"]["updateStrategy"]["type"] == "RollingUpdate"
        });
        fleet.policy.patch(
            json!({"spec": {"daemonsets": {"podSecurityContext": {"runAsNonRoot": false}}}}),
        );
        let edited = daemon_set.wait("to be edited", |now| {
            now["spec"]["template"]["spec"]["securityContext"]["runAsNonRoot"] == false
        });
        assert_eq!(edited["spec"]["updateStrategy"]["type"], "OnDelete");

        fleet.policy.patch(
            json!({"spec": {"vfioManager": {"version": "2"}, "vgpuManager": {"version": "2"}}}),
        );
        wait_for_image("vfio-idle", "example.com/vfio:2");
        wait_for_image("vgpu-idle", "example.com/vgpu:2-ubuntu22.04");
        fleet.wait_for_message("vgpu waits for pod default/job-vgpu-");
        assert_eq!(under_machines(), before);

        fleet
            .policy
            .patch(json!({"spec": {"sandboxWorkloads": {"enabled": false}}}));
        fleet.wait_for_driver("vfio-idle", "1-ubuntu24.04");
        fleet.wait_for_driver("vgpu-idle", "1-ubuntu22.04");
        assert_eq!(under_machines(), before);

        fleet
            .policy
            .patch(json!({"spec": {"sandboxWorkloads": {"enabled": true}}}));
        ["vfio", "vgpu"].iter().for_each(|node| fleet.end_job(node));
        wait_for_image("vfio", "example.com/vfio:2");
        wait_for_state(&fleet.policy, "ready");
        daemon_set.wait("to select every node again", |now| {
            now["spec"]["template"]["spec"]["nodeSelector"]
                == json!({"nvidia.com/gpu.deploy.vfio-manager": "true"})
        });
        fleet
            .cluster
            .list(kind::NODE, "")
            .iter()
            .for_each(assert_is_in_service);
        assert_eq!(fleet.started_under_jobs(), [""; 0]);
    });
}
