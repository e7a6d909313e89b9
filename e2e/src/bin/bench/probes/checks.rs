//! The CPU for one probe of each kind. Each has a namespace, a controller and one real server to itself.

use std::thread::sleep;
use std::time::Duration;

use flotilla_e2e::fleet::EXTERNAL_SERVICE;
use flotilla_e2e::{Backend, Daemon, Database, Engine, merged};
use serde_json::{Value, json};

use crate::loaded_cluster::LoadedCluster;
use crate::plain::{Write, send};
use crate::usage;

const ADDRESS: &str = "10.77.6.1";
/// PostgreSQL starts a process for each probe, and has to keep up.
const RESOURCES: u32 = 100;
const PERIOD: Duration = Duration::from_secs(2);
const MEASURED: Duration = Duration::from_secs(10);

pub fn measure(loaded: &LoadedCluster<'_>) {
    let server = Backend::http(&format!("{ADDRESS}:80"));
    measure_one(loaded, "HTTP", 80, json!({"httpGet": {}}));
    drop(server);

    let identity = rcgen::generate_simple_self_signed([ADDRESS.to_owned()]).expect("a certificate");
    let server = Backend::https_as(
        &format!("{ADDRESS}:443"),
        &identity.cert,
        &identity.signing_key,
    );
    let probe = json!({"httpGet": {}, "tls": {"caBundle": identity.cert.pem()}});
    measure_one(loaded, "HTTPS", 443, probe);
    drop(server);

    let server = grpc_server(50051);
    measure_one(loaded, "gRPC", 50051, json!({"grpc": {}}));
    drop(server);

    let password = json!({"secretKeyRef": {"name": "probe", "key": "password"}});
    for (name, engine, field, account) in [
        (
            "PostgreSQL",
            Engine::Postgres,
            "postgres",
            "CREATE USER probe PASSWORD 'hunter2'",
        ),
        (
            "MariaDB",
            Engine::MariaDb,
            "mysql",
            "CREATE USER probe IDENTIFIED BY 'hunter2'",
        ),
        (
            "Redis",
            Engine::Redis,
            "redis",
            "ACL SETUSER probe on >hunter2 +ping +info",
        ),
    ] {
        let server = Database::primary(engine, ADDRESS, &[]);
        server.execute(account);
        let check = json!({"role": "primary", "user": "probe", "passwordFrom": password});
        measure_one(loaded, name, engine.port(), json!({field: check}));
    }
}

/// etcd has gRPC's standard health service. This is another than the cluster's own.
fn grpc_server(port: u16) -> Daemon {
    let flags = format!(
        "--data-dir probed-etcd --listen-peer-urls http://{ADDRESS}:2380 --logger zap --log-level fatal \
        --listen-client-urls http://{ADDRESS}:{port} --advertise-client-urls http://{ADDRESS}:{port}"
    );
    Daemon::start("etcd", &Vec::from_iter(flags.split(' ')))
}

fn measure_one(loaded: &LoadedCluster<'_>, name: &str, port: u16, check: Value) {
    let (cluster, namespace) = (loaded.cluster, name.to_lowercase());
    cluster.namespace(&namespace);
    let metadata = json!({"name": "probe", "namespace": namespace, "labels": {"flotilla.dev/probe-secret": "true"}});
    cluster.create(&json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": {"password": "hunter2"}}));
    let probe = merged(
        check,
        &json!({"periodSeconds": PERIOD.as_secs(), "timeoutSeconds": 10}),
    );
    let resource = |index| {
        let resource = json!({
            "apiVersion": EXTERNAL_SERVICE.api_version(),
            "kind": EXTERNAL_SERVICE.name,
            "metadata": {"name": format!("item-{index}"), "namespace": namespace},
            "spec": {"port": port, "ips": [ADDRESS], "readinessProbe": probe},
        });
        Write::create(EXTERNAL_SERVICE, resource)
    };
    send(cluster, (0..RESOURCES).map(resource));
    let launch = loaded
        .launch()
        .args(&["--namespace", &namespace, "--probe-secrets"]);
    let controller = launch.chart_values(json!({"probeSecrets": true})).start();
    let all_are_ready = |ready| ready == f64::from(RESOURCES);
    controller.wait_for_metric("flotilla_resources", &[r#"ready="true""#], all_are_ready);
    controller.wait_until_quiet();

    // The scrapes are outside the time whose CPU counts.
    let failures = || controller.find_metric(usage::PROBES, &[r#"result="failure""#]);
    let passes = || controller.metric(usage::PROBES, &[r#"result="success""#]);
    let (failed, passed, cpu) = (failures(), passes(), usage::cpu(&controller));
    sleep(MEASURED);
    let (cpu, passed) = (usage::cpu(&controller) - cpu, passes() - passed);
    assert_eq!(failures(), failed, "probes of {name} have failed");
    loaded.report(
        &format!(
            "CPU for one {name} probe, at {} a second, µs",
            u64::from(RESOURCES) / PERIOD.as_secs()
        ),
        cpu.as_secs_f64() * 1e6 / passed,
    );
    controller.stop();
}
