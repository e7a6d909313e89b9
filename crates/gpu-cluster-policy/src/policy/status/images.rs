//! One message for a policy that names few images or none, in place of a failure for each state.

use flotilla_core::Problem;

use crate::image;
use crate::stack::setup::Setup;

/// `has_failed` says whether some state has. Until there is a GPU node none does, and only a policy without any image is
/// then at fault.
pub fn missing(setup: &Setup<'_>, has_failed: bool) -> Option<Problem> {
    let spec = setup.spec;
    let mut sections = vec![
        ("validator", &spec.validator.operand, "VALIDATOR_IMAGE"),
        ("driver", &spec.driver.operand, "DRIVER_IMAGE"),
        (
            "driver.manager",
            &spec.driver.manager,
            "DRIVER_MANAGER_IMAGE",
        ),
        ("toolkit", &spec.toolkit.operand, "CONTAINER_TOOLKIT_IMAGE"),
        (
            "devicePlugin",
            &spec.device_plugin.operand,
            "DEVICE_PLUGIN_IMAGE",
        ),
        ("gfd", &spec.gfd, "GFD_IMAGE"),
        ("migManager", &spec.mig_manager.operand, "MIG_MANAGER_IMAGE"),
        ("dcgm", &spec.dcgm.operand, "DCGM_IMAGE"),
        (
            "dcgmExporter",
            &spec.dcgm_exporter.operand,
            "DCGM_EXPORTER_IMAGE",
        ),
    ];
    sections.retain(|(field, operand, _)| match *field {
        "validator" => true,
        "driver" | "driver.manager" => spec.has_driver(),
        _ => operand.enabled != Some(false),
    });
    let lacking: Vec<&str> = sections
        .iter()
        .filter(|(_, operand, variable)| {
            image::is_unnamed(operand)
                && image::reference(operand, variable, setup.default_images).is_err()
        })
        .map(|(field, ..)| *field)
        .collect();
    let cause = format!(
        "no image is set for {}; give each its repository, image and version, or have the chart make the policy with \
         gpuClusterPolicy.policy.create",
        lacking.join(", ")
    );
    (lacking.len() > 1 && (has_failed || lacking.len() == sections.len()))
        .then(|| Problem::invalid("spec", cause))
}
