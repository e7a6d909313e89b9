//! The container toolkit, which installs itself on the node and configures the container runtime.

use serde_json::Value;

use super::prelude::*;
use crate::facts::Runtime;

pub const NAME: &str = crate::runtime::TOOLKIT;
const ACCOUNT: &str = "nvidia-container-toolkit";
const ENTRYPOINT: &str = "nvidia-container-toolkit-entrypoint";
const CRIO_DROP_IN: &str = "/etc/crio/crio.conf.d/99-nvidia.conf";
/// The annotations by which the device plugin asks an older toolkit for devices begin with this.
pub const EARLY_CDI_PREFIX: &str = "nvidia.cdi.k8s.io/";
const HOOKS: &str = "/usr/share/containers/oci/hooks.d";

pub fn objects(setup: &Setup<'_>) -> Vec<Child> {
    let role = vec![privileged(), rule("apps", "daemonsets", "list")];
    let mut objects = Account {
        name: ACCOUNT,
        role,
        ..Account::default()
    }
    .objects(setup.namespace);
    objects.push(config_map(
        ENTRYPOINT,
        json!({"app": NAME}),
        "entrypoint.sh",
        &scripts::entrypoint(scripts::TOOLKIT),
    ));
    objects
}

pub fn daemon_set<'a>(setup: &Setup<'a>) -> Result<DaemonSet<'a>, Problem> {
    let (toolkit, validator) = (
        setup.section(
            "toolkit",
            &setup.spec.toolkit.operand,
            "CONTAINER_TOOLKIT_IMAGE",
        )?,
        setup.validator()?,
    );
    let is_crio = setup.fleet.runtime == Runtime::Crio;
    let with_cdi = |value| setup.uses_cdi().then_some(value);
    let is_early = setup.uses_early_cdi();
    let env = env()
        .set("ROOT", setup.toolkit_dir())
        .set(
            "NVIDIA_CONTAINER_RUNTIME_MODES_CDI_DEFAULT_KIND",
            "management.nvidia.com/gpu",
        )
        .set("NVIDIA_VISIBLE_DEVICES", "void")
        .set("TOOLKIT_PID_FILE", "/run/nvidia/toolkit/toolkit.pid")
        .namespace("NRI_NAMESPACE")
        .then()
        .set_some("CDI_ENABLED", with_cdi("true"))
        .set_some(
            "NVIDIA_RUNTIME_SET_AS_DEFAULT",
            with_cdi("false").filter(|_| !is_early),
        )
        .set_some(
            "NVIDIA_CONTAINER_RUNTIME_MODES_CDI_ANNOTATION_PREFIXES",
            is_early.then_some(EARLY_CDI_PREFIX),
        )
        .set_some(
            "NVIDIA_CONTAINER_RUNTIME_MODE",
            with_cdi("cdi").filter(|_| !is_early || setup.spec.cdi.default),
        )
        .set_some(
            "CRIO_CONFIG_MODE",
            with_cdi("config").or(is_crio.then_some("hook")),
        )
        .flag("ENABLE_NRI_PLUGIN", setup.uses_nri())
        .user(&toolkit.operand.env)
        .set("RUNTIME", setup.fleet.runtime.name());
    let mounts = vec![
        entrypoint_mount(ENTRYPOINT),
        mount("toolkit-root", "/run/nvidia/toolkit"),
        validations_mount(),
        mount("toolkit-install-dir", setup.toolkit_dir()),
        mount("crio-hooks", HOOKS),
        mount("driver-install-dir", "/driver-root").host_to_container(),
        host_root_mount(),
        mount("cdi-root", "/var/run/cdi"),
    ];
    let volumes = vec![
        entrypoint_volume(ENTRYPOINT),
        host_dir_or_create("toolkit-root", "/run/nvidia/toolkit"),
        validations_volume(),
        host_dir_or_create("driver-install-dir", DRIVER_ROOT),
        host_path("host-root", "/"),
        host_path("toolkit-install-dir", setup.toolkit_dir()),
        host_path(
            "crio-hooks",
            if is_crio {
                HOOKS
            } else {
                "/run/containers/oci/hooks.d"
            },
        ),
        host_path("host-dev-char", "/dev/char"),
        host_dir_or_create("cdi-root", "/var/run/cdi"),
    ];
    let Access {
        env,
        mounts,
        volumes,
    } = Access {
        env,
        mounts,
        volumes,
    }
    .with_runtime(setup);

    let pod = json!({
        "serviceAccountName": ACCOUNT,
        "hostPID": true,
        "initContainers": [driver_validation(setup, &validator, [
            mount("driver-install-dir", setup.driver_dir()).host_to_container(),
            validations_mount().bidirectional(),
            host_root_mount(),
            mount("host-dev-char", "/host-dev-char"),
        ])],
        "containers": [container(&toolkit, json!({
            "name": "nvidia-container-toolkit-ctr",
            "command": ["/bin/sh", "-c"],
            "args": ["/bin/entrypoint.sh"],
            "env": env,
            "volumeMounts": mounts,
            "securityContext": selinux_s0(),
        }))],
        "volumes": volumes,
    });
    Ok(DaemonSet {
        helpers: vec![validator.operand],
        scc: Some("hostmount-anyuid"),
        takes_args: false,
        ..DaemonSet::new(toolkit.operand, "container-toolkit", pod)
    })
}

