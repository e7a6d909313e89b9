//! The three protocols against scripted servers, and against random damage to their scripts. The cluster tests have
//! the real servers.

use std::pin::pin;
use std::task::{Context, Poll, Waker};

use proptest::prelude::*;
use serde_json::{Value, json};
use tokio::io::{BufReader, join};

use super::mysql::Greeting;
use super::mysql_packets::Connection;
use super::{mysql, postgres, redis};
use crate::probe::failure::Failure;
use crate::probe::fixtures::settings;
use crate::probe::settings::{Check, Protocol};

const PASSWORD: &str = "hunter2";

/// Runs a check against a server that sends `script`. Returns the result, and what the server was sent.
fn talk(
    check: &str,
    fields: Value,
    script: &[u8],
    has_tls: bool,
) -> (Result<(), Failure>, Vec<u8>) {
    let password = json!({"secretKeyRef": {"name": "a", "key": PASSWORD}});
    let defaults =
        json!({"role": "replica", "user": "probe", "passwordFrom": password, "maxLagSeconds": 30});
    let settings = settings(json!({check: flotilla_e2e::merged(defaults, &fields)}));
    let Check::Database(check) = &settings.check else {
        unreachable!()
    };
    let mut sent = Vec::new();
    let mut stream = BufReader::new(join(script, &mut sent));
    let conversation = async move {
        let role = match &check.protocol {
            Protocol::Postgres { database } => {
                postgres::converse(stream, check, database, has_tls).await
            }
            Protocol::Redis => redis::converse(&mut stream, check).await,
            Protocol::MySql => {
                let mut connection = Connection {
                    stream,
                    sequence: 0,
                };
                let greeting =
                    Greeting::parse(&connection.receive().await?).ok_or("no greeting")?;
                mysql::converse(&mut connection, &greeting, check, has_tls).await
            }
        };
        role?.judge(check)
    };
    // Memory is always ready, so a conversation that is pending would never end.
    let Poll::Ready(result) = pin!(conversation).poll(&mut Context::from_waker(Waker::noop()))
    else {
        panic!("the probe hangs");
    };
    (result, sent)
}

fn has_password(sent: &[u8]) -> bool {
    String::from_utf8_lossy(sent).contains(PASSWORD)
}

fn postgres_script(messages: &[(u8, &[u8])]) -> Vec<u8> {
    let frame = |(tag, body): &(u8, &[u8])| {
        let length = u32::try_from(body.len() + 4).unwrap();
        [&[*tag], &length.to_be_bytes()[..], body].concat()
    };
    messages.iter().flat_map(frame).collect()
}

/// A replica that asks for a password with `request`, and lags by 7.5 s.
fn postgres_replica(request: &[u8]) -> Vec<u8> {
    postgres_script(&[
        (b'R', request),
        (b'R', &[0; 4]),
        (b'S', b"in_hot_standby\0off\0"),
        (b'Z', b"I"),
        (b'N', b"Mhello\0\0"),
        (b'D', b"\0\x02\0\0\0\x01t\0\0\0\x02on"),
        (b'Z', b"I"),
        (b'D', b"\0\x01\0\0\0\x037.5"),
        (b'Z', b"I"),
    ])
}

/// A replica that answers the login with `login`, and lags by 7 s.
fn mysql_replica(login: &[&[u8]]) -> Vec<u8> {
    let greeting = [
        &b"\x0a9.0\0aaaa12345678\0\xff\xff-\0\0\xff\xff\x15"[..],
        &[0; 10],
        b"123456789012\0caching_sha2_password\0",
    ]
    .concat();
    let end: &[u8] = b"\xfe\0\0\0\0";
    let role: [&[u8]; 7] = [
        b"\x02",
        b"\x03def\0\0\0\x0dVariable_name",
        b"\x03def\0\0\0\x05Value",
        end,
        b"\x10innodb_read_only\x03OFF",
        b"\x09read_only\x02ON",
        end,
    ];
    let lag: [&[u8]; 6] = [
        b"\x02",
        b"\x03def\0\0\0\x05Other",
        b"\x03def\0\0\0\x15Seconds_Behind_Source",
        end,
        b"\xfb\xfc\x01\x007",
        end,
    ];
    let frame =
        |packet: &[u8]| [&u32::try_from(packet.len()).unwrap().to_le_bytes(), packet].concat();
    [&[&greeting[..]], login, &role, &lag]
        .concat()
        .into_iter()
        .flat_map(frame)
        .collect()
}

fn redis_replica(down_since: i32) -> Vec<u8> {
    let info = format!(
        "role:slave\r\nmaster_link_status:down\r\nmaster_link_down_since_seconds:{down_since}\r\n"
    );
    format!("+OK\r\n+PONG\r\n${}\r\n{info}\r\n", info.len()).into()
}

