//! A plain HTTP request, as for a controller's metrics.

use std::io::{Read, Write};
use std::net::TcpStream;

/// The status and body of a GET.
pub fn http_get(address: &str, path: &str) -> Result<(u16, String), String> {
    let mut answer = String::new();
    let exchange = TcpStream::connect(address).and_then(|mut stream| {
        stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes())?;
        stream.read_to_string(&mut answer)
    });
    exchange.map_err(|error| error.to_string())?;
    let (head, body) = answer.split_once("\r\n\r\n").ok_or("no body")?;
    Ok((
        head.split(' ')
            .nth(1)
            .and_then(|code| code.parse().ok())
            .ok_or("no status")?,
        body.to_owned(),
    ))
}
