//! The controller of `docs/writing-a-controller.md` does what that page says.

use flotilla_core::{Kind, kind};
use flotilla_e2e::{Cluster, Kubelet, documents, sandbox, yaml};
use serde_json::Value;

const PAGE: &str = include_str!("../../../../docs/writing-a-controller.md");
const MANIFESTS: &str = include_str!("../../examples/website.yaml");
const WEBSITE: &Kind = &Kind::custom("example.flotilla.dev", "v1", "Website", "websites");

/// The source as a module, so that its unit test runs here and needs no test binary of its own.
#[path = "../../examples/website.rs"]
#[expect(dead_code, reason = "nothing calls its main")]
mod website;

#[test]
fn the_page_quotes_the_files_as_they_are() {
    for (language, file, count) in [
        ("rust", include_str!("../../examples/website.rs"), 6),
        ("yaml", MANIFESTS, 1),
    ] {
        let blocks = PAGE.split("```").filter_map(|it| it.strip_prefix(language));
        let blocks = Vec::from_iter(blocks.map(str::trim));
        assert_eq!(blocks.len(), count);
        for block in blocks {
            assert!(file.contains(block), "the example lacks:\n{block}");
        }
    }
}

#[test]
fn a_website_is_served_once_its_content_exists_and_outlasts_it() {
    sandbox::test(|| {
        let cluster = Cluster::start(&[]);
        let launch = || cluster.launch(crate::example_binary("website"));
        let file = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/website.yaml");
        let (rendered, _) = launch().args(&["render", "-f", file]).run();
        assert!(
            rendered.code == 0 && rendered.stdout.contains("kind: Deployment"),
            "{rendered:?}"
        );

        let (crds, _) = launch().args(&["crds"]).run();
        cluster.install(&yaml(&crds.stdout));
        cluster.create(&Kubelet::node("a"));
        let _running = (launch().start(), Kubelet::start(&cluster));
        let manifests = documents(MANIFESTS);
        cluster.create(&manifests[0]);
        let website = cluster.object(WEBSITE, "default", "hello");
        let lacks_content =
            |now: &Value| now["status"]["conditions"][0]["reason"] == "ContentMissing";
        website.wait("to miss its content", lacks_content);

        let content = cluster.create(&manifests[1]);
        website.wait_for_condition("Ready", "True");
        assert_eq!(website.get()["status"]["readyReplicas"], 2);

        content.delete();
        website.wait("to miss its content again", lacks_content);
        let deployment = cluster.object(kind::DEPLOYMENT, "default", "hello").get();
        assert_eq!(deployment["status"]["readyReplicas"], 2);
    });
}
