//! Asks MySQL or MariaDB for its role.
//!
//! The server blocks an address after 100 unfinished logins in a row, and does not count one that it refused. So a login
//! that cannot succeed is still carried to its end, without the password.

use ring::digest::{Algorithm, SHA1_FOR_LEGACY_USE_ONLY, SHA256, digest};
use tokio::io::BufReader;

use super::mysql_packets::{Connection, END, Fields, MALFORMED, OK};
use super::role::{ServerRole, seconds};
use super::wire::{self, NO_TLS};
use crate::probe::failure::Failure;
use crate::probe::settings::DatabaseCheck;
use crate::probe::target::{Stream, Target};
use crate::probe::tls::Handshake;

const LONG_PASSWORD: u32 = 1;
const PROTOCOL_41: u32 = 1 << 9;
const SSL: u32 = 1 << 11;
const SECURE_CONNECTION: u32 = 1 << 15;
const PLUGIN_AUTH: u32 = 1 << 19;
const UTF8MB4: u8 = 45;

const NATIVE: &[u8] = b"mysql_native_password";
const CACHING_SHA2: &[u8] = b"caching_sha2_password";
const NONCE_BYTES: usize = 20;
/// What `caching_sha2_password` says if it has the password's hash at hand, and if it needs the password itself.
const HASH_ACCEPTED: &[u8] = &[1, 3];
const SEND_PASSWORD: &[u8] = &[1, 4];
/// Those two, a change of plugin, and the result.
const MAX_LOGIN_PACKETS: usize = 4;

/// The user of a login that is meant to be refused. Failures under the real name could lock that account.
const NOBODY: &str = "flotilla-probe-without-trust";

const ROLE: &str = "SHOW GLOBAL VARIABLES WHERE variable_name IN ('read_only', 'innodb_read_only')";

pub async fn ask(target: &Target<'_>, check: &DatabaseCheck) -> Result<ServerRole, Failure> {
    let wants_tls = target.settings.uses_tls;
    let mut plain = Connection {
        stream: target.open(target.port, wants_tls).await?,
        sequence: 0,
    };
    let greeting = Greeting::parse(&plain.receive().await?).ok_or(MALFORMED)?;
    let has_tls = wants_tls && greeting.offers_tls;
    let (stream, distrust): (Box<dyn Stream>, _) = if has_tls {
        plain.send(&preamble(true)).await;
        let handshake = Handshake {
            goes_on: true,
            ..target.handshake()
        };
        target.secure(plain.stream, handshake).await?
    } else {
        (Box::new(plain.stream), wants_tls.then_some(NO_TLS))
    };
    let mut connection = Connection {
        stream: BufReader::new(stream),
        sequence: plain.sequence,
    };
    let role = match distrust {
        None => converse(&mut connection, &greeting, check, has_tls).await,
        Some(cause) => {
            if log_in(&mut connection, &greeting, NOBODY, b"", has_tls)
                .await
                .is_ok()
            {
                connection.quit().await;
            }
            Err(cause.into())
        }
    };
    wire::close(&mut connection.stream, b"").await;
    role
}

pub async fn converse(
    connection: &mut Connection<impl Stream>,
    greeting: &Greeting,
    check: &DatabaseCheck,
    has_tls: bool,
) -> Result<ServerRole, Failure> {
    let password = check.password.as_ref().map_or(&[][..], |it| it.expose());
    log_in(connection, greeting, &check.user, password, has_tls).await?;
    let role = query_role(connection, check).await;
    connection.quit().await;
    role
}

pub struct Greeting {
    offers_tls: bool,
    nonce: Vec<u8>,
    plugin: &'static [u8],
}

impl Greeting {
    pub fn parse(packet: &[u8]) -> Option<Self> {
        const VERSION: &[u8] = &[10];
        let mut fields = Fields(packet.strip_prefix(VERSION)?);
        let (_server, _connection) = (fields.text(), fields.bytes(4)?);
        let (first, _filler) = (fields.bytes(8)?, fields.bytes(1)?);
        let capabilities = u32::from(u16::from_le_bytes(fields.bytes(2)?.try_into().ok()?));
        // The character set, the status and further capabilities.
        fields.bytes(5)?;
        let (length, _reserved) = (usize::from(*fields.bytes(1)?.first()?), fields.bytes(10)?);
        let second = fields.bytes(length.saturating_sub(first.len()).max(13))?;
        Some(Self {
            offers_tls: capabilities & SSL != 0,
            nonce: [first, second].concat(),
            // If we do not speak the server's default, it asks for the account's own plugin anyway.
            plugin: if fields.text() == CACHING_SHA2 {
                CACHING_SHA2
            } else {
                NATIVE
            },
        })
    }
}

