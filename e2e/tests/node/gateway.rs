//! Routes and canaries behind a real Traefik as the Gateway, judged by where requests end up.

use std::process::Command;
use std::time::Duration;
use std::{fs, thread};

use flotilla_core::kind;
use flotilla_core::shapes::json::{condition, text};
use flotilla_e2e::{Cluster, Handle, base64, eventually, holds_for, merged, run, sandbox};
use serde_json::{Value, json};

use crate::servers::{backend, server, serving};
use crate::traefik::{self, Client, gateway};
use crate::{cluster, example, helm_install};

const NOT_FOUND: &str = "404 Not Found";

#[test]
#[ignore = "needs the Gateway API's CRDs from FLOTILLA_REFERENCE_DIR"]
fn requests_through_traefik_go_where_routes_and_canaries_say() {
    sandbox::test(|| {
        let cluster = &cluster(&traefik::gateway_crds());
        helm_install(
            cluster,
            &json!({"serving": {"enabled": true}, "externalService": {"enabled": true}}),
            &[],
        );
        let _traefik = traefik::start_as_gateway(cluster);
        gateway(cluster, "public", http_listener());
        // The scenarios mostly wait, so they run side by side. Each then also sees Traefik reload for the others' changes.
        thread::scope(|scope| {
            scope.spawn(|| {
                a_good_canary_splits_by_its_weights_and_the_way_back_takes_no_steps(cluster)
            });
            scope.spawn(|| a_revert_in_mid_canary_loses_no_request(cluster));
            scope.spawn(|| a_route_that_the_gateway_refuses_is_not_ready(cluster));
            scope.spawn(|| a_canary_waits_for_a_missing_gateway(cluster));
            scope.spawn(|| a_canary_takes_all_requests_from_a_dead_stable_side(cluster));
            scope.spawn(|| the_url_of_an_https_listener_works(cluster));
            scope.spawn(|| the_route_of_an_external_service_follows_its_probes(cluster));
        });
    });
}

fn http_listener() -> Value {
    json!({"name": "web", "protocol": "HTTP", "port": 80})
}

/// A Serving of `v1`, at `NAME.example.com`.
fn routed(cluster: &Cluster, name: &str, gateway: &str, spec: Value) -> Handle {
    let route =
        json!({"hosts": [format!("{name}.example.com")], "parentRefs": [{"name": gateway}]});
    serving(
        cluster,
        name,
        json!({"spec": merged(json!({"route": route, "template": server("v1")}), &spec)}),
    )
}

fn release(model: &Handle, version: &str) {
    model.patch(json!({"spec": {"template": server(version)}}));
}

fn promote(model: &Handle) {
    model.patch(json!({"metadata": {"annotations": {"flotilla.dev/promote": "true"}}}));
}

fn has_condition(model: &Value, kind: &str) -> bool {
    condition(&model["status"], kind).is_some_and(|condition| condition["status"] == "True")
}

fn runs(workload: &Value, version: &str) -> bool {
    workload["spec"]
        .to_string()
        .contains(&format!("echo -n {version}"))
}

#[track_caller]
fn wait_for_step(model: &Handle, weight: u8) {
    model.wait(&format!("to hold at {weight}%"), |now| {
        now["status"]["canary"]["phase"] == "Holding" && now["status"]["canary"]["weight"] == weight
    });
}

/// Waits until the last pod of a canary or of another version has gone, as its end could still lose a request.
#[track_caller]
fn wait_until_stable(cluster: &Cluster, model: &Handle, version: &str) {
    let name = text(&model.get()["metadata"]["name"]).to_owned();
    cluster
        .object(kind::DEPLOYMENT, "default", &name)
        .wait(&format!("to run {version}"), |now| runs(now, version));
    model.wait("to end its canary", |now| {
        now["status"]["canary"].is_null() && has_condition(now, "Ready")
    });
    eventually(
        &format!("only the stable pods of {name} to be left"),
        || {
            let is_left_over = |pod: &Value| {
                let rest = text(&pod["metadata"]["name"]).strip_prefix(&name);
                rest.is_some_and(|rest| rest.starts_with("-canary") || !runs(pod, version))
            };
            let left_over = cluster
                .list(kind::POD, "default")
                .into_iter()
                .find(is_left_over);
            left_over.map_or(Ok(()), |pod| Err(pod["metadata"]["name"].clone()))
        },
    );
}

