//! Which release of NVIDIA's operator a policy's images come from. Older images cannot run the pods of the newest.
//!
//! That operator gives every image the pod of its own release, so one answer serves the whole policy. The fields that
//! a policy has prove nothing, as the defaults of an old CRD stay in what is stored.

use std::collections::BTreeMap;
use std::fmt;

use flotilla_core::status::Field;
use flotilla_core::{Object, Problem};

use crate::api::Spec;
use crate::image;
use crate::plan::Plan;

/// On a policy, it names the release. On a DaemonSet, it records the release that the pods were planned for.
pub const ANNOTATION: &str = "flotilla.dev/gpu-operator-release";
const CHART_LABEL: &str = "helm.sh/chart";

/// Year, month and patch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Release(u16, u16, u16);

impl Release {
    pub const NEWEST: Self = Self(26, 7, 0);
    const OLDEST: Self = Self(24, 9, 0);

    /// Whether it is of this series, or an earlier one.
    pub fn is_up_to(self, year: u16, month: u16) -> bool {
        (self.0, self.1) <= (year, month)
    }

    /// Older MIG managers reject a whole file of layouts for one profile that ends in `-me` or `+me.all`.
    pub fn knows_all_mig_profiles(self) -> bool {
        self > Self(25, 3, 2)
    }

    /// Older driver managers ignore the digest, and always unload the driver.
    pub fn restart_keeps_driver(self) -> bool {
        !self.is_up_to(25, 10)
    }

    /// Reads `v25.3.4`, `25.3` or `v24.9.2-ubi9`. Before 22.9 the releases were 1.1 to 1.11, and any other number is
    /// someone's own, such as the `v1.0.0-devel` of a source tree.
    fn parse(text: &str) -> Option<Self> {
        let numbers = text
            .strip_prefix('v')
            .unwrap_or(text)
            .split(['-', '+', '_'])
            .next()?;
        let release = match numbers
            .split('.')
            .map(|number| number.parse().ok())
            .collect::<Option<Vec<_>>>()?[..]
        {
            [year, month] => Self(year, month, 0),
            [year, month, patch] => Self(year, month, patch),
            _ => return None,
        };
        matches!(release, Self(1, 1..=11, _) | Self(22..=99, 1..=12, _)).then_some(release)
    }
}

impl fmt::Display for Release {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}.{}", self.0, self.1, self.2)
    }
}

pub struct Detection {
    pub release: Release,
    /// What told the release.
    pub signal: String,
    warning: Option<(&'static str, String)>,
}

impl Detection {
    /// It ignores an annotation that [`check_annotation`] refuses.
    pub fn of(policy: &Object, spec: &Spec, default_images: &BTreeMap<String, String>) -> Self {
        let validator =
            image::reference(&spec.validator.operand, "VALIDATOR_IMAGE", default_images)
                .unwrap_or_default();
        let (name, tag) = image::name_and_tag(&validator);
        let of_chart = |label: Option<&str>| Release::parse(label?.strip_prefix("gpu-operator-")?);
        let signals = [
            (
                annotated(policy).and_then(Release::parse),
                format!("the annotation {ANNOTATION}"),
            ),
            (
                of_chart(spec.daemonsets.labels.get(CHART_LABEL).map(String::as_str)),
                format!("{CHART_LABEL} in spec.daemonsets.labels"),
            ),
            (
                of_chart(policy.label(CHART_LABEL)),
                format!("the policy's label {CHART_LABEL}"),
            ),
            (
                tag.and_then(Release::parse),
                "the tag of the validator's image".to_owned(),
            ),
            // The image had this name up to 25.3. The older pods work with newer images, but not the other way round.
            (
                (name == "gpu-operator-validator").then_some(Release::OLDEST),
                "the name of the validator's image".to_owned(),
            ),
        ];
        match signals
            .into_iter()
            .find_map(|(release, signal)| Some((release?, signal)))
        {
            Some((found, signal)) if found < Release::OLDEST => {
                let message = format!(
                    "{signal} gives gpu-operator {found}, which is untested, and is treated as {}",
                    Release::OLDEST
                );
                Self {
                    release: Release::OLDEST,
                    signal,
                    warning: Some(("ReleaseTooOld", message)),
                }
            }
            Some((release, signal)) => Self {
                release,
                signal,
                warning: None,
            },
            None => Self {
                release: Release::NEWEST,
                signal: "default, as nothing in the policy names a release".to_owned(),
                warning: sign_of_old_release(spec).map(|sign| {
                    let newest = Release::NEWEST;
                    let message = format!(
                        "{sign}, as in old releases of gpu-operator, but {newest} is assumed; \
                         name the release in the annotation {ANNOTATION}"
                    );
                    ("ReleaseUnknown", message)
                }),
            },
        }
    }

    pub fn report(&self, plan: &mut Plan) {
        plan.status.release = Field::Set(self.release.to_string());
        plan.status.release_signal = Field::Set(self.signal.clone());
        self.warning
            .iter()
            .for_each(|(reason, message)| plan.warn(reason, message));
    }
}

impl fmt::Display for Detection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "the pods are those for gpu-operator {}, by {}",
            self.release, self.signal
        )
    }
}

pub fn check_annotation(policy: &Object) -> Result<(), Problem> {
    annotated(policy)
        .filter(|text| Release::parse(text).is_none())
        .map_or(Ok(()), |text| {
            let cause = format_args!("{text:?} is not a release of gpu-operator, such as 25.3.4");
            Err(Problem::invalid(
                &format!("metadata.annotations[{ANNOTATION}]"),
                cause,
            ))
        })
}

fn annotated(policy: &Object) -> Option<&str> {
    policy
        .annotation(ANNOTATION)
        .map(str::trim)
        .filter(|text| !text.is_empty())
}

fn sign_of_old_release(spec: &Spec) -> Option<&'static str> {
    if image::name_and_tag(&spec.vfio_manager.operand.image).0 == "cuda" {
        return Some("spec.vfioManager.image is cuda");
    }
    spec.driver
        .use_open_kernel_modules
        .then_some("spec.driver.useOpenKernelModules is set")
}
