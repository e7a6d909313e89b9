//! A probe as the resource gives it, checked and with the kubelet's defaults.

use std::sync::Arc;
use std::time::Duration;

use flotilla_core::Problem;
use flotilla_core::shapes::port::{self, IntOrString};
use http::header::{ACCEPT, CONTENT_LENGTH, HOST, TRANSFER_ENCODING, USER_AGENT};
use http::uri::PathAndQuery;
use http::{HeaderName, HeaderValue};
use percent_encoding::{AsciiSet, utf8_percent_encode};

use super::field::{FIELD, invalid};
use super::tls::Tls;
use crate::api::{HttpGet, Probe};
use crate::limits;

/// Backends recognise probes by the prefix of this user agent.
pub const KUBELET: &str = "kube-probe/1.34";

/// `None` if nothing is to be probed.
pub type Checked = Result<Option<Arc<Settings>>, Problem>;

#[derive(Debug, Hash)]
pub struct Settings {
    pub check: Check,
    pub tls: Tls,
    pub initial_delay: Duration,
    pub period: Duration,
    pub timeout: Duration,
    pub success_threshold: u32,
    pub failure_threshold: u32,
}

#[derive(Debug, Hash)]
pub enum Check {
    Tcp {
        port: u16,
        tls: bool,
    },
    Grpc {
        port: u16,
        tls: bool,
        service: String,
    },
    Http(HttpCheck),
}

#[derive(Clone, Debug, Hash)]
pub struct HttpCheck {
    pub port: u16,
    pub tls: bool,
    pub path: PathAndQuery,
    pub host: Option<HeaderValue>,
    pub headers: Vec<(HeaderName, HeaderValue)>,
}

impl Check {
    /// The check's label in metrics.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Tcp { .. } => "tcp",
            Self::Grpc { .. } => "grpc",
            Self::Http(_) => "http",
        }
    }
}

impl Settings {
    pub fn new(probe: &Probe) -> Checked {
        check_limits(probe)?;
        let tls = probe.tls.is_some();
        let check = match probe {
            Probe {
                http_get: Some(http),
                ..
            } => Check::Http(http_check(http, tls)?),
            Probe {
                tcp_socket: Some(tcp),
                ..
            } => Check::Tcp {
                port: port_number("tcpSocket", &tcp.port)?,
                tls,
            },
            Probe {
                grpc: Some(grpc), ..
            } => Check::Grpc {
                port: port::number(&format!("{FIELD}.grpc.port"), grpc.port)?,
                tls,
                service: grpc.service.clone(),
            },
            Probe { exec: Some(_), .. } => {
                return Err(invalid(
                    "exec",
                    "no command can be run on a backend; use httpGet, tcpSocket or grpc",
                ));
            }
            _ if *probe == Probe::default() => return Ok(None),
            _ => {
                return Err(Problem::invalid(
                    FIELD,
                    "has settings but no check; add httpGet, tcpSocket or grpc",
                ));
            }
        };
        let number = |field: &str, value: i32, default: u32| match u32::try_from(value) {
            Ok(0) => Ok(default),
            other => other.map_err(|_| invalid(field, "must not be negative")),
        };
        let seconds = |field, value, default| {
            number(field, value, default).map(|seconds| Duration::from_secs(seconds.into()))
        };
        Ok(Some(Arc::new(Self {
            tls: Tls::new(
                probe.tls.as_ref().unwrap_or(&Default::default()),
                matches!(check, Check::Grpc { .. }),
            )?,
            check,
            initial_delay: seconds("initialDelaySeconds", probe.initial_delay_seconds, 0)?,
            period: seconds("periodSeconds", probe.period_seconds, 10)?,
            timeout: seconds("timeoutSeconds", probe.timeout_seconds, 1)?,
            success_threshold: number("successThreshold", probe.success_threshold, 1)?,
            failure_threshold: number("failureThreshold", probe.failure_threshold, 3)?,
        })))
    }

    /// The memory that a probe is taken to need, until one has run.
    pub fn expected_bytes(&self) -> usize {
        let (Check::Tcp { tls, .. } | Check::Grpc { tls, .. } | Check::Http(HttpCheck { tls, .. })) =
            self.check;
        self.connection_bytes(tls)
    }

