//! Asks PostgreSQL for its role.

use std::io;

use bytes::BytesMut;
use fallible_iterator::FallibleIterator;
use postgres_protocol::authentication::md5_hash;
use postgres_protocol::authentication::sasl::{ChannelBinding, SCRAM_SHA_256, ScramSha256};
use postgres_protocol::message::backend::{AuthenticationSaslBody, ErrorResponseBody, Message};
use postgres_protocol::message::frontend;
use tokio::io::BufReader;

use super::role::{ServerRole, seconds};
use super::wire::{self, NO_TLS};
use crate::probe::failure::Failure;
use crate::probe::settings::DatabaseCheck;
use crate::probe::target::{Stream, Target};

const MALFORMED: &str = "the answer is not PostgreSQL";
const UNKNOWN_LOGIN: &str = "the server asks for a kind of login that probes do not speak";

/// The login tells of a standby too, but PgBouncer repeats a stale value there, and logs us in while its server is down.
const ROLE: &str = "SELECT pg_is_in_recovery(), current_setting('transaction_read_only')";
/// The age of the last replayed transaction grows under an idle primary, so it counts only while there is more to replay.
const LAG: &str = "SELECT CASE WHEN EXISTS (SELECT 1 FROM pg_stat_wal_receiver) \
    AND pg_last_wal_receive_lsn() <= pg_last_wal_replay_lsn() THEN 0 \
    ELSE extract(epoch FROM clock_timestamp() - pg_last_xact_replay_timestamp()) END";

pub async fn ask(
    target: &Target<'_>,
    check: &DatabaseCheck,
    database: &str,
) -> Result<ServerRole, Failure> {
    let uses_tls = target.settings.uses_tls;
    let mut plain = target.open(target.port, uses_tls).await?;
    let stream: Box<dyn Stream> = if uses_tls {
        let mut request = BytesMut::new();
        frontend::ssl_request(&mut request);
        wire::send(&mut plain, &request).await;
        // Nothing is read ahead, so no byte from before the handshake can pass for one after it.
        match wire::read_array(&mut plain).await? {
            [b'S'] => target.secure(plain, target.handshake()).await?.0,
            [b'N'] => return Err(NO_TLS.into()),
            _ => return Err(MALFORMED.into()),
        }
    } else {
        Box::new(plain)
    };
    let is_verified = uses_tls && target.settings.tls.verifies();
    converse(stream, check, database, is_verified).await
}

pub async fn converse(
    stream: impl Stream,
    check: &DatabaseCheck,
    database: &str,
    is_verified: bool,
) -> Result<ServerRole, Failure> {
    let (mut session, mut farewell) = (Session(BufReader::new(stream)), BytesMut::new());
    let role = match session.log_in(check, database, is_verified).await {
        Ok(true) => {
            // Before the login has ended, the server would log this as a breach of the protocol.
            frontend::terminate(&mut farewell);
            session.query_role(check).await
        }
        Ok(false) => Ok(ServerRole::AsksForPassword),
        Err(failure) => Err(failure),
    };
    wire::close(&mut session.0, &farewell).await;
    role
}

struct Session<S>(BufReader<S>);

impl<S: Stream> Session<S> {
    /// Returns `false` if the server asks for a password and we have none.
    async fn log_in(
        &mut self,
        check: &DatabaseCheck,
        database: &str,
        is_verified: bool,
    ) -> Result<bool, Failure> {
        let parameters = [
            ("user", check.user.as_str()),
            ("database", database),
            ("application_name", "flotilla-probe"),
        ];
        self.send(|out| frontend::startup_message(parameters, out))
            .await?;
        let password = check.password.as_ref().map(|password| password.expose());
        match (self.receive().await?, password) {
            (Message::AuthenticationOk, _) => return self.finish_login().await,
            (Message::AuthenticationSasl(offer), Some(password)) => {
                self.scram(&offer, password).await?;
            }
            (Message::AuthenticationMd5Password(request), Some(password)) => {
                let hash = md5_hash(check.user.as_bytes(), password, request.salt());
                self.send(|out| frontend::password_message(hash.as_bytes(), out))
                    .await?;
            }
            (Message::AuthenticationCleartextPassword, Some(password)) if is_verified => {
                self.send(|out| frontend::password_message(password, out))
                    .await?;
            }
            (Message::AuthenticationCleartextPassword, Some(_)) => {
                return Err(Failure::no_verdict(
                    "the server asks for the password in clear, which needs tls with a CA",
                ));
            }
            (Message::AuthenticationGss | Message::AuthenticationSspi, Some(_)) => {
                return Err(Failure::no_verdict(UNKNOWN_LOGIN));
            }
            (
                Message::AuthenticationSasl(_)
                | Message::AuthenticationMd5Password(_)
                | Message::AuthenticationCleartextPassword
                | Message::AuthenticationGss
                | Message::AuthenticationSspi,
                None,
            ) => return Ok(false),
            _ => return Err(MALFORMED.into()),
        }
        match self.receive().await? {
            Message::AuthenticationOk => self.finish_login().await,
            _ => Err(MALFORMED.into()),
        }
    }

    /// A full server, or a missing database, shows only after the password has been accepted.
    async fn finish_login(&mut self) -> Result<bool, Failure> {
        self.first_row().await.map(|_| true)
    }

