//! ExternalServices with three HTTP backends each, all on addresses of their own.

use std::net::Ipv4Addr;
use std::thread::sleep;
use std::time::Duration;

use flotilla_core::kind;
use flotilla_core::shapes::json::items;
use flotilla_e2e::fleet::EXTERNAL_SERVICE;
use flotilla_e2e::{Controller, merged, within};
use jiff::Timestamp;
use serde_json::json;

use super::haproxy::Haproxy;
use super::web_server::{OUR_PATH, PORT, WebServer};
use crate::loaded_cluster::LoadedCluster;
use crate::plain::{Write, send};
use crate::usage;

const PERIOD: Duration = Duration::from_secs(10);
const MEASURED_PERIODS: u32 = 4;
const PATIENCE: Duration = Duration::from_mins(20);
/// The sandbox's addresses from here on are for backends.
const FIRST_ADDRESS: Ipv4Addr = Ipv4Addr::new(10, 77, 10, 0);
const MAX_RESOURCES: usize = 20_000;

pub struct ProbedFleet<'a> {
    loaded: &'a LoadedCluster<'a>,
    server: WebServer,
    controller: Controller,
}

impl<'a> ProbedFleet<'a> {
    /// Returns once every backend is ready.
    pub fn start(loaded: &'a LoadedCluster<'a>) -> Self {
        assert!(
            loaded.count <= MAX_RESOURCES,
            "the sandbox has addresses for {MAX_RESOURCES} resources"
        );
        let server = WebServer::start();
        let probe = json!({"httpGet": {"port": PORT, "path": OUR_PATH}, "periodSeconds": PERIOD.as_secs(), "failureThreshold": 1});
        let resource = |(index, pool)| {
            let spec = json!({"spec": {"port": PORT, "ips": pool, "readinessProbe": probe}});
            let resource = merged(loaded.fixture.named(&format!("item-{index}")), &spec);
            Write::create(EXTERNAL_SERVICE, resource)
        };
        send(
            loaded.cluster,
            pools(loaded.count).enumerate().map(resource),
        );
        let controller = loaded.launch().args(&["--namespace", "default"]).start();
        wait_for_ready_backends(loaded, 3 * loaded.count);
        Self {
            loaded,
            server,
            controller,
        }
    }

    /// Both run at the same time, so that whatever slows the machine slows both.
    pub fn compare_with_haproxy(&self) {
        let (loaded, controller) = (self.loaded, &self.controller);
        let haproxy = Haproxy::start(pools(loaded.count), PERIOD);
        sleep(PERIOD);
        let read = || {
            (
                [usage::cpu(controller), usage::cpu(&haproxy)],
                self.server.requests(),
            )
        };
        let (cpu_before, probes_before) = read();
        sleep(MEASURED_PERIODS * PERIOD);
        let (cpu, probes) = read();

        let [ours, theirs] = [0, 1].map(|prober| {
            let count = f64::from(probes[prober] - probes_before[prober]);
            // A prober that falls behind, or stops, must not pass for a cheap one.
            let share = count / f64::from(MEASURED_PERIODS) / (3 * loaded.count) as f64;
            assert!(
                (0.9..1.1).contains(&share),
                "{share:.2} of the probes were made"
            );
            (cpu[prober] - cpu_before[prober]).as_secs_f64() * 1e6 / count
        });
        loaded.report("CPU for one HTTP probe, µs", ours);
        loaded.report("The same for HAProxy, µs", theirs);
        loaded.check_goal("CPU for one HTTP probe, over HAProxy's", ours / theirs, 0.6);

        let (ours, theirs) = (
            usage::resident_mib(controller),
            usage::mib(&haproxy, "VmRSS:"),
        );
        loaded.report("RSS, MiB", ours);
        loaded.report("The same for HAProxy, MiB", theirs);
        loaded.check_goal("RSS, over HAProxy's", ours / theirs, 0.5);
        assert_eq!(
            haproxy.passing().expect("HAProxy answers"),
            3 * loaded.count
        );
    }

    /// Closes the backends' port, so that each probe is refused.
    pub fn measure_outage(self) {
        let Self {
            loaded,
            server,
            controller,
        } = self;
        let (earlier, died) = (controller.writes().len(), Timestamp::now());
        drop(server);
        sleep(PERIOD);
        wait_for_ready_backends(loaded, 0);

        let writes = controller.writes().split_off(earlier);
        let to = |part: &'static str| writes.iter().filter(move |it| it.uri.contains(part));
        let periods_until = |last: Option<Timestamp>| {
            last.expect("a write").duration_since(died).as_secs_f64() / PERIOD.as_secs_f64()
        };
        loaded.check_goal(
            "All die: periods until the last is withdrawn",
            periods_until(to("/endpointslices/").map(|it| it.answered).max()),
            1.2,
        );
        loaded.report(
            "Periods until the last write",
            periods_until(writes.iter().map(|it| it.answered).max()),
        );
        for (figure, part) in [
            ("Writes for each resource", ""),
            ("Of those, to its slice", "/endpointslices/"),
            ("To its status", "/status"),
            ("To Events", "/events"),
        ] {
            loaded.report(figure, to(part).count() as f64 / loaded.count as f64);
        }
        loaded.report("RSS at its peak, MiB", usage::peak_mib(&controller));
    }
}

/// The addresses of each resource.
fn pools(count: usize) -> impl Iterator<Item = [Ipv4Addr; 3]> {
    let firsts = (FIRST_ADDRESS.to_bits()..).step_by(3).take(count);
    firsts.map(|first| [first, first + 1, first + 2].map(Ipv4Addr::from_bits))
}

/// Looks at the slices only when the writes have stopped, as a list of them all would slow the API server.
fn wait_for_ready_backends(loaded: &LoadedCluster<'_>, wanted: usize) {
    within(PATIENCE, &format!("{wanted} ready backends"), || {
        loaded.await_silence();
        let mut slices = loaded.cluster.list(kind::ENDPOINT_SLICE, "default");
        slices.retain(|slice| slice["metadata"]["name"] != "kubernetes");
        let endpoints = slices.iter().flat_map(|slice| items(&slice["endpoints"]));
        match endpoints
            .filter(|it| it["conditions"]["ready"] == true)
            .count()
        {
            ready if ready == wanted => Ok(()),
            ready => Err(ready),
        }
    });
}
