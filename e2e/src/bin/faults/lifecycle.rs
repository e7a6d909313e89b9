//! One resource from its creation to its deletion, with its controller behind the proxy.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::fs::File;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use flotilla_core::{kind, marks};
use flotilla_e2e::audit::PACED;
use flotilla_e2e::fixtures::Fixture;
use flotilla_e2e::fleet::{Fleet, GPU_NAMESPACE};
use flotilla_e2e::{
    Cluster, Controller, Handle, Kubelet, Launch, Proxy, crds, eventually, sandbox, within,
};
use serde_json::{Value, json};

use crate::oracle::{NEIGHBOUR, NODE, State};

/// Without a write for this long, a controller that has reached the right state counts as done.
pub const QUIET: Duration = Duration::from_millis(300);
/// Reading the state is costly, so it waits for a gap this long between writes.
pub const PAUSE: Duration = Duration::from_millis(100);
/// How long the controller is given to act while a fault is in force.
pub const FAULT_WINDOW: Duration = Duration::from_millis(600);
/// The calm run has no expected state to wait for, so it waits for a pause that is longer than a probe takes to
/// change a backend's state.
const CALM_QUIET: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Phase {
    Creation,
    Update,
    ChangeOfMode,
    Deletion,
}

pub const PHASES: [Phase; 4] = [
    Phase::Creation,
    Phase::Update,
    Phase::ChangeOfMode,
    Phase::Deletion,
];

/// How a phase of the calm run ended.
pub struct Checkpoint {
    pub state: State,
    pub writes: usize,
    /// The plurals of the kinds that were watched.
    pub watched: BTreeSet<String>,
}

pub struct Lifecycle<'a> {
    pub fixture: &'a Fixture,
    pub fleet: &'a Fleet<'a>,
    pub cluster: &'a Cluster,
    pub seed: u64,
    pub proxy: Proxy,
    pub controller: Controller,
    pub resource: Handle,
    /// How each phase ended in the calm run, which has no faults.
    pub calm: Vec<Checkpoint>,
    /// The objects that the present fault has deleted, which are therefore allowed a new UID.
    pub destroyed: Vec<String>,
    /// How often a write that was to fail never came.
    pub missed_writes: usize,
    pub log: PathBuf,
    patience: Duration,
}