fn a_good_canary_splits_by_its_weights_and_the_way_back_takes_no_steps(cluster: &Cluster) {
    // These steps last until they are promoted, so a release that takes one cannot end by itself.
    let steps = json!([{"weight": 0}, {"weight": 20}, {"weight": 50}]);
    let model = routed(
        cluster,
        "good",
        "public",
        json!({"replicas": 2, "canary": {"steps": steps}}),
    );
    let client = Client::of("good");
    let ready = model.wait("to be ready", |now| has_condition(now, "Ready"));
    assert_eq!(ready["status"]["url"], "http://good.example.com");
    client.wait_for_only("v1");

    let answers = client.keep_asking(|| {
        release(&model, "v2");
        wait_for_step(&model, 0);
        holds_for(Duration::from_secs(4), || assert_eq!(client.ask(), "v1"));
        for weight in [20, 50] {
            promote(&model);
            wait_for_step(&model, weight);
            client.wait_for_split("v2", weight.into(), "v1");
        }
        promote(&model);
        wait_until_stable(cluster, &model, "v2");
        client.wait_for_only("v2");

        release(&model, "v1");
        wait_until_stable(cluster, &model, "v1");
        client.wait_for_only("v1");

        release(&model, "v2");
        wait_for_step(&model, 0);
    });
    println!("answers during the releases: {answers:?}");
    assert_eq!(
        Vec::from_iter(answers.keys()),
        ["v1", "v2"],
        "a request was lost: {answers:?}"
    );
}

fn a_revert_in_mid_canary_loses_no_request(cluster: &Cluster) {
    let model = routed(
        cluster,
        "reverted",
        "public",
        json!({"canary": {"steps": [{"weight": 50}]}}),
    );
    let client = Client::of("reverted");
    client.wait_for_only("v1");
    model.wait_for_condition("Ready", "True");
    let answers = client.keep_asking(|| {
        release(&model, "v2");
        client.wait_for_split("v2", 50, "v1");
        release(&model, "v1");
        wait_until_stable(cluster, &model, "v1");
        client.wait_for_only("v1");
    });
    assert_eq!(
        Vec::from_iter(answers.keys()),
        ["v1", "v2"],
        "a request was lost: {answers:?}"
    );
}

fn a_route_that_the_gateway_refuses_is_not_ready(cluster: &Cluster) {
    gateway(
        cluster,
        "narrow",
        merged(http_listener(), &json!({"hostname": "other.example.com"})),
    );
    let model = routed(cluster, "refused", "narrow", json!({}));
    let now = model.wait("to give the Gateway's reason", |now| {
        let ready = condition(&now["status"], "Ready");
        now["status"]["readyReplicas"] == 1
            && ready.is_some_and(|ready| ready.to_string().contains("NoMatchingListenerHostname"))
    });
    assert!(
        !has_condition(&now, "Ready") && now["status"]["url"].is_null(),
        "{}",
        now["status"]
    );
    assert_eq!(Client::of("refused").ask(), NOT_FOUND);
}

fn a_canary_waits_for_a_missing_gateway(cluster: &Cluster) {
    let model = routed(
        cluster,
        "early",
        "late",
        json!({"canary": {"steps": [{"weight": 50, "seconds": 1}]}}),
    );
    let client = Client::of("early");
    let stable = cluster.object(kind::DEPLOYMENT, "default", "early");
    let assert_unrouted = || {
        let now = model.get();
        assert!(
            !has_condition(&now, "Ready") && now["status"]["url"].is_null(),
            "{}",
            now["status"]
        );
        assert!(
            runs(&stable.get(), "v1"),
            "it was promoted without a request: {}",
            now["status"]
        );
        assert_eq!(client.ask(), NOT_FOUND);
    };
    model.wait("to have a ready pod", |now| {
        now["status"]["readyReplicas"] == 1
    });
    holds_for(Duration::from_secs(3), assert_unrouted);
    release(&model, "v2");
    let canary = cluster.object(kind::DEPLOYMENT, "default", "early-canary");
    canary.wait("to have a ready pod", |now| {
        now["status"]["readyReplicas"] == 1
    });
    holds_for(Duration::from_secs(10), assert_unrouted);

    gateway(cluster, "late", http_listener());
    wait_until_stable(cluster, &model, "v2");
    assert_eq!(model.get()["status"]["url"], "http://early.example.com");
    client.wait_for_only("v2");
}

