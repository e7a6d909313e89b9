use http::{HeaderValue, Request};
use http_body_util::BodyExt;
use hyper::client::conn::http1::Builder;
use hyper_util::rt::TokioIo;
use proptest::prelude::*;
use proptest::sample::select;
use tokio::io::{AsyncReadExt, AsyncWriteExt, duplex};

use super::answer::{Answer, CUT_SHORT, NOT_HTTP, TOO_LARGE};
use super::{Destination, redirected};
use crate::probe::connection::driving;
use crate::probe::failure::CLOSED;
use crate::probe::settings::{MAX_SEARCHED_BYTES, Redirects};

/// The status and the body, or the cause.
type Read = Result<(u16, Vec<u8>), &'static str>;

/// Reads `text` as it arrives in pieces of this size. The server then hangs up if it `closes`.
async fn read(text: &str, piece: usize, closes: bool) -> Read {
    let (client, mut server) = duplex(piece);
    let serve = async {
        server.write_all(text.as_bytes()).await.ok();
        if closes {
            server.shutdown().await.ok();
        }
    };
    let answer = driving(serve, Answer::read(client)).await?;
    Ok((answer.status, answer.body))
}

async fn read_with_hyper(text: &str) -> Option<(u16, Vec<u8>)> {
    let (client, mut server) = duplex(4096);
    let serve = async {
        server.read_u8().await.unwrap();
        server.write_all(text.as_bytes()).await.unwrap();
        server.shutdown().await.unwrap();
    };
    let (mut sender, connection) = Builder::new()
        .allow_obsolete_multiline_headers_in_responses(true)
        .allow_spaces_after_header_name_in_responses(true)
        .handshake(TokioIo::new(client))
        .await
        .unwrap();
    let ask = async {
        let answer = sender
            .send_request(Request::new(String::new()))
            .await
            .ok()?;
        let status = answer.status().as_u16();
        Some((status, answer.collect().await.ok()?.to_bytes().into()))
    };
    driving(serve, driving(connection, ask)).await
}

#[tokio::test(start_paused = true)]
async fn an_answer_is_judged_without_waiting_for_the_server_to_close_however_it_is_split() {
    let ok = |rest: &str| format!("HTTP/1.1 200 OK\r\n{rest}");
    let passes = |body: &str| Ok((200, body.as_bytes().to_vec()));
    let (long, chunked) = (
        "x".repeat(MAX_SEARCHED_BYTES),
        "transfer-encoding: chunked\r\n\r\n",
    );
    let headers = |count: usize| "a: b\r\n".repeat(count - 1) + "content-length: 0\r\n\r\n";
    let head_of = |bytes: usize| {
        let padding = "x".repeat(bytes - ok("a: \r\n").len() - headers(1).len());
        ok(&format!("a: {padding}\r\n{}", headers(1)))
    };
    for (text, expected) in [
        (
            ok("Content-Length : 2\r\nA: b\r\n c\r\n\r\nup"),
            passes("up"),
        ),
        (
            "HTTP/1.0 200\ncontent-length: 2\n\nup".to_owned(),
            passes("up"),
        ),
        (
            "HTTP/1.1 103 Hints\r\n\r\nHTTP/1.1 204 None\r\n\r\n".to_owned(),
            Ok((204, Vec::new())),
        ),
        (
            ok(&format!(
                "{chunked}1;a=b\r\nu\r\n1\r\np\r\n0\r\na: b\r\n\r\n"
            )),
            passes("up"),
        ),
        (
            ok(&format!("content-length: 99999999999\r\n\r\n{long}")),
            passes(&long),
        ),
        (
            ok(&format!("{chunked}ffffffffffffffff\r\n{long}")),
            passes(&long),
        ),
        (ok(&format!("\r\n{long}y")), passes(&long)),
        (ok(&headers(100)), passes("")),
        (ok(&headers(101)), Err(TOO_LARGE)),
        (head_of(64 << 10), passes("")),
        (head_of((64 << 10) + 1), Err(TOO_LARGE)),
        (
            ok("content-length: 1\r\ncontent-length: 2\r\n\r\n"),
            Err(NOT_HTTP),
        ),
        ("SSH-2.0-server\r\n".to_owned(), Err(NOT_HTTP)),
    ] {
        let smallest = if text.len() < 1000 { 1 } else { 100 };
        for piece in [smallest, 2 * smallest, 7 * smallest, 4096] {
            let read =
                tokio::time::timeout(std::time::Duration::from_secs(1), read(&text, piece, false));
            assert_eq!(read.await.as_ref(), Ok(&expected), "{piece}: {text:.100}");
        }
    }
    for (text, expected) in [
        (ok("\r\nup"), passes("up")),
        (ok("a: b\r\n"), Err(CLOSED)),
        (ok("content-length: 3\r\n\r\nup"), Err(CUT_SHORT)),
        (ok(&format!("{chunked}2\r\nup\r\n")), Err(CUT_SHORT)),
    ] {
        assert_eq!(read(&text, 7, true).await, expected, "{text}");
    }
}

