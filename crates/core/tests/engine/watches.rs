//! Watches that are refused, come late, or die in silence.

use std::time::Duration;

use flotilla_core::{kind, marks};
use flotilla_e2e::proxy::{Call, Fate};
use flotilla_e2e::{
    Cluster, Controller, Handle, Proxy, audit, crds, eventually, holds_for, sandbox,
};
use serde_json::{Value, json};

use crate::{PUPPET, cluster, launch, note, puppet, wait_for_note};

fn refuse(proxy: &Proxy, plural: &'static str) {
    proxy.set_rule(move |call| {
        if call.plural() == plural {
            Fate::Refused(403)
        } else {
            Fate::Passes
        }
    });
    proxy.cut_watches();
}

#[track_caller]
fn wait_for_ranges(resource: &Handle, availability: &str, ranges: &Value) {
    resource.wait(&format!("to have {ranges} as {availability}"), |now| {
        now["status"]["availability"] == availability && now["status"]["ranges"] == *ranges
    });
}

#[track_caller]
fn wait_for_readyz(controller: &Controller, wanted: u16) {
    eventually(&format!("/readyz to answer {wanted}"), || {
        controller
            .http("/readyz")
            .and_then(|(code, body)| (code == wanted).then_some(()).ok_or(body))
    });
}

#[test]
fn a_refused_optional_watch_keeps_what_it_knew_and_is_forbidden_only_after_a_while() {
    sandbox::test(|| {
        let (cluster, known) = (cluster(), json!([["10.96.0.0/16"]]));
        let proxy = Proxy::start();
        refuse(&proxy, "servicecidrs");
        let controller = launch(&cluster).args(&["--ranges"]).through(&proxy).start();
        let resource = puppet(&cluster, "a", json!({}));
        wait_for_ranges(&resource, "Unknown", &json!([]));
        proxy.heal();
        wait_for_ranges(&resource, "Current", &known);

        // A cluster without ServiceCIDRs has no such watch, and looks again once the API server has been away.
        refuse(&proxy, "servicecidrs");
        if sandbox::predates(33) {
            cluster.restart_api_server();
        }
        wait_for_ranges(&resource, "Unknown", &known);
        wait_for_ranges(&resource, "Forbidden", &known);
        wait_for_readyz(&controller, 200);
        let refusals = proxy.struck();
        holds_for(audit::PACED, || assert_eq!(proxy.struck(), refusals));
    });
}

#[test]
fn without_service_cidrs_the_range_is_learnt_from_a_dry_run() {
    sandbox::test(|| {
        let cluster = Cluster::start_with(&[crds::stand_in(PUPPET)], &["--emulated-version=1.32"]);
        assert!(
            cluster
                .request("GET", &kind::SERVICE_CIDR.collection_path(""), None)
                .is_err()
        );
        let controller = launch(&cluster).args(&["--ranges"]).start();
        wait_for_ranges(
            &puppet(&cluster, "a", json!({})),
            "Current",
            &json!([["10.96.0.0/16"]]),
        );
        let requests = controller.wait_until_quiet();
        holds_for(Duration::from_secs(3), || {
            assert_eq!(controller.requests(), requests)
        });
        assert_eq!(
            cluster.list(kind::SERVICE, "default").len(),
            1,
            "only the API server's own"
        );
    });
}

#[test]
fn a_kind_that_is_listed_late_is_still_taken_over() {
    sandbox::test(|| {
        let cluster = cluster();
        let uid =
            puppet(&cluster, "a", json!({"children": [note("wanted", "ours")]})).get()["metadata"]
                ["uid"]
                .take();
        let owner = json!({"apiVersion": PUPPET.api_version(), "kind": "Puppet", "name": "a", "uid": uid, "controller": true});
        let proxy = Proxy::start();
        for late in ["configmaps", "puppets"] {
            let metadata = json!({"name": "left-over", "ownerReferences": [owner]});
            let left_over = cluster
                .create(&json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata}));
            refuse(&proxy, late);
            let controller = launch(&cluster).through(&proxy).spawn();
            wait_for_readyz(&controller, 503);
            controller.wait_for_metric("flotilla_leader", &[], |leader| leader == 1.0);
            let refusals = proxy.struck();
            eventually("two more tries", || {
                (proxy.struck() > refusals + 1)
                    .then_some(())
                    .ok_or("not yet")
            });
            proxy.heal();
            left_over.wait_to_go();
            assert!(
                wait_for_note(&cluster, "wanted", "ours")["metadata"]["labels"][marks::CONTROLLER]
                    .is_string()
            );
        }
    });
}

