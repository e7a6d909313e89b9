//! Puts a health-checked Service in front of backends outside the cluster.

mod api;
mod command;
mod dns;
mod limits;
mod plan;
mod probe;
mod scheduler;
mod single_probe;

use std::net::IpAddr;
use std::process::ExitCode;

use clap::ArgAction;
use clap::builder::BoolishValueParser;
use flotilla_core::{Controller, Flags, OwnCommand, Registered};
use ipnet::IpNet;

#[derive(clap::Args)]
struct ExternalServiceController {
    /// Use only addresses in this range; repeat it or separate with commas [default: all but the cluster's own]
    #[arg(long, env = "FLOTILLA_ALLOW_CIDR", value_name = "CIDR", value_delimiter = ',', value_parser = range)]
    allow_cidr: Vec<Range>,

    /// Never use an address in this range, even if it is allowed
    #[arg(long, env = "FLOTILLA_DENY_CIDR", value_name = "CIDR", value_delimiter = ',', value_parser = range)]
    deny_cidr: Vec<Range>,

    /// Let probes use the Secrets that have the label flotilla.dev/probe-secret=true
    #[arg(long, env = "FLOTILLA_PROBE_SECRETS", value_name = "BOOL", action = ArgAction::Set, num_args = 0..=1, require_equals = true, default_missing_value = "true", value_parser = BoolishValueParser::new())]
    probe_secrets: Option<bool>,
}

impl ExternalServiceController {
    fn environment(self, flags: &Flags) -> anyhow::Result<plan::Environment> {
        scheduler::allow_many_sockets();
        Ok(plan::Environment {
            rules: plan::Rules {
                allow: self.allow_cidr.into_iter().flatten().collect(),
                deny: self.deny_cidr.into_iter().flatten().collect(),
            },
            reads_secrets: self.probe_secrets == Some(true),
            is_offline: flags.is_offline,
            scheduler: scheduler::Scheduler::new()?,
        })
    }
}

/// `None` is an empty value, as an unset Helm value leaves in a variable.
type Range = Option<IpNet>;

fn range(text: &str) -> Result<Range, String> {
    let parse = |text: &str| {
        text.parse()
            .or_else(|_| text.parse::<IpAddr>().map(IpNet::from))
    };
    match Some(text.trim())
        .filter(|text| !text.is_empty())
        .map(parse)
        .transpose()
    {
        // Addresses are checked in their plain form, so this would match nothing.
        Ok(Some(IpNet::V6(range))) if range.addr().to_ipv4_mapped().is_some() => {
            Err("write an IPv4 range without ::ffff:".to_owned())
        }
        range => range.map_err(|_| "expected a range such as 192.0.2.0/24".to_owned()),
    }
}

impl Controller for ExternalServiceController {
    const NAME: &'static str = "external-service";
    const ABOUT: &'static str = env!("CARGO_PKG_DESCRIPTION");

    type Command = command::Command;

    fn crds(&self) -> Vec<serde_json::Value> {
        vec![api::crd()]
    }

    fn planners(self, flags: &mut Flags) -> anyhow::Result<Vec<Registered>> {
        flags.default_namespaces(
            "WATCH_NAMESPACE",
            &std::env::var("WATCH_NAMESPACE").unwrap_or_default(),
        )?;
        let planner = plan::ExternalServicePlanner::new(self.environment(flags)?);
        Ok(vec![Registered::new(planner)])
    }
}

impl OwnCommand<ExternalServiceController> for command::Command {
    const FLAGS: &'static [&'static str] = &[
        "kubeconfig",
        "context",
        "namespaces",
        "allow_cidr",
        "deny_cidr",
        "probe_secrets",
    ];

    async fn run(
        self,
        controller: ExternalServiceController,
        flags: Flags,
    ) -> anyhow::Result<ExitCode> {
        let Self::Probe(probe) = self;
        let environment = controller.environment(&flags)?;
        probe
            .run(ExternalServiceController::NAME, environment, &flags)
            .await
    }
}

fn main() -> ExitCode {
    flotilla_core::main::<ExternalServiceController>()
}

#[test]
fn a_range_that_could_match_nothing_is_refused() {
    assert_eq!(
        ["192.0.2.1", " 2001:db8::/32", "::ffff:192.0.2.1/128", "lan"]
            .map(|text| range(text).is_ok()),
        [true, true, false, false]
    );
}