    /// The buffers of one connection, with the request in them.
    pub fn connection_bytes(&self, with_tls: bool) -> usize {
        let (buffers, request) = match &self.check {
            Check::Tcp { .. } => (4 << 10, 0),
            Check::Grpc { service, .. } => (64 << 10, service.len()),
            Check::Http(HttpCheck { path, headers, .. }) => {
                let header = |(name, value): &(HeaderName, HeaderValue)| {
                    name.as_str().len() + value.len() + 128
                };
                (
                    24 << 10,
                    path.as_str().len() + headers.iter().map(header).sum::<usize>(),
                )
            }
        };
        buffers + 2 * request + if with_tls { (24 << 10) + request } else { 0 }
    }
}

pub fn check_limits(
    Probe {
        http_get,
        grpc,
        tls,
        ..
    }: &Probe,
) -> Result<(), Problem> {
    let text = |field: &str, text: &str, limit| {
        limits::check_text(&format!("{FIELD}.{field}"), text, limit)
    };
    if let Some(HttpGet {
        path,
        host,
        http_headers: headers,
        ..
    }) = http_get
    {
        text("httpGet.path", path, limits::PROBE_PATH_BYTES)?;
        text("httpGet.host", host, limits::PROBE_TEXT_BYTES)?;
        let field = format!("{FIELD}.httpGet.httpHeaders");
        limits::check(&field, headers.len(), "headers", limits::HEADERS)?;
        let bytes = limits::bytes_of(headers.iter().map(|header| (&header.name, &header.value)));
        limits::check(&field, bytes, "bytes", limits::HEADER_BYTES)?;
    }
    if let Some(grpc) = grpc {
        text("grpc.service", &grpc.service, limits::PROBE_TEXT_BYTES)?;
    }
    if let Some(tls) = tls {
        text("tls.serverName", &tls.server_name, limits::NAME_BYTES)?;
        text("tls.caBundle", &tls.ca_bundle, limits::CA_BUNDLE_BYTES)?;
    }
    Ok(())
}

fn http_check(http: &HttpGet, has_tls: bool) -> Result<HttpCheck, Problem> {
    let tls = match http.scheme.to_ascii_uppercase().as_str() {
        "" => has_tls,
        "HTTP" if has_tls => return Err(invalid("httpGet.scheme", "is HTTP, but tls is set")),
        "HTTP" => false,
        "HTTPS" => true,
        _ => {
            return Err(invalid(
                "httpGet.scheme",
                format_args!("{:?} is neither HTTP nor HTTPS", http.scheme),
            ));
        }
    };
    let path =
        format!("/{}", http.path.strip_prefix('/').unwrap_or(&http.path)).replace(' ', "%20");
    // The empty set encodes only what is not ASCII.
    let path = utf8_percent_encode(&path, &AsciiSet::EMPTY).to_string();
    let path = path.parse().map_err(|_| {
        invalid(
            "httpGet.path",
            "has a character that must be percent-encoded",
        )
    })?;

    // A header's value may be a secret, so no message quotes it.
    let value = |field: &str, text: &str| {
        HeaderValue::from_str(text)
            .map_err(|_| invalid(field, "has a character that a header cannot hold"))
    };
    let mut headers = Vec::new();
    for (index, header) in http.http_headers.iter().enumerate() {
        let field = format!("httpGet.httpHeaders[{index}]");
        let name = header
            .name
            .parse::<HeaderName>()
            .map_err(|_| invalid(&format!("{field}.name"), "is not a header's name"))?;
        headers.push((name, value(&format!("{field}.value"), &header.value)?));
    }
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
        host => Some(value("httpGet.host", host)?),
    };
    // A request that announced a body would leave the backend waiting for it.
    headers.retain(|(name, _)| ![HOST, CONTENT_LENGTH, TRANSFER_ENCODING].contains(name));
    headers.retain(|(name, value)| !(value.is_empty() && [ACCEPT, USER_AGENT].contains(name)));
    Ok(HttpCheck {
        port: port_number("httpGet", &http.port)?,
        tls,
        path,
        host,
        headers,
    })
}

fn port_number(check: &str, port: &IntOrString) -> Result<u16, Problem> {
    let field = format!("{FIELD}.{check}.port");
    let number = match port {
        IntOrString::Int(number) => *number,
        IntOrString::String(text) => text.parse().map_err(|_| {
            Problem::invalid(
                &field,
                format_args!("{text:?} is not a number, and backends have no named ports"),
            )
        })?,
    };
    port::number(&field, number)
}