#[test]
fn a_silent_watch_is_noticed_and_shows_until_one_works_again() {
    sandbox::test(|| {
        let cluster = cluster();
        let proxy = Proxy::start();
        let controller = launch(&cluster)
            .args(&["--leader-elect"])
            .through(&proxy)
            .start();
        let resource = puppet(&cluster, "a", json!({"children": [note("a", "one")]}));
        wait_for_note(&cluster, "a", "one");
        let silence = |kind: &str| {
            controller.metric(
                "flotilla_watch_silence_seconds",
                &[&format!("kind=\"{kind}\"")],
            )
        };
        let lists = || {
            controller
                .requests()
                .iter()
                .filter(|it| it.verb == "list" && it.uri.starts_with("/api/v1/services"))
                .count()
        };
        controller.wait_until_quiet();
        let lists_before = lists();
        assert!(lists_before > 0);

        let is_lost =
            |call: &Call| ["puppets", "customresourcedefinitions"].contains(&call.plural());
        proxy.hold_events("puppets");
        proxy.set_rule(move |call| {
            if call.is_watch() && is_lost(call) {
                Fate::Hangs
            } else {
                Fate::Passes
            }
        });
        resource.patch(json!({"spec": {"children": [note("a", "two")]}}));
        wait_for_readyz(&controller, 503);
        wait_for_note(&cluster, "a", "two");
        controller.wait_for_metric(
            "flotilla_watch_silence_seconds",
            &["kind=\"Puppet\""],
            |seconds| seconds > 45.0,
        );
        eventually("/readyz to name the CRD's watch", || {
            controller
                .http("/readyz")
                .and_then(|(_, body)| body.contains("the CRD puppets").then_some(()).ok_or(body))
        });
        assert!(silence("CustomResourceDefinition") > 0.0);
        assert!(silence("Service") < silence("Puppet"));
        assert_eq!(
            lists(),
            lists_before,
            "a quiet watch that is alive is only renewed"
        );

        proxy.heal();
        wait_for_readyz(&controller, 200);
        assert!(silence("Puppet") < 45.0 && controller.metric("flotilla_leader", &[]) == 1.0);
    });
}

#[test]
fn the_watches_that_plans_open_are_listed_eight_at_a_time() {
    sandbox::test(|| {
        let (cluster, proxy) = (cluster(), Proxy::start());
        let controller = launch(&cluster).through(&proxy).start();
        proxy.set_rule(|call| {
            if call.plural() == "pods" && !call.is_watch() {
                Fate::DelaysReply
            } else {
                Fate::Passes
            }
        });
        for index in 0..20 {
            let spec = json!({"evict": format!("app=app-{index}")});
            puppet(&cluster, &format!("puppet-{index}"), spec);
        }
        eventually("the first lists", || {
            (proxy.struck() >= 8).then_some(()).ok_or(proxy.struck())
        });
        holds_for(Duration::from_secs(1), || assert_eq!(proxy.struck(), 8));

        // Another kind does not wait for them.
        puppet(&cluster, "other", json!({"nodes": "pool=other"}));
        controller.wait_for_metric("flotilla_resources", &[r#"ready="true""#], |it| it == 1.0);
        assert_eq!(proxy.struck(), 8);

        proxy.heal();
        controller.wait_for_metric("flotilla_resources", &[r#"ready="true""#], |it| it == 21.0);
    });
}
