//! A canary behind a Gateway that is missing, or that refuses its route.

use std::time::Duration;

use flotilla_core::kind;
use flotilla_e2e::{Gateway, holds_for};
use serde_json::{Value, json};

use crate::BINARY;
use crate::canary::{set_image, wait_for_canary, wait_until_only};
use crate::pods::TestEnv;
use crate::serving::{subject, wait_for_verdict};

#[test]
fn a_canary_waits_until_the_gateway_accepts_the_route_as_it_is() {
    TestEnv::test(&[kind::HTTP_ROUTE], |env| {
        let _controller = env.launch(BINARY).start();
        let spec = json!({
            "drainSeconds": 1,
            "route": {"hosts": ["model.example.com"], "parentRefs": [{"name": "manual"}]},
            "canary": {"steps": [{"weight": 50, "seconds": 0}]},
        });
        let serving = subject().create(env, "model", &json!({"spec": spec}));
        let route = env.object(kind::HTTP_ROUTE, "default", "model");
        let assert_held = |weight: i64| {
            wait_for_canary(&serving, Some(("Holding", weight)));
            route.wait("to have the weight", |now| {
                now["spec"]["rules"][0]["backendRefs"][1]["weight"] == weight
            });
            holds_for(Duration::from_secs(2), || {
                assert_eq!(serving.get()["status"]["canary"]["weight"], weight)
            });
        };
        assert_eq!(
            wait_for_verdict(&serving, "True", "RouteNotAccepted")["status"]["url"],
            Value::Null
        );

        set_image(&serving, "2");
        assert_held(50);
        route.set_status(Gateway::answer(&route.get(), false));
        serving.wait_for_event(&["Warning RouteNotAccepted", "NotAllowedByListeners"]);
        assert_held(50);

        // A Gateway's answer to one generation does not hold for the next.
        route.set_status(Gateway::answer(&route.get(), true));
        assert_held(100);
        assert_eq!(serving.get()["status"]["canary"]["since"], Value::Null);

        let _gateway = Gateway::start(env);
        wait_until_only(env, "2");
        assert_eq!(
            wait_for_verdict(&serving, "True", "Available")["status"]["url"],
            "http://model.example.com"
        );
    });
}
