//! One HTTP probe, by the kubelet's rules. Nothing that the backend sends but its status code leaves this folder.

mod answer;
#[cfg(test)]
mod tests;

use http::uri::{Authority, PathAndQuery};
use http::{HeaderValue, Uri};
use tokio::io::AsyncWriteExt;

use self::answer::Answer;
use super::failure::Failure;
use super::settings::{HttpCheck, Redirects};
use super::target::{Stream, Target};

const MAX_REQUESTS: usize = 10;

/// Where one request goes.
#[derive(Clone)]
struct Destination {
    tls: bool,
    port: u16,
    host: HeaderValue,
    path: PathAndQuery,
}

/// Every connection goes to the target's address, so no redirect can point the controller at another machine.
pub async fn probe(target: &Target<'_>, check: &HttpCheck) -> Result<(), Failure> {
    let host = (check.host.clone()).map_or_else(|| target.authority().try_into(), Ok);
    let mut to = Destination {
        tls: target.settings.uses_tls,
        port: target.port,
        host: host.map_err(|_| "the address cannot be a Host header")?,
        path: check.path.clone(),
    };
    for _ in 0..MAX_REQUESTS {
        let answer = exchange(target.connect_to(to.port, to.tls).await?, check, &to).await?;
        let follow = |location| redirected(&to, &location, check.redirects);
        match answer.location.and_then(follow) {
            Some(next) => to = next,
            None if !check.accepts(answer.status) => {
                return Err(format!("HTTP {}", answer.status).into());
            }
            None if check.body.is_in(&answer.body) => return Ok(()),
            None => return Err("the body lacks the expected text".into()),
        }
    }
    Err("too many redirects".into())
}

async fn exchange(
    mut stream: impl Stream,
    check: &HttpCheck,
    to: &Destination,
) -> Result<Answer, &'static str> {
    // A server that has hung up may have answered first.
    if stream.write_all(&request(check, to)).await.is_ok() {
        stream.flush().await.ok();
    }
    let answer = Answer::read(&mut stream).await?;
    // Some servers log an error for TLS that ends without notice.
    if to.tls {
        stream.shutdown().await.ok();
    }
    Ok(answer)
}

/// The types of the path and the headers keep line breaks out of them.
fn request(check: &HttpCheck, to: &Destination) -> Vec<u8> {
    let mut request = format!("GET {} HTTP/1.1\r\n", to.path).into_bytes();
    let own = [("host", to.host.as_bytes()), ("connection", b"close")];
    let given = (check.headers.iter()).map(|(name, value)| (name.as_str(), value.as_bytes()));
    request.reserve(check.request_bytes());
    for (name, value) in own.into_iter().chain(given) {
        for part in [name.as_bytes(), b": ", value, b"\r\n"] {
            request.extend_from_slice(part);
        }
    }
    request.extend_from_slice(b"\r\n");
    request
}

/// Where a redirect leads, if it is one of those that are followed.
fn redirected(
    from: &Destination,
    location: &HeaderValue,
    followed: Redirects,
) -> Option<Destination> {
    let location = location
        .to_str()
        .ok()
        .filter(|_| followed != Redirects::None)?;
    let absolute = match location.strip_prefix("//") {
        Some(rest) => format!("{}://{rest}", if from.tls { "https" } else { "http" }),
        None if location.split(['/', '?']).next()?.ends_with(':') => location.to_owned(),
        None => {
            let base = match location.chars().next()? {
                '/' => "",
                '?' => from.path.path(),
                _ => &from.path.path()[..=from.path.path().rfind('/')?],
            };
            return Some(Destination {
                path: format!("{base}{location}").parse().ok()?,
                ..from.clone()
            });
        }
    };
    let target: Uri = absolute.parse().ok()?;
    let tls = target.scheme_str()? == "https";
    let port = target.port_u16().unwrap_or(if tls { 443 } else { 80 });
    let is_same_host = target
        .host()?
        .eq_ignore_ascii_case(Authority::try_from(from.host.as_bytes()).ok()?.host());
    let is_allowed = followed == Redirects::SameHost || (tls, port) == (from.tls, from.port);
    (is_same_host && is_allowed).then_some(Destination {
        tls,
        port,
        host: target.authority()?.as_str().try_into().ok()?,
        path: target.path_and_query()?.clone(),
    })
}
