use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use flotilla_core::kind;
use flotilla_core::shapes::json::text;
use flotilla_e2e::{Cluster, audit, eventually, merged, output_of, sandbox};
use serde_json::json;

use crate::{NAMESPACE, cluster, example, helm_install};

const NAME: &str = "flotilla-external-service";

/// Waits until a pod other than `former` holds the lease, and returns its name.
fn leader_after(cluster: &Cluster, former: &str) -> String {
    let pod = |lease: &serde_json::Value| {
        text(&lease["spec"]["holderIdentity"])
            .split('_')
            .next()
            .unwrap()
            .to_owned()
    };
    pod(&cluster
        .object(kind::LEASE, NAMESPACE, NAME)
        .wait("to change hands", |lease| {
            !["", former].contains(&pod(lease).as_str())
        }))
}

/// Freezes or thaws a pod's container, by its id, in the containerd that this test started.
fn signal(cluster: &Cluster, pod: &str, signal: &str) {
    let pod = cluster.object(kind::POD, NAMESPACE, pod).get();
    let container = text(&pod["status"]["containerStatuses"][0]["containerID"])
        .trim_start_matches("containerd://");
    // The node's /run is this sandbox's own, and so is the socket in it.
    output_of(Command::new("ctr").args([
        "--namespace",
        "k8s.io",
        "tasks",
        "kill",
        "--signal",
        signal,
        container,
    ]));
}

#[test]
fn a_standby_takes_over_in_time_and_there_are_never_two_writers() {
    sandbox::test(|| {
        let cluster = cluster(&[]);
        helm_install(
            &cluster,
            &json!({"externalService": {"enabled": true, "replicas": 2}}),
            &[],
        );
        let resource = cluster.create(&merged(
            example("external-service").remove(0),
            &json!({"spec": {"readinessProbe": null}}),
        ));
        let writers = || {
            let writes = audit::requests(&format!("system:serviceaccount:{NAMESPACE}:{NAME}"))
                .into_iter()
                .filter(audit::Request::is_write);
            let mut pods: Vec<String> = writes.map(|write| write.pod).collect();
            pods.dedup();
            pods
        };
        let wait_for_writer = |pod: &str| {
            eventually("the leader to write", || {
                writers()
                    .last()
                    .filter(|last| *last == pod)
                    .map(drop)
                    .ok_or("another wrote last")
            })
        };
        let is_over = AtomicBool::new(false);

        let leaders = thread::scope(|scope| {
            // There is always something to write, so a replica that wrongly thought itself the leader would show.
            scope.spawn(|| {
                for port in (1000..1600).take_while(|_| !is_over.load(Ordering::SeqCst)) {
                    resource.patch(json!({"spec": {"port": port}}));
                    thread::sleep(Duration::from_millis(200));
                }
            });
            let first = leader_after(&cluster, "");
            wait_for_writer(&first);

            let deleted = Instant::now();
            cluster.object(kind::POD, NAMESPACE, &first).delete();
            let second = leader_after(&cluster, &first);
            let after_deletion = deleted.elapsed();
            wait_for_writer(&second);
            cluster.object(kind::POD, NAMESPACE, &first).wait_to_go();
            cluster
                .object(kind::DEPLOYMENT, NAMESPACE, NAME)
                .wait("to have a standby again", |now| {
                    now["status"]["readyReplicas"] == 2
                });

            signal(&cluster, &second, "SIGSTOP");
            let frozen = Instant::now();
            let third = leader_after(&cluster, &second);
            let after_freezing = frozen.elapsed();
            wait_for_writer(&third);
            signal(&cluster, &second, "SIGCONT");
            cluster
                .object(kind::POD, NAMESPACE, &second)
                .wait("to exit", |pod| {
                    pod["status"]["containerStatuses"][0]["restartCount"] != 0
                });
            is_over.store(true, Ordering::SeqCst);

            println!(
                "a new leader came {after_deletion:.1?} after a deletion, and {after_freezing:.1?} after freezing"
            );
            assert!(
                after_deletion < Duration::from_secs(5) && after_freezing < Duration::from_secs(20)
            );
            [first, second, third]
        });
        assert_eq!(writers(), leaders);
    });
}
