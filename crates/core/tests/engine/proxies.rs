use std::path::PathBuf;
use std::process::Command;

use flotilla_e2e::{Cluster, ForwardProxy, merged, run, sandbox};
use serde_json::json;

use crate::{binary, cluster, launch, note, puppet, wait_for_note};

const PROXY: &str = "http://10.77.0.9:3128";
const BY_NAME: &str = "https://api.corp.test:6443";
const BY_ADDRESS: &str = "https://10.77.0.1:6443";

/// The administrator's, for a server that goes by several names.
fn kubeconfig(server: &str, proxy_url: Option<&str>) -> PathBuf {
    let admin =
        serde_json::from_slice(&std::fs::read(Cluster::kubeconfig("admin")).unwrap()).unwrap();
    let cluster = json!({"server": server, "certificate-authority": "ca.crt", "tls-server-name": "kubernetes.default.svc"});
    let cluster = merged(cluster, &json!({"proxy-url": proxy_url}));
    let path = Cluster::kubeconfig("proxied");
    std::fs::write(
        &path,
        merged(
            admin,
            &json!({"clusters": [{"name": "test", "cluster": cluster}]}),
        )
        .to_string(),
    )
    .unwrap();
    path
}

#[test]
fn diff_and_the_controller_use_a_proxy_just_when_kubectl_does() {
    sandbox::test(|| {
        sandbox::administer(
            r#"printf '10.77.0.1 api.corp.test\n127.0.0.1 localhost\n' >"$0/hosts" && mount --bind "$0/hosts" /etc/hosts"#,
        );
        let cluster = cluster();
        let proxies = [
            ForwardProxy::http("10.77.0.9:3128"),
            ForwardProxy::https("10.77.0.1:3129"),
        ];
        // What the proxies were asked, and with which credentials.
        let seen = || {
            let request = proxies
                .iter()
                .flat_map(ForwardProxy::take_received)
                .last()?;
            let method = request.head.split(' ').next()?;
            Some(format!(
                "{method} {} {:?}",
                request.path(),
                request.header("proxy-authorization")
            ))
        };
        let except = |no_proxy| vec![("HTTPS_PROXY", PROXY), ("NO_PROXY", no_proxy)];

        for (server, proxy_url, variables, is_proxied) in [
            (BY_NAME, None, vec![("HTTPS_PROXY", PROXY)], true),
            (
                BY_NAME,
                None,
                vec![("HTTPS_PROXY", ""), ("https_proxy", "10.77.0.9:3128/")],
                true,
            ),
            (
                BY_NAME,
                None,
                vec![("HTTPS_PROXY", "http://me:p%40ss@10.77.0.9:3128")],
                true,
            ),
            (
                BY_NAME,
                None,
                vec![("HTTPS_PROXY", "socks5://10.77.0.9:3128")],
                true,
            ),
            (
                BY_NAME,
                None,
                vec![("HTTPS_PROXY", "https://10.77.0.1:3129")],
                true,
            ),
            (
                BY_NAME,
                None,
                vec![("HTTP_PROXY", PROXY), ("ALL_PROXY", PROXY)],
                false,
            ),
            (
                BY_NAME,
                None,
                vec![("https_proxy", PROXY), ("no_proxy", "other, CORP.test,")],
                false,
            ),
            (
                BY_NAME,
                None,
                vec![
                    ("HTTPS_PROXY", PROXY),
                    ("NO_PROXY", "other"),
                    ("no_proxy", "*"),
                ],
                true,
            ),
            (
                BY_NAME,
                None,
                vec![("HTTPS_PROXY", "not a URL"), ("NO_PROXY", "*")],
                false,
            ),
            (BY_NAME, None, except("*.corp.test"), false),
            (
                BY_NAME,
                None,
                except(".api.corp.test,orp.test,10.77.0.0/16"),
                true,
            ),
            (BY_NAME, None, except("api.corp.test:6443"), false),
            (BY_NAME, None, except("api.corp.test:443"), true),
            (BY_ADDRESS, None, except("10.64.0.0/12"), false),
            (BY_ADDRESS, None, except("10.77.0.1:6443"), false),
            (
                BY_ADDRESS,
                None,
                except("10.77.0.1:443,10.96.0.0/12,10.77.*,0.1"),
                true,
            ),
            ("https://localhost:6443", None, except(""), false),
            ("https://127.0.0.1:6443", None, except(""), false),
            ("https://127.0.0.1:6443", Some(PROXY), except("*"), true),
            (
                BY_NAME,
                Some(PROXY),
                vec![("HTTPS_PROXY", "http://10.77.0.9:1")],
                true,
            ),
        ] {
            let (case, kubeconfig) = (
                format!("{server} {proxy_url:?} {variables:?}"),
                kubeconfig(server, proxy_url),
            );
            let ask = |program: PathBuf, arguments: &[&str]| {
                let mut command = Command::new(program);
                command
                    .env_clear()
                    .env("HOME", sandbox::scratch_dir())
                    .env("KUBECONFIG", &kubeconfig);
                let ran = run(command.envs(variables.clone()).args(arguments));
                assert_eq!(ran.code, 0, "{case}: {ran:?}");
                seen()
            };
            let ours = ask(binary(), &["diff"]);
            assert_eq!(ours.is_some(), is_proxied, "{case}");
            // kubectl checks the proxy's certificate against the server's name, which this one has too.
            assert_eq!(
                ours,
                ask(sandbox::tool("kubectl"), &["get", "--raw", "/version"]),
                "{case}"
            );
        }

        let (down, _) = launch(&cluster)
            .env(&[("HTTPS_PROXY", "me:secret@10.77.0.9:1")])
            .args(&["diff"])
            .run();
        assert!(
            down.code == 2 && down.stderr.contains("proxy http://10.77.0.9:1"),
            "{down:?}"
        );
        assert!(!down.stderr.contains("secret"), "{down:?}");

        let log = sandbox::scratch_dir().join("log");
        let variables = [
            ("HTTPS_PROXY", "http://me:secret@10.77.0.9:3128"),
            ("FLOTILLA_LOG_LEVEL", "trace"),
        ];
        let controller = launch(&cluster)
            .env(&variables)
            .log_to(std::fs::File::create(&log).unwrap())
            .start();
        puppet(&cluster, "a", json!({"children": [note("a", "proxied")]}));
        wait_for_note(&cluster, "a", "proxied");
        controller.stop();
        assert_eq!(
            seen().unwrap(),
            r#"CONNECT 10.77.0.1:6443 Some("Basic bWU6c2VjcmV0")"#
        );
        let log = std::fs::read_to_string(log).unwrap();
        assert!(
            log.contains("10.77.0.9:3128")
                && !log.contains("secret")
                && !log.contains("bWU6c2VjcmV0"),
            "{log}"
        );
    });
}

