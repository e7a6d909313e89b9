//! One of our binaries as a running process, seen only from outside: its HTTP endpoints and the audit log.

pub mod account;
pub mod crashing;
pub mod launch;

use std::process::{Child, Command, ExitStatus};
use std::time::Duration;

use rustix::process::{Pid, Resource, Rlimit, Signal, getrlimit, kill_process, prlimit};

use crate::{Account, Request, audit, eventually, http_get};

/// Longer than the gap between two requests of one pass, even on a busy machine.
const QUIET: Duration = Duration::from_millis(1500);

pub struct Controller {
    pub(crate) process: Child,
    pub(crate) command: Command,
    pub account: Account,
    pub started: jiff::Timestamp,
    pub(crate) address: String,
}

impl Controller {
    /// The status and body of a GET.
    pub fn http(&self, path: &str) -> Result<(u16, String), String> {
        http_get(&self.address, path)
    }

    /// Returns the sum of the series of this name that have all these labels, each written as `name="value"`.
    /// Panics if there is no such series, so that a misspelt or removed metric cannot pass for 0.
    #[track_caller]
    pub fn metric(&self, name: &str, labels: &[&str]) -> f64 {
        match self.find_metric(name, labels) {
            Some(value) => value,
            None => panic!("/metrics has no series {name} {labels:?}"),
        }
    }

    /// As [`Self::metric`], for a series that may be absent, such as a counter that has not counted yet.
    #[track_caller]
    pub fn find_metric(&self, name: &str, labels: &[&str]) -> Option<f64> {
        let (status, page) = self.http("/metrics").expect("/metrics answers");
        assert_eq!(status, 200, "/metrics failed: {page}");
        sum_of_series(&page, name, labels)
    }

    /// Waits until the metric exists and satisfies `wanted`.
    #[track_caller]
    pub fn wait_for_metric(&self, name: &str, labels: &[&str], wanted: impl Fn(f64) -> bool) {
        eventually(&format!("{name} {labels:?}"), || {
            match self.find_metric(name, labels) {
                Some(value) if wanted(value) => Ok(()),
                Some(value) => Err(value.to_string()),
                None => Err("no such series".to_owned()),
            }
        });
    }

    #[track_caller]
    pub fn wait_for_metric_to_go(&self, name: &str, labels: &[&str]) {
        eventually(&format!("{name} {labels:?} to go"), || {
            self.find_metric(name, labels).map_or(Ok(()), Err)
        });
    }

    /// Returns the controller's requests to the API server, without its watches and those for its lease.
    pub fn requests(&self) -> Vec<Request> {
        audit::requests(&self.account.user())
    }

    pub fn writes(&self) -> Vec<Request> {
        self.requests()
            .into_iter()
            .filter(Request::is_write)
            .collect()
    }

    /// Waits until no pass is due or running.
    #[track_caller]
    pub fn wait_until_idle(&self) {
        self.wait_for_metric("flotilla_queue_depth", &[], |depth| depth == 0.0);
    }

    /// Waits until it has stopped making requests, and returns them all.
    #[track_caller]
    pub fn wait_until_quiet(&self) -> Vec<Request> {
        // A request that is slow to be answered is not in the log yet, and must not pass for silence.
        audit::once_quiet(QUIET, || {
            self.wait_until_idle();
            self.requests()
        })
    }

    /// Stops it as the kubelet would, and expects a clean exit.
    pub fn stop(mut self) {
        self.signal(Signal::TERM);
        let status = self.wait_for_exit();
        assert!(
            status.success(),
            "after SIGTERM the controller ended with {status}"
        );
    }

    /// Kills the controller, calls `meanwhile`, and starts the controller again.
    pub fn crash_and_restart(&mut self, meanwhile: impl FnOnce()) {
        self.kill();
        meanwhile();
        self.process = self.command.spawn().expect("the binary is built");
    }

    pub fn kill(&mut self) {
        self.process
            .kill()
            .and_then(|()| self.process.wait())
            .expect("our own child");
    }

    /// Lets it open no file or socket numbered `limit` or above.
    pub fn limit_descriptors(&self, limit: u64) {
        let limits = Rlimit {
            current: Some(limit),
            ..getrlimit(Resource::Nofile)
        };
        prlimit(
            Some(Pid::from_child(&self.process)),
            Resource::Nofile,
            limits,
        )
        .expect("our own child");
    }

    pub fn process_id(&self) -> u32 {
        self.process.id()
    }

    pub fn freeze(&self) {
        self.signal(Signal::STOP);
    }

    pub fn thaw(&self) {
        self.signal(Signal::CONT);
    }

    #[track_caller]
    pub fn wait_for_exit(&mut self) -> ExitStatus {
        eventually("the controller to exit", || {
            self.process
                .try_wait()
                .expect("our own child")
                .ok_or("still running")
        })
    }

    fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.process), signal).expect("our own child");
    }
}

/// Dropping a controller kills it, as a crash would.
impl Drop for Controller {
    fn drop(&mut self) {
        self.process.kill().ok();
        self.process.wait().ok();
    }
}

fn sum_of_series(page: &str, name: &str, labels: &[&str]) -> Option<f64> {
    let value = |line: &str| {
        let value = line.rsplit(' ').next().unwrap_or_default();
        value.parse::<f64>().expect("a series ends with its value")
    };
    page.lines()
        .filter(|line| line.split(['{', ' ']).next() == Some(name))
        .filter(|line| labels.iter().all(|label| line.contains(label)))
        .map(value)
        .reduce(|sum, value| sum + value)
}

#[cfg(test)]
mod tests {
    use super::sum_of_series;

    #[test]
    fn a_missing_series_is_not_zero() {
        let page = "# TYPE writes counter\nwrites{verb=\"a\"} 2\nwrites{verb=\"b\"} 3\nleader 0\n";
        assert_eq!(sum_of_series(page, "writes", &[]), Some(5.0));
        assert_eq!(sum_of_series(page, "writes", &["verb=\"b\""]), Some(3.0));
        assert_eq!(sum_of_series(page, "leader", &[]), Some(0.0));
        assert_eq!(sum_of_series(page, "writes", &["verb=\"c\""]), None);
        assert_eq!(sum_of_series(page, "write", &[]), None);
    }
}
