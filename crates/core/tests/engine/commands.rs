use std::process::Command;

use flotilla_e2e::{Ran, documents, merged, run, sandbox};
use serde_json::{Value, json};

use crate::{PUPPET, cluster, launch, note, puppet};

#[test]
fn diff_names_an_unreadable_and_a_refused_resource_and_still_shows_the_others() {
    sandbox::test(|| {
        let cluster = cluster();
        let (empty, _) = launch(&cluster)
            .args(&["diff", "-n", "default", "-o", "json"])
            .run();
        assert_eq!(
            (empty.code, empty.stderr.as_str()),
            (0, "warning: found no resource to serve in default\n")
        );
        assert_eq!(
            serde_json::from_str::<Value>(&empty.stdout).unwrap(),
            json!({"context": "test", "changes": [], "notes": [], "calls": []})
        );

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

fn command(arguments: &[&str]) -> Ran {
    run(Command::new(crate::example_binary("website")).args(arguments))
}

#[test]
fn a_commands_help_has_an_example_and_only_its_flags_though_it_accepts_all() {
    let help = command(&["render", "--help"]).stdout;
    assert!(
        help.contains("Example:\n  flotilla-website render "),
        "{help}"
    );
    assert!(
        help.contains("-n, --namespace") && !help.contains("--kubeconfig"),
        "{help}"
    );
    let help = command(&["diff", "--help"]).stdout;
    assert!(
        help.contains("--kubeconfig") && !help.contains("--leader-elect"),
        "{help}"
    );
    assert!(command(&["--help"]).stdout.contains("--leader-elect"));
    for arguments in [["crds", "--leader-elect"], ["--leader-elect", "crds"]] {
        assert_eq!(command(&arguments).code, 0, "{arguments:?}");
    }
}

#[test]
fn json_and_yaml_hold_the_same_objects() {
    let file = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/website.yaml");
    for arguments in [&["crds"][..], &["render", "-n", "team", "-f", file]] {
        let as_yaml = documents(&command(arguments).stdout);
        let as_json = command(&[arguments, &["-o", "json"]].concat()).stdout;
        assert!(!as_yaml.is_empty());
        assert_eq!(
            serde_json::from_str::<Value>(&as_json).unwrap()["items"],
            json!(as_yaml)
        );
    }
}

#[test]
fn bash_completes_a_command() {
    let script = command(&["completion", "bash"]).stdout;
    let complete = r#"
        COMP_WORDS=(flotilla-website ren) COMP_CWORD=1
        function=$(complete -p flotilla-website | sed 's/.*-F \([^ ]*\).*/\1/')
        $function flotilla-website ren flotilla-website
        echo "${COMPREPLY[*]}""#;
    let completed = run(Command::new("bash").args(["-c", &(script + complete)]));
    assert_eq!(completed.stdout, "render\n", "{}", completed.stderr);
}

#[test]
fn a_folder_with_a_chart_and_a_repeated_key_renders_with_warnings() {
    let folder = tempfile::tempdir().unwrap();
    let manifests = include_str!("../../examples/website.yaml");
    let repeated = manifests.replace("  replicas: 2\n", "  replicas: 2\n  replicas: 7\n");
    for name in ["templates", "files"] {
        std::fs::create_dir(folder.path().join(name)).unwrap();
    }
    for (name, text) in [
        ("Chart.yaml", "apiVersion: v2\nname: site\nversion: 1.0.0\n"),
        (
            "templates/extra.yaml",
            "{{- if .Values.extra }}\nkind: [\n{{- end }}\n",
        ),
        ("templates/site.yaml", &repeated),
        (
            "files/rules.yaml",
            "{{- range .Values.rules }}\n- {{ . }}\n",
        ),
        ("values-prod.yaml", "kind: DaemonSet\n"),
    ] {
        std::fs::write(folder.path().join(name), text).unwrap();
    }
    let rendered = command(&["render", "-f", folder.path().to_str().unwrap()]);
    assert!(
        rendered.code == 0 && rendered.stdout.contains("replicas: 7"),
        "{rendered:?}"
    );
    for warning in [
        "Chart.yaml: skipped",
        "extra.yaml: skipped",
        "rules.yaml: skipped",
        "values-prod.yaml: skipped",
        "spec.replicas: repeated",
    ] {
        assert!(rendered.stderr.contains(warning), "{rendered:?}");
    }
}

#[test]
fn a_closed_pipe_for_warnings_and_errors_does_not_change_the_exit_status() {
    let empty = tempfile::tempdir().unwrap();
    for (path, code) in [(empty.path(), 0), (&empty.path().join("missing.yaml"), 2)] {
        let (_, closed) = std::io::pipe().unwrap();
        let mut render = Command::new(crate::example_binary("website"));
        render.args(["render", "-f"]).arg(path).stderr(closed);
        assert_eq!(run(&mut render).code, code, "{path:?}");
    }
}
