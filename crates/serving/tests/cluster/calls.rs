//! What Polyaxon's answers mean, who may call it for a run, and how the calls get there.

use flotilla_core::kind;
use flotilla_e2e::{Backend, ForwardProxy, Handle, eventually, sandbox};
use serde_json::{Value, json};

use crate::BINARY;
use crate::jobs::wait_for_state;
use crate::pods::{self, TestEnv};
use crate::polyaxon::{ENV, Polyaxon, submission};

const STATUS_FINALIZER: &str = "operation.status.finalizers.polyaxon.com";

fn notebook(env: &TestEnv, name: &str, patch: Value) -> Handle {
    env.create(&submission(name, "serviceSpec", name, patch))
}

#[test]
fn a_deleted_run_goes_whatever_polyaxon_rejects_and_a_rejected_call_is_repeated() {
    TestEnv::test(&[], |env| {
        let polyaxon = Polyaxon::start();
        let answers = |denied: u16| {
            move |request: &flotilla_e2e::Received| match request.path() {
                path if path.ends_with("/notify") => Some(405),
                path if path.contains("/runs/denied/") => Some(denied),
                path if path.contains("/runs/unknown/") => {
                    Some(if path.ends_with("/logs") { 400 } else { 404 })
                }
                _ => Some(200),
            }
        };
        polyaxon.answer(answers(403));
        let switches = [
            ("POLYAXON_ENABLE_FINALIZERS", ""),
            ("POLYAXON_ENABLE_STATUS_FINALIZERS", "true"),
        ];
        let launch = env
            .launch(BINARY)
            .env(ENV)
            .env(&switches)
            .env(&[("POLYAXON_ENABLE_LOGS_FINALIZERS", "true")]);
        // No wait in this test can end by running out of patience.
        let _controller = launch.args(&["--polyaxon-patience", "1h"]).start();

        let inherited = notebook(
            env,
            "inherited",
            json!({"metadata": {"finalizers": [STATUS_FINALIZER]}}),
        );
        let unknown = notebook(env, "unknown", json!({}));
        let denied = env.create(&submission(
            "denied",
            "batchJobSpec",
            "manual",
            json!({"termination": null}),
        ));
        unknown.wait_for_event(&["CallFailed", "HTTP 404"]);
        polyaxon.wait_for("inherited", &["Starting", "Running"]);
        let unreadable = notebook(env, "unreadable", json!({}));
        polyaxon.wait_for("unreadable", &["Starting", "Running"]);
        // No parser that bounds its recursion reads this, the test's own included.
        let deep = (0..200).fold(json!(1), |inner, _| json!([inner]));
        unreadable.patch(json!({"serviceSpec": {"template": {"spec": {"deep": deep}}}}));
        unreadable.delete();
        inherited.delete();
        unknown.delete();

        inherited.wait_to_go();
        env.object(kind::DEPLOYMENT, "default", "inherited")
            .wait_to_go();
        assert_eq!(
            polyaxon.story("inherited"),
            ["Starting", "Running", "Stopped", "logs"]
        );
        assert_eq!(
            polyaxon.attempts("inherited"),
            5,
            "the notification is sent once"
        );

        pods::exit(&env.pod("manual"), 0, "Completed");
        wait_for_state(&denied, "Succeeded", "OperatorController");
        denied.wait_for_event(&["CallFailed", "HTTP 403"]);
        let finalizers = denied.get()["metadata"]["finalizers"].take();
        assert_eq!(
            [&finalizers[1], &finalizers[2]],
            [
                "operation.notifications.finalizers.polyaxon.com",
                STATUS_FINALIZER
            ]
        );
        polyaxon.answer(answers(200));
        denied.wait_to_go();
        assert_eq!(polyaxon.story("denied"), ["Starting", "Succeeded", "logs"]);

        unknown.wait_to_go();
        env.object(kind::DEPLOYMENT, "default", "unreadable")
            .wait_to_go();
        assert!(
            polyaxon
                .story("unreadable")
                .ends_with(&["Stopped".into(), "logs".into()])
        );
    });
}

