//! What `diff` prints on standard output.

use std::collections::BTreeMap;
use std::fmt::Write;

use serde_json::{Value, json};
use similar::TextDiff;

use super::changes::{Action, Shown};
use crate::cli::output::{notes, one_line, yaml};
use crate::k8s::shapes::json::drop_nulls;
use crate::simulate::Forecast;

/// The context, a summary, the unified diffs, the plans' notes, and last the counts, where a script can find them.
pub(super) fn text(
    context: &str,
    changes: &[Shown],
    forecasts: &[Forecast],
    is_coloured: bool,
) -> anyhow::Result<String> {
    let mut output = format!("# Context: {}\n{}", one_line(context), summary(changes)?);
    for change in changes.iter().filter(|it| it.before != it.after) {
        output += &unified(change, is_coloured)?;
    }
    output.extend(forecasts.iter().map(notes));
    output.extend(forecasts.iter().map(calls));
    writeln!(output, "{}", counts(changes))?;
    Ok(output)
}

/// The same for programs.
pub(super) fn data(context: &str, changes: &[Shown], forecasts: &[Forecast]) -> Value {
    let change = |change: &Shown| {
        let (kind, key) = (change.id.kind, &change.id.key);
        let is_shown = change.before != change.after;
        let mut entry = json!({
            "action": change.action,
            "apiVersion": kind.api_version(),
            "kind": kind.name,
            "namespace": kind.namespaced.then_some(&*key.namespace),
            "name": &*key.name,
            "affectsPods": change.effect_on_pods.is_some(),
            "warnings": Vec::from_iter(change.warnings()),
            "before": change.before.as_ref().filter(|_| is_shown),
            "after": change.after.as_ref().filter(|_| is_shown),
        });
        drop_nulls(&mut entry);
        entry
    };
    let of_resources = |texts: fn(&Forecast) -> &[String]| {
        let entries = forecasts.iter().flat_map(|forecast| {
            let entry = |text| json!({"resource": forecast.resource.to_string(), "text": text});
            texts(forecast).iter().map(entry)
        });
        Vec::from_iter(entries)
    };
    json!({
        "context": context,
        "changes": Vec::from_iter(changes.iter().map(change)),
        "notes": of_resources(|forecast| &forecast.notes),
        "calls": of_resources(|forecast| &forecast.calls),
    })
}

fn summary(changes: &[Shown]) -> anyhow::Result<String> {
    let mut output = String::new();
    if changes.is_empty() {
        return Ok(output);
    }
    for change in changes {
        if let Some(effect) = change.effect_on_pods {
            writeln!(output, "# {}: {effect}", change.id)?;
        }
    }
    if output.is_empty() {
        writeln!(output, "# No pod is restarted or ended.")?;
    }
    writeln!(output, "# {}:", counts(changes))?;
    for (action, heading) in [
        (Action::Delete, "delete"),
        (Action::Change, "change"),
        (Action::Create, "create"),
        (
            Action::Mark,
            "change only Flotilla's own label and annotations, which are not shown",
        ),
    ] {
        let mut kinds = BTreeMap::<String, usize>::new();
        for change in changes.iter().filter(|it| it.action == action) {
            *kinds.entry(change.id.kind.to_string()).or_default() += 1;
        }
        let kinds = Vec::from_iter(
            kinds
                .iter()
                .map(|(kind, count)| format!("{kind} ({count})")),
        );
        if !kinds.is_empty() {
            writeln!(output, "#   {heading}: {}", kinds.join(", "))?;
        }
    }
    for change in changes.iter().filter(|it| it.action == Action::Reformat) {
        writeln!(
            output,
            "#   rewrite {}, which means the same afterwards",
            change.id
        )?;
    }
    Ok(output)
}

fn counts(changes: &[Shown]) -> String {
    let count = |action| changes.iter().filter(|it| it.action == action).count();
    let (created, deleted) = (count(Action::Create), count(Action::Delete));
    let changed = changes.len() - created - deleted;
    format!("{created} to create, {changed} to change, {deleted} to delete")
}

