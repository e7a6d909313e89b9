//! The client for a peer's API server.

use kube::Config;

use super::api::Api;
use super::connection::configure;
use super::proxy::api_client;
use crate::cache::cluster_set::Access;

/// Starts from an empty configuration, which names no program and no file, and fills in only what `access` holds.
pub(crate) fn connect_to_peer(access: &Access, controller: &str) -> anyhow::Result<Api> {
    let mut config = Config::new(access.server.clone());
    config.root_cert = access.authorities.clone();
    config.tls_server_name = access.tls_server_name.clone();
    config.auth_info.token = access.credentials.token.clone().map(Into::into);
    if let Some((certificate, key)) = access.credentials.identity.clone() {
        config.auth_info.client_certificate_data = Some(certificate);
        config.auth_info.client_key_data = Some(key.into());
    }
    configure(&mut config, controller)?;
    Ok(Api::new(api_client(config)?))
}
