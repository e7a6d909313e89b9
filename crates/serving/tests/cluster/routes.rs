//! The VirtualServices of several resources, as a gateway would merge them.

use flotilla_core::kind;
use flotilla_e2e::istio::{Mesh, Proxy, admit};
use flotilla_e2e::{Handle, eventually, merged};
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::BINARY;
use crate::pods::TestEnv;
use crate::polyaxon::submission;
use crate::serving::subject;

const GATEWAY: &str = "polyaxon/mloperator-gateway";

fn serving(env: &TestEnv, name: &str, route: Value) -> Handle {
    let route = merged(
        json!({"istioGateways": [GATEWAY], "hosts": ["models.example"]}),
        &route,
    );
    subject().create(env, name, &json!({"spec": {"route": route}}))
}

#[track_caller]
fn wait_to_reach(env: &TestEnv, url: &str, service: &str) {
    eventually(&format!("{url} to reach {service}"), || {
        let routes = env.list(kind::VIRTUAL_SERVICE, "default");
        routes
            .iter()
            .for_each(|route| assert_eq!(admit(route), Ok(()), "{route}"));
        let outcome = Mesh::new(&routes).send(Proxy::Gateway(GATEWAY), &*format!("http://{url}"));
        let is_reached = matches!(outcome.backends()[..], [only] if only.starts_with(&format!("{service}.default.")));
        is_reached.then_some(()).ok_or(format!("{outcome:?}"))
    });
}

#[test]
fn servings_and_a_notebook_share_a_gateway_and_each_gets_its_own_paths() {
    TestEnv::test(&[kind::VIRTUAL_SERVICE], |env| {
        let start = || env.launch(BINARY).args(&["--operation-routes"]).start();
        let controller = start();
        env.create(&submission("notebook", "serviceSpec", "a", json!({})));
        wait_to_reach(env, "any.test/default/notebook", "notebook");

        let outer = serving(env, "rank", json!({"pathPrefix": "/rank"}));
        wait_to_reach(env, "models.example/rank/v2", "rank");
        let inner = serving(env, "rank-v2", json!({"pathPrefix": "/rank/v2"}));
        let wild = serving(env, "wild", json!({"hosts": ["*.example"]}));
        wait_to_reach(env, "models.example/rank/v2/x", "rank-v2");
        wait_to_reach(env, "other.example/", "wild");
        wait_to_reach(env, "models.example/default/notebook/tree", "notebook");
        wait_to_reach(env, "other.example/default/notebook?token=1", "notebook");
        inner.wait_for_condition("Ready", "True");
        controller.wait_until_quiet();
        controller.stop();
        let controller = start();
        controller.wait_until_quiet();
        assert_eq!(
            controller
                .writes()
                .into_iter()
                .find(|write| write.uri.contains("/virtualservices"))
                .map(|it| it.uri),
            None
        );

        inner.delete();
        wait_to_reach(env, "models.example/rank/v2/x", "rank");
        [outer, wild].iter().for_each(Handle::delete);
        for name in ["notebook.hosts", "notebook.hosts-1"] {
            env.object(kind::VIRTUAL_SERVICE, "default", name)
                .wait_to_go();
        }
    });
}

#[test]
fn a_live_route_that_captures_another_namespaces_service_is_removed() {
    TestEnv::test(&[kind::VIRTUAL_SERVICE], |env| {
        let mut controller = env.launch(BINARY).start();
        let resource = serving(env, "a", json!({"istioGateways": ["mesh"], "hosts": ["a"]}));
        let route = env.object(kind::VIRTUAL_SERVICE, "default", "a");
        assert_eq!(route.wait_to_exist()["spec"]["exportTo"], json!(["."]));

        let hosts = json!({"hosts": ["cart.shop.svc.cluster.local"]});
        resource.patch(json!({"spec": {"route": hosts}}));
        resource.wait_for_event(&["InvalidSpec", "another namespace's Service"]);
        assert_eq!(route.get()["spec"]["hosts"], json!(["a"]));
        // This is the route that an earlier release made of that spec.
        controller.crash_and_restart(|| {
            drop(route.patch(json!({"spec": merged(hosts.clone(), &json!({"exportTo": null}))})))
        });
        route.wait_to_go();

        resource.patch(json!({"spec": {"route": {"hosts": ["cart.shop"]}}}));
        route.wait_to_exist();
        env.namespace("shop");
        env.create(&merged(
            crate::strangers_service(),
            &json!({"metadata": {"name": "cart", "namespace": "shop"}}),
        ));
        route.wait_to_go();
        env.object(kind::DEPLOYMENT, "default", "a").get();
    });
}

#[test]
fn the_older_serving_keeps_its_paths_although_the_controller_sees_both_at_once() {
    TestEnv::test(&[kind::VIRTUAL_SERVICE], |env| {
        let cases = [
            ("a", "/a", "/a", "RouteConflict"),
            ("b", "/b", "/b/v2", "RouteConflict"),
            ("c", "/c/v2", "/c", "PathsWithheld"),
        ];
        let [.., last] =
            cases.map(|(name, prefix, ..)| serving(env, name, json!({"pathPrefix": prefix})));
        let made: Timestamp =
            serde_json::from_value(last.get()["metadata"]["creationTimestamp"].take()).unwrap();
        // A creation time has whole seconds.
        eventually("the next second", || {
            (Timestamp::now().as_second() > made.as_second())
                .then_some(())
                .ok_or("soon")
        });
        env.namespace("another");
        let younger = cases.map(|(name, _, prefix, _)| {
            let route = json!({"istioGateways": [GATEWAY], "hosts": ["models.example"], "pathPrefix": prefix});
            subject().create(env, name, &json!({"metadata": {"namespace": "another"}, "spec": {"route": route}}))
        });

        let _controller = env.launch(BINARY).start();
        for ((name, .., reason), younger) in cases.into_iter().zip(younger) {
            younger.wait_for_event(&[reason, &format!("default/{name}")]);
        }
        env.object(kind::VIRTUAL_SERVICE, "another", "c")
            .wait_to_exist();
        let routes = env.list(kind::VIRTUAL_SERVICE, "");
        for (name, ..) in cases {
            let outcome = Mesh::new(&routes).send(
                Proxy::Gateway(GATEWAY),
                &*format!("http://models.example/{name}/v2"),
            );
            assert!(
                outcome.backends()[0].starts_with(&format!("{name}.default.")),
                "{outcome:?}"
            );
        }
    });
}
