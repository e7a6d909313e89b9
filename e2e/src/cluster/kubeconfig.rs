//! Where the API server is, and each user's kubeconfig for it.

use std::fs;
use std::path::PathBuf;

use serde_json::{Value, json};

use crate::sandbox;

pub const ADDRESS: &str = "10.77.0.1";

pub fn path(user: &str) -> PathBuf {
    sandbox::scratch_dir().join(format!("{user}.conf"))
}

/// `server` is a proxy to go through.
pub fn write_kubeconfig(
    user: &str,
    credentials: &Value,
    namespace: &str,
    server: Option<&str>,
) -> PathBuf {
    let server = server.map_or(format!("https://{ADDRESS}:6443"), str::to_owned);
    let kubeconfig = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "test", "cluster": {"server": server, "certificate-authority": "ca.crt"}}],
        "users": [{"name": user, "user": credentials}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": user, "namespace": namespace}}],
        "current-context": "test",
    });
    fs::write(path(user), kubeconfig.to_string()).expect("the sandbox is writable");
    path(user)
}
