//! TLS for probes. Without a CA bundle it verifies nothing, like the kubelet's.
#![expect(
    deprecated,
    reason = "ring lacks post-quantum key exchange, but the API client links it already"
)]

use std::hash::{Hash, Hasher};
use std::io;
use std::net::IpAddr;
use std::sync::{Arc, OnceLock};

use flotilla_core::Problem;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tokio_rustls::rustls::client::danger::{
    HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier,
};
use tokio_rustls::rustls::client::{
    Resumption, verify_server_cert_signed_by_trust_anchor, verify_server_name,
};
use tokio_rustls::rustls::crypto::{
    WebPkiSupportedAlgorithms, ring, verify_tls12_signature, verify_tls13_signature,
};
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use tokio_rustls::rustls::server::ParsedCertificate;
use tokio_rustls::rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
};
use x509_cert::der::Decode;

use super::field::invalid;
use super::trace::Metered;
use crate::api;

#[derive(Debug)]
pub struct Tls {
    server_name: Option<ServerName<'static>>,
    verifier: Arc<Verifier>,
    is_http2: bool,
    /// Built on first use, as most probes have no TLS.
    config: OnceLock<Arc<ClientConfig>>,
}

impl Hash for Tls {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (&self.server_name, &self.verifier.bundle).hash(state);
    }
}

impl Tls {
    pub fn new(settings: &api::Tls, is_http2: bool) -> Result<Self, Problem> {
        let name =
            Some(settings.server_name.trim().to_ascii_lowercase()).filter(|name| !name.is_empty());
        let server_name = name
            .map(ServerName::try_from)
            .transpose()
            .map_err(|_| invalid("tls.serverName", "is not a DNS name"))?;
        let verifier = Verifier::new(&settings.ca_bundle)
            .ok_or_else(|| invalid("tls.caBundle", "is not a list of certificates in PEM"))?;
        Ok(Self {
            server_name,
            verifier: verifier.into(),
            is_http2,
            config: OnceLock::new(),
        })
    }

    /// Also returns when the certificate expires, if it was verified. Naming a server by its address sends no SNI.
    pub async fn handshake(
        &self,
        stream: Metered,
        address: IpAddr,
        name: Option<&str>,
    ) -> Result<(TlsStream<Metered>, Option<i64>), String> {
        let config = self.config.get_or_init(|| {
            let mut config = ClientConfig::builder()
                .dangerous()
                .with_custom_certificate_verifier(self.verifier.clone())
                .with_no_client_auth();
            // A resumed session would hide a backend that can no longer complete a handshake.
            config.resumption = Resumption::disabled();
            config
                .alpn_protocols
                .extend(self.is_http2.then(|| b"h2".to_vec()));
            config.into()
        });
        let name = self
            .server_name
            .clone()
            .or_else(|| name?.to_owned().try_into().ok())
            .unwrap_or(address.into());
        let stream = TlsConnector::from(config.clone())
            .connect(name, stream)
            .await
            .map_err(|error| describe(&error))?;
        let verified = stream
            .get_ref()
            .1
            .peer_certificates()
            .and_then(<[_]>::first)
            .filter(|_| self.verifier.verifies());
        let expiry = verified
            .and_then(validity)
            .and_then(|(_, until)| until.try_into().ok());
        Ok((stream, expiry))
    }
}

/// Describes a TLS error. The message of rustls is not used, as it would quote the backend's certificate.
fn describe(error: &io::Error) -> String {
    use CertificateError::*;
    match error
        .get_ref()
        .and_then(|cause| cause.downcast_ref::<Error>())
    {
        Some(Error::InvalidCertificate(Expired | ExpiredContext { .. })) => {
            "the certificate has expired"
        }
        Some(Error::InvalidCertificate(NotValidForName | NotValidForNameContext { .. })) => {
            "the certificate is for another name"
        }
        Some(Error::InvalidCertificate(_)) => "the certificate is not trusted",
        _ => "the TLS handshake failed",
    }
    .to_owned()
}

/// The start and the end of a certificate's validity, in Unix seconds.
fn validity(certificate: &CertificateDer<'_>) -> Option<(u64, u64)> {
    let validity = x509_cert::Certificate::from_der(certificate)
        .ok()?
        .tbs_certificate
        .validity;
    Some((
        validity.not_before.to_unix_duration().as_secs(),
        validity.not_after.to_unix_duration().as_secs(),
    ))
}

#[derive(Debug)]
struct Verifier {
    bundle: Vec<CertificateDer<'static>>,
    roots: RootCertStore,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Verifier {
    fn new(pem: &str) -> Option<Self> {
        let bundle: Vec<_> = CertificateDer::pem_slice_iter(pem.as_bytes())
            .collect::<Result<_, _>>()
            .ok()?;
        let mut roots = RootCertStore::empty();
        bundle
            .iter()
            .try_for_each(|certificate| roots.add(certificate.clone()))
            .ok()?;
        // Text with no certificate in it must not pass for "verify nothing".
        (bundle.is_empty() == pem.is_empty()).then(|| Self {
            bundle,
            roots,
            algorithms: ring::default_provider().signature_verification_algorithms,
        })
    }

    fn verifies(&self) -> bool {
        !self.bundle.is_empty()
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if self.verifies() {
            let parsed = ParsedCertificate::try_from(leaf)?;
            // An appliance's self-signed certificate often calls itself a CA, which path building refuses in a leaf.
            if !self.bundle.contains(leaf) {
                verify_server_cert_signed_by_trust_anchor(
                    &parsed,
                    &self.roots,
                    chain,
                    now,
                    self.algorithms.all,
                )?;
            } else if !validity(leaf)
                .is_some_and(|(from, until)| (from..=until).contains(&now.as_secs()))
            {
                return Err(CertificateError::Expired.into());
            }
            verify_server_name(&parsed, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        if self.verifies() {
            verify_tls12_signature(message, leaf, signed, &self.algorithms)
        } else {
            Ok(HandshakeSignatureValid::assertion())
        }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        if self.verifies() {
            verify_tls13_signature(message, leaf, signed, &self.algorithms)
        } else {
            Ok(HandshakeSignatureValid::assertion())
        }
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
