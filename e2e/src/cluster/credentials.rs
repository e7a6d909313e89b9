//! The certificates, keys, token and audit policy that the control plane reads from the scratch directory.

use std::fs;

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair,
    PKCS_ECDSA_P256_SHA256,
};
use serde_json::json;

use super::kubeconfig::{ADDRESS, write_kubeconfig};
use crate::sandbox;

pub fn write_credentials() {
    let write = |name: &str, content: String| {
        fs::write(sandbox::scratch_dir().join(name), content).expect("the sandbox is writable")
    };
    // Each watch has a handshake of its own, and rcgen's default curve, P-384, is many times slower.
    let key = || KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256).expect("a key");
    let mut authority = CertificateParams::default();
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    authority
        .distinguished_name
        .push(DnType::CommonName, "test authority");
    let authority = CertifiedIssuer::self_signed(authority, key()).expect("an authority");
    let server_key = key();
    let names = [ADDRESS, "10.96.0.1", "kubernetes.default.svc"].map(str::to_owned);
    let server = CertificateParams::new(names)
        .and_then(|params| params.signed_by(&server_key, &authority))
        .expect("a certificate");
    write("ca.crt", authority.pem());
    write("api.crt", server.pem());
    write("api.key", server_key.serialize_pem());
    let accounts_key = key();
    write("accounts.key", accounts_key.serialize_pem());
    write("accounts.pub", accounts_key.public_key_pem());

    // Nothing outside the sandbox can reach the server, so the token need not be secret.
    write(
        "tokens.csv",
        "admin,admin,admin,system:masters\n".to_owned(),
    );
    write_kubeconfig("admin", &json!({"token": "admin"}), "default", None);
    let rules =
        json!([{"level": "None", "users": ["admin", "system:apiserver"]}, {"level": "Metadata"}]);
    write(
        "audit.json",
        json!({"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "omitStages": ["RequestReceived"], "rules": rules})
            .to_string(),
    );
}
