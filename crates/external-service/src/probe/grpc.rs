//! One call of `grpc.health.v1.Health/Check`. Its two messages have one field each, so they are encoded here without a protobuf library.

use bytes::Bytes;
use http::header::{CONTENT_TYPE, TE, USER_AGENT};
use http::{HeaderMap, Request};

use super::connection::driving;
use super::failure::Failure;
use super::settings::KUBELET;
use super::target::Target;

/// A compression flag and a length come before each message.
const PREFIX_BYTES: usize = 5;
const MAX_ANSWER_BYTES: usize = 1024;
/// Twice what gRPC's own clients take by default.
const MAX_HEADER_BYTES: u32 = 16 << 10;

pub async fn probe(target: &Target<'_>, service: &str) -> Result<(), Failure> {
    let uri = format!(
        "{}://{}/grpc.health.v1.Health/Check",
        if target.settings.uses_tls {
            "https"
        } else {
            "http"
        },
        target.authority()
    );
    let request = Request::post(uri)
        .header(CONTENT_TYPE, "application/grpc")
        .header(TE, "trailers")
        .header(USER_AGENT, KUBELET);
    let request = request
        .body(())
        .map_err(|_| "the request cannot be built".to_owned())?;
    let not_grpc = |_| "the answer is not gRPC".to_owned();
    let stream = target.connect().await?;
    let handshake = h2::client::Builder::new()
        .max_header_list_size(MAX_HEADER_BYTES)
        .enable_push(false)
        .handshake(stream);
    let (client, connection) = handshake.await.map_err(not_grpc)?;
    let call = async {
        let (response, mut body) = client.ready().await?.send_request(request, false)?;
        body.send_data(question(service), true)?;
        let (head, mut body) = response.await?.into_parts();
        let mut message = Vec::new();
        while let Some(chunk) = body.data().await {
            message.extend(chunk?);
            if message.len() > MAX_ANSWER_BYTES {
                return Err(h2::Reason::CANCEL.into());
            }
        }
        // An error has no message, and then its status comes with the headers.
        Ok::<_, h2::Error>((body.trailers().await?.unwrap_or(head.headers), message))
    };
    let (trailers, message) = driving(connection, call).await.map_err(not_grpc)?;
    Ok(judge(&trailers, &message)?)
}

/// Field 1, a string.
fn question(service: &str) -> Bytes {
    let mut message = vec![0x0a];
    let mut length = service.len();
    loop {
        let [low, ..] = length.to_le_bytes();
        length >>= 7;
        message.push(if length == 0 { low } else { low | 0x80 });
        if length == 0 {
            break;
        }
    }
    message.extend(service.as_bytes());
    let length = u32::try_from(message.len()).unwrap_or(u32::MAX);
    [&[0][..], &length.to_be_bytes(), &message].concat().into()
}

/// Field 1, an enumeration, which is left out when it is 0.
fn judge(trailers: &HeaderMap, answer: &[u8]) -> Result<(), String> {
    let status = trailers
        .get("grpc-status")
        .and_then(|status| status.to_str().ok()?.parse::<u8>().ok());
    let cause = match (status, answer.get(PREFIX_BYTES..)) {
        (Some(0), Some([0x08, 1, ..])) => return Ok(()),
        (Some(0), Some([0x08, 2, ..])) => "gRPC NOT_SERVING",
        (Some(0), Some(_)) => "gRPC UNKNOWN",
        (Some(5), _) => "the gRPC server does not know the service",
        (Some(12), _) => "the gRPC server has no health service",
        (Some(code @ 1..), _) => return Err(format!("gRPC status {code}")),
        _ => "the answer is not gRPC",
    };
    Err(cause.to_owned())
}
