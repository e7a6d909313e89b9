//! The flags that all controllers share.

use std::net::{Ipv6Addr, SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::BoolishValueParser;
use clap::{ArgAction, Args};
use jiff::SignedDuration;
use tracing::level_filters::LevelFilter;

use crate::cache::Scope;
use crate::client::Target;
use crate::k8s::names;
use crate::runtime::{Config, LeaseConfig};
use crate::telemetry::LogFormat;

#[derive(Args, Clone, Debug)]
pub struct Flags {
    /// The kubeconfig to use [default: $KUBECONFIG, ~/.kube/config, or the pod's service account]
    #[arg(long, env = "FLOTILLA_KUBECONFIG", value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,

    /// The kubeconfig's context to use
    #[arg(long, env = "FLOTILLA_CONTEXT", value_name = "NAME")]
    pub context: Option<String>,

    /// Serve only this namespace; repeat it or separate with commas [default: all]. Resources in files go to the first, unless they name one
    #[arg(short = 'n', long = "namespace", env = "FLOTILLA_NAMESPACE", value_name = "NAME", value_delimiter = ',', value_parser = namespace)]
    pub namespaces: Vec<String>,

    /// Serve only the resources with these labels, as in `tier=gold,zone!=a`
    #[arg(long, env = "FLOTILLA_SELECTOR", value_name = "LABELS")]
    pub selector: Option<String>,

    /// Where to serve /metrics; 0 turns it off
    #[arg(long, env = "FLOTILLA_METRICS_BIND_ADDRESS", value_name = "ADDRESS", default_value = ":8080", value_parser = bind_address)]
    pub(crate) metrics_bind_address: BindAddress,

    /// Where to serve /healthz and /readyz; 0 turns them off
    #[arg(long, env = "FLOTILLA_HEALTH_PROBE_BIND_ADDRESS", value_name = "ADDRESS", default_value = ":8081", value_parser = bind_address)]
    pub(crate) health_probe_bind_address: BindAddress,

    /// Write only while holding a lease, so that several replicas can run
    #[arg(long, env = "FLOTILLA_LEADER_ELECT", value_name = "BOOL", action = ArgAction::Set, num_args = 0..=1, require_equals = true, default_missing_value = "true", value_parser = BoolishValueParser::new())]
    pub leader_elect: Option<bool>,

    /// The namespace of the lease [default: the pod's, or the context's]
    #[arg(long, env = "FLOTILLA_LEADER_ELECT_NAMESPACE", value_name = "NAME", value_parser = namespace)]
    pub leader_elect_namespace: Option<String>,

    /// The name of the lease [default: the binary's, with a hash of any namespaces and selector]
    #[arg(long, env = "FLOTILLA_LEADER_ELECT_NAME", value_name = "NAME", value_parser = lease_name)]
    pub(crate) leader_elect_name: Option<String>,

    /// How long a leader may fail to renew before it exits; the lease lasts 5s longer
    #[arg(long, env = "FLOTILLA_LEADER_LEASE_RENEW_DEADLINE", value_name = "DURATION", default_value = "10s", value_parser = renew_deadline)]
    pub(crate) leader_lease_renew_deadline: Duration,

    /// The form of the log on standard error [default: json]
    #[arg(long, env = "FLOTILLA_LOG_FORMAT", value_name = "FORMAT")]
    pub(crate) log_format: Option<LogFormat>,

    /// One of error, warn, info, debug and trace [default: info]
    #[arg(long, env = "FLOTILLA_LOG_LEVEL", value_name = "LEVEL")]
    pub(crate) log_level: Option<LevelFilter>,

    #[command(flatten)]
    pub(crate) zap: ZapFlags,

    /// No cluster will be touched, so a setting that must match the cluster's may take its usual value.
    #[arg(skip)]
    pub is_offline: bool,

    /// Nothing will be written, as in `render` and `diff`, so a plan need not wait for the cluster to follow.
    #[arg(skip)]
    pub is_dry_run: bool,
}

/// The logging flags of the Go operators, accepted so that their Deployments' arguments still work.
#[derive(Args, Clone, Debug)]
pub(crate) struct ZapFlags {
    #[arg(long, hide = true)]
    pub zap_log_level: Option<String>,
    #[arg(long, hide = true)]
    pub zap_encoder: Option<String>,
    #[arg(long, hide = true, action = ArgAction::Set, num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    pub zap_devel: Option<bool>,
    #[arg(long, hide = true)]
    zap_stacktrace_level: Option<String>,
    #[arg(long, hide = true)]
    zap_time_encoding: Option<String>,
}

/// `None` is off.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct BindAddress(pub Option<SocketAddr>);

impl Flags {
    /// Serves the namespaces in one of upstream's variables, unless `--namespace` was given.
    pub fn default_namespaces(&mut self, variable: &str, list: &str) -> anyhow::Result<()> {
        if self.namespaces.is_empty() {
            let parsed: Result<_, _> = list.split(',').map(namespace).collect();
            self.namespaces = parsed.map_err(|cause| anyhow::anyhow!("{variable}: {cause}"))?;
        }
        Ok(())
    }

    /// Logs at the level in one of upstream's variables, unless `--log-level` was given. Upstream ignores a level that
    /// it does not know, and so do we.
    pub fn default_log_level(&mut self, variable: &str) {
        let level = std::env::var(variable)
            .ok()
            .filter(|level| !level.is_empty());
        self.log_level = self
            .log_level
            .or(level.and_then(|level| level.parse().ok()));
    }

    /// An empty value means the same as none.
    pub(crate) fn drop_empty_values(&mut self) {
        self.namespaces.retain(|namespace| !namespace.is_empty());
        for value in [
            &mut self.context,
            &mut self.selector,
            &mut self.leader_elect_namespace,
        ] {
            value.take_if(|text| text.trim().is_empty());
        }
    }

    /// The level and the format of the log. Our own flags count before upstream's.
    pub(crate) fn logging(&self) -> (LevelFilter, LogFormat) {
        let zap = &self.zap;
        let is_development = zap.zap_devel == Some(true);
        let zap_level = zap.zap_log_level.as_deref().map(|level| match level {
            "info" | "0" => LevelFilter::INFO,
            "error" | "panic" => LevelFilter::ERROR,
            _ => LevelFilter::DEBUG,
        });
        let level = self.log_level.or(zap_level).unwrap_or(if is_development {
            LevelFilter::DEBUG
        } else {
            LevelFilter::INFO
        });
        let is_console = zap
            .zap_encoder
            .as_deref()
            .map_or(is_development, |encoder| encoder == "console");
        let format = self.log_format.unwrap_or(if is_console {
            LogFormat::Text
        } else {
            LogFormat::Json
        });
        (level, format)
    }

    pub(crate) fn target(&self) -> Target {
        Target {
            kubeconfig: self.kubeconfig.clone(),
            context: self.context.clone(),
        }
    }

    /// `shared_lease` is the lease of the operator that this controller replaces, if it is to share that.
    pub(crate) fn config(&self, name: &'static str, shared_lease: Option<&str>) -> Config {
        let lease = (self.leader_elect == Some(true)).then(|| LeaseConfig {
            namespace: self.leader_elect_namespace.clone(),
            name: self
                .leader_elect_name
                .as_deref()
                .or(shared_lease)
                .map(str::to_owned),
            renew_deadline: self.leader_lease_renew_deadline,
        });
        Config {
            name,
            target: self.target(),
            scope: self.scope(),
            metrics_address: self.metrics_bind_address.0,
            health_address: self.health_probe_bind_address.0,
            lease,
        }
    }

    pub(crate) fn scope_in_words(&self) -> String {
        let place = match self.namespaces.as_slice() {
            [] => "in the cluster".to_owned(),
            namespaces => format!("in {}", namespaces.join(", ")),
        };
        match &self.selector {
            Some(selector) => format!("{place} with the labels {selector}"),
            None => place,
        }
    }

    pub(crate) fn scope(&self) -> Scope {
        Scope {
            namespaces: self.namespaces.iter().cloned().collect(),
            selector: self.selector.clone(),
            is_shard: self.selector.is_some() && !self.is_dry_run,
        }
    }
}

/// An empty variable, as an unset Helm value leaves, means the same as none.
pub(super) fn without_empty_variable(flag: clap::Arg) -> clap::Arg {
    let is_empty = flag
        .get_env()
        .and_then(std::env::var_os)
        .is_some_and(|value| value.is_empty());
    if is_empty { flag.env(None) } else { flag }
}

fn namespace(text: &str) -> Result<String, String> {
    match text.trim() {
        name if name.is_empty() || names::is_label(name) => Ok(name.to_owned()),
        name => Err(format!("{name:?} is not a namespace's name")),
    }
}

fn lease_name(text: &str) -> Result<String, String> {
    names::is_subdomain(text)
        .then(|| text.to_owned())
        .ok_or_else(|| format!("{text:?} cannot name a Lease"))
}

fn bind_address(text: &str) -> Result<BindAddress, String> {
    let address = match text.strip_prefix(':') {
        _ if text.is_empty() || text == "0" => return Ok(BindAddress(None)),
        Some(port) => port
            .parse()
            .ok()
            .map(|port: u16| SocketAddr::from((Ipv6Addr::UNSPECIFIED, port))),
        None => text
            .to_socket_addrs()
            .ok()
            .and_then(|mut addresses| addresses.next()),
    };
    address
        .map(|address| BindAddress(Some(address)))
        .ok_or_else(|| "expected :PORT, HOST:PORT or 0".to_owned())
}

fn renew_deadline(text: &str) -> Result<Duration, String> {
    let deadline = text
        .parse::<SignedDuration>()
        .ok()
        .filter(|deadline| (3..=3600).contains(&deadline.as_secs()));
    deadline
        .map(|deadline| deadline.unsigned_abs())
        .ok_or_else(|| "expected a duration from 3s to 1h".to_owned())
}

#[cfg(test)]
mod tests {
    use clap::FromArgMatches;

    use super::*;

    fn parse(line: &str) -> Result<Flags, clap::Error> {
        let command = Flags::augment_args(clap::Command::new("test").no_binary_name(true));
        Flags::from_arg_matches(&command.try_get_matches_from(line.split_whitespace())?)
    }

    #[test]
    fn upstreams_arguments_are_accepted() {
        let flags =
            parse("--leader-elect --zap-time-encoding=epoch --zap-log-level=info --zap-devel --metrics-bind-address 0")
                .unwrap();
        assert_eq!(
            (flags.leader_elect, flags.metrics_bind_address),
            (Some(true), BindAddress(None))
        );
        assert_eq!(
            parse("--leader-elect=false").unwrap().leader_elect,
            Some(false)
        );
    }

    #[test]
    fn namespaces_repeat_and_beat_upstreams_variable() {
        let mut flags = parse("--namespace a --namespace b,c").unwrap();
        flags.default_namespaces("WATCH_NAMESPACE", "d").unwrap();
        assert_eq!(flags.namespaces, ["a", "b", "c"]);
    }

    #[test]
    fn bad_values_name_their_flag() {
        for (flag, value) in [
            ("--namespace", "a/b"),
            ("--metrics-bind-address", ":http"),
            ("--leader-lease-renew-deadline", "1s"),
        ] {
            assert!(
                parse(&format!("{flag} {value}"))
                    .unwrap_err()
                    .to_string()
                    .contains(flag)
            );
        }
    }
}
