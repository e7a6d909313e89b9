//! The shape of the workspace's source: imports go one way. These tests need no cluster.

mod graph;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use self::graph::Graph;

/// Each folder of `core` may import only from those before it.
const LAYERS: [&str; 10] = [
    "k8s",
    "cache",
    "planner",
    "reconcile",
    "simulate",
    "telemetry",
    "client",
    "cluster",
    "runtime",
    "cli",
];

/// The folder of each library's and each program's source. All are checked for circles.
const CRATES: [&str; 10] = [
    CORE,
    "crates/external-service/src",
    "crates/gpu-cluster-policy/src",
    "crates/service-import/src",
    "crates/serving/src",
    "e2e/src",
    "e2e/src/bin/bench",
    "e2e/src/bin/demo",
    "e2e/src/bin/faults",
    "e2e/src/bin/upgrade",
];
const CORE: &str = "crates/core/src";

fn graph_of(folder: &str) -> Graph {
    graph::of_crate(
        &Path::new(env!("CARGO_MANIFEST_DIR"))
            .join("../..")
            .join(folder),
    )
}

/// Lists the imports from a later layer, and the files that are in no layer.
fn layer_violations(graph: &Graph, layers: &[&str]) -> Vec<String> {
    let layer = |file: &str| {
        layers
            .iter()
            .position(|layer| file.split('/').next() == Some(layer))
    };
    let mut violations = Vec::new();
    for (file, imported) in graph
        .iter()
        .filter(|(file, _)| !["lib.rs", "main.rs"].contains(&file.as_str()))
    {
        let Some(own) = layer(file) else {
            violations.push(format!("{file} is in no layer"));
            continue;
        };
        let later = imported
            .iter()
            .filter(|other| layer(other).is_none_or(|other| other > own));
        violations.extend(later.map(|other| format!("{file} imports from {other}")));
    }
    violations
}

/// Lists each set of files that import each other, directly or through others.
fn circles(graph: &Graph) -> BTreeSet<Vec<&str>> {
    let reaches = |from: &str, to: &str| {
        let (mut seen, mut next) = (BTreeSet::new(), Vec::from_iter(&graph[from]));
        while let Some(file) = next.pop() {
            if seen.insert(file.as_str()) {
                next.extend(&graph[file]);
            }
        }
        seen.contains(to)
    };
    let members: Vec<&str> = graph
        .keys()
        .map(String::as_str)
        .filter(|file| reaches(file, file))
        .collect();
    let circle_of = |file| {
        members
            .iter()
            .copied()
            .filter(|other| reaches(file, other) && reaches(other, file))
            .collect()
    };
    members.iter().copied().map(circle_of).collect()
}

#[test]
fn each_layer_of_core_imports_only_from_those_before_it() {
    let graph = graph_of(CORE);
    assert!(
        graph["reconcile/executor.rs"].contains("reconcile/writer.rs"),
        "the imports were not understood"
    );
    assert_eq!(layer_violations(&graph, &LAYERS), [""; 0]);
}

#[test]
fn no_folder_is_a_heap_of_files() {
    const MAX_FILES: usize = 16;
    let mut sizes = BTreeMap::<_, usize>::new();
    for name in CRATES {
        for file in graph_of(name).keys() {
            let folder = file.rsplit_once('/').map_or("", |(folder, _)| folder);
            *sizes.entry(format!("{name}/{folder}")).or_default() += 1;
        }
    }
    assert!(sizes[&format!("{CORE}/k8s")] > 1);
    sizes.retain(|_, size| *size > MAX_FILES);
    assert_eq!(sizes, BTreeMap::new());
}

#[test]
fn no_files_import_each_other_in_a_circle() {
    let graphs = CRATES.map(|name| (name, graph_of(name)));
    let found = graphs
        .iter()
        .flat_map(|(name, graph)| circles(graph).into_iter().map(move |circle| (name, circle)));
    assert_eq!(Vec::from_iter(found), []);
}

#[test]
fn a_wrong_import_and_a_circle_are_found_however_they_are_written() {
    let check = |low: &str| {
        let src = tempfile::tempdir().unwrap();
        for (file, code) in [
            (
                "lib.rs",
                "mod low; mod high; pub use high::High as Renamed;",
            ),
            ("low/mod.rs", low),
            ("high/mod.rs", "mod inner; pub use self::inner::High;"),
            ("high/inner.rs", "pub struct High(crate::low::Low);"),
        ] {
            let path = src.path().join(file);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, code).unwrap();
        }
        let graph = graph::of_crate(src.path());
        let circles = Vec::from_iter(circles(&graph).iter().map(|circle| circle.join(" ")));
        [layer_violations(&graph, &["low", "high"]), circles].concat()
    };
    for wrong in [
        "use crate::high::High;",
        "use super::{high::{inner::*}};",
        "use crate::Renamed;",
        "fn make() { vec![crate::high::High::new()]; }",
        "mod inline { use super::super::high::inner::{self as other}; }",
        "#[cfg(test)] mod tests; use crate::high::High;",
    ] {
        assert_eq!(
            check(wrong),
            [
                "low/mod.rs imports from high/inner.rs",
                "high/inner.rs low/mod.rs"
            ],
            "{wrong}"
        );
    }
    for harmless in [
        "/// See [`crate::high::High`].\nconst TEXT: &str = \"crate::high::High\";",
        "#[cfg(test)] mod tests { use crate::high::High; }",
        "use other::high::High; use anyhow::anyhow;",
    ] {
        assert_eq!(check(harmless), [""; 0], "{harmless}");
    }
}
