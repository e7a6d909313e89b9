//! The waits of a switch, at their real lengths.

use std::time::{Duration, Instant};

use flotilla_core::kind;
use flotilla_e2e::{Controller, eventually, sandbox};
use serde_json::json;

use crate::scene::wait_for_state;
use crate::subject;

#[test]
fn a_switch_takes_its_default_waits_however_often_the_controller_is_killed() {
    sandbox::test(|| {
        let stage = subject().stage();
        let cluster = &stage.cluster;
        let mut controller = cluster.launch(subject().binary).start();
        let import = subject().create(cluster, "good", &json!({}));
        wait_for_state(&import, "READY");
        let route = cluster.object(kind::VIRTUAL_SERVICE, "default", "good");
        let old_entry = cluster.object(kind::SERVICE_ENTRY, "default", "ledger-0-east");

        let started = Instant::now();
        import.patch(json!({"metadata": {"annotations": {"flotilla.dev/routing": "failover"}}}));
        route.wait("to wait", |now| {
            now["metadata"]["annotations"]["flotilla.dev/waiting-since"].is_string()
                || now["metadata"]["generation"] == 2
        });
        controller.crash_and_restart(|| ());
        route.wait("to move", |now| now["metadata"]["generation"] == 2);
        assert!(started.elapsed() >= Duration::from_secs(2));

        old_entry.wait("to be unused", |now| {
            now["metadata"]["annotations"]["flotilla.dev/unused-since"].is_string()
        });
        let (diff, _) = cluster.launch(subject().binary).args(&["diff"]).run();
        assert!(
            old_entry.find().is_none() || diff.stdout.contains("ledger-0-east"),
            "{diff:?}"
        );

        // No process lives for as long as the wait, so only a clock that is stored can run out.
        let has_gone_within = |controller: &mut Controller, life: Duration| {
            controller.crash_and_restart(|| ());
            std::thread::sleep(life);
            old_entry
                .find()
                .map_or(Ok(()), |_| Err("it is still there"))
        };
        eventually("the old entry to go", || {
            has_gone_within(&mut controller, Duration::from_secs(1))
        });
        assert!(started.elapsed() >= Duration::from_secs(17));
        assert_eq!(import.get()["status"]["importStatus"], "READY");
    });
}

#[test]
fn a_pool_follows_the_endpoints_while_its_route_waits_to_leave_it() {
    sandbox::test(|| {
        let stage = subject().stage();
        let cluster = &stage.cluster;
        let mut controller = cluster
            .launch(subject().binary)
            .args(&["--switch-wait", "1h"])
            .start();
        let routing =
            |way: &str| json!({"metadata": {"annotations": {"flotilla.dev/routing": way}}});
        let import = subject().create(cluster, "good", &routing("failover"));
        wait_for_state(&import, "READY");
        let pool = cluster.object(kind::SERVICE_ENTRY, "default", "good-failover");
        let (endpoints, whole) = (
            import.get()["status"]["endpoints"].take(),
            pool.get()["spec"].take(),
        );

        import.patch(routing("weighted"));
        cluster
            .object(kind::SERVICE_ENTRY, "default", "ledger-0-east")
            .wait_to_exist();
        controller.wait_until_quiet();
        assert_eq!(pool.get()["metadata"]["generation"], 1);
        import.set_status(json!({"endpoints": [endpoints[0]]}));
        let shrunk = pool.wait("to lose an endpoint", |now| {
            now["spec"]["endpoints"][1].is_null()
        });
        assert_eq!(
            shrunk["spec"]["endpoints"][0]["address"],
            endpoints[0]["ip"]
        );

        controller.crash_and_restart(|| {
            import.patch(routing("failover"));
            import.set_status(json!({"endpoints": endpoints}));
        });
        pool.wait("to be whole again", |now| now["spec"] == whole);
    });
}
