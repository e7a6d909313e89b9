//! The API server's audit log, which is the honest way to count a controller's requests.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use flotilla_core::shapes::json::{count, text};
use jiff::Timestamp;
use serde_json::Value;

use crate::{eventually, sandbox};

/// Longer than a controller puts off the news of a rollout.
pub const PACED: Duration = Duration::from_secs(6);

#[derive(Clone, Debug, PartialEq)]
pub struct Request {
    pub verb: String,
    pub uri: String,
    pub code: i64,
    /// The pod whose token it carried, if any.
    pub pod: String,
    pub answered: Timestamp,
}

impl Request {
    pub fn is_write(&self) -> bool {
        // A cluster without ServiceCIDRs is asked for its Service range by dry runs, at each start.
        let asks_for_range =
            sandbox::predates(33) && self.verb == "create" && self.uri.contains("dryRun=All");
        !["get", "list"].contains(&self.verb.as_str()) && !asks_for_range
    }
}

pub fn file() -> PathBuf {
    sandbox::scratch_dir().join("audit.log")
}

/// All that `user` has asked, in the order of the answers, but for watches and leases.
pub fn requests(user: &str) -> Vec<Request> {
    let log = std::fs::read_to_string(file()).expect("the audit log");
    let user = format!(r#""username":"{user}""#);
    let entries = log
        .lines()
        .filter(|line| line.contains(&user))
        .filter_map(|line| serde_json::from_str::<Value>(line).ok());
    entries
        .filter(|entry| entry["verb"] != "watch" && entry["objectRef"]["resource"] != "leases")
        .map(|entry| Request {
            verb: text(&entry["verb"]).into(),
            uri: text(&entry["requestURI"]).into(),
            code: count(&entry["responseStatus"]["code"]),
            pod: text(&entry["user"]["extra"]["authentication.kubernetes.io/pod-name"][0]).into(),
            answered: text(&entry["stageTimestamp"]).parse().unwrap_or_default(),
        })
        .collect()
}

/// Waits until `requests` has not grown for `period`.
#[track_caller]
pub fn once_quiet(period: Duration, requests: impl Fn() -> Vec<Request>) -> Vec<Request> {
    let mut last = (0, Instant::now());
    eventually("requests to stop", || {
        let requests = requests();
        if requests.len() != last.0 {
            last = (requests.len(), Instant::now());
        }
        if last.1.elapsed() > period {
            Ok(requests)
        } else {
            Err(format!("{:?}", requests.last()))
        }
    })
}
