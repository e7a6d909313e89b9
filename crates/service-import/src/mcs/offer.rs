//! What one source asks of an import. A peer need not run this controller, so its export is judged by its Service, and
//! never by its status.

use flotilla_core::shapes::json::Strings;
use flotilla_core::{Export, Problem};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::exported_maps::Map;
use super::views::{Family, ImportSpec, ImportType, Service, ServiceExport};

const MAX_PORTS: usize = 250;

#[derive(Clone, Debug, PartialEq)]
pub struct Offer {
    /// The export's UID and its creation time, which rank the offers.
    pub uid: String,
    pub created: Timestamp,
    pub properties: Properties,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct Properties {
    /// It has no `ips`.
    pub spec: ImportSpec,
    #[serde(skip_serializing_if = "Strings::is_empty")]
    pub labels: Strings,
    #[serde(skip_serializing_if = "Strings::is_empty")]
    pub annotations: Strings,
}

impl Offer {
    /// Returns the offer with the causes of the entries that it skips, or why the export is not valid.
    pub fn of(export: &Export<ServiceExport, Service>) -> Result<(Self, Vec<String>), Problem> {
        let (service, export) = (export.service()?, export.export()?);
        let meta = export.meta.clone();
        if meta.deleting {
            return Err(Problem::progressing("the export is being deleted"));
        }
        let service = service.ok_or_else(|| {
            Problem::waiting("NoService", format!("there is no Service {}", meta.key))
        })?;
        let (maps, mut skipped) = (export.into_view().spec, Vec::new());
        let properties = Properties {
            spec: spec_of(service.into_view())?,
            labels: Map::Labels.select(maps.exported_labels, &mut skipped)?,
            annotations: Map::Annotations.select(maps.exported_annotations, &mut skipped)?,
        };
        let offer = Self {
            uid: meta.uid.to_string(),
            created: meta.created().unwrap_or_default(),
            properties,
        };
        Ok((offer, skipped))
    }
}

/// Fills in the API server's defaults, which a Service from a file lacks.
fn spec_of(service: Service) -> Result<ImportSpec, Problem> {
    if service.is_external_name() {
        let message = "a Service of the type ExternalName has no endpoints to export";
        return Err(Problem::terminal("InvalidServiceType", message));
    }
    let r#type = match service.is_headless() {
        true => ImportType::Headless,
        false => ImportType::ClusterSetIp,
    };
    let mut spec = service.spec;
    if spec.ports.len() > MAX_PORTS {
        let cause = format!("{} are over the limit of {MAX_PORTS}", spec.ports.len());
        return Err(Problem::invalid("the Service's spec.ports", cause));
    }
    if spec.ip_families.is_empty() {
        spec.ip_families.push(Family::IPv4);
    }
    Ok(ImportSpec {
        r#type,
        ports: spec.ports,
        ips: Vec::new(),
        ip_families: spec.ip_families,
        session_affinity: spec.session_affinity.unwrap_or("None".to_owned()),
        session_affinity_config: spec.session_affinity_config,
        internal_traffic_policy: spec.internal_traffic_policy.unwrap_or("Cluster".to_owned()),
        traffic_distribution: spec.traffic_distribution,
    })
}
