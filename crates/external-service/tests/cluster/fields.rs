//! The fields that upstream does not have.

use flotilla_core::kind;
use flotilla_core::shapes::json::text;
use flotilla_e2e::{Backend, crds, eventually, merged, sandbox};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair, date_time_ymd};
use serde_json::{Value, json};
use tonic::transport::{Identity, Server, ServerTlsConfig};
use tonic_health::ServingStatus;

use crate::{EXTERNAL_SERVICE, Running, subject, wait_for_states};

#[test]
fn backups_drains_and_failing_open_decide_the_traffic_and_survive_a_restart() {
    Running::test(&[], |mut run| {
        let [primary, backup, _drained] =
            ["10.77.2.1:8080", "10.77.2.2:8080", "10.77.2.3:8080"].map(Backend::http);
        let backends = json!([{"address": "10.77.2.1"}, {"address": "10.77.2.2", "backup": true}, {"address": "10.77.2.3", "drain": true}]);
        let resource = run.create(
            json!({"ips": null, "backends": backends, "failOpen": true, "readinessProbe": {"timeoutSeconds": 5}}),
        );
        for (answers, states, traffic) in [
            ([200, 200], ["Ready", "Standby"], [true, false]),
            ([503, 200], ["NotReady HTTP 503", "Ready"], [false, true]),
            (
                [503, 500],
                ["NotReady HTTP 503", "NotReady HTTP 500"],
                [true, true],
            ),
            ([200, 500], ["Ready", "NotReady HTTP 500"], [true, false]),
        ] {
            primary.answer_status(answers[0]);
            backup.answer_status(answers[1]);
            let now = wait_for_states(
                &resource,
                &[
                    &format!("10.77.2.1 {}", states[0]),
                    &format!("10.77.2.2 {}", states[1]),
                    "10.77.2.3 Draining",
                ],
            );
            run.wait_for(&[
                ("10.77.2.1", traffic[0]),
                ("10.77.2.2", traffic[1]),
                ("10.77.2.3", false),
            ]);
            assert_eq!(
                (
                    now["status"]["failingOpen"] == true,
                    &now["status"]["conditions"][0]["status"]
                ),
                (traffic == [true, true], &json!("True"))
            );

            run.controller.wait_until_quiet();
            run = run.restart();
            run.wait_for_probes("success", 2.0);
            assert_eq!(run.controller.writes(), [], "{states:?}");
        }
        resource.wait_for_event(&["Warning FailingOpen"]);
        assert_eq!(
            run.controller.metric(
                "flotilla_external_service_backends",
                &["name=\"shop\"", "state=\"Draining\""]
            ),
            1.0
        );
    });
}

#[test]
fn the_service_changes_its_type_either_way_unless_the_new_one_is_invalid() {
    Running::test(&[], |run| {
        let resource = run.create(json!({"port": null, "ports": [{"name": "sql", "port": 5432, "targetPort": 6432}], "publishEndpoints": true}));
        let (service, slice) = (run.child(kind::SERVICE), run.child(kind::ENDPOINT_SLICE));
        let uid = service.wait_to_exist()["metadata"]["uid"].take();
        resource.patch(
            json!({"spec": {"service": {"type": "ClusterIP", "labels": {"not a key": ""}}}}),
        );
        resource.wait_for_condition("Stalled", "True");
        assert_eq!(service.get()["metadata"]["uid"], uid);

        for kind in ["ClusterIP", "Headless", "NodePort"] {
            resource.patch(json!({"spec": {"service": {"type": kind, "labels": null}}}));
            service.wait("to change", |now| {
                (now["spec"]["clusterIP"] == "None") == (kind == "Headless")
            });
            let followed = slice.wait("to follow", |now| {
                now["metadata"]["labels"]["service.kubernetes.io/headless"].is_string()
                    == (kind == "Headless")
            });
            assert_eq!(
                followed["ports"],
                json!([{"name": "sql", "port": 6432, "protocol": "TCP"}])
            );
        }
        run.controller.wait_until_quiet();
        assert_eq!(
            run.child(kind::ENDPOINTS).get()["subsets"][0]["addresses"],
            json!([{"ip": "10.77.1.10"}])
        );
        assert_eq!(
            run.list(kind::ENDPOINT_SLICE, "default")
                .iter()
                .filter(|slice| slice["metadata"]["labels"]["app"] == "shop")
                .count(),
            1
        );
        resource.patch(json!({"spec": {"publishEndpoints": false}}));
        run.child(kind::ENDPOINTS).wait_to_go();
    });
}

