//! The controller's flags for Servings.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::ensure;

use super::analysis::Prometheus;

const MODEL_IMAGE: &str = "kserve/storage-initializer:v0.20.0";
/// `render` asks Prometheus nothing, so it takes the controller to have one.
const UNASKED_PROMETHEUS: &str = "http://prometheus.invalid";

#[derive(clap::Args)]
pub struct Options {
    /// The image that downloads models. A running Serving gets a new one with the next change of its template
    #[arg(long, env = "FLOTILLA_MODEL_IMAGE", value_name = "IMAGE", default_value = MODEL_IMAGE)]
    model_image: String,

    /// The Prometheus that judges canaries. Whoever may edit a Serving can read any number in it
    #[arg(long, env = "FLOTILLA_PROMETHEUS_URL", value_name = "URL")]
    prometheus_url: Option<String>,

    /// A file with a bearer token for that Prometheus, which is read again for each query
    #[arg(
        long,
        env = "FLOTILLA_PROMETHEUS_TOKEN_FILE",
        value_name = "FILE",
        requires = "prometheus_url"
    )]
    prometheus_token_file: Option<PathBuf>,
}

impl Options {
    pub fn into_settings(self, is_offline: bool) -> anyhow::Result<Settings> {
        let model_image = self.model_image;
        ensure!(
            !model_image.is_empty() && !model_image.contains(char::is_whitespace),
            "--model-image: {model_image:?} is not an image"
        );
        let prometheus = self
            .prometheus_url
            .filter(|url| !url.is_empty())
            .or(is_offline.then(|| UNASKED_PROMETHEUS.to_owned()))
            .map(|url| Prometheus::new(&url, self.prometheus_token_file).map(Arc::new));
        Ok(Settings {
            model_image,
            prometheus: prometheus.transpose()?,
        })
    }
}

pub struct Settings {
    pub model_image: String,
    /// Without it, a Serving that asks for analysis is refused.
    pub prometheus: Option<Arc<Prometheus>>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            model_image: MODEL_IMAGE.to_owned(),
            prometheus: None,
        }
    }
}
