//! One HTTP probe, by the kubelet's rules. Nothing that the backend sends but its status code leaves this file.

use http::header::{CONNECTION, HOST, LOCATION};
use http::uri::Authority;
use http::{HeaderValue, Request, StatusCode, Uri};
use http_body_util::BodyExt;
use hyper::client::conn::http1::Builder;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};

use super::connection::driving;
use super::settings::HttpCheck;
use super::target::{Failure, Target};

const MAX_REQUESTS: usize = 10;
const MAX_HEAD_BYTES: usize = 64 << 10;
const MAX_BODY_BYTES: usize = 10 << 10;

/// Every connection goes to the target's address, so no redirect can point the controller at another machine.
pub async fn probe(target: &Target<'_>, check: &HttpCheck) -> Result<(), Failure> {
    let mut check = check.clone();
    for _ in 0..MAX_REQUESTS {
        let host = check
            .host
            .clone()
            .map_or_else(|| target.authority(check.port).try_into(), Ok);
        let host = host.map_err(|_| "the address cannot be a Host header".to_owned())?;
        let (status, location) =
            exchange(target.connect(check.port, check.tls).await?, &check, &host).await?;
        match location.and_then(|location| redirected(&check, &host, &location)) {
            Some(next) if matches!(status.as_u16(), 301..=303 | 307 | 308) => check = next,
            _ if (200..400).contains(&status.as_u16()) => return Ok(()),
            _ => return Err(format!("HTTP {}", status.as_u16()).into()),
        }
    }
    Err("too many redirects".to_owned().into())
}

async fn exchange(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    check: &HttpCheck,
    host: &HeaderValue,
) -> Result<(StatusCode, Option<HeaderValue>), String> {
    let mut request = Request::get(check.path.as_str())
        .header(HOST, host)
        .header(CONNECTION, "close");
    for (name, value) in &check.headers {
        request = request.header(name, value);
    }
    let request = request
        .body(String::new())
        .map_err(|_| "the request cannot be built")?;
    let (mut sender, connection) = Builder::new()
        .max_buf_size(MAX_HEAD_BYTES)
        .handshake(TokioIo::new(stream))
        .await
        .map_err(describe)?;
    let answer = async {
        let (head, mut body) = sender
            .send_request(request)
            .await
            .map_err(describe)?
            .into_parts();
        let mut read = 0;
        while read < MAX_BODY_BYTES
            && let Some(frame) = body.frame().await
        {
            read += frame
                .map_err(|_| "the response was cut short")?
                .data_ref()
                .map_or(0, |data| data.len());
        }
        Ok((head.status, head.headers.get(LOCATION).cloned()))
    };
    driving(connection, answer).await
}

fn describe(error: hyper::Error) -> String {
    match error {
        _ if error.is_parse_too_large() => {
            format!(
                "the headers are more than 100, or over {} KiB",
                MAX_HEAD_BYTES >> 10
            )
        }
        _ if error.is_parse() => "the answer is not HTTP".to_owned(),
        _ => "the connection closed before an answer".to_owned(),
    }
}

/// The request that a redirect asks for, unless it leads to another host.
fn redirected(check: &HttpCheck, host: &HeaderValue, location: &HeaderValue) -> Option<HttpCheck> {
    let location = location.to_str().ok()?;
    let absolute = match location.strip_prefix("//") {
        Some(rest) => format!("{}://{rest}", if check.tls { "https" } else { "http" }),
        None if location.split(['/', '?']).next()?.ends_with(':') => location.to_owned(),
        None => {
            let base = match location.chars().next()? {
                '/' => "",
                '?' => check.path.path(),
                _ => &check.path.path()[..=check.path.path().rfind('/')?],
            };
            return Some(HttpCheck {
                path: format!("{base}{location}").parse().ok()?,
                ..check.clone()
            });
        }
    };
    let target: Uri = absolute.parse().ok()?;
    let tls = target.scheme_str()? == "https";
    let is_same_host = target
        .host()?
        .eq_ignore_ascii_case(Authority::try_from(host.as_bytes()).ok()?.host());
    is_same_host.then_some(HttpCheck {
        port: target.port_u16().unwrap_or(if tls { 443 } else { 80 }),
        tls,
        path: target.path_and_query()?.clone(),
        host: target.authority()?.as_str().try_into().ok(),
        headers: check.headers.clone(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_redirect_is_followed_only_on_the_same_host() {
        let check = HttpCheck {
            port: 8080,
            tls: false,
            path: "/a/b?c".parse().unwrap(),
            host: None,
            headers: Vec::new(),
        };
        for (location, expected) in [
            ("/up", Some((false, 8080, "/up"))),
            (
                "next?to=http://x",
                Some((false, 8080, "/a/next?to=http://x")),
            ),
            ("https://DB.example.com", Some((true, 443, "/"))),
            ("//db.example.com:81/up", Some((false, 81, "/up"))),
            ("http://other.example.com/up", None),
            ("//other.example.com/up", None),
        ] {
            let next = redirected(
                &check,
                &HeaderValue::from_static("db.example.com:8080"),
                &HeaderValue::from_static(location),
            );
            assert_eq!(
                next.as_ref()
                    .map(|next| (next.tls, next.port, next.path.as_str())),
                expected,
                "{location}"
            );
        }
    }
}