fn unified(change: &Shown, is_coloured: bool) -> anyhow::Result<String> {
    let side = |object: &Option<Value>, label: &str| match object {
        Some(object) => yaml(object).map(|text| (text, format!("{} ({label})", change.id))),
        None => Ok((String::new(), "/dev/null".to_owned())),
    };
    let ((before, from), (after, to)) = (
        side(&change.before, "live")?,
        side(&change.after, "planned")?,
    );
    let mut output = String::new();
    for line in TextDiff::from_lines(&before, &after)
        .unified_diff()
        .header(&from, &to)
        .to_string()
        .lines()
    {
        let colour = [("--- ", 1), ("+++ ", 1), ("@@", 36), ("-", 31), ("+", 32)]
            .into_iter()
            .find(|(start, _)| line.starts_with(start));
        match colour.filter(|_| is_coloured) {
            Some((_, code)) => writeln!(output, "\x1b[{code}m{line}\x1b[0m")?,
            None => writeln!(output, "{line}")?,
        }
    }
    Ok(output)
}

/// The pending calls, as comments.
fn calls(forecast: &Forecast) -> String {
    let line = |call: &String| format!("# {}: would call {}\n", forecast.resource, one_line(call));
    forecast.calls.iter().map(line).collect()
}

#[cfg(test)]
mod tests {
    use flotilla_e2e::merged;

    use super::*;
    use crate::cli::diff::changes::sorted;
    use crate::client::dry_run::Change;
    use crate::k8s::{Id, Key, Kind, kind, marks};

    fn edit(kind: &'static Kind, name: &str, before: Value, patch: Value) -> Change {
        let before = merged(before, &json!({"metadata": {"name": name}}));
        let marks =
            json!({"labels": {marks::CONTROLLER: "test"}, "annotations": {marks::PART: "a"}});
        let after = merged(merged(before.clone(), &patch), &json!({"metadata": marks}));
        Change {
            id: Id {
                kind,
                key: Key::new("default", name),
            },
            before: Some(before),
            after: Some(after),
            caveat: None,
        }
    }

    fn rewritten(name: &str, old: &str, new: &str) -> Change {
        let [old, new] = [old, new].map(|text| json!({"data": {"file": text}}));
        edit(kind::CONFIG_MAP, name, old, new)
    }

    fn changes() -> Vec<Shown> {
        let image = |image| json!({"spec": {"template": {"image": image}}});
        sorted(vec![
            edit(kind::SERVICE, "marked", json!({}), json!({})),
            rewritten(
                "same",
                "# Two keys\na: 1\nb: [x]\n",
                r#"{"b": ["x"], "a": 1}"#,
            ),
            edit(kind::DEPLOYMENT, "web", image("old"), image("new")),
        ])
    }

    #[test]
    fn restarts_come_first_and_what_means_nothing_takes_one_line() {
        let output = text("staging", &changes(), &[], false).unwrap();
        let lines: Vec<_> = output.lines().collect();
        assert_eq!(
            lines[..7],
            [
                "# Context: staging",
                "# Deployment default/web: this change restarts its pods",
                "# 0 to create, 3 to change, 0 to delete:",
                "#   change: Deployment (1)",
                "#   change only Flotilla's own label and annotations, which are not shown: Service (1)",
                "#   rewrite ConfigMap default/same, which means the same afterwards",
                "--- Deployment default/web (live)",
            ]
        );
        assert_eq!(output.matches("(live)").count(), 1, "{output}");
        assert!(!output.contains("flotilla.dev"), "{output}");
        assert_eq!(lines.last(), Some(&"0 to create, 3 to change, 0 to delete"));
    }

    #[test]
    fn a_file_that_differs_or_is_no_data_is_shown() {
        for (old, new) in [
            ("a: 1", "a: '1'"),
            ("[a, b]", "[b, a]"),
            ("cd x\nls", "cd x ls"),
        ] {
            assert_eq!(
                sorted(vec![rewritten("a", old, new)])[0].action,
                Action::Change,
                "{new}"
            );
        }
    }

    #[test]
    fn programs_get_each_change_with_its_action() {
        let report = data("staging", &changes(), &[]);
        assert_eq!(report["changes"][0]["affectsPods"], true);
        assert_eq!(
            report["changes"][0]["after"]["spec"]["template"]["image"],
            "new"
        );
        assert_eq!(
            report["changes"][1],
            json!({"action": "mark", "apiVersion": "v1", "kind": "Service", "namespace": "default", "name": "marked", "affectsPods": false, "warnings": []})
        );
    }
}
