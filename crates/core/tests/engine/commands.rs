use flotilla_e2e::{merged, sandbox};
use serde_json::json;

use crate::{PUPPET, cluster, launch, note, puppet};

#[test]
fn diff_names_an_unreadable_and_a_refused_resource_and_still_shows_the_others() {
    sandbox::test(|| {
        let cluster = cluster();
        let deep = (0..200).fold(json!(1), |inner, _| json!({"a": inner}));
        let named = |name| json!({"apiVersion": PUPPET.api_version(), "kind": "Puppet", "metadata": {"name": name}});
        let unreadable = merged(named("deep"), &json!({"spec": deep}));
        cluster
            .request(
                "POST",
                &PUPPET.collection_path("default"),
                Some(&unreadable),
            )
            .unwrap();
        let portless = json!({"manifest": {"kind": "Service", "metadata": {"name": "portless"}}});
        puppet(&cluster, "refused", json!({"children": [portless]}));
        puppet(
            &cluster,
            "well",
            json!({"children": [note("well", "hello")]}),
        );

        let (diff, _) = launch(&cluster).args(&["diff"]).run();
        assert!(
            diff.code == 2
                && diff
                    .stdout
                    .ends_with("1 to create, 0 to change, 0 to delete\n"),
            "{diff:?}"
        );
        let errors: Vec<_> = diff.stderr.lines().collect();
        assert!(
            errors.len() == 2 && errors[0].starts_with("error: Puppet default/deep: spec"),
            "{diff:?}"
        );
        assert!(
            errors[1].starts_with("error: Puppet default/refused: ")
                && errors[1].contains("spec.ports"),
            "{diff:?}"
        );

        // A file that mends the unreadable one is tried like any other.
        let file = sandbox::scratch_dir().join("mended.json");
        let mended = merged(
            named("deep"),
            &json!({"spec": {"children": [note("deep", "mended")]}}),
        );
        std::fs::write(&file, mended.to_string()).unwrap();
        let (diff, _) = launch(&cluster)
            .args(&["diff", "-f", file.to_str().unwrap()])
            .run();
        assert!(
            diff.stdout
                .ends_with("2 to create, 0 to change, 0 to delete\n"),
            "{diff:?}"
        );
    });
}