#[test]
fn routes_replace_the_ingress_once_their_crd_is_there() {
    Running::test(&[], |run| {
        let resource =
            run.create(json!({"ingress": {"className": "nginx", "tls": [{"secretName": "shop"}]}}));
        let ingress = run.child(kind::INGRESS).wait_to_exist();
        assert_eq!(
            (
                &ingress["spec"]["ingressClassName"],
                &ingress["spec"]["tls"][0]["secretName"]
            ),
            (&json!("nginx"), &json!("shop"))
        );
        resource.patch(
            json!({"spec": {"ingress": null, "httpRoute": {"parentRefs": [{"name": "gateway"}]}}}),
        );
        resource.wait_for_event(&["KindMissing", "httproutes"]);
        assert!(run.child(kind::INGRESS).find().is_some());

        let approved = json!({"metadata": {"annotations": {"api-approved.kubernetes.io": "unapproved, for a test"}}});
        run.install(&merged(crds::third_party(kind::HTTP_ROUTE), &approved));
        run.child(kind::INGRESS).wait_to_go();
        assert_eq!(
            run.list(kind::HTTP_ROUTE, "default")[0]["spec"]["hostnames"],
            json!(["shop.example.com"])
        );
        run.controller.wait_until_quiet();
        let run = run.restart();
        run.controller.wait_until_quiet();
        assert_eq!(run.controller.writes(), []);
    });
}

#[test]
fn the_crd_refuses_bad_new_fields_and_keeps_all_that_upstream_stored() {
    Running::test(&[], |run| {
        let create = |spec: Value| {
            let resource = merged(
                subject().resource,
                &json!({"metadata": {"name": null, "generateName": "shop-"}, "spec": spec}),
            );
            run.request(
                "POST",
                &EXTERNAL_SERVICE.collection_path("default"),
                Some(&resource),
            )
        };
        for (spec, field) in [
            (json!({"ports": [{"port": 80}]}), "spec.ports"),
            (
                json!({"port": null, "ports": [{"port": 70_000}]}),
                "spec.ports[0].port",
            ),
            (
                json!({"service": {"type": "headless"}}),
                "spec.service.type",
            ),
            (
                json!({"readinessProbe": {"grpc": {"port": 1}}}),
                "grpc cannot be combined",
            ),
            (
                json!({"backends": vec![json!({"address": "10.77.1.1"}); 1001]}),
                "spec.backends",
            ),
        ] {
            assert!(
                create(spec).unwrap_err().to_string().contains(field),
                "{field}"
            );
        }
        let probe = json!({"httpGet": {"port": "8080", "scheme": "http"}, "tcpSocket": {"port": 0}, "exec": {}, "periodSeconds": 0});
        create(json!({"port": 0, "ips": ["10.77.1.1", "10.77.1.1", "name"], "hosts": [{"host": "", "path": ""}], "readinessProbe": probe})).unwrap();
    });
}