fn a_canary_takes_all_requests_from_a_dead_stable_side(cluster: &Cluster) {
    let switch = sandbox::scratch_dir().join("switch");
    fs::create_dir(&switch).unwrap();
    let mut fragile = server("v1");
    fragile["volumes"] = json!([{"name": "switch", "hostPath": {"path": switch}}]);
    let container = &mut fragile["containers"][0];
    container["volumeMounts"] = json!([{"name": "switch", "mountPath": "/switch"}]);
    container["command"][2] =
        "[ -e /switch/off ] && exit 1; echo -n v1 >/index.html; httpd -p 8080 -h /; \
        until [ -e /switch/off ]; do sleep 1; done; exit 1"
            .into();
    let spec = json!({"replicas": 2, "template": fragile, "canary": {"steps": [{"weight": 10}, {"weight": 50}]}});
    let (model, client) = (
        routed(cluster, "outage", "public", spec),
        Client::of("outage"),
    );
    model.wait_for_condition("Ready", "True");
    client.wait_for_only("v1");

    fs::write(switch.join("off"), "").unwrap();
    model.wait_for_condition("Available", "False");
    release(&model, "v2");
    client.wait_for_only("v2");
    model.wait_for_condition("Available", "True");
    holds_for(Duration::from_secs(5), || assert_eq!(client.ask(), "v2"));
    let stable = cluster.object(kind::DEPLOYMENT, "default", "outage").get();
    assert!(
        runs(&stable, "v1") && stable["status"]["readyReplicas"].is_null(),
        "{}",
        stable["status"]
    );
}

fn the_url_of_an_https_listener_works(cluster: &Cluster) {
    let issued = rcgen::generate_simple_self_signed(["secure.example.com".to_owned()]).unwrap();
    let certificate = sandbox::scratch_dir().join("secure.crt");
    fs::write(&certificate, issued.cert.pem()).unwrap();
    cluster.create(&json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": "secure"},
        "type": "kubernetes.io/tls",
        "data": {"tls.crt": base64(issued.cert.pem()), "tls.key": base64(issued.signing_key.serialize_pem())},
    }));
    let tls = json!({"certificateRefs": [{"name": "secure"}]});
    gateway(
        cluster,
        "secure",
        json!({"name": "tls", "protocol": "HTTPS", "port": 443, "tls": tls}),
    );

    let model = routed(cluster, "secure", "secure", json!({}));
    let url = "https://secure.example.com";
    model.wait(&format!("to be ready at {url}"), |now| {
        has_condition(now, "Ready") && now["status"]["url"] == url
    });
    eventually(&format!("{url} to answer"), || {
        let mut curl = Command::new("curl");
        curl.env_clear().args([
            "--disable",
            "--silent",
            "--show-error",
            "--max-time",
            "10",
            "--cacert",
        ]);
        let ran = run(curl.arg(&certificate).args([
            "--connect-to",
            &format!("::{}", traefik::HTTPS),
            url,
        ]));
        (ran.stdout == "v1").then_some(()).ok_or(format!("{ran:?}"))
    });
}

fn the_route_of_an_external_service_follows_its_probes(cluster: &Cluster) {
    let addresses = ["10.77.1.10", "10.77.1.11"];
    let [_first, second] = addresses.map(backend);
    let spec = json!({"httpRoute": {"parentRefs": [{"name": "public"}]}});
    let shop = cluster.create(&merged(
        example("external-service").remove(0),
        &json!({"spec": spec}),
    ));
    let client = Client::of("shop");
    shop.wait_for_condition("Ready", "True");
    client.wait_for_split(addresses[0], 50, addresses[1]);
    drop(second);
    client.wait_for_only(addresses[0]);
    shop.delete();
    client.wait_for_only(NOT_FOUND);
}