/// The start of our answer to the greeting. By itself it asks for TLS. It does not offer to send files.
fn preamble(has_tls: bool) -> Vec<u8> {
    const MAX_PACKET_BYTES: u32 = 1 << 24;
    let tls = if has_tls { SSL } else { 0 };
    let capabilities = LONG_PASSWORD | PROTOCOL_41 | SECURE_CONNECTION | PLUGIN_AUTH | tls;
    let (capabilities, size) = (capabilities.to_le_bytes(), MAX_PACKET_BYTES.to_le_bytes());
    [&capabilities[..], &size, &[UTF8MB4], &[0; 23]].concat()
}

async fn log_in(
    connection: &mut Connection<impl Stream>,
    Greeting { nonce, plugin, .. }: &Greeting,
    user: &str,
    password: &[u8],
    has_tls: bool,
) -> Result<(), Failure> {
    let proof = proof(plugin, password, nonce).unwrap_or_default();
    let [length, ..] = proof.len().to_le_bytes();
    let response = [
        &preamble(has_tls)[..],
        user.as_bytes(),
        &[0, length],
        &proof,
        plugin,
        &[0],
    ];
    connection.send(&response.concat()).await;

    // Why we have given an answer that the server must refuse.
    let mut obstacle = None;
    for _ in 0..MAX_LOGIN_PACKETS {
        let packet = connection.receive().await;
        let answer =
            match &packet.map_err(|failure| obstacle.map_or(failure, Failure::no_verdict))?[..] {
                [OK, ..] => return Ok(()),
                [END, request @ ..] => {
                    let mut fields = Fields(request);
                    let plugin = fields.text();
                    self::proof(plugin, password, fields.0).unwrap_or_else(|| {
                        obstacle = Some("the account has a login plugin that probes do not speak");
                        // MariaDB takes anything but a signature's length for an unfinished login.
                        vec![0; if plugin == b"client_ed25519" { 64 } else { 1 }]
                    })
                }
                HASH_ACCEPTED => continue,
                SEND_PASSWORD if has_tls && obstacle.is_none() => [password, &[0]].concat(),
                SEND_PASSWORD => {
                    obstacle.get_or_insert(
                        "the server asks for the password itself, so the probe needs tls",
                    );
                    vec![0]
                }
                _ => break,
            };
        connection.send(&answer).await;
    }
    Err(obstacle.map_or(MALFORMED.into(), Failure::no_verdict))
}

/// Shows that we know the password. Returns `None` for a plugin that we do not speak.
fn proof(plugin: &[u8], password: &[u8], nonce: &[u8]) -> Option<Vec<u8>> {
    let algorithm: &Algorithm = match plugin {
        NATIVE => &SHA1_FOR_LEGACY_USE_ONLY,
        CACHING_SHA2 => &SHA256,
        _ => return None,
    };
    if password.is_empty() {
        return Some(Vec::new());
    }
    let hash = |bytes: &[u8]| digest(algorithm, bytes).as_ref().to_vec();
    let (nonce, once) = (nonce.get(..NONCE_BYTES).unwrap_or(nonce), hash(password));
    let twice = hash(&once);
    let mask = hash(
        &if plugin == NATIVE {
            [nonce, &twice]
        } else {
            [&twice[..], nonce]
        }
        .concat(),
    );
    Some(
        once.iter()
            .zip(mask)
            .map(|(byte, mask)| byte ^ mask)
            .collect(),
    )
}

async fn query_role(
    connection: &mut Connection<impl Stream>,
    check: &DatabaseCheck,
) -> Result<ServerRole, Failure> {
    let switches = connection.query(ROLE, &["Value"]).await?.concat();
    if switches.is_empty() {
        return Err("the server names no role".into());
    }
    if switches
        .iter()
        .all(|value| value.as_deref() == Some(b"OFF"))
    {
        return Ok(ServerRole::Primary);
    }
    if !check.limits_lag() {
        return Ok(ServerRole::Replica { lag: None });
    }
    let columns = ["Seconds_Behind_Source", "Seconds_Behind_Master"];
    let sources = connection
        .query("SHOW REPLICA STATUS", &columns)
        .await?
        .concat();
    let lags: Option<Vec<f64>> = sources.iter().map(|lag| seconds(lag.as_ref()?)).collect();
    let lag = lags.and_then(|lags| lags.into_iter().reduce(f64::max));
    Ok(ServerRole::Replica { lag })
}