#[test]
fn the_flags_and_the_clusters_ranges_keep_addresses_from_being_probed() {
    const FLAGS: &[&str] = &["--allow-cidr", "10.0.0.0/8", "--deny-cidr", "10.77.3.0/24"];
    Running::test(FLAGS, |run| {
        let hidden = ["10.77.3.1:8080", "10.77.4.1:8080"].map(Backend::http);
        run.stage.cluster.create(&json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "a"}, "spec": {"podCIDRs": ["10.77.4.0/24"]}}));
        let trial = subject().create(
            &run,
            "trial",
            &json!({"spec": {"ips": ["10.77.4.2"], "readinessProbe": null}}),
        );
        wait_for_states(&trial, &["10.77.4.2 Refused in the cluster's Pod range"]);

        let resource = run.create(json!({"ips": ["10.77.1.10", "10.77.3.1", "10.77.4.1"]}));
        wait_for_states(
            &resource,
            &[
                "10.77.1.10 Ready",
                "10.77.3.1 Refused denied by --deny-cidr",
                "10.77.4.1 Refused in the cluster's Pod range",
            ],
        );
        run.wait_for_probes("success", 2.0);
        assert!(hidden.iter().all(|backend| backend.requests().is_empty()));

        let (diff, _) = run
            .launch(subject().binary)
            .args(&["diff", "--deny-cidr", "10.77.1.10"])
            .run();
        assert!(
            diff.stderr
                .contains(r#""10.77.1.10" (denied by --deny-cidr)"#),
            "{diff:?}"
        );
    });
}

#[test]
fn without_the_right_to_read_the_clusters_ranges_the_flags_decide() {
    sandbox::test(|| {
        let stage = subject().stage();
        let rules = json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}]);
        let log = sandbox::scratch_dir().join("controller.log");
        let launch = stage
            .cluster
            .launch(subject().binary)
            .with_role(rules)
            .log_to(std::fs::File::create(&log).unwrap());
        let controller = launch.args(&["--namespace", "default"]).start();
        let resource = subject().create(
            &stage.cluster,
            "shop",
            &json!({"spec": {"ips": ["10.96.7.7"], "readinessProbe": null}}),
        );
        wait_for_states(&resource, &["10.96.7.7 Ready"]);
        let requests = controller.wait_until_quiet();
        flotilla_e2e::holds_for(std::time::Duration::from_secs(3), || {
            assert_eq!(controller.requests(), requests)
        });
        assert!(
            std::fs::read_to_string(log)
                .unwrap()
                .contains("cannot list resource \"servicecidrs\"")
        );
    });
}

#[test]
fn diff_sees_an_annotation_that_a_file_no_longer_has() {
    Running::test(&[], |run| {
        subject().create(
            &run,
            "shop",
            &json!({"metadata": {"annotations": {"example.com/allow-list": "a"}}}),
        );
        run.child(kind::INGRESS).wait_to_exist();
        let example = flotilla_e2e::fleet::examples().join("external-service.yaml");
        let (diff, _) = run
            .launch(subject().binary)
            .args(&["diff", "-f", example.to_str().unwrap()])
            .run();
        assert!(
            diff.code == 1 && diff.stdout.contains("\n-    example.com/allow-list: a\n"),
            "{diff:?}"
        );
    });
}

fn authority(names: &[&str]) -> CertifiedIssuer<'static, KeyPair> {
    let mut params = CertificateParams::new(
        names
            .iter()
            .map(|name| name.to_string())
            .collect::<Vec<_>>(),
    )
    .unwrap();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params
        .distinguished_name
        .push(rcgen::DnType::CommonName, "authority");
    CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap()
}

fn issue(
    authority: &CertifiedIssuer<'_, KeyPair>,
    name: &str,
    expires: i32,
) -> (rcgen::Certificate, KeyPair) {
    let (mut params, key) = (
        CertificateParams::new([name.to_owned()]).unwrap(),
        KeyPair::generate().unwrap(),
    );
    params.not_after = date_time_ymd(expires, 1, 1);
    (params.signed_by(&key, authority).unwrap(), key)
}

