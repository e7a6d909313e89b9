//! Asks Redis or Valkey for its role.

use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};

use super::role::{ServerRole, seconds};
use super::wire;
use crate::probe::failure::{CLOSED, Failure};
use crate::probe::settings::DatabaseCheck;
use crate::probe::target::{Stream, Target};

const MALFORMED: &str = "the answer is not Redis";
const MAX_LINE_BYTES: u64 = 4096;

pub async fn ask(target: &Target<'_>, check: &DatabaseCheck) -> Result<ServerRole, Failure> {
    let mut stream = BufReader::new(target.connect().await?);
    let role = converse(&mut stream, check).await;
    wire::close(&mut stream, b"").await;
    role
}

pub async fn converse(
    stream: &mut BufReader<impl Stream>,
    check: &DatabaseCheck,
) -> Result<ServerRole, Failure> {
    if let Some(password) = &check.password {
        let mut words = vec![&b"AUTH"[..]];
        words.extend(Some(check.user.as_bytes()).filter(|user| !user.is_empty()));
        words.push(password.expose());
        call(stream, &words).await?;
    }
    // INFO already says "master" while the data is loading. PING is refused until that has ended.
    if call(stream, &[b"PING"]).await? != b"PONG" {
        return Err(MALFORMED.into());
    }
    let info = call(stream, &[b"INFO", b"replication"]).await?;
    let field = |name: &[u8]| {
        let mut lines = info.split(|byte| *byte == b'\n');
        lines.find_map(|line| line.trim_ascii_end().strip_prefix(name))
    };
    match (field(b"role:"), field(b"master_link_status:")) {
        (Some(b"master"), _) => Ok(ServerRole::Primary),
        (Some(b"slave"), Some(b"up")) => Ok(ServerRole::Replica { lag: Some(0.0) }),
        (Some(b"slave"), _) => {
            // A link that has never been up is down since -1.
            let down = field(b"master_link_down_since_seconds:").and_then(seconds);
            let lag = down.filter(|seconds| *seconds >= 0.0);
            Ok(ServerRole::Replica { lag })
        }
        _ => Err("the server names no role".into()),
    }
}

/// Sends a command, and returns its reply, which must be a simple or a bulk string.
async fn call(stream: &mut BufReader<impl Stream>, words: &[&[u8]]) -> Result<Vec<u8>, Failure> {
    let mut command = format!("*{}\r\n", words.len()).into_bytes();
    for word in words {
        command.extend([format!("${}\r\n", word.len()).as_bytes(), word, b"\r\n"].concat());
    }
    wire::send(stream, &command).await;

    let mut line = Vec::new();
    let mut bounded = (&mut *stream).take(MAX_LINE_BYTES);
    if bounded.read_until(b'\n', &mut line).await.unwrap_or(0) == 0 {
        return Err(CLOSED.into());
    }
    match line.strip_suffix(b"\r\n").and_then(<[u8]>::split_first) {
        Some((b'+', text)) => Ok(text.to_vec()),
        Some((b'-', error)) => Err(judge_error(error)),
        Some((b'$', length)) => {
            let length = str::from_utf8(length).ok().and_then(|it| it.parse().ok());
            let text = wire::read_bytes(stream, length.ok_or(MALFORMED)?, MALFORMED).await?;
            wire::read_array::<2>(stream).await.map(|_| text)
        }
        _ => Err(MALFORMED.into()),
    }
}

/// An error's code is free text, so only those that we know are named.
fn judge_error(error: &[u8]) -> Failure {
    let no_verdict = [
        ("ERR max number of clients", "the server is full (ERR)"),
        ("NOAUTH", "the server asks for a password (NOAUTH)"),
        ("WRONGPASS", "the login is refused (WRONGPASS)"),
        ("NOPERM", "the account lacks +ping or +info (NOPERM)"),
        ("ERR AUTH", "the server takes no password (ERR AUTH)"),
    ];
    let failing = [
        ("LOADING", "the server is loading its data (LOADING)"),
        ("BUSY", "the server is busy with a script (BUSY)"),
        (
            "MASTERDOWN",
            "the replica has lost its primary (MASTERDOWN)",
        ),
        ("MISCONF", "the server cannot save its data (MISCONF)"),
        ("DENIED", "the server is in protected mode (DENIED)"),
    ];
    let find = |causes: [(&str, &'static str); 5]| {
        let mut causes = causes.into_iter();
        causes.find_map(|(code, cause)| error.starts_with(code.as_bytes()).then_some(cause))
    };
    find(no_verdict).map_or_else(
        || {
            find(failing)
                .unwrap_or("the server answers with an error")
                .into()
        },
        Failure::no_verdict,
    )
}
