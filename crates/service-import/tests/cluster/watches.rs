//! A start at which the imports can be listed, and their children cannot yet.

use flotilla_e2e::Proxy;
use flotilla_e2e::proxy::Fate;

use crate::scene::{Scene, import, names_in_control, wait_for_state, with_egress};
use crate::subject;

#[test]
fn routes_at_the_gateway_stay_while_their_watches_are_refused() {
    Scene::test(with_egress, |scene, ()| {
        let import = scene.create(&import("default", "web"));
        wait_for_state(&import, "READY");
        scene.controller.wait_until_quiet();
        scene.controller.kill();
        let routes = names_in_control(scene);
        assert!(!routes.is_empty());

        // A list of one namespace still works, as it does for a watch that is waiting out its backoff.
        let proxy = Proxy::start();
        proxy.set_rule(|call| {
            if call.path.contains("istio.io") && !call.path.contains("/namespaces/") {
                Fate::Refused(403)
            } else {
                Fate::Passes
            }
        });
        let controller = scene.launch(subject().binary).through(&proxy).spawn();
        import.wait("to be unready", |now| {
            now["status"]["importStatus"] != "READY"
        });
        controller.wait_until_idle();
        assert_eq!(names_in_control(scene), routes);

        proxy.heal();
        wait_for_state(&import, "READY");
        let mut requests = controller.wait_until_quiet();
        requests.retain(|it| it.is_write());
        requests.retain(|it| !it.uri.contains("/status") && !it.uri.contains("/events"));
        assert_eq!(requests, []);
    });
}
