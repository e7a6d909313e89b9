//! What the policy and the node's OS give the driver beyond its usual mounts: licences, parameters and package sources.

use serde_json::Value;

use crate::api::given;
use crate::facts::Runtime;
use crate::policy::operands::prelude::*;
use crate::policy::pools::Pool;

#[derive(Default)]
pub struct Files {
    pub volumes: Vec<Value>,
    pub mounts: Vec<Mount>,
    /// The mounts that hold the kernel modules' parameters.
    pub parameters: Vec<Mount>,
    /// The mounts that a container needs in order to install packages.
    pub package_sources: Vec<Mount>,
    pub env_from: Value,
}

impl Files {
    pub fn of(setup: &Setup<'_>, pool: &Pool) -> Result<Self, Problem> {
        let (spec, os) = (&setup.spec.driver, pool.os.id.as_str());
        let mut files = Self::default();
        files.add_licence(setup)?;
        if let Some(name) = given(&spec.virtual_topology.config) {
            const KEY: &str = "nvidia-topologyd.conf";
            setup.require_keys("driver.virtualTopology.config", name, &[KEY])?;
            files.add(
                keys_volume("topology-config", name, &[KEY]),
                [key_mount("topology-config", "/etc/nvidia", KEY)],
            );
        }
        if let Some(name) = given(&spec.kernel_module_config.name) {
            files.parameters =
                files.add_config_map(setup, "driver.kernelModuleConfig.name", name, "/drivers")?;
        }
        // A precompiled driver installs no packages.
        if spec.use_precompiled {
            if is_suse(os) {
                files.add(
                    host_dir("lib-modules", "/lib/modules"),
                    [mount("lib-modules", "/run/host/lib/modules").read_only()],
                );
            }
            return Ok(files);
        }

        let (repositories, certificates) = package_directories(os).unzip();
        for (field, name, directory) in [
            (
                "driver.repoConfig.configMapName",
                &spec.repo_config.config_map_name,
                repositories,
            ),
            (
                "driver.certConfig.name",
                &spec.cert_config.name,
                certificates,
            ),
        ] {
            let Some(name) = given(name) else { continue };
            let unknown = || {
                Problem::invalid(
                    &format!("spec.{field}"),
                    format_args!("cannot be used on nodes that run {os}"),
                )
            };
            let mounts =
                files.add_config_map(setup, field, name, directory.ok_or_else(unknown)?)?;
            files.package_sources.extend(mounts);
        }
        if let Some(name) = given(&spec.secret_env) {
            setup.require_secret("driver.secretEnv", name)?;
            files.env_from = json!([{"secretRef": {"name": name}}]);
        }
        for (index, (on_node, in_container, kind)) in subscription(setup, os).iter().enumerate() {
            let name = format!("subscription-config-{index}");
            files.add(
                host_path_of_type(&name, on_node, kind),
                [mount(&name, in_container).read_only()],
            );
        }
        Ok(files)
    }

    /// Mounts each key in `directory`, beside what the image has there, and returns those mounts.
    pub fn add_config_map(
        &mut self,
        setup: &Setup<'_>,
        field: &str,
        name: &str,
        directory: &str,
    ) -> Result<Vec<Mount>, Problem> {
        let (keys, volume) = (setup.config_map(field, name)?, volume_name(name));
        let mounts: Vec<Mount> = keys
            .iter()
            .map(|key| key_mount(&volume, directory, key))
            .collect();
        self.add(keys_volume(&volume, name, &keys), mounts.clone());
        Ok(mounts)
    }

    fn add_licence(&mut self, setup: &Setup<'_>) -> Result<(), Problem> {
        const VOLUME: &str = "licensing-config";
        let licensing = &setup.spec.driver.licensing_config;
        let token = licensing.nls_enabled.then_some((
            "/drivers/ClientConfigToken",
            "client_configuration_token.tok",
        ));
        let places = || [("/drivers", "gridd.conf")].into_iter().chain(token);
        let keys: Vec<&str> = places().map(|(_, key)| key).collect();
        let volume = match (
            given(&licensing.secret_name),
            given(&licensing.config_map_name),
        ) {
            (Some(secret), _) => {
                setup.require_secret("driver.licensingConfig.secretName", secret)?;
                json!({"name": VOLUME, "secret": {"secretName": secret, "items": key_items(&keys)}})
            }
            (None, Some(name)) => {
                setup.require_keys("driver.licensingConfig.configMapName", name, &keys)?;
                keys_volume(VOLUME, name, &keys)
            }
            (None, None) => return Ok(()),
        };
        self.add(
            volume,
            places().map(|(directory, key)| key_mount(VOLUME, directory, key)),
        );
        Ok(())
    }

    fn add(&mut self, volume: Value, mounts: impl IntoIterator<Item = Mount>) {
        // Two fields may name one ConfigMap.
        if !self.volumes.contains(&volume) {
            self.volumes.push(volume);
        }
        self.mounts.extend(mounts);
    }
}

fn is_suse(os: &str) -> bool {
    ["sles", "sl-micro"].contains(&os)
}

/// Where an OS looks for package repositories, and for certificates.
fn package_directories(os: &str) -> Option<(&'static str, &'static str)> {
    match os {
        "ubuntu" | "debian" => Some((
            "/etc/apt/sources.list.d",
            "/usr/local/share/ca-certificates",
        )),
        "centos" | "rhel" | "rhcos" | "rocky" | "ol" => {
            Some(("/etc/yum.repos.d", "/etc/pki/ca-trust/extracted/pem"))
        }
        _ => is_suse(os).then_some(("/etc/zypp/repos.d", "/etc/pki/trust/anchors")),
    }
}

/// The node's entitlement to its vendor's packages: the path there, the path in the container, and its type.
fn subscription(
    setup: &Setup<'_>,
    os: &str,
) -> &'static [(&'static str, &'static str, &'static str)] {
    // CRI-O mounts Red Hat's by itself, and a repository of the user's takes their place.
    let needs_red_hats = setup.fleet.runtime != Runtime::Crio
        && setup.spec.driver.repo_config.config_map_name.is_empty();
    match os {
        "rhel" if needs_red_hats => &[
            (
                "/etc/pki/entitlement",
                "/run/secrets/etc-pki-entitlement",
                "Directory",
            ),
            (
                "/etc/yum.repos.d/redhat.repo",
                "/run/secrets/redhat.repo",
                "File",
            ),
            ("/etc/rhsm", "/run/secrets/rhsm", "Directory"),
        ],
        _ if is_suse(os) => &[
            ("/etc/SUSEConnect", "/etc/SUSEConnect", "FileOrCreate"),
            (
                "/etc/zypp/credentials.d",
                "/etc/zypp/credentials.d",
                "Directory",
            ),
        ],
        _ => &[],
    }
}
