//! The Service in front of a metrics port, and the ServiceMonitor that has Prometheus scrape it.

use flotilla_core::{Child, kind};
use serde_json::{Value, json};

use crate::api::{ServiceMonitor, Strings, given};
use crate::stack::setup::Setup;

pub struct Metrics {
    /// The name of both objects, and the `app` label of the pods.
    pub app: &'static str,
    pub port_name: &'static str,
    pub port: u16,
    pub job_label: &'static str,
}

impl Metrics {
    /// `spec` holds any further fields of the Service's.
    pub fn service(&self, spec: Value) -> Child {
        Child::new(kind::SERVICE, self.service_manifest(spec))
    }

    pub fn service_manifest(&self, mut spec: Value) -> Value {
        spec["selector"] = json!({"app": self.app});
        spec["ports"] = json!([{"name": self.port_name, "protocol": "TCP", "port": self.port, "targetPort": self.port}]);
        let metadata = json!({"name": self.app, "labels": {"app": self.app}, "annotations": {"prometheus.io/scrape": "true"}});
        json!({"metadata": metadata, "spec": spec})
    }

    /// `None` while the Prometheus operator's CRD is not installed.
    pub fn monitor(&self, setup: &Setup<'_>, tuning: &ServiceMonitor) -> Option<Child> {
        let manifest = self.monitor_manifest(setup.namespace, tuning);
        // Last, so that a monitor which is refused holds back no pod.
        setup
            .has_prometheus
            .then(|| Child::new(kind::SERVICE_MONITOR, manifest).stage(u8::MAX))
    }

    pub fn monitor_manifest(&self, namespace: &str, tuning: &ServiceMonitor) -> Value {
        let mut labels = Strings::from([("app".into(), self.app.into())]);
        labels.extend(tuning.additional_labels.clone());
        json!({
            "metadata": {"name": self.app, "labels": labels},
            "spec": {
                "jobLabel": self.job_label,
                "namespaceSelector": {"matchNames": [namespace]},
                "selector": {"matchLabels": {"app": self.app}},
                "endpoints": [{
                    "port": self.port_name,
                    "path": "/metrics",
                    "interval": given(&tuning.interval),
                    "scrapeTimeout": given(&tuning.scrape_timeout),
                    "honorLabels": tuning.honor_labels.filter(|honor| *honor),
                    "relabelings": (!tuning.relabelings.is_empty()).then_some(&tuning.relabelings),
                }],
            },
        })
    }
}
