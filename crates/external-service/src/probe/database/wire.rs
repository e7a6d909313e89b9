//! Reads and writes on a connection to a database, with a bound on every length that the server names.

use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::probe::failure::{CLOSED, Failure};
use crate::probe::target::Stream;

/// The longest message of a server. Those that we ask for take a few KiB.
pub const MAX_MESSAGE_BYTES: usize = 64 << 10;
pub const NO_TLS: &str = "the server does not offer TLS";

/// A server that has hung up has often said why, so a write that fails is left for the next read to report.
pub async fn send(stream: &mut impl Stream, bytes: &[u8]) {
    if stream.write_all(bytes).await.is_ok() {
        stream.flush().await.ok();
    }
}

pub async fn read_array<const N: usize>(stream: &mut impl Stream) -> Result<[u8; N], Failure> {
    let mut bytes = [0; N];
    stream.read_exact(&mut bytes).await.map_err(|_| CLOSED)?;
    Ok(bytes)
}

/// `malformed` is the cause if the length is beyond all reason. Memory is taken only for the bytes that arrive.
pub async fn read_bytes(
    stream: &mut impl Stream,
    length: usize,
    malformed: &str,
) -> Result<Vec<u8>, Failure> {
    if length > MAX_MESSAGE_BYTES {
        return Err(malformed.into());
    }
    let mut bytes = Vec::new();
    match stream.take(length as u64).read_to_end(&mut bytes).await {
        Ok(read) if read == length => Ok(bytes),
        _ => Err(CLOSED.into()),
    }
}

/// Sends `farewell` and any close_notify. Without those, servers log each probe.
pub async fn close(stream: &mut impl Stream, farewell: &[u8]) {
    send(stream, farewell).await;
    stream.shutdown().await.ok();
}
