//! After an edit that cannot be applied, the last good state stays whole.

use std::time::Duration;

use flotilla_core::kind;
use flotilla_e2e::{Backend, holds_for};
use serde_json::json;

use crate::{Running, addresses, published, wait_for_states};

#[test]
fn neither_the_probe_nor_the_addresses_of_a_refused_edit_are_used_and_the_slice_is_still_repaired()
{
    Running::test(&[], |run| {
        let resource = run
            .create_shop(json!({"ips": ["10.77.1.10"], "readinessProbe": {"failureThreshold": 1}}));
        run.wait_for(&[("10.77.1.10", true)]);
        for (ips, port, cause) in [
            (addresses(1001), json!(9090), "limit of 1000"),
            (vec!["10.77.1.11".into()], json!("http"), "named ports"),
        ] {
            resource.patch(
                json!({"spec": {"ips": ips, "readinessProbe": {"httpGet": {"port": port}}}}),
            );
            resource.wait("to be refused", |now| {
                now["status"]["conditions"].to_string().contains(cause)
            });
            holds_for(Duration::from_secs(3), || {
                assert_eq!(
                    published(&run, "shop"),
                    [("10.77.1.10".to_owned(), true)].into()
                )
            });
        }

        resource.patch(json!({"spec": {"port": 0}}));
        resource.wait("to be refused", |now| {
            now["status"]["conditions"]
                .to_string()
                .contains("spec.port")
        });
        run.child(kind::ENDPOINT_SLICE).delete();
        run.wait_for(&[("10.77.1.10", true)]);
        assert_eq!(
            run.child(kind::ENDPOINT_SLICE).get()["ports"][0]["port"],
            8080
        );
    });
}

#[test]
fn a_backup_stays_a_backup() {
    Running::test(&[], |run| {
        let resource = run.create_shop(
            json!({"ips": ["10.77.1.11"], "backends": [{"address": "10.77.1.10", "backup": true}]}),
        );
        wait_for_states(
            &resource,
            &["10.77.1.10 Ready", "10.77.1.11 NotReady connection refused"],
        );
        resource.patch(json!({"spec": {"ips": addresses(1001)}}));
        resource.wait_for_condition("Stalled", "True");

        let _primary = Backend::http("10.77.1.11:8080");
        run.wait_for(&[("10.77.1.10", false), ("10.77.1.11", true)]);
    });
}