fn replicas() -> [(&'static str, Vec<u8>); 3] {
    [
        ("postgres", postgres_replica(b"\0\0\0\x05salt")),
        ("mysql", mysql_replica(&[b"\x01\x03", b"\0"])),
        ("redis", redis_replica(7)),
    ]
}

#[test]
fn a_replica_is_judged_by_its_role_and_then_by_its_lag() {
    for (check, script) in replicas() {
        for (fields, expected) in [
            (json!({}), Ok(())),
            (json!({"maxLagSeconds": null}), Ok(())),
            (
                json!({"maxLagSeconds": 6}),
                Err("lags by more than 6 s".into()),
            ),
            (
                json!({"role": "any", "maxLagSeconds": 0}),
                Err("lags by more than 0 s".into()),
            ),
            (
                json!({"role": "primary", "maxLagSeconds": 0}),
                Err(Failure::OtherRole("answers as a replica")),
            ),
        ] {
            assert_eq!(
                talk(check, fields.clone(), &script, false).0,
                expected,
                "{check} {fields}"
            );
        }
    }
    let never_linked = talk("redis", json!({}), &redis_replica(-1), false);
    assert_eq!(never_linked.0, Err("the lag is unknown".into()));
}

#[test]
fn the_password_itself_is_sent_only_over_the_tls_that_each_server_allows() {
    let in_clear = postgres_replica(b"\0\0\0\x03");
    let (asks, refuses): (&[u8], &[u8]) = (b"\x01\x04", b"\xff\x15\x04");
    for (check, script, has_tls) in [
        ("postgres", in_clear.clone(), true),
        ("postgres", in_clear, false),
        ("mysql", mysql_replica(&[asks, b"\0"]), true),
        ("mysql", mysql_replica(&[asks, refuses]), false),
    ] {
        let (result, sent) = talk(check, json!({}), &script, has_tls);
        assert_eq!(
            (result.is_ok(), has_password(&sent)),
            (has_tls, has_tls),
            "{check}"
        );
        assert!(
            has_tls
                || matches!(result, Err(Failure::NoVerdict(cause)) if cause.contains("needs tls"))
        );
    }
    let other_plugin = mysql_replica(&[b"\xfemysql_clear_password\0", asks, refuses]);
    let (result, sent) = talk("mysql", json!({}), &other_plugin, true);
    assert!(matches!(result, Err(Failure::NoVerdict(_))) && !has_password(&sent));
}

#[test]
fn a_request_for_a_file_is_refused() {
    let script = mysql_replica(&[b"\0", b"\xfba-file"]);
    assert_eq!(
        talk("mysql", json!({}), &script, true).0,
        Err("the server asks for a file".into())
    );
}

#[test]
fn an_error_gives_its_code_and_none_of_the_servers_words() {
    let postgres = |fields: &str| ("postgres", postgres_script(&[(b'E', fields.as_bytes())]));
    let mysql = |code: u16| {
        (
            "mysql",
            [&b"\x09\0\0\0\xff"[..], &code.to_le_bytes(), b"SECRET"].concat(),
        )
    };
    let redis = |line: &str| ("redis", format!("-{line} SECRET\r\n").into_bytes());
    for ((check, script), has_verdict, code) in [
        (postgres("C57P03\0MSECRET\0\0"), true, "(57P03)"),
        (postgres("C53300\0MSECRET\0\0"), false, "(53300)"),
        (
            postgres("C08P01\0MSECRET authentication failed\0\0"),
            false,
            "(08P01)",
        ),
        (postgres("C08P01\0MSECRET\0\0"), true, "(08P01)"),
        (postgres("CSECRET\0\0"), true, "not PostgreSQL"),
        (mysql(1040), false, "(1040)"),
        (mysql(1129), false, "(1129)"),
        (mysql(3032), true, "(3032)"),
        (redis("LOADING"), true, "(LOADING)"),
        (redis("ERR max number of clients"), false, "(ERR)"),
        (redis("SECRET"), true, "an error"),
    ] {
        let cause = match talk(check, json!({}), &script, false).0 {
            Err(Failure::Backend(cause)) if has_verdict => cause,
            Err(Failure::NoVerdict(cause)) if !has_verdict => cause,
            other => panic!("{code}: {other:?}"),
        };
        assert!(
            cause.ends_with(code) && !cause.contains("SECRET"),
            "{cause}"
        );
    }
}

#[test]
fn a_length_beyond_all_reason_is_refused_before_its_bytes_are_awaited() {
    for (check, script, cause) in [
        (
            "postgres",
            &b"R\x7f\xff\xff\xff"[..],
            "the answer is not PostgreSQL",
        ),
        ("postgres", b"R\0\0\0\x03", "the answer is not PostgreSQL"),
        ("mysql", b"\xff\xff\xff\0", "the answer is not MySQL"),
        ("redis", b"$99999999999\r\n", "the answer is not Redis"),
        ("redis", &[b'+'; 5000], "the answer is not Redis"),
    ] {
        assert_eq!(talk(check, json!({}), script, false).0, Err(cause.into()));
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, ..flotilla_e2e::seeded() })]

    #[test]
    fn no_damage_to_a_conversation_causes_a_panic_or_sends_the_password_in_clear(
        server in 0..5_usize,
        edits in prop::collection::vec((any::<prop::sample::Index>(), 0..3_usize, prop::collection::vec(any::<u8>(), 0..3)), 1..4),
    ) {
        let scram = postgres_script(&[(b'R', b"\0\0\0\x0aSCRAM-SHA-256\0\0"), (b'R', b"\0\0\0\x0br=a,s=YQ==,i=1")]);
        let switch = mysql_replica(&[b"\xfemysql_native_password\x0012345678901234567890\0", b"\0"]);
        let mut servers = Vec::from(replicas());
        servers.extend([("postgres", scram), ("mysql", switch)]);
        let (check, mut script) = servers.swap_remove(server);
        for (place, removed, added) in edits {
            let start = place.index(script.len());
            script.splice(start..script.len().min(start + removed), added);
        }
        let (_, sent) = talk(check, json!({}), &script, false);
        prop_assert!(check == "redis" || !has_password(&sent));
    }

    #[test]
    fn noise_never_passes(server in 0..3_usize, noise in prop::collection::vec(any::<u8>(), 0..200)) {
        let (result, _) = talk(replicas()[server].0, json!({}), &noise, false);
        prop_assert!(result.is_err());
    }
}
