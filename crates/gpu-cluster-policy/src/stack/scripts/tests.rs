//! Each script in a real shell, with its absolute paths moved into a temporary directory and its programs replaced.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use tempfile::TempDir;

use super::*;

const VALIDATIONS: &str = "run/nvidia/validations";

struct Host(TempDir);

impl Host {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn file(&self, path: &str, content: &str) -> &Self {
        let path = self.0.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
        self
    }

    fn program(&self, name: &str, body: &str) -> &Self {
        self.file(&format!("bin/{name}"), &format!("#!/bin/sh\n{body}\n"))
    }

    /// Its output, if it succeeds.
    fn run(&self, script: &str, variables: &[(&str, &str)]) -> Option<String> {
        let root = self.0.path().display();
        let script = ["/run/", "/sys/", "/proc/", "/dev/shm/"]
            .iter()
            .fold(script.to_owned(), |script, top| {
                script.replace(top, &format!("{root}{top}"))
            });
        let mut shell = Command::new("sh");
        shell
            .args(["-c", &script])
            .current_dir(self.0.path())
            .env_clear()
            .env("PATH", format!("{root}/bin:/usr/bin:/bin"));
        let output = shell.envs(variables.iter().copied()).output().unwrap();
        output
            .status
            .success()
            .then(|| String::from_utf8(output.stdout).unwrap())
    }
}

/// One test, because a process that is forked while another thread writes a program would make that program busy.
#[test]
fn the_scripts_keep_the_handshake() {
    the_startup_probe_passes_only_for_a_working_driver();
    entrypoints_wait_for_the_driver_and_export_its_settings();
    the_gate_waits_for_the_toolkit();
    an_extra_module_waits_for_the_drivers_sources_and_module();
    the_sandbox_gates_wait_only_for_their_own_workload();
    idle_containers_stay_unless_their_work_failed();
    a_dra_plugin_gets_the_drivers_settings_and_may_mask_a_parameter();
}

