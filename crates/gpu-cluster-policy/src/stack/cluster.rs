//! The reads of other objects that an operand can make.

use std::collections::BTreeMap;

use flotilla_core::{Cached, Context, Kind, Present, Problem, Source, View, kind};
use serde::{Deserialize, Serialize};

/// What the operands need of a [`Context`], without its lifetime. A read gives `None` if the object does not exist.
pub trait Cluster {
    /// The keys of a ConfigMap, sorted.
    fn config_map_keys(&self, namespace: &str, name: &str) -> Result<Option<Vec<String>>, Problem>;
    /// The entry `config.yaml` of a ConfigMap, which is empty if there is no such entry.
    fn config_yaml(&self, namespace: &str, name: &str) -> Result<Option<String>, Problem>;
    /// A Secret's metadata. Its data is never fetched.
    fn secret(&self, namespace: &str, name: &str) -> Result<Option<Cached>, Problem>;
    /// The handler of a RuntimeClass.
    fn runtime_handler(&self, class: &str) -> Result<Option<String>, Problem>;
    /// Whether a ConfigMap is the child of some other resource.
    fn is_anothers(&self, namespace: &str, config_map: &str) -> bool;
    /// A ConfigMap that is a child of the resource.
    fn own_config_map(&self, name: &str) -> Result<Option<Cached>, Problem>;
    fn is_taken(&self, kind: &'static Kind, namespace: &str, name: &str) -> bool;
}

impl Cluster for Context<'_> {
    fn config_map_keys(&self, namespace: &str, name: &str) -> Result<Option<Vec<String>>, Problem> {
        let source = Source::<ConfigMapKeys>::new(kind::CONFIG_MAP)
            .only_in(namespace)
            .keys_starting(&[]);
        Ok(watch_one(self, source, name)?.map(|found| {
            let ConfigMapKeys { data, binary_data } = found.into_view();
            let mut keys = Vec::from_iter(data.into_keys().chain(binary_data.into_keys()));
            keys.sort();
            keys
        }))
    }

    fn config_yaml(&self, namespace: &str, name: &str) -> Result<Option<String>, Problem> {
        let source = Source::<ConfigFile>::new(kind::CONFIG_MAP).only_in(namespace);
        Ok(watch_one(self, source, name)?.map(|found| found.into_view().data.config_yaml))
    }

    fn secret(&self, namespace: &str, name: &str) -> Result<Option<Cached>, Problem> {
        watch_one(
            self,
            Source::new(kind::SECRET)
                .only_in(namespace)
                .keys_starting(&[]),
            name,
        )
    }

    fn runtime_handler(&self, class: &str) -> Result<Option<String>, Problem> {
        let source = Source::<RuntimeClassView>::new(kind::RUNTIME_CLASS);
        Ok(watch_one(self, source, class)?.map(|found| found.into_view().handler))
    }

    fn is_anothers(&self, namespace: &str, config_map: &str) -> bool {
        let ours = (self.resource().kind.name, self.resource().name());
        let found = self.get(&<Source>::children(kind::CONFIG_MAP), namespace, config_map);
        (found.iter().flatten()).any(|it| it.meta.controller().is_some_and(|owner| owner != ours))
    }

    fn own_config_map(&self, name: &str) -> Result<Option<Cached>, Problem> {
        self.child(&Source::children(kind::CONFIG_MAP), name)
    }

    fn is_taken(&self, kind: &'static Kind, namespace: &str, name: &str) -> bool {
        Context::is_taken(self, kind, namespace, name)
    }
}

/// Reads one object through a watch of that name alone.
pub fn watch_one<T: View>(
    context: &Context<'_>,
    source: Source<T>,
    name: &str,
) -> Result<Option<Cached<T>>, Problem> {
    Ok(context
        .list(&source.field_selector(format!("metadata.name={name}")))?
        .pop())
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
struct ConfigMapKeys {
    data: BTreeMap<String, Present>,
    binary_data: BTreeMap<String, Present>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
struct ConfigFile {
    data: ConfigFileData,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
struct ConfigFileData {
    #[serde(rename = "config.yaml")]
    config_yaml: String,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
struct RuntimeClassView {
    handler: String,
}