fn answers() -> impl Strategy<Value = String> {
    let starts = select(
        &[
            "HTTP/1.1 200 OK",
            "HTTP/1.0 200 OK",
            "\r\nHTTP/1.1 503",
            "HTTP/1.1 304 Same",
            "HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 200 OK",
            "HTTP/1.1 099 Odd",
        ][..],
    );
    let headers = select(
        &[
            "content-length: 2",
            "Content-Length : 02, 2",
            "content-length:\r\n 3",
            "content-length: +2",
            "content-length:",
            "transfer-encoding: chunked",
            "Transfer-Encoding: gzip, Chunked",
            "transfer-encoding: identity",
            "a: b\r\n\tc",
            "no colon",
        ][..],
    );
    let bodies = select(
        &[
            "2\r\nup\r\n",
            "A ;a\r\n0123456789\r\n",
            "1\r\nup\r\n",
            "0\r\n\r\n",
            "0\r\na: b\r\n\r\n",
            "\r\n",
            "g",
        ][..],
    );
    let (headers, bodies) = (
        prop::collection::vec(headers, 0..3),
        prop::collection::vec(bodies, 0..4),
    );
    (starts, headers, bodies, select(&[0, 0, 0, 1, 2, 5][..])).prop_map(
        |(start, headers, bodies, cut)| {
            let text = [&[start][..], &headers, &["", &bodies.concat()]]
                .concat()
                .join("\r\n");
            text[..text.len() - cut].to_owned()
        },
    )
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, ..flotilla_e2e::seeded() })]

    #[test]
    fn answers_are_read_as_hyper_reads_them(text in answers(), piece in 1..64_usize) {
        let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
        let ours = runtime.block_on(read(&text, piece, true));
        prop_assert_eq!(ours.ok(), runtime.block_on(read_with_hyper(&text)));
    }
}

#[test]
fn a_redirect_is_followed_only_on_the_same_host_and_with_headers_only_in_the_same_origin() {
    let from = Destination {
        tls: false,
        port: 8080,
        host: HeaderValue::from_static("db.example.com:8080"),
        path: "/a/b?c".parse().unwrap(),
    };
    for (location, expected, is_same_origin) in [
        ("/up", Some((false, 8080, "/up")), true),
        (
            "next?to=http://x",
            Some((false, 8080, "/a/next?to=http://x")),
            true,
        ),
        (
            "http://db.example.com:8080/up",
            Some((false, 8080, "/up")),
            true,
        ),
        (
            "https://db.example.com:8080/",
            Some((true, 8080, "/")),
            false,
        ),
        ("https://DB.example.com", Some((true, 443, "/")), false),
        ("//db.example.com:81/up", Some((false, 81, "/up")), false),
        ("http://other.example.com:8080/up", None, false),
        ("//other.example.com/up", None, false),
    ] {
        let follow = |followed| redirected(&from, &HeaderValue::from_static(location), followed);
        let next = follow(Redirects::SameHost);
        assert_eq!(
            next.as_ref()
                .map(|next| (next.tls, next.port, next.path.as_str())),
            expected,
            "{location}"
        );
        assert_eq!(
            [Redirects::SameOrigin, Redirects::None].map(|it| follow(it).is_some()),
            [is_same_origin, false],
            "{location}"
        );
    }
}
