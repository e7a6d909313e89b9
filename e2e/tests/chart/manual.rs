//! The manual's commands on a control plane without a node, with the chart from this tree.

use flotilla_e2e::manual::Terminal;
pub use flotilla_e2e::manual::blocks;
use flotilla_e2e::{chart, documents, fleet, sandbox};

/// Runs the `sh` blocks of one section, and stops at the first command that fails.
pub fn follow(page: &str, heading: &str) {
    shell(&blocks(page, heading, "sh").concat());
}

pub fn shell(script: &str) -> String {
    let script = format!("CHART='{}'\n{script}", chart::path().display());
    Terminal::open(&sandbox::scratch_dir()).run(&script)
}

#[test]
fn a_page_that_opens_with_an_example_file_shows_it_as_it_is() {
    for name in [
        "gpu-cluster-policy",
        "operation",
        "service-import",
        "serving",
    ] {
        let file = std::fs::read_to_string(fleet::examples().join(format!("{name}.yaml")));
        let shown = &blocks(&format!("{name}.md"), "", "yaml")[0];
        assert_eq!(documents(shown), documents(&file.unwrap()), "{name}");
    }
}