#[test]
fn plain_http_is_forwarded_and_only_the_proxy_gets_its_credentials() {
    use flotilla_core::proxy::{Connector, Proxies};

    sandbox::test(|| {
        let (proxy, backend) = (
            ForwardProxy::http("10.77.0.9:3128"),
            flotilla_e2e::Backend::http("10.77.0.5:8000"),
        );
        for (no_proxy, forwarded) in [("", 1), ("10.77.0.5", 0)] {
            let connector = Connector::new(Proxies::from_variables(|name| match name {
                "http_proxy" => Some("me:secret@10.77.0.9:3128".to_owned()),
                "NO_PROXY" => Some(no_proxy.to_owned()),
                _ => None,
            }));
            let mut request = http::Request::post("http://10.77.0.5:8000/runs")
                .body("done".to_owned())
                .unwrap();
            connector.authorize(&mut request);
            let client =
                hyper_util::client::legacy::Client::builder(hyper_util::rt::TokioExecutor::new());
            assert_eq!(
                flotilla_e2e::block_on(client.build(connector).request(request))
                    .unwrap()
                    .status(),
                200
            );

            let (asked, arrived) = (proxy.take_received(), backend.received().pop().unwrap());
            assert_eq!(asked.len(), forwarded);
            for asked in asked {
                assert!(
                    asked.head.starts_with("POST http://10.77.0.5:8000/runs "),
                    "{asked:?}"
                );
                assert_eq!(
                    asked.header("proxy-authorization"),
                    Some("Basic bWU6c2VjcmV0")
                );
            }
            assert_eq!(
                (
                    arrived.path(),
                    &*arrived.body,
                    arrived.header("proxy-authorization")
                ),
                ("/runs", "done", None)
            );
        }
    });
}
