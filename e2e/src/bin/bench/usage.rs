//! What a process uses, as the kernel counts it.

use std::fs;
use std::time::Duration;

use flotilla_e2e::{Cluster, Controller};

pub const PROBES: &str = "flotilla_external_service_probes_total";

pub trait Process {
    fn process_id(&self) -> u32;
}

impl Process for Controller {
    fn process_id(&self) -> u32 {
        self.process_id()
    }
}

impl Process for u32 {
    fn process_id(&self) -> u32 {
        *self
    }
}

/// Scrapes `/metrics` first, so that the code and the memory which answer a scrape are counted.
pub fn resident_mib(controller: &Controller) -> f64 {
    controller.http("/metrics").expect("/metrics answers");
    mib(controller, "VmRSS:")
}

pub fn peak_mib(controller: &Controller) -> f64 {
    mib(controller, "VmHWM:")
}

pub fn mib(process: &impl Process, field: &str) -> f64 {
    let status = read(process, "status");
    let kib = status.lines().find_map(|line| {
        line.strip_prefix(field)?
            .trim()
            .strip_suffix(" kB")?
            .parse::<f64>()
            .ok()
    });
    kib.expect("a size") / 1024.0
}

/// Returns the CPU time of all the process's threads.
pub fn cpu(process: &impl Process) -> Duration {
    let nanoseconds = |thread: &str| {
        read(process, &format!("task/{thread}/schedstat"))
            .split(' ')
            .next()?
            .parse::<u64>()
            .ok()
    };
    Duration::from_nanos(
        entries(process, "task")
            .filter_map(|thread| nanoseconds(thread.file_name().to_str()?))
            .sum(),
    )
}

/// Runs `work`, and also returns the CPU time that etcd and the API server took meanwhile.
pub fn with_server_cpu<T>(cluster: &Cluster, work: impl FnOnce() -> T) -> (T, Duration) {
    let so_far = || cluster.server_ids().iter().map(cpu).sum::<Duration>();
    let before = so_far();
    (work(), so_far() - before)
}

/// How many probes it has made. Only external-service makes any.
pub fn probes(controller: &Controller) -> f64 {
    controller.find_metric(PROBES, &[]).unwrap_or_default()
}

pub fn sockets(controller: &Controller) -> usize {
    let targets = entries(controller, "fd").filter_map(|entry| fs::read_link(entry.path()).ok());
    targets
        .filter(|target| target.to_string_lossy().starts_with("socket:"))
        .count()
}

pub fn series(controller: &Controller) -> usize {
    controller
        .http("/metrics")
        .expect("/metrics answers")
        .1
        .lines()
        .filter(|line| !line.starts_with('#'))
        .count()
}

fn read(process: &impl Process, file: &str) -> String {
    fs::read_to_string(format!("/proc/{}/{file}", process.process_id())).unwrap_or_default()
}

fn entries(process: &impl Process, directory: &str) -> impl Iterator<Item = fs::DirEntry> {
    fs::read_dir(format!("/proc/{}/{directory}", process.process_id()))
        .expect("it runs")
        .flatten()
}
