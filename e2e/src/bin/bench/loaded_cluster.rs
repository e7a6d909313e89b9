//! A cluster that is loaded with one kind.

use std::cell::Cell;
use std::process::Stdio;
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use flotilla_core::shapes::json::{items, text};
use flotilla_core::{Kind, kind, reason};
use flotilla_e2e::fixtures::Fixture;
use flotilla_e2e::fleet::{EXTERNAL_SERVICE, Fleet, SERVICE_IMPORT};
use flotilla_e2e::{
    Cluster, Controller, Kubelet, Launch, Request, audit, block_on, merged, path_of, within,
};
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::plain::{Write, send};

pub const PROBE_PERIOD: Duration = Duration::from_secs(10);
const PATIENCE: Duration = Duration::from_mins(20);
/// This many nodes have room for 2,500 pods.
const NODES: usize = 10;
/// How many of the sandbox's own addresses serve as backends.
const ADDRESSES: usize = 250 * 250;
const SILENCE: Duration = Duration::from_secs(3);
/// What the renewals of a few leases add to the audit log in that time.
const BACKGROUND_BYTES: u64 = 12_000;
/// The reasons of a resource that has all its children, and lacks only their pods.
const WAITING: [&str; 3] = [reason::PROGRESSING, "Starting", "OperandNotReady"];

pub struct LoadedCluster<'a> {
    pub fleet: &'a Fleet<'a>,
    pub cluster: &'a Cluster,
    pub fixture: &'a Fixture,
    pub count: usize,
    pub missed_goals: Cell<usize>,
}

