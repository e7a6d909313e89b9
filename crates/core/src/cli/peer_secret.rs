//! `peer-secret`: prints the Secret with which other clusters read this one.

use anyhow::{Context, anyhow, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use ipnet::IpNet;
use jiff::SignedDuration;
use kube::Config;
use serde_json::{Value, json};

use super::flags::Flags;
use super::output::{Format, say, tell, yaml};
use crate::cache::cluster_set::{Access, KUBECONFIG_KEY, PEER_LABEL, RANGES_KEY};
use crate::client::{Api, config_of, connect_for_command};
use crate::k8s::shapes::json::{drop_nulls, text};
use crate::k8s::{Key, Object, Watch, kind, names};
use crate::reconcile::Reader;

/// The label of the ServiceAccount that the chart makes for peers. Its value is the cluster's name.
const ACCOUNT_LABEL: &str = "flotilla.dev/peer-account";
const EXPIRY_ANNOTATION: &str = "flotilla.dev/token-expires";

/// The flags of the command, for a controller that has a [`ClusterSet`](crate::ClusterSet).
#[derive(clap::Args)]
pub struct PeerSecret {
    /// The ServiceAccount that peers are to use [default: the one that the chart made]
    #[arg(long, value_name = "NAMESPACE/NAME", value_parser = account)]
    account: Option<Key>,

    /// The URL at which peers reach this cluster's API server [default: the kubeconfig's]
    #[arg(long, value_name = "URL")]
    server: Option<http::Uri>,

    /// How long the token is to last. The API server may grant less
    #[arg(long, value_name = "DURATION", default_value = "8760h", value_parser = lifetime)]
    duration: SignedDuration,

    /// This cluster's pod ranges, separated by commas. Peers then skip its other addresses
    #[arg(long, value_name = "RANGES", value_delimiter = ',')]
    cidrs: Vec<IpNet>,

    /// How to print the Secret
    #[arg(short, long, value_name = "FORMAT", default_value = "yaml")]
    output: Format,
}

impl PeerSecret {
    /// Prints a Secret for `peers_namespace`. Without a `cluster_name`, the account's label gives it.
    pub async fn print(
        &self,
        controller: &str,
        flags: &Flags,
        cluster_name: Option<&str>,
        peers_namespace: &str,
    ) -> anyhow::Result<()> {
        let (config, _) = config_of(&flags.target()).await?;
        let cluster = self.cluster_entry(&config)?;
        let api = Api::new(connect_for_command(config, controller)?);
        let account = self.find_account(&api, cluster_name).await?;
        let name = cluster_name
            .or(account.label(ACCOUNT_LABEL))
            .filter(|name| names::is_label(name))
            .context("give this cluster's name with --cluster-name")?;

        let path = kind::SERVICE_ACCOUNT.path(account.namespace(), account.name()) + "/token";
        let request = json!({"spec": {"expirationSeconds": self.duration.as_secs()}});
        let issued = api.create(&path, request).await;
        let issued = issued.map_err(|error| anyhow!("cannot get a token: {error}"))?;
        let expiry = text(&issued["status"]["expirationTimestamp"]);

        let kubeconfig = yaml(&json!({
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": name, "cluster": cluster}],
            "users": [{"name": name, "user": {"token": issued["status"]["token"]}}],
            "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
            "current-context": name,
        }))?;
        let ranges = Vec::from_iter(self.cidrs.iter().map(IpNet::to_string)).join(",");
        let mut secret = json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": {
                "name": name,
                "namespace": peers_namespace,
                "labels": {PEER_LABEL: name},
                "annotations": {EXPIRY_ANNOTATION: expiry},
            },
            "data": {
                KUBECONFIG_KEY: BASE64_STANDARD.encode(kubeconfig),
                RANGES_KEY: (!ranges.is_empty()).then(|| BASE64_STANDARD.encode(ranges)),
            },
        });
        drop_nulls(&mut secret);
        Access::from_secret(&serde_json::from_value(secret.clone())?)
            .map_err(|cause| anyhow!("peers would refuse the Secret: {cause}"))?;
        self.output.print_one(&secret)?;
        tell(&format!(
            "The token for {name} expires at {expiry}. Run this command again before then."
        ));
        Ok(())
    }

    fn cluster_entry(&self, config: &Config) -> anyhow::Result<Value> {
        ensure!(
            !config.accept_invalid_certs,
            "the kubeconfig has insecure-skip-tls-verify, and peers need the API server's certificate authority"
        );
        let server = self.server.as_ref().unwrap_or(&config.cluster_url);
        let host = server.host().unwrap_or_default();
        if ["localhost", "[::1]"].contains(&host) || host.starts_with("127.") {
            let warning =
                format!("other clusters cannot reach {server}; give another URL with --server");
            say("warning", &warning);
        }
        let authorities = match (&config.root_cert_file, &config.root_cert) {
            (Some(file), _) => Some(std::fs::read_to_string(file)?),
            (None, certificates) => certificates.as_deref().map(pem),
        };
        let mut entry = json!({
            "server": server.to_string().trim_end_matches('/'),
            "certificate-authority-data": authorities.map(|pem| BASE64_STANDARD.encode(pem)),
            "tls-server-name": config.tls_server_name,
        });
        drop_nulls(&mut entry);
        Ok(entry)
    }

    async fn find_account(&self, api: &Api, cluster_name: Option<&str>) -> anyhow::Result<Object> {
        let accounts = Watch::metadata(kind::SERVICE_ACCOUNT);
        let (watch, namespace) = match (&self.account, cluster_name) {
            (Some(account), _) => {
                let named = accounts.field_selector(format!("metadata.name={}", account.name));
                (named, &*account.namespace)
            }
            (None, Some(name)) => (
                accounts.label_selector(format!("{ACCOUNT_LABEL}={name}")),
                "",
            ),
            (None, None) => (accounts.label_selector(ACCOUNT_LABEL), ""),
        };
        let mut found = Vec::new();
        let mut each = |account| found.push(Object::new(&watch, account));
        let listed = api.list_each(&watch, namespace, &mut each).await;
        listed.map_err(|error| anyhow!("cannot look for the peers' account: {error}"))?;
        if let [first, second, ..] = &found[..] {
            let (first, second) = (&first.key, &second.key);
            bail!("both {first} and {second} are accounts for peers; choose one with --account");
        }
        found.pop().with_context(|| match &self.account {
            Some(account) => format!("there is no ServiceAccount {account}"),
            None => format!(
                "no ServiceAccount has the label {}; install the chart with serviceImport.api=mcs, or give --account",
                watch.labels.as_deref().unwrap_or_default()
            ),
        })
    }
}

fn pem(certificates: &[Vec<u8>]) -> String {
    // 48 bytes make a line of 64 characters.
    let block = |der: &Vec<u8>| {
        let lines = Vec::from_iter(der.chunks(48).map(|line| BASE64_STANDARD.encode(line)));
        let lines = lines.join("\n");
        format!("-----BEGIN CERTIFICATE-----\n{lines}\n-----END CERTIFICATE-----\n")
    };
    certificates.iter().map(block).collect()
}

fn account(text: &str) -> Result<Key, &'static str> {
    text.split_once('/')
        .filter(|(namespace, name)| names::is_label(namespace) && names::is_subdomain(name))
        .map(|(namespace, name)| Key::new(namespace, name))
        .ok_or("expected NAMESPACE/NAME")
}

fn lifetime(text: &str) -> Result<SignedDuration, &'static str> {
    let duration = text.parse().ok();
    duration
        .filter(|duration| *duration >= SignedDuration::from_mins(10))
        .ok_or("expected a duration of at least 10m, such as 720h")
}
