use flotilla_e2e::{Backend, eventually, sandbox};
use serde_json::{Value, json};

use crate::{published, subject, wait_for_published};

fn probing(address: &str, check: Value) -> Value {
    let probe = flotilla_e2e::merged(check, &json!({"failureThreshold": 1}));
    json!({"spec": {"ips": [address], "readinessProbe": probe}})
}

#[test]
fn slices_follow_http_https_and_tcp_backends_down_and_up() {
    sandbox::test(|| {
        let subject = subject();
        let stage = subject.stage();
        let cluster = &stage.cluster;
        let _controller = subject.start(cluster);
        let mut tcp = probing("10.77.2.3", json!({"tcpSocket": {"port": "8080"}}));
        tcp["spec"]["readinessProbe"]["httpGet"] = Value::Null;
        let checks = [
            (
                "http",
                "10.77.2.1",
                probing("10.77.2.1", json!({})),
                Backend::http as fn(&str) -> Backend,
            ),
            (
                "https",
                "10.77.2.2",
                probing("10.77.2.2", json!({"httpGet": {"scheme": "https"}})),
                Backend::https,
            ),
            ("tcp", "10.77.2.3", tcp, Backend::http),
        ];
        for (name, address, patch, serve) in checks {
            let backend = serve(&format!("{address}:8080"));
            let resource = subject.create(cluster, name, &patch);
            wait_for_published(cluster, name, &[(address, true)]);

            drop(backend);
            wait_for_published(cluster, name, &[(address, false)]);
            resource.wait_for_event(&["Warning NoBackendReady"]);

            let _backend = serve(&format!("{address}:8080"));
            wait_for_published(cluster, name, &[(address, true)]);
            resource.wait_for_event(&["Normal BackendsReady"]);
        }
    });
}

#[test]
fn http_answers_are_judged_as_the_kubelet_does() {
    sandbox::test(|| {
        let subject = subject();
        let stage = subject.stage();
        let cluster = &stage.cluster;
        let redirect = |location: &str| {
            format!("HTTP/1.1 302 Found\r\nlocation: {location}\r\ncontent-length: 0\r\n\r\n")
        };
        let elsewhere = Backend::http("10.77.3.99:8080");
        let answers = [
            (
                Some("HTTP/1.1 503 No\r\ncontent-length: 6\r\n\r\nsecret".to_owned()),
                Some("HTTP 503"),
            ),
            (
                Some("HTTP/1.1 200 OK\r\ncontent-length: 100\r\n\r\nshort".to_owned()),
                Some("the response was cut short"),
            ),
            (
                Some(format!(
                    "HTTP/1.1 200 OK\r\ncontent-length: 999999\r\n\r\n{}",
                    "x".repeat(20_000)
                )),
                None,
            ),
            (
                Some("SSH-2.0-server\r\n".to_owned()),
                Some("the answer is not HTTP"),
            ),
            (None, Some("timed out")),
            (Some(redirect("/again")), Some("too many redirects")),
            (Some(redirect("http://10.77.3.99:8080/")), None),
        ];
        let address = |index: usize| format!("10.77.3.{}", index + 1);
        let backends: Vec<Backend> = (0..answers.len())
            .map(|index| Backend::http(&format!("{}:8080", address(index))))
            .collect();
        backends
            .iter()
            .zip(&answers)
            .for_each(|(backend, (answer, _))| backend.answer_raw(answer.as_deref()));

        let headers = json!([{"name": "Host", "value": "loses"}, {"name": "X-Twice", "value": "a"}, {"name": "X-Twice", "value": "b"}]);
        let probe = json!({"timeoutSeconds": 5, "httpGet": {"path": "up?deep=1", "host": "shop.internal", "httpHeaders": headers}});
        let resource = subject.create(
            cluster,
            "shop",
            &json!({"spec": {"ips": (0..answers.len()).map(address).collect::<Vec<_>>(), "readinessProbe": probe}}),
        );
        let _controller = subject.start(cluster);

        let expected = answers
            .iter()
            .enumerate()
            .map(|(index, (_, failure))| match failure {
                None => format!("{} Ready", address(index)),
                Some(reason) => format!("{} NotReady {reason}", address(index)),
            });
        let expected: Vec<String> = expected.collect();
        let judged = crate::wait_for_states(
            &resource,
            &expected.iter().map(String::as_str).collect::<Vec<_>>(),
        );
        assert_eq!(judged["status"]["readyBackends"], "2/7");
        assert_eq!(elsewhere.requests(), [""; 0]);
        let request = &backends[0].requests()[0];
        for line in [
            "get /up?deep=1 http/1.1",
            "host: shop.internal",
            "x-twice: a",
            "x-twice: b",
            "accept: */*",
            "user-agent: kube-probe/1.34",
        ] {
            assert!(
                request.lines().any(|sent| sent == line),
                "{line} is not in {request}"
            );
        }
        assert!(!request.contains("loses"));
    });
}

#[test]
fn the_initial_delay_holds_for_new_addresses_and_not_after_a_restart() {
    sandbox::test(|| {
        let subject = subject();
        let stage = subject.stage();
        let cluster = &stage.cluster;
        let (known, new) = (
            Backend::http("10.77.4.1:8080"),
            Backend::http("10.77.4.2:8080"),
        );
        let controller = subject.start(cluster);
        let resource = subject.create(cluster, "shop", &json!({"spec": {"ips": ["10.77.4.1"]}}));
        wait_for_published(cluster, "shop", &[("10.77.4.1", true)]);
        drop(controller);

        resource.patch(
            json!({"spec": {"ips": ["10.77.4.1", "10.77.4.2"], "readinessProbe": {"initialDelaySeconds": 3600}}}),
        );
        let probes = known.requests().len();
        let _controller = subject.start(cluster);
        eventually("probing to resume", || {
            assert!(
                published(cluster, "shop")["10.77.4.1"],
                "a healthy address was withdrawn"
            );
            (known.requests().len() > probes + 2)
                .then_some(())
                .ok_or("too few probes")
        });
        wait_for_published(
            cluster,
            "shop",
            &[("10.77.4.1", true), ("10.77.4.2", false)],
        );
        assert_eq!(new.requests(), [""; 0]);
    });
}

#[test]
fn probing_goes_on_while_an_edit_is_refused() {
    sandbox::test(|| {
        let subject = subject();
        let stage = subject.stage();
        let cluster = &stage.cluster;
        let backend = Backend::http("10.77.5.1:8080");
        let _controller = subject.start(cluster);
        let resource = subject.create(cluster, "shop", &json!({"spec": {"ips": ["10.77.5.1"]}}));
        wait_for_published(cluster, "shop", &[("10.77.5.1", true)]);

        resource.patch(json!({"spec": {"port": 0, "ips": ["10.77.5.2"]}}));
        resource.wait_for_condition("Stalled", "True");
        drop(backend);
        wait_for_published(cluster, "shop", &[("10.77.5.1", false)]);
    });
}