    async fn scram(
        &mut self,
        offer: &AuthenticationSaslBody,
        password: &[u8],
    ) -> Result<(), Failure> {
        let is_offered = offer.mechanisms().any(|name| Ok(name == SCRAM_SHA_256));
        if !is_offered.map_err(|_| MALFORMED)? {
            return Err(Failure::no_verdict(UNKNOWN_LOGIN));
        }
        let mut scram = ScramSha256::new(password, ChannelBinding::unsupported());
        self.send(|out| frontend::sasl_initial_response(SCRAM_SHA_256, scram.message(), out))
            .await?;
        let Message::AuthenticationSaslContinue(challenge) = self.receive().await? else {
            return Err(MALFORMED.into());
        };
        scram.update(challenge.data()).map_err(|_| {
            Failure::no_verdict("the SCRAM challenge is malformed, or has over 100,000 iterations")
        })?;
        self.send(|out| frontend::sasl_response(scram.message(), out))
            .await?;
        match self.receive().await? {
            Message::AuthenticationSaslFinal(proof) if scram.finish(proof.data()).is_ok() => Ok(()),
            _ => Err("the server does not prove that it knows the password".into()),
        }
    }

    async fn query_role(&mut self, check: &DatabaseCheck) -> Result<ServerRole, Failure> {
        let row = self.query(ROLE).await?;
        match Vec::from_iter(row.iter().map(Option::as_deref))[..] {
            [Some(b"f"), Some(b"off")] => Ok(ServerRole::Primary),
            [Some(b"f"), Some(b"on")] => Ok(ServerRole::ReadOnly),
            [Some(b"t"), _] if check.limits_lag() => {
                let lag = self.query(LAG).await?.pop().flatten();
                let lag = lag.as_deref().and_then(seconds);
                Ok(ServerRole::Replica { lag })
            }
            [Some(b"t"), _] => Ok(ServerRole::Replica { lag: None }),
            _ => Err(MALFORMED.into()),
        }
    }

    async fn query(&mut self, query: &str) -> Result<Vec<Option<Vec<u8>>>, Failure> {
        self.send(|out| frontend::query(query, out)).await?;
        self.first_row().await
    }

    /// Reads until the server is ready for a query, and returns the first two columns of any row.
    async fn first_row(&mut self) -> Result<Vec<Option<Vec<u8>>>, Failure> {
        let mut first = Vec::new();
        loop {
            match self.receive().await? {
                Message::ReadyForQuery(_) => return Ok(first),
                Message::DataRow(row) if first.is_empty() => {
                    let cells = (row.ranges().take(2)).map(|range| {
                        Ok(range
                            .and_then(|range| row.buffer().get(range))
                            .map(Vec::from))
                    });
                    first = cells.collect().map_err(|_| MALFORMED)?;
                }
                _ => {}
            }
        }
    }

    async fn send(
        &mut self,
        write: impl FnOnce(&mut BytesMut) -> io::Result<()>,
    ) -> Result<(), Failure> {
        let mut message = BytesMut::new();
        // The names were checked with the settings, so only the password can be at fault.
        write(&mut message).map_err(|_| Failure::no_verdict("the password has a zero byte"))?;
        wire::send(&mut self.0, &message).await;
        Ok(())
    }

    /// Returns the next message that is neither a notice nor an error.
    async fn receive(&mut self) -> Result<Message, Failure> {
        loop {
            let head @ [_, length @ ..] = wire::read_array::<5>(&mut self.0).await?;
            // The length counts its own four bytes.
            let length = u32::from_be_bytes(length).checked_sub(4).ok_or(MALFORMED)?;
            let mut message = BytesMut::from(&head[..]);
            message.extend(wire::read_bytes(&mut self.0, length as usize, MALFORMED).await?);
            match Message::parse(&mut message)
                .ok()
                .flatten()
                .ok_or(MALFORMED)?
            {
                Message::NoticeResponse(_) => {}
                Message::ErrorResponse(error) => return Err(judge_error(&error)),
                message => return Ok(message),
            }
        }
    }
}

fn judge_error(error: &ErrorResponseBody) -> Failure {
    let field = |tag| {
        let field = error
            .fields()
            .find(|field| Ok(field.type_() == tag))
            .ok()??;
        Some(String::from_utf8_lossy(field.value_bytes()).into_owned())
    };
    let is_code = |code: &String| {
        let is_digit = |byte: u8| byte.is_ascii_digit() || byte.is_ascii_uppercase();
        code.len() == 5 && code.bytes().all(is_digit)
    };
    let Some(code) = field(b'C').filter(is_code) else {
        return MALFORMED.into();
    };
    // PgBouncer has one code for all of its errors.
    let pooler_says = |words| code == "08P01" && field(b'M').is_some_and(|it| it.contains(words));
    let no_verdict = |cause| Failure::NoVerdict(format!("{cause} ({code})"));
    match code.as_str() {
        "53300" => no_verdict("the server is full"),
        "28000" | "28P01" => no_verdict("the login is refused"),
        "3D000" => no_verdict("the database does not exist"),
        "42501" => no_verdict("the account lacks a right"),
        _ if pooler_says("no more connections allowed") => no_verdict("the server is full"),
        _ if pooler_says("authentication failed") => no_verdict("the login is refused"),
        "57P03" => format!("the server is starting, recovering or stopping ({code})").into(),
        _ => format!("the server answers with an error ({code})").into(),
    }
}