#[test]
fn a_ca_bundle_verifies_the_chain_the_name_and_the_date() {
    Running::test(&[], |run| {
        let (ours, theirs, appliance) = (authority(&[]), authority(&[]), authority(&["db.test"]));
        let issued = [
            issue(&ours, "db.test", 2100),
            issue(&ours, "other.test", 2100),
            issue(&ours, "db.test", 2001),
            issue(&theirs, "db.test", 2100),
        ];
        let mut backends: Vec<_> = issued
            .iter()
            .zip(1..)
            .map(|((certificate, key), host)| {
                Backend::https_as(&format!("10.77.2.{host}:8080"), certificate, key)
            })
            .collect();
        backends.push(Backend::https_as(
            "10.77.2.5:8080",
            appliance.as_ref(),
            appliance.key(),
        ));

        let tls = json!({"serverName": "DB.test", "caBundle": ours.pem() + &appliance.pem()});
        for (name, check) in [
            ("https", json!({})),
            ("tcp", json!({"httpGet": null, "tcpSocket": {"port": 8080}})),
        ] {
            let probe = json!({"tls": tls, "timeoutSeconds": 5});
            let mut spec = json!({"ips": (1..=5).map(|host| format!("10.77.2.{host}")).collect::<Vec<_>>(), "readinessProbe": probe});
            check
                .as_object()
                .unwrap()
                .iter()
                .for_each(|(field, value)| spec["readinessProbe"][field] = value.clone());
            wait_for_states(
                &subject().create(&run, name, &json!({"spec": spec})),
                &[
                    "10.77.2.1 Ready",
                    "10.77.2.2 NotReady the certificate is for another name",
                    "10.77.2.3 NotReady the certificate has expired",
                    "10.77.2.4 NotReady the certificate is not trusted",
                    "10.77.2.5 Ready",
                ],
            );
        }
        let expiry = "flotilla_external_service_certificate_expiry_timestamp_seconds";
        run.controller.wait_for_metric(
            expiry,
            &["name=\"tcp\"", "address=\"10.77.2.1\""],
            |seconds| seconds == 4_102_444_800.0,
        );
    });
}

#[test]
fn only_serving_passes_a_grpc_probe_with_or_without_tls_and_over_ipv6() {
    Running::test(&[], |run| {
        sandbox::add_ipv6_address("fd77::1");
        let runtime = tokio::runtime::Runtime::new().unwrap();
        let (health, service) = tonic_health::server::health_reporter();
        let authority = authority(&[]);
        let (certificate, key) = issue(&authority, "fd77::1", 2100);
        let tls = ServerTlsConfig::new()
            .identity(Identity::from_pem(certificate.pem(), key.serialize_pem()));
        runtime.spawn(
            Server::builder()
                .add_service(service.clone())
                .serve("[fd77::1]:50051".parse().unwrap()),
        );
        runtime.spawn(
            Server::builder()
                .tls_config(tls)
                .unwrap()
                .add_service(service)
                .serve("[fd77::1]:50052".parse().unwrap()),
        );
        eventually("the servers to listen", || {
            std::net::TcpStream::connect("[fd77::1]:50051")
                .and_then(|_| std::net::TcpStream::connect("[fd77::1]:50052"))
        });

        // Long enough for its length to take two bytes.
        let name = "a".repeat(200);
        let resources = [("plain", 50051, Value::Null), ("secure", 50052, json!({"caBundle": authority.pem()}))].map(
            |(resource, port, tls)| {
                let probe =
                    json!({"httpGet": null, "grpc": {"port": port, "service": name}, "tls": tls, "timeoutSeconds": 5});
                subject().create(&run, resource, &json!({"spec": {"ips": ["FD77::1"], "readinessProbe": probe}}))
            },
        );
        let wait_for = |state: &str| {
            resources
                .each_ref()
                .map(|resource| wait_for_states(resource, &[&format!("fd77::1 {state}")]))
        };
        wait_for("NotReady the gRPC server does not know the service");
        for (status, state) in [
            (ServingStatus::Serving, "Ready"),
            (ServingStatus::NotServing, "NotReady gRPC NOT_SERVING"),
        ] {
            runtime.block_on(health.set_service_status(&name, status));
            wait_for(state);
        }
        assert_eq!(
            text(
                &run.object(kind::ENDPOINT_SLICE, "default", "plain-ipv6")
                    .get()["addressType"]
            ),
            "IPv6"
        );
    });
}
