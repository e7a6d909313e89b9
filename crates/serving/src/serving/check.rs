//! Settings that cannot work, on either backend. They are refused before anything is changed.

use flotilla_core::Problem;

use super::api::{Autoscaling, Spec};

const MAX_STEPS: usize = 100;

impl Spec {
    pub fn check(&self) -> Result<(), Problem> {
        at_least("spec.replicas", self.replicas, 0)?;
        at_least("spec.drainSeconds", self.drain_seconds, 0)?;
        at_least(
            "spec.progressDeadlineSeconds",
            self.progress_deadline_seconds,
            1,
        )?;
        if let Some(Autoscaling {
            min_replicas,
            max_replicas,
            ..
        }) = self.autoscaling
        {
            at_least("spec.autoscaling.minReplicas", min_replicas, 0)?;
            at_least(
                "spec.autoscaling.maxReplicas",
                Some(max_replicas),
                min_replicas.unwrap_or(1).max(1),
            )?;
        }
        self.pod_metadata.check()?;
        let Some(canary) = &self.canary else {
            return Ok(());
        };
        at_least("spec.canary.maxExtraPods", canary.max_extra_pods, 1)?;
        if !(1..=MAX_STEPS).contains(&canary.steps.len()) {
            return Err(Problem::invalid(
                "spec.canary.steps",
                format_args!("1 to {MAX_STEPS} steps are required"),
            ));
        }
        for (index, step) in canary.steps.iter().enumerate() {
            at_least(
                &format!("spec.canary.steps[{index}].seconds"),
                step.seconds,
                0,
            )?;
            if !(0..=100).contains(&step.weight) {
                return Err(Problem::invalid(
                    &format!("spec.canary.steps[{index}].weight"),
                    "must be 0 to 100",
                ));
            }
        }
        Ok(())
    }
}

pub fn at_least(field: &str, value: Option<i32>, least: i32) -> Result<(), Problem> {
    match value {
        Some(value) if value < least => Err(Problem::invalid(
            field,
            format_args!("{value} is less than {least}"),
        )),
        _ => Ok(()),
    }
}