/// What the toolkit can reach on the node.
struct Access {
    env: Env,
    mounts: Vec<Mount>,
    volumes: Vec<Value>,
}

impl Access {
    /// Adds the runtime's files, at the paths that the policy's variables give or else the usual ones.
    fn with_runtime(mut self, setup: &Setup<'_>) -> Self {
        let given = |name: &str| setup.spec.toolkit.operand.variable(name);
        if setup.uses_nri() {
            let socket = given("NRI_SOCKET").unwrap_or("/var/run/nri/nri.sock");
            return self.file(
                socket,
                "nri-socket",
                host_dir_or_create,
                "/runtime/nri-sock-dir/",
                &["NRI_SOCKET"],
            );
        }
        let runtime = setup.fleet.runtime;
        let (config, drop_in, socket) = match runtime {
            Runtime::Containerd => (
                "/etc/containerd/config.toml",
                Some("/etc/containerd/conf.d/99-nvidia.toml"),
                Some("/run/containerd/containerd.sock"),
            ),
            Runtime::Docker => (
                "/etc/docker/daemon.json",
                None,
                Some("/var/run/docker.sock"),
            ),
            // An older toolkit knows no drop-in, and would write to a file that CRI-O does not read.
            Runtime::Crio if setup.uses_early_cdi() => (CRIO_DROP_IN, Some(CRIO_DROP_IN), None),
            Runtime::Crio => ("/etc/crio/config.toml", Some(CRIO_DROP_IN), None),
        };
        let volume = |suffix| format!("{}-{suffix}", runtime.name());
        let [own_config, own_socket] = ["CONFIG", "SOCKET"]
            .map(|suffix| format!("{}_{suffix}", runtime.name().to_uppercase()));

        let sources = given("RUNTIME_CONFIG_SOURCE")
            .map(|list| list.split(',').map(on_host).collect::<Vec<_>>().join(","));
        self.env = (self.env)
            .set_some(
                "CONTAINERD_RUNTIME_CLASS",
                (runtime == Runtime::Containerd).then(|| setup.runtime_class()),
            )
            .set_some("RUNTIME_CONFIG_SOURCE", sources.as_deref());
        let config = given(&own_config)
            .or(given("RUNTIME_CONFIG"))
            .unwrap_or(config);
        self = self.file(
            config,
            &volume("config"),
            host_dir_or_create,
            "/runtime/config-dir/",
            &["RUNTIME_CONFIG", &own_config],
        );
        if let Some(drop_in) = drop_in.map(|usual| given("RUNTIME_DROP_IN_CONFIG").unwrap_or(usual))
        {
            self = self.file(
                drop_in,
                &volume("drop-in-config"),
                host_dir_or_create,
                "/runtime/config-dir.d/",
                &["RUNTIME_DROP_IN_CONFIG"],
            );
            self.env = self.env.set("RUNTIME_DROP_IN_CONFIG_HOST_PATH", drop_in);
        }
        if let Some(socket) = socket.map(|usual| given(&own_socket).unwrap_or(usual)) {
            self = self.file(
                socket,
                &volume("socket"),
                host_path,
                "/runtime/sock-dir/",
                &["RUNTIME_SOCKET", &own_socket],
            );
        }
        self
    }

    /// Mounts the directory of a file, as the file itself gets replaced, and points `variables` at it.
    fn file(
        mut self,
        path: &str,
        name: &str,
        volume: fn(&str, &str) -> Value,
        mount_path: &str,
        variables: &[&str],
    ) -> Self {
        let (directory, file) = path.rsplit_once('/').unwrap_or((".", path));
        self.volumes
            .push(volume(name, crate::api::or(directory, "/")));
        self.mounts.push(mount(name, mount_path));
        self.env = variables.iter().fold(self.env, |env, variable| {
            env.set(variable, &format!("{mount_path}{file}"))
        });
        self
    }
}

/// The node's root is at `/host` in the container.
fn on_host(source: &str) -> String {
    source
        .trim()
        .strip_prefix("file=")
        .map_or_else(|| source.to_owned(), |path| format!("file=/host{path}"))
}
