//! Reads the answer to one request. httparse parses its head and the sizes of its chunks.
//!
//! hyper's client would do this too, but it sets up channels and buffers for a connection that lasts.

use http::HeaderValue;
use httparse::{EMPTY_HEADER, ParserConfig, Response, Status};
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader};

use crate::probe::failure::CLOSED;
use crate::probe::settings::MAX_SEARCHED_BYTES;

const MAX_HEADERS: usize = 100;
const MAX_HEAD_BYTES: usize = 64 << 10;
/// Most answers to a health check take one read of this size.
const BUFFER_BYTES: usize = 1000;

pub const TOO_LARGE: &str = "the headers are more than 100, or over 64 KiB";
pub const NOT_HTTP: &str = "the answer is not HTTP";
pub const CUT_SHORT: &str = "the response was cut short";

pub struct Answer {
    pub status: u16,
    /// Where it redirects to.
    pub location: Option<HeaderValue>,
    /// As much of the body as is searched.
    pub body: Vec<u8>,
}

struct Head {
    status: u16,
    location: Option<HeaderValue>,
    /// `None` in an interim answer, which another follows.
    framing: Option<Framing>,
}

/// How the end of a body is known.
enum Framing {
    Length(u64),
    Chunked,
    UntilClose,
}

impl Answer {
    pub async fn read(stream: impl AsyncRead + Unpin) -> Result<Self, &'static str> {
        let mut reader = BufReader::with_capacity(BUFFER_BYTES, stream);
        loop {
            let head = read_head(&mut reader).await?;
            if let Some(framing) = head.framing {
                let body = read_body(&mut reader, framing).await.ok_or(CUT_SHORT)?;
                return Ok(Self {
                    status: head.status,
                    location: head.location,
                    body,
                });
            }
        }
    }
}

async fn read_head(reader: &mut (impl AsyncBufRead + Unpin)) -> Result<Head, &'static str> {
    let mut text = Vec::new();
    while text.len() < MAX_HEAD_BYTES {
        let known = text.len();
        let arrived = reader.fill_buf().await.unwrap_or_default();
        if arrived.is_empty() {
            return Err(CLOSED);
        }
        text.extend_from_slice(&arrived[..arrived.len().min(MAX_HEAD_BYTES - known)]);
        // The first bytes show another protocol. After those, only an empty line is worth parsing it all again.
        let mut pairs = text[known.saturating_sub(2)..].windows(2);
        if (known == 0 || pairs.any(|pair| matches!(pair, b"\n\r" | b"\n\n")))
            && let Status::Complete((head, length)) = parse_head(&text)?
        {
            reader.consume(length.saturating_sub(known));
            return Ok(head);
        }
        reader.consume(text.len() - known);
    }
    Err(TOO_LARGE)
}

/// Also returns the length of the head.
fn parse_head(text: &[u8]) -> Result<Status<(Head, usize)>, &'static str> {
    let mut headers = [EMPTY_HEADER; MAX_HEADERS];
    let mut response = Response::new(&mut headers);
    // The kubelet's client is as lenient, and appliances rely on that.
    let parsed = ParserConfig::default()
        .allow_obsolete_multiline_headers_in_responses(true)
        .allow_spaces_after_header_name_in_responses(true)
        .parse_response(&mut response, text);
    let length = match parsed {
        Ok(Status::Complete(length)) => length,
        Ok(Status::Partial) => return Ok(Status::Partial),
        Err(httparse::Error::TooManyHeaders) => return Err(TOO_LARGE),
        Err(_) => return Err(NOT_HTTP),
    };
    let status = response.code.filter(|code| *code >= 100).ok_or(NOT_HTTP)?;
    let location = values(&response, "location")
        .next()
        .filter(|_| matches!(status, 301..=303 | 307 | 308))
        .and_then(|location| HeaderValue::from_bytes(location.trim_ascii()).ok());
    let framing = match status {
        101 | 204 | 304 => Some(Framing::Length(0)),
        100..200 => None,
        _ => Some(framing(&response).ok_or(NOT_HTTP)?),
    };
    Ok(Status::Complete((
        Head {
            status,
            location,
            framing,
        },
        length,
    )))
}

/// Follows section 6.3 of RFC 9112. Returns `None` if the headers are invalid or contradict each other.
fn framing(response: &Response<'_, '_>) -> Option<Framing> {
    let items = |name| {
        let lists = values(response, name);
        lists.flat_map(|list| list.split(|byte| *byte == b',').map(<[u8]>::trim_ascii))
    };
    match items("transfer-encoding").last() {
        Some(_) if response.version == Some(0) => return None,
        Some(last) if last.eq_ignore_ascii_case(b"chunked") => return Some(Framing::Chunked),
        Some(_) => return Some(Framing::UntilClose),
        None => {}
    }
    let mut lengths = items("content-length").map(|digits| {
        let digits = Some(digits).filter(|digits| digits.iter().all(u8::is_ascii_digit))?;
        str::from_utf8(digits).ok()?.parse::<u64>().ok()
    });
    match lengths.next() {
        Some(first) => first
            .filter(|_| lengths.all(|other| other == first))
            .map(Framing::Length),
        None => Some(Framing::UntilClose),
    }
}

fn values<'a>(response: &'a Response<'_, '_>, name: &'a str) -> impl Iterator<Item = &'a [u8]> {
    let named = (response.headers.iter()).filter(move |it| it.name.eq_ignore_ascii_case(name));
    named.map(|header| header.value)
}

/// Reads as much of the body as is searched. Returns `None` if it breaks off before that.
async fn read_body(reader: &mut (impl AsyncBufRead + Unpin), framing: Framing) -> Option<Vec<u8>> {
    let mut body = Vec::new();
    match framing {
        Framing::Length(length) => append(reader, length, &mut body).await?,
        Framing::UntilClose => {
            let mut searched = reader.take(MAX_SEARCHED_BYTES as u64);
            searched.read_to_end(&mut body).await.ok()?;
        }
        Framing::Chunked => loop {
            let size = chunk_size(&read_line(reader).await?)?;
            if size == 0 {
                // Any trailers come before an empty line.
                while read_line(reader).await? != b"\r\n" {}
                break;
            }
            append(reader, size, &mut body).await?;
            if body.len() == MAX_SEARCHED_BYTES {
                break;
            }
            read_line(reader).await.filter(|rest| rest == b"\r\n")?;
        },
    }
    Some(body)
}

/// Adds `length` bytes to the body, or as many as are still searched.
async fn append(
    reader: &mut (impl AsyncRead + Unpin),
    length: u64,
    body: &mut Vec<u8>,
) -> Option<()> {
    let start = body.len();
    let length = usize::try_from(length).unwrap_or(usize::MAX);
    body.resize(start.saturating_add(length).min(MAX_SEARCHED_BYTES), 0);
    reader.read_exact(&mut body[start..]).await.ok().map(drop)
}

/// The connection's limit on all that it receives bounds the line too.
async fn read_line(reader: &mut (impl AsyncBufRead + Unpin)) -> Option<Vec<u8>> {
    let mut line = Vec::new();
    reader.read_until(b'\n', &mut line).await.ok()?;
    line.ends_with(b"\n").then_some(line)
}

fn chunk_size(line: &[u8]) -> Option<u64> {
    match httparse::parse_chunk_size(line) {
        // httparse reads a line without digits as 0.
        Ok(Status::Complete((_, size))) if line.first()?.is_ascii_hexdigit() => Some(size),
        _ => None,
    }
}
