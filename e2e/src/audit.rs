//! Reads the API server's audit log, which counts a controller's requests without relying on the controller.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::PathBuf;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use flotilla_core::shapes::json::{count, text};
use jiff::Timestamp;
use serde_json::Value;

use crate::{eventually, sandbox};

/// Longer than a controller may delay a status write that only reports a rollout's progress.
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

/// Returns the requests of `user` in the order of their answers, without watches and leases.
pub fn requests(user: &str) -> Vec<Request> {
    // Tests poll this function, so it reads each line only once for each user.
    static READ: Mutex<BTreeMap<String, (u64, Vec<Request>)>> = Mutex::new(BTreeMap::new());
    let mut read = READ.lock().expect("no panic");
    let (offset, requests) = read.entry(user.to_owned()).or_default();
    let lines = whole_lines_from(*offset).expect("the audit log");
    *offset += lines.len() as u64;
    requests.extend(parse(&String::from_utf8_lossy(&lines), user));
    requests.clone()
}

/// Leaves out a last line that the API server is still writing.
fn whole_lines_from(offset: u64) -> std::io::Result<Vec<u8>> {
    let (mut log, mut bytes) = (File::open(file())?, Vec::new());
    log.seek(SeekFrom::Start(offset))?;
    log.read_to_end(&mut bytes)?;
    let last_newline = bytes.iter().rposition(|byte| *byte == b'\n');
    bytes.truncate(last_newline.map_or(0, |index| index + 1));
    Ok(bytes)
}

fn parse(log: &str, user: &str) -> Vec<Request> {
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
