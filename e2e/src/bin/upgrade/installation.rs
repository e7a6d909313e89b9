//! A version of Flotilla as Helm installs it. No node runs the chart's pods, so each controller is started here, as its
//! Deployment describes it.

use std::fs::{self, File};
use std::path::PathBuf;

use flotilla_core::kind;
use flotilla_core::shapes::json::{items, text};
use flotilla_e2e::audit::{self, PACED};
use flotilla_e2e::fleet::{Fleet, GPU_NAMESPACE, NAMES};
use flotilla_e2e::{Cluster, Controller, chart, output_of, sandbox, yaml};

const HELM_RELEASE: &str = "flotilla";

pub struct Version {
    name: &'static str,
    pub source: PathBuf,
    binaries: PathBuf,
}

impl Version {
    pub fn released() -> Self {
        let root = sandbox::target_dir().join("released");
        assert!(
            root.join("commit").exists(),
            "the release is not in {}: run hack/released",
            root.display()
        );
        Self {
            name: "released",
            source: root.join("source"),
            binaries: root.join("debug"),
        }
    }

    pub fn present() -> Self {
        Self {
            name: "present",
            source: sandbox::repository().into(),
            binaries: sandbox::target_dir().join("debug"),
        }
    }

    pub fn chart(&self) -> PathBuf {
        self.source.join("charts/flotilla")
    }

    pub fn binary(&self, name: &str) -> PathBuf {
        Fleet(&self.binaries).binary(name)
    }
}

pub struct Installation {
    pub controllers: [Controller; 4],
}

impl Installation {
    pub fn install(cluster: &Cluster, version: &Version) -> Self {
        let values = yaml(include_str!("values.yaml"));
        let mut helm = cluster.helm();
        helm.args(["install", HELM_RELEASE, "--namespace", GPU_NAMESPACE])
            .arg(version.chart());
        output_of(helm.args(chart::set(&values["installed"])));
        Self::start(cluster, version)
    }

    /// As in a rolling update, the old controllers run under the new CRDs and rights until their successors are ready.
    pub fn upgrade(self, cluster: &Cluster, version: &Version) -> Self {
        // With this flag the chart gets the old chart's defaults in place of its own.
        let upgrade = [
            "upgrade",
            HELM_RELEASE,
            "--namespace",
            GPU_NAMESPACE,
            "--reuse-values",
        ];
        output_of(cluster.helm().args(upgrade).arg(version.chart()));
        let successors = Self::start(cluster, version);
        for (old, new) in self.controllers.into_iter().zip(&successors.controllers) {
            assert_eq!(
                new.metric("flotilla_leader", &[]),
                0.0,
                "both versions lead, so their leases differ"
            );
            let served = old.metric("flotilla_resources", &[]);
            old.stop();
            new.wait_for_metric("flotilla_resources", &[], |now| now == served);
        }
        successors
    }

    pub fn wait_until_quiet(&self) {
        audit::once_quiet(PACED, || {
            self.controllers
                .iter()
                .for_each(Controller::wait_until_idle);
            self.controllers
                .iter()
                .flat_map(Controller::writes)
                .collect()
        });
    }

    fn start(cluster: &Cluster, version: &Version) -> Self {
        let logs = sandbox::target_dir().join("upgrade");
        fs::create_dir_all(&logs).expect("the target directory is writable");
        let controllers = NAMES.map(|name| {
            let deployment = cluster
                .object(
                    kind::DEPLOYMENT,
                    GPU_NAMESPACE,
                    &format!("{HELM_RELEASE}-{name}"),
                )
                .get();
            let pod = &deployment["spec"]["template"]["spec"];
            let arguments: Vec<_> = items(&pod["containers"][0]["args"]).map(text).collect();
            let variables: Vec<_> = items(&pod["containers"][0]["env"])
                .map(|it| (text(&it["name"]), text(&it["value"])))
                .collect();
            let log = File::create(logs.join(format!("{}-{name}.log", version.name)))
                .expect("a log file");
            let launch = cluster
                .launch(version.binary(name))
                .args(&arguments)
                .env(&variables)
                .log_to(log);
            launch
                .as_account(GPU_NAMESPACE, text(&pod["serviceAccountName"]))
                .start()
        });
        Self { controllers }
    }
}
