//! What the spec and the node's OS give the driver beyond its usual mounts: licences, parameters and package sources.

use serde_json::Value;

use crate::api::given;
use crate::facts::Runtime;
use crate::stack::lookup::Lookup;
use crate::stack::operands::prelude::*;
use crate::stack::pools::Pool;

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

/// A field of the spec, by its path below `spec`, and the name of the object that it gives. That may be empty.
pub type Reference<'a> = (&'a str, &'a str);

impl Files {
    /// Those of a policy's driver.
    pub fn of(setup: &Setup<'_>, pool: &Pool) -> Result<Self, Problem> {
        let (spec, os) = (&setup.spec.driver, pool.os.id.as_str());
        let (mut files, licensing) = (Self::default(), &spec.licensing_config);
        files.add_licence(
            setup,
            ("driver.licensingConfig.secretName", &licensing.secret_name),
            (
                "driver.licensingConfig.configMapName",
                &licensing.config_map_name,
            ),
            licensing.nls_enabled,
        )?;
        files.add_topology(
            setup,
            (
                "driver.virtualTopology.config",
                &spec.virtual_topology.config,
            ),
        )?;
        files.add_parameters(
            setup,
            (
                "driver.kernelModuleConfig.name",
                &spec.kernel_module_config.name,
            ),
        )?;
        // A precompiled driver installs no packages.
        if spec.use_precompiled {
            files.add_host_modules(os);
            return Ok(files);
        }
        let repositories = spec.repo_config.config_map_name.as_str();
        files.add_package_sources(
            setup,
            os,
            ("driver.repoConfig.configMapName", repositories),
            ("driver.certConfig.name", &spec.cert_config.name),
        )?;
        files.add_variables(setup, ("driver.secretEnv", &spec.secret_env))?;
        files.add_subscription(os, setup.fleet.runtime, repositories);
        Ok(files)
    }

    pub fn add_topology(
        &mut self,
        lookup: &Lookup<'_>,
        (field, name): Reference<'_>,
    ) -> Result<(), Problem> {
        const KEY: &str = "nvidia-topologyd.conf";
        if let Some(name) = given(name) {
            lookup.require_keys(field, name, &[KEY])?;
            self.add(
                keys_volume("topology-config", name, &[KEY]),
                [key_mount("topology-config", "/etc/nvidia", KEY)],
            );
        }
        Ok(())
    }

    pub fn add_parameters(
        &mut self,
        lookup: &Lookup<'_>,
        (field, name): Reference<'_>,
    ) -> Result<(), Problem> {
        if let Some(name) = given(name) {
            self.parameters = self.add_config_map(lookup, field, name, "/drivers")?;
        }
        Ok(())
    }

    /// SUSE's precompiled drivers need the node's own modules.
    pub fn add_host_modules(&mut self, os: &str) {
        if is_suse(os) {
            self.add(
                host_dir("lib-modules", "/lib/modules"),
                [mount("lib-modules", "/run/host/lib/modules").read_only()],
            );
        }
    }

    pub fn add_package_sources(
        &mut self,
        lookup: &Lookup<'_>,
        os: &str,
        repositories: Reference<'_>,
        certificates: Reference<'_>,
    ) -> Result<(), Problem> {
        let directories = package_directories(os).unzip();
        for ((field, name), directory) in
            [(repositories, directories.0), (certificates, directories.1)]
        {
            let Some(name) = given(name) else { continue };
            let unknown = || {
                Problem::invalid(
                    &format!("spec.{field}"),
                    format_args!("cannot be used on nodes that run {os}"),
                )
            };
            let mounts =
                self.add_config_map(lookup, field, name, directory.ok_or_else(unknown)?)?;
            self.package_sources.extend(mounts);
        }
        Ok(())
    }

    pub fn add_variables(
        &mut self,
        lookup: &Lookup<'_>,
        (field, secret): Reference<'_>,
    ) -> Result<(), Problem> {
        if let Some(name) = given(secret) {
            lookup.require_secret(field, name)?;
            self.env_from = json!([{"secretRef": {"name": name}}]);
        }
        Ok(())
    }

    /// `repositories` is the user's ConfigMap of them, if any.
    pub fn add_subscription(&mut self, os: &str, runtime: Runtime, repositories: &str) {
        // CRI-O mounts Red Hat's by itself, and a repository of the user's takes their place.
        let needs_red_hats = runtime != Runtime::Crio && repositories.is_empty();
        for (index, (on_node, in_container, kind)) in
            subscription(os, needs_red_hats).iter().enumerate()
        {
            let name = format!("subscription-config-{index}");
            self.add(
                host_path_of_type(&name, on_node, kind),
                [mount(&name, in_container).read_only()],
            );
        }
    }

    /// Mounts each key in `directory`, beside what the image has there, and returns those mounts.
    fn add_config_map(
        &mut self,
        lookup: &Lookup<'_>,
        field: &str,
        name: &str,
        directory: &str,
    ) -> Result<Vec<Mount>, Problem> {
        let (keys, volume) = (lookup.config_map(field, name)?, volume_name(name));
        let mounts: Vec<Mount> = keys
            .iter()
            .map(|key| key_mount(&volume, directory, key))
            .collect();
        self.add(keys_volume(&volume, name, &keys), mounts.clone());
        Ok(mounts)
    }

    pub fn add_licence(
        &mut self,
        lookup: &Lookup<'_>,
        (secret_field, secret): Reference<'_>,
        (config_map_field, config_map): Reference<'_>,
        with_token: bool,
    ) -> Result<(), Problem> {
        const VOLUME: &str = "licensing-config";
        let token = with_token.then_some((
            "/drivers/ClientConfigToken",
            "client_configuration_token.tok",
        ));
        let places = || [("/drivers", "gridd.conf")].into_iter().chain(token);
        let keys: Vec<&str> = places().map(|(_, key)| key).collect();
        let volume = match (given(secret), given(config_map)) {
            (Some(secret), _) => {
                lookup.require_secret(secret_field, secret)?;
                json!({"name": VOLUME, "secret": {"secretName": secret, "items": key_items(&keys)}})
            }
            (None, Some(name)) => {
                lookup.require_keys(config_map_field, name, &keys)?;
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
    os: &str,
    needs_red_hats: bool,
) -> &'static [(&'static str, &'static str, &'static str)] {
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
