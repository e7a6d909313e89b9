//! The controller's own troubles must withdraw nothing.

use std::thread::sleep;
use std::time::Duration;

use flotilla_core::kind;
use flotilla_e2e::{Backend, eventually, sandbox};
use serde_json::json;

use crate::{Running, wait_for_states};

/// Makes a resource that withdraws its backend after one failure. Returns the slice's version once all is quiet.
fn on_a_hair_trigger(run: &Running, address: &str) -> serde_json::Value {
    let resource = run.create_shop(
        json!({"ips": [address], "readinessProbe": {"failureThreshold": 1, "timeoutSeconds": 2}}),
    );
    wait_for_states(&resource, &[&format!("{address} Ready")]);
    run.child(kind::ENDPOINT_SLICE).get()["metadata"]["resourceVersion"].take()
}

#[test]
fn a_controller_frozen_in_mid_probe_fails_no_backend() {
    Running::test(&[], |run| {
        let backend = Backend::http("10.77.2.1:8080");
        let version = on_a_hair_trigger(&run, "10.77.2.1");
        backend.answer_raw(None);
        eventually("a probe to hang", || {
            (backend.hanging() > 0).then_some(()).ok_or("none")
        });
        run.controller.freeze();
        backend.answer_status(200);
        // The time itself is the fault under test.
        sleep(Duration::from_secs(30));
        run.controller.thaw();

        run.controller.wait_for_metric(
            "flotilla_external_service_probes_total",
            &["inconclusive"],
            |count| count == 1.0,
        );
        run.wait_for_probes("success", 2.0);
        assert_eq!(
            run.child(kind::ENDPOINT_SLICE).get()["metadata"]["resourceVersion"],
            version
        );
    });
}

#[test]
fn a_controller_starved_of_cpu_withdraws_nothing() {
    Running::test(&[], |run| {
        // Each redirect needs the controller to run again, so a probe takes many slices of time.
        let backend = Backend::http("10.77.1.12:8080");
        backend.answer_raw(Some(
            "HTTP/1.1 302 Found\r\nlocation: http://10.77.1.12:8081/\r\ncontent-length: 0\r\n\r\n",
        ));
        let _target = Backend::http("10.77.1.12:8081");
        let version = on_a_hair_trigger(&run, "10.77.1.12");
        for _ in 0..6 {
            run.controller.freeze();
            sleep(Duration::from_millis(2200));
            run.controller.thaw();
            sleep(Duration::from_micros(500));
        }
        run.wait_for_probes("success", 2.0);
        assert_eq!(
            run.child(kind::ENDPOINT_SLICE).get()["metadata"]["resourceVersion"],
            version
        );
    });
}

#[test]
fn a_controller_out_of_sockets_withdraws_nothing() {
    Running::test(&[], |run| {
        let version = on_a_hair_trigger(&run, "10.77.1.10");
        run.controller.limit_descriptors(3);
        flotilla_e2e::holds_for(Duration::from_secs(4), || {
            assert_eq!(
                run.child(kind::ENDPOINT_SLICE).get()["metadata"]["resourceVersion"],
                version
            )
        });
        run.controller.limit_descriptors(1024);
        assert!(
            run.controller
                .metric("flotilla_external_service_probes_total", &["inconclusive"])
                >= 2.0
        );
        run.wait_for_probes("success", 1.0);
        assert_eq!(
            run.child(kind::ENDPOINT_SLICE).get()["metadata"]["resourceVersion"],
            version
        );
    });
}

#[test]
fn hundreds_of_backends_that_hang_delay_no_other() {
    Running::test(&[], |run| {
        let swamp = Backend::http("0.0.0.0:9090");
        swamp.answer_raw(None);
        let ips = crate::addresses(300);
        let hanging = json!({"spec": {"ips": ips, "readinessProbe": {"httpGet": {"port": 9090}, "timeoutSeconds": 3600}}});
        crate::subject().create(&run, "swamp", &hanging);
        eventually("all of them to hang", || {
            if swamp.hanging() == 300 {
                Ok(())
            } else {
                Err(swamp.hanging())
            }
        });

        wait_for_states(
            &run.create_shop(json!({})),
            &["10.77.1.10 Ready", "10.77.1.11 NotReady connection refused"],
        );
        run.wait_for_probes("success", 2.0);
    });
}

#[test]
fn a_new_leader_withdraws_nothing() {
    sandbox::test(|| {
        let stage = crate::subject().stage();
        let replica = |cluster: &flotilla_e2e::Cluster| {
            cluster
                .launch(crate::subject().binary)
                .args(&["--leader-elect", "--leader-elect-namespace", "flotilla"])
                .start()
        };
        let controller = replica(&stage.cluster);
        let mut run = Running { controller, stage };
        let version = on_a_hair_trigger(&run, "10.77.1.10");
        let standby = replica(&run);
        std::mem::replace(&mut run.controller, standby).stop();

        run.wait_for_probes("success", 2.0);
        assert!(
            run.controller.metric(
                "flotilla_external_service_probe_duration_seconds_count",
                &[]
            ) >= 2.0
        );
        assert_eq!(
            run.child(kind::ENDPOINT_SLICE).get()["metadata"]["resourceVersion"],
            version
        );
    });
}
