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

        old_entry.wait("to be unused", |now| now["metadata"]["annotations"]["flotilla.dev/unused-since"].is_string());
        let (diff, _) = cluster.launch(subject().binary).args(&["diff"]).run();
        assert!(old_entry.find().is_none() || diff.stdout.contains("ledger-0-east"), "{diff:?}");

        // No process lives for as long as the wait, so only a clock that is stored can run out.
        let has_gone_within = |controller: &mut Controller, life: Duration| {
            controller.crash_and_restart(|| ());
            std::thread::sleep(life);
            old_entry.find().map_or(Ok(()), |_| Err("it is still there"))
        };
        eventually("the old entry to go", || has_gone_within(&mut controller, Duration::from_secs(1)));
        assert!(started.elapsed() >= Duration::from_secs(17));
        assert_eq!(import.get()["status"]["importStatus"], "READY");
    });
}