impl LoadedCluster<'_> {
    pub fn launch(&self) -> Launch {
        self.fleet
            .launch(self.cluster, self.fixture.controller)
            .args(&["--leader-elect"])
            .log_to(Stdio::null())
    }

    /// There is one ClusterPolicy, and its load is the nodes.
    pub fn resources(&self) -> usize {
        if self.fixture.kind.namespaced {
            self.count
        } else {
            1
        }
    }

    /// Creates the nodes and the resources. The label `shard` divides the resources into `shards` groups.
    pub fn populate(&self, shards: usize) {
        let node = |index| match self.fixture.kind.namespaced {
            true => (index < NODES).then(|| Kubelet::node(&format!("node-{index}"))),
            false => Some(Kubelet::gpu_node(&format!("node-{index}"))),
        };
        send(
            self.cluster,
            (0..self.count)
                .filter_map(node)
                .map(|node| Write::create(kind::NODE, node)),
        );
        let resource = |index: usize| {
            let labels = json!({"metadata": {"labels": {"shard": (index % shards).to_string()}}});
            let name = format!("item-{index}");
            let resource = merged(self.fixture.named(&name), &labels);
            merged(
                resource,
                &with_three_backends(self.fixture.kind, &name, index),
            )
        };
        let (kind, resources) = (self.fixture.kind, (0..self.resources()).map(resource));
        send(
            self.cluster,
            resources
                .clone()
                .map(|resource| Write::create(kind, resource)),
        );
        send(
            self.cluster,
            resources
                .filter(|it| it["status"].is_object())
                .map(|it| Write::status(kind, &it, it["status"].clone())),
        );
    }

    /// Takes away the resources, their children and the nodes.
    pub fn clear(&self) {
        let all = [self.fixture.kind, kind::NODE].into_iter();
        let given = all.flat_map(|kind| {
            self.cluster
                .list(kind, "")
                .into_iter()
                .map(move |it| (kind, it))
        });
        send(
            self.cluster,
            given
                .chain(self.children())
                .map(|(kind, object)| Write::delete(kind, &object)),
        );
    }

    /// Starts controllers, and returns them once they have nothing left to do.
    pub fn converge(&self, launches: Vec<Launch>) -> Vec<Controller> {
        let controllers: Vec<_> = launches.into_iter().map(Launch::spawn).collect();
        within(PATIENCE, "every resource to have had a pass", || {
            self.await_silence();
            let served: f64 = controllers
                .iter()
                .map(|it| it.metric("flotilla_resources", &[]))
                .sum();
            if served == self.resources() as f64 {
                Ok(())
            } else {
                Err(served)
            }
        });
        // A pass that fails is quick, and would make every figure look better than it is.
        for controller in &controllers {
            let (_, page) = controller.http("/metrics").expect("/metrics answers");
            let mut unready = page
                .lines()
                .filter(|line| line.starts_with("flotilla_resource_unready{"));
            let is_waiting = |line: &str| {
                WAITING
                    .iter()
                    .any(|reason| line.contains(&format!(r#"reason="{reason}""#)))
            };
            assert_eq!(
                unready.find(|line| !is_waiting(line)),
                None,
                "a resource has not converged"
            );
        }
        controllers
    }

    /// Returns the time from the controllers' start to their last write.
    pub fn time_taken(&self, controllers: &[Controller]) -> Duration {
        let requests: Vec<_> = controllers.iter().flat_map(Controller::requests).collect();
        let first = controllers
            .iter()
            .map(|controller| controller.started)
            .min();
        // The GPU controller delays status writes about a rollout's progress on purpose, so they are not timed.
        let is_put_off =
            |request: &Request| !self.fixture.kind.namespaced && request.uri.contains("/status");
        let last = requests
            .iter()
            .filter(|it| it.is_write() && !is_put_off(it))
            .map(|request| request.answered)
            .max();
        let span = last
            .zip(first)
            .map(|(last, first): (Timestamp, _)| last.duration_since(first).unsigned_abs());
        span.expect("a write")
    }

    /// Plays the kubelet until every resource is ready.
    pub fn run_pods(&self, controller: &Controller) {
        let pending = kind::POD.collection_path("")
            + "?fieldSelector=status.phase=Pending,spec.nodeName!=&resourceVersion=0";
        let is_ready = || {
            controller.metric("flotilla_resources", &[r#"ready="true""#]) == self.resources() as f64
        };
        let started = Instant::now();
        // A DaemonSet counts as ready for as long as its controller has seen no node for it.
        for _ in 0..2 {
            while !is_ready() {
                assert!(
                    started.elapsed() < PATIENCE,
                    "the resources did not become ready"
                );
                let pods = self.cluster.request("GET", &pending, None).expect("a list");
                let start = |pod: &Value| {
                    Write::patch(path_of(kind::POD, pod) + "/status", Kubelet::running(pod))
                };
                send(self.cluster, items(&pods["items"]).map(start));
                sleep(Duration::from_secs(1));
            }
            sleep(3 * SILENCE);
        }
        self.await_silence();
        assert!(is_ready(), "the resources did not stay ready");
    }

    /// Waits until nobody asks anything of the API server. Scraping the controller meanwhile would slow it down.
    pub fn await_silence(&self) {
        let size = || {
            std::fs::metadata(audit::file())
                .expect("the audit log")
                .len()
        };
        let started = Instant::now();
        loop {
            let before = size();
            sleep(SILENCE);
            if size() - before < BACKGROUND_BYTES {
                return;
            }
            assert!(started.elapsed() < PATIENCE, "the requests do not stop");
        }
    }

    pub fn children(&self) -> Vec<(&'static Kind, Value)> {
        let all = self.fixture.child_kinds.iter().flat_map(|kind| {
            self.cluster
                .list(kind, "")
                .into_iter()
                .map(|it| (*kind, it))
        });
        all.filter(|(_, object)| {
            !text(&object["metadata"]["annotations"]["flotilla.dev/hash"]).is_empty()
        })
        .collect()
    }

    /// The goal for the RSS in MiB, which is stated for two sizes.
    pub fn memory_goal(&self) -> f64 {
        match (self.fixture.kind.namespaced, self.count <= 1000) {
            (true, true) => 18.0,
            (false, true) => 24.0,
            (true, false) => 64.0,
            (false, false) => 48.0,
        }
    }

    pub fn report(&self, figure: &str, value: f64) {
        println!("{:<16} {figure:<52} {value:>9.2}", self.fixture.kind.name);
    }

    /// Prints a figure beside its goal, and counts the goal as missed if the figure is higher.
    pub fn check_goal(&self, figure: &str, value: f64, goal: f64) {
        let is_met = value <= goal;
        self.missed_goals
            .update(|missed| missed + usize::from(!is_met));
        let verdict = if is_met { "meets" } else { "MISSES" };
        println!(
            "{:<16} {figure:<52} {value:>9.2}  {verdict} {goal:.2}",
            self.fixture.kind.name
        );
    }
}

/// Returns the patch that gives a resource three backends or endpoints, if its kind has any. No two share an address.
fn with_three_backends(kind: &Kind, name: &str, index: usize) -> Value {
    let address = |position: usize| {
        let number = (index * 3 + position) % ADDRESSES;
        format!("10.77.{}.{}", 1 + number / 250, 1 + number % 250)
    };
    let endpoint = |(position, cluster)| {
        let host = format!("{name}-0.{cluster}.{name}.default.svc.slice.local");
        json!({"name": format!("{name}-0"), "clusterId": cluster, "dnsName": host, "ip": address(position), "port": 8080})
    };
    if kind == EXTERNAL_SERVICE {
        // The example probes every second, which is ten times the default.
        json!({"spec": {"ips": ([0, 1, 2].map(address)), "readinessProbe": {"periodSeconds": PROBE_PERIOD.as_secs()}}})
    } else if kind == SERVICE_IMPORT {
        json!({"status": {"endpoints": ([(0, "east"), (1, "west"), (2, "north")].map(endpoint))}})
    } else {
        json!({})
    }
}

/// One server answers for every address.
pub fn start_backends() {
    let listener = block_on(tokio::net::TcpListener::bind("0.0.0.0:8080")).expect("a free port");
    thread::spawn(|| {
        block_on(axum::serve(listener, axum::Router::new().fallback(async || "ok")).into_future())
    });
}