impl<'a> Lifecycle<'a> {
    /// Starts the controller, and makes the calm run.
    pub fn record(
        fixture: &'a Fixture,
        fleet: &'a Fleet<'a>,
        cluster: &'a Cluster,
        seed: u64,
        patience: Duration,
    ) -> Self {
        let (proxy, log) = (
            Proxy::start(),
            sandbox::scratch_dir().join("controller.log"),
        );
        let launch = fleet.launch(cluster, fixture.controller).through(&proxy);
        let controller = launch
            .log_to(
                File::options()
                    .create(true)
                    .append(true)
                    .open(&log)
                    .expect("a log file"),
            )
            .start();
        let resource = cluster.place_of(&fixture.resource);
        let (calm, destroyed, missed_writes) = Default::default();
        let mut lifecycle = Self {
            fixture,
            fleet,
            cluster,
            seed,
            proxy,
            controller,
            resource,
            calm,
            destroyed,
            missed_writes,
            log,
            patience,
        };
        for phase in PHASES {
            lifecycle.proxy.heal();
            lifecycle.begin(phase);
            eventually("the calm run to settle", || {
                // On a busy machine a slow write, or a slow garbage collector, would pass for silence.
                lifecycle.controller.wait_until_idle();
                let before = lifecycle.state();
                lifecycle.wait_for_quiet(CALM_QUIET);
                lifecycle.state().compare(&before)?;
                let ready = lifecycle
                    .controller
                    .metric("flotilla_resources", &[r#"ready="true""#]);
                ((ready > 0.0) == (phase != Phase::Deletion))
                    .then_some(())
                    .ok_or_else(|| lifecycle.log())
            });
            lifecycle.calm.push(Checkpoint {
                state: lifecycle.state(),
                writes: lifecycle.proxy.writes(),
                watched: lifecycle.proxy.watched(),
            });
        }
        lifecycle
    }

    /// Lets `fault` begin each phase, and panics unless that phase then ends as in the calm run.
    pub fn run_phases(&mut self, fault: impl Fn(&mut Self, Phase)) {
        self.run_phases_and_rest(Some(Phase::ChangeOfMode), fault);
    }

    /// As [`Self::run_phases`]. After `rest_after` it watches for long enough to notice a slow loop of writes.
    pub fn run_phases_and_rest(
        &mut self,
        rest_after: Option<Phase>,
        fault: impl Fn(&mut Self, Phase),
    ) {
        let mut before = self.state();
        for (phase, previous) in PHASES.into_iter().zip([3, 0, 1, 2]) {
            fault(self, phase);
            self.proxy.heal();
            let mut after = self.expect_as_after(phase);
            if rest_after == Some(phase) {
                self.wait_for_quiet(PACED);
                after = self.expect_as_after(phase);
            }
            let mut should_last = self.calm[phase as usize]
                .state
                .survivors(&self.calm[previous].state);
            should_last.retain(|place| !self.destroyed.contains(place));
            let replaced = &should_last - &after.survivors(&before);
            assert!(replaced.is_empty(), "the {phase:?} replaced {replaced:?}");
            self.destroyed.clear();
            before = after;
        }
    }

    /// As [`Self::run_phases`], for a fault that takes too long to strike more than once.
    pub fn run_with_fault_in(&mut self, only: Phase, fault: impl Fn(&mut Self)) {
        self.run_phases_and_rest(Some(only), |lifecycle, phase| {
            if phase == only {
                fault(lifecycle)
            } else {
                lifecycle.begin(phase)
            }
        });
    }

    /// Waits until the cluster is as `phase` left it in the calm run, and nothing more is written.
    pub fn expect_as_after(&self, phase: Phase) -> State {
        let expected = &self.calm[phase as usize].state;
        self.wait_for(&format!("the {phase:?} to end as without faults"), || {
            self.wait_for_quiet(PAUSE);
            self.state().compare(expected)?;
            self.wait_for_quiet(QUIET);
            let state = self.state();
            state.compare(expected).map(|()| state)
        })
    }

    /// Gives the controller its time to recover.
    #[track_caller]
    pub fn wait_for<T, E: Display>(&self, what: &str, check: impl FnMut() -> Result<T, E>) -> T {
        within(self.patience, what, check)
    }

    /// Runs `work` with another process in the controller's place, and starts the usual one again even if that fails.
    pub fn replace_controller(&mut self, launch: Launch, work: impl FnOnce(&Self)) {
        self.controller.kill();
        let usual = std::mem::replace(&mut self.controller, launch.start());
        let outcome = catch_unwind(AssertUnwindSafe(|| work(self)));
        self.proxy.heal();
        std::mem::replace(&mut self.controller, usual).stop();
        self.controller.crash_and_restart(|| ());
        outcome.unwrap_or_else(|panic| resume_unwind(panic));
    }

    /// Makes the change that starts a phase.
    pub fn begin(&self, phase: Phase) {
        match phase {
            Phase::Creation => {
                // A node keeps its labels when a policy goes. They are reset, so that the controller labels it under the fault.
                let labels = Kubelet::gpu_node(NODE)["metadata"]["labels"].take();
                self.cluster
                    .object(kind::NODE, "", NODE)
                    .patch(json!([{"op": "add", "path": "/metadata/labels", "value": labels}]));
                self.cluster.create(&self.fixture.resource);
            }
            Phase::Update => drop(self.resource.patch(self.fixture.update.clone())),
            Phase::ChangeOfMode => drop(self.resource.patch(self.fixture.change_of_mode.clone())),
            Phase::Deletion => self.resource.delete(),
        }
    }

    /// Begins a phase, and returns once the controller has done what it can under the fault.
    pub fn begin_under_fault(&self, phase: Phase) {
        self.begin(phase);
        self.wait_for_quiet(FAULT_WINDOW);
    }

    /// As [`Self::begin_under_fault`], for a fault of one write. That write may be a status that is delayed by seconds.
    pub fn begin_until_injected(&mut self, phase: Phase) {
        self.begin(phase);
        self.wait_for_quiet_or(PACED, || self.proxy.struck() > 0);
        self.missed_writes += usize::from(self.proxy.struck() == 0);
    }

    /// Makes a change, and waits until the controller has planned after it.
    pub fn await_pass<T>(&self, change: impl FnOnce() -> T) -> T {
        let kind = format!(r#"kind="{}""#, self.fixture.kind.name);
        // A controller that has just restarted has not counted a pass yet.
        let passes = self
            .controller
            .find_metric("flotilla_reconcile_total", &[&kind])
            .unwrap_or(0.0);
        let changed = change();
        self.controller
            .wait_for_metric("flotilla_reconcile_total", &[&kind], |now| now > passes);
        changed
    }

    pub fn end(&self) {
        self.begin(Phase::Deletion);
        self.expect_as_after(Phase::Deletion);
    }

    /// Clears up after a trial that failed.
    pub fn start_over(&mut self) {
        remove_neighbours(self);
        self.controller.crash_and_restart(|| self.proxy.heal());
        self.resource.delete_if_there();
        self.resource.wait_to_go();
        // Children that were never adopted have no owner to go with.
        let children = self
            .fixture
            .child_kinds
            .iter()
            .flat_map(|kind| self.cluster.list(kind, ""));
        for child in
            children.filter(|child| child["metadata"]["annotations"][marks::HASH].is_string())
        {
            self.cluster.place_of(&child).delete_if_there();
        }
        self.destroyed.clear();
        self.expect_as_after(Phase::Deletion);
    }

    /// Waits until the controller has sent no write for `period`.
    pub fn wait_for_quiet(&self, period: Duration) {
        self.wait_for_quiet_or(period, || false);
    }

    fn wait_for_quiet_or(&self, period: Duration, is_over: impl Fn() -> bool) {
        let mut last = (self.proxy.writes(), Instant::now());
        self.wait_for("the writes to stop", || {
            if self.proxy.writes() != last.0 {
                last = (self.proxy.writes(), Instant::now());
            }
            (is_over() || last.1.elapsed() >= period)
                .then_some(())
                .ok_or("they go on")
        });
    }

    pub fn state(&self) -> State {
        State::of(self.fixture, self.cluster)
    }

    /// The schema of the resource's kind.
    pub fn schema(&self) -> Value {
        let mut crds = crds::ours(self.fleet.binary(self.fixture.controller)).into_iter();
        let mut crd = crds
            .find(|crd| crd["spec"]["names"]["kind"] == self.fixture.kind.name)
            .expect("our own CRD");
        crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"].take()
    }

    pub fn whole_log(&self) -> String {
        std::fs::read_to_string(&self.log).unwrap_or_default()
    }

    /// The end of what the controller has logged.
    pub fn log(&self) -> String {
        let log = self.whole_log();
        let lines: Vec<&str> = log.lines().collect();
        lines[lines.len().saturating_sub(20)..].join("\n")
    }
}

pub fn remove_neighbours(lifecycle: &Lifecycle<'_>) {
    let places = [
        (
            lifecycle.fixture.kind,
            if lifecycle.fixture.kind.namespaced {
                NEIGHBOUR
            } else {
                ""
            },
        ),
        (kind::NODE, ""),
        (kind::SERVICE, child_namespace(lifecycle)),
    ];
    for (kind, namespace) in places {
        let path = format!(
            "{}?labelSelector={NEIGHBOUR}",
            kind.collection_path(namespace)
        );
        lifecycle
            .cluster
            .request("DELETE", &path, None)
            .expect("the neighbours can be deleted");
    }
    eventually("the neighbours' pods to go", || {
        lifecycle
            .cluster
            .list(kind::POD, NEIGHBOUR)
            .pop()
            .map_or(Ok(()), Err)
    });
}

/// Returns the namespace of the resource's children.
pub fn child_namespace(lifecycle: &Lifecycle<'_>) -> &'static str {
    if lifecycle.fixture.kind.namespaced {
        "default"
    } else {
        GPU_NAMESPACE
    }
}