#[test]
fn a_copy_of_a_run_never_reports_and_a_namespace_of_hanging_calls_holds_up_no_other() {
    TestEnv::test(&[], |env| {
        let polyaxon = Polyaxon::start();
        polyaxon.answer(|request| (!request.path().contains("/runs/hangs-")).then_some(200));
        let controller = env.launch(BINARY).env(ENV).start();
        env.namespace("another");
        env.object(kind::SERVICE_ACCOUNT, "another", "default")
            .wait_to_exist();
        let hanging: Vec<String> = (0..24).map(|index| format!("hangs-{index}")).collect();
        for name in &hanging {
            notebook(
                env,
                name,
                json!({"metadata": {"namespace": "another"}, "serviceSpec": null}),
            );
        }
        let started = || {
            hanging
                .iter()
                .filter(|name| polyaxon.attempts(name) > 0)
                .count()
        };
        eventually("calls to hang", || {
            (started() >= 16).then_some(()).ok_or(started())
        });
        controller.wait_until_quiet();
        assert_eq!(started(), 16);

        let id = "0123456789abcdef0123456789abcdef";
        let job = |namespace: &str, name: &str, id: &str| {
            let metadata =
                json!({"namespace": namespace, "labels": {"app.kubernetes.io/instance": id}});
            env.create(&submission(
                name,
                "batchJobSpec",
                &format!("manual-{name}"),
                json!({"metadata": metadata}),
            ))
        };
        let original = job("default", "original", id);
        polyaxon.wait_for(id, &["Starting"]);
        let respelt = "01234567-89AB-CDEF-0123-456789ABCDEF";
        let copies = [
            job("another", "copy", id),
            job("default", "respelt", respelt),
        ];
        for copy in &copies {
            copy.wait_for_event(&["DuplicateRun", "default/original"]);
        }
        pods::exit(&env.pod("manual-respelt"), 1, "Error");
        wait_for_state(&copies[1], "Failed", "BackoffLimitExceeded");

        original.delete();
        original.wait_to_go();
        pods::exit(&env.pod("manual-copy"), 1, "Error");
        wait_for_state(&copies[0], "Failed", "BackoffLimitExceeded");
        copies.iter().for_each(Handle::delete);
        copies.iter().for_each(Handle::wait_to_go);
        assert_eq!(
            polyaxon.story(id),
            ["Starting", "Stopped", "logs", "notify Stopped"]
        );
        assert_eq!(polyaxon.attempts(respelt), 0);
    });
}

#[test]
fn the_streams_host_gets_tls_on_port_443_and_both_hosts_follow_the_proxy_variables() {
    TestEnv::test(&[], |env| {
        let identity = rcgen::generate_simple_self_signed(["10.77.0.3".to_owned()]).unwrap();
        let roots = sandbox::scratch_dir().join("polyaxon.crt");
        std::fs::write(&roots, identity.cert.pem()).unwrap();
        let api = Backend::http("10.77.0.2:8000");
        let streams = Backend::https_as("10.77.0.3:443", &identity.cert, &identity.signing_key);
        let proxy = ForwardProxy::http("127.0.0.1:3128");
        let variables = [
            ("POLYAXON_PROXY_API_HOST", "10.77.0.2"),
            ("POLYAXON_PROXY_STREAMS_HOST", "10.77.0.3"),
            ("POLYAXON_PROXY_STREAMS_PORT", "443"),
            ("SSL_CERT_FILE", roots.to_str().unwrap()),
            ("HTTP_PROXY", "127.0.0.1:3128"),
            ("HTTPS_PROXY", "127.0.0.1:3128"),
        ];
        for (name, exempt, proxied) in [
            ("first", "10.77.0.1,10.77.0.2", "10.77.0.3:443"),
            (
                "second",
                "10.77.0.1,10.77.0.3:443",
                "http://10.77.0.2:8000/",
            ),
        ] {
            let controller = env
                .launch(BINARY)
                .env(ENV)
                .env(&variables)
                .env(&[("NO_PROXY", exempt)])
                .start();
            let operation = notebook(env, name, json!({}));
            wait_for_state(&operation, "Running", "OperatorController");
            operation.delete();
            operation.wait_to_go();
            controller.stop();
            let calls = |server: &Backend| {
                server
                    .received()
                    .iter()
                    .filter(|it| it.path().contains(name))
                    .count()
            };
            assert_eq!([calls(&api), calls(&streams)], [3, 2]);
            let seen = proxy.take_received();
            assert!(
                !seen.is_empty()
                    && seen
                        .iter()
                        .all(|request| request.path().starts_with(proxied)),
                "{name}"
            );
        }
    });
}

#[test]
fn diff_shows_the_pending_call_without_its_token_and_does_not_make_it() {
    TestEnv::test(&[], |env| {
        let polyaxon = Polyaxon::start();
        let operation = notebook(env, "run", json!({}));
        operation.set_status(json!({"conditions": [{"type": "Running", "status": "True"}]}));
        let (diff, _) = env.launch(BINARY).env(ENV).args(&["diff"]).run();
        let line = "# Operation default/run: would call Polyaxon: POST /api/v1/acme/vision/runs/run/statuses (Running)\n";
        assert!(diff.code == 1 && diff.stdout.contains(line), "{diff:?}");
        assert!(!format!("{diff:?}").contains("-secret"), "{diff:?}");
        assert_eq!(polyaxon.attempts("run"), 0);
    });
}
