//! The settings that a probe gets from its resource.

use std::sync::Arc;

use serde_json::{Value, json};

use super::Settings;

fn settings(probe: Value) -> Arc<Settings> {
    Settings::new(&serde_json::from_value(probe).unwrap())
        .unwrap()
        .unwrap()
}

#[test]
fn a_probe_without_a_period_runs_every_ten_seconds() {
    assert_eq!(
        settings(json!({"tcpSocket": {"port": 1}, "periodSeconds": 0}))
            .period
            .as_secs(),
        10
    );
}

#[test]
fn a_probe_without_a_timeout_has_one_second() {
    assert_eq!(
        settings(json!({"tcpSocket": {"port": 1}}))
            .timeout
            .as_secs(),
        1
    );
}

#[test]
fn a_probe_without_thresholds_has_the_kubelets() {
    let settings = settings(json!({"tcpSocket": {"port": 1}}));
    assert_eq!(
        (settings.success_threshold, settings.failure_threshold),
        (1, 3)
    );
}

#[test]
fn a_probe_without_a_scheme_is_plain_http() {
    assert!(
        format!("{:?}", settings(json!({"httpGet": {"port": 1}})).check).contains("tls: false")
    );
}

#[test]
fn a_request_is_well_formed_whatever_its_path_and_headers() {
    let headers = json!([{"name": "Content-Length", "value": "50"}]);
    let check = format!(
        "{:?}",
        settings(json!({"httpGet": {"port": 1, "path": "/é", "httpHeaders": headers}})).check
    );
    assert!(
        check.contains("/%C3%A9") && !check.contains("content-length"),
        "{check}"
    );
}
