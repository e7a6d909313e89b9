//! The address guard obeys the flags and the cluster's ranges, and fails safe while it cannot read those.

use flotilla_e2e::proxy::Fate;
use flotilla_e2e::{Backend, Proxy, eventually, sandbox};
use serde_json::json;

use crate::{Running, published, subject, wait_for_states};

const IN_POD_RANGE: &str = "10.77.4.1 Refused in the cluster's Pod range";
const UNCHECKED: &str =
    "NotReady not checked yet, as the cluster's own address ranges cannot be read";

fn refuse(proxy: &Proxy, plural: &'static str) {
    proxy.set_rule(move |call| {
        if call.path.ends_with(plural) {
            Fate::Refused(403)
        } else {
            Fate::Passes
        }
    });
}

#[test]
fn temporary_refusals_of_a_watch_let_no_new_address_through_and_stop_no_probe() {
    sandbox::test(|| {
        let stage = subject().stage();
        let (cluster, proxy) = (&stage.cluster, Proxy::start());
        let [old, new, hidden, also_hidden] =
            ["2.1", "2.2", "4.1", "4.2"].map(|host| Backend::http(&format!("10.77.{host}:8080")));
        cluster.create(&json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "a"}, "spec": {"podCIDRs": ["10.77.4.0/24"]}}));
        let mut controller = cluster.launch(subject().binary).through(&proxy).start();
        let resource = subject().create(
            cluster,
            "shop",
            &json!({"spec": {"ips": ["10.77.2.1", "10.77.4.1"]}}),
        );
        wait_for_states(&resource, &["10.77.2.1 Ready", IN_POD_RANGE]);

        // At start-up the guard knows no Node at all.
        controller.crash_and_restart(|| {
            refuse(&proxy, "/nodes");
            resource.patch(
                json!({"spec": {"ips": ["10.77.2.1", "10.77.2.2", "10.77.4.1", "10.77.4.2"]}}),
            );
            old.answer_status(503);
        });
        let [second, fourth] =
            ["10.77.2.2", "10.77.4.2"].map(|address| format!("{address} {UNCHECKED}"));
        wait_for_states(
            &resource,
            &[
                "10.77.2.1 NotReady HTTP 503",
                &second,
                IN_POD_RANGE,
                &fourth,
            ],
        );
        assert_eq!(
            resource.wait_for_condition("Ready", "False")["reason"],
            "AddressRangesUnknown"
        );
        assert_eq!(
            published(cluster, "shop"),
            [("10.77.2.1".to_owned(), false)].into()
        );
        assert_eq!(new.requests(), [""; 0]);
        proxy.heal();
        let also_refused = "10.77.4.2 Refused in the cluster's Pod range";
        wait_for_states(
            &resource,
            &[
                "10.77.2.1 NotReady HTTP 503",
                "10.77.2.2 Ready",
                IN_POD_RANGE,
                also_refused,
            ],
        );

        // Later the guard keeps the ranges that it has read, but may miss a newer one.
        let plural = if sandbox::predates(33) {
            "/nodes"
        } else {
            "/servicecidrs"
        };
        refuse(&proxy, plural);
        proxy.cut_watches();
        eventually("a second refusal", || {
            (proxy.struck() >= 2).then_some(()).ok_or("none")
        });
        old.answer_status(200);
        resource.patch(json!({"spec": {"ips": ["10.77.1.10", "10.77.2.1", "10.96.0.9"]}}));
        let in_service_range = "10.96.0.9 Refused in the cluster's Service range";
        wait_for_states(
            &resource,
            &[
                "10.77.2.1 Ready",
                &format!("10.77.1.10 {UNCHECKED}"),
                in_service_range,
            ],
        );
        resource.wait_for_event(&["Warning AddressRangesUnknown"]);
        proxy.heal();
        wait_for_states(
            &resource,
            &["10.77.1.10 Ready", "10.77.2.1 Ready", in_service_range],
        );
        assert!(hidden.requests().is_empty() && also_hidden.requests().is_empty());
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

        let resource = run.create_shop(json!({"ips": ["10.77.1.10", "10.77.3.1", "10.77.4.1"]}));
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