fn a_dra_plugin_gets_the_drivers_settings_and_may_mask_a_parameter() {
    let host = Host::new();
    let start = |masks| {
        let variables = [("LOG_VERBOSITY", "4"), ("MASK_NVIDIA_DRIVER_PARAMS", masks)];
        host.run(&dra_plugin("plugin"), &variables)
    };
    host.program("plugin", r#"echo "$* $NVIDIA_DRIVER_ROOT""#)
        .program("mount", r#"cat "$2""#)
        .file("proc/driver/nvidia/params", "ModifyDeviceFiles: 1\n")
        .file("dev/shm/other", "");
    assert_eq!(start(""), None, "the driver has not been validated");
    host.file(
        &format!("{VALIDATIONS}/driver-ready"),
        "NVIDIA_DRIVER_ROOT=/\n",
    );
    assert_eq!(start("").unwrap(), "-v 4 /\n");
    assert_eq!(start("true").unwrap(), "ModifyDeviceFiles: 0\n-v 4 /\n");
}

fn the_startup_probe_passes_only_for_a_working_driver() {
    let host = Host::new();
    let probe = || {
        host.run(DRIVER_STARTUP_PROBE, &[("GDS_ENABLED", "true")])
            .is_some()
    };
    let status = format!("{VALIDATIONS}/.driver-daemons-status");
    host.program("nvidia-smi", "true");
    assert!(!probe(), "no module");
    host.file("sys/module/nvidia/refcnt", "1")
        .file(&status, "Starting\n");
    assert!(!probe(), "daemons not ready");
    host.file(&status, "Ready\n").program("nvidia-smi", "false");
    assert!(!probe(), "nvidia-smi fails");
    let result = host.0.path().join(VALIDATIONS).join(".driver-ctr-ready");
    assert!(!result.exists());

    host.program("nvidia-smi", "true");
    assert!(probe());
    assert_eq!(
        fs::read_to_string(result).unwrap(),
        "GDRCOPY_ENABLED: false\nGDS_ENABLED: true\nGPU_DIRECT_RDMA_ENABLED: false\n"
    );
}

fn entrypoints_wait_for_the_driver_and_export_its_settings() {
    for (script, program, expected) in [
        (TOOLKIT, "nvidia-toolkit", &["IS_HOST_DRIVER=true"][..]),
        (
            MIG_MANAGER,
            "nvidia-mig-manager",
            &["WITH_SHUTDOWN_HOST_GPU_CLIENTS=true"],
        ),
        (
            DEVICE_PLUGIN,
            "nvidia-device-plugin",
            &["GDS_ENABLED=true", "MOFED_ENABLED=false"],
        ),
    ] {
        let host = Host::new();
        host.program(
            "sleep",
            &format!(
                "mkdir -p {VALIDATIONS}; echo IS_HOST_DRIVER=true > {VALIDATIONS}/driver-ready"
            ),
        );
        host.program(program, "echo started; env")
            .file("proc/modules", "nvidia_fs 1 0\ngdrdrv_other 1 0\n");
        let output = host
            .run(&entrypoint(script), &[("MOFED_ENABLED", "false")])
            .unwrap();
        let (before, environment) = output.split_once("started\n").unwrap();
        assert!(
            before.contains("waiting") && !environment.contains("GDRCOPY"),
            "{output}"
        );
        assert!(
            expected
                .iter()
                .all(|variable| environment.lines().any(|line| line == *variable)),
            "{output}"
        );
    }
}

fn the_gate_waits_for_the_toolkit() {
    let host = Host::new();
    host.program(
        "sleep",
        &format!("mkdir -p {VALIDATIONS}; touch {VALIDATIONS}/toolkit-ready"),
    );
    assert_eq!(
        host.run(&inline(TOOLKIT_GATE), &[])
            .unwrap()
            .lines()
            .count(),
        1
    );
    assert_eq!(host.run(&inline(TOOLKIT_GATE), &[]).unwrap(), "");
}

fn an_extra_module_waits_for_the_drivers_sources_and_module() {
    let host = Host::new();
    host.file("proc/modules", "other 1 0\n")
        .program("nvidia-gds-driver", r#"echo "ran $1""#);
    host.program(
        "sleep",
        "[ -d run ] && echo nvidia 1 0 >> proc/modules; mkdir -p run/nvidia/driver/usr/src",
    );
    let output = host.run(&driver_extra("nvidia-gds-driver"), &[]).unwrap();
    assert_eq!(
        output,
        "waiting for the driver\nwaiting for the driver\nran install\n"
    );
}

fn the_sandbox_gates_wait_only_for_their_own_workload() {
    let waits = |script: &str, workload: &str, result: &str| {
        let host = Host::new();
        let next =
            format!("[ -f workload-type ] && touch {result}; echo {workload} > workload-type");
        host.program(
            "sleep",
            &format!("mkdir -p {VALIDATIONS}; cd {VALIDATIONS}; {next}"),
        );
        host.run(script, &[]).unwrap().lines().count()
    };
    let gate = sandbox_gate("vm-vgpu", "vgpu-devices-ready");
    assert_eq!(waits(&gate, "vm-vgpu", "vgpu-devices-ready"), 2);
    assert_eq!(waits(&gate, "vm-passthrough", "vfio-pci-ready"), 1);
    for result in ["vgpu-manager-ready", "host-vgpu-manager-ready"] {
        assert_eq!(waits(&inline(VGPU_GATE), "vm-vgpu", result), 2);
    }
}

fn idle_containers_stay_unless_their_work_failed() {
    let stays = |script: &str, binding: &str| {
        let host = Host::new();
        // The second sleep ends the shell that called it.
        host.program(
            "sleep",
            "[ -f slept ] && touch stayed && kill $PPID; touch slept",
        )
        .program(
            "chroot",
            r#"[ "$*" = "/host modprobe vfio-pci" ] && touch loaded"#,
        )
        .program("vfio-manage", binding);
        assert_eq!(host.run(&inline(script), &[]), None);
        host.0.path().join("stayed").exists()
    };
    assert!(stays(VALIDATOR_IDLE, "false"));
    assert!(stays(VFIO_MANAGER, r#"[ "$*" = "bind --all" ]"#));
    assert!(!stays(VFIO_MANAGER, "false"));
    assert!(stays(&vfio_manager_with_modprobe(), "[ -f loaded ]"));
}
