//! The request of an HTTP probe, and the answer that passes.

use flotilla_core::Problem;
use http::header::{ACCEPT, CONTENT_LENGTH, HOST, TRANSFER_ENCODING, USER_AGENT};
use http::uri::PathAndQuery;
use http::{HeaderName, HeaderValue};
use percent_encoding::{AsciiSet, utf8_percent_encode};

use super::exchange::Needle;
use crate::api::{Header, HttpGet};
use crate::limits;
use crate::probe::field::invalid;
use crate::probe::secrets::Secrets;

/// Backends recognise probes by the prefix of this user agent.
pub const KUBELET: &str = "kube-probe/1.34";

const NOT_FOR_A_HEADER: &str = "has a character that a header cannot hold";

#[derive(Debug, Hash)]
pub struct HttpCheck {
    pub path: PathAndQuery,
    pub host: Option<HeaderValue>,
    pub headers: Vec<(HeaderName, HeaderValue)>,
    pub redirects: Redirects,
    /// If there are none, 200 to 399 pass.
    statuses: Vec<i32>,
    pub body: Needle,
}

/// The redirects that are followed. Any other is judged as the answer.
#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub enum Redirects {
    SameHost,
    /// The scheme and the port must stay too, as a header may hold a token.
    SameOrigin,
    None,
}

impl HttpCheck {
    pub fn new(http: &HttpGet, secrets: Secrets<'_>) -> Result<Self, Problem> {
        let path =
            format!("/{}", http.path.strip_prefix('/').unwrap_or(&http.path)).replace(' ', "%20");
        // The empty set encodes only what is not ASCII.
        let path = utf8_percent_encode(&path, &AsciiSet::EMPTY).to_string();
        let path = path.parse().map_err(|_| {
            let cause = "has a character that must be percent-encoded";
            invalid("httpGet.path", cause)
        })?;

        let (mut headers, mut room) = (Vec::new(), limits::HEADER_BYTES);
        for (index, given) in http.http_headers.iter().enumerate() {
            let (name, value) = header(&format!("httpGet.httpHeaders[{index}]"), given, secrets)?;
            room = room
                .checked_sub(name.as_str().len() + value.len())
                .ok_or_else(|| {
                    let limit = limits::HEADER_BYTES;
                    let cause = format_args!(
                        "with the values from Secrets, these are over the limit of {limit} bytes"
                    );
                    invalid("httpGet.httpHeaders", cause)
                })?;
            headers.push((name, value));
        }
        let redirects = match &headers[..] {
            _ if http.expect.is_some() => Redirects::None,
            given if given.iter().any(|(_, value)| value.is_sensitive()) => Redirects::None,
            [_, ..] => Redirects::SameOrigin,
            [] => Redirects::SameHost,
        };
        for (name, default) in [(USER_AGENT, KUBELET), (ACCEPT, "*/*")] {
            if !headers.iter().any(|(given, _)| *given == name) {
                headers.push((name, HeaderValue::from_static(default)));
            }
        }
        let host = match http.host.as_str() {
            "" => headers
                .iter()
                .find(|(name, value)| *name == HOST && !value.is_empty())
                .map(|(_, value)| value.clone()),
            host => Some(
                HeaderValue::from_str(host)
                    .map_err(|_| invalid("httpGet.host", NOT_FOR_A_HEADER))?,
            ),
        };
        // A request that announced a body would leave the backend waiting for it.
        headers.retain(|(name, _)| ![HOST, CONTENT_LENGTH, TRANSFER_ENCODING].contains(name));
        headers.retain(|(name, value)| !(value.is_empty() && [ACCEPT, USER_AGENT].contains(name)));
        headers.shrink_to_fit();

        let expect = http.expect.as_ref();
        let statuses = expect.map_or(Vec::new(), |expect| expect.statuses.clone());
        if let Some(odd) = statuses.iter().find(|code| !(100..600).contains(*code)) {
            let cause = format_args!("{odd} is not a status code");
            return Err(invalid("httpGet.expect.statuses", cause));
        }
        Ok(Self {
            path,
            host,
            headers,
            redirects,
            statuses,
            body: Needle(expect.map_or(Vec::new(), |expect| expect.body_contains.clone().into())),
        })
    }

    pub fn accepts(&self, status: u16) -> bool {
        match &self.statuses[..] {
            [] => (200..400).contains(&status),
            statuses => statuses.contains(&status.into()),
        }
    }

    pub fn request_bytes(&self) -> usize {
        let header =
            |(name, value): &(HeaderName, HeaderValue)| name.as_str().len() + value.len() + 128;
        self.path.as_str().len() + self.headers.iter().map(header).sum::<usize>()
    }
}

/// A header's value may be a secret, so no message quotes it. One from a Secret is marked as sensitive.
fn header(
    field: &str,
    given: &Header,
    secrets: Secrets<'_>,
) -> Result<(HeaderName, HeaderValue), Problem> {
    let name = (given.name.parse())
        .map_err(|_| invalid(&format!("{field}.name"), "is not a header's name"))?;
    let value = match (&given.value, &given.value_from) {
        (Some(text), None) => HeaderValue::from_str(text)
            .map_err(|_| invalid(&format!("{field}.value"), NOT_FOR_A_HEADER))?,
        (None, Some(from)) => {
            let field = format!("{field}.valueFrom");
            let secret = secrets.value(&field, from, limits::HEADER_BYTES)?;
            let mut value = HeaderValue::from_bytes(secret.expose())
                .map_err(|_| invalid(&field, NOT_FOR_A_HEADER))?;
            value.set_sensitive(true);
            value
        }
        _ => return Err(invalid(field, "set either value or valueFrom")),
    };
    Ok((name, value))
}

pub fn is_https(http: &HttpGet, has_tls: bool) -> Result<bool, Problem> {
    match http.scheme.to_ascii_uppercase().as_str() {
        "" => Ok(has_tls),
        "HTTP" if has_tls => Err(invalid("httpGet.scheme", "is HTTP, but tls is set")),
        "HTTP" => Ok(false),
        "HTTPS" => Ok(true),
        _ => Err(invalid(
            "httpGet.scheme",
            format_args!("{:?} is neither HTTP nor HTTPS", http.scheme),
        )),
    }
}
