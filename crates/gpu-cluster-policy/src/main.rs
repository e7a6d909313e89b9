//! Deploys NVIDIA's GPU stack from a ClusterPolicy or a GPUCluster, and from NVIDIADrivers, and labels the nodes that it is to run on.

mod api;
mod authority;
mod driver;
mod facts;
mod gpu_cluster;
mod image;
mod node;
mod nvidia_driver;
mod plan;
mod policy;
mod release;
mod runtime;
#[cfg(test)]
mod simulation;
mod stack;
mod support;
mod template;
mod upgrade;
mod views;

use std::collections::BTreeMap;
use std::process::ExitCode;

use anyhow::{Context, ensure};
use flotilla_core::{Controller, Flags, Registered, names};
use jiff::SignedDuration;

#[derive(clap::Args)]
struct GpuController {
    /// How long a node that has lost its GPU's PCI label keeps its operands
    #[arg(
        long,
        env = "FLOTILLA_GPU_LABEL_GRACE",
        value_name = "DURATION",
        default_value = "5m"
    )]
    gpu_label_grace: SignedDuration,
}

impl Controller for GpuController {
    const NAME: &'static str = "gpu-cluster-policy";
    const ABOUT: &'static str = env!("CARGO_PKG_DESCRIPTION");
    // Upstream's, so that the two can never write at once.
    const LEASE: Option<&'static str> = Some("53822513.nvidia.com");

    type Command = flotilla_core::NoCommand;

    fn crds(&self) -> Vec<serde_json::Value> {
        api::crds()
    }

    fn planners(self, flags: &mut Flags) -> anyhow::Result<Vec<Registered>> {
        ensure!(
            flags.namespaces.is_empty() && flags.selector.is_none(),
            "--namespace and --selector cannot be used: a cluster has one active ClusterPolicy"
        );
        let namespace = std::env::var("OPERATOR_NAMESPACE")
            .ok()
            .filter(|name| !name.is_empty());
        let namespace = namespace
            .or(flags.is_offline.then(|| "gpu-operator".to_owned()))
            .context("set OPERATOR_NAMESPACE to the namespace that the operands are to run in")?;
        ensure!(
            names::is_label(&namespace),
            "OPERATOR_NAMESPACE: {namespace:?} is not a namespace's name"
        );
        flags
            .leader_elect_namespace
            .get_or_insert_with(|| namespace.clone());

        let images = std::env::vars_os().filter_map(|(name, value)| {
            Some((
                name.into_string()
                    .ok()
                    .filter(|name| name.ends_with("_IMAGE"))?,
                value.into_string().ok()?,
            ))
        });
        let mut default_images: BTreeMap<String, String> = images.collect();
        if flags.is_offline {
            // The chart sets this for the running controller.
            let newest = format!("nvcr.io/nvidia/gpu-operator:v{}", release::Release::NEWEST);
            default_images
                .entry("INITIAL_VALIDATOR_IMAGE".to_owned())
                .or_insert(newest);
        }
        Ok(vec![
            Registered::new(
                policy::PolicyPlanner::new(namespace.clone(), default_images.clone())?
                    .offline(flags.is_offline),
            ),
            Registered::new(gpu_cluster::ClusterPlanner {
                namespace: namespace.clone(),
                default_images: default_images.clone(),
                is_offline: flags.is_offline,
            }),
            Registered::new(nvidia_driver::DriverPlanner {
                namespace: namespace.clone(),
                default_images: default_images.clone(),
            }),
            Registered::new(node::NodePlanner {
                namespace,
                grace: self.gpu_label_grace,
                default_images,
            }),
        ])
    }
}

fn main() -> ExitCode {
    flotilla_core::main::<GpuController>()
}
