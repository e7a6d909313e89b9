//! `render`, `diff` and `peer-secret`, and a controller that serves one namespace.

use std::process::Command;

use flotilla_core::kind;
use flotilla_e2e::cluster_set::{self, EXPORT, IMPORT, Site};
use flotilla_e2e::{Cluster, documents, fleet, run, sandbox, yaml};
use serde_json::json;

use super::{BINARY, wait_for_endpoints};

#[test]
fn render_shows_the_import_and_the_service_of_an_export() {
    let render = |flags: &[&str]| {
        let example = fleet::examples().join("multicluster/export.yaml");
        run(Command::new(BINARY)
            .env_clear()
            .args(["render", "--api", "mcs", "-f"])
            .arg(example)
            .args(flags))
    };
    let rendered = render(&["--cluster-name", "east"]);
    assert_eq!((rendered.code, rendered.stderr.as_str()), (0, ""));
    assert_eq!(render(&["--cluster-name", "east"]).stdout, rendered.stdout);
    let [import, service] = documents(&rendered.stdout).try_into().unwrap();
    assert_eq!(
        import["spec"]["ports"],
        json!([{"name": "http", "port": 80, "protocol": "TCP"}])
    );
    assert_eq!(service["metadata"]["name"], "derived-payments");

    for (flags, complaint) in [
        (&[][..], "--cluster-name"),
        (&["--cluster-name=a", "--selector=b"], "--selector"),
    ] {
        let refused = render(flags);
        assert!(
            refused.code == 2 && refused.stderr.contains(complaint),
            "{refused:?}"
        );
    }
}

#[test]
fn the_chart_needs_a_name_and_gives_the_secrets_of_one_namespace_and_no_crd() {
    let render =
        |values| flotilla_e2e::chart::template("r", "ops", &json!({"serviceImport": values}));
    let refusal = render(json!({"enabled": true, "api": "mcs"})).unwrap_err();
    assert!(refusal.contains("serviceImport.clusterName"), "{refusal}");
    let values = json!({"enabled": true, "api": "mcs", "clusterName": "east", "peerExpiry": 0, "ipFamilies": ["IPv6", "IPv4"]});
    let objects = render(values).unwrap();
    let with =
        |text: &str| Vec::from_iter(objects.iter().filter(|it| it.to_string().contains(text)));
    assert!(with("CustomResourceDefinition").is_empty());
    assert_eq!(
        with(r#""--peer-expiry=0","--ip-families=IPv6,IPv4""#).len(),
        1
    );
    let [role] = with("secrets")[..] else {
        panic!("one role")
    };
    assert_eq!(role["metadata"]["namespace"], "flotilla-peers");
}

#[test]
fn diff_foretells_an_export_and_a_scoped_controller_imports_only_in_its_namespaces() {
    sandbox::test(|| {
        let cluster = Cluster::start(&cluster_set::crds());
        let here = Site::new("here", BINARY, &cluster, None);
        here.export("other", "web", &json!({}), &["10.1.0.2"]);
        here.export("shop", "web", &json!({}), &["10.1.0.1"])
            .delete();

        let file = sandbox::scratch_dir().join("export.json");
        std::fs::write(&file, cluster_set::export("shop", "web").to_string()).unwrap();
        let scoped = || here.launch().args(&["--namespace", "shop"]);
        let diff = || scoped().args(&["diff", "-f", file.to_str().unwrap()]).run();
        let (foretold, writes) = diff();
        assert!(foretold.stdout.contains("10.1.0.1"), "{foretold:?}");
        assert!(
            foretold
                .stdout
                .ends_with("3 to create, 0 to change, 0 to delete\n"),
            "{foretold:?}"
        );
        assert_eq!(
            (foretold.code, foretold.stderr.as_str(), writes.len()),
            (1, "", 0)
        );

        // A Secret under another name that leads back here must not double the endpoints.
        let printed = here.run_peer_secret(&[
            "--cluster-name=alias",
            "--account=flotilla/flotilla-service-import-peer",
            "--cidrs=10.1.0.0/16",
        ]);
        let secret = yaml(&printed.stdout);
        let expiry = secret["metadata"]["annotations"]["flotilla.dev/token-expires"]
            .as_str()
            .unwrap();
        assert!(
            printed.stderr.contains(&format!("expires at {expiry}")),
            "{printed:?}"
        );
        here.create(&secret);
        let controller = scoped().start();
        controller.wait_for_metric("flotilla_peer_connected", &[], |it| it == 1.0);
        here.create(&cluster_set::export("shop", "web"));
        here.object(IMPORT, "shop", "web")
            .wait_for_condition("Ready", "True");
        controller.wait_until_quiet();
        wait_for_endpoints(&here, "shop", "web", &["here 10.1.0.1 ready"]);
        assert!(here.list(IMPORT, "other").is_empty());
        assert!(here.object(EXPORT, "other", "web").get()["status"].is_null());
        assert_eq!(
            diff().0.stdout,
            "# Context: test\n0 to create, 0 to change, 0 to delete\n"
        );

        here.object(
            kind::SERVICE_ACCOUNT,
            "flotilla",
            "flotilla-service-import-peer",
        )
        .delete();
        let refused = here.run_peer_secret(&[]);
        assert!(
            refused.code == 2 && refused.stdout.is_empty() && refused.stderr.contains("--account")
        );
    });
}
